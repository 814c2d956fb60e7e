//! The server: one QUIC socket, and a supervised crew of actors for each area behind it.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod area;
mod builder;
mod server;
mod wiring;

pub use area::AreaStats;
pub use builder::ServerBuilder;
pub use server::{Server, failure_of, local_url, tick_times};
