//! Input delay: how many ticks ahead a player's intents apply.

use std::time::Duration;

use hushnet_base::{InvalidSetting, Moment, limits};
use hushnet_protocol::Rules;

/// Late facts are counted in windows of this length.
const WINDOW: Duration = Duration::from_millis(500);
/// The extra delay drops by one tick after this many windows in a row with few late facts.
const CALM_WINDOWS: u32 = 10;
/// How much later than usual a fact may arrive, and still be in time however lazily it was sent.
const JITTER_MARGIN: Duration = Duration::from_millis(15);
/// About the longest that a lazy input change waits, at its author and at the host together.
pub(crate) const LAZY_TIME: Duration = Duration::from_millis(300);

/// How many ticks after its frame an intent applies. With more delay, a player's facts arrive
/// earlier relative to their ticks. That saves everyone rollbacks, but makes the player's controls
/// feel slower.
///
/// The default is `adaptive(0, 15)`, and in a mesh `adaptive(0, 60)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputDelay {
    least: u32,
    most: u32,
}

impl InputDelay {
    /// A constant delay of `ticks`, which may be at most 60.
    pub fn fixed(ticks: u32) -> Self {
        Self::adaptive(ticks, ticks)
    }

    /// A delay of `least` ticks, which grows up to `most` while this peer's facts would otherwise
    /// reach the host too late.
    pub fn adaptive(least: u32, most: u32) -> Self {
        Self { least, most }
    }

    /// The default for a mesh. A mesh drops late facts, so the delay may grow as far as the slowest
    /// path needs.
    #[doc(hidden)]
    pub fn for_mesh() -> Self {
        Self::adaptive(0, limits::INPUT_DELAY_TICKS)
    }

    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        InvalidSetting::check("the input delay", self.most, 0..=limits::INPUT_DELAY_TICKS)?;
        InvalidSetting::check("the least input delay", self.least, 0..=self.most)
    }
}

impl Default for InputDelay {
    fn default() -> Self {
        Self::adaptive(0, 15)
    }
}

/// Chooses the current input delay, from the round trip and from how often facts are late.
pub(crate) struct DelayControl {
    setting: InputDelay,
    ticks: u32,
    /// The ticks added because facts were late, on top of what the round trip requires.
    extra: u32,
    /// How many facts the host has accepted in the current window.
    accepted: u32,
    /// How many of those facts were late.
    late: u32,
    /// How many windows in a row have had few late facts.
    calm_windows: u32,
    window_ends: Moment,
    /// Until when no fact is sent lazily, because one was late.
    hurries_until: Moment,
}

impl DelayControl {
    pub fn new(setting: InputDelay) -> Self {
        Self {
            setting,
            ticks: setting.least,
            extra: 0,
            accepted: 0,
            late: 0,
            calm_windows: 0,
            window_ends: Moment::ZERO,
            hurries_until: Moment::ZERO,
        }
    }

    /// Changes the allowed range, from the next [`adapt`](Self::adapt) on.
    pub fn set(&mut self, setting: InputDelay) {
        self.setting = setting;
    }

    /// The current delay.
    pub fn ticks(&self) -> u32 {
        self.ticks
    }

    /// Counts a local fact that the host has accepted.
    pub fn note_accepted(&mut self, late: bool) {
        self.accepted += 1;
        self.late += u32::from(late);
    }

    /// How long a fact may wait to be sent, and still arrive within the acceptance window. It is in
    /// whole multiples of 4 ms, so that it changes less often than the round trip.
    pub fn slack(&self, now: Moment, round_trip: Duration, rules: &Rules) -> Duration {
        let allowed = rules.acceptance + rules.period() * self.ticks.saturating_sub(self.extra);
        let slack = allowed.saturating_sub(round_trip / 2 + rules.period() + JITTER_MARGIN);
        let millis = if now < self.hurries_until { 0 } else { slack.as_millis() as u64 };
        Duration::from_millis(millis / 4 * 4)
    }

    /// Moves the delay toward what the network requires. Call this once per tick.
    pub fn adapt(&mut self, now: Moment, tick: u64, round_trip: Duration, rules: &Rules) {
        if self.late > 0 {
            self.hurries_until = now + WINDOW * CALM_WINDOWS;
        }
        if now >= self.window_ends {
            // A single late window is a spike, which one more tick of delay would not have
            // absorbed. So the delay grows only if a recent window was late too.
            let often_late = self.late > 0 && self.late * 4 >= self.accepted;
            if often_late {
                let again = self.calm_windows < 2 && self.window_ends > Moment::ZERO;
                self.extra = (self.extra + u32::from(again)).min(self.setting.most);
                self.calm_windows = 0;
            } else {
                self.calm_windows += 1;
                if self.calm_windows.is_multiple_of(CALM_WINDOWS) {
                    self.extra = self.extra.saturating_sub(1);
                }
            }
            (self.accepted, self.late, self.window_ends) = (0, 0, now + WINDOW);
        }
        // Two periods are added: one because an intent is sampled up to a tick after its tick's
        // time, and one because the conversion to ticks rounds down.
        let overshoot = (round_trip / 2 + rules.period() * 2).saturating_sub(rules.acceptance);
        let needed = rules.ticks_in(overshoot).min(self.setting.most.into()) as u32 + self.extra;
        let wanted = needed.clamp(self.setting.least, self.setting.most);
        // Reducing the delay by a tick makes two frames share a tick, and the later frame's intent
        // wins. Reducing it only on every other tick preserves any press that lasts two frames.
        self.ticks = wanted.max(self.ticks.saturating_sub(u32::from(tick.is_multiple_of(2))));
    }
}
