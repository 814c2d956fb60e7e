//! The timing rules that all participants of an area share, and conversions between ticks and time.

use std::{fmt::Debug, time::Duration};

use hushnet_base::{InvalidSetting, limits};
use hushnet_proto as proto;
use hushnet_sim::GameSettings;

/// A reading of an area's clock: microseconds since the time of tick 0.
pub type AreaTime = i64;

/// How long a watcher's vote needs on top of the broadcast delay: for the feed to reach the watcher,
/// and for the vote to reach the host.
pub const VOTE_MARGIN: Duration = Duration::from_secs(1);

const MICROS: i128 = 1_000_000;

/// The timing of an area. The host sends it to every client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// Ticks per second.
    pub tick_rate: u32,
    /// The area's first tick.
    pub first_tick: u64,
    /// Ticks between checkpoints. At each checkpoint every participant encodes the state once. A
    /// client that joins replays up to this many ticks.
    pub checkpoint_ticks: u32,
    /// How long after its scheduled time a tick still accepts facts. The default suits round trips
    /// of up to about 350 ms. A longer window causes deeper rollbacks, and puts watchers further
    /// behind.
    pub acceptance: Duration,
    /// How far past the last seal a player predicts before it pauses.
    pub prediction: Duration,
    /// How long a link may be silent before it counts as down.
    pub link_timeout: Duration,
    /// The time between writes to a watcher. Each write costs one packet.
    pub flush: Duration,
}

impl Default for Rules {
    fn default() -> Self {
        GameSettings::default().into()
    }
}

impl From<GameSettings> for Rules {
    fn from(game: GameSettings) -> Self {
        Self {
            tick_rate: game.tick_rate,
            first_tick: 0,
            checkpoint_ticks: game.tick_rate,
            acceptance: game.acceptance_window,
            prediction: game.prediction_limit,
            link_timeout: Duration::from_secs(2),
            flush: Duration::from_millis(100),
        }
    }
}

impl Rules {
    /// Sets the tick rate, with a checkpoint each second.
    pub fn set_tick_rate(&mut self, rate: u32) {
        (self.tick_rate, self.checkpoint_ticks) = (rate, rate);
    }

    /// Checks that every rule is within its range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let ms = Duration::from_millis;
        InvalidSetting::check("the tick rate", self.tick_rate, 5..=240)?;
        InvalidSetting::check("the first tick", self.first_tick, 0..=limits::TICKS / 2)?;
        let checkpoints = 1..=self.tick_rate * 10;
        InvalidSetting::check("the ticks per checkpoint", self.checkpoint_ticks, checkpoints)?;
        InvalidSetting::check("the acceptance window", self.acceptance, ms(0)..=ms(1500))?;
        let prediction = self.acceptance + ms(500)..=ms(10_000);
        InvalidSetting::check("the prediction limit", self.prediction, prediction)?;
        InvalidSetting::check("the link timeout", self.link_timeout, ms(500)..=ms(8000))?;
        InvalidSetting::check("the flush interval", self.flush, ms(10)..=ms(2000))
    }

    /// The time at which a tick runs.
    pub fn time_of(&self, tick: u64) -> AreaTime {
        let rate = i128::from(self.tick_rate);
        ((i128::from(tick) * MICROS + rate - 1) / rate) as AreaTime
    }

    /// The first tick that is scheduled later than `time`. All earlier ticks are due.
    pub fn ticks_due(&self, time: AreaTime) -> u64 {
        let begun = (i128::from(time) * i128::from(self.tick_rate)).div_euclid(MICROS) + 1;
        begun.clamp(self.first_tick.into(), limits::TICKS.into()) as u64
    }

    /// The number of whole ticks in a duration.
    pub fn ticks_in(&self, duration: Duration) -> u64 {
        (duration.as_micros() as i128 * i128::from(self.tick_rate) / MICROS) as u64
    }

    /// The length of a tick.
    pub fn period(&self) -> Duration {
        Duration::from_secs(1) / self.tick_rate
    }

    /// The first checkpoint after a tick.
    pub fn checkpoint_after(&self, tick: u64) -> u64 {
        (tick + 1).next_multiple_of(self.checkpoint_ticks.into())
    }
}

/// Converts a duration to microseconds, the unit of [`AreaTime`].
pub fn micros(duration: Duration) -> AreaTime {
    duration.as_micros() as AreaTime
}

impl From<Rules> for proto::Rules {
    fn from(rules: Rules) -> Self {
        let ms = |duration: Duration| duration.as_millis() as u32;
        Self {
            tick_rate: rules.tick_rate,
            first_tick: rules.first_tick,
            checkpoint_ticks: rules.checkpoint_ticks,
            acceptance_ms: ms(rules.acceptance),
            prediction_ms: ms(rules.prediction),
            link_timeout_ms: ms(rules.link_timeout),
            flush_ms: ms(rules.flush),
        }
    }
}

impl TryFrom<proto::Rules> for Rules {
    type Error = InvalidSetting;

    fn try_from(wire: proto::Rules) -> Result<Self, InvalidSetting> {
        let ms = |count: u32| Duration::from_millis(count.into());
        let rules = Self {
            tick_rate: wire.tick_rate,
            first_tick: wire.first_tick,
            checkpoint_ticks: wire.checkpoint_ticks,
            acceptance: ms(wire.acceptance_ms),
            prediction: ms(wire.prediction_ms),
            link_timeout: ms(wire.link_timeout_ms),
            flush: ms(wire.flush_ms),
        };
        rules.validate().map(|()| rules)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_is_due_exactly_from_its_time() {
        for tick_rate in [5, 60, 144, 240] {
            let rules = Rules { tick_rate, ..Rules::default() };
            for tick in (0..300).chain((1 << 32) - 300..(1 << 32) + 300) {
                assert_eq!(rules.ticks_due(rules.time_of(tick)), tick + 1);
                assert_eq!(rules.ticks_due(rules.time_of(tick) - 1), tick);
            }
        }
    }
}
