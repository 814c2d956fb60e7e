//! The main loop, which advances virtual time and runs whichever node has something due.

mod cluster;
mod faults;
mod hosts;
mod judgement;
mod mesh;
mod orders;

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::{AreaId, Channel, ClientId, Error, Moment, NetAction, NetEvent, Rng};
use hushnet_client::{ClientSettings, CommandId, FeedChoice, Status, hosted::Route};
use hushnet_protocol::{AreaJournal, StorageWrite};
use hushnet_sim::{FactOf, Tools, World};

use crate::{
    Client, Host, MeshPeer, Report, Scenario, Who,
    client::Controller,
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
    server_links::Environment,
};

/// The shortest wait for a timer, because real timers also have a limited resolution.
const TIMER_STEP: Duration = Duration::from_micros(250);
/// One time in this many, a client's actors handle their inputs late, by up to [`ACTOR_LAG`].
const LAG_ODDS: u64 = 16;
/// The longest such delay, in microseconds.
const ACTOR_LAG: u64 = 3000;
/// How many arrivals a frozen node buffers before it drops datagrams.
const SOCKET_BUFFER: usize = 256;

/// Something that is scheduled for a set time.
enum Step {
    /// This node's state machines are due to run.
    Wake(usize),
    /// This node's game loop is due to run.
    Frame(usize),
    FaultStarts(usize),
    FaultEnds(usize),
    ClusterCall(Box<ClusterCall>),
    /// The disk completes the job with this number.
    Disk(u64),
    /// The disk is copied, for the fault with this index.
    Backup(usize),
    /// The operator sends any orders that are due.
    Operate,
    /// The operator ends all pauses and delays, which a restored backup may have brought back.
    Restore,
}

/// The start or end of a client's work. An observer can use these to time the client.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// The client's state machines or its game loop begin to run.
    Starts,
    /// The client's state machines are idle again.
    Ends,
    /// The client's game loop has finished a frame.
    FrameEnds,
}

type Observer = Box<dyn FnMut(Work)>;

/// One simulated machine. At most one of the processes, from `client` to `directory`, is present.
struct Node<G: Tools> {
    who: Who,
    identity: ClientId,
    clock: LocalClock,
    client: Option<Client<G>>,
    peer: Option<MeshPeer<G>>,
    relay: Option<Relay>,
    server: Option<Server>,
    rogue: Option<Rogue>,
    directory: Option<Directory>,
    /// For a server, when its last fault ended, or `Duration::MAX` during a fault.
    faulty_until: Duration,
    wake_at: Option<Duration>,
    /// What has arrived while the node is frozen.
    buffered: Vec<Arrival>,
    /// Whether no fault names this node.
    bystander: bool,
    observer: Option<Observer>,
}

/// Runs `work`, and reports its start and end to the observer, if there is one.
fn observed<T>(observer: &mut Option<Observer>, end: Work, work: impl FnOnce() -> T) -> T {
    let Some(observer) = observer else { return work() };
    observer(Work::Starts);
    let outcome = work();
    observer(end);
    outcome
}

/// A run in progress. Tests advance it, inspect or alter its nodes, and then
/// [`finish`](Self::finish) it.
pub struct Simulation<G: Tools> {
    scenario: Scenario,
    now: Duration,
    rng: Rng,
    steps: Schedule<Step>,
    network: Network,
    nodes: Vec<Node<G>>,
    /// The disk of a standalone host.
    disk: Disk,
    /// The number of the last request to storage or the Leases.
    last_job: u64,
    cluster: Option<Cluster>,
    /// The nodes that each fault was applied to, by the fault's index.
    affected_nodes: Vec<Vec<usize>>,
    judges: Judges<G>,
    operator: Operator,
    /// Whether a [`Step::Operate`] is scheduled.
    is_operating: bool,
    /// The most recent bot command, which a `Command` fault sends as an operator's.
    sample_command: Option<G::Command>,
    archive: Archive<G>,
    /// The intent that all players hold once the bots have stopped, or `None` until then.
    final_intent: Option<G::Input>,
    /// Until this time, stalls are blamed on a server's fault and are not counted.
    servers_faulty_until: Duration,
    failure: Option<Error>,
}

/// Runs a scenario to its end, and judges it.
pub fn simulate<G: Tools>(scenario: Scenario) -> Result<Report, Error> {
    Simulation::<G>::new(scenario)?.finish(G::Input::default())
}

impl<G: Tools> Simulation<G> {
    /// Creates a simulation at time zero.
    pub fn new(scenario: Scenario) -> Result<Self, Error> {
        Self::with(scenario, None)
    }

    /// Creates a simulation whose host starts from a stored journal.
    pub fn resume(scenario: Scenario, saved: AreaJournal) -> Result<Self, Error> {
        Self::with(scenario, Some(saved))
    }

