//! What a peer's user should be told: what the picture shows, and whether they have a seat.

use std::time::Duration;

/// Everything that a screen needs in order to tell its user what is going on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Situation {
    /// What the picture shows, or why it stands still.
    pub show: Show,
    /// The local players' part in the game.
    pub seat: Seating,
    /// How far the picture is kept behind the game. It is zero for a peer with a seat.
    pub delay: Duration,
    /// How far back a replay can start. It is zero in a mesh and in a local game.
    pub rewind: Duration,
}

/// What the picture shows. Once it has stood still for 1.5 s, this is a variant that says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Show {
    /// The game as it happens.
    Live,
    /// The game, behind a broadcast delay.
    Delayed,
    /// A recording, or the past that the peer has asked for.
    Replay,
    /// The picture stands still until a broadcast delay has passed.
    #[non_exhaustive]
    HeldBack {
        /// The time until it moves.
        resumes_in: Duration,
    },
    /// The link is up, but no new tick arrives.
    WaitingForHost,
    /// An operator has paused the area.
    Paused,
    /// The area is counting down.
    #[non_exhaustive]
    Starting {
        /// The time until the area runs.
        starts_in: Duration,
    },
    /// The recording is over.
    Ended,
    /// The link is down, and the peer is dialling again.
    Reconnecting,
}

/// The local players' part in the game. With several of them, it is that of the one who is furthest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Seating {
    /// Nobody can play, because this is a recording or a replay.
    Unavailable,
    /// No seat is wanted.
    Watching,
    /// A seat is on its way.
    Joining,
    /// A player waits in the queue.
    #[non_exhaustive]
    Queued {
        /// The position in the queue, where 1 is next.
        position: u32,
    },
    /// A player has a seat. It is held during a pause and a reconnect.
    #[non_exhaustive]
    Seated {
        /// How long the host lets it be idle while somebody waits. There is no limit without a host.
        idle_limit: Option<Duration>,
    },
}

/// How a peer takes part at the moment: its [`Situation`] in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// An operator has paused the area.
    Paused,
    /// The area is counting down, to its first tick or to a time that an operator has set.
    #[non_exhaustive]
    Starting {
        /// The time until the area runs.
        starts_in: Duration,
    },
    /// The peer is watching, and has no seat. The picture may be live, delayed or a replay.
    Watching,
    /// The peer has an intent, and is waiting for a seat or for the state to play on.
    Joining,
    /// The peer is watching while it waits in the queue for a seat.
    #[non_exhaustive]
    Queued {
        /// The position in the queue, where 1 is next.
        position: u32,
    },
    /// The peer has a seat, and is predicting.
    Playing,
    /// The link is up, but the peer has reached the prediction limit and is waiting for a seal.
    Stalled,
    /// The link is down, and the peer is dialling again.
    Reconnecting,
    /// The peer has no seat. Its link is up, but no new tick arrives.
    WaitingForHost,
    /// The recording that the peer has watched is over.
    Ended,
}

impl Show {
    /// Whether the picture moves.
    pub fn is_moving(self) -> bool {
        matches!(self, Self::Live | Self::Delayed | Self::Replay)
    }
}

impl Situation {
    /// The situation of a peer that has no server.
    pub(crate) fn hostless(show: Show, seat: Seating) -> Self {
        Self { show, seat, delay: Duration::ZERO, rewind: Duration::ZERO }
    }

    pub(crate) fn status(&self) -> Status {
        match (self.show, self.seat) {
            (Show::Reconnecting, _) => Status::Reconnecting,
            (Show::Paused, _) => Status::Paused,
            (Show::Starting { starts_in }, _) => Status::Starting { starts_in },
            (Show::Ended, _) => Status::Ended,
            (Show::WaitingForHost, Seating::Seated { .. }) => Status::Stalled,
            (_, Seating::Seated { .. }) => Status::Playing,
            (_, Seating::Queued { position }) => Status::Queued { position },
            (_, Seating::Joining) => Status::Joining,
            (Show::WaitingForHost, _) => Status::WaitingForHost,
            _ => Status::Watching,
        }
    }
}
