//! The interest-area service: it hosts areas, wakes them when they are wanted, and lets them sleep.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod area;
mod area_io;
mod areas;
mod builder;
mod dispatch;
mod host_io;
mod recording;
mod server;
mod storage;

pub use area::AreaStats;
pub use builder::{Cluster, ServerBuilder, builder_on, in_cluster};
pub use server::{Server, breakdown_of, failure_of, node_of};
