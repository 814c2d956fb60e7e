//! A mesh peer's settings.

use std::time::Duration;

use hushnet_protocol::MeshRules;

use crate::settings::ClientSettings;

/// How a peer behaves.
#[derive(Clone, Debug)]
pub struct PeerSettings {
    /// Who it is, and how it plays.
    pub peer: ClientSettings,
    /// What it agrees on with the others.
    pub mesh_rules: MeshRules,
    /// One peer makes the first state, and starts the clock after this wait. All others get both
    /// from a neighbour. After that it is a peer like any other.
    pub founds_in: Option<Duration>,
    /// Whether it also tells its neighbours the hashes of checkpoints that are not final.
    pub open_hashes: bool,
}
