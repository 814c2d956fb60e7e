//! Creates a hosted client's four state machines.

use hushnet_sim::Game;

use super::{delta_sync::DeltaSync, links::Links, repair::Repair, session::Session};
use crate::settings::ClientSettings;

/// The state machines of one client in one area.
pub struct ClientMachines<G: Game> {
    /// Links, liveness and clock samples.
    pub links: Links<G>,
    /// Deltas and acks.
    pub delta_sync: DeltaSync<G>,
    /// The timeline and the game.
    pub session: Session<G>,
    /// Desync recovery and snapshots.
    pub repair: Repair<G>,
}

impl<G: Game> ClientMachines<G> {
    /// Creates a client that starts out watching. The settings must be valid.
    pub fn new(settings: ClientSettings) -> Self {
        Self {
            links: Links::new(&settings),
            delta_sync: DeltaSync::new(),
            session: Session::new(settings),
            repair: Repair::new(),
        }
    }
}
