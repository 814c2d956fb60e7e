//! The loop that moves time, and hands each node what is due.

mod cluster;
mod faults;
mod hosts;
mod judgement;
mod mesh;
mod orders;

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::{AreaId, Channel, ClientId, Error, ErrorKind, Moment, NetAction, NetEvent, Rng};
use hushnet_client::{ClientSettings, CommandId, Status, hosted::Route};
use hushnet_protocol::{AreaJournal, StorageWrite};
use hushnet_sim::{FactOf, Tools, World};

use crate::{
    Client, Host, MeshPeer, Report, Scenario, Who,
    client::Pilot,
    cluster::{Cluster, ClusterCall},
    directory::Directory,
    disk::Disk,
    host::Server,
    judges::{Archive, Judges, Oracle},
    network::{Arrival, HOST, Network},
    operator::Operator,
    relay::Relay,
    rogue::Rogue,
    schedule::{LocalClock, Schedule},
    server_links::Outside,
};

/// Timers fire no sooner than this, as real ones do.
const TIMER_STEP: Duration = Duration::from_micros(250);
/// One time in this many, a client's actors get to their mail late, by up to [`ACTOR_LAG`].
const LAG_ODDS: u64 = 16;
const ACTOR_LAG: u64 = 3000;
/// Datagrams that a frozen node's socket holds.
const SOCKET_BUFFER: usize = 256;

enum Step {
    Wake(usize),
    Frame(usize),
    FaultStarts(usize),
    FaultEnds(usize),
    ClusterCall(Box<ClusterCall>),
    /// The disk does the job with this number.
    Disk(u64),
    /// The disk is copied, for the fault with this index.
    Backup(usize),
    Operate,
    /// The operator takes back all pauses and delays.
    Restore,
}

/// What an observer is told of a client, so that it can time it.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Its parts or its game loop begin to run.
    Starts,
    /// Its parts are idle again.
    Ends,
    /// Its game loop has had its frame.
    FrameEnds,
}

type Observer = Box<dyn FnMut(Work)>;

struct Node<G: Tools> {
    who: Who,
    identity: ClientId,
    clock: LocalClock,
    client: Option<Client<G>>,
    peer: Option<MeshPeer<G>>,
    relay: Option<Relay>,
    server: Option<Server<G>>,
    rogue: Option<Rogue>,
    directory: Option<Directory>,
    /// The end of its last fault.
    troubled_until: Duration,
    wake_at: Option<Duration>,
    /// What arrived while it was frozen.
    buffered: Vec<Arrival>,
    /// Whether no fault names it.
    bystander: bool,
    observer: Option<Observer>,
}

/// Has an observer, if there is one, see some work.
fn observed<T>(observer: &mut Option<Observer>, end: Work, work: impl FnOnce() -> T) -> T {
    let Some(observer) = observer else { return work() };
    observer(Work::Starts);
    let outcome = work();
    observer(end);
    outcome
}

/// An event in progress. Tests step it, reach into it, and then [`finish`](Self::finish) it.
pub struct Simulation<G: Tools> {
    scenario: Scenario,
    now: Duration,
    rng: Rng,
    steps: Schedule<Step>,
    network: Network,
    nodes: Vec<Node<G>>,
    /// That of a host on its own.
    disk: Disk,
    /// The number of the last request to storage or the Leases.
    last_job: u64,
    cluster: Option<Cluster>,
    /// The nodes that each fault has struck.
    struck: Vec<Vec<usize>>,
    judges: Judges<G>,
    operator: Operator,
    /// Whether the operator's next turn is planned.
    is_operating: bool,
    /// The command that a bot has last issued.
    sample_command: Option<G::Command>,
    archive: Archive<G>,
    /// The intent that all players hold once the bots have let go.
    rest: Option<G::Input>,
    /// Stalls are a server's doing until then.
    host_troubled_until: Duration,
    failure: Option<Error>,
}

