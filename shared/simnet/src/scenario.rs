//! What a simulation is asked to do.

use std::time::Duration;

use hushnet_sim::{AreaId, Rng};
use hushnet_sync::{
    InvalidSetting, client::InputDelay, host::AreaSettings, limits, mesh::Charter,
    relay::RelaySettings,
};

use crate::{Conditions, Fault, FaultKind, Topology, Who};

/// One event: who takes part, on what network, and what goes wrong.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// Decides everything that is random.
    pub seed: u64,
    /// How the nodes are linked.
    pub topology: Topology,
    /// In a mesh, whether watchers stand between the players instead of hanging off them.
    pub mingle: bool,
    /// In a mesh, whether peers also compare checkpoints that are not final.
    pub open_hashes: bool,
    /// The area that the game is asked for.
    pub area: AreaId,
    /// How it is run. Its seed is replaced by the scenario's.
    pub settings: AreaSettings,
    /// Clients with bots.
    pub players: usize,
    /// Bots on each of those clients.
    pub local_players: usize,
    /// Their input delay.
    pub input_delay: InputDelay,
    /// Clients without bots.
    pub watchers: usize,
    /// Relays in a chain. Watchers are spread over them, or with none use the host.
    pub relays: usize,
    /// How the host serves watchers and relays.
    pub serving: RelaySettings,
    /// Whether players also cheer and vote at random.
    pub noisy: bool,
    /// The time until faults heal and bots let go.
    pub length: Duration,
    /// Every link's quality.
    pub conditions: Conditions,
    /// What goes wrong.
    pub faults: Vec<Fault>,
}

