//! An area's settings.

use std::time::Duration;

use hushnet_base::{AreaId, InvalidSetting, limits};
use hushnet_protocol::Rules;
use hushnet_sim::{GameSettings, Setup};

use crate::game::NewArea;

/// How an area is run.
#[derive(Clone, Debug)]
pub struct AreaSettings {
    /// The timing rules, which every client is sent.
    pub rules: Rules,
    /// The seed of the game's random generator.
    pub seed: u64,
    /// Decides the winners of draws. No client may learn it.
    pub draw_secret: u128,
    /// Whether the size of the audience and of the queue are facts.
    pub counts_audience: bool,
    /// How many voters with no ticket one IPv4 address or IPv6 /64 may have in a poll.
    pub votes_per_address: u32,
    /// The id of this incarnation: a random number that is new each time a host starts the area. A
    /// new area also uses it as its creation id.
    pub incarnation: u64,
    /// The address at which players reach the host. If it is empty, they use the address at which
    /// the host's feed was reached.
    pub address: String,
    /// The Unix time at which the host's monotonic clock read zero.
    pub origin: Duration,
    /// The wait before the first tick of the event. Players can take their seats during it.
    pub start_in: Duration,
    /// How often the journal gets a new base. A host that resumes from storage replays at most this
    /// much.
    pub base_interval: Duration,
    /// How many players may be seated at once. Each player's facts go to every other player, so
    /// traffic grows with the square of this.
    pub seats: usize,
    /// How many players may wait for a seat.
    pub queue: usize,
    /// How long a disconnected player keeps its seat, or its place in the queue.
    pub seat_hold: Duration,
    /// While somebody is queued, a player loses its seat after holding the default input and
    /// sending no command for this long.
    pub idle_limit: Duration,
    /// A player loses its seat if every one of its facts misses the acceptance window by more than
    /// this, throughout [`late_patience`](Self::late_patience).
    pub late_limit: Duration,
    /// How long a player may keep exceeding [`late_limit`](Self::late_limit).
    pub late_patience: Duration,
}

impl Default for AreaSettings {
    fn default() -> Self {
        GameSettings::default().into()
    }
}

impl From<GameSettings> for AreaSettings {
    fn from(game: GameSettings) -> Self {
        Self {
            rules: game.into(),
            seed: 0,
            draw_secret: 0,
            counts_audience: game.counts_audience,
            votes_per_address: 100,
            incarnation: 0,
            address: String::new(),
            origin: Duration::ZERO,
            start_in: Duration::ZERO,
            base_interval: Duration::from_secs(60),
            seats: game.seats,
            queue: game.queue,
            seat_hold: game.seat_hold,
            idle_limit: game.idle_limit,
            late_limit: Duration::from_millis(250),
            late_patience: Duration::from_secs(10),
        }
    }
}

impl AreaSettings {
    /// Checks that every setting is within its range.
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
        InvalidSetting::check("the votes per address", self.votes_per_address, 1..=1 << 21)?;
        InvalidSetting::check("the length of the queue", self.queue, 0..=4096)?;
        InvalidSetting::check("the time that a seat is held", self.seat_hold, up_to(3600))?;
        InvalidSetting::check("the lateness limit", self.late_limit, up_to(60))?;
        InvalidSetting::check("the patience with late players", self.late_patience, up_to(3600))
    }

    /// What the first state of the area `id` depends on.
    pub fn new_area<'a>(&self, id: &'a AreaId, setup: &'a Setup) -> NewArea<'a> {
        NewArea { id, setup, rules: self.rules, seed: self.seed, creation_id: self.incarnation }
    }
}