/// Runs a scenario to its end, and judges it.
pub fn simulate<G: Tools>(scenario: Scenario) -> Result<Report, Error> {
    Simulation::<G>::new(scenario)?.finish(G::Input::default())
}

impl<G: Tools> Simulation<G> {
    /// An event at time zero.
    pub fn new(scenario: Scenario) -> Result<Self, Error> {
        Self::with(scenario, None)
    }

    /// An event whose host starts from a journal.
    pub fn resume(scenario: Scenario, saved: AreaJournal) -> Result<Self, Error> {
        Self::with(scenario, Some(saved))
    }

    fn with(mut scenario: Scenario, saved: Option<AreaJournal>) -> Result<Self, Error> {
        scenario.validate()?;
        scenario.settings.seed = scenario.seed;
        let world = scenario.settings.new_area(&scenario.area).world::<G>().ok_or_else(|| {
            Error::new(ErrorKind::NoSuchArea, format!("the game has no area {}", scenario.area))
        })?;
        let disk = Disk::new(!scenario.faults.is_empty());
        if let Some(journal) = saved {
            disk.folder.write(&scenario.area, &StorageWrite::Begin { journal, finished: None })?;
        }
        let mut rng = Rng::new(scenario.seed);
        let node = |who| {
            let mut key_hash = [0; 32];
            key_hash[..8].copy_from_slice(&rng.bits().to_be_bytes());
            Node {
                who,
                identity: ClientId::from_key_hash(&key_hash),
                clock: LocalClock::new(Duration::from_micros(rng.below(1 << 30))),
                client: None,
                peer: None,
                relay: None,
                server: None,
                rogue: None,
                directory: None,
                troubled_until: Duration::ZERO,
                wake_at: None,
                buffered: Vec::new(),
                observer: None,
                bystander: scenario.faults.iter().all(|fault| !fault.who.contains(&who)),
            }
        };
        let nodes: Vec<_> = scenario.nodes().map(node).collect();
        let name = |who: Who| (who.to_string(), scenario.node_of(scenario.entry_of(who)));
        let mut simulation = Self {
            now: Duration::ZERO,
            steps: Schedule::new(),
            network: Network::new(
                scenario.nodes().map(name).collect(),
                scenario.conditions,
                rng.bits(),
            ),
            nodes,
            cluster: (scenario.pods > 0).then(Cluster::default),
            struck: vec![Vec::new(); scenario.faults.len()],
            disk,
            last_job: 0,
            judges: Judges::new(&scenario, world),
            operator: Operator::default(),
            is_operating: false,
            sample_command: None,
            archive: Archive::<G>::new(),
            rest: None,
            host_troubled_until: Duration::ZERO,

            failure: None,
            rng,
            scenario,
        };
        if simulation.cluster.is_some() {
            let (first, seed) = (simulation.scenario.node_of(Who::Pod(0)), simulation.rng.bits());
            simulation.network.set_backbone(first, simulation.scenario.backbone, seed);
            simulation.start_reports();
        }
        simulation.schedule_faults();
        for node in 0..simulation.nodes.len() {
            simulation.start(node);
            let period = simulation.scenario.settings.rules.period().as_micros() as u64;
            let phase = Duration::from_micros(simulation.rng.below(period));
            simulation.steps.add(phase, Step::Frame(node));
        }
        Ok(simulation)
    }

