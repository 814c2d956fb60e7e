//! The links of one peer, area or relay, by id.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use hushnet_base::{CloseReason, LinkId, NetAction, NetEvent};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use crate::{DialError, Dialer, Link, Reader};

enum Entry {
    /// A dial in progress. Cancelling the token abandons it.
    Dialling(CancellationToken),
    Dialled(Link),
    /// An incoming link. `counted` says whether [`LinkTable::counted_bytes`] includes it.
    Accepted {
        link: Link,
        counted: bool,
    },
}

impl Entry {
    fn close(&self, close_reason: &CloseReason) {
        match self {
            Self::Dialling(cancel) => cancel.cancel(),
            Self::Dialled(link) | Self::Accepted { link, .. } => link.close(close_reason),
        }
    }

    fn counted_bytes(&self) -> u64 {
        if let Self::Accepted { link, counted: true } = self { link.bytes_sent() } else { 0 }
    }
}

/// An event of an outgoing link.
pub enum DialEvent {
    /// The dial has succeeded.
    Opened,
    /// The dial reached a server whose key or certificate is not trusted.
    Untrusted(String),
    /// Something happened on the link, or the dial failed.
    Net(NetEvent),
}

/// Owns a set of links, and carries out the [`NetAction`]s that state machines emit for them.
pub struct LinkTable {
    /// The open links. After [`close_all`](Self::close_all), the reason with which new links are
    /// refused.
    table: RwLock<Result<BTreeMap<LinkId, Entry>, CloseReason>>,
    last_id: AtomicU64,
    /// The bytes that were sent on counted links that have since ended.
    closed_bytes: AtomicU64,
}

impl Default for LinkTable {
    fn default() -> Self {
        let table = RwLock::new(Ok(BTreeMap::new()));
        Self { table, last_id: AtomicU64::new(0), closed_bytes: AtomicU64::new(0) }
    }
}

impl LinkTable {
    /// Sends on a link or closes it. An action for a link that has ended is ignored.
    pub fn act(&self, action: NetAction) {
        let (NetAction::Send(id, ..) | NetAction::Close(id, _)) = action;
        match (self.table.read().as_ref().ok().and_then(|table| table.get(&id)), action) {
            (
                Some(Entry::Dialled(link) | Entry::Accepted { link, .. }),
                NetAction::Send(_, channel, bytes),
            ) => {
                link.send(channel, bytes);
            }
            (Some(entry), NetAction::Close(_, close_reason)) => entry.close(&close_reason),
            _ => {}
        }
    }

    /// Adds an incoming link and returns its id. Call [`run`](Self::run) next. `counted` says
    /// whether [`counted_bytes`](Self::counted_bytes) includes the link.
    ///
    /// After [`close_all`](Self::close_all), closes the link and returns `None`.
    pub fn accept(&self, link: Link, counted: bool) -> Option<LinkId> {
        let id = LinkId(self.last_id.fetch_add(1, Relaxed));
        match &mut *self.table.write() {
            Ok(table) => drop(table.insert(id, Entry::Accepted { link, counted })),
            Err(close_reason) => {
                link.close(close_reason);
                return None;
            }
        }
        Some(id)
    }

    /// Reports an accepted link's events until it ends, and then removes it from the table.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        id: LinkId,
        reader: Reader,
        report: impl Fn(NetEvent) -> F,
    ) {
        reader.run(report).await;
        self.forget(id);
    }

    fn forget(&self, id: LinkId) {
        if let Some(entry) = self.table.write().as_mut().ok().and_then(|table| table.remove(&id)) {
            self.closed_bytes.fetch_add(entry.counted_bytes(), Relaxed);
        }
    }

    /// Registers a dial before its task starts, so that a close action can already cancel it. Pass
    /// the id and the returned token to [`dial`](Self::dial).
    pub fn register_dial(&self, id: LinkId) -> CancellationToken {
        let cancel = CancellationToken::new();
        match &mut *self.table.write() {
            Ok(table) => drop(table.insert(id, Entry::Dialling(cancel.clone()))),
            Err(_) => cancel.cancel(),
        }
        cancel
    }

    /// Dials, and reports the outcome and then the link's events until it ends.
    pub async fn dial<F: Future<Output = ()>>(
        &self,
        registered: (LinkId, CancellationToken),
        dialer: &Dialer,
        address: Option<String>,
        report: impl Fn(DialEvent) -> F,
    ) {
        self.open(registered, Box::pin(dialer.dial(address.as_deref())), report).await;
    }

    /// Like [`dial`](Self::dial), but with any future that opens a link.
    pub async fn open<F: Future<Output = ()>>(
        &self,
        (id, cancel): (LinkId, CancellationToken),
        dialling: impl Future<Output = Result<(Link, Reader), DialError>>,
        report: impl Fn(DialEvent) -> F,
    ) {
        match cancel.run_until_cancelled(dialling).await {
            Some(Ok((link, reader))) => {
                match &mut *self.table.write() {
                    Ok(table) if !cancel.is_cancelled() => {
                        drop(table.insert(id, Entry::Dialled(link)))
                    }
                    _ => link.close(&CloseReason::new(
                        hushnet_proto::CloseCode::Stale,
                        "the dial took too long",
                    )),
                }
                report(DialEvent::Opened).await;
                reader.run(|event| report(DialEvent::Net(event))).await;
            }
            Some(Err(DialError::Untrusted(reason))) => report(DialEvent::Untrusted(reason)).await,
            Some(Err(DialError::Failed(close_reason))) => {
                report(DialEvent::Net(NetEvent::Closed(close_reason))).await
            }
            None => {}
        }
        self.forget(id);
    }

    /// Runs a task in the place of a dial, so that closing its id cancels it.
    pub async fn run_task(&self, (id, cancel): (LinkId, CancellationToken), task: impl Future) {
        cancel.run_until_cancelled(task).await;
        self.forget(id);
    }

    /// Whether any incoming link is open.
    pub fn has_accepted_links(&self) -> bool {
        self.table
            .read()
            .iter()
            .flat_map(BTreeMap::values)
            .any(|entry| matches!(entry, Entry::Accepted { .. }))
    }

    /// The UDP payload that has been sent on all counted links, in bytes. This takes time in
    /// proportion to the number of open links.
    pub fn counted_bytes(&self) -> u64 {
        let table = self.table.read();
        let open_bytes: u64 =
            table.iter().flat_map(BTreeMap::values).map(Entry::counted_bytes).sum();
        open_bytes + self.closed_bytes.load(Relaxed)
    }

    /// Ends all links, and refuses later ones for the same reason.
    pub fn close_all(&self, close_reason: CloseReason) {
        let table = std::mem::replace(&mut *self.table.write(), Err(close_reason.clone()));
        for entry in table.iter().flat_map(BTreeMap::values) {
            self.closed_bytes.fetch_add(entry.counted_bytes(), Relaxed);
            entry.close(&close_reason);
        }
    }
}

impl DialEvent {
    /// Converts this event for a server, which treats an untrusted key as an ordinary failure and
    /// dials again. Returns `None` for [`Opened`](Self::Opened).
    pub fn into_event(self) -> Option<NetEvent> {
        match self {
            Self::Opened => None,
            Self::Untrusted(reason) => {
                tracing::warn!(reason, "a dialled server does not have this event's key");
                Some(NetEvent::Closed(CloseReason::refused(reason)))
            }
            Self::Net(event) => Some(event),
        }
    }
}
