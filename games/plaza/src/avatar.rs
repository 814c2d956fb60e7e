//! A player's figure. It is also the message that goes from area to area.

use serde::{Deserialize, Serialize};

use crate::grid::Point;

/// What a stroller says, line by line.
pub(crate) const LINES: [&str; 3] =
    ["Fine day for a walk.", "They say the town is ten blocks wide.", "Mind the borders!"];
/// A key that is still held must not skip a line, or greet again.
const PAUSE_TICKS: u8 = 30;

/// What a player means. It is built from the state that the player sees, so a key that was
/// pressed as a reply never turns into a greeting, whatever a rollback does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    /// Nothing.
    #[default]
    Stand,
    /// Walk to the right and down, or if negative to the left and up.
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
    /// Tells it from the same player's earlier avatars.
    pub(crate) serial: u64,
    pub(crate) crossings: u32,
    /// The line of the dialog that is open.
    pub(crate) line: Option<u8>,
    pub(crate) pause: u8,
    /// For how long its player has had no seat here.
    pub(crate) orphaned: u16,
}

impl Avatar {
    /// How many borders it has crossed.
    pub fn crossings(&self) -> u32 {
        self.crossings
    }

    /// Whether it is talking to a stroller.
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
