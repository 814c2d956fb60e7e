//! A hosted area: four parts, and the mail between them.
//!
//! ```text
//! players <-> Gate -> Sequencer <-> Authority
//!               |        |    '---> the relay
//!               '--> Snapshots
//! ```

mod authority;
mod gate;
mod seats;
mod sequencer;
mod snapshots;

use std::time::Duration;

pub use authority::{Authority, Ran, Run};
pub use gate::{Gate, GateMail};
use hushnet_sim::{AreaId, Game, GameError, World};
pub use sequencer::{Sequencer, SequencerCounts, SequencerMail};
pub(crate) use snapshots::Repairs;
pub use snapshots::{Snapshots, SnapshotsMail};

use crate::{
    AreaTime, InvalidSetting, Moment, NetAction, Rules,
    relay::{Fanout, FanoutMail},
    rules::micros,
};

/// Mail from one of an area's parts.
#[derive(Debug)]
pub enum Mail {
    /// For the transport part.
    Gate(GateMail),
    /// For the sync part.
    Sequencer(SequencerMail),
    /// For the rollback part.
    Authority(Run),
    /// For the recovery part.
    Snapshots(SnapshotsMail),
    /// For whatever serves the watchers.
    Relay(FanoutMail),
    /// For the network.
    Net(NetAction),
    /// For the supervisor: the area cannot go on.
    Failed(GameError),
}

/// How an area is run.
#[derive(Clone, Debug)]
pub struct AreaSettings {
    /// What its clients are told.
    pub rules: Rules,
    /// The seed of the game's random generator.
    pub seed: u64,
    /// The wait before the first tick. Players can take their seats during it.
    pub start_in: Duration,
    /// How many may play at once. Each player's facts go to every other, so traffic grows with
    /// the square of this.
    pub seats: usize,
    /// How many may wait for a seat.
    pub queue: usize,
    /// How long a disconnected player keeps its seat.
    pub seat_hold: Duration,
    /// A player loses its seat if all its facts miss the acceptance window by more than this,
    /// for [`late_patience`](Self::late_patience) on end.
    pub late_limit: Duration,
    /// See [`late_limit`](Self::late_limit).
    pub late_patience: Duration,
}

impl Default for AreaSettings {
    fn default() -> Self {
        Self {
            rules: Rules::default(),
            seed: 0,
            start_in: Duration::ZERO,
            seats: 16,
            queue: 256,
            seat_hold: Duration::from_secs(30),
            late_limit: Duration::from_millis(250),
            late_patience: Duration::from_secs(10),
        }
    }
}

impl AreaSettings {
    /// Checks every setting's range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let up_to = |seconds| Duration::ZERO..=Duration::from_secs(seconds);
        self.rules.validate()?;
        InvalidSetting::check("the wait before the start", self.start_in, up_to(30 * 86_400))?;
        InvalidSetting::check("the number of seats", self.seats, 1..=1024)?;
        InvalidSetting::check("the length of the queue", self.queue, 0..=4096)?;
        InvalidSetting::check("the time that a seat is held", self.seat_hold, up_to(3600))?;
        InvalidSetting::check("the lateness limit", self.late_limit, up_to(60))?;
        InvalidSetting::check("the patience with late players", self.late_patience, up_to(3600))
    }

    /// The area's first state, or `None` if the game has no such area.
    pub fn first_world<G: Game>(&self, area: &AreaId) -> Option<World<G>> {
        Some(World::new(G::new(area)?, self.rules.first_tick, self.rules.tick_rate, self.seed))
    }
}

/// An area's clock, as its host reads it.
#[derive(Clone, Copy, Debug)]
pub struct HostClock {
    offset: AreaTime,
}

impl HostClock {
    /// The area's time at a local moment.
    pub fn read(&self, now: Moment) -> AreaTime {
        micros(now) + self.offset
    }

    /// The local moment of an area time, or the origin if it is earlier.
    pub fn moment_of(&self, time: AreaTime) -> Moment {
        Duration::from_micros((time - self.offset).max(0) as u64)
    }
}

/// The parts of one area, and the relay that serves its watchers.
pub struct Parts<G: Game> {
    /// Links, liveness and clock samples.
    pub gate: Gate,
    /// Seats, deltas and seals.
    pub sequencer: Sequencer,
    /// The game and the feed's filter.
    pub authority: Authority<G>,
    /// Snapshot transfers.
    pub snapshots: Snapshots,
    /// The watchers.
    pub relay: Fanout,
    /// The area's clock.
    pub clock: HostClock,
}

impl<G: Game> Parts<G> {
    /// An area that starts from `world`. The settings must be valid.
    pub fn new(now: Moment, settings: &AreaSettings, world: World<G>) -> Result<Self, GameError> {
        let rules = settings.rules;
        let offset = rules.time_of(world.tick()) - micros(now + settings.start_in);
        let clock = HostClock { offset };
        let snapshot = crate::codec::encode_snapshot(&world)?;
        Ok(Self {
            gate: Gate::new(settings, clock),
            sequencer: Sequencer::new::<G>(settings, clock, world.tick()),
            authority: Authority::new(world, rules),
            snapshots: Snapshots::new(snapshot.clone()),
            relay: Fanout::new(rules, clock, snapshot),
            clock,
        })
    }
}
