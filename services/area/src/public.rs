//! The server of the public API: an [`AreaServer`] that is typed by its game, and its builder.

mod audience;

use std::{any::Any, marker::PhantomData, net::SocketAddr, path::PathBuf, time::Duration};

use hushnet_base::{AreaId, Error, ErrorKind, InvalidSetting};
use hushnet_gateway::{EventInfo, Page, PortSettings, Ports};
use hushnet_host::game::hosted;
use hushnet_loadtest::Bots;
use hushnet_sim::{Game, Setup, Tools};
use hushnet_transport::{Identity, Url};
use parking_lot::Mutex;

use crate::{AreaServer, AreaStats, ServerSettings, Webhook};

type RunningBots = Box<dyn Any + Send>;
type StartBots = fn(&AreaServer, usize) -> Result<RunningBots, Error>;

/// Hosts areas of the game `G` on background threads. Dropping it stops them.
///
/// Unless the server hosts one shard of several, it also acts as its event's directory and relay.
pub struct Server<G: Game> {
    /// They play until this is dropped.
    bots: Mutex<Option<RunningBots>>,
    pub(crate) inner: AreaServer,
    ports: Ports,
    game: PhantomData<fn() -> G>,
}

impl<G: Game> Server<G> {
    /// A builder with the default settings.
    pub fn builder() -> ServerBuilder<G> {
        let settings = ServerSettings::new(hosted::<G>());
        ServerBuilder {
            settings,
            ports: PortSettings::default(),
            page: None,
            webhook: None,
            bots: None,
            invalid: None,
            checkpoint_ticks: None,
            game: PhantomData,
        }
    }

    /// The join URL of the first area.
    pub fn url(&self) -> &Url {
        self.inner.node().url()
    }

    /// The address that the admin API listens on, if it was asked for.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.ports.admin
    }

    /// The address of [`ServerBuilder::http`], or else the one that serves the page.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.ports.http.or(self.ports.page)
    }

    /// The address that serves the metrics, if it was asked for.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.ports.metrics
    }

    /// Whether an operator has asked this server to drain. The program should then call
    /// [`shutdown`](Self::shutdown).
    pub fn is_drain_requested(&self) -> bool {
        self.inner.node().node_state().drain_requested.is_cancelled()
    }

    /// An area's statistics since it last woke, or `None` if it is not awake on this server.
    pub fn stats(&self, area: &AreaId) -> Option<AreaStats> {
        self.inner.stats(area)
    }

    /// Stores every area, tells every client that the server is stopping, and blocks until it has
    /// stopped. It fails if its recording is incomplete.
    pub fn shutdown(self) -> Result<(), Error> {
        drop(self.bots.lock().take());
        self.inner.shutdown()
    }
}

/// Settings for a [`Server`]. They are checked by [`start`](Self::start).
#[must_use]
pub struct ServerBuilder<G: Game> {
    settings: ServerSettings,
    ports: PortSettings,
    page: Option<PathBuf>,
    /// The URL and the secret.
    webhook: Option<[String; 2]>,
    /// How many bots play in each area that is kept awake, and what starts them.
    bots: Option<(usize, StartBots)>,
    /// The first setting that could not be parsed.
    invalid: Option<InvalidSetting>,
    /// The checkpoint interval, if the user has set one. Otherwise it follows the tick rate.
    checkpoint_ticks: Option<u32>,
    game: PhantomData<fn() -> G>,
}

impl<G: Game> ServerBuilder<G> {
    /// Binds the address, and starts the areas on background threads.
    pub fn start(self) -> Result<Server<G>, Error> {
        let Self { mut settings, mut ports, page, webhook, bots, invalid, .. } = self;
        invalid.map_or(Ok(()), Err)?;
        settings.webhook = webhook.map(|[url, secret]| Webhook::new(&url, &secret)).transpose()?;
        ports.admin.map(|address| ports.tokens.validate(address)).transpose()?;
        let load = |path: PathBuf| {
            Page::load(&path, hushnet_web::FILES).map_err(|cause| {
                let cause = format!("cannot serve the page {}: {cause}", path.display());
                Error::new(ErrorKind::Invalid, cause)
            })
        };
        ports.page = page.map(load).transpose()?;
        let advertised = settings.node.advertise.is_some();
        let event_info =
            EventInfo { game: G::ID, advertised, others: settings.node.directories.clone() };
        let inner = AreaServer::start(settings)?;
        let ports = ports.open(inner.node(), event_info)?;
        let bots = bots.map(|(count, start)| start(&inner, count)).transpose()?.into();
        Ok(Server { bots, inner, ports, game: PhantomData })
    }

    /// The setup that the areas which are kept awake are created with. It is an error if one of them
    /// is stored with another.
    pub fn setup(mut self, setup: Setup) -> Self {
        self.settings.setup = setup;
        self
    }

