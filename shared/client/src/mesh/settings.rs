//! A mesh peer's settings.

use std::time::Duration;

use hushnet_protocol::MeshRules;
use hushnet_sim::Setup;

use crate::settings::ClientSettings;

/// The settings of one peer in a mesh.
#[derive(Clone, Debug)]
pub struct PeerSettings {
    /// The peer's identity, and how it plays.
    pub peer: ClientSettings,
    /// The rules that all peers of the mesh share.
    pub mesh_rules: MeshRules,
    /// Set on exactly one peer, which creates the first state and runs the first tick after this
    /// delay. All others get the state and the clock from a neighbour. After the start, this peer
    /// has no special role.
    pub starts_game_in: Option<Duration>,
    /// The setup from which that peer creates the first state. All others get it with the state.
    pub setup: Setup,
    /// Whether the peer also sends its neighbours the hashes of checkpoints that are not final.
    pub open_hashes: bool,
}
