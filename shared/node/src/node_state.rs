//! The state that a node's tasks share, and the interface to the node's role.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use hushnet_base::{AreaId, ClientId};
use hushnet_proto::{AreaInfo, BanRecord, NodeInfo, OrderReply, Participant, area_call};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{EventLog, bans::Bans, connection_table::ConnectionTable};

/// What a host, relay or directory contributes to the node's status and to operators' orders.
pub trait NodeRole: Send + Sync + 'static {
    /// The role's name, with its watcher and shard counts if it has any.
    fn describe(&self) -> NodeInfo;

    /// The internal addresses of the nodes that have registered with this one.
    fn registered_nodes(&self) -> Vec<String> {
        Vec::new()
    }

    /// The areas that the node hosts or relays.
    fn areas(&self) -> Vec<AreaInfo> {
        Vec::new()
    }

    /// Fills in what an area knows of a player.
    fn describe_player(&self, _: &AreaId, _: ClientId, _: &mut Participant) {}

    /// Frees the seats and the places in queues that are held for banned clients.
    fn unseat_banned(&self) {}

    /// Why the role is not ready for clients, or `None` if it is ready.
    fn unready(&self) -> Option<&'static str> {
        None
    }

    /// Carries out an operator's order for an area, if this node hosts the area. The last argument
    /// is a command's idempotency key.
    fn handle_area_call(
        self: Arc<Self>,
        _: AreaId,
        _: area_call::Kind,
        _: String,
    ) -> BoxFuture<'static, Result<OrderReply, String>> {
        Box::pin(async { Ok(OrderReply::default()) })
    }

    /// Lists, reads or acknowledges reports, if this node has an outbox.
    fn handle_outbox_call(
        self: Arc<Self>,
        _: hushnet_proto::order::Kind,
    ) -> BoxFuture<'static, Result<OrderReply, String>> {
        Box::pin(async { Ok(OrderReply::default()) })
    }

    /// Hands the node's areas and watchers over to other nodes, within the given time.
    fn drain(self: Arc<Self>, _: Duration) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// A node's clients, bans and events.
pub struct NodeState {
    /// The node's recent events.
    pub event_log: Arc<EventLog>,
    /// The address at which clients reach the node.
    pub address: String,
    /// The address at which other servers reach the node.
    pub internal: String,
    pub(crate) connections: ConnectionTable,
    /// Who is banned.
    pub bans: Bans,
    /// Set when the node starts to accept links.
    pub(crate) role: OnceLock<Weak<dyn NodeRole>>,
    /// How many directories list the node, or `None` if it has none to register with.
    pub(crate) listings: Option<AtomicUsize>,
    /// The shards that the node hosts, with their epochs. A change is reported to its directories
    /// at once.
    pub shards: watch::Sender<BTreeMap<u32, u64>>,
    /// The relays to which a directory has told this node to send its watchers while it drains.
    pub successors: Mutex<Vec<String>>,
    /// Whether the node needs a TCP port for browsers, and has not bound it yet.
    pub(crate) awaits_tcp: AtomicBool,
    /// How many GETs of the feed the node has had.
    pub feed_requests: AtomicU64,
    /// Cancelled when an operator asks the node to drain and exit.
    pub drain_requested: CancellationToken,
    /// Cancelled when the node starts to drain.
    pub(crate) draining: CancellationToken,
    /// Cancelled when the node stops.
    pub(crate) stop: CancellationToken,
    pub(crate) started: Instant,
}

impl NodeState {
    pub(crate) fn role(&self) -> Option<Arc<dyn NodeRole>> {
        self.role.get()?.upgrade()
    }

    /// Whether the node has begun to hand over its areas and watchers.
    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// A token that is cancelled when the node stops.
    pub fn stopping(&self) -> CancellationToken {
        self.stop.child_token()
    }

    /// Sets whether the node is waiting to bind its TCP port for browsers. While it waits, it is
    /// not ready.
    pub fn set_awaits_tcp(&self, awaits: bool) {
        self.awaits_tcp.store(awaits, Relaxed);
    }

    /// See [`set_awaits_tcp`](Self::set_awaits_tcp).
    pub fn awaits_tcp(&self) -> bool {
        self.awaits_tcp.load(Relaxed)
    }

    /// Whether any directory lists the node.
    pub fn is_listed(&self) -> bool {
        self.listings.as_ref().is_some_and(|count| count.load(Relaxed) > 0)
    }

    /// Why the node should not be sent clients, or `None` if it is ready.
    pub fn unready(&self) -> Option<&'static str> {
        match () {
            _ if self.stop.is_cancelled() => Some("it is shutting down"),
            _ if self.is_draining() => Some("it is draining"),
            _ if self.role().is_none() => Some("it is starting"),
            _ if self.listings.is_some() && !self.is_listed() => Some("no directory lists it"),
            _ if self.awaits_tcp() => Some("the TCP port beside its UDP port is not bound"),
            _ => self.role()?.unready(),
        }
    }

    /// The node's status, for operators.
    pub fn describe(&self) -> NodeInfo {
        NodeInfo {
            address: self.address.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ready: self.unready().is_none(),
            uptime_seconds: self.started.elapsed().as_secs() as u32,
            links: self.connections.len() as u32,
            bans: self.bans.count() as u32,
            ..self.role().map(|role| role.describe()).unwrap_or_default()
        }
    }

    /// The areas that the node hosts or relays. Only the hosted ones have their `node` set.
    pub fn areas(&self) -> Vec<AreaInfo> {
        let mut areas = self.role().map(|role| role.areas()).unwrap_or_default();
        for area in areas.iter_mut().filter(|area| !area.state.is_empty()) {
            area.node.clone_from(&self.address);
        }
        areas
    }

    /// Merges another node's ban records, and disconnects and unseats the clients that are banned
    /// as a result.
    pub async fn merge_ban_records(self: Arc<Self>, ban_records: Vec<BanRecord>) {
        if !self.bans.lacks_any(&ban_records) {
            return;
        }
        let merge = move || {
            if let Err(error) = self.bans.merge(&ban_records) {
                tracing::warn!(error, "cannot store the bans");
            }
            for (_, entry) in self.connections.after(0) {
                if let Err(close_reason) = self.bans.check(entry.client) {
                    entry.link.fail(close_reason);
                }
            }
            self.role().inspect(|role| role.unseat_banned());
        };
        drop(tokio::task::spawn_blocking(merge).await);
    }
}
