//! Scenarios that are drawn from a seed.

use std::time::Duration;

use hushnet_base::Rng;
use hushnet_client::InputDelay;
use hushnet_host::area::AreaSettings;

use crate::{Conditions, Fault, FaultKind, Scenario, Topology, Who};

impl Scenario {
    /// A random scenario with a standalone host, and 10 to 20 seconds of faults of every kind.
    pub fn random(seed: u64) -> Self {
        use FaultKind::{Crash, Fill, PowerCut, Restore, Rewind, Sleep, Wipe};
        let rng = &mut Rng::new(seed ^ 0x9d15_c0de);
        let mut scenario = Self::random_clients(seed);
        scenario.add_random_features(rng);
        scenario.slow_disk = true;
        for _ in 0..rng.below(4) {
            let kinds = [Crash, PowerCut, PowerCut, Wipe, Rewind, Restore, Fill, Sleep];
            let kind = kinds[rng.below(8) as usize];
            let start = scenario.random_time(rng);
            let length = (kind != Sleep).then(|| Duration::from_millis(1 + rng.below(3000)));
            scenario.faults.push(Fault { kind, who: vec![Who::Host], start, length });
        }
        // A corruption is not written to the journal, so a host that restarts could not replay it.
        let of_host = |fault: &&Fault| fault.who.contains(&Who::Host);
        if scenario
            .faults
            .iter()
            .filter(of_host)
            .any(|fault| fault.kind.kills() || fault.kind == Sleep)
        {
            scenario.faults.retain(|fault| !(of_host(&fault) && fault.kind == FaultKind::Corrupt));
        }
        scenario
    }

    fn random_time(&self, rng: &mut Rng) -> Duration {
        Duration::from_millis(rng.below(self.length.as_millis() as u64))
    }

    /// Randomly adds more areas, a rogue client, an idle limit and operator orders.
    fn add_random_features(&mut self, rng: &mut Rng) {
        self.settings.base_interval = Duration::from_secs(1 + rng.below(8));
        self.rogues = usize::from(rng.chance(1, 3));
        if rng.chance(1, 2) {
            let room = |hundreds: u64| {
                format!("room-{}", hundreds * 100 + self.seed % 100)
                    .parse()
                    .expect("the area name is valid")
            };
            (self.other_areas, self.area) = (vec![room(8), room(9)], room(7));
            self.sleep_after = Duration::from_millis(rng.below(4000));
        }
        if rng.chance(1, 4) {
            self.settings.idle_limit = Duration::from_millis(1000 + rng.below(3000));
        }
        let delay = FaultKind::Delay(4000 + rng.below(3000) as u32);
        let orders =
            [(FaultKind::Halt, 4), (delay, 3)].into_iter().chain([(FaultKind::Command, 2); 6]);
        for (kind, odds) in orders {
            let (start, length) = (self.random_time(rng), self.random_time(rng));
            let length =
                (!kind.is_instant()).then_some(if kind == delay { length * 2 } else { length / 2 });
            self.faults.extend(rng.chance(1, odds).then(|| Fault {
                kind,
                who: vec![Who::Host],
                start,
                length,
            }));
        }
    }

