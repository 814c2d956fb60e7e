//! A load tester, which runs thousands of real clients in one process and measures them.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod figures;
mod html;
mod light_watcher;
mod meter;
mod players;
mod ramp;
mod run;
mod settings;
mod transports;
mod voting;

pub use figures::{Figures, Percentiles, Second};
pub use html::{flatten, html_report};
pub use players::{Bots, play, tick_period};
pub use run::LoadTest;
pub use settings::LoadSettings;
pub use transports::{Equipment, Transport, Transports};
