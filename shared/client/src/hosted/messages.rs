//! The inputs and outputs of a hosted client's state machines.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::{CloseReason, Error, HttpRequest, LinkId, NetAction, NetEvent, PlayerId};
use hushnet_proto::{Batch, Place, Receipt, Rollback, entry, server_message::Kind};
use hushnet_protocol::{AreaTime, ClockSample, Lineage, Rules};
use hushnet_sim::{FactOf, Game, Setup, World};

use super::{
    route::{ByRoute, Route},
    segments::reads_segments,
};

/// An output of one of the client's state machines, with its destination.
pub enum ClientOutput<G: Game> {
    /// A message for [`Links`](super::Links).
    Links(LinksInput),
    /// A message for [`DeltaSync`](super::DeltaSync).
    DeltaSync(DeltaSyncInput),
    /// A message for [`Session`](super::Session).
    Session(SessionInput<G>),
    /// A message for [`Repair`](super::Repair).
    Repair(RepairInput),
    /// Open a link to this address, or to the addresses in the URL if there is none.
    Dial(LinkId, Route, Option<String>),
    /// Make an HTTP request.
    Fetch(LinkId, HttpRequest),
    /// Send on a link, or close it.
    Net(NetAction),
}

/// The next batches of the feed. An update with none shows that the feed is alive.
#[derive(Clone, Debug)]
pub struct FeedUpdate {
    /// The batches, oldest first.
    pub batches: Vec<Batch>,
    /// The longest time until the next update.
    pub interval: Duration,
}

/// The contents of a server's welcome message.
#[derive(Clone, Debug)]
pub struct WelcomeInfo {
    /// The area's rules.
    pub rules: Rules,
    /// A reading of the area's clock.
    pub sample: ClockSample,
    /// Whether the reading may have waited in a cache, and so be a second or two behind.
    pub may_be_cached: bool,
    /// The area's last few incarnations.
    pub lineage: Lineage,
    /// When the user chose to play on this device, as the host has recorded it, in milliseconds
    /// since 1970.
    pub chosen_at_ms: u64,
    /// A value that changes whenever the area's clock is reset.
    pub epoch: u64,
    /// Whether the area is paused or counting down.
    pub halt: Halt,
    /// The settings that a user is told about.
    pub terms: Terms,
}

/// The settings of an area and of its server that a user is told about.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// The broadcast delay.
    pub delay: Duration,
    /// How far back the feed is kept.
    pub rewind: Duration,
    /// How long an idle player keeps its seat while somebody waits.
    pub idle_limit: Duration,
    /// The tick after the last one, if the feed is a recording.
    pub recording_end: Option<u64>,
}

/// An area's pause or countdown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Halt {
    /// No tick runs before this time.
    pub resumes_at: AreaTime,
    /// Whether an operator has paused the area, with no planned end.
    pub paused: bool,
}

/// An input of [`Links`](super::Links).
#[derive(Debug)]
pub enum LinksInput {
    /// The routes on which the session wants a link.
    Want(ByRoute<bool>),
    /// A dial has succeeded.
    Opened(LinkId),
    /// A dial reached a server whose key is not the one in the URL.
    Untrusted(String),
    /// Something happened on a link, or a dial failed.
    Net(LinkId, NetEvent),
    /// The session has a message for a link that reads segments.
    Send(LinkId, Bytes),
    /// The current input delay, and a rollback if there was one. The next ping reports them to the
    /// host.
    Diagnostics(u32, Option<Rollback>),
    /// The session's anchor has moved to this checkpoint. Pings report it to the host.
    Anchor(Option<u64>),
    /// Another machine wants a link closed. The route is then dialled again.
    Close(LinkId, CloseReason),
}

impl LinksInput {
    /// The input that carries out an action on a link that reads segments. Any other action is for
    /// the network, and is returned.
    pub fn of_action(action: NetAction) -> Result<Self, NetAction> {
        match action {
            NetAction::Send(id, _, bytes) if reads_segments(id) => Ok(Self::Send(id, bytes)),
            action => Err(action),
        }
    }
}

/// An input of [`DeltaSync`](super::DeltaSync).
#[derive(Debug)]
pub enum DeltaSyncInput {
    /// A link is ready for its hello.
    Opened(LinkId, Route),
    /// A link that will replace the feed link of a draining relay is ready for its hello.
    SuccessorOpened(LinkId),
    /// The server has answered the hello.
    Welcomed(LinkId, Route, WelcomeInfo),
    /// More of the feed has arrived.
    Feed(LinkId, FeedUpdate),
    /// Another message has arrived.
    Received(LinkId, Route, Kind),
    /// A link or a dial has ended. There is no reason if it was unwanted or was redirected.
    Down(LinkId, Route, Option<String>),
    /// The session has entries for the host.
    Send(LinkId, Vec<entry::Kind>),
    /// How long a local fact may wait to be sent, and still reach the host in time.
    Slack(Duration),
}

/// An input of [`Session`](super::Session).
pub enum SessionInput<G: Game> {
    /// A link is ready for its hello.
    Opened(LinkId, Route),
    /// A link that will replace the feed link of a draining relay is ready for its hello.
    SuccessorOpened(LinkId),
    /// The server has answered the hello.
    Welcomed(LinkId, Route, WelcomeInfo),
    /// The feed's flush interval. This is sent when the interval changes, and for each write that
    /// has no batches.
    Interval(Duration),
    /// The number of watchers has changed.
    Audience(u32),
    /// Receipts for votes have arrived.
    Receipts(Vec<Receipt>),
    /// A link or a dial has ended. There is no reason if it was unwanted or was redirected.
    Down(Route, Option<String>),
    /// The next updates that a link has delivered.
    Updates(LinkId, Route, Vec<Update<G>>),
    /// Local players have been seated, queued or unseated.
    Places(Vec<Place>),
    /// The host has answered a ping.
    Clock(ClockSample),
    /// A snapshot arrived.
    Snapshot(LinkId, World<G>),
    /// The ticket does not allow playing.
    Forbidden,
    /// The client has hit a fatal error.
    Failed(Error),
}

/// The client's and the host's hashes of one final checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct HashComparison {
    /// The checkpoint.
    pub tick: u64,
    /// The client's hash.
    pub ours: u64,
    /// The host's hash.
    pub theirs: u64,
}

/// An input of [`Repair`](super::Repair).
#[derive(Debug)]
pub enum RepairInput {
    /// A checkpoint's hashes were compared. The link is the one that feeds the timeline, if it is
    /// up.
    Compared(Option<LinkId>, HashComparison),
    /// A snapshot arrived.
    Snapshot(LinkId, Bytes),
    /// The area's setup has arrived.
    Setup(Setup),
    /// The session has restored its timeline from a checkpoint.
    Adopted,
}

/// One entry in the ordered sequence of facts and seals that a link delivers.
pub enum Update<G: Game> {
    /// The sequence so far will not be continued. A [`Start`](Self::Start) follows.
    End,
    /// The sequence restarts at this checkpoint.
    Start(u64),
    /// The following updates are valid only if the sequence so far is sealed up to exactly this
    /// tick.
    Continue(u64),
    /// A fact that the host has accepted, with its tick.
    Fact(u64, FactOf<G>),
    /// The preceding fact, with this tick and player, is traced and has this trace context.
    Trace(u64, PlayerId, String),
    /// The ticks before this one are final. If the tick is a checkpoint, the host's hash comes with
    /// it.
    Seal(u64, Option<u64>),
}
