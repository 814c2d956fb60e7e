//! What a game has asked of its host: to unseat players, and to draw winners.
//!
//! The open requests are part of the area's state. So a request rolls back with its tick, and
//! survives a change of host.

use std::collections::BTreeMap;

use hushnet_base::PlayerId;
use serde::{Deserialize, Serialize};

/// The maximum number of draws whose winners have not arrived yet.
pub const OPEN_DRAWS: usize = 16;
/// The maximum number of winners of one draw. The fact that names them must fit in one datagram.
pub const DRAW_WINNERS: usize = 64;
/// The maximum size of the reason for unseating a player, in UTF-8.
pub const REASON_BYTES: usize = 128;

/// Whom the winners of a draw are picked from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DrawFrom {
    /// The connected players who wait for a seat.
    Queue,
    /// Those who have voted for one choice of a poll. If the poll is sealed, the draw waits until
    /// it has closed.
    Voters {
        /// The poll's id.
        poll: u64,
        /// The choice.
        choice: u8,
    },
    /// All who have voted in this poll.
    AllVoters(u64),
}

/// A draw that the host has not answered yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenDraw {
    /// The id that the game gave the draw.
    pub id: u64,
    /// The candidates.
    pub from: DrawFrom,
    /// How many winners are wanted.
    pub winners: u8,
    /// The tick at which the game asked.
    pub tick: u64,
}

/// The result of a draw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drawn {
    id: u64,
    winners: Vec<PlayerId>,
}

impl Drawn {
    #[doc(hidden)]
    pub fn new(id: u64, winners: Vec<PlayerId>) -> Self {
        Self { id, winners }
    }

    /// The id that the game gave the draw.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The winners, in random order. There are fewer than were asked for if there were fewer
    /// candidates. A voter is named by the id of its first player.
    pub fn winners(&self) -> &[PlayerId] {
        &self.winners
    }
}

/// Why a draw was not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DrawError {
    /// 16 earlier draws are still open.
    #[error("the winners of {OPEN_DRAWS} draws have not arrived yet")]
    TooManyDraws,
    /// More than 64 winners were asked for.
    #[error("a draw may have at most {DRAW_WINNERS} winners")]
    TooManyWinners,
    /// A draw with this id is still open.
    #[error("a draw with this id is still open")]
    IdInUse,
}

/// The requests that the host has not carried out yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    /// The players to unseat, each with the reason that it is told.
    pub unseats: BTreeMap<PlayerId, String>,
    /// The open draws, oldest first.
    pub draws: Vec<OpenDraw>,
}
