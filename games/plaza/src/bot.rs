//! A computer player that walks about, and now and then stops to talk.

use hushnet::{Bot, PlayerId, Rng};

use crate::{
    Intent, Plaza,
    grid::{AREA, CELL, SIDE},
};

pub(crate) struct Walker {
    rng: Rng,
    intent: Intent,
    /// Ticks until the bot picks a new intent.
    resolve: u64,
}

impl Walker {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::new(seed), intent: Intent::Stand, resolve: 0 }
    }
}

impl Bot<Plaza> for Walker {
    fn intent(&mut self, seen: &Plaza, me: PlayerId) -> Option<Intent> {
        let Some(avatar) = seen.avatars.get(&me) else { return Some(self.intent) };
        if avatar.in_dialog() {
            self.resolve = 0;
            return Some(avatar.action());
        }
        if self.resolve == 0 {
            // At the town's edge, turn inward.
            let mut way = |at: i32, length: i32| match self.rng.range(-1..2) as i8 {
                _ if at < CELL => 1,
                _ if at > SIDE * length - CELL => -1,
                way => way,
            };
            let (x, y) = (way(avatar.at.x, AREA.x), way(avatar.at.y, AREA.y));
            (self.intent, self.resolve) = match (x, y) {
                (0, 0) => (Intent::Greet, 20),
                _ => (Intent::Walk(x, y), 60 + self.rng.below(240)),
            };
        }
        self.resolve -= 1;
        Some(self.intent)
    }
}
