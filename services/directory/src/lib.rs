//! The directory. It redirects each client to the node that serves it, and keeps the lobbies.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

use std::{sync::Arc, time::Instant};

use hushnet_base::{AreaId, CloseReason, Error, LinkId, NetAction, NetEvent};
use hushnet_host::directory::{Lobbies, Registry};
use hushnet_node::{IncomingLink, Node, NodeRole, NodeSettings, NodeState};
use hushnet_proto::{
    Bans, ClientMessage, Enrol, NodeInfo, Pong, Register, client_message::Kind, server_message,
};
use hushnet_protocol::admission::LinkPurpose;
use hushnet_transport::LinkTable;
use parking_lot::Mutex;
use prost::Message;

/// The nodes that have registered with this process, and the clients in its lobbies.
pub struct Directory {
    registry: Mutex<Registry>,
    lobbies: Mutex<Lobbies>,
    links: LinkTable,
    node_state: Arc<NodeState>,
    origin: Instant,
}

impl NodeRole for Directory {
    fn describe(&self) -> NodeInfo {
        NodeInfo { role: "directory".to_owned(), ..NodeInfo::default() }
    }

    fn registered_nodes(&self) -> Vec<String> {
        let offers = self.registry.lock().registrations(self.origin.elapsed());
        offers.into_iter().map(|offer| offer.internal).collect()
    }
}

/// Starts a node whose only role is the directory. `area` is the area that its URL names.
pub fn start(settings: &NodeSettings, area: &AreaId) -> Result<Node, Error> {
    let node = Node::bind(settings, area)?;
    node.open(Arc::new(Directory::new(&node)), Directory::serve_link);
    Ok(node)
}

impl Directory {
    /// A directory with no nodes and no lobbies.
    pub fn new(node: &Node) -> Self {
        Self {
            registry: Mutex::default(),
            lobbies: Mutex::default(),
            links: LinkTable::default(),
            node_state: node.node_state().clone(),
            origin: Instant::now(),
        }
    }

    async fn serve_link(self: Arc<Self>, incoming: IncomingLink) -> Result<(), CloseReason> {
        match incoming.request.purpose.clone() {
            LinkPurpose::Register(offer) => self.serve_registration(incoming, offer).await,
            LinkPurpose::Enrol(enrol) => self.serve_lobby_client(incoming, enrol).await,
            purpose => {
                let now = self.origin.elapsed();
                Err(self.registry.lock().redirect(now, &incoming.request.area, &purpose))
            }
        }
    }

    /// The answer to a watcher: a redirect to the least loaded relay, or a refusal if all relays
    /// are full. Returns `None` if there are no relays.
    pub fn to_relay(&self) -> Option<CloseReason> {
        self.registry.lock().to_relay(self.origin.elapsed())
    }

    /// Keeps a node registered for as long as its link lasts.
    pub async fn serve_registration(
        &self,
        incoming: IncomingLink,
        offer: Register,
    ) -> Result<(), CloseReason> {
        let Some(id) = self.links.accept(incoming.link, false) else { return Ok(()) };
        let Register { address, shard, shards, .. } = offer.clone();
        let registered = self.registry.lock().register(self.origin.elapsed(), id, offer);
        match &registered {
            Ok(()) => tracing::info!(address, shard, shards, "a node has registered"),
            Err(close_reason) => self.links.act(NetAction::Close(id, close_reason.clone())),
        }
        self.links.run(id, incoming.reader, |event| self.handle_node_event(id, event)).await;
        self.registry.lock().forget(id);
        if registered.is_ok() {
            tracing::info!(address, "a node is no longer registered");
        }
        Ok(())
    }

    /// Serves a client of the lobbies for as long as its link lasts.
    pub async fn serve_lobby_client(
        &self,
        incoming: IncomingLink,
        enrol: Enrol,
    ) -> Result<(), CloseReason> {
        let seen = (incoming.key.0, incoming.link.address());
        let Some(id) = self.links.accept(incoming.link, false) else { return Ok(()) };
        self.update_lobbies(|lobbies| lobbies.enrol(id, seen, incoming.request.game, enrol));
        let report = |event| {
            if let NetEvent::Received(_, bytes) = event {
                self.update_lobbies(|lobbies| lobbies.receive(self.origin.elapsed(), id, bytes));
            }
            async {}
        };
        self.links.run(id, incoming.reader, report).await;
        self.update_lobbies(|lobbies| lobbies.forget(id));
        Ok(())
    }

    /// Applies `change`, and sends the resulting messages under the same lock, so that a lobby's
    /// updates stay in order.
    fn update_lobbies(&self, change: impl FnOnce(&mut Lobbies)) {
        let mut lobbies = self.lobbies.lock();
        change(&mut lobbies);
        for action in lobbies.actions() {
            self.links.act(action);
        }
    }

    /// Handles a registered node's load reports and ban records.
    async fn handle_node_event(&self, id: LinkId, event: NetEvent) {
        let NetEvent::Received(_, bytes) = event else { return };
        let load = match ClientMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(Kind::Load(load)) => load,
            Some(Kind::Bans(bans)) => {
                return self.node_state.clone().merge_ban_records(bans.ban_records).await;
            }
            _ => return,
        };
        let digest = load.digest_of_bans;
        let bans = &self.node_state.bans;
        let draining_watchers =
            Some(load.watchers).filter(|&watchers| watchers > 0 && load.capacity == 0);
        let listed = self.registry.lock().report(self.origin.elapsed(), id, load);
        self.links.act(match () {
            _ if !listed => NetAction::Close(
                id,
                CloseReason::refused("another node has registered with the same address"),
            ),
            _ if digest == bans.digest() => {
                let successors = |watchers| {
                    let addresses =
                        self.registry.lock().successors(self.origin.elapsed(), watchers);
                    server_message::Kind::Successors(hushnet_proto::Successors { addresses })
                };
                NetAction::to_client(
                    id,
                    draining_watchers
                        .map_or(server_message::Kind::Pong(Pong::default()), successors),
                )
            }
            _ => NetAction::to_client(
                id,
                server_message::Kind::Bans(Bans { ban_records: bans.newer_than(&[]) }),
            ),
        });
    }
}
