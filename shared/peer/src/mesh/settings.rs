//! The settings that a lobby's host chooses for its game.

use std::time::Duration;

use hushnet_base::InvalidSetting;
use hushnet_client::ClientSettings;
use hushnet_proto as proto;
use hushnet_protocol::MeshRules;
use hushnet_transport::random_number;

/// The settings of a game in a mesh. They are checked by [`Lobby::host`](crate::Lobby::host).
#[derive(Clone, Debug)]
#[must_use]
pub struct MeshSettings {
    mesh_rules: MeshRules,
    start_in: Duration,
    stays_open: bool,
}

impl Default for MeshSettings {
    fn default() -> Self {
        Self { mesh_rules: MeshRules::new(0), start_in: Duration::from_secs(3), stays_open: false }
    }
}

impl MeshSettings {
    /// Ticks per second, from 5 to 240. The default is 60. There is a checkpoint each second.
    pub fn tick_rate(mut self, tick_rate: u32) -> Self {
        self.mesh_rules.rules.set_tick_rate(tick_rate);
        self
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

    /// How many players may have a seat at once, up to 24. The default is 16.
    pub fn seats(mut self, seats: usize) -> Self {
        self.mesh_rules.seats = seats;
        self
    }

    /// How long a disconnected player keeps its seat. The default is 30 s.
    pub fn seat_hold(mut self, hold: Duration) -> Self {
        self.mesh_rules.seat_hold = hold;
        self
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
    pub(super) fn lobby(&self, host: &ClientSettings) -> Result<proto::Lobby, InvalidSetting> {
        let mesh_rules = MeshRules { id: random_number(), ..self.mesh_rules };
        mesh_rules.validate()?;
        let waits = Duration::ZERO..=Duration::from_secs(3600);
        InvalidSetting::check("the wait before the start", self.start_in, waits)?;
        Ok(proto::Lobby {
            mesh_rules: Some(mesh_rules.into()),
            area: host.area.to_string(),
            host: host.client.number(),
            stays_open: self.stays_open,
            start_in_ms: self.start_in.as_millis() as u32,
            ..proto::Lobby::default()
        })
    }
}
