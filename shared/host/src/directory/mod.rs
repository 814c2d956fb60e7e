//! A directory's state: the nodes that have registered, and the lobbies.

mod lobbies;
mod registry;

pub use lobbies::Lobbies;
pub use registry::{LOAD_INTERVAL, Registry, shard_of};
