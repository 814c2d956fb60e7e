//! The settings that a game declares for its areas.

use std::time::Duration;

/// What a game asks for in [`Game::settings`](crate::Game::settings). A server's flags, and the
/// methods of a builder, override these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct GameSettings {
    /// Ticks per second, from 5 to 240.
    pub tick_rate: u32,
    /// How many players may be seated at once.
    pub seats: usize,
    /// How many players may wait for a seat.
    pub queue: usize,
    /// How long after its scheduled time a tick still accepts facts.
    pub acceptance_window: Duration,
    /// How far past the last seal a player may predict before it pauses.
    pub prediction_limit: Duration,
    /// How long a disconnected player keeps its seat, or its place in the queue.
    pub seat_hold: Duration,
    /// How long an idle player keeps its seat while somebody waits for it.
    pub idle_limit: Duration,
    /// Whether the game reads [`Tick::audience`](crate::Tick::audience) or
    /// [`Tick::waiting`](crate::Tick::waiting). Each change of those is a fact in the feed.
    pub counts_audience: bool,
}

impl Default for GameSettings {
    fn default() -> Self {
        Self {
            tick_rate: 60,
            seats: 16,
            queue: 256,
            acceptance_window: Duration::from_millis(200),
            prediction_limit: Duration::from_secs(2),
            seat_hold: Duration::from_secs(30),
            idle_limit: Duration::from_secs(30),
            counts_audience: false,
        }
    }
}

impl GameSettings {
    /// Sets [`tick_rate`](#structfield.tick_rate). The default is 60.
    pub fn tick_rate(self, tick_rate: u32) -> Self {
        Self { tick_rate, ..self }
    }

    /// Sets [`seats`](#structfield.seats). The default is 16.
    pub fn seats(self, seats: usize) -> Self {
        Self { seats, ..self }
    }

    /// Sets [`queue`](#structfield.queue). The default is 256.
    pub fn queue(self, queue: usize) -> Self {
        Self { queue, ..self }
    }

    /// Sets [`acceptance_window`](#structfield.acceptance_window). The default is 200 ms.
    pub fn acceptance_window(self, acceptance_window: Duration) -> Self {
        Self { acceptance_window, ..self }
    }

    /// Sets [`prediction_limit`](#structfield.prediction_limit). The default is 2 s.
    pub fn prediction_limit(self, prediction_limit: Duration) -> Self {
        Self { prediction_limit, ..self }
    }

    /// Sets [`seat_hold`](#structfield.seat_hold). The default is 30 s.
    pub fn seat_hold(self, seat_hold: Duration) -> Self {
        Self { seat_hold, ..self }
    }

    /// Sets [`idle_limit`](#structfield.idle_limit). The default is 30 s.
    pub fn idle_limit(self, idle_limit: Duration) -> Self {
        Self { idle_limit, ..self }
    }

    /// Sets [`counts_audience`](#structfield.counts_audience). The default is `false`.
    pub fn counts_audience(self, counts_audience: bool) -> Self {
        Self { counts_audience, ..self }
    }
}
