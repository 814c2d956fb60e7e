//! The state of an earlier version of a game, as [`Game::migrate`](crate::Game::migrate) reads it.

use std::{cell::RefCell, sync::Arc};

use serde::de::DeserializeOwned;

use crate::{MessageState, Roster, Setup, decode_exact};

/// The parts of a snapshot between its header and the game's state. The held inputs are left out,
/// because their type may have changed.
pub(crate) struct Surroundings {
    pub roster: Roster<()>,
    pub message_state: Arc<MessageState>,
}

type ReadSurroundings = fn(&[u8]) -> Option<(Surroundings, &[u8])>;

fn read_surroundings<I: DeserializeOwned>(bytes: &[u8]) -> Option<(Surroundings, &[u8])> {
    let ((roster, message_state), rest): ((Roster<I>, _), _) =
        postcard::take_from_bytes(bytes).ok()?;
    Some((Surroundings { roster: roster.with_default_inputs(), message_state }, rest))
}

/// The stored state of an area that an earlier version of the game has run.
pub struct OldState<'a> {
    /// The snapshot, from its roster on.
    bytes: &'a [u8],
    setup: &'a Setup,
    /// Reads the roster with the current version's input type.
    with_current_input: ReadSurroundings,
    /// The result of the last read: what surrounded the state, or the type that did not fit.
    last_read: RefCell<Option<Result<Surroundings, &'static str>>>,
}

impl<'a> OldState<'a> {
    pub(crate) fn new<Input: DeserializeOwned>(bytes: &'a [u8], setup: &'a Setup) -> Self {
        let with_current_input = read_surroundings::<Input>;
        Self { bytes, setup, with_current_input, last_read: RefCell::new(None) }
    }

    /// The area's setup, which stays the same.
    pub fn setup(&self) -> &Setup {
        self.setup
    }

    /// Reads the state as a `State`, which must have the same fields, in the same order, as the
    /// earlier version's type. Returns `None` if the bytes do not fit.
    pub fn read<State: DeserializeOwned>(&self) -> Option<State> {
        self.read_after(self.with_current_input)
    }

    /// Like [`read`](Self::read), for an earlier version whose input type was `Input`.
    pub fn read_with_input<State, Input>(&self) -> Option<State>
    where
        State: DeserializeOwned,
        Input: DeserializeOwned,
    {
        self.read_after(read_surroundings::<Input>)
    }

    fn read_after<State: DeserializeOwned>(&self, read: ReadSurroundings) -> Option<State> {
        let (surroundings, state) =
            read(self.bytes).and_then(|(before, rest)| Some((before, decode_exact(rest)?))).unzip();
        self.last_read.replace(Some(surroundings.ok_or(std::any::type_name::<State>())));
        state
    }

    /// The type that the last read failed to find, if it failed.
    pub(crate) fn misfit(&self) -> Option<&'static str> {
        self.last_read.borrow().as_ref()?.as_ref().err().copied()
    }

    pub(crate) fn into_surroundings(self) -> Option<Surroundings> {
        let unread = || Some((self.with_current_input)(self.bytes)?.0);
        self.last_read.take().and_then(Result::ok).or_else(unread)
    }
}
