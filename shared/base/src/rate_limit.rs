//! Rate limits and back-off, on the caller's clock.

use std::time::Duration;

use crate::Moment;

/// Allows a steady rate, and a burst after a lull.
#[derive(Clone, Debug)]
pub struct TokenBucket {
    cost: Duration,
    depth: Duration,
    /// When all that was taken is paid for.
    paid_at: Moment,
}

impl TokenBucket {
    /// A bucket that starts out full.
    pub fn new(per_second: u32, burst: u32) -> Self {
        let cost = Duration::from_secs(1) / per_second;
        Self { cost, depth: cost * burst, paid_at: Moment::ZERO }
    }

    /// Returns whether one more is allowed now, and if so counts it.
    pub fn take(&mut self, now: Moment) -> bool {
        let paid_at = self.paid_at.max(now) + self.cost;
        let allowed = paid_at <= now + self.depth;
        if allowed {
            self.paid_at = paid_at;
        }
        allowed
    }
}

/// A wait that doubles with each use.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    pub fn wait(&mut self) -> Duration {
        let wait = self.next;
        self.next = (wait * 2).min(self.longest);
        wait
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// Spaces out the snapshots that repair one client. A one-off fault is repaired at once, while a
/// game that is not deterministic costs at most one snapshot a minute.
#[derive(Clone, Debug)]
pub struct RepairLimiter {
    backoff: Backoff,
    opens_at: Moment,
}

impl Default for RepairLimiter {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        Self { backoff, opens_at: Moment::ZERO }
    }
}

impl RepairLimiter {
    /// A client that needed no repair for this long after the gate opened is healthy again.
    const FORGIVEN_AFTER: Duration = Duration::from_secs(30);

    pub fn opens_at(&self) -> Moment {
        self.opens_at
    }

    /// Returns whether a repair may start now, and if so counts it.
    pub fn pass(&mut self, now: Moment) -> bool {
        if now < self.opens_at {
            return false;
        }
        if now >= self.opens_at + Self::FORGIVEN_AFTER {
            self.backoff.reset();
        }
        self.opens_at = now + self.backoff.wait();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_allows_its_burst_and_then_its_rate() {
        let mut bucket = TokenBucket::new(10, 5);
        let mut taken = |ms| (0..100).filter(|_| bucket.take(Duration::from_millis(ms))).count();
        assert_eq!([taken(0), taken(250), taken(60_000)], [5, 2, 5]);
    }

    #[test]
    fn repairs_back_off_and_are_forgiven() {
        let mut gate = RepairLimiter::default();
        let mut passes = |seconds: std::ops::Range<u64>| -> Vec<u64> {
            seconds.filter(|&second| gate.pass(Duration::from_secs(second))).collect()
        };
        assert_eq!(passes(0..200), [0, 1, 3, 7, 15, 31, 63, 123, 183]);
        assert_eq!(passes(400..404), [400, 401, 403]);
    }
}
