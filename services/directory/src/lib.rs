//! The directory: it answers each hello with the address of the node that serves it, and keeps
//! the lobbies.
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

/// The nodes that have offered themselves to this process, and the clients in its lobbies.
pub struct Directory {
    registry: Mutex<Registry>,
    lobbies: Mutex<Lobbies>,
    lines: LinkTable,
    node_state: Arc<NodeState>,
    origin: Instant,
}

impl NodeRole for Directory {
    fn describe(&self) -> NodeInfo {
        NodeInfo { role: "directory".to_owned(), ..NodeInfo::default() }
    }

    fn others(&self) -> Vec<String> {
        let offers = self.registry.lock().offers(self.origin.elapsed());
        offers.into_iter().map(|offer| offer.internal).collect()
    }
}

/// Starts a node that is a directory and nothing else. `area` goes into its URL.
pub fn start(settings: &NodeSettings, area: &AreaId) -> Result<Node, Error> {
    let node = Node::bind(settings, area)?;
    node.open(Arc::new(Directory::new(&node)), Directory::take);
    Ok(node)
}

impl Directory {
    /// A directory with no nodes and no lobbies.
    pub fn new(node: &Node) -> Self {
        let (registry, lobbies, lines) = Default::default();
        Self {
            registry,
            lobbies,
            lines,
            node_state: node.node_state().clone(),
            origin: Instant::now(),
        }
    }

    async fn take(self: Arc<Self>, visitor: IncomingLink) -> Result<(), CloseReason> {
        match visitor.visit.purpose.clone() {
            LinkPurpose::Register(offer) => self.keep(visitor, offer).await,
            LinkPurpose::Enrol(enrol) => self.enrol(visitor, enrol).await,
            purpose => {
                let watches = matches!(purpose, LinkPurpose::Watch(_));
                Err(self.registry.lock().direct(
                    self.origin.elapsed(),
                    &visitor.visit.area,
                    watches,
                ))
            }
        }
    }

    /// Sends a watcher on to the relay that is least full, unless there are no relays.
    pub fn to_relay(&self) -> Option<CloseReason> {
        self.registry.lock().to_relay(self.origin.elapsed())
    }

    /// Lists a node for as long as its link lasts.
    pub async fn keep(&self, visitor: IncomingLink, offer: Register) -> Result<(), CloseReason> {
        let Some(id) = self.lines.accept(visitor.link, false) else { return Ok(()) };
        let Register { address, shard, shards, .. } = offer.clone();
        let registered = self.registry.lock().register(self.origin.elapsed(), id, offer);
        match &registered {
            Ok(()) => tracing::info!(address, shard, shards, "a node has come"),
            Err(close_reason) => self.lines.act(NetAction::Close(id, close_reason.clone())),
        }
        self.lines.run(id, visitor.reader, |event| self.hear(id, event)).await;
        self.registry.lock().forget(id);
        if registered.is_ok() {
            tracing::info!(address, "a node has gone");
        }
        Ok(())
    }

    /// Serves a client of the lobbies for as long as its link lasts.
    pub async fn enrol(&self, visitor: IncomingLink, enrol: Enrol) -> Result<(), CloseReason> {
        let seen = (visitor.key.0, visitor.link.address());
        let Some(id) = self.lines.accept(visitor.link, false) else { return Ok(()) };
        self.in_lobbies(|lobbies| lobbies.enrol(id, seen, visitor.visit.game, enrol));
        let report = |event| {
            if let NetEvent::Received(_, bytes) = event {
                self.in_lobbies(|lobbies| lobbies.receive(self.origin.elapsed(), id, bytes));
            }
            async {}
        };
        self.lines.run(id, visitor.reader, report).await;
        self.in_lobbies(|lobbies| lobbies.forget(id));
        Ok(())
    }

    /// Sends under the lock, so that news of a lobby keeps its order.
    fn in_lobbies(&self, change: impl FnOnce(&mut Lobbies)) {
        let mut lobbies = self.lobbies.lock();
        change(&mut lobbies);
        lobbies.actions().into_iter().for_each(|action| self.lines.act(action));
    }

    async fn hear(&self, id: LinkId, event: NetEvent) {
        let NetEvent::Received(_, bytes) = event else { return };
        let load = match ClientMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(Kind::Load(load)) => load,
            Some(Kind::Bans(bans)) => {
                return self.node_state.clone().take_ban_records(bans.ban_records).await;
            }
            _ => return,
        };
        let (digest, bans) = (load.digest_of_bans, &self.node_state.bans);
        let leaving = Some(load.watchers).filter(|&watchers| watchers > 0 && load.capacity == 0);
        let listed = self.registry.lock().report(self.origin.elapsed(), id, load);
        self.lines.act(match () {
            _ if !listed => {
                NetAction::Close(id, CloseReason::refused("another node has this one's address"))
            }
            _ if digest == bans.digest() => {
                let successors = |watchers| {
                    let addresses =
                        self.registry.lock().successors(self.origin.elapsed(), watchers);
                    server_message::Kind::Successors(hushnet_proto::Successors { addresses })
                };
                NetAction::to_client(
                    id,
                    leaving.map_or(server_message::Kind::Pong(Pong::default()), successors),
                )
            }
            _ => NetAction::to_client(
                id,
                server_message::Kind::Bans(Bans { ban_records: bans.beyond(&[]) }),
            ),
        });
    }
}
