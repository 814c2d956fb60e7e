//! The links of one peer, area or relay, by id.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use hushnet_base::{CloseReason, LinkId, NetAction, NetEvent};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use crate::{DialError, Dialer, Link, Reader};

enum Entry {
    /// The token abandons the dial.
    Dialling(CancellationToken),
    Dialled(Link),
    /// The flag says whether its bytes are counted.
    Accepted(Link, bool),
}

impl Entry {
    fn close(&self, close_reason: &CloseReason) {
        match self {
            Self::Dialling(abandoned) => abandoned.cancel(),
            Self::Dialled(link) | Self::Accepted(link, _) => link.close(close_reason),
        }
    }

    fn counted_bytes(&self) -> u64 {
        if let Self::Accepted(link, true) = self { link.bytes_sent() } else { 0 }
    }
}

/// What comes of a dial.
pub enum Dialled {
    /// It has succeeded.
    Opened,
    /// It reached a server with another key.
    Untrusted(String),
    /// Something happened on the link, or the dial failed.
    Net(NetEvent),
}

/// Does what parts ask of their links.
pub struct LinkTable {
    /// The open links, or the answer to all who come after the end.
    table: RwLock<Result<HashMap<LinkId, Entry>, CloseReason>>,
    last_id: AtomicU64,
    /// What was sent on counted links that have ended.
    past_bytes: AtomicU64,
}

impl Default for LinkTable {
    fn default() -> Self {
        let table = RwLock::new(Ok(HashMap::new()));
        Self { table, last_id: AtomicU64::new(0), past_bytes: AtomicU64::new(0) }
    }
}

impl LinkTable {
    /// Sends or closes. A link that has ended is ignored.
    pub fn act(&self, action: NetAction) {
        let (NetAction::Send(id, ..) | NetAction::Close(id, _)) = action;
        match (self.table.read().as_ref().ok().and_then(|table| table.get(&id)), action) {
            (
                Some(Entry::Dialled(link) | Entry::Accepted(link, _)),
                NetAction::Send(_, on, bytes),
            ) => {
                link.send(on, bytes);
            }
            (Some(line), NetAction::Close(_, close_reason)) => line.close(&close_reason),
            _ => {}
        }
    }

    /// Gives a link that has come in an id, or closes it if all has ended. Call
    /// [`run`](Self::run) next.
    pub fn accept(&self, link: Link, counted: bool) -> Option<LinkId> {
        let id = LinkId(self.last_id.fetch_add(1, Relaxed));
        match &mut *self.table.write() {
            Ok(table) => drop(table.insert(id, Entry::Accepted(link, counted))),
            Err(close_reason) => {
                link.close(close_reason);
                return None;
            }
        }
        Some(id)
    }

    /// Reports a link's events until it ends.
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
        if let Some(line) = self.table.write().as_mut().ok().and_then(|table| table.remove(&id)) {
            self.past_bytes.fetch_add(line.counted_bytes(), Relaxed);
        }
    }

    /// Notes a dial, so that it can be abandoned from now on. Call [`dial`](Self::dial) next.
    pub fn plan(&self, id: LinkId) -> CancellationToken {
        let abandoned = CancellationToken::new();
        match &mut *self.table.write() {
            Ok(table) => drop(table.insert(id, Entry::Dialling(abandoned.clone()))),
            Err(_) => abandoned.cancel(),
        }
        abandoned
    }

    /// Dials, and reports what comes of it until the link ends.
    pub async fn dial<F: Future<Output = ()>>(
        &self,
        planned: (LinkId, CancellationToken),
        dialer: &Dialer,
        address: Option<String>,
        report: impl Fn(Dialled) -> F,
    ) {
        self.open(planned, Box::pin(dialer.dial(address.as_deref())), report).await;
    }

    /// The same with any way of dialling.
    pub async fn open<F: Future<Output = ()>>(
        &self,
        (id, abandoned): (LinkId, CancellationToken),
        dialling: impl Future<Output = Result<(Link, Reader), DialError>>,
        report: impl Fn(Dialled) -> F,
    ) {
        match abandoned.run_until_cancelled(dialling).await {
            Some(Ok((link, reader))) => {
                match &mut *self.table.write() {
                    Ok(table) if !abandoned.is_cancelled() => {
                        drop(table.insert(id, Entry::Dialled(link)))
                    }
                    _ => link.close(&CloseReason::new(
                        hushnet_proto::CloseCode::Stale,
                        "the dial took too long",
                    )),
                }
                report(Dialled::Opened).await;
                reader.run(|event| report(Dialled::Net(event))).await;
            }
            Some(Err(DialError::Untrusted(reason))) => report(Dialled::Untrusted(reason)).await,
            Some(Err(DialError::Failed(close_reason))) => {
                report(Dialled::Net(NetEvent::Closed(close_reason))).await
            }
            None => {}
        }
        self.forget(id);
    }

    /// Whether any link that came in is open.
    pub fn has_visitors(&self) -> bool {
        self.table
            .read()
            .iter()
            .flat_map(HashMap::values)
            .any(|line| matches!(line, Entry::Accepted(..)))
    }

    /// The UDP payload that was sent on all counted links, in bytes. It visits each of them.
    pub fn counted_bytes(&self) -> u64 {
        let table = self.table.read();
        let present: u64 = table.iter().flat_map(HashMap::values).map(Entry::counted_bytes).sum();
        present + self.past_bytes.load(Relaxed)
    }

    /// Ends all links, and refuses later ones for the same reason.
    pub fn end(&self, close_reason: CloseReason) {
        let table = std::mem::replace(&mut *self.table.write(), Err(close_reason.clone()));
        table.iter().flat_map(HashMap::values).for_each(|line| line.close(&close_reason));
    }
}

impl Dialled {
    /// For a service, which dials again even after a wrong key: `None` if the dial has succeeded.
    pub fn into_event(self) -> Option<NetEvent> {
        match self {
            Self::Opened => None,
            Self::Untrusted(reason) => {
                tracing::warn!(reason, "another service has another key");
                Some(NetEvent::Closed(CloseReason::refused(reason)))
            }
            Self::Net(event) => Some(event),
        }
    }
}
