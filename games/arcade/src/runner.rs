//! A player's figure, and the only place where inputs are read.

use hushnet::{Fixed, PlayerId, Tick};
use serde::{Deserialize, Serialize};

use crate::{Sound, Yard, body::Body, map::Cell};

/// How far the stick must lean, out of 127, to count.
pub(crate) const DEAD_ZONE: i8 = 40;
const RUN: Fixed = Fixed::lit("0.14");
/// Clears one storey with half a tile to spare.
const JUMP: Fixed = Fixed::lit("0.46");
const FREEZE_TICKS: u16 = 60;
/// After a thaw or a join, nothing hurts for this long.
const SHIELD_TICKS: u16 = 90;
const EMOTE_TICKS: u16 = 75;
const PENALTY: u32 = 50;

/// An analog stick and a jump button.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pad {
    /// From -127, left, to 127.
    pub stick: i8,
    /// Whether the button is down.
    pub jump: bool,
}

impl Pad {
    /// -1, 0 or 1.
    pub fn heading(&self) -> i8 {
        (self.stick / DEAD_ZONE).signum()
    }
}

/// Something to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Emote {
    /// A greeting.
    Wave,
    /// Joy.
    Cheer,
}

/// A player's figure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Runner {
    pub(crate) name: String,
    pub(crate) shirt: u8,
    pub(crate) body: Body,
    pub(crate) facing: i8,
    pub(crate) score: u32,
    /// Ticks until it can be hurt again. It is frozen for the first of them.
    pub(crate) safe: u16,
    pub(crate) emote: Option<(Emote, u16)>,
    pub(crate) away: bool,
}

impl Runner {
    pub(crate) fn new(name: &str, shirt: u8, body: Body) -> Self {
        let name = name.to_owned();
        Self {
            name,
            shirt,
            body,
            facing: 1,
            score: 0,
            safe: SHIELD_TICKS,
            emote: None,
            away: false,
        }
    }

    /// What its player is called.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its points.
    pub fn score(&self) -> u32 {
        self.score
    }

    /// Its distance from the left edge, and of its feet from the top.
    pub fn position(&self) -> (Fixed, Fixed) {
        (self.body.x, self.body.y)
    }

    /// Whether it has just been hurt, and cannot move.
    pub fn is_frozen(&self) -> bool {
        self.safe > SHIELD_TICKS
    }

    /// Moves by one tick, and returns the block that its head has hit.
    ///
    /// It asks only what matters now. A frozen runner asks nothing and one in the air does not ask
    /// about the button, so corrections to those inputs cost no rollback and never reach watchers.
    pub(crate) fn run(&mut self, cx: &mut Tick<'_, Yard>, me: PlayerId) -> Option<Cell> {
        self.away = !cx.is_connected(me);
        self.safe = self.safe.saturating_sub(1);
        self.emote = self.emote.and_then(|(emote, left)| Some((emote, left.checked_sub(1)?)));
        // An operator's command makes all runners do it.
        let own = cx.commands_of(me).map(|issued| issued.command());
        if let Some(&emote) = own.chain(cx.operator_commands()).last() {
            self.emote = Some((emote, EMOTE_TICKS));
        }
        let mut heading = 0;
        if !self.is_frozen() {
            heading = cx.query(me, Pad::heading);
            if self.body.grounded && cx.query(me, |pad| pad.jump) {
                self.body.rise = JUMP;
                cx.emit(Sound::Jump(me));
            }
        }
        if heading != 0 {
            self.facing = heading;
        }
        self.body.travel(RUN * i64::from(heading)).ceiling
    }

    pub(crate) fn hurt(&mut self, cx: &mut Tick<'_, Yard>, me: PlayerId) {
        if self.safe == 0 && !self.away {
            self.safe = FREEZE_TICKS + SHIELD_TICKS;
            self.score = self.score.saturating_sub(PENALTY);
            cx.emit(Sound::Freeze(me));
        }
    }
}
