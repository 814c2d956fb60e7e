//! The settings that a lobby's host chooses for its game.

use std::time::Duration;

use hushnet_base::{InvalidSetting, limits};
use hushnet_client::ClientSettings;
use hushnet_proto as proto;
use hushnet_protocol::MeshRules;
use hushnet_sim::{Game, Setup};
use hushnet_transport::random_number;

/// The settings of a game in a mesh. They are checked by [`Lobby::host`](crate::Lobby::host).
#[derive(Clone, Debug)]
#[must_use]
pub struct MeshSettings {
    mesh_rules: MeshRules,
    start_in: Duration,
    stays_open: bool,
    pub(super) setup: Setup,
    /// The settings that override the game's own, if they were given.
    tick_rate: Option<u32>,
    seats: Option<usize>,
    seat_hold: Option<Duration>,
}

impl Default for MeshSettings {
    fn default() -> Self {
        Self {
            mesh_rules: MeshRules::new(0),
            start_in: Duration::from_secs(3),
            stays_open: false,
            setup: Setup::default(),
            tick_rate: None,
            seats: None,
            seat_hold: None,
        }
    }
}

impl MeshSettings {
    /// Ticks per second, from 5 to 240. The default is the game's. There is a checkpoint each second.
    pub fn tick_rate(self, tick_rate: u32) -> Self {
        Self { tick_rate: Some(tick_rate), ..self }
    }

    /// The setup that the game is created with. The other members get it with their first state.
    pub fn setup(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    /// Sets how long after a tick's time its facts are accepted: `acceptance` for facts that come
    /// straight from their author, and `grace` for forwarded ones. After that the tick is final.
    ///
    /// The defaults are 200 ms and 300 ms. Longer windows need less input delay on slow paths, but
    /// cause deeper rollbacks.
    pub fn windows(mut self, acceptance: Duration, grace: Duration) -> Self {
        (self.mesh_rules.rules.acceptance, self.mesh_rules.grace) = (acceptance, grace);
        self
    }

    /// How long a link may be silent before it counts as down. The default is 2 s.
    pub fn link_timeout(mut self, timeout: Duration) -> Self {
        self.mesh_rules.rules.link_timeout = timeout;
        self
    }

    /// How many players may have a seat at once, up to 24. The default is the game's.
    pub fn seats(self, seats: usize) -> Self {
        Self { seats: Some(seats), ..self }
    }

    /// How long a disconnected player keeps its seat. The default is the game's.
    pub fn seat_hold(self, hold: Duration) -> Self {
        Self { seat_hold: Some(hold), ..self }
    }

    /// The wait between the start and the first tick, in which the peers connect and take their
    /// seats. The default is 3 s.
    pub fn start_in(self, start_in: Duration) -> Self {
        Self { start_in, ..self }
    }

    /// Whether newcomers may join the running game. By default, only those who are in the lobby at
    /// the start can join.
    pub fn stays_open(self, stays_open: bool) -> Self {
        Self { stays_open, ..self }
    }

    /// Validates the settings, and describes a new lobby with a random id.
    pub(super) fn lobby<G: Game>(
        &self,
        host: &ClientSettings,
    ) -> Result<proto::Lobby, InvalidSetting> {
        let game = G::settings();
        let mut mesh_rules = MeshRules {
            id: random_number(),
            seats: self.seats.unwrap_or(game.seats.min(limits::MESH_SEATS)),
            seat_hold: self.seat_hold.unwrap_or(game.seat_hold),
            ..self.mesh_rules
        };
        mesh_rules.rules.set_tick_rate(self.tick_rate.unwrap_or(game.tick_rate));
        mesh_rules.validate()?;
        let waits = Duration::ZERO..=Duration::from_secs(3600);
        InvalidSetting::check("the wait before the start", self.start_in, waits)?;
        Ok(proto::Lobby {
            mesh_rules: Some(mesh_rules.into()),
            area: host.area.to_string(),
            host: host.client.number(),
            stays_open: self.stays_open,
            start_in_ms: self.start_in.as_millis() as u32,
            setup_hash: self.setup.hash(),
            ..proto::Lobby::default()
        })
    }
}
