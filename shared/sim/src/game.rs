//! The trait that a game implements.

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Poll, Tick};

/// The whole state of one area, and the rules that advance it by one tick.
///
/// [`tick`](Game::tick) must depend on nothing but `self` and its context: no clock, no global,
/// no `HashMap` order. Everything that it depends on must survive serialization.
pub trait Game: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The game's name and version, such as `"hop/1"`. A server refuses a client whose ID differs.
    const ID: &'static str;

    /// The state of a player's controls, which is held until it changes. The default value means
    /// that the player is not touching the controls.
    type Input: Clone + Default + Eq + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Something that a player, or an operator, does once. Two equal commands count twice.
    type Command: Clone + Eq + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// What one area sends to another. Use `()` for a game with one area.
    type Message: Serialize + DeserializeOwned;

    /// Something that happens outside the state, such as a sound or a prize.
    type Effect: Clone + PartialEq + Send + Sync + 'static;

    /// Creates the initial state of an area, or returns `None` if the game has no such area.
    fn new(area: &AreaId) -> Option<Self>;

    /// Runs one tick.
    fn tick(&mut self, cx: &mut Tick<'_, Self>);

    /// Guesses a remote player's input at a tick that is not final yet.
    ///
    /// `held` is the newest known input, and it began `age` ticks earlier. Return `None` to predict
    /// that the player still holds it.
    ///
    /// A guess never reaches the final state. But a player sends nothing while its input is
    /// unchanged, so a guess that changes a query's answer costs a rollback whenever the player did
    /// keep holding the input.
    fn predict(held: &Self::Input, age: u64) -> Option<Self::Input> {
        let _ = (held, age);
        None
    }

    /// The polls that accept votes in this state. Any after the first four are ignored.
    ///
    /// A watcher may be seconds behind, so keep a poll open for longer than it is shown.
    fn polls(&self) -> Vec<Poll> {
        Vec::new()
    }

    /// The other areas that a peer in this area should also watch, such as those that its player
    /// can see into. Any after the first eight are ignored.
    fn interest(&self, me: PlayerId) -> Vec<AreaId> {
        let _ = me;
        Vec::new()
    }
}

/// Why a game cannot continue.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GameError {
    /// [`Game::tick`] panicked.
    #[error("the game panicked at tick {tick}: {message}")]
    #[non_exhaustive]
    Panicked {
        /// The tick that was running.
        tick: u64,
        /// The panic's message.
        message: String,
    },
    /// The state cannot be encoded as a snapshot.
    #[error("the game's state at tick {tick} cannot be saved: {message}")]
    #[non_exhaustive]
    Unsavable {
        /// The tick of the state.
        tick: u64,
        /// The cause.
        message: String,
    },
    /// Another area has sent bytes that do not decode as a [`Game::Message`].
    #[error("the message from {area} at tick {tick} is not one of this game's")]
    #[non_exhaustive]
    ForeignMessage {
        /// The tick at which the message arrives.
        tick: u64,
        /// The area that sent the message.
        area: AreaId,
    },
    /// A snapshot does not hold a state of this game.
    #[error("a snapshot cannot be read: {message}")]
    #[non_exhaustive]
    Unreadable {
        /// The cause.
        message: String,
    },
}

impl GameError {
    #[doc(hidden)]
    pub fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable { message: cause.to_string() }
    }

    #[doc(hidden)]
    pub fn unsavable(tick: u64, cause: impl ToString) -> Self {
        Self::Unsavable { tick, message: cause.to_string() }
    }
}

#[doc(hidden)]
impl From<GameError> for Error {
    fn from(error: GameError) -> Self {
        Self::new(ErrorKind::Game, error)
    }
}
