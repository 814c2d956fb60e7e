//! A peer of a mesh on real sockets, and the lobby that leads to it.

mod actors;
mod directory_link;
mod lobby;
mod lobby_client;
mod routes;
mod settings;

pub(crate) use actors::MeshActors;
pub use lobby::{Listing, Lobby};
pub use settings::MeshSettings;
