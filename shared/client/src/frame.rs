//! What a game loop receives: frames, events and statistics.

use std::{path::PathBuf, sync::Arc, time::Duration};

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId, limits};
use hushnet_proto::Bundle;
use hushnet_protocol::VOTE_MARGIN;
use hushnet_sim::{Crowd, EffectEvent, Game, OPEN_POLLS, Poll, Reported, Setup};

use crate::{Seating, Situation, Status};

/// The state to draw, and the effects and events since the previous frame.
pub struct Frame<G: Game> {
    pub(super) previous: Arc<G>,
    pub(super) state: Arc<G>,
    pub(super) area: AreaId,
    pub(super) setup: Setup,
    pub(super) crowd: Arc<Crowd>,
    pub(super) audience: u32,
    pub(super) ticks: u64,
    pub(super) corrected: bool,
    pub(super) blend: f32,
    pub(super) situation: Situation,
    pub(super) tick_rate: u32,
    pub(super) effects: Vec<EffectEvent<G::Effect>>,
    pub(super) events: Vec<Event<G>>,
    pub(super) reports: Vec<Reported>,
    pub(super) bundle: Option<Box<Bundle>>,
}

/// Passes the frame's desync bundle, if it has one, to `save`. A result from `save` is added to the
/// frame as an [`Event::Bundled`].
pub fn offer_bundle<G: Game>(
    frame: &mut Frame<G>,
    save: impl FnOnce(&Bundle) -> Option<Result<PathBuf, Error>>,
) {
    let file = frame.bundle.take().and_then(|bundle| save(&bundle));
    frame.events.extend(file.map(|file| Event::Bundled { file }));
}

impl<G: Game> Frame<G> {
    /// The area that this frame shows.
    pub fn area(&self) -> &AreaId {
        &self.area
    }

    /// The area's setup, such as a level to draw.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// The totals of the audience's cheers and votes. Reading them here, and not in a tick, never
    /// causes a rollback.
    pub fn crowd(&self) -> &Crowd {
        &self.crowd
    }

    /// The number of watchers of the area, across all relays. It lags by a second or two, and is 0
    /// in a mesh.
    pub fn audience(&self) -> u32 {
        self.audience
    }

    /// Whether a rollback or a repair has changed the past since the last frame.
    pub fn is_corrected(&self) -> bool {
        self.corrected
    }

    /// The newest state.
    pub fn state(&self) -> &G {
        &self.state
    }

    /// The state one tick before [`state`](Self::state).
    pub fn previous(&self) -> &G {
        &self.previous
    }

    /// How far to interpolate from [`previous`](Self::previous) toward [`state`](Self::state), from
    /// 0 to 1.
    pub fn blend(&self) -> f32 {
        self.blend
    }

    /// The number of the next tick to run: [`state`](Self::state) is the state before it.
    pub fn tick(&self) -> u64 {
        self.ticks
    }

    /// How this peer takes part.
    pub fn status(&self) -> Status {
        self.situation.status()
    }

    /// What the picture shows and whether this peer has a seat, each on its own.
    pub fn situation(&self) -> Situation {
        self.situation
    }

    /// The open polls that a vote from this peer can still reach, each with the time that is left for
    /// it, if the game [says when it closes](Poll::closes_in). Nobody can vote in a recording.
    pub fn polls(&self) -> Vec<(Poll, Option<Duration>)> {
        let Situation { seat, delay, .. } = self.situation;
        let lag = if delay.is_zero() { delay } else { delay + VOTE_MARGIN };
        let time_left =
            |ticks: u64| (Duration::from_secs(ticks) / self.tick_rate).saturating_sub(lag);
        let polls = self.state.polls().into_iter().take(OPEN_POLLS);
        let polls = polls.map(|poll| (poll, poll.ticks_left().map(time_left)));
        polls
            .filter(|(_, left)| seat != Seating::Unavailable && *left != Some(Duration::ZERO))
            .collect()
    }

    /// The effects that were predicted, confirmed or cancelled since the last frame.
    pub fn effects(&self) -> &[EffectEvent<G::Effect>] {
        &self.effects
    }

    /// What the game has reported from the ticks that became final since the last frame, in a mesh
    /// or a local game. In hosted play this is empty, because the host delivers the reports.
    pub fn reports(&self) -> &[Reported] {
        &self.reports
    }

