//! Compares hushnet with GGRS, using the same game, recorded inputs and network for both, and with
//! nginx and nchan, using the same messages and clients.
//!
//! `docs/performance.md` has the method and the figures. It needs Linux.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod audience;
mod baseline;
#[cfg(feature = "bevy")]
pub mod bevy;
mod frame_time;
mod large_area;
mod loop_threads;
mod matches;
mod nchan;
mod network;
mod packet_cost;
pub mod parts;
mod plot;
mod reach_time;
mod recorded_inputs;
mod report;
mod rooms;
mod suite;
mod websockets;

pub use plot::draw;
pub use report::{Report, Row, Target};
pub use suite::{Scenario, Size, run};
