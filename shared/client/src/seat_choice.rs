//! Stepping in and out by a call, beside doing so by an intent.

/// What a local player has chosen explicitly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SeatChoice {
    /// An intent takes a seat, and a while without one gives it up.
    #[default]
    ByIntent,
    /// The player wants a seat even while it has no intent.
    In,
    /// The player has stepped out, and the controls that it still holds are ignored.
    OutWhileHeld,
    /// It has let go of them since, so the next intent steps in again.
    Out,
}

impl SeatChoice {
    pub fn of(wants_seat: bool) -> Self {
        if wants_seat { Self::In } else { Self::OutWhileHeld }
    }

    /// The intent that counts, given the game loop's.
    pub fn apply<I: Default>(&mut self, intent: Option<I>) -> Option<I> {
        *self = match (*self, &intent) {
            (Self::In, _) => return Some(intent.unwrap_or_default()),
            (Self::OutWhileHeld, Some(_)) => return None,
            (Self::OutWhileHeld, None) => Self::Out,
            (Self::Out, Some(_)) => Self::ByIntent,
            (same, _) => same,
        };
        intent
    }

    pub fn is_out(self) -> bool {
        matches!(self, Self::OutWhileHeld | Self::Out)
    }

    /// Ends the wish for a seat, because the seat was refused or taken away.
    pub fn withdraw(&mut self) {
        if *self == Self::In {
            *self = Self::ByIntent;
        }
    }
}