    /// What happened to this peer since the last frame.
    pub fn events(&self) -> &[Event<G>] {
        &self.events
    }
}

/// Identifies a command, so that an [`Event::CommandFailed`] can be matched with the call that
/// issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommandId {
    player: PlayerId,
    joined: u64,
    number: u64,
}

impl CommandId {
    #[doc(hidden)]
    pub fn new(player: PlayerId, joined: u64, number: u64) -> Self {
        Self { player, joined, number }
    }

    /// The player who issued the command.
    pub fn player(&self) -> PlayerId {
        self.player
    }
}

/// Why a local player lost its seat, or was refused one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LeaveReason {
    /// The player has stepped out, or had no intent for a while.
    Passive,
    /// The player did not touch the controls for too long while someone was waiting for a seat.
    Idle,
    /// The player's facts kept arriving too late.
    TooLate,
    /// All seats are taken, and the queue is full.
    QueueFull,
    /// The player was disconnected for longer than its seat is held, or the area's servers have
    /// lost ticks.
    Expired,
    /// The ticket does not allow playing in this area, or not with this many local players.
    Forbidden,
    /// The game handed the player over to another area.
    Moved,
    /// The game has unseated the player.
    Dismissed,
    /// The game does not admit the player.
    Refused,
    /// The seat was needed for a player who has a reserved one.
    Displaced,
}

/// What became of a vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum VoteOutcome {
    /// The vote is in the tally, and is final.
    Counted,
    /// The poll was not open.
    Closed,
    /// The poll has no such choice.
    NoSuchChoice,
    /// The poll has as many voters as it can hold.
    Full,
    /// The ticket does not allow voting.
    Forbidden,
    /// The voter has no ticket, and its IP address has had as many voters as one may have.
    AddressLimit,
}

/// What became of a command whose player lost its seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommandFailure {
    /// The seat was lost before the host got the command. It never applies.
    NotApplied,
    /// The command applied either once or never, and the peer cannot tell which. This happens if
    /// the seat ends during a disconnect or a pause, if the peer leaves the area, or if another
    /// history replaces the one in which the player had the seat.
    Unknown,
}

/// Something that happened to a peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event<G: Game> {
    /// A local player has a seat.
    #[non_exhaustive]
    Seated {
        /// The player.
        player: PlayerId,
    },
    /// A local player has lost its seat, or was denied one.
    #[non_exhaustive]
    Unseated {
        /// The player.
        player: PlayerId,
        /// Why the player has no seat.
        reason: LeaveReason,
        /// The reason that the game gave, if it has dismissed the player.
        detail: String,
    },
    /// The game has handed a local player over, and the player has arrived in the new area.
    #[non_exhaustive]
    Moved {
        /// The player.
        player: PlayerId,
        /// The player's new area.
        area: AreaId,
    },
    /// The receipt for a vote.
    #[non_exhaustive]
    Voted {
        /// The poll.
        poll: u64,
        /// The choice. If this identity had already voted in a poll that is not revocable, this is
        /// its first choice, which still counts.
        choice: u8,
        /// Whether the vote was counted.
        outcome: VoteOutcome,
    },
    /// A local player's input or command missed its tick, and applies at a later one.
    #[non_exhaustive]
    Late {
        /// The player.
        player: PlayerId,
        /// How many ticks later it applies.
        ticks: u64,
    },
    /// A command will never be confirmed. Any command that does not get this event applies exactly
    /// once.
    #[non_exhaustive]
    CommandFailed {
        /// The id that was returned when the command was issued.
        id: CommandId,
        /// The command.
        command: G::Command,
        /// Whether the command may have applied.
        failure: CommandFailure,
    },
    /// A link went down. The peer dials again by itself.
    #[non_exhaustive]
    Disconnected {
        /// A human-readable description of the cause.
        reason: String,
    },
    /// This peer's final state differs from the host's, or in a mesh from a neighbour's. Recovery
    /// starts by itself.
    #[non_exhaustive]
    Desynced {
        /// The checkpoint whose hash differs.
        tick: u64,
    },
    /// The peer tried to save a bundle with the evidence of a desync, for the `desync` command.
    #[non_exhaustive]
    Bundled {
        /// The bundle's path, or the reason why it could not be saved.
        file: Result<PathBuf, Error>,
    },
    /// In a mesh with open hashes: a neighbour predicts a different state because it knows
    /// different facts. This is not an error, since the missing facts are still in transit.
    #[non_exhaustive]
    KnowledgeGap {
        /// The checkpoint, which is not final.
        tick: u64,
    },
    /// In a mesh: a neighbour has computed a different state from the same facts. The game has a
    /// bug.
    #[non_exhaustive]
    NonDeterministic {
        /// The first checkpoint that is known to differ.
        tick: u64,
    },
    /// Ticks that were final on this peer have been replaced, by a neighbour's history in a mesh or
    /// because the area's servers have lost them. Effects that were confirmed in those ticks,
    /// commands that applied and votes that were counted may not have happened.
    #[non_exhaustive]
    Revoked {
        /// The first tick that may differ.
        from: u64,
        /// The first tick that was not final.
        to: u64,
    },
    /// A desynced state has been replaced with a correct one.
    #[non_exhaustive]
    Repaired {
        /// The snapshot's checkpoint.
        tick: u64,
    },
    /// The peer jumped to a snapshot. It never delivers the effects of the ticks in between.
    #[non_exhaustive]
    Skipped {
        /// The first tick left out.
        from: u64,
        /// The snapshot's checkpoint.
        to: u64,
    },
}

