//! A watcher's jitter buffer. It plays the feed at an even pace, with as little delay as the jitter
//! allows.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_protocol::{AreaTime, micros};

/// How much should still be buffered just before a flush arrives, in microseconds.
const TARGET_DEPTH: AreaTime = 30_000;
/// An excess larger than this is skipped at once, because playing faster would take too long to use
/// it up.
const SKIP_THRESHOLD: AreaTime = 600_000;
/// A buffer that is this much longer than a measuring window holds the backlog of an outage. That is
/// skipped without waiting for the window's end.
const BACKLOG_THRESHOLD: AreaTime = 1_500_000;
/// Playback speeds up or slows down by at most one part in this many.
const PACE_CHANGE: AreaTime = 10;

/// A watcher's playback position in area time. It needs no clock sync, so a watcher sends no pings.
pub(super) struct Playout {
    position: AreaTime,
    updated_at: Moment,
    /// The time still to be made up by playing faster, or if negative, by playing slower.
    surplus: AreaTime,
    /// The lowest buffer depth in the current measuring window.
    min_depth: AreaTime,
    window_ends: Option<Moment>,
}

impl Playout {
    pub fn new(now: Moment, position: AreaTime) -> Self {
        Self { position, updated_at: now, surplus: 0, min_depth: AreaTime::MAX, window_ends: None }
    }

    /// Advances the position to `now` and returns it. It never advances past `end`, the end of the
    /// received feed. `flush` is the time between the feed's writes.
    pub fn advance(&mut self, now: Moment, end: AreaTime, flush: Duration) -> AreaTime {
        let elapsed = micros(now.saturating_sub(self.updated_at));
        let change = self.surplus.clamp(-elapsed / PACE_CHANGE, elapsed / PACE_CHANGE);
        self.surplus -= change;
        self.position = (self.position + elapsed + change).min(end.max(self.position));
        self.updated_at = now;
        let window = (flush * 2).max(Duration::from_millis(500));
        if end - self.position > micros(window) + BACKLOG_THRESHOLD {
            self.position = end - micros(window / 2);
        }
        self.min_depth = self.min_depth.min(end - self.position);
        if now >= *self.window_ends.get_or_insert(now + window) {
            self.surplus = self.min_depth - TARGET_DEPTH;
            if self.surplus > SKIP_THRESHOLD {
                self.position += std::mem::take(&mut self.surplus);
            } else if self.surplus > 0 {
                // One calm window does not prove that the jitter is gone.
                self.surplus /= 4;
            }
            (self.min_depth, self.window_ends) = (AreaTime::MAX, Some(now + window));
        }
        self.position
    }
}