    /// A random choice of clients, network conditions, and the faults that any node can have.
    fn random_clients(seed: u64) -> Self {
        let rng = &mut Rng::new(seed ^ 0x5ce9_a210);
        let millis = |rng: &mut Rng, below: u64| Duration::from_millis(rng.below(below));
        let mut scenario = Self {
            area: format!("room-{}", seed % 700).parse().expect("a letter and digits name an area"),
            players: 1 + rng.below(4) as usize,
            local_players: 1 + usize::from(rng.chance(1, 4)),
            watchers: rng.below(3) as usize,
            relays: rng.below(3) as usize,
            sends_crowd_input: rng.chance(1, 2),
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
        let must_restart =
            kind == Crash && who.iter().any(|who| matches!(who, Who::Host | Who::Relay(_)));
        let has_no_length = matches!(kind, Join | Corrupt) || (!must_restart && rng.chance(1, 8));
        Fault {
            kind,
            who,
            start: Duration::from_millis(rng.below(self.length.as_millis() as u64)),
            length: (!has_no_length).then(|| Duration::from_millis(1 + rng.below(longest))),
        }
    }

    /// A random mesh of 2 to 16 peers, with up to 30% loss, and 10 to 20 seconds of faults. Its
    /// longest path has a round trip of at most a second, and it is connected once the faults end.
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
        let watchers_between_players = rng.chance(1, 2);
        let hosted = Self::random_clients(seed);
        let hops = if watchers_between_players || watchers == 0 {
            topology.diameter(peers)
        } else {
            topology.diameter(peers - watchers)
                + 2 * (1 + (watchers / (peers - watchers)).max(1).ilog(2) as usize)
        };
        let rtt = rng.below(300.min(1000 / hops as u64));
        let mut scenario = Self {
            watchers_between_players,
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
            // A peer may stay down only if the mesh remains connected without it.
            let is_spare = topology == Topology::Full
                && (watchers_between_players || watchers == 0)
                && !fault.who.contains(&Who::Player(0));
            if fault.kind == FaultKind::Crash && !is_spare {
                fault.length.get_or_insert(Duration::from_secs(5));
            }
            scenario.faults.extend((!fault.who.is_empty()).then_some(fault));
        }
        scenario
    }

    /// A random cluster of 1 to 4 hosts, with 12 to 22 seconds of server faults. The faults come in
    /// bursts, so that one often starts while the cluster is recovering from another.
    pub fn random_cluster(seed: u64) -> Self {
        use FaultKind::{Crash, Cut, Drain, Halt, Join, Mute, Pause, Skew, Sleep};
        let rng = &mut Rng::new(seed ^ 0x7c1a_55e2);
        let hosted = Self::random_clients(seed);
        let millis = |rng: &mut Rng, below: u64| Duration::from_millis(rng.below(below));
        let mut scenario = Self {
            pods: [1, 2, 2, 3, 3, 3, 3, 4][rng.below(8) as usize],
            shards: 1 + rng.below(6) as u32,
            backbone: Conditions {
                rtt: millis(rng, 40),
                jitter: millis(rng, 5),
                loss: rng.below(3) as f64 / 100.0,
            },
            length: hosted.length + Duration::from_secs(2),
            faults: Vec::new(),
            ..hosted
        };
        scenario.add_random_features(rng);
        let mut servers: Vec<_> = scenario.nodes().filter(|who| who.is_server()).collect();
        servers.extend([Who::Host, Who::Host, Who::Host, Who::Standby, Who::Standby, Who::Standby]);
        let mut start = millis(rng, 3000);
        while start < scenario.length {
            let kinds = [
                Crash, Crash, Crash, Pause, Pause, Cut, Cut, Mute, Drain, Drain, Sleep, Halt, Join,
            ];
            let kind = rng.pick(&kinds).copied().unwrap_or(Crash);
            let kind = if rng.chance(1, 16) { Skew(rng.range(-20_000..20_000)) } else { kind };
            let mut who = Vec::from_iter(rng.pick(&servers).copied());
            who.extend(
                rng.pick(&servers).filter(|_| rng.chance(1, if kind == Cut { 2 } else { 8 })),
            );
            who.dedup();
            let longest = [500, 3000, 3000, 10_000][rng.below(4) as usize];
            let length = Some(Duration::from_millis(1) + millis(rng, longest));
            scenario.faults.push(match kind {
                Halt => Fault { kind, who: vec![Who::Host], start, length },
                Sleep => Fault { kind, who: vec![Who::Host], start, length: None },
                Join => Fault { kind, who: vec![Who::Pod(scenario.pods - 1)], start, length: None },
                _ => Fault { kind, who, start, length },
            });
            let gap = if rng.chance(1, 2) { 3500 } else { 8000 };
            start += millis(rng, gap);
        }
        scenario
    }
}
