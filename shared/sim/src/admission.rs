//! Who asks for a seat, and what the game answers.

use hushnet_base::PlayerId;
use serde::de::DeserializeOwned;

/// A player who wants a seat, or has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applicant {
    player: PlayerId,
    name: String,
    data: String,
}

impl Applicant {
    /// `data` is JSON, or empty.
    #[doc(hidden)]
    pub fn new(player: PlayerId, name: String, data: String) -> Self {
        Self { player, name, data }
    }

    /// The player's id.
    pub fn player(&self) -> PlayerId {
        self.player
    }

    /// The display name, which the player has chosen freely.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The `data` claim of the player's ticket, which the backend has signed. It is `None` if the
    /// ticket has no data, or the data is not a `T`.
    pub fn data<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.data).ok()
    }
}

/// The answer of [`Game::admit`](crate::Game::admit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Admission {
    /// The player takes the next free seat that is not reserved, in the order of the queue.
    Seat,
    /// The player goes ahead of the queue, even of a full one, and never loses the seat for being
    /// idle. If no seat is free, the newest player who holds no reserved seat makes room.
    Reserved,
    /// The player waits in the queue until the answer changes, even if a seat is free.
    Queue,
    /// The player gets neither a seat nor a place in the queue, and goes on watching.
    Refuse,
}
