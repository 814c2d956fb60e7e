//! A mesh peer on real sockets, and the lobby from which a mesh is started.

mod actors;
mod directory_link;
mod lobby;
mod lobby_client;
mod nat_traversal;
mod routes;
mod settings;

pub(crate) use actors::MeshActors;
pub use lobby::{Listing, Lobby};
pub use settings::MeshSettings;
