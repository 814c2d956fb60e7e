//! The queue of timed steps, and each node's skewed clock.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::Moment;

/// A queue that is ordered by time. Items with equal times keep the order in which they were added.
pub(crate) struct Schedule<T> {
    items: BTreeMap<(Duration, u64), T>,
    added: u64,
}

impl<T> Schedule<T> {
    pub fn new() -> Self {
        Self { items: BTreeMap::new(), added: 0 }
    }

    pub fn add(&mut self, at: Duration, item: T) {
        self.added += 1;
        self.items.insert((at, self.added), item);
    }

    pub fn next_at(&self) -> Option<Duration> {
        self.items.first_key_value().map(|(&(at, _), _)| at)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.items.pop_first().map(|(_, item)| item)
    }
}

/// A node's monotonic clock, which has its own origin and may run fast or slow.
#[derive(Clone, Copy)]
pub(crate) struct LocalClock {
    /// The true time at which the skew was last set.
    set_at: Duration,
    /// What this clock read at that time.
    reading: Moment,
    /// How fast this clock runs, in parts per million above the true rate.
    ppm: i64,
}

const MILLION: i128 = 1_000_000;

impl LocalClock {
    pub fn new(origin: Moment) -> Self {
        Self { set_at: Duration::ZERO, reading: origin, ppm: 0 }
    }

    pub fn read(&self, now: Duration) -> Moment {
        let passed = (now - self.set_at).as_nanos() as i128;
        let counted = passed * (MILLION + i128::from(self.ppm)) / MILLION;
        self.reading + Duration::from_nanos(counted as u64)
    }

    /// The true time at which this clock reaches `moment`. The result is 2 ns late, so that
    /// rounding cannot make it early.
    pub fn when(&self, moment: Moment) -> Duration {
        let counted = moment.saturating_sub(self.reading).as_nanos() as i128;
        let passed = counted * MILLION / (MILLION + i128::from(self.ppm));
        self.set_at + Duration::from_nanos(passed as u64 + 2)
    }

    pub fn set_skew(&mut self, now: Duration, ppm: i64) {
        *self = Self { set_at: now, reading: self.read(now), ppm };
    }
}
