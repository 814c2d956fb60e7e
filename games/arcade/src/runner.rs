//! A player's figure, and the only place where inputs are read.

use hushnet::{Fixed, PlayerId, Tick};
use serde::{Deserialize, Serialize};

use crate::{Sound, Yard, body::Body, map::Cell};

/// How far the stick must lean, out of 127, to count as a direction.
pub(crate) const DEAD_ZONE: i8 = 40;
const RUN: Fixed = Fixed::lit("0.14");
/// The upward speed of a jump, which clears one storey with half a tile to spare.
const JUMP: Fixed = Fixed::lit("0.46");
const FREEZE_TICKS: u16 = 60;
/// How long a runner cannot be hurt after it joins or unfreezes.
const SHIELD_TICKS: u16 = 90;
const EMOTE_TICKS: u16 = 75;
const PENALTY: u32 = 50;

/// An analog stick and a jump button.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pad {
    /// The stick's position, from -127 (left) to 127 (right).
    pub stick: i8,
    /// Whether the button is down.
    pub jump: bool,
}

impl Pad {
    /// The stick's direction: -1 for left, 1 for right, or 0 within the dead zone.
    pub fn heading(&self) -> i8 {
        (self.stick / DEAD_ZONE).signum()
    }
}

/// A gesture that is shown above a runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Emote {
    /// A greeting.
    Wave,
    /// A celebration.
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
    /// Ticks until the runner can be hurt again. It is frozen while this exceeds `SHIELD_TICKS`.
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

    /// The player's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The runner's points.
    pub fn score(&self) -> u32 {
        self.score
    }

    /// The position of the runner's feet, in tiles from the top left corner.
    pub fn position(&self) -> (Fixed, Fixed) {
        (self.body.x, self.body.y)
    }

    /// Whether the runner has just been hurt, and cannot move.
    pub fn is_frozen(&self) -> bool {
        self.safe > SHIELD_TICKS
    }

    /// Moves the runner by one tick, and returns the block that its head has hit.
    ///
    /// Only inputs that matter are queried: none while frozen, and not the button in the air.
    /// Corrections to the other inputs then cost no rollback, and never reach watchers.
    pub(crate) fn run(&mut self, cx: &mut Tick<'_, Yard>, me: PlayerId) -> Option<Cell> {
        self.away = !cx.is_connected(me);
        self.safe = self.safe.saturating_sub(1);
        self.emote = self.emote.and_then(|(emote, left)| Some((emote, left.checked_sub(1)?)));
        // An operator's command makes every runner show the emote.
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
