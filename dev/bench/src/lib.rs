//! Compares hushnet with GGRS, using the same game, recorded inputs and network for both.
//!
//! `docs/performance.md` has the method and the figures. It needs Linux.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod audience;
mod baseline;
mod frame_time;
mod loop_threads;
mod matches;
mod network;
mod packet_cost;
pub mod parts;
mod plot;
mod recorded_inputs;
mod report;
mod suite;

pub use plot::draw;
pub use report::{Report, Row, Target};
pub use suite::{Scenario, Size, run};
