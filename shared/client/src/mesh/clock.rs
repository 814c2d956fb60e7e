//! A clock that peers share without a master. Each peer slews toward the mean of its neighbours'
//! readings.

use hushnet_base::{Moment, limits};
use hushnet_protocol::{AreaTime, micros};

use super::heartbeat::OneWayDelay;

/// A peer that is certainly more than this many microseconds behind a neighbour jumps forward, and
/// the neighbour ignores its readings.
const LARGE_ERROR: AreaTime = 100_000;
/// A correction changes the speed by one part in this many. Players do not notice 5%.
const SLEW: AreaTime = 20;
/// One round of samples corrects one part in this many of the error, which evens out jitter.
const DAMPING: AreaTime = 4;
/// Readings are clamped to this distance from tick 0. It is about the time of the last tick at the
/// highest tick rate.
const MAX_READING: AreaTime = limits::TICKS as AreaTime * 4000;

/// This peer's copy of the shared clock. It never steps back.
#[derive(Clone, Copy, Debug)]
pub struct SharedClock {
    /// When the clock was last corrected.
    corrected_at: Moment,
    /// The reading at `corrected_at`.
    base: AreaTime,
    /// The correction that is applied gradually from `corrected_at` on.
    correction: AreaTime,
}

impl SharedClock {
    /// Creates a clock that reads `time` at `now`.
    pub(super) fn new(time: AreaTime, now: Moment) -> Self {
        Self { corrected_at: now, base: time.clamp(-MAX_READING, MAX_READING), correction: 0 }
    }

    /// The part of the correction that has been applied by `now`.
    fn applied(&self, now: Moment) -> AreaTime {
        let most = micros(now.saturating_sub(self.corrected_at)) / SLEW;
        self.correction.clamp(-most, most)
    }

    pub(super) fn read(&self, now: Moment) -> AreaTime {
        self.base + micros(now.saturating_sub(self.corrected_at)) + self.applied(now)
    }

    /// Corrects the clock with a neighbour's reading, `theirs`, which took `delay` to arrive.
    /// `neighbours` is the number of neighbours that send readings.
    pub(super) fn add_sample(
        &mut self,
        now: Moment,
        theirs: AreaTime,
        delay: OneWayDelay,
        neighbours: usize,
    ) {
        let theirs = theirs.clamp(-MAX_READING, MAX_READING);
        let ours = self.read(now);
        let age = micros(delay.time);
        if theirs > ours + LARGE_ERROR {
            *self = Self::new(theirs + age, now);
        } else if delay.is_reliable && theirs + 2 * age + LARGE_ERROR > ours {
            let correction = self.correction - self.applied(now);
            let step = (theirs + age - ours - correction) / DAMPING / neighbours.max(1) as AreaTime;
            *self = Self { corrected_at: now, base: ours, correction: correction + step };
        }
    }
}
