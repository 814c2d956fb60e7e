//! The inputs and outputs of an area's state machines.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_base::{ClientId, CloseReason, LinkId, NetAction, NetEvent, PlayerId};
use hushnet_proto::{
    self as proto, Base, Batch, ClosingState, CrowdInput, Delta, Event, EventKind, Mismatch,
    OperatorCommand, Play, Run,
};
use hushnet_protocol::{admission::Rights, codec::EncodedSnapshot, redial::LinkAction};
use hushnet_sim::{Admission, Applicant, BounceReason, Envelope, MessageState};

use crate::{
    orders::{AreaQuery, CallId, OrderOutcome, QueryAnswer},
    relay::{FanoutInput, FeedSource, RelayOutput},
};

/// An output of one of an area's state machines. The [`Router`](super::Router) delivers it.
#[derive(Debug)]
pub enum AreaOutput {
    /// For [`PlayerLinks`](super::PlayerLinks).
    PlayerLinks(PlayerLinksInput),
    /// For the [`Sequencer`](super::Sequencer).
    Sequencer(SequencerInput),
    /// For the [`Authority`](super::Authority).
    Authority(AuthorityInput),
    /// For [`Snapshots`](super::Snapshots).
    Snapshots(SnapshotsInput),
    /// For [`AreaMessages`](super::AreaMessages).
    AreaMessages(AreaMessagesInput),
    /// For the area's [`Fanout`](crate::relay::Fanout).
    Relay(FanoutInput),
    /// For the authority: the cheers and ballots that the fan-out has gathered.
    CrowdInput(hushnet_proto::CrowdInput),
    /// For the player links: the number of watchers, including those on relays.
    Audience(u32),
    /// For the [`Host`](crate::server::Host).
    Host(AreaEvent),
    /// For the network: open a link to this address, or else to the directory.
    Dial(LinkId, Option<String>),
    /// For the network: send on a link, or close it.
    Net(NetAction),
    /// For the event log.
    LogEvent(Box<Event>),
}

/// What an area tells its host.
#[derive(Debug)]
pub enum AreaEvent {
    /// The game has executed a run. The host returns it to the sequencer once it is durable.
    Executed(Box<ExecutedRun>),
    /// The run that starts at this tick has waited a long time for its release.
    Overdue(u64),
    /// The area was told to finish, and has released its last seal.
    Finished {
        /// Whether the area may stay asleep: it has no message left to send to another area, and
        /// its game has not asked to stay awake.
        may_sleep: bool,
        /// The state after the last seal.
        closing: Box<ClosingState>,
    },
    /// Whether the area has a seat in use, a message to send or a game that stays awake, and so must
    /// not sleep.
    Busy(bool),
    /// The queue for seats has changed to this, and should be stored.
    Queue(Vec<PlayerId>),
    /// An operator's command is scheduled for this tick. The list holds all remembered commands,
    /// and should be stored.
    Scheduled(CallId, u64, Vec<OperatorCommand>),
    /// The answer to a query. It may be passed on once the ticks before this one are released.
    Answered(CallId, u64, QueryAnswer),
    /// An operator's command or query is refused.
    Rejected(CallId, OrderOutcome),
    /// The game cannot go on, for this reason.
    Failed(String),
}

impl AreaOutput {
    /// An entry for the event log, about one client or player.
    pub(crate) fn note(kind: EventKind, who: impl ToString, event: Event) -> Self {
        RelayOutput::note(kind, who, event).into()
    }
}

/// An area serves its own watchers with a relay's fan-out.
impl From<RelayOutput> for AreaOutput {
    fn from(output: RelayOutput) -> Self {
        match output {
            RelayOutput::Fanout(input) => Self::Relay(input),
            RelayOutput::CrowdInput(crowd_input) => Self::CrowdInput(crowd_input),
            RelayOutput::Audience(watchers) => Self::Audience(watchers),
            RelayOutput::Dial(link, address) => Self::Dial(link, address),
            RelayOutput::Net(action) => Self::Net(action),
            RelayOutput::LogEvent(event) => Self::LogEvent(event),
        }
    }
}

impl From<LinkAction> for AreaOutput {
    fn from(action: LinkAction) -> Self {
        RelayOutput::from(action).into()
    }
}

/// An input of [`PlayerLinks`](super::PlayerLinks).
#[derive(Debug)]
pub enum PlayerLinksInput {
    /// A link was admitted to play.
    Opened(LinkId, ClientId, Play, Rights),
    /// Something happened on a link.
    Net(LinkId, NetEvent),
    /// The area's clock was reset, so every player needs a new welcome.
    Source(FeedSource),
    /// The number of watchers, which players are told in each pong.
    Audience(u32),
    /// The sequencer wants a link closed.
    Close(LinkId, CloseReason),
}

/// How often an area with no watcher is sealed. Each seal costs a write to storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// As often as if it had watchers.
    #[default]
    Full,
    /// Half as often, because the host has many areas.
    Half,
    /// Once a second, because the area has no link, and no order to carry out.
    Unattended,
}