    /// The time since the start.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// The scenario's area on its host. Panics while it does not run.
    pub fn host(&self) -> Host<'_, G> {
        self.host_of(&self.scenario.area).expect("the area runs")
    }

    /// An area on its newest host, if it runs.
    pub fn host_of(&self, area: &AreaId) -> Option<Host<'_, G>> {
        let servers = self.nodes.iter().filter_map(|node| node.server.as_ref());
        let hosts = servers
            .filter_map(|server| Some(Host { server, area: server.area(area)?, disk: &self.disk }));
        hosts.max_by_key(|host| host.area.author.epoch)
    }

    /// The state of the scenario's area that a plain replay of all released seals leads to.
    pub fn final_state(&self) -> &World<G> {
        &self.judges.areas[&self.scenario.area].oracle.world
    }

    /// How many operators' commands a host on its own has stored for the scenario's area, once
    /// the writes that are under way are done.
    pub fn stored_commands(&mut self) -> usize {
        let jobs: Vec<_> = self.disk.jobs.keys().copied().collect();
        jobs.into_iter().for_each(|job| self.finish_disk_job(job));
        self.disk
            .folder
            .load(&self.scenario.area)
            .map_or(0, |loaded| loaded.controls.commands.len())
    }

    /// What the judges have counted so far.
    pub fn report(&self) -> &Report {
        &self.judges.report
    }

    /// Makes a client that has yet to join a second device of another.
    pub fn share_identity(&mut self, device: Who, with: Who) {
        let identity = self.nodes[self.scenario.node_of(with)].identity;
        self.nodes[self.scenario.node_of(device)].identity = identity;
    }

    /// Injects a fault: the disk only pretends to sync, so the next power cut undoes all later writes.
    pub fn ignore_syncs(&mut self) {
        self.disk.last_synced = Some(self.disk.files.backup());
    }

    fn oracle(&mut self) -> &mut Oracle<G> {
        &mut self.judges.of(&self.scenario.area).oracle
    }

    /// A client. Panics while it is absent.
    pub fn client(&mut self, who: Who) -> &mut Client<G> {
        self.nodes[self.scenario.node_of(who)].client.as_mut().expect("the client is up")
    }

    /// The facts that were sealed since the first call of this, with their ticks.
    pub fn history(&mut self) -> &[(u64, FactOf<G>)] {
        self.oracle().history.get_or_insert_default()
    }

    /// Issues a command as a client's game loop would.
    pub fn command(&mut self, who: Who, command: G::Command) -> Result<CommandId, Error> {
        let index = self.scenario.node_of(who);
        let now = self.nodes[index].clock.read(self.now);
        let result = match &mut self.nodes[index] {
            Node { peer: Some(peer), .. } => peer.command(
                now,
                0,
                command,
                &mut self.judges.of(&self.scenario.area).oracle.ledger,
            ),
            Node { client: Some(client), .. } => client.command(now, 0, command, &mut self.judges),
            _ => panic!("{who} is not up"),
        };
        self.settle(index);
        result
    }

    /// Votes as a client's game loop would.
    pub fn vote(&mut self, who: Who, poll: u64, choice: u8) -> Result<(), Error> {
        let index = self.scenario.node_of(who);
        let now = self.nodes[index].clock.read(self.now);
        let result = self.client(who).session().vote(now, poll, choice);
        self.settle(index);
        result
    }

    /// Sends bytes on a client's newest link of a route, behind the back of its parts.
    pub fn inject(&mut self, who: Who, route: Route, channel: Channel, bytes: Bytes) {
        let client = self.client(who);
        let link = if route == Route::Host { client.host_link } else { client.feed_link };
        let action = NetAction::Send(link.expect("the client has dialled"), channel, bytes);
        self.network.act(self.now, self.scenario.node_of(who), action);
    }

    /// From now on, `tamperer` is shown each message with its sender, and can rewrite it.
    pub fn tamper(&mut self, mut tamperer: impl FnMut(Who, Bytes) -> Bytes + 'static) {
        let nodes: Vec<_> = self.scenario.nodes().collect();
        self.network.tamperer = Some(Box::new(move |node, bytes| tamperer(nodes[node], bytes)));
    }

    /// From now on, `observer` is told when a client works.
    pub fn observe(&mut self, who: Who, observer: impl FnMut(Work) + 'static) {
        self.nodes[self.scenario.node_of(who)].observer = Some(Box::new(observer));
    }

    /// Runs everything that happens up to a time. A game's panic ends the run.
    pub fn run_until(&mut self, end: Duration) -> Result<(), Error> {
        while self.failure.is_none() {
            let step_at = self.steps.next_at().unwrap_or(Duration::MAX);
            let packet_at = self.network.next_at().unwrap_or(Duration::MAX);
            if step_at.min(packet_at) > end {
                self.now = self.now.max(end);
                break;
            }
            self.now = step_at.min(packet_at);
            if packet_at < step_at {
                self.network.step(self.now);
            } else {
                match self.steps.pop().expect("a step is due") {
                    Step::Wake(node) if self.nodes[node].wake_at == Some(self.now) => {
                        self.nodes[node].wake_at = None;
                        self.settle(node);
                    }
                    Step::Wake(_) => {}
                    Step::Frame(node) => self.frame(node),
                    Step::FaultStarts(fault) => self.start_fault(fault),
                    Step::FaultEnds(fault) => self.end_fault(fault),
                    Step::ClusterCall(cluster_call) => self.run_cluster_call(*cluster_call),
                    Step::Disk(job) => self.finish_disk_job(job),
                    Step::Backup(fault) => {
                        drop(self.disk.backups.insert(fault, self.disk.files.backup()))
                    }
                    Step::Operate => self.operate(),
                    Step::Restore => self.take_back_orders(),
                }
            }
            while let Some((node, arrival)) = self.network.arrivals.pop_front() {
                self.arrive(node, arrival);
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Starts a node with no memory, unless a fault keeps it away.
    fn start(&mut self, index: usize) {
        let is_unused = index == HOST && (self.scenario.is_mesh() || self.cluster.is_some());
        if self.network.reach[index].absences > 0 || is_unused {
            return;
        }
        let (node, scenario) = (&mut self.nodes[index], &self.scenario);
        if !matches!(node.who, Who::Player(_) | Who::Watcher(_)) {
            let seed = self.rng.bits();
            match node.who {
                Who::Host | Who::Pod(_) => self.start_server(index, seed),
                Who::Relay(_) => node.relay = Some(Relay::new(index, scenario, node.who, seed)),
                Who::Directory => node.directory = Some(Directory::new(index)),
                Who::Rogue(_) => {
                    node.rogue = Some(Rogue::new(
                        (index, node.identity),
                        G::ID,
                        scenario.area.clone(),
                        seed,
                    ));
                }
                _ => {}
            }
            return self.settle(index);
        }
        let plays = matches!(node.who, Who::Player(_));
        let settings = ClientSettings {
            name: node.who.to_string(),
            local_players: if plays { scenario.local_players } else { 1 },
            input_delay: scenario.input_delay,
            keeps_evidence: true,
            ..ClientSettings::new(scenario.area.clone(), node.identity, self.rng.bits())
        };
        let pilot = |_| match &self.rest {
            None if plays => Pilot::Bot(G::bot(self.rng.bits())),
            rest => Pilot::Held(rest.clone().filter(|_| plays)),
        };
        let pilots = (0..settings.local_players).map(pilot).collect();
        if scenario.is_mesh() {
            self.start_peer(index, settings, pilots);
        } else {
            node.client = Some(Client::new(index, settings, pilots));
        }
        self.settle(index);
    }

    fn arrive(&mut self, index: usize, arrival: Arrival) {
        let node = &mut self.nodes[index];
        if self.network.reach[index].pauses > 0 {
            let may_be_lost =
                matches!(arrival, Arrival::Event(_, NetEvent::Received(Channel::Datagram, _)));
            if !may_be_lost || node.buffered.len() < SOCKET_BUFFER {
                node.buffered.push(arrival);
            }
        } else if let Some(client) = &mut node.client {
            client.arrive(arrival);
            self.settle_soon(index);
        } else if let Some(peer) = &mut node.peer {
            peer.arrive(arrival);
            self.settle_soon(index);
        } else if let Some(relay) = &mut node.relay {
            relay.arrive(self.now, arrival, &mut self.network);
            self.settle(index);
        } else if let Some(server) = &mut node.server {
            server.arrive((self.now, node.clock.read(self.now)), arrival, &mut self.network);
            self.settle(index);
        } else if let Some(directory) = &mut node.directory {
            directory.arrive((self.now, node.clock.read(self.now)), arrival, &mut self.network);
        } else if let Some(rogue) = &mut node.rogue {
            rogue.arrive(self.now, arrival, &mut self.network);
        }
    }

    fn frame(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let now = node.clock.read(self.now);
        if !node.who.is_server() {
            let next = node.clock.when(now + self.scenario.settings.rules.period());
            self.steps.add(next, Step::Frame(index));
        }
        let frozen = self.network.reach[index].pauses > 0;
        if let Some(mut rogue) = node.rogue.take_if(|_| self.rest.is_some()) {
            rogue.quit(self.now, &mut self.network);
        } else if let Some(rogue) = &mut node.rogue {
            rogue.act(self.now, &mut self.network);
        }
        if node.peer.is_some() && !frozen {
            return self.frame_peer(index, now);
        }
        let Some(client) = node.client.as_mut().filter(|_| !frozen) else { return };
        let run =
            || client.run_frame((self.now, now), &self.scenario.settings.rules, &mut self.judges);
        match observed(&mut node.observer, Work::FrameEnds, run) {
            Ok(command) => self.sample_command = command.or(self.sample_command.take()),
            Err(error) => {
                self.failure = Some(Error::new(error.kind(), format!("{}: {error}", node.who)))
            }
        }
        let at_play =
            self.scenario.noisy && self.rest.is_none() && matches!(node.who, Who::Player(_));
        if at_play && self.rng.chance(1, 30) {
            client.make_noise(now, &mut self.rng);
        }
        let status = client.frame().map(|frame| frame.status());
        let stalled = matches!(status, Some(Status::Stalled | Status::Reconnecting));
        let blameless = node.bystander && self.now >= self.host_troubled_until;
        self.judges.report.bystander_stalled_ticks += u64::from(stalled && blameless);
        if status == Some(Status::Playing) {
            let delay = client.session().stats().input_delay;
            self.judges.report.input_delay_max = self.judges.report.input_delay_max.max(delay);
        }
        self.settle_soon(index);
    }

    fn settle_soon(&mut self, index: usize) {
        if self.rng.chance(1, LAG_ODDS) {
            let lag = Duration::from_micros(self.rng.below(ACTOR_LAG));
            self.wake(index, self.now + lag);
        } else {
            self.settle(index);
        }
    }

    fn settle(&mut self, index: usize) {
        if self.network.reach[index].pauses > 0 {
            return;
        }
        let node = &mut self.nodes[index];
        let (now, order) = (node.clock.read(self.now), self.rng.bits());
        let outside =
            &mut Outside { time: self.now, net: &mut self.network, judges: &mut self.judges };
        let due: Option<Moment> = match node {
            Node { client: Some(client), observer, .. } => {
                observed(observer, Work::Ends, || client.settle(now, order, outside))
            }
            Node { peer: Some(peer), .. } => peer.settle((self.now, now), order, outside.net),
            Node { relay: Some(relay), .. } => relay.settle(now, order, outside),
            Node { server: Some(server), .. } => server.settle(now, order, outside),
            _ => None,
        };
        self.run_errands(index);
        if let Some(due) = due.map(|due| self.nodes[index].clock.when(due)) {
            self.wake(index, due.max(self.now + TIMER_STEP));
        }
        self.read_history_events(index);
    }

    fn wake(&mut self, index: usize, at: Duration) {
        let wake_at = &mut self.nodes[index].wake_at;
        if wake_at.is_none_or(|planned| at < planned) {
            *wake_at = Some(at);
            self.steps.add(at, Step::Wake(index));
        }
    }
}
