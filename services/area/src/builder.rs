//! A server's settings.

use std::{marker::PhantomData, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use hushnet_base::AreaId;
use hushnet_host::{area::AreaSettings, relay::RelaySettings};
use hushnet_node::NodeSettings;
use hushnet_sim::Game;
use hushnet_store::{Archive, Leases};
use hushnet_transport::Identity;

/// What the hosts of a cluster share.
pub struct Cluster {
    /// This host's name in the Leases.
    pub name: String,
    /// How many shards there are.
    pub shards: u32,
    /// The Leases.
    pub leases: Arc<dyn Leases>,
    /// The journals.
    pub archive: Arc<dyn Archive>,
}

/// Settings for a [`Server`](crate::Server). They are checked by [`start`](Self::start).
#[must_use]
pub struct ServerBuilder<G: Game> {
    pub(crate) node: NodeSettings,
    pub(crate) settings: AreaSettings,
    pub(crate) serving: RelaySettings,
    pub(crate) areas: Vec<AreaId>,
    pub(crate) seed: Option<u64>,
    pub(crate) data: Option<PathBuf>,
    pub(crate) recording: Option<PathBuf>,
    pub(crate) retention: Duration,
    pub(crate) sleep_after: Duration,
    pub(crate) most_areas: usize,
    pub(crate) shard: (u32, u32),
    pub(crate) cluster: Option<Cluster>,
    checkpoint_ticks: Option<u32>,
    game: PhantomData<fn() -> G>,
}

impl<G: Game> ServerBuilder<G> {
    pub(crate) fn new() -> Self {
        Self {
            node: NodeSettings::default(),
            settings: AreaSettings::default(),
            serving: RelaySettings::default(),
            areas: Vec::new(),
            seed: None,
            data: None,
            recording: None,
            retention: Duration::from_secs(3600),
            sleep_after: Duration::from_secs(30),
            most_areas: 1024,
            shard: (0, 1),
            cluster: None,
            checkpoint_ticks: None,
            game: PhantomData,
        }
    }

    pub(crate) fn shards(&self) -> u32 {
        self.cluster.as_ref().map_or(self.shard.1, |cluster| cluster.shards)
    }

    /// The directory that knows the other shards, if there are any.
    pub(crate) fn directory(&self) -> Option<String> {
        self.node.directories.as_ref()?.split(',').next().map(str::to_owned)
    }

    /// The one shard of a host that is in no cluster.
    pub(crate) fn fixed_shard(&self) -> Option<u32> {
        self.cluster.is_none().then_some(self.shard.0)
    }

    /// The UDP address to listen on. The default is a free port on loopback.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.node.listen = address;
        self
    }

    /// The `HOST:PORT` that goes into the join URL. The default is the address listened on, or
    /// loopback if that is a wildcard.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.node.advertise = Some(address.into());
        self
    }

    /// The server's key. Store it to keep the join URL valid. The default is a new one.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.node.identity = Some(identity);
        self
    }

    /// Makes every client show a ticket that is signed by a key in this JWK set. The file is read
    /// again whenever it changes.
    pub fn ticket_keys(mut self, file: impl Into<PathBuf>) -> Self {
        self.node.access.ticket_keys = Some(file.into());
        self
    }

    /// Lets anybody in on an address other than loopback, which otherwise needs ticket keys.
    pub fn open_to_all(mut self, open: bool) -> Self {
        self.node.access.open_to_all = open;
        self
    }

    /// A certificate chain and its key, in PEM, for clients whose URL pins no key. The files are
    /// read again whenever they change.
    pub fn certificate(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.node.certificate = Some([chain.into(), key.into()]);
        self
    }

    /// The connections of one IPv4 address or IPv6 /64, and its handshakes per second. The defaults
    /// are 1,024 and 64. Loopback has no such limit.
    pub fn limit_addresses(mut self, connections: usize, handshakes: u32) -> Self {
        let access = &mut self.node.access;
        (access.connections_per_address, access.handshakes_per_address) = (connections, handshakes);
        self
    }

    /// Keeps an area awake from the start. The first goes into the join URL, and is `main` if
    /// this is never called. Any other area that the game has starts when it is first wanted.
    pub fn area(mut self, area: AreaId) -> Self {
        self.areas.push(area);
        self
    }

    /// The seed of the game's random generator. The default is random.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// How many connections may be open. The default is 65,536.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.node.connections = connections;
        self
    }

    /// How many of them may be watchers. The rest is room for players. The default is 50,000.
    pub fn max_watchers(mut self, watchers: usize) -> Self {
        self.serving.watchers = watchers;
        self
    }

    /// The writes to watchers per second above which the flush interval stretches, up to 4 s.
    /// The default is 10,000.
    pub fn writes_per_second(mut self, writes: usize) -> Self {
        self.serving.writes_per_second = writes;
        self
    }

    /// How far behind the game all watchers and relays are kept.
    pub fn broadcast_delay(mut self, delay: Duration) -> Self {
        self.serving.broadcast_delay = delay;
        self
    }

    /// Journals every area in this folder, and resumes those that are there. The default is to
    /// keep them in memory.
    pub fn data(self, folder: impl Into<PathBuf>) -> Self {
        Self { data: Some(folder.into()), ..self }
    }

    /// Records the first area to this file, for the command `replay`. If the file exists, it is kept, and
    /// the recording goes to `NAME-2.EXT` or the next free number.
    pub fn record(self, file: impl Into<PathBuf>) -> Self {
        Self { recording: Some(file.into()), ..self }
    }

    /// How long journal files are kept once they are not needed to resume. The default is 1 h.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// How long an area that nobody wants stays awake. The default is 30 s.
    pub fn sleep_after(self, sleep_after: Duration) -> Self {
        Self { sleep_after, ..self }
    }

    /// How many areas may be awake. The default is 1,024.
    pub fn max_areas(self, most_areas: usize) -> Self {
        Self { most_areas, ..self }
    }

    /// Hosts only one shard of the areas, and offers it to directories: `HOST:PORT`, with commas
    /// between several. All must have one [`identity`](Self::identity).
    pub fn shard(mut self, index: u32, count: u32, directories: impl Into<String>) -> Self {
        (self.shard, self.node.directories) = ((index, count), Some(directories.into()));
        self
    }

    /// How many ticks make a second. The default is 60.
    pub fn tick_rate(mut self, rate: u32) -> Self {
        self.settings.rules.tick_rate = rate;
        self.settings.rules.checkpoint_ticks = self.checkpoint_ticks.unwrap_or(rate);
        self
    }

    /// The ticks from one snapshot and hash to the next. The default is the tick rate.
    pub fn checkpoint_ticks(mut self, ticks: u32) -> Self {
        (self.settings.rules.checkpoint_ticks, self.checkpoint_ticks) = (ticks, Some(ticks));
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

    /// The least time between two writes to a watcher. The default is 100 ms.
    pub fn flush_interval(mut self, interval: Duration) -> Self {
        self.settings.rules.flush = interval;
        self
    }

    /// The wait before the event's first tick, during which players can take their seats. It names one
    /// instant for all areas, which is stored: a restart with the same wait does not count anew.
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

    /// How long a disconnected player keeps its seat, or its place in the queue. The default is 30 s.
    pub fn seat_hold(mut self, hold: Duration) -> Self {
        self.settings.seat_hold = hold;
        self
    }

    /// While somebody waits, a seat passes on once its player has held the default input and issued
    /// no command for this long. The default is 30 s.
    pub fn idle_limit(mut self, limit: Duration) -> Self {
        self.settings.idle_limit = limit;
        self
    }

    /// Unseats a player whose facts all miss the acceptance window by more than `limit`, for
    /// `patience` on end. The defaults are 250 ms and 10 s.
    pub fn unseat_late_players(mut self, limit: Duration, patience: Duration) -> Self {
        (self.settings.late_limit, self.settings.late_patience) = (limit, patience);
        self
    }
}

/// Settings for a server with this socket, key and access.
pub fn builder_on<G: Game>(node: NodeSettings) -> ServerBuilder<G> {
    ServerBuilder { data: node.data.clone(), node, ..ServerBuilder::new() }
}

/// The same settings for one host of a cluster.
pub fn in_cluster<G: Game>(builder: ServerBuilder<G>, cluster: Cluster) -> ServerBuilder<G> {
    ServerBuilder { cluster: Some(cluster), ..builder }
}