    fn with(mut scenario: Scenario, saved: Option<AreaJournal>) -> Result<Self, Error> {
        scenario.validate()?;
        scenario.settings.seed = scenario.seed;
        let world = scenario.settings.new_area(&scenario.area, &scenario.setup).world::<G>()?;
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
                faulty_until: Duration::ZERO,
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
            affected_nodes: vec![Vec::new(); scenario.faults.len()],
            disk,
            last_job: 0,
            judges: Judges::new(&scenario, world),
            operator: Operator::default(),
            is_operating: false,
            sample_command: None,
            archive: Archive::<G>::new(),
            final_intent: None,
            servers_faulty_until: Duration::ZERO,
            failure: None,
            rng,
            scenario,
        };
        if simulation.cluster.is_some() {
            let first = simulation.scenario.node_of(Who::Pod(0));
            let seed = simulation.rng.bits();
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

    /// The scenario's area on its host. Panics if the area is not running.
    pub fn host(&self) -> Host<'_, G> {
        self.host_of(&self.scenario.area).expect("the area runs")
    }

    /// An area on its newest host, if the area is running.
    pub fn host_of(&self, area: &AreaId) -> Option<Host<'_, G>> {
        let servers = self.nodes.iter().filter_map(|node| node.server.as_ref());
        let hosts = servers.filter_map(|server| {
            Some(Host {
                server,
                area: server.area(area)?,
                disk: &self.disk,
                game: std::marker::PhantomData,
            })
        });
        hosts.max_by_key(|host| host.area.author.epoch)
    }

    /// The state of the scenario's area according to the plain replay of all released runs.
    pub fn final_state(&self) -> &World<G> {
        &self.judges.areas[&self.scenario.area].oracle.world
    }

    /// Completes the pending disk writes, and returns how many operator commands a standalone host
    /// has stored for the scenario's area.
    pub fn stored_commands(&mut self) -> usize {
        let jobs: Vec<_> = self.disk.jobs.keys().copied().collect();
        for job in jobs {
            self.finish_disk_job(job);
        }
        self.disk
            .folder
            .load(&self.scenario.area)
            .map_or(0, |loaded| loaded.controls.commands.len())
    }

    /// What the judges have counted so far.
    pub fn report(&self) -> &Report {
        &self.judges.report
    }

    /// Gives `device` the identity of `with`, as one user's second device. Call this before
    /// `device` joins.
    pub fn share_identity(&mut self, device: Who, with: Who) {
        let identity = self.nodes[self.scenario.node_of(with)].identity;
        self.nodes[self.scenario.node_of(device)].identity = identity;
    }

    /// Makes the disk ignore syncs, so that the next power cut undoes all later writes.
    pub fn ignore_syncs(&mut self) {
        self.disk.last_synced = Some(self.disk.files.backup());
    }

    fn oracle(&mut self) -> &mut Oracle<G> {
        &mut self.judges.of(&self.scenario.area).oracle
    }

    /// A client. Panics if the client is not running.
    pub fn client(&mut self, who: Who) -> &mut Client<G> {
        self.nodes[self.scenario.node_of(who)].client.as_mut().expect("the client is up")
    }

    /// The sealed facts, with their ticks. Recording starts at the first call.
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
                &mut self.judges.of(&self.scenario.area).oracle.command_judge,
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

    /// Sends raw bytes on a client's newest link of a route, bypassing the client's state machines.
    pub fn inject(&mut self, who: Who, route: Route, channel: Channel, bytes: Bytes) {
        let client = self.client(who);
        let link = if route == Route::Host { client.host_link } else { client.feed_link };
        let action = NetAction::Send(link.expect("the client has dialled"), channel, bytes);
        self.network.act(self.now, self.scenario.node_of(who), action);
    }

    /// Installs a hook that sees each message with its sender, and can rewrite the message.
    pub fn tamper(&mut self, mut tamperer: impl FnMut(Who, Bytes) -> Bytes + 'static) {
        let nodes: Vec<_> = self.scenario.nodes().collect();
        self.network.tamperer = Some(Box::new(move |node, bytes| tamperer(nodes[node], bytes)));
    }

    /// Installs a hook that is called whenever a client starts or ends some work.
    pub fn observe(&mut self, who: Who, observer: impl FnMut(Work) + 'static) {
        self.nodes[self.scenario.node_of(who)].observer = Some(Box::new(observer));
    }

    /// Runs the simulation up to a time. Stops early with an error if a client or an area fails,
    /// such as when the game panics.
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
                    Step::Restore => self.end_pauses_and_delays(),
                }
            }
            while let Some((node, arrival)) = self.network.arrivals.pop_front() {
                self.handle_arrival(node, arrival);
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Starts a fresh process on a node, unless a fault keeps the node down.
    fn start(&mut self, index: usize) {
        let is_unused = index == HOST && (self.scenario.is_mesh() || self.cluster.is_some());
        if self.network.connectivity[index].absences > 0 || is_unused {
            return;
        }
        let node = &mut self.nodes[index];
        let scenario = &self.scenario;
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
            feed: match (scenario.reads_segments, index % 2) {
                (false, _) => FeedChoice::Link,
                (true, 0) => FeedChoice::Segments,
                (true, _) => FeedChoice::PreferSegments,
            },
            ..ClientSettings::new(scenario.area.clone(), node.identity, self.rng.bits())
        };
        let controller = |_| match &self.final_intent {
            None if plays => Controller::Bot(G::bot(self.rng.bits())),
            final_intent => Controller::Held(final_intent.clone().filter(|_| plays)),
        };
        let controllers = (0..settings.local_players).map(controller).collect();
        if scenario.is_mesh() {
            self.start_peer(index, settings, controllers);
        } else {
            let origins = (0..scenario.relays).map(|number| Who::Relay(number).to_string());
            node.client = Some(Client::new(index, settings, controllers, origins.collect()));
        }
        self.settle(index);
    }

    fn handle_arrival(&mut self, index: usize, arrival: Arrival) {
        let node = &mut self.nodes[index];
        if self.network.connectivity[index].pauses > 0 {
            let may_be_lost =
                matches!(arrival, Arrival::Event(_, NetEvent::Received(Channel::Datagram, _)));
            if !may_be_lost || node.buffered.len() < SOCKET_BUFFER {
                node.buffered.push(arrival);
            }
        } else if let Some(client) = &mut node.client {
            client.handle_arrival(self.now, arrival, &mut self.network);
            self.settle_soon(index);
        } else if let Some(peer) = &mut node.peer {
            peer.handle_arrival(arrival);
            self.settle_soon(index);
        } else if let Some(relay) = &mut node.relay {
            relay.handle_arrival(self.now, arrival, &mut self.network);
            self.settle(index);
        } else if let Some(server) = &mut node.server {
            server.handle_arrival(
                (self.now, node.clock.read(self.now)),
                arrival,
                &mut self.network,
            );
            self.settle(index);
        } else if let Some(directory) = &mut node.directory {
            directory.handle_arrival(
                (self.now, node.clock.read(self.now)),
                arrival,
                &mut self.network,
            );
        } else if let Some(rogue) = &mut node.rogue {
            rogue.handle_arrival(self.now, arrival, &mut self.network);
        }
    }

    fn frame(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let now = node.clock.read(self.now);
        if !node.who.is_server() {
            let next = node.clock.when(now + self.scenario.settings.rules.period());
            self.steps.add(next, Step::Frame(index));
        }
        let frozen = self.network.connectivity[index].pauses > 0;
        if let Some(mut rogue) = node.rogue.take_if(|_| self.final_intent.is_some()) {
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
        let at_play = self.scenario.sends_crowd_input
            && self.final_intent.is_none()
            && matches!(node.who, Who::Player(_));
        if at_play && self.rng.chance(1, 30) {
            client.send_crowd_input(now, &mut self.rng);
        }
        let status = client.frame().map(|frame| frame.status());
        let stalled = matches!(status, Some(Status::Stalled | Status::Reconnecting));
        let blameless = node.bystander && self.now >= self.servers_faulty_until;
        self.judges.report.bystander_stalled_ticks += u64::from(stalled && blameless);
        if status == Some(Status::Playing) {
            let delay = client.session().stats().input_delay;
            self.judges.report.input_delay_max = self.judges.report.input_delay_max.max(delay);
        }
        self.settle_soon(index);
    }

    /// Runs a client's state machines, usually at once but sometimes after a random lag.
    fn settle_soon(&mut self, index: usize) {
        if self.rng.chance(1, LAG_ODDS) {
            let lag = Duration::from_micros(self.rng.below(ACTOR_LAG));
            self.wake(index, self.now + lag);
        } else {
            self.settle(index);
        }
    }

    /// Runs a node's state machines until all are idle, and schedules the node's next wake-up.
    fn settle(&mut self, index: usize) {
        if self.network.connectivity[index].pauses > 0 {
            return;
        }
        let node = &mut self.nodes[index];
        let now = node.clock.read(self.now);
        let order = self.rng.bits();
        let env =
            &mut Environment { time: self.now, net: &mut self.network, judges: &mut self.judges };
        let due: Option<Moment> = match node {
            Node { client: Some(client), observer, .. } => {
                observed(observer, Work::Ends, || client.settle(now, order, env))
            }
            Node { peer: Some(peer), .. } => peer.settle((self.now, now), order, env.net),
            Node { relay: Some(relay), .. } => relay.settle(now, order, env),
            Node { server: Some(server), .. } => server.settle(now, order, env),
            _ => None,
        };
        self.dispatch_host_outputs(index);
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
