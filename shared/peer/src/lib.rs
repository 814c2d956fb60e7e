//! A client on real sockets: the [`Peer`] that a game loop holds, and the four actors that run each
//! of its areas.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod builder;
mod bundle_writer;
mod connecting;
mod connector;
mod hosted;
mod local;
mod mesh;
mod peer;
#[cfg(feature = "http")]
mod web_addresses;

pub use builder::{Harness, PeerBuilder, connect};
pub use connecting::Connecting;
pub use connector::{Connector, Destination, OtherTransport};
pub use hosted::Probe;
pub use local::LocalBuilder;
pub use mesh::{Listing, Lobby, MeshSettings};
pub use peer::{Peer, corrupt};
