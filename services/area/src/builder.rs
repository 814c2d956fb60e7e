//! A server's settings.

use std::{
    marker::PhantomData,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use hushnet_actor::wait;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    InvalidSetting,
    client::{Error, ErrorKind},
    host::AreaSettings,
};
use hushnet_transport::{
    Identity, Listener, fingerprint_of, random_number, server_identity, url_of,
};

use crate::{Server, area::Area};

/// Settings for a [`Server`]. They are checked by [`start`](Self::start).
#[must_use]
pub struct ServerBuilder<G: Game> {
    listen: SocketAddr,
    advertise: Option<String>,
    identity: Option<Identity>,
    areas: Vec<AreaId>,
    seed: Option<u64>,
    connections: usize,
    settings: AreaSettings,
    game: PhantomData<fn() -> G>,
}

impl<G: Game> ServerBuilder<G> {
    pub(crate) fn new() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            advertise: None,
            identity: None,
            areas: Vec::new(),
            seed: None,
            connections: 65_536,
            settings: AreaSettings::default(),
            game: PhantomData,
        }
    }

    /// The UDP address to listen on. The default is a free port on loopback.
    pub fn listen(self, listen: SocketAddr) -> Self {
        Self { listen, ..self }
    }

    /// The `HOST:PORT` that goes into the join URL. The default is the address listened on, or
    /// loopback if that is a wildcard.
    pub fn advertise(self, address: impl Into<String>) -> Self {
        Self { advertise: Some(address.into()), ..self }
    }

    /// The server's key. Store it to keep the join URL valid. The default is a new one.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Hosts an area. Call it once for each. With no call, the one area is `main`.
    pub fn area(mut self, area: AreaId) -> Self {
        self.areas.push(area);
        self
    }

    /// The seed of the game's random generator. The default is random.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// How many connections may be open. The default is 65,536.
    pub fn max_connections(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    /// How many ticks make a second. The default is 60.
    pub fn tick_rate(mut self, rate: u32) -> Self {
        self.settings.rules.tick_rate = rate;
        self
    }

    /// The ticks from one snapshot and hash to the next. The default is 60.
    pub fn checkpoint_ticks(mut self, ticks: u32) -> Self {
        self.settings.rules.checkpoint_ticks = ticks;
        self
    }

    /// How long after its time a tick still takes facts. The default is 200 ms.
    pub fn acceptance_window(mut self, window: Duration) -> Self {
        self.settings.rules.acceptance = window;
        self
    }

    /// How far past the last seal a player may predict before it pauses. The default is 2 s.
    pub fn prediction_limit(mut self, limit: Duration) -> Self {
        self.settings.rules.prediction = limit;
        self
    }

    /// The silence after which a link counts as down. The default is 2 s.
    pub fn link_timeout(mut self, timeout: Duration) -> Self {
        self.settings.rules.link_timeout = timeout;
        self
    }

    /// The time between two writes to a watcher. The default is 100 ms.
    pub fn flush_interval(mut self, interval: Duration) -> Self {
        self.settings.rules.flush = interval;
        self
    }

    /// The wait before the first tick, during which players can take their seats.
    pub fn start_in(mut self, wait: Duration) -> Self {
        self.settings.start_in = wait;
        self
    }

    /// How many may play in an area at once. The default is 16.
    pub fn seats(mut self, seats: usize) -> Self {
        self.settings.seats = seats;
        self
    }

    /// How many may wait for a seat. The default is 256.
    pub fn queue(mut self, length: usize) -> Self {
        self.settings.queue = length;
        self
    }

    /// How long a disconnected player keeps its seat. The default is 30 s.
    pub fn seat_hold(mut self, hold: Duration) -> Self {
        self.settings.seat_hold = hold;
        self
    }

    /// Unseats a player whose facts all miss the acceptance window by more than `limit`, for
    /// `patience` on end. The defaults are 250 ms and 10 s.
    pub fn unseat_late_players(mut self, limit: Duration, patience: Duration) -> Self {
        (self.settings.late_limit, self.settings.late_patience) = (limit, patience);
        self
    }

    /// Binds the address, and starts the areas on background threads.
    pub fn start(self) -> Result<Server<G>, Error> {
        wait(self.launch())
    }

    async fn launch(mut self) -> Result<Server<G>, Error> {
        self.settings.validate()?;
        InvalidSetting::check("the number of connections", self.connections, 1..=1 << 20)?;
        let identity = self.identity.unwrap_or_else(server_identity);
        let unbound = |cause| {
            Error::new(ErrorKind::Listen, format!("cannot listen on {}: {cause}", self.listen))
        };
        let listener = Listener::bind(self.listen, &identity, self.connections).map_err(unbound)?;
        let mut address = listener.address().map_err(unbound)?;
        if address.ip().is_unspecified() {
            let loopback = Ipv4Addr::LOCALHOST.into();
            address.set_ip(if address.is_ipv4() { loopback } else { Ipv6Addr::LOCALHOST.into() });
        }
        if self.areas.is_empty() {
            self.areas.push(AreaId::default());
        }
        let url_at = |at: &str| url_of(fingerprint_of(&identity), at, self.areas[0].clone());
        let local_url = url_at(&address.to_string())?;
        let url = self.advertise.as_deref().map_or(Ok(local_url.clone()), url_at)?;

        let mut server = Server::new(listener, url, local_url);
        for id in self.areas {
            self.settings.seed = self.seed.unwrap_or_else(random_number);
            let area = Area::start::<G>(&id, &self.settings).await?;
            server.areas.insert(id, area).into_iter().for_each(|twin| twin.crew.stop());
        }
        server.open();
        Ok(server)
    }
}
