//! Thousands of real clients in one process, and what is measured of them.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod figures;
mod html;
mod light_watcher;
mod meter;
mod plan;
mod players;
mod ramp;
mod run;
mod voting;

pub use figures::{Figures, Second, Spread};
pub use html::{flatten, html_report};
pub use plan::Plan;
pub use players::{Bots, play, tick_period};
pub use run::LoadTest;
