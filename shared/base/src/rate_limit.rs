//! Rate limits and back-off, on the caller's clock.

use std::time::Duration;

use crate::Moment;

/// A rate limiter that allows a steady rate, and a burst after a quiet period.
#[derive(Clone, Debug)]
pub struct TokenBucket {
    /// The time to refill one token.
    token_time: Duration,
    /// The time to refill the whole bucket.
    refill_time: Duration,
    /// When the bucket will be full again.
    full_at: Moment,
}

impl TokenBucket {
    /// A bucket that starts out full.
    pub fn new(per_second: u32, burst: u32) -> Self {
        let token_time = Duration::from_secs(1) / per_second;
        Self { token_time, refill_time: token_time * burst, full_at: Moment::ZERO }
    }

    /// Whether the bucket is as full as a new one.
    pub fn is_full(&self, now: Moment) -> bool {
        self.full_at <= now
    }

    /// Takes a token if one is available, and returns whether one was.
    pub fn take(&mut self, now: Moment) -> bool {
        let full_at = self.full_at.max(now) + self.token_time;
        let allowed = full_at <= now + self.refill_time;
        if allowed {
            self.full_at = full_at;
        }
        allowed
    }
}

/// Exponential back-off: a delay that doubles with each use, up to a limit.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    /// Creates a back-off that starts at `first` and never exceeds `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// Returns the current delay, and doubles the next one.
    pub fn wait(&mut self) -> Duration {
        let wait = self.next;
        self.next = (wait * 2).min(self.longest);
        wait
    }

    /// Goes back to the first delay.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// Rate-limits the snapshots that repair one client. A one-off desync is repaired at once, while a
/// game that is not deterministic settles at one snapshot a minute.
#[derive(Clone, Debug)]
pub struct RepairLimiter {
    backoff: Backoff,
    next_allowed_at: Moment,
}

impl Default for RepairLimiter {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        Self { backoff, next_allowed_at: Moment::ZERO }
    }
}

impl RepairLimiter {
    /// The back-off resets if no repair starts for this long after one became allowed.
    const RESET_AFTER: Duration = Duration::from_secs(30);

    /// The earliest time at which the next repair may start.
    pub fn opens_at(&self) -> Moment {
        self.next_allowed_at
    }

    /// Returns whether a repair may start now, and if so counts it.
    pub fn try_start(&mut self, now: Moment) -> bool {
        if now < self.next_allowed_at {
            return false;
        }
        if now >= self.next_allowed_at + Self::RESET_AFTER {
            self.backoff.reset();
        }
        self.next_allowed_at = now + self.backoff.wait();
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
    fn repairs_back_off_and_reset_after_a_quiet_period() {
        let mut limiter = RepairLimiter::default();
        let mut passes = |seconds: std::ops::Range<u64>| -> Vec<u64> {
            seconds.filter(|&second| limiter.try_start(Duration::from_secs(second))).collect()
        };
        assert_eq!(passes(0..200), [0, 1, 3, 7, 15, 31, 63, 123, 183]);
        assert_eq!(passes(400..404), [400, 401, 403]);
    }
}
