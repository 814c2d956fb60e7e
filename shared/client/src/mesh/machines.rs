//! Creates a mesh peer's four state machines.

use hushnet_base::{Error, Moment};
use hushnet_protocol::{Rules, micros};
use hushnet_sim::{Game, World};

use super::{
    clock::SharedClock, delta_sync::DeltaSync, links::Links, repair::Repair, session::Session,
    settings::PeerSettings,
};

/// The state machines of one peer.
pub struct MeshMachines<G: Game> {
    /// Links, liveness and the clock.
    pub links: Links<G>,
    /// Deltas, acks and link state.
    pub delta_sync: DeltaSync<G>,
    /// The timeline and the game.
    pub session: Session<G>,
    /// Hash windows, verdicts and transfers.
    pub repair: Repair<G>,
}

impl<G: Game> MeshMachines<G> {
    /// Creates a peer with no neighbours yet. The settings must be valid.
    pub fn new(now: Moment, settings: PeerSettings) -> Result<Self, Error> {
        let PeerSettings { peer, mesh_rules, starts_game_in, setup, .. } = &settings;
        let Rules { first_tick, tick_rate, .. } = mesh_rules.rules;
        let first_time = mesh_rules.rules.time_of(first_tick);
        let clock = starts_game_in.map(|wait| SharedClock::new(first_time - micros(wait), now));
        let mut machines = Self {
            links: Links::new(&settings, clock),
            delta_sync: DeltaSync::new(peer.client),
            repair: Repair::new(
                peer.client,
                mesh_rules.rules,
                starts_game_in.map(|_| setup.clone()),
            ),
            session: Session::new(settings.clone(), clock),
        };
        if starts_game_in.is_some() {
            let world = World::create(&peer.area, setup, (first_tick, tick_rate), mesh_rules.id)?;
            machines.session.start_game(now, world)?;
        }
        Ok(machines)
    }
}