impl<G: Game> Event<G> {
    /// An [`Unseated`](Self::Unseated) with no detail.
    pub(crate) fn unseated(player: PlayerId, reason: LeaveReason) -> Self {
        Self::Unseated { player, reason, detail: String::new() }
    }
}

/// A peer's statistics since it connected. Counters are summed over all areas that it has been in
/// or watched. The other fields describe its current area.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Corrections that changed the answer to a query.
    pub rollbacks: u64,
    /// Frames in which some input or other fact differed from its prediction. Classic netcode
    /// would have rolled back in each.
    pub raw_rollbacks: u64,
    /// Ticks run again by rollbacks.
    pub resimulated_ticks: u64,
    /// The first tick that is not final here.
    pub final_tick: u64,
    /// The last final checkpoint that was computed here, and its hash.
    pub checkpoint: Option<(u64, u64)>,
    /// In a mesh, the peers that this one has a link to.
    pub mesh_links: usize,
    /// How many of those links are relayed through a directory.
    pub mesh_links_relayed: usize,
    /// The players who have a seat in the final state.
    pub players: usize,
    /// Checkpoints whose hash equalled the host's, or in a mesh a neighbour's.
    pub checkpoints_verified: u64,
    /// Checkpoints whose hash differed.
    pub hash_mismatches: u64,
    /// Snapshots that replaced a desynced state.
    pub recoveries: u64,
    /// Times that the feed skipped to a snapshot.
    pub feed_gaps: u64,
    /// Local facts that missed their tick, or in a mesh other peers' facts that came too late.
    pub late_facts: u64,
    /// Effect deliveries that were dropped because the game loop did not collect them.
    pub effects_dropped: u64,
    /// The input delay now, in ticks.
    pub input_delay: u32,
    /// The median round trip to the server, or in a mesh to the slowest neighbour. A watcher sends
    /// no pings, so for it this is the round trip when it last connected or played.
    pub round_trip: Duration,
}

impl Stats {
    /// Adds the counters of `other` to these.
    #[doc(hidden)]
    pub fn add_counters(&mut self, other: &Self) {
        self.rollbacks += other.rollbacks;
        self.raw_rollbacks += other.raw_rollbacks;
        self.resimulated_ticks += other.resimulated_ticks;
        self.checkpoints_verified += other.checkpoints_verified;
        self.hash_mismatches += other.hash_mismatches;
        self.recoveries += other.recoveries;
        self.feed_gaps += other.feed_gaps;
        self.late_facts += other.late_facts;
        self.effects_dropped += other.effects_dropped;
    }
}

/// The error for a command that is over the rate limit, or over the limit of pending commands.
pub(crate) fn too_many_commands() -> Error {
    let (rate, pending) = (limits::COMMANDS_PER_SECOND, limits::PENDING_COMMANDS);
    let message =
        format!("the limit is {rate} commands a second, and {pending} that are not final yet");
    Error::new(ErrorKind::TooMany, message)
}
