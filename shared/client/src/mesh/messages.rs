//! The inputs and outputs of a mesh peer's state machines.

use std::collections::BTreeSet;

use bytes::Bytes;
use hushnet_base::{Channel, ClientId, CloseReason, LinkId, NetAction, NetEvent};
use hushnet_proto::{
    self as proto, CheckpointSummary, Claim, Claims, Delta, PeerMessage, peer_message,
};
use hushnet_protocol::AreaTime;
use hushnet_sim::Game;
use prost::Message;

use super::{
    heartbeat::{LinkQuality, Urgency},
    link_state::{Reach, Role},
    validation::Transfer,
};
use crate::mesh::clock::SharedClock;

/// Mail from one of a peer's parts.
pub enum MeshOutput<G: Game> {
    /// For the transport part.
    Links(LinksInput),
    /// For the sync part.
    Exchange(DeltaSyncInput),
    /// For the rollback part.
    Session(SessionInput<G>),
    /// For the recovery part.
    Repair(RepairInput),
    /// For the network: open a link to this peer, by this way or a better one.
    Dial(LinkId, ClientId, PathKind),
    /// For the network.
    Net(NetAction),
}

impl<G: Game> MeshOutput<G> {
    pub(super) fn send(link: LinkId, kind: peer_message::Kind) -> Self {
        let ordered = matches!(kind, peer_message::Kind::LinkState(_));
        let channel = if ordered { Channel::Stream } else { Channel::Datagram };
        let message = PeerMessage { kind: Some(kind) }.encode_to_vec();
        Self::Net(NetAction::Send(link, channel, message.into()))
    }
}

/// How a link gets to its peer. The better way comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathKind {
    /// From socket to socket.
    Direct,
    /// Through a directory.
    Relayed,
}

/// Mail for [`Links`].
#[derive(Debug)]
pub enum LinksInput {
    /// The neighbours that there should be. No other peer is let in.
    Want(BTreeSet<ClientId>),
    /// A dial has succeeded.
    Opened(LinkId, PathKind),
    /// A link has come in from the holder of this key. Its hello follows.
    Accepted(LinkId, ClientId, PathKind),
    /// Something happened on a link, or a dial failed.
    Net(LinkId, NetEvent),
    /// Another part wants a neighbour's link closed. It is dialled again.
    Close(ClientId, CloseReason),
    /// What a neighbour is told from now on.
    Claims(ClientId, Claims, Urgency),
}

/// Mail for [`Exchange`].
#[derive(Debug)]
pub enum DeltaSyncInput {
    /// A neighbour has a new link.
    Up(ClientId, LinkId),
    /// A neighbour has no link.
    Down(ClientId),
    /// A link was measured.
    Gauged(ClientId, LinkQuality),
    /// A delta arrived.
    Delta(ClientId, Delta),
    /// A chart arrived.
    LinkState(ClientId, proto::LinkState),
    /// This peer has another role.
    Plays(Role),
    /// The session has accepted facts from this neighbour, or else has made them.
    Spread(Option<ClientId>, Vec<proto::Fact>),
    /// A new neighbour needs these.
    Brief(ClientId, Vec<proto::Fact>),
}

/// Mail for [`Session`].
pub enum SessionInput<G: Game> {
    /// The shared clock was corrected.
    Clock(SharedClock),
    /// The graph has changed.
    Reach(Reach),
    /// A neighbour has a new link.
    Met(ClientId),
    /// A link has failed, for this reason.
    Lost(String),
    /// A neighbour has passed on facts.
    Facts(ClientId, Vec<proto::Fact>),
    /// Hashes were compared.
    Found(HashOutcome),
    /// The same facts have led a neighbour to another state since this checkpoint.
    Replay(u64),
    /// Other facts have led a neighbour to the same state, and its count is the higher.
    Recount(CheckpointSummary),
    /// The neighbour on this link wants the history.
    Serve(LinkId),
    /// A history that was asked for has come.
    Transfer(Box<Transfer<G>>, TransferCause),
}

/// What a session says of its history, whenever that changes.
#[derive(Clone, Debug, Default)]
pub struct HistorySummary {
    pub(super) checkpoint_summaries: Vec<CheckpointSummary>,
    pub(super) open: Option<Claim>,
    /// The start of its simulation's age, if it has a seat.
    pub(super) born: Option<AreaTime>,
    pub(super) settled: u64,
    pub(super) replayed: u64,
    /// How many transfers it has been handed.
    pub(super) transfers: u64,
}

/// What a comparison has found, at which checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashOutcome {
    /// A final state is the same.
    Agreed(u64),
    /// Predicted states differ, and so do the facts known so far.
    KnowledgeGap(u64),
    /// The same facts give different states.
    NonDeterminism(u64),
    /// Final states differ.
    Catastrophic(u64),
}

/// Why a history is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferCause {
    /// This peer has none, or is too far behind to compare.
    CatchUp,
    /// It has lost a verdict.
    Verdict,
}

/// Mail for [`Repair`].
#[derive(Debug)]
pub enum RepairInput {
    /// A neighbour has a new link.
    Up(ClientId, LinkId),
    /// A neighbour has no link.
    Down(ClientId),
    /// A neighbour's newest claims.
    Claims(ClientId, Claims),
    /// A transfer arrived.
    Transfer(ClientId, Bytes),
    /// This peer's history has changed.
    Summary(HistorySummary),
    /// Whether players lie behind more than one neighbour.
    Transit(bool),
}
