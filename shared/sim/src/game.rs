//! The trait that a game implements.

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Admission, Applicant, GameSettings, OldState, Poll, Refusal, Setup, Tick};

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

    /// Something that happens outside the state, such as a sound.
    type Effect: Clone + PartialEq + Send + Sync + 'static;

    /// The game's tick rate, seats and windows.
    fn settings() -> GameSettings {
        GameSettings::default()
    }

    /// Creates the initial state of an area, or returns `None` if the game has no such area.
    ///
    /// A game implements either this, or [`create`](Self::create) if it takes a setup.
    fn new(area: &AreaId) -> Option<Self> {
        let _ = area;
        None
    }

    /// Creates the initial state of an area from its setup.
    ///
    /// An area that a client merely names has no setup. Refuse that, and only the backend can
    /// create areas. The default calls [`new`](Self::new), and refuses any setup but `{}`.
    fn create(area: &AreaId, setup: &Setup) -> Result<Self, Refusal> {
        if !setup.is_missing() && setup.json() != "{}" {
            return Err(Refusal::new(format!("{} takes no setup", Self::ID)));
        }
        Self::new(area).ok_or_else(|| Refusal::no_such_area(area))
    }

    /// Converts the stored state of an area that ran under another [`ID`](Self::ID). With `None`,
    /// which is the default, the area is refused and left untouched.
    fn migrate(old_id: &str, old: &OldState<'_>) -> Option<Self> {
        let _ = (old_id, old);
        None
    }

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

    /// The polls that accept votes in this state. Any after the first 16 are ignored.
    ///
    /// A watcher may be seconds behind, so keep a poll open for longer than it is shown.
    fn polls(&self) -> Vec<Poll> {
        Vec::new()
    }

    /// Decides who may play. The default seats everybody, in the order in which they ask.
    ///
    /// The host calls this on its final state when a player asks for a seat, and again several
    /// times a second while anybody waits. For a player who has a seat, the answer only says
    /// whether the seat is [`Reserved`](Admission::Reserved): to free it, call [`Tick::unseat`].
    /// A mesh and a local game seat everybody.
    fn admit(&self, who: &Applicant) -> Admission {
        let _ = who;
        Admission::Seat
    }

    /// How many seats only players who are admitted as [`Reserved`](Admission::Reserved) may take.
    /// This counts those that they hold already.
    fn reserved_seats(&self) -> usize {
        0
    }

    /// Whether the area must keep running though nobody is connected, as it must until a timed
    /// match has reported its result. Otherwise it may sleep, and no game time passes then.
    fn stays_awake(&self) -> bool {
        false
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
    /// The state of another version of the game cannot be converted.
    #[error("its state cannot be migrated from {from} to {to}: {cause}")]
    #[non_exhaustive]
    Unmigrated {
        /// The ID of the game that wrote the state.
        from: String,
        /// This game's ID.
        to: &'static str,
        /// Why the state cannot be converted.
        cause: String,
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
