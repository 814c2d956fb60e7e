//! Plays the feed at an even pace, as little behind its arrival as its jitter allows.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_protocol::{AreaTime, micros};

/// What is kept in hand just before a flush arrives, in microseconds.
const MARGIN: AreaTime = 30_000;
/// More than this in hand is skipped at once, since hurrying through it would take too long.
const SKIP: AreaTime = 600_000;
/// The pace changes by at most one part in this many.
const PACE_CHANGE: AreaTime = 10;

/// A watcher's position in the area's time. It needs no clock sync, so it sends nothing.
pub(super) struct Playout {
    position: AreaTime,
    at: Moment,
    /// What is still to be gained by hurrying, or lost by dawdling.
    surplus: AreaTime,
    least_in_hand: AreaTime,
    window_ends: Option<Moment>,
}

impl Playout {
    pub fn new(now: Moment, position: AreaTime) -> Self {
        Self { position, at: now, surplus: 0, least_in_hand: AreaTime::MAX, window_ends: None }
    }

    /// Moves on, but not past `end`, which is where the feed has got to.
    pub fn advance(&mut self, now: Moment, end: AreaTime, flush: Duration) -> AreaTime {
        let elapsed = micros(now.saturating_sub(self.at));
        let change = self.surplus.clamp(-elapsed / PACE_CHANGE, elapsed / PACE_CHANGE);
        self.surplus -= change;
        self.position = (self.position + elapsed + change).min(end.max(self.position));
        self.at = now;
        self.least_in_hand = self.least_in_hand.min(end - self.position);

        let window = (flush * 2).max(Duration::from_millis(500));
        if now >= *self.window_ends.get_or_insert(now + window) {
            self.surplus = self.least_in_hand - MARGIN;
            if self.surplus > SKIP {
                self.position += std::mem::take(&mut self.surplus);
            } else if self.surplus > 0 {
                // One calm window does not prove that the jitter is gone.
                self.surplus /= 4;
            }
            (self.least_in_hand, self.window_ends) = (AreaTime::MAX, Some(now + window));
        }
        self.position
    }
}
