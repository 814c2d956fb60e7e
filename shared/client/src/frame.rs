//! What a game loop is handed.

use std::{path::PathBuf, sync::Arc, time::Duration};

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId, limits};
use hushnet_proto::Bundle;
use hushnet_sim::{Crowd, EffectEvent, Game};

/// What to show and do now.
pub struct Frame<G: Game> {
    pub(super) previous: Arc<G>,
    pub(super) state: Arc<G>,
    pub(super) area: AreaId,
    pub(super) crowd: Arc<Crowd>,
    pub(super) audience: u32,
    pub(super) ticks: u64,
    pub(super) corrected: bool,
    pub(super) blend: f32,
    pub(super) status: Status,
    pub(super) effects: Vec<EffectEvent<G::Effect>>,
    pub(super) events: Vec<Event<G>>,
    pub(super) bundle: Option<Box<Bundle>>,
}

/// If a desync's bundle has come with the frame, lets `save` have it. What that returns becomes an event.
pub fn offer_bundle<G: Game>(
    frame: &mut Frame<G>,
    save: impl FnOnce(&Bundle) -> Option<Result<PathBuf, Error>>,
) {
    let file = frame.bundle.take().and_then(|bundle| save(&bundle));
    frame.events.extend(file.map(|file| Event::Bundled { file }));
}

impl<G: Game> Frame<G> {
    /// The area that it shows.
    pub fn area(&self) -> &AreaId {
        &self.area
    }

    /// The audience's totals. Showing them from here costs no rollback.
    pub fn crowd(&self) -> &Crowd {
        &self.crowd
    }

    /// How many watch the area, on all its relays. It is a second or two behind, and 0 in a mesh.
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

    /// The state one tick before it.
    pub fn previous(&self) -> &G {
        &self.previous
    }

    /// How far to draw from [`previous`](Self::previous) toward [`state`](Self::state), 0 to 1.
    pub fn blend(&self) -> f32 {
        self.blend
    }

    /// The number of the next tick to run: [`state`](Self::state) is the state before it.
    pub fn tick(&self) -> u64 {
        self.ticks
    }

    /// How this peer takes part.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The effects that were predicted, confirmed or cancelled since the last frame.
    pub fn effects(&self) -> &[EffectEvent<G::Effect>] {
        &self.effects
    }

    /// What happened to this peer since the last frame.
    pub fn events(&self) -> &[Event<G>] {
        &self.events
    }
}

/// How a peer takes part at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// An operator has paused the area.
    Paused,
    /// The first tick has not run yet, or an operator has set a time for the next.
    #[non_exhaustive]
    Starting {
        /// The time until it does.
        starts_in: Duration,
    },
    /// It plays the feed, and sends nothing.
    Watching,
    /// It has an intent, and is getting a seat or the state to play on.
    Joining,
    /// It watches while it waits for a seat.
    #[non_exhaustive]
    Queued {
        /// 1 is next.
        position: u32,
    },
    /// It has a seat, and predicts.
    Playing,
    /// Its link is up, but it has predicted as far as it may, and waits for a seal.
    Stalled,
    /// Its link is down, and it is dialling again.
    Reconnecting,
}

/// Names a command until it is final.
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

    /// The command's author.
    pub fn player(&self) -> PlayerId {
        self.player
    }
}

/// Why a local player has no seat any more, or got none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LeaveReason {
    /// It had no intent for a while.
    Passive,
    /// It was hands-off for too long while somebody waited for a seat.
    Idle,
    /// Its facts kept arriving too late.
    TooLate,
    /// All seats are taken, and the queue is full.
    QueueFull,
    /// It was disconnected for longer than its seat is held, or the area's servers have lost ticks.
    Expired,
    /// Its ticket does not allow playing here, or not with so many local players.
    Forbidden,
    /// The game handed it over to another area.
    Moved,
}

/// What became of a vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum VoteOutcome {
    /// It is in the tally for good.
    Counted,
    /// The poll was not open.
    Closed,
    /// The poll has no such choice.
    NoSuchChoice,
    /// The poll has as many voters as it can hold.
    Full,
    /// The ticket does not allow voting.
    Forbidden,
}

