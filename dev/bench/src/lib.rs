//! Measures hushnet beside GGRS: one game, one set of recorded inputs, one kind of link.
//!
//! `docs/performance.md` has the method and the figures. It needs Linux.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod audience;
mod baseline;
mod crowd;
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
pub use suite::{Scene, Size, run};
