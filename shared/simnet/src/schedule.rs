//! Things that happen at set times, and clocks that disagree about those times.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::Moment;

/// A queue by time. Ties keep the order in which they were added.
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
    /// A true time, and what this clock read then.
    anchor: (Duration, Moment),
    ppm: i64,
}

const MILLION: i128 = 1_000_000;

impl LocalClock {
    pub fn new(origin: Moment) -> Self {
        Self { anchor: (Duration::ZERO, origin), ppm: 0 }
    }

    pub fn read(&self, now: Duration) -> Moment {
        let passed = (now - self.anchor.0).as_nanos() as i128;
        let counted = passed * (MILLION + i128::from(self.ppm)) / MILLION;
        self.anchor.1 + Duration::from_nanos(counted as u64)
    }

    /// A true time at which this clock has just reached `moment`.
    pub fn when(&self, moment: Moment) -> Duration {
        let counted = moment.saturating_sub(self.anchor.1).as_nanos() as i128;
        let passed = counted * MILLION / (MILLION + i128::from(self.ppm));
        self.anchor.0 + Duration::from_nanos(passed as u64 + 2)
    }

    pub fn set_skew(&mut self, now: Duration, ppm: i64) {
        (self.anchor, self.ppm) = ((now, self.read(now)), ppm);
    }
}