/// What became of a command whose author lost its seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommandFailure {
    /// The seat was lost before the host got the command. It never applies.
    NotApplied,
    /// The seat ended during a disconnect or a pause, the peer has left the area, or another history has
    /// replaced the one that had the seat. The command applied once before that, or never.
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
        /// Why.
        reason: LeaveReason,
    },
    /// The game has handed a local player over, and it has arrived.
    #[non_exhaustive]
    Moved {
        /// The player.
        player: PlayerId,
        /// Its new area.
        area: AreaId,
    },
    /// The receipt for a vote.
    #[non_exhaustive]
    Voted {
        /// The poll.
        poll: u64,
        /// The choice. If this identity had voted before, it is the earlier one, which stands.
        choice: u8,
        /// What became of it.
        outcome: VoteOutcome,
    },
    /// A local player's input or command missed its tick, and applies at a later one.
    #[non_exhaustive]
    Late {
        /// The player.
        player: PlayerId,
        /// How much later.
        ticks: u64,
    },
    /// A command will not be confirmed. Every command for which this does not come applies once.
    #[non_exhaustive]
    CommandFailed {
        /// What issuing it returned.
        id: CommandId,
        /// The command.
        command: G::Command,
        /// What became of it.
        failure: CommandFailure,
    },
    /// A link went down. The peer dials again by itself.
    #[non_exhaustive]
    Disconnected {
        /// The cause, for people.
        reason: String,
    },
    /// This peer's final state differs from the host's, or in a mesh from a neighbour's. Recovery
    /// starts by itself.
    #[non_exhaustive]
    Desynced {
        /// The checkpoint whose hash differs.
        tick: u64,
    },
    /// The evidence of a desync was to be saved, for the command `desync`.
    #[non_exhaustive]
    Bundled {
        /// Where it is, or why it is not.
        file: Result<PathBuf, Error>,
    },
    /// In a mesh with open hashes: a neighbour predicts another state, from other facts. This is
    /// no alarm, since the missing facts are on their way.
    #[non_exhaustive]
    KnowledgeGap {
        /// The checkpoint, which is not final.
        tick: u64,
    },
    /// In a mesh: the same facts have given a neighbour another state. The game has a bug.
    #[non_exhaustive]
    NonDeterministic {
        /// The first checkpoint that is known to differ.
        tick: u64,
    },
    /// Another history has replaced ticks that were final here: in a mesh, or because an area's
    /// servers have lost them. Effects that were confirmed in them, and votes that were counted, may
    /// not have happened.
    #[non_exhaustive]
    Revoked {
        /// The first tick that may differ.
        from: u64,
        /// The first tick that was not final.
        to: u64,
    },
    /// A state that differed has been replaced.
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

/// What a peer has done since it connected. Counts are sums over all areas that it has been in or
/// watched, and the rest is of its present area.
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
    /// Those of them whose link leads through a directory.
    pub mesh_links_relayed: usize,
    /// The players who have a seat in the final state.
    pub players: usize,
    /// Checkpoints whose hash equalled the host's, or in a mesh a neighbour's.
    pub checkpoints_verified: u64,
    /// Checkpoints whose hash did not.
    pub hash_mismatches: u64,
    /// Snapshots that replaced a state that differed.
    pub recoveries: u64,
    /// Times that the feed skipped to a snapshot.
    pub feed_gaps: u64,
    /// Local facts that missed their tick, or in a mesh other peers' facts that came too late.
    pub late_facts: u64,
    /// Effect deliveries that were dropped because the game loop did not collect them.
    pub effects_dropped: u64,
    /// The input delay now, in ticks.
    pub input_delay: u32,
    /// The median round trip to the server, or in a mesh to the slowest neighbour.
    pub round_trip: Duration,
}

impl Stats {
    /// Adds the counts of another area.
    #[doc(hidden)]
    pub fn absorb(&mut self, other: &Self) {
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
    let message = format!("the limit is {rate} commands a second, and {pending} not final");
    Error::new(ErrorKind::TooMany, message)
}
