//! A participant on real sockets: four actors, and the handle that a game loop holds.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod builder;
mod peer;
mod wiring;

pub use builder::{FeedProbe, Harness, PeerBuilder, connect};
pub use peer::Peer;
