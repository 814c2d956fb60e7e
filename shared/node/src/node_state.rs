//! What a node knows of itself.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use hushnet_base::{AreaId, ClientId, CloseReason};
use hushnet_proto::{AreaInfo, BanRecord, CloseCode, NodeInfo, Participant, Report, steer};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{EventLog, bans::Bans, connection_table::ConnectionTable};

/// What a role adds to a node's answers.
pub trait NodeRole: Send + Sync + 'static {
    /// Its role, and its audience and shard if it has any.
    fn describe(&self) -> NodeInfo;

    /// The nodes that have registered with it.
    fn others(&self) -> Vec<String> {
        Vec::new()
    }

    /// The areas that it hosts or relays.
    fn areas(&self) -> Vec<AreaInfo> {
        Vec::new()
    }

    /// Fills in what an area knows of a player.
    fn describe_player(&self, _: &AreaId, _: ClientId, _: &mut Participant) {}

    /// Why it cannot do its job now, if so.
    fn unready(&self) -> Option<&'static str> {
        None
    }

    /// Does something to an area, if it is the host. The last argument is the key of a command.
    fn steer(
        self: Arc<Self>,
        _: AreaId,
        _: steer::Kind,
        _: String,
    ) -> BoxFuture<'static, Result<Report, String>> {
        Box::pin(async { Ok(Report::default()) })
    }

    /// Passes on its areas and its watchers, which should take no longer than this.
    fn drain(self: Arc<Self>, _: Duration) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// A node's clients, bans and events.
pub struct NodeState {
    /// Its recent events.
    pub event_log: Arc<EventLog>,
    /// Where clients reach it.
    pub address: String,
    /// Where other servers do.
    pub internal: String,
    pub(crate) roll: ConnectionTable,
    /// Who is banned.
    pub bans: Bans,
    /// It is set once the node takes links.
    pub(crate) duty: OnceLock<Weak<dyn NodeRole>>,
    /// The directories that list it, if it has any to register with.
    pub(crate) listings: Option<AtomicUsize>,
    /// The shards that it hosts, with their epochs. Its directories hear of a change at once.
    pub shards: watch::Sender<BTreeMap<u32, u64>>,
    /// Where a directory has said that its watchers should go, once it drains.
    pub successors: Mutex<Vec<String>>,
    /// Whether it should have a TCP port for browsers, and has not bound that yet.
    pub(crate) awaits_tcp: AtomicBool,
    /// Is cancelled when an operator asks it to drain, and when it starts to.
    pub dismissed: CancellationToken,
    pub(crate) draining: CancellationToken,
    pub(crate) stop: CancellationToken,
    pub(crate) started: Instant,
}

impl NodeState {
    pub(crate) fn duty(&self) -> Option<Arc<dyn NodeRole>> {
        self.duty.get()?.upgrade()
    }

    /// Whether it has begun to pass on its areas and watchers.
    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Is cancelled when it stops.
    pub fn stopping(&self) -> CancellationToken {
        self.stop.child_token()
    }

    /// Notes whether it is waiting to bind its TCP port for browsers. It is not ready meanwhile.
    pub fn set_awaits_tcp(&self, awaits: bool) {
        self.awaits_tcp.store(awaits, Relaxed);
    }

    /// See [`set_awaits_tcp`](Self::set_awaits_tcp).
    pub fn awaits_tcp(&self) -> bool {
        self.awaits_tcp.load(Relaxed)
    }

    /// Whether any directory lists it.
    pub fn is_listed(&self) -> bool {
        self.listings.as_ref().is_some_and(|count| count.load(Relaxed) > 0)
    }

    /// Why it should be sent no clients, if so.
    pub fn unready(&self) -> Option<&'static str> {
        match () {
            _ if self.stop.is_cancelled() => Some("it is shutting down"),
            _ if self.is_draining() => Some("it is draining"),
            _ if self.duty().is_none() => Some("it is starting"),
            _ if self.listings.is_some() && !self.is_listed() => Some("no directory lists it"),
            _ if self.awaits_tcp() => Some("the TCP port beside its UDP port is not bound"),
            _ => self.duty()?.unready(),
        }
    }

    /// The node as a whole.
    pub fn describe(&self) -> NodeInfo {
        NodeInfo {
            address: self.address.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ready: self.unready().is_none(),
            uptime_seconds: self.started.elapsed().as_secs() as u32,
            links: self.roll.len() as u32,
            bans: self.bans.count() as u32,
            ..self.duty().map(|duty| duty.describe()).unwrap_or_default()
        }
    }

    /// The areas that it hosts, which name it as their node, and those that it relays.
    pub fn areas(&self) -> Vec<AreaInfo> {
        let mut areas = self.duty().map(|duty| duty.areas()).unwrap_or_default();
        areas
            .iter_mut()
            .filter(|area| !area.state.is_empty())
            .for_each(|area| area.node.clone_from(&self.address));
        areas
    }

    /// Takes in another node's rulings, and closes the links of those who are banned now.
    pub async fn take_ban_records(self: Arc<Self>, ban_records: Vec<BanRecord>) {
        if !self.bans.lacks_any(&ban_records) {
            return;
        }
        let take = move || {
            if let Err(error) = self.bans.merge(&ban_records) {
                tracing::warn!(error, "the bans are not kept");
            }
            let banned = self.roll.after(0).filter(|(_, entry)| self.bans.contains(entry.client));
            banned.for_each(|(_, entry)| {
                entry.link.fail(CloseReason::new(CloseCode::Denied, "this client is banned"))
            });
        };
        drop(tokio::task::spawn_blocking(take).await);
    }
}
