//! A hosted area: its parts, and the mail between them.
//!
//! ```text
//! players <-> Gate -> Sequencer -> Authority <- Office <-> other areas
//!               |      |   | ^------ the journal <-'
//!               v      v   '-> the relay <-> watchers
//!              Snapshots
//! ```

mod authority;
mod ballots;
mod gate;
mod inbox;
mod office;
mod parts;
mod rerun;
mod saved;
mod seats;
mod sequencer;
mod snapshots;

use std::time::Duration;

pub use authority::{Authority, AuthorityMail, Ran};
pub use gate::{Gate, GateMail};
use hushnet_proto::{Event, EventKind};
use hushnet_sim::{AreaId, Game, GameError, World};
pub use office::{Office, OfficeMail};
pub use parts::{Parts, Resume, Warm};
pub use rerun::Rerun;
pub use saved::Saved;
pub use sequencer::{Sequencer, SequencerCounts, SequencerMail};
pub(crate) use snapshots::Repairs;
pub use snapshots::{Snapshots, SnapshotsMail};

use crate::{
    AreaTime, InvalidSetting, LinkId, Moment, NetAction, Rules, relay::FanoutMail, rules::micros,
};

/// Mail from one of an area's or a relay's parts.
#[derive(Debug)]
pub enum Mail {
    /// For the transport part.
    Gate(GateMail),
    /// For the sync part.
    Sequencer(SequencerMail),
    /// For the rollback part.
    Authority(AuthorityMail),
    /// For the recovery part.
    Snapshots(SnapshotsMail),
    /// For the part that deals with other areas.
    Office(OfficeMail),
    /// For whatever serves the watchers.
    Relay(FanoutMail),
    /// For the host, by way of any relays.
    Voices(hushnet_proto::Voices),
    /// For the same: how many watch here and behind here.
    Audience(u32),
    /// For the steward, which hands it to the sequencer once it is safe.
    Journal(Box<Ran>),
    /// For the steward: the last seal is released. The flag says that no letter is left to send.
    Finished(bool),
    /// For the network: open a link to this address, or else to the directory.
    Dial(LinkId, Option<String>),
    /// For the network.
    Net(NetAction),
    /// For operators.
    Note(Box<Event>),
    /// For the supervisor: the area cannot go on.
    Failed(GameError),
}

impl Mail {
    /// Something that has befallen a client or a player.
    pub(crate) fn note(kind: EventKind, who: impl ToString, event: Event) -> Self {
        Self::Note(Box::new(Event { kind: kind.into(), identity: who.to_string(), ..event }))
    }
}

/// How an area is run.
#[derive(Clone, Debug)]
pub struct AreaSettings {
    /// What its clients are told.
    pub rules: Rules,
    /// The seed of the game's random generator.
    pub seed: u64,
    /// A number that is new each time that a host takes up the area. The first is its birth.
    pub epoch: u64,
    /// Where clients reach the host, unless that is wherever they reached its relay.
    pub address: String,
    /// The wait before the first tick. Players can take their seats during it.
    pub start_in: Duration,
    /// How often the journal gets a new base. A host that resumes from storage replays at most this much.
    pub base_interval: Duration,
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
            epoch: 0,
            address: String::new(),
            start_in: Duration::ZERO,
            base_interval: Duration::from_secs(60),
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
        let Rules { first_tick, tick_rate, .. } = self.rules;
        Some(World::new(G::new(area)?, first_tick, tick_rate, self.seed).born(self.epoch))
    }
}

/// An area's clock, as its host reads it.
#[derive(Clone, Copy, Debug)]
pub struct HostClock {
    offset: AreaTime,
}

impl HostClock {
    /// A clock that reads `time` at `now`.
    pub fn reading(time: AreaTime, now: Moment) -> Self {
        Self { offset: time.saturating_sub(micros(now)) }
    }

    /// The area's time at a local moment.
    pub fn read(&self, now: Moment) -> AreaTime {
        micros(now).saturating_add(self.offset)
    }

    /// The local moment of an area time, or the origin if it is earlier.
    pub fn moment_of(&self, time: AreaTime) -> Moment {
        Duration::from_micros(time.saturating_sub(self.offset).max(0) as u64)
    }
}
