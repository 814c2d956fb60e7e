//! The inputs and outputs of a mesh peer's state machines.

use std::{collections::BTreeSet, time::Duration};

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
    link_state::{Reachability, Role},
    validation::Transfer,
};
use crate::mesh::clock::SharedClock;

/// An output of one of the peer's state machines, with its destination.
pub enum MeshOutput<G: Game> {
    /// A message for [`Links`](super::Links).
    Links(LinksInput),
    /// A message for [`DeltaSync`](super::DeltaSync).
    DeltaSync(DeltaSyncInput),
    /// A message for [`Session`](super::Session).
    Session(SessionInput<G>),
    /// A message for [`Repair`](super::Repair).
    Repair(RepairInput),
    /// Open a link to this peer, over this kind of path or a better one.
    Dial(LinkId, ClientId, PathKind),
    /// Send on a link, or close it.
    Net(NetAction),
}

impl<G: Game> MeshOutput<G> {
    /// Sends a message on the channel that its kind travels on.
    pub(super) fn send(link: LinkId, kind: peer_message::Kind) -> Self {
        let ordered = matches!(kind, peer_message::Kind::LinkState(_));
        let channel = if ordered { Channel::Stream } else { Channel::Datagram };
        let message = PeerMessage { kind: Some(kind) }.encode_to_vec();
        Self::Net(NetAction::Send(link, channel, message.into()))
    }
}

/// The kind of path that a link takes. The better kind sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathKind {
    /// Straight from one peer's socket to the other's.
    Direct,
    /// Tunnelled through a directory.
    Relayed,
}

/// An input of [`Links`](super::Links).
#[derive(Debug)]
pub enum LinksInput {
    /// The peers to keep links to. Links from any other peer are refused.
    Want(BTreeSet<ClientId>),
    /// A dial has succeeded.
    Opened(LinkId, PathKind),
    /// An incoming link from a peer that has proved its key. Its hello follows.
    Accepted(LinkId, ClientId, PathKind),
    /// Something happened on a link, or a dial failed.
    Net(LinkId, NetEvent),
    /// Another machine wants a neighbour's link closed. The neighbour is then dialled again.
    Close(ClientId, CloseReason),
    /// The claims to put in the heartbeats to a neighbour from now on.
    Claims(ClientId, Claims, Urgency),
}

/// An input of [`DeltaSync`](super::DeltaSync).
#[derive(Debug)]
pub enum DeltaSyncInput {
    /// A neighbour has a new link.
    Up(ClientId, LinkId),
    /// A neighbour's link has gone down.
    Down(ClientId),
    /// A link's quality was measured.
    Measured(ClientId, LinkQuality),
    /// A delta arrived.
    Delta(ClientId, Delta),
    /// A link-state update arrived.
    LinkState(ClientId, proto::LinkState),
    /// This peer's role has changed.
    RoleChanged(Role),
    /// Facts to forward. They came from this neighbour, or from this peer if there is none.
    Forward(Option<ClientId>, Vec<proto::Fact>),
    /// This peer's own input changes so far have altered an answer.
    Urgent,
    /// How long a fact may wait to be sent, and still reach every player in time.
    Slack(Duration),
    /// Facts of ticks that are not final yet, for a neighbour that has just connected.
    SendBacklog(ClientId, Vec<proto::Fact>),
}

/// An input of [`Session`](super::Session).
pub enum SessionInput<G: Game> {
    /// The shared clock was corrected.
    Clock(SharedClock),
    /// The reachable peers or their distances have changed.
    Reachability(Reachability),
    /// A neighbour has a new link.
    NeighbourUp(ClientId),
    /// A link has failed, for this reason.
    LinkFailed(String),
    /// A neighbour has sent facts.
    Facts(ClientId, Vec<proto::Fact>),
    /// Hashes were compared.
    Compared(HashOutcome),
    /// A neighbour has computed a different state from the same facts. The session should recompute
    /// its history from this checkpoint.
    Replay(u64),
    /// A neighbour has reached the same state from different facts, and its summary ranks higher.
    /// The session should adopt the summary's counts.
    Recount(CheckpointSummary),
    /// A neighbour has requested a transfer.
    SendTransfer {
        /// The neighbour's link.
        link: LinkId,
        /// Whether the neighbour lacks the setup.
        with_setup: bool,
    },
    /// A requested transfer has arrived.
    Transfer(Box<Transfer<G>>, TransferCause),
}

/// What the session reports to [`Repair`](super::Repair) whenever its history changes.
#[derive(Clone, Debug, Default)]
pub struct HistorySummary {
    /// The checkpoints in the hash window, oldest first.
    pub(super) checkpoint_summaries: Vec<CheckpointSummary>,
    /// The next checkpoint as it is predicted, if open hashes are enabled.
    pub(super) open: Option<Claim>,
    /// The area time since which the session has run without a freeze, or `None` if it has no seat.
    pub(super) running_since: Option<AreaTime>,
    /// The first tick after all recent disconnects. No verdict is made at an earlier checkpoint.
    pub(super) settled: u64,
    /// The last checkpoint that was computed a second time.
    pub(super) replayed: u64,
    /// How many transfers the session has processed.
    pub(super) transfers: u64,
}

/// The result of comparing hashes with a neighbour, and the checkpoint that it applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashOutcome {
    /// The final states are the same.
    Agreed(u64),
    /// Predicted states differ, and so do the facts known so far.
    KnowledgeGap(u64),
    /// The same facts give different states.
    NonDeterminism(u64),
    /// Final states differ.
    Catastrophic(u64),
}

/// Why a transfer is requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferCause {
    /// This peer has no state yet, or is too far behind to compare hashes.
    CatchUp,
    /// This peer's history has lost a verdict.
    Verdict,
}

/// An input of [`Repair`](super::Repair).
#[derive(Debug)]
pub enum RepairInput {
    /// A neighbour has a new link.
    Up(ClientId, LinkId),
    /// A neighbour's link has gone down.
    Down(ClientId),
    /// A neighbour's newest claims.
    Claims(ClientId, Claims),
    /// A transfer arrived.
    Transfer(ClientId, Bytes),
    /// This peer's history has changed.
    Summary(HistorySummary),
    /// Whether this peer lies between players: more than one of its neighbours leads to a player.
    Transit(bool),
}
