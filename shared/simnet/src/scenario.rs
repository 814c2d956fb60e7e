//! The description of a simulation run.

mod links;
mod random;

use std::time::Duration;

use hushnet_base::{AreaId, InvalidSetting, Rng, limits};
use hushnet_client::InputDelay;
use hushnet_host::{area::AreaSettings, relay::RelaySettings};
use hushnet_protocol::{MeshRules, admission::Rights};
use hushnet_sim::Setup;

use crate::{Conditions, Fault, FaultKind, Topology, Who};

/// The inputs of one run: its nodes, its network and its faults.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The seed of every random choice.
    pub seed: u64,
    /// How the nodes are linked.
    pub topology: Topology,
    /// In a mesh, whether watchers are placed between the players in the topology. Otherwise they
    /// are attached to the players in trees.
    pub watchers_between_players: bool,
    /// In a mesh, whether peers also compare checkpoints that are not final.
    pub open_hashes: bool,
    /// The area that clients join.
    pub area: AreaId,
    /// The setup of that area.
    pub setup: Setup,
    /// Other areas that operators' orders and forced sleeps may go to.
    pub other_areas: Vec<AreaId>,
    /// How many areas a host may have awake.
    pub max_areas: usize,
    /// How long an unused area stays awake.
    pub sleep_after: Duration,
    /// What every client's ticket allows.
    pub rights: Rights,
    /// The number of clients that send messages which the stock client never would.
    pub rogues: usize,
    /// Whether a standalone host's disk operations take time. Otherwise they complete at once.
    pub slow_disk: bool,
    /// The settings of each area. Their seed is replaced by the scenario's.
    pub settings: AreaSettings,
    /// The number of clients that bots play on.
    pub players: usize,
    /// The number of bots on each of those clients.
    pub local_players: usize,
    /// The players' input delay.
    pub input_delay: InputDelay,
    /// The number of clients that only watch.
    pub watchers: usize,
    /// The number of relays. Outside a cluster they form a chain. Watchers are spread over the
    /// relays, or connect to the host if there are none.
    pub relays: usize,
    /// The number of hosts in the cluster, or 0 for one standalone host.
    pub pods: usize,
    /// The number of shards that the cluster's hosts divide among themselves.
    pub shards: u32,
    /// The conditions of the links within the cluster.
    pub backbone: Conditions,
    /// How the host serves watchers and relays.
    pub relay_settings: RelaySettings,
    /// Whether clients read the feed as segments, through a cache. Every other client falls back to
    /// a link.
    pub reads_segments: bool,
    /// Whether players also cheer, vote and point at random.
    pub sends_crowd_input: bool,
    /// Whether all facts are kept, for a recording.
    pub records: bool,
    /// The time at which faults end and bots stop. A quiet period follows, and then the run is
    /// judged.
    pub length: Duration,
    /// The conditions of every link, except those within a cluster.
    pub conditions: Conditions,
    /// The faults to inject.
    pub faults: Vec<Fault>,
}