/// An input of the [`Sequencer`](super::Sequencer).
#[derive(Debug)]
pub enum SequencerInput {
    /// A client has a new link, which replaces any older one.
    Opened(LinkId, ClientId, Play, Rights),
    /// A client holds the verified state of this checkpoint, and can catch up from there.
    Anchor(LinkId, u64),
    /// A player asks to be started again, from this anchor.
    StartRequest(LinkId, u64),
    /// A delta arrived.
    Delta(LinkId, Delta),
    /// A client has left for good, so its seats need not be held.
    Quit(LinkId),
    /// A client is banned, so its seats need not be held.
    Banned(ClientId),
    /// A link has ended.
    Gone(LinkId),
    /// The game's answer to [`AuthorityInput::Admit`].
    Admitted(Admissions),
    /// How often the host wants the area to be sealed while nobody watches it.
    Pace(Pace),
    /// The number of watchers, including those on relays.
    Audience(u32),
    /// Stop the clock for this long, or indefinitely if there is no duration.
    Halt(Option<Duration>),
    /// The game has executed this run and a standby or storage holds it, so its seal can be
    /// released.
    Release(Box<ExecutedRun>),
    /// The area is about to sleep or move. The sequencer seals every tick up to the present, so
    /// that the facts accepted for those ticks are not lost.
    Finish,
}

/// An input of the [`Authority`](super::Authority).
#[derive(Debug)]
pub enum AuthorityInput {
    /// Ticks to execute, whose acceptance window has ended. A run never extends past a checkpoint.
    Run(Run),
    /// Cheers, ballots and pointers.
    CrowdInput(CrowdInput),
    /// The number of watchers, including those on relays.
    Audience(u32),
    /// Asks the game about everybody who has or wants a seat.
    Admit(Applicants),
    /// An operator's query.
    Query(CallId, AreaQuery),
    /// The last seal is released, so the host can be told that the area has finished.
    Finished,
    /// An operator's encoded command, and its idempotency key. The command applies at the first
    /// tick of the next run.
    Command(CallId, Bytes, String),
    /// The broadcast delay has changed.
    Delay(Duration),
    /// The clock has stopped for this reason, or is running again if there is none.
    Halted(Option<BounceReason>),
    /// Another area has opened a link on which to send messages.
    Opened(LinkId),
    /// A link from another area has ended.
    Closed(LinkId),
    /// A message from another area has arrived.
    Envelope(IncomingEnvelope),
    /// The outgoing message with this number was delivered. If there is a reason, it has bounced
    /// instead, and goes back to the game.
    Settled(u64, Option<BounceReason>),
}

/// The players that the game is asked to admit.
#[derive(Debug)]
pub struct Applicants {
    pub(super) seated: Vec<Applicant>,
    /// The connected players in the queue, in its order.
    pub(super) waiting: Vec<Applicant>,
}

/// The game's rules for the seats, as of its newest state.
#[derive(Debug)]
pub struct Admissions {
    pub(super) answers: Vec<(PlayerId, Admission)>,
    pub(super) reserved_seats: usize,
}

/// The result of executing a [`Run`]. Clients and other areas see none of it until a standby or
/// storage holds the run.
#[derive(Debug)]
pub struct ExecutedRun {
    /// The run, with the facts and ballots that the authority added.
    pub run: Run,
    /// The base of a new journal that starts after the run, if one is due.
    pub base: Option<Base>,
    /// The facts that the authority added.
    pub(super) authored: Vec<proto::Fact>,
    /// The run as the feed carries it.
    pub batch: Batch,
    /// The state after the run, if the run ends on a checkpoint.
    pub snapshot: Option<EncodedSnapshot>,
    /// The state of the messages between areas after the run, if the run changed it.
    pub(super) message_state: Option<Arc<MessageState>>,
    /// The players that the game wants unseated, each with the reason.
    pub(super) unseats: Vec<(PlayerId, String)>,
    /// Whether the game asks to stay awake.
    pub(super) stays_awake: bool,
    /// The receipts for ballots and the acks for messages, to be sent when the run is released.
    pub(super) replies: Vec<AreaOutput>,
}

/// An input of [`Snapshots`](super::Snapshots).
#[derive(Debug)]
pub enum SnapshotsInput {
    /// There is a newer checkpoint.
    Checkpoint(EncodedSnapshot),
    /// A link has a seat, and was told to start from the newest checkpoint.
    Start(LinkId),
    /// A link reports that its hash of a checkpoint differs.
    Mismatch(LinkId, ClientId, Mismatch),
    /// A link has ended, or has no seat any more.
    Gone(LinkId),
}

/// An input of [`AreaMessages`](super::AreaMessages).
#[derive(Debug)]
pub enum AreaMessagesInput {
    /// The message state as of a released seal, and the numbers of the hand-overs in its outbox
    /// that the traveller's ticket does not allow.
    Outbox(Arc<MessageState>, Vec<u64>),
    /// A dial has succeeded.
    Dialled(LinkId),
    /// Something happened on an incoming or outgoing link, or a dial failed.
    Net(LinkId, NetEvent),
    /// The authority wants a link closed.
    Close(LinkId, CloseReason),
}

/// A message from another area, and the link that it arrived on.
#[derive(Debug)]
pub struct IncomingEnvelope {
    pub(super) link: LinkId,
    pub(super) envelope: Envelope,
    pub(super) creation_id: u64,
    /// The number of the message that must have arrived before this one, or 0.
    pub(super) after: u64,
}
