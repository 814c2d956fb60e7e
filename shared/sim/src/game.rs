//! The trait that a game implements.

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Poll, Tick};

/// The whole state of one area, and the rule that moves it on by one tick.
///
/// [`tick`](Game::tick) must depend on nothing but `self` and its context: no clock, no global,
/// no `HashMap` order. Everything that it depends on must survive serialization.
pub trait Game: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The game's name and version, such as `"hop/1"`. A server refuses a client with another.
    const ID: &'static str;

    /// What a player holds until it holds something else. The default means hands off.
    type Input: Clone + Default + Eq + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Something that a player, or an operator, does once. Two equal commands count twice.
    type Command: Clone + Eq + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// What one area sends to another. Use `()` for a game with one area.
    type Message: Serialize + DeserializeOwned;

    /// Something that happens outside the state, such as a sound or a prize.
    type Effect: Clone + PartialEq + Send + Sync + 'static;

    /// The first state of an area, or `None` if the game has no such area.
    fn new(area: &AreaId) -> Option<Self>;

    /// Runs one tick.
    fn tick(&mut self, cx: &mut Tick<'_, Self>);

    /// Guesses a remote player's input at a tick that is not final yet.
    ///
    /// `held` is the newest input known, and it began `age` ticks earlier. `None` predicts that it
    /// is still held. A guess never reaches the final state, but since silence means "unchanged",
    /// a guess that changes a query's answer costs a rollback whenever the player did hold on.
    fn predict(held: &Self::Input, age: u64) -> Option<Self::Input> {
        let _ = (held, age);
        None
    }

    /// The polls that take votes now. Only the first four count.
    ///
    /// A watcher may be seconds behind, so keep a poll open for longer than it is shown.
    fn polls(&self) -> Vec<Poll> {
        Vec::new()
    }

    /// The other areas that a peer in this one should watch too, such as those that its player
    /// can see. Only the first eight count.
    fn interest(&self, me: PlayerId) -> Vec<AreaId> {
        let _ = me;
        Vec::new()
    }
}

/// Why a game cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GameError {
    /// [`Game::tick`] panicked.
    #[error("the game panicked at tick {tick}: {message}")]
    #[non_exhaustive]
    Panicked {
        /// The tick that was running.
        tick: u64,
        /// What the panic said.
        message: String,
    },
    /// The state cannot be made into a snapshot.
    #[error("the game's state at tick {tick} cannot be saved: {message}")]
    #[non_exhaustive]
    Unsavable {
        /// The checkpoint.
        tick: u64,
        /// The cause.
        message: String,
    },
    /// Another area has sent something that is no [`Game::Message`].
    #[error("the message from {area} at tick {tick} is not one of this game's")]
    #[non_exhaustive]
    ForeignMessage {
        /// The tick at which it arrives.
        tick: u64,
        /// The area that sent it.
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
