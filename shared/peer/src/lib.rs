//! A participant on real sockets: four actors for each area, and the handle that a game loop holds.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod builder;
mod bundle_writer;
mod hosted;
mod local;
mod mesh;
mod peer;

pub use builder::{Harness, PeerBuilder, connect};
pub use hosted::Probe;
pub use local::LocalBuilder;
pub use mesh::{Listing, Lobby, MeshSettings};
pub use peer::{Peer, corrupt};