    /// Posts each report to a URL, signed with a secret that is `whsec_` followed by base64.
    pub fn webhook(self, url: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { webhook: Some([url.into(), secret.into()]), ..self }
    }

    /// Serves the gRPC admin API on this TCP address. Beyond loopback it needs a token.
    pub fn admin(mut self, address: SocketAddr) -> Self {
        self.ports.admin = Some(address);
        self
    }

    /// The token that allows every admin call.
    pub fn admin_token(mut self, token: impl Into<String>) -> Self {
        self.ports.tokens.full = Some(token.into());
        self
    }

    /// The token that allows only queries.
    pub fn admin_read_token(mut self, token: impl Into<String>) -> Self {
        self.ports.tokens.read_only = Some(token.into());
        self
    }

    /// Accepts browsers, by WebTransport and on the TCP port with the number of the UDP port.
    /// [`page`](Self::page) and [`http`](Self::http) imply this.
    pub fn browsers(mut self, accepts: bool) -> Self {
        self.ports.serves_browsers = accepts;
        self
    }

    /// Serves a page: a wasm module, or a folder with `game.wasm`.
    pub fn page(self, path: impl Into<PathBuf>) -> Self {
        Self { page: Some(path.into()), ..self }
    }

    /// Also serves the page, `/healthz` and `/readyz` on this TCP address. On loopback it serves
    /// `/metrics` too.
    pub fn http(mut self, address: SocketAddr) -> Self {
        self.ports.http = Some(address);
        self
    }

    /// Serves `/metrics`, `/healthz` and `/readyz` on this TCP address. Keep it private.
    pub fn metrics(mut self, address: SocketAddr) -> Self {
        self.ports.metrics = Some(address);
        self
    }

    /// The `HOST:PORT` by which other servers reach this one, if it differs from the clients'.
    pub fn advertise_internal(mut self, address: impl Into<String>) -> Self {
        self.settings.node.internal = Some(address.into());
        self
    }

