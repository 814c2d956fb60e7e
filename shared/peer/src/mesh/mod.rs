//! A peer of a mesh on real sockets, and the lobby that leads to it.

mod guest;
mod lobby;
mod member;
mod mirror;
mod routes;
mod settings;

pub use lobby::{Listing, Lobby};
pub(crate) use member::Meshed;
pub use settings::MeshSettings;
