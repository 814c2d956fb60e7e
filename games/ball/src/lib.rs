//! Ball: two against two in timed rounds, as a show that a studio's backend runs.
//!
//! The setup names the teams and shapes the arena. Finalists have reserved seats, and players drawn
//! from the queue get a turn in each break. The audience picks sides, steers the wind and answers a
//! sealed quiz. `docs/backend.md` describes the setup, the tickets and the reports.

mod bot;
mod physics;
mod quiz;
mod rules;
mod scene;
mod seats;
mod setup;
mod terminal;

pub use quiz::QUIZ_POLL;
pub use rules::{Ball, Command, Effect, Pad, Phase, SIDE_POLL};
pub use scene::Scene;
