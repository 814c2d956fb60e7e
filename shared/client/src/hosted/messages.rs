//! The inputs and outputs of a hosted client's state machines.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::{CloseReason, Error, LinkId, NetAction, NetEvent, PlayerId};
use hushnet_proto::{Place, Receipt, Rollback, entry, server_message::Kind};
use hushnet_protocol::{AreaTime, ClockSample, Lineage, Rules};
use hushnet_sim::{FactOf, Game, World};

use super::route::{ByRoute, Route};

/// Mail from one of a participant's parts.
pub enum ClientOutput<G: Game> {
    /// For the transport part.
    Links(LinksInput),
    /// For the sync part.
    Exchange(DeltaSyncInput),
    /// For the rollback part.
    Session(SessionInput<G>),
    /// For the recovery part.
    Repair(RepairInput),
    /// For the network: open a link to this address, or else to those in the URL.
    Dial(LinkId, Route, Option<String>),
    /// For the network.
    Net(NetAction),
}

/// What a server's welcome said.
#[derive(Clone, Debug)]
pub struct WelcomeInfo {
    /// The area's rules.
    pub rules: Rules,
    /// A reading of its clock.
    pub sample: ClockSample,
    /// Its last few starts.
    pub lineage: Lineage,
    /// When the host takes it that the person chose to play on this device.
    pub chosen_at_ms: u64,
    /// It changes when the area's clock is set anew.
    pub epoch: u64,
    /// No tick runs before this time, and whether that is for as long as an operator says.
    pub halt: (AreaTime, bool),
}

/// Mail for [`Links`].
#[derive(Debug)]
pub enum LinksInput {
    /// Which links there should be.
    Want(ByRoute<bool>),
    /// A dial has succeeded.
    Opened(LinkId),
    /// A dial reached a server with another key.
    Untrusted(String),
    /// Something happened on a link, or a dial failed.
    Net(LinkId, NetEvent),
    /// The input delay has changed, or there was a rollback. The next ping says so.
    Vitals(u32, Option<Rollback>),
    /// The session holds the state of this checkpoint. The next pings say so.
    Anchor(Option<u64>),
    /// Another part wants a link closed. It is dialled again.
    Close(LinkId, CloseReason),
}

/// Mail for [`Exchange`].
#[derive(Debug)]
pub enum DeltaSyncInput {
    /// A link is ready for its hello.
    Opened(LinkId, Route),
    /// So is one that takes over the feed once it is welcomed.
    Approached(LinkId),
    /// The server has answered the hello.
    Welcomed(LinkId, Route, WelcomeInfo),
    /// A message arrived.
    Received(LinkId, Route, Kind),
    /// A link or a dial has ended: with a reason, unless it was no longer wanted.
    Down(LinkId, Route, Option<String>),
    /// The session has entries for the host.
    Send(LinkId, Vec<entry::Kind>),
}

/// Mail for [`Session`].
pub enum SessionInput<G: Game> {
    /// A link is ready for its hello.
    Opened(LinkId, Route),
    /// So is one that takes over the feed once it is welcomed.
    Approached(LinkId),
    /// The server has answered the hello.
    Welcomed(LinkId, Route, WelcomeInfo),
    /// The feed has another time between its writes, or has written with no news.
    Interval(Duration),
    /// So many watch.
    Audience(u32),
    /// Votes were answered.
    Receipts(Vec<Receipt>),
    /// A link or a dial has ended: with a reason, unless it was no longer wanted.
    Down(Route, Option<String>),
    /// A link's history goes on.
    Updates(LinkId, Route, Vec<Update<G>>),
    /// Local players have new places.
    Places(Vec<Place>),
    /// The host has answered a ping.
    Clock(ClockSample),
    /// A snapshot arrived.
    Snapshot(LinkId, World<G>),
    /// The ticket does not allow playing.
    Forbidden,
    /// The participant cannot go on.
    Failed(Error),
}

/// The two hashes of one final checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct HashComparison {
    /// The checkpoint.
    pub tick: u64,
    /// This participant's hash.
    pub ours: u64,
    /// The host's.
    pub theirs: u64,
}

/// Mail for [`Repair`].
#[derive(Debug)]
pub enum RepairInput {
    /// A checkpoint was compared. The link is the one that the timeline follows, if it is up.
    Verdict(Option<LinkId>, HashComparison),
    /// A snapshot arrived.
    Snapshot(LinkId, Bytes),
    /// The session has started again from a snapshot.
    Adopted,
}

/// One step in a link's history.
pub enum Update<G: Game> {
    /// The history begins anew at this checkpoint.
    Start(u64),
    /// What follows is right only if the history so far ends at this tick.
    Continue(u64),
    /// An accepted fact.
    Fact(u64, FactOf<G>),
    /// The fact before this, of this player, is sampled and has this context.
    Trace(u64, PlayerId, String),
    /// The ticks before this one are final. A checkpoint has its hash.
    Seal(u64, Option<u64>),
}
