//! An area's settings.

use std::time::Duration;

use hushnet_base::{AreaId, InvalidSetting, limits};
use hushnet_protocol::Rules;

use crate::game::NewArea;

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

    /// What the first state of the area `id` depends on.
    pub fn new_area<'a>(&self, id: &'a AreaId) -> NewArea<'a> {
        NewArea { id, rules: self.rules, seed: self.seed, creation_id: self.epoch }
    }
}