impl Scenario {
    /// Two players and a watcher, for ten seconds, on a perfect network.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            topology: Topology::Hosted,
            mingle: false,
            open_hashes: false,
            area: AreaId::default(),
            settings: AreaSettings::default(),
            players: 2,
            local_players: 1,
            input_delay: InputDelay::default(),
            watchers: 1,
            relays: 0,
            serving: RelaySettings::default(),
            noisy: false,
            length: Duration::from_secs(10),
            conditions: Conditions::default(),
            faults: Vec::new(),
        }
    }

    /// The same with no host.
    pub fn mesh(seed: u64, topology: Topology) -> Self {
        Self { topology, input_delay: InputDelay::for_mesh(), ..Self::new(seed) }
    }

    /// A mesh of 2 to 16 drawn from the seed, with up to 30% loss, and 10 to 20 seconds of faults.
    /// Its longest path has a round trip of at most a second, and stays whole in the end.
    pub fn random_mesh(seed: u64) -> Self {
        let rng = &mut Rng::new(seed ^ 0x3e5b_77c1);
        let topology =
            [Topology::Full, Topology::Line, Topology::Ring, Topology::Star][seed as usize % 4];
        let peers = 2 + rng.below(15).min(rng.below(20)) as usize;
        let watchers = match seed % 5 {
            0 => rng.below(peers as u64) as usize,
            _ if rng.chance(1, 2) => rng.below(peers as u64 / 2 + 1) as usize,
            _ => 0,
        };
        let (mingle, hosted) = (rng.chance(1, 2), Self::random(seed));
        let hops = if mingle || watchers == 0 {
            topology.diameter(peers)
        } else {
            topology.diameter(peers - watchers)
                + 2 * (1 + (watchers / (peers - watchers)).max(1).ilog(2) as usize)
        };
        let rtt = rng.below(300.min(1000 / hops as u64));
        let mut scenario = Self {
            mingle,
            open_hashes: rng.chance(1, 4),
            players: peers - watchers,
            local_players: if peers <= 8 { hosted.local_players } else { 1 },
            watchers,
            conditions: Conditions {
                rtt: Duration::from_millis(rtt),
                jitter: Duration::from_millis(rng.below(rtt / 4 + 1)),
                loss: rng.below(31) as f64 / 100.0,
            },
            area: hosted.area,
            length: hosted.length,
            settings: AreaSettings { seats: 16, ..hosted.settings },
            ..Self::mesh(seed, topology)
        };
        for _ in 0..2 + rng.below(6) {
            let mut fault = scenario.random_fault(rng);
            if fault.kind == FaultKind::Cut {
                fault.who.extend(scenario.nodes().skip(1).filter(|_| rng.chance(1, 4)));
            }
            fault.who.retain(|&who| who != Who::Host);
            fault.who.sort();
            fault.who.dedup();
            let is_spare = topology == Topology::Full
                && (mingle || watchers == 0)
                && !fault.who.contains(&Who::Player(0));
            if fault.kind == FaultKind::Crash && !is_spare {
                fault.length.get_or_insert(Duration::from_secs(5));
            }
            scenario.faults.extend((!fault.who.is_empty()).then_some(fault));
        }
        scenario
    }

    pub(crate) fn is_mesh(&self) -> bool {
        self.topology != Topology::Hosted
    }

    pub(crate) fn charter(&self) -> Charter {
        let AreaSettings { rules, seats, seat_hold, .. } = self.settings;
        Charter { rules, seats, seat_hold, ..Charter::new(self.seed) }
    }

    /// An event drawn from the seed, with 10 to 20 seconds of faults of every kind.
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::new(seed ^ 0x5ce9_a210);
        let millis = |rng: &mut Rng, below: u64| Duration::from_millis(rng.below(below));
        let mut scenario = Self {
            area: format!("room-{}", seed % 1000)
                .parse()
                .expect("a letter and digits name an area"),
            players: 1 + rng.below(4) as usize,
            local_players: 1 + usize::from(rng.chance(1, 4)),
            watchers: rng.below(3) as usize,
            relays: rng.below(3) as usize,
            noisy: rng.chance(1, 2),
            length: Duration::from_secs(10) + millis(rng, 10_000),
            conditions: Conditions {
                rtt: millis(rng, 300),
                jitter: millis(rng, 40),
                loss: rng.below(8) as f64 / 100.0,
            },
            ..Self::new(seed)
        };
        if rng.chance(1, 3) {
            scenario.input_delay = InputDelay::fixed(rng.below(8) as u32);
        }
        let settings = &mut scenario.settings;
        settings.rules.first_tick = [0, (1 << 16) - 300, (1 << 32) - 300][rng.below(3) as usize];
        if rng.chance(1, 4) {
            settings.seats = 1 + rng.below(3) as usize;
        }
        if rng.chance(1, 3) {
            settings.seat_hold = millis(rng, 4000);
        }
        if rng.chance(1, 5) {
            settings.start_in = millis(rng, 2000);
        }
        for _ in 0..2 + rng.below(6) {
            let fault = scenario.random_fault(rng);
            scenario.faults.push(fault);
        }
        if rng.chance(1, 4) {
            let fault = scenario.random_fault(rng);
            scenario.faults.push(Fault { kind: FaultKind::Halt, who: vec![Who::Host], ..fault });
        }
        // A corruption is in no journal, so a host could not replay its way through one.
        let of_host = |fault: &Fault, kind| fault.kind == kind && fault.who.contains(&Who::Host);
        if scenario.faults.iter().any(|fault| of_host(fault, FaultKind::Crash)) {
            scenario.faults.retain(|fault| !of_host(fault, FaultKind::Corrupt));
        }
        scenario
    }

    fn random_fault(&self, rng: &mut Rng) -> Fault {
        use FaultKind::{Corrupt, Crash, Cut, Join, Mute, Pause, Skew};
        let skew = Skew(rng.range(-5000..5000));
        let kinds = [Cut, Cut, Mute, Mute, Pause, Pause, Crash, Crash, Join, Corrupt, skew];
        let kind = kinds[rng.below(kinds.len() as u64) as usize];
        let clients: Vec<_> = self.nodes().skip(1).collect();
        let mut who = vec![clients[rng.below(clients.len() as u64) as usize]];
        who.extend(rng.pick(&clients).filter(|&other| *other != who[0] && rng.chance(1, 4)));
        if kind != Join && rng.chance(1, 6) {
            who[0] = Who::Host;
        }
        // Most outages are shorter than the link timeout, some are about as long, some far longer.
        let longest = [500, 2500, 12_000][rng.below(3) as usize];
        let needed =
            kind == Crash && who.iter().any(|who| matches!(who, Who::Host | Who::Relay(_)));
        let lasts = matches!(kind, Join | Corrupt) || (!needed && rng.chance(1, 8));
        Fault {
            kind,
            who,
            start: Duration::from_millis(rng.below(self.length.as_millis() as u64)),
            length: (!lasts).then(|| Duration::from_millis(1 + rng.below(longest))),
        }
    }

    /// The host, the players, the watchers and the relays, in the order of their node numbers.
    pub fn nodes(&self) -> impl Iterator<Item = Who> + use<> {
        let players = (0..self.players).map(Who::Player);
        [Who::Host]
            .into_iter()
            .chain(players)
            .chain((0..self.watchers).map(Who::Watcher))
            .chain((0..self.relays).map(Who::Relay))
    }

    pub(crate) fn node_of(&self, who: Who) -> usize {
        match who {
            Who::Host => 0,
            Who::Player(number) => 1 + number,
            Who::Watcher(number) => 1 + self.players + number,
            Who::Relay(number) => 1 + self.players + self.watchers + number,
        }
    }

    /// The server that a node dials when no redirect says otherwise.
    pub(crate) fn entry_of(&self, who: Who) -> Who {
        match who {
            Who::Watcher(number) if self.relays > 0 => Who::Relay(number % self.relays),
            Who::Relay(number) if number > 0 => Who::Relay(number - 1),
            _ => Who::Host,
        }
    }

    /// Checks every range, and that each fault can happen.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        self.settings.validate()?;
        self.conditions.validate()?;
        self.serving.validate()?;
        InvalidSetting::check("the number of relays", self.relays, 0..=8)?;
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
            if self.relays > 0 {
                return Err(InvalidSetting("a mesh has no relays".to_owned()));
            }
            self.charter().validate()?;
        }
        let is_here = |who| self.nodes().skip(self.is_mesh().into()).any(|node| node == who);
        for fault in &self.faults {
            let invalid = |why: String| Err(InvalidSetting(format!("the fault {fault} {why}")));
            if let Some(who) = fault.who.iter().find(|&&who| !is_here(who)) {
                return invalid(format!("names {who}, who is not in this run"));
            }
            if fault.start > self.length {
                return invalid(format!("starts after the run's {:?}", self.length));
            }
        }
        Ok(())
    }
}
