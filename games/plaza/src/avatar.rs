//! A player's figure. It is also the message that goes from area to area.

use serde::{Deserialize, Serialize};

use crate::grid::Point;

/// The lines of a stroller's dialog.
pub(crate) const LINES: [&str; 3] =
    ["Fine day for a walk.", "They say the town is ten blocks wide.", "Mind the borders!"];
/// How long the action key is ignored after a dialog step, so that holding it skips no line.
const PAUSE_TICKS: u8 = 30;

/// What a player wants to do. An intent is built from the state that the player sees, so a key that
/// was pressed as a reply never turns into a greeting after a rollback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    /// Stand still.
    #[default]
    Stand,
    /// Walk along x and y. Positive values go right and down, and negative ones left and up.
    Walk(i8, i8),
    /// Talk to a stroller who is near.
    Greet,
    /// Reply to this line of the dialog.
    Reply(u8),
}

/// A player's figure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Avatar {
    pub(crate) name: String,
    pub(crate) at: Point,
    /// A random number that tells this avatar from the same player's earlier ones.
    pub(crate) serial: u64,
    pub(crate) crossings: u32,
    /// The line of the dialog that is open.
    pub(crate) line: Option<u8>,
    pub(crate) pause: u8,
    /// For how many ticks the avatar's player has had no seat in this area.
    pub(crate) orphaned: u16,
}

impl Avatar {
    /// How many borders the avatar has crossed.
    pub fn crossings(&self) -> u32 {
        self.crossings
    }

    /// Whether the avatar is talking to a stroller.
    pub fn in_dialog(&self) -> bool {
        self.line.is_some()
    }

    pub(crate) fn turn_to(&mut self, line: u8) {
        (self.line, self.pause) = ((usize::from(line) < LINES.len()).then_some(line), PAUSE_TICKS);
    }

    /// What the action key means now.
    pub(crate) fn action(&self) -> Intent {
        self.line.map_or(Intent::Greet, Intent::Reply)
    }
}
