//! An area's clock, as a server reads it.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_protocol::{AreaTime, micros};

/// An area's clock, kept as an offset from the server's monotonic clock.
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

    /// The local moment at which the clock reads `time`, or zero if that is before the origin of
    /// the local clock.
    pub fn moment_of(&self, time: AreaTime) -> Moment {
        Duration::from_micros(time.saturating_sub(self.offset).max(0) as u64)
    }
}
