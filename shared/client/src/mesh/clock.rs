//! A clock that peers share, with no master: each leans toward the mean of its neighbours.

use std::time::Duration;

use hushnet_base::{Moment, limits};
use hushnet_protocol::{AreaTime, micros};

/// A peer that is surely this many microseconds behind a neighbour jumps, and the neighbour does
/// not lean toward it.
const LARGE_ERROR: AreaTime = 100_000;
/// A correction changes the speed by one part in this many. Players do not notice 5%.
const SLEW: AreaTime = 20;
/// One round of samples corrects one part in this many of the error, which evens out jitter.
const DAMPING: AreaTime = 4;
/// No reading is further from tick 0: the time of the last tick at the highest rate.
const FURTHEST: AreaTime = limits::TICKS as AreaTime * 4000;

/// It never steps back.
#[derive(Clone, Copy, Debug)]
pub struct SharedClock {
    /// A local moment, and the reading then.
    anchor: (Moment, AreaTime),
    /// The correction that is slewed in from there.
    owed: AreaTime,
}

impl SharedClock {
    pub(super) fn reading(time: AreaTime, now: Moment) -> Self {
        Self { anchor: (now, time.clamp(-FURTHEST, FURTHEST)), owed: 0 }
    }

    fn paid(&self, now: Moment) -> AreaTime {
        let most = micros(now.saturating_sub(self.anchor.0)) / SLEW;
        self.owed.clamp(-most, most)
    }

    pub(super) fn read(&self, now: Moment) -> AreaTime {
        self.anchor.1 + micros(now.saturating_sub(self.anchor.0)) + self.paid(now)
    }

    /// Takes one of so many neighbours' readings. It is about `way` old, and at most twice that if
    /// it is `fresh`.
    pub(super) fn hear(
        &mut self,
        now: Moment,
        (theirs, way, fresh): (AreaTime, Duration, bool),
        neighbours: usize,
    ) {
        let (theirs, ours, way) = (theirs.clamp(-FURTHEST, FURTHEST), self.read(now), micros(way));
        if theirs > ours + LARGE_ERROR {
            *self = Self::reading(theirs + way, now);
        } else if fresh && theirs + 2 * way + LARGE_ERROR > ours {
            let owed = self.owed - self.paid(now);
            let lean = (theirs + way - ours - owed) / DAMPING / neighbours.max(1) as AreaTime;
            *self = Self { anchor: (now, ours), owed: owed + lean };
        }
    }
}
