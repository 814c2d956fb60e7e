//! The inputs and outputs of an area's state machines.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_base::{ClientId, CloseReason, LinkId, NetAction, NetEvent, PlayerId};
use hushnet_proto::{
    self as proto, Base, Batch, CrowdInput, Delta, Event, EventKind, Mismatch, OperatorCommand,
    Play, Run,
};
use hushnet_protocol::{admission::Rights, codec::EncodedSnapshot, redial::LinkAction};
use hushnet_sim::{BounceReason, Envelope, MessageState};

use crate::{
    orders::{CallId, OrderOutcome},
    relay::{FanoutInput, FeedSource, RelayOutput},
};

/// Mail from one of an area's or a relay's parts.
#[derive(Debug)]
pub enum AreaOutput {
    /// For the transport part.
    Gate(PlayerLinksInput),
    /// For the sync part.
    Sequencer(SequencerInput),
    /// For the rollback part.
    Authority(AuthorityInput),
    /// For the recovery part.
    Snapshots(SnapshotsInput),
    /// For the part that deals with other areas.
    AreaMessages(AreaMessagesInput),
    /// For whatever serves the watchers.
    Relay(FanoutInput),
    /// For the host, by way of any relays.
    CrowdInput(hushnet_proto::CrowdInput),
    /// For the same: how many watch here and behind here.
    Audience(u32),
    /// For the area's host.
    Host(AreaEvent),
    /// For the network: open a link to this address, or else to the directory.
    Dial(LinkId, Option<String>),
    /// For the network.
    Net(NetAction),
    /// For operators.
    Note(Box<Event>),
}

/// What an area tells its host.
#[derive(Debug)]
pub enum AreaEvent {
    /// The game has run these ticks. They go back to the sequencer once they are durable.
    Ran(Box<ExecutedRun>),
    /// Nothing has been released after this tick for a long time.
    Overdue(u64),
    /// The last seal is released. The flag says that no letter is left to send.
    Finished(bool),
    /// Whether it has a seat in use or a letter to send, and so must not sleep.
    Busy(bool),
    /// These players wait for a seat.
    Queue(Vec<PlayerId>),
    /// An operator's command has got this tick, and these are all that are remembered now.
    Scheduled(CallId, u64, Vec<OperatorCommand>),
    /// An operator's command is refused.
    Rejected(CallId, OrderOutcome),
    /// The game cannot go on, for this reason.
    Failed(String),
}

impl AreaOutput {
    /// Something that has befallen a client or a player.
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
            RelayOutput::Note(event) => Self::Note(event),
        }
    }
}

impl From<LinkAction> for AreaOutput {
    fn from(action: LinkAction) -> Self {
        RelayOutput::from(action).into()
    }
}

/// Mail for [`Gate`].
#[derive(Debug)]
pub enum PlayerLinksInput {
    /// A link was admitted to play.
    Opened(LinkId, ClientId, Play, Rights),
    /// Something happened on a link.
    Net(LinkId, NetEvent),
    /// The area's clock was set anew.
    Source(FeedSource),
    /// So many watch.
    Audience(u32),
    /// The sequencer wants a link closed.
    Close(LinkId, CloseReason),
}

/// Mail for [`Sequencer`].
#[derive(Debug)]
pub enum SequencerInput {
    /// A client has a new link, which replaces any older one.
    Opened(LinkId, ClientId, Play, Rights),
    /// A client holds the state of this checkpoint.
    Anchor(LinkId, u64),
    /// A delta arrived.
    Delta(LinkId, Delta),
    /// A client has left for good, so its seats need not be held.
    Quit(LinkId),
    /// A link has ended.
    Gone(LinkId),
    /// An operator stops the clock: for so long, or until further notice.
    Halt(Option<Duration>),
    /// The game has run some sealed ticks, and a standby or storage holds them.
    Ran(Box<ExecutedRun>),
    /// The area is to leave this host. It seals up to the present, so that the next loses no fact.
    Finish,
}

/// Mail for [`Authority`].
#[derive(Debug)]
pub enum AuthorityInput {
    /// Ticks that take no more facts from players. They never run past a checkpoint.
    Run(Run),
    /// Cheers and ballots.
    CrowdInput(CrowdInput),
    /// An operator's command, encoded, and its key. It applies at the first tick of the next run.
    Command(CallId, Bytes, String),
    /// The broadcast delay is this.
    Delay(Duration),
    /// The clock has stopped for this reason, or runs again.
    Halted(Option<BounceReason>),
    /// Another area has opened a link for letters.
    Opened(LinkId),
    /// Such a link has ended.
    Closed(LinkId),
    /// A letter has come.
    Envelope(IncomingEnvelope),
    /// The letter with this number has arrived, or else goes back to the game for this reason.
    Settled(u64, Option<BounceReason>),
}

/// What came of a [`Run`]. None of it leaves the host before a standby or storage holds the run.
#[derive(Debug)]
pub struct ExecutedRun {
    /// The run, with the facts and ballots that the authority added.
    pub run: Run,
    /// A new start for the journal, after the run.
    pub base: Option<Base>,
    /// The facts that the authority added.
    pub(super) authored: Vec<proto::Fact>,
    /// What watchers need of it.
    pub batch: Batch,
    /// The state after it, if that is a checkpoint.
    pub snapshot: Option<EncodedSnapshot>,
    /// The post after it, if that has changed.
    pub(super) post: Option<Arc<MessageState>>,
    /// Receipts for ballots and letters.
    pub(super) replies: Vec<AreaOutput>,
}

/// Mail for [`Snapshots`].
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

/// Mail for [`AreaMessages`].
#[derive(Debug)]
pub enum AreaMessagesInput {
    /// The post of a released seal, and the letters in it whose travellers' tickets forbid the trip.
    Outbox(Arc<MessageState>, Vec<u64>),
    /// A dial has succeeded.
    Dialled(LinkId),
    /// Something happened on a link in either direction, or a dial failed.
    Net(LinkId, NetEvent),
    /// The authority wants a link closed.
    Close(LinkId, CloseReason),
}

/// A letter that has come over a link.
#[derive(Debug)]
pub struct IncomingEnvelope {
    pub(super) link: LinkId,
    pub(super) parcel: Envelope,
    pub(super) creation_id: u64,
    /// The number of the letter that must have arrived first.
    pub(super) after: u64,
}
