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
mod commands;
mod gate;
mod inbox;
mod office;
mod parts;
mod recent;
mod rerun;
mod router;
mod saved;
mod seats;
mod sequencer;
mod snapshots;

use std::time::Duration;

pub use authority::{Authority, AuthorityMail, Ran};
pub use gate::{Gate, GateMail};
use hushnet_proto::{Event, EventKind, OperatorCommand};
use hushnet_sim::{AreaId, Game, PlayerId, World};
pub use office::{Office, OfficeMail};
pub use parts::{Parts, Resume, Warm};
pub(crate) use recent::RecentFeed;
pub use rerun::Rerun;
pub use router::{LinkRole, Router};
pub use saved::Saved;
pub use sequencer::{Sequencer, SequencerCounts, SequencerMail};
pub(crate) use snapshots::Repairs;
pub use snapshots::{Snapshots, SnapshotsMail};

use crate::{
    AreaTime, InvalidSetting, LinkId, Moment, NetAction, Rules, limits,
    relay::FanoutMail,
    rules::micros,
    server::{CallId, Outcome},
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
    /// For the area's host.
    Host(AreaNews),
    /// For the network: open a link to this address, or else to the directory.
    Dial(LinkId, Option<String>),
    /// For the network.
    Net(NetAction),
    /// For operators.
    Note(Box<Event>),
}

/// What an area tells its host.
#[derive(Debug)]
pub enum AreaNews {
    /// The game has run these ticks. They go back to the sequencer once they are durable.
    Ran(Box<Ran>),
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
    Rejected(CallId, Outcome),
    /// The game cannot go on, for this reason.
    Failed(String),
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
    /// A random number, new each time that a host makes or takes up the area.
    pub epoch: u64,
    /// Where clients reach the host, unless that is wherever they reached its relay.
    pub address: String,
    /// The time since 1970 at the origin of the host's clock.
    pub origin: Duration,
    /// The wait before the first tick of the event. Players can take their seats during it.
    pub start_in: Duration,
    /// How often the journal gets a new base. A host that resumes from storage replays at most this much.
    pub base_interval: Duration,
    /// How many may play at once. Each player's facts go to every other, so traffic grows with
    /// the square of this.
    pub seats: usize,
    /// How many may wait for a seat.
    pub queue: usize,
    /// How long a disconnected player keeps its seat, or its place in the queue.
    pub seat_hold: Duration,
    /// While somebody waits, a seat that has been hands-off for this long passes on.
    pub idle_limit: Duration,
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
            origin: Duration::ZERO,
            start_in: Duration::ZERO,
            base_interval: Duration::from_secs(60),
            seats: 16,
            queue: 256,
            seat_hold: Duration::from_secs(30),
            idle_limit: Duration::from_secs(30),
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
        InvalidSetting::check(
            "the wait before the start",
            self.start_in,
            up_to(limits::LONGEST_WAIT.as_secs()),
        )?;
        let idle_limits = Duration::from_secs(1)..=limits::LONGEST_WAIT;
        InvalidSetting::check("the idle limit", self.idle_limit, idle_limits)?;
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
