//! The playback position of a replay.

use std::ops::Range;

use hushnet_base::Moment;
use hushnet_protocol::{AreaTime, Rules, micros};

use crate::pending_frame::LOOP_STALLED;

/// Plays a stretch of the past at the game loop's speed, and then stays on its last tick.
pub(super) struct Playback {
    pub ticks: Range<u64>,
    /// How many seconds of the game pass in a second.
    pub speed: f32,
    position: AreaTime,
    /// When the last frame was shown, or `None` while the replay is loading.
    shown_at: Option<Moment>,
}

impl Playback {
    pub fn new(ticks: Range<u64>) -> Self {
        Self { ticks, speed: 1.0, position: 0, shown_at: None }
    }

    /// Moves on by the time since the last frame, if the timeline has reached the replay's start.
    /// `head` is the timeline's, and `sealed` the end of the ticks that have arrived.
    pub fn show_frame(&mut self, now: Moment, rules: &Rules, head: u64, sealed: u64) {
        if head <= self.ticks.start {
            return;
        }
        // The server may have started later than it was asked to.
        self.position = self.position.max(rules.time_of(head - 1));
        let elapsed = now.saturating_sub(self.shown_at.replace(now).unwrap_or(now));
        let next = self.position + micros(elapsed.min(LOOP_STALLED).mul_f32(self.speed));
        let end = rules.time_of(sealed.min(self.ticks.end)) - 1;
        self.position = next.min(end).max(self.position);
    }

    pub fn is_loaded(&self) -> bool {
        self.shown_at.is_some()
    }

    /// The area time to show.
    pub fn time(&self, rules: &Rules) -> AreaTime {
        self.position.max(rules.time_of(self.ticks.start))
    }
}
