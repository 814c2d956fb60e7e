//! Input delay: how many ticks ahead a player's intents apply.

use std::time::Duration;

use hushnet_base::{InvalidSetting, Moment, limits};
use hushnet_protocol::Rules;

/// Lateness is judged over this long.
const WINDOW: Duration = Duration::from_millis(500);
/// Windows without lateness before a tick of delay is given back.
const CALM_WINDOWS: u32 = 10;

/// How many ticks after its frame an intent applies. Delay makes a player's facts arrive
/// earlier, which spares everybody rollbacks, but its own controls feel slower.
///
/// The default is `adaptive(0, 15)`, and in a mesh `adaptive(0, 60)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputDelay {
    least: u32,
    most: u32,
}

impl InputDelay {
    /// Always this many ticks, at most 60.
    pub fn fixed(ticks: u32) -> Self {
        Self::adaptive(ticks, ticks)
    }

    /// `least` ticks, and up to `most` while this peer's facts would reach the host too late.
    pub fn adaptive(least: u32, most: u32) -> Self {
        Self { least, most }
    }

    /// A mesh drops a fact that is late, so its default goes as far as the slowest path needs.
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

pub(crate) struct DelayControl {
    setting: InputDelay,
    ticks: u32,
    /// What lateness has called for beyond what the round trip explains.
    extra: u32,
    accepted: u32,
    late: u32,
    calm_windows: u32,
    window_ends: Moment,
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
        }
    }

    pub fn set(&mut self, setting: InputDelay) {
        self.setting = setting;
    }

    pub fn ticks(&self) -> u32 {
        self.ticks
    }

    pub fn note_accepted(&mut self, late: bool) {
        self.accepted += 1;
        self.late += u32::from(late);
    }

    /// Moves toward the delay that is called for. It is called once per tick.
    pub fn adapt(&mut self, now: Moment, tick: u64, round_trip: Duration, rules: &Rules) {
        if now >= self.window_ends {
            // One window of lateness is a spike, which a tick of delay would not have helped.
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
        // An intent is sampled up to a tick after its tick's time, and the division rounds down.
        let overshoot = (round_trip / 2 + rules.period() * 2).saturating_sub(rules.acceptance);
        let needed = rules.ticks_in(overshoot).min(self.setting.most.into()) as u32 + self.extra;
        let wanted = needed.clamp(self.setting.least, self.setting.most);
        // Each tick of delay given back makes two frames share a tick, and the later one wins.
        // Giving back one every other tick keeps any press that lasts two frames.
        self.ticks = wanted.max(self.ticks.saturating_sub(u32::from(tick.is_multiple_of(2))));
    }
}