    /// How long [`Server::shutdown`] may take to store the areas. The default is 25 s.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.settings.node.drain_timeout = timeout;
        self
    }

    /// Holds loopback to the [limits of an address](Self::limit_addresses) too.
    pub fn limit_loopback(mut self, limits: bool) -> Self {
        self.settings.node.access.limit_loopback = limits;
        self
    }

    /// Lets this many of the game's bots play in each area that is kept awake. They take seats.
    pub fn bots(self, count: usize) -> Self
    where
        G: Tools,
    {
        let start: StartBots = |server, count| {
            let mut bots = Bots::<G>::new(server.node().minter().cloned());
            for area in server.kept_awake().iter().flat_map(|it| std::iter::repeat_n(it, count)) {
                let url = server.node().local_url().with_area(area.clone());
                bots.add_as(&url, Identity::generate())?;
            }
            Ok(Box::new(bots))
        };
        Self { bots: Some((count, start)), ..self }
    }

    /// The UDP address to listen on. The default is a free port on loopback.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.settings.node.listen = address;
        self
    }

    /// The `HOST:PORT` that goes into the join URL. The default is the address listened on, or
    /// loopback if that is a wildcard.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.settings.node.advertise = Some(address.into());
        self
    }

    /// The server's key. Keep it across restarts, so that the join URL stays valid. The default is
    /// a new key.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.settings.node.identity = Some(identity);
        self
    }

    /// Makes every client show a ticket that is signed by a key in this JWK set, which is a file or
    /// an `https://` URL. A file is read again whenever it changes, and a URL every 30 s.
    pub fn ticket_keys(mut self, file: impl Into<PathBuf>) -> Self {
        self.settings.node.access.ticket_keys = Some(file.into());
        self
    }

    /// Admits clients without tickets on an address other than loopback. Without this, such an
    /// address requires [`ticket_keys`](Self::ticket_keys).
    pub fn open_to_all(mut self, open: bool) -> Self {
        self.settings.node.access.open_to_all = open;
        self
    }

    /// A certificate chain and its key, in PEM, for clients whose URL pins no key. The files are
    /// read again whenever they change.
    pub fn certificate(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.settings.node.certificate = Some([chain.into(), key.into()]);
        self
    }

    /// Limits the connections, and the handshakes per second, of each IPv4 address or IPv6 /64. The
    /// defaults are 1,024 and 64. Loopback is not limited.
    pub fn limit_addresses(mut self, connections: usize, handshakes: u32) -> Self {
        let access = &mut self.settings.node.access;
        (access.connections_per_address, access.handshakes_per_address) = (connections, handshakes);
        self
    }

    /// Keeps an area awake from the start. The first such area goes into the join URL, and is
    /// `main` if this is never called. Any other area of the game starts when it is first
    /// requested.
    pub fn area(mut self, area: AreaId) -> Self {
        self.settings.kept_awake.push(area);
        self
    }

    /// The seed of the game's random generator. The default is random.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = Some(seed);
        self
    }

    /// How many connections may be open. The default is 65,536.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.settings.node.connections = connections;
        self
    }

    /// How many connections may be watchers. The rest are left for players. The default is 50,000.
    pub fn max_watchers(mut self, watchers: usize) -> Self {
        self.settings.relay.watchers = watchers;
        self
    }

    /// The most writes to watchers per second. Beyond this the flush interval is lengthened, up to
    /// 4 s. The default is 10,000.
    pub fn writes_per_second(mut self, writes: usize) -> Self {
        self.settings.relay.writes_per_second = writes;
        self
    }

    /// How far behind the game all watchers and relays are kept.
    pub fn broadcast_delay(mut self, delay: Duration) -> Self {
        self.settings.relay.broadcast_delay = delay;
        self
    }

    /// Journals every area in this folder, and resumes those that are there. The default is to
    /// keep them in memory.
    pub fn data(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.node.data = Some(folder.into());
        self
    }

    /// Records the first area to this file, for the command `replay`. If the file exists, it is
    /// kept, and the recording goes to `NAME-2.EXT` or the next free number.
    pub fn record(mut self, file: impl Into<PathBuf>) -> Self {
        self.settings.recording = Some(file.into());
        self
    }

    /// How long journal files are kept once they are not needed to resume. The default is 1 h.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = retention;
        self
    }

    /// How long an area that nobody wants stays awake. The default is 30 s.
    pub fn sleep_after(mut self, sleep_after: Duration) -> Self {
        self.settings.sleep_after = sleep_after;
        self
    }

    /// How many areas may be awake. The default is 1,024.
    pub fn max_areas(mut self, most_areas: usize) -> Self {
        self.settings.max_areas = most_areas;
        self
    }

    /// Hosts only shard `index` of `count`, and registers with the directories, given as
    /// `HOST:PORT` separated by commas. All these servers must share one
    /// [`identity`](Self::identity).
    pub fn shard(mut self, index: u32, count: u32, directories: impl Into<String>) -> Self {
        (self.settings.shard, self.settings.shard_count) = (index, count);
        self.settings.node.directories = Some(directories.into());
        self
    }

    /// How many ticks make a second. The default is the game's.
    pub fn tick_rate(mut self, rate: u32) -> Self {
        self.settings.area.rules.tick_rate = rate;
        self.settings.area.rules.checkpoint_ticks = self.checkpoint_ticks.unwrap_or(rate);
        self
    }

    /// The ticks from one snapshot and hash to the next. The default is the tick rate.
    pub fn checkpoint_ticks(mut self, ticks: u32) -> Self {
        (self.settings.area.rules.checkpoint_ticks, self.checkpoint_ticks) = (ticks, Some(ticks));
        self
    }

    /// How long after its scheduled time a tick still accepts facts. The default is the game's.
    pub fn acceptance_window(mut self, window: Duration) -> Self {
        self.settings.area.rules.acceptance = window;
        self
    }

    /// How far past the last seal a player may predict before it pauses. The default is the game's.
    pub fn prediction_limit(mut self, limit: Duration) -> Self {
        self.settings.area.rules.prediction = limit;
        self
    }

    /// How long a link may be silent before it counts as down. The default is 2 s.
    pub fn link_timeout(mut self, timeout: Duration) -> Self {
        self.settings.area.rules.link_timeout = timeout;
        self
    }

    /// The minimum time between two writes to a watcher. The default is 100 ms.
    pub fn flush_interval(mut self, interval: Duration) -> Self {
        self.settings.area.rules.flush = interval;
        self
    }

    /// The wait before the event's first tick, during which players can take their seats. The start
    /// time applies to all areas and is stored, so a restart with the same wait does not restart
    /// the countdown.
    pub fn start_in(mut self, wait: Duration) -> Self {
        self.settings.area.start_in = wait;
        self
    }

    /// How many players may be seated in an area at once. The default is the game's.
    pub fn seats(mut self, seats: usize) -> Self {
        self.settings.area.seats = seats;
        self
    }

    /// How many players may wait for a seat. The default is the game's.
    pub fn queue(mut self, length: usize) -> Self {
        self.settings.area.queue = length;
        self
    }

    /// How long a disconnected player keeps its seat, or its place in the queue. The default is the game's.
    pub fn seat_hold(mut self, hold: Duration) -> Self {
        self.settings.area.seat_hold = hold;
        self
    }

    /// While somebody is queued, a player loses its seat after holding the default input and
    /// sending no command for this long. The default is the game's.
    pub fn idle_limit(mut self, limit: Duration) -> Self {
        self.settings.area.idle_limit = limit;
        self
    }

    /// Unseats a player if, throughout `patience`, every one of its facts misses the acceptance
    /// window by more than `limit`. The defaults are 250 ms and 10 s.
    pub fn unseat_late_players(mut self, limit: Duration, patience: Duration) -> Self {
        (self.settings.area.late_limit, self.settings.area.late_patience) = (limit, patience);
        self
    }
}