impl Scenario {
    /// Two players and a watcher, for ten seconds, on a perfect network.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            topology: Topology::Hosted,
            watchers_between_players: false,
            open_hashes: false,
            area: AreaId::default(),
            setup: Setup::default(),
            other_areas: Vec::new(),
            max_areas: 1024,
            sleep_after: Duration::from_secs(30),
            rights: Rights::default(),
            rogues: 0,
            slow_disk: false,
            settings: AreaSettings::default(),
            players: 2,
            local_players: 1,
            input_delay: InputDelay::default(),
            watchers: 1,
            relays: 0,
            pods: 0,
            shards: 4,
            backbone: Conditions { rtt: Duration::from_millis(2), ..Conditions::default() },
            relay_settings: RelaySettings { rewind: Duration::ZERO, ..RelaySettings::default() },
            reads_segments: false,
            sends_crowd_input: false,
            records: false,
            length: Duration::from_secs(10),
            conditions: Conditions::default(),
            faults: Vec::new(),
        }
    }

    /// Like [`new`](Self::new), but as a mesh with no host.
    pub fn mesh(seed: u64, topology: Topology) -> Self {
        Self { topology, input_delay: InputDelay::for_mesh(), ..Self::new(seed) }
    }

    /// Gives the area a setup that makes a [`Generated`](crate::generated::Generated) game a show.
    /// One in eight is large enough to take several requests.
    pub fn with_show(mut self) -> Self {
        let mut rng = Rng::new(self.seed ^ 0x5e70b);
        let length = 1 + if rng.chance(1, 8) { rng.below(400_000) } else { rng.below(2000) };
        let level: String = (0..length).map(|_| char::from(b'a' + rng.below(26) as u8)).collect();
        let json = format!(r#"{{"salt": {}, "level": "{level}"}}"#, rng.bits());
        self.setup = json.parse().expect("the setup is JSON");
        self.settings.counts_audience = true;
        self.settings.draw_secret = rng.bits().into();
        self.sends_crowd_input = true;
        self
    }

    /// Makes the clients read segments of 0.5 to 2 s, and adds a watcher.
    pub fn with_segments(mut self) -> Self {
        self.reads_segments = true;
        self.watchers += 1;
        self.relay_settings.segment_length = Duration::from_millis(500 << (self.seed % 3));
        self
    }

    pub(crate) fn is_mesh(&self) -> bool {
        self.topology != Topology::Hosted
    }

    pub(crate) fn has_delay(&self) -> bool {
        let sets_one = |fault: &Fault| matches!(fault.kind, FaultKind::Delay(_));
        !self.relay_settings.broadcast_delay.is_zero() || self.faults.iter().any(sets_one)
    }

    pub(crate) fn mesh_rules(&self) -> MeshRules {
        let AreaSettings { rules, seats, seat_hold, .. } = self.settings;
        MeshRules { rules, seats, seat_hold, ..MeshRules::new(self.seed) }
    }

    /// All nodes, in the order of their indices: the host, the players, the watchers, the rogues,
    /// the relays, and then any cluster.
    pub fn nodes(&self) -> impl Iterator<Item = Who> + use<> {
        let players = (0..self.players).map(Who::Player);
        [Who::Host]
            .into_iter()
            .chain(players)
            .chain((0..self.watchers).map(Who::Watcher))
            .chain((0..self.rogues).map(Who::Rogue))
            .chain((0..self.relays).map(Who::Relay))
            .chain((0..self.pods).map(Who::Pod))
            .chain([Who::Directory, Who::Leases, Who::Storage].into_iter().take(self.pods * 3))
    }

    /// The index of a node. In a cluster, the Lease decides who `Host` and `Standby` are, so they
    /// need `Simulation::resolve` instead.
    pub(crate) fn node_of(&self, who: Who) -> usize {
        let first_pod = 1 + self.players + self.watchers + self.rogues + self.relays;
        match who {
            Who::Host | Who::Standby => 0,
            Who::Pod(number) => first_pod + number,
            Who::Directory => first_pod + self.pods,
            Who::Leases => first_pod + self.pods + 1,
            Who::Storage => first_pod + self.pods + 2,
            Who::Player(number) => 1 + number,
            Who::Watcher(number) => 1 + self.players + number,
            Who::Rogue(number) => 1 + self.players + self.watchers + number,
            Who::Relay(number) => first_pod - self.relays + number,
        }
    }

    /// The server that a node dials when no redirect says otherwise.
    pub(crate) fn entry_of(&self, who: Who) -> Who {
        match who {
            _ if self.pods > 0 => Who::Directory,
            Who::Watcher(number) if self.relays > 0 => Who::Relay(number % self.relays),
            Who::Relay(number) if number > 0 => Who::Relay(number - 1),
            _ => Who::Host,
        }
    }

    /// Checks every range, and that each fault can happen.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        self.settings.validate()?;
        self.conditions.validate()?;
        self.relay_settings.validate()?;
        InvalidSetting::check("the number of relays", self.relays, 0..=8)?;
        InvalidSetting::check("the number of hosts", self.pods, 0..=16)?;
        self.backbone.validate()?;
        self.input_delay.validate()?;
        InvalidSetting::check("the number of players", self.players, 0..=1024)?;
        InvalidSetting::check("the number of watchers", self.watchers, 0..=100_000)?;
        let local = 1..=limits::LOCAL_PLAYERS;
        InvalidSetting::check("the number of local players", self.local_players, local)?;
        let lengths = Duration::ZERO..=Duration::from_secs(7 * 86_400);
        InvalidSetting::check("the length of the run", self.length, lengths)?;
        if self.is_mesh() {
            InvalidSetting::check(
                "the number of players in a mesh",
                self.players,
                1..=limits::MESH_SEATS,
            )?;
            if self.relays + self.pods + self.rogues > 0 {
                return Err(InvalidSetting("a mesh has no relays and no hosts".to_owned()));
            }
            self.mesh_rules().validate()?;
        }
        let is_here = |who| {
            (who == Who::Standby && self.pods > 0)
                || self.nodes().skip(self.is_mesh().into()).any(|node| node == who)
        };
        for fault in &self.faults {
            let invalid = |why: String| Err(InvalidSetting(format!("the fault {fault} {why}")));
            if let Some(who) = fault.who.iter().find(|&&who| !is_here(who)) {
                return invalid(format!("names {who}, who is not in this run"));
            }
            if fault.kind == FaultKind::Drain && self.pods == 0 {
                return invalid("needs a cluster".to_owned());
            }
            if fault.kind.is_disk_fault() && self.pods > 0 {
                return invalid("needs a host on its own".to_owned());
            }
            if fault.kind == FaultKind::Corrupt
                && self.pods > 0
                && fault.who.iter().any(|who| who.is_server())
            {
                return invalid(
                    "would leave a standby with a journal that it cannot replay".to_owned(),
                );
            }
            if fault.start > self.length {
                return invalid(format!("starts after the run's {:?}", self.length));
            }
        }
        Ok(())
    }
}
