//! A simulated server that hosts areas, either standalone or as one host of a cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hushnet_base::{
    AreaId, CloseReason, Error, ErrorKind, IoRequest, LinkId, Moment, StateMachine, earliest,
    inline::{InlineActor, run_until_idle},
};
use hushnet_host::{
    CallId,
    area::{
        AreaEvent, AreaOutput, AreaSettings, LinkRole, PlayerLinks, SequencerCounts, SequencerInput,
    },
    cluster::{Assignment, CoordinatorInput, CoordinatorSettings, MemoryLeases},
    game::{hosted, world_of},
    relay::{Audience, Fanout},
    server::{self, HostInput, HostOutput, HostSettings, Launch},
};
use hushnet_proto::{CloseCode, EventKind, Load, Pod};
use hushnet_protocol::AreaJournal;
use hushnet_sim::{Game, World, hash_bytes};

use crate::{
    Scenario, Who,
    area::Area,
    disk::Disk,
    network::{Arrival, Network},
    server_links::{Environment, LinkEvent, Owner, ServerLinks},
};

/// The owner of the coordinator's links. Areas are numbered from 1.
const COORDINATOR: Owner = 0;

/// One host process. A host that restarts after a crash is a new `Server`.
pub(crate) struct Server {
    /// A random id that tells this process from others that have run on the same node.
    pub process_id: u64,
    pub host: InlineActor<server::Host>,
    pub areas: BTreeMap<Owner, Area>,
    last_owner: Owner,
    pub links: ServerLinks,
    audience: Arc<Audience>,
    /// The in-memory Leases of a standalone host. A cluster's hosts have none of their own.
    leases: Option<MemoryLeases>,
    /// The outputs that the simulation must pass on to the Leases, storage, the directory or the
    /// operator.
    pub pending_outputs: Vec<HostOutput>,
    pub failure: Option<Error>,
}

/// The values that are fixed when a host process starts.
pub(crate) struct ServerStart {
    pub process_id: u64,
    /// The Unix time at which the node's clock reads zero.
    pub origin: Duration,
    /// The Unix time at which the first tick is scheduled.
    pub first_tick_at: Duration,
}

impl Server {
    pub fn new<G: Game>(node: usize, who: Who, scenario: &Scenario, start: ServerStart) -> Self {
        let ServerStart { process_id, origin, first_tick_at } = start;
        let address = who.to_string();
        let is_standalone = who == Who::Host;
        let pod = Pod {
            id: format!("{who}-{process_id:x}"),
            address: address.clone(),
            internal: address.clone(),
        };
        let host = server::Host::new(HostSettings {
            coordinator: CoordinatorSettings {
                game: G::ID,
                pod,
                shards: if is_standalone { 1 } else { scenario.shards },
                fixed_shard: is_standalone.then_some(0),
                origin,
                broadcast_delay: scenario.relay_settings.broadcast_delay,
            },
            area: AreaSettings {
                address: if is_standalone { String::new() } else { address },
                start_in: first_tick_at.saturating_sub(origin),
                ..scenario.settings.clone()
            },
            // The host XORs each area's name into this seed. Doing the same here cancels that, so
            // the scenario's area gets exactly the scenario's seed.
            seed: Some(scenario.seed ^ hash_bytes(scenario.area.as_str().as_bytes())),
            entropy: process_id,
            kept_awake: vec![scenario.area.clone()],
            setup: scenario.setup.clone(),
            max_areas: scenario.max_areas,
            sleep_after: scenario.sleep_after,
            stored_areas: 0,
            directory: None,
        });
        Self {
            process_id,
            host: InlineActor::new(host),
            areas: BTreeMap::new(),
            last_owner: COORDINATOR,
            links: ServerLinks::new(node, scenario.rights.clone()),
            audience: Arc::new(Audience::new(scenario.relay_settings)),
            leases: is_standalone.then(MemoryLeases::default),
            pending_outputs: Vec::new(),
            failure: None,
        }
    }

    pub fn load(&self) -> Load {
        let hosted = self.host.machine.cluster_status().hosted.into_iter();
        Load {
            shards: hosted.map(|(shard, (epoch, _))| (shard, epoch)).collect(),
            ..Load::default()
        }
    }

    pub fn area(&self, id: &AreaId) -> Option<&Area> {
        self.areas.values().find(|area| area.assignment.area == *id)
    }

    fn find(&mut self, assignment: &Assignment) -> Option<(Owner, &mut Area)> {
        self.areas
            .iter_mut()
            .find(|(_, area)| area.assignment == *assignment)
            .map(|(&owner, area)| (owner, area))
    }

    pub fn shut_down(&mut self, time: Duration, net: &mut Network) {
        let close_reason = CloseReason::new(CloseCode::ShuttingDown, "the server is shutting down");
        self.links.clear(time, None, &close_reason, net);
    }

    pub fn handle_arrival(
        &mut self,
        (time, now): (Duration, Moment),
        arrival: Arrival,
        net: &mut Network,
    ) {
        let for_coordinator = match self.links.handle_arrival(time, arrival, net) {
            None => return,
            Some(LinkEvent::Request(link, request)) => {
                return self.host.machine.handle_link(now, CallId(link.0), &request);
            }
            Some(
                LinkEvent::Event(COORDINATOR, _, link, event)
                | LinkEvent::Dialled(COORDINATOR, link, Some(event)),
            ) => CoordinatorInput::Net(link, event),
            Some(LinkEvent::Dialled(COORDINATOR, link, None)) => CoordinatorInput::Dialled(link),
            Some(LinkEvent::Event(owner, role, link, event)) => {
                return self.area_of(owner).wake().receive(role, link, event);
            }
            Some(LinkEvent::Dialled(owner, link, event)) => {
                return self.area_of(owner).wake().dialled(link, event);
            }
        };
        self.host.inbox.post(HostInput::Coordinator(for_coordinator));
    }

    fn area_of(&mut self, owner: Owner) -> &mut Area {
        self.areas.get_mut(&owner).expect("an area's links end with it")
    }

    /// Runs the host and its areas until all are idle. Returns their earliest deadline.
    pub fn settle<G: Game>(
        &mut self,
        now: Moment,
        order: u64,
        env: &mut Environment<'_, G>,
    ) -> Option<Moment> {
        run_until_idle(2, order, |turn| match turn {
            0 => self.host.turn(now).deliver(|output| self.execute(now, output, env)),
            _ => self.settle_areas(now, order, env),
        });
        earliest(self.areas.values().map(|area| area.due).chain([self.host.machine.poll_timeout()]))
    }

    fn settle_areas<G: Game>(
        &mut self,
        now: Moment,
        order: u64,
        env: &mut Environment<'_, G>,
    ) -> bool {
        let mut worked = !self.links.departures.is_empty();
        for area in self.links.departures.drain(..).filter_map(|owner| self.areas.get(&owner)) {
            self.host.inbox.post(HostInput::LinkClosed(area.assignment.clone()));
        }
        for (&owner, area) in &mut self.areas {
            worked |= area.settle(now, order, |io| self.links.execute(owner, io, env));
            while let Some(event) = area.events.pop() {
                if let AreaEvent::Executed(ran) = &event {
                    env.judges.note_ran(env.time, &area.assignment.area, area.author, ran);
                }
                self.host.inbox.post(HostInput::Area(area.assignment.clone(), event));
            }
        }
        worked
    }

    fn execute<G: Game>(&mut self, now: Moment, output: HostOutput, env: &mut Environment<'_, G>) {
        match output {
            HostOutput::LeaseRequest(request) if self.leases.is_some() => {
                let answer = self
                    .leases
                    .as_mut()
                    .expect("the guard checked that this host has its own Leases")
                    .answer(&request);
                self.host
                    .inbox
                    .post(HostInput::Coordinator(CoordinatorInput::LeaseResponse(request, answer)));
            }
            HostOutput::Dial(link, address) => {
                self.links.execute(COORDINATOR, IoRequest::Dial(link, Some(address)), env)
            }
            HostOutput::Net(action) => self.links.execute(COORDINATOR, IoRequest::Net(action), env),
            HostOutput::Prepare(assignment, preparation) => {
                self.host
                    .inbox
                    .post(HostInput::Prepared(assignment, preparation.run(&*hosted::<G>())));
            }
            HostOutput::Start(assignment, launch) => {
                let outcome = self.start(now, assignment.clone(), &launch, env);
                self.host.inbox.post(HostInput::Started(assignment, outcome));
            }
            HostOutput::ToArea(assignment, message) => {
                let Some((_, area)) = self.find(&assignment) else { return };
                let checked = match &message {
                    AreaOutput::Sequencer(SequencerInput::Release(ran)) => {
                        env.judges.note_release(&assignment.area, area.author, ran)
                    }
                    _ => Ok(()),
                };
                area.wake().route(message);
                self.failure = self.failure.take().or(checked.err().map(Error::from));
            }
            HostOutput::Stop(assignment, close_reason) => {
                let Some((owner, _)) = self.find(&assignment) else { return };
                self.areas.remove(&owner);
                self.links.clear(env.time, Some(owner), &close_reason, env.net);
            }
            HostOutput::Admit(CallId(link), assignment) => {
                let owner =
                    self.find(&assignment).expect("a link is admitted only to a running area").0;
                let link = LinkId(link);
                let (request, events) = self.links.admit(link, owner);
                let role = LinkRole::of(&request);
                let router = self.area_of(owner).wake();
                router.open(link, request);
                for event in events {
                    router.receive(role, link, event);
                }
            }
            HostOutput::AdmitStandby(CallId(link), offer) => {
                let link = LinkId(link);
                let (_, events) = self.links.admit(link, COORDINATOR);
                let events = events.into_iter().map(|event| CoordinatorInput::Net(link, event));
                for input in [CoordinatorInput::Opened(link, offer)].into_iter().chain(events) {
                    self.host.inbox.post(HostInput::Coordinator(input));
                }
            }
            HostOutput::Refuse(CallId(link), close_reason) => {
                self.links.close(env.time, LinkId(link), close_reason, env.net)
            }
            HostOutput::LogEvent(_, event) if event.kind() == EventKind::AreaFailed => {
                self.failure.get_or_insert(Error::new(ErrorKind::Game, event.detail));
            }
            HostOutput::LogEvent(..) => {}
            other => self.pending_outputs.push(other),
        }
    }

    fn start<G: Game>(
        &mut self,
        now: Moment,
        assignment: Assignment,
        launch: &Launch,
        env: &mut Environment<'_, G>,
    ) -> Result<(), Error> {
        let machines =
            launch.run(&hosted::<G>(), || now, Fanout::new(self.audience.clone(), None))?;
        let author = env.judges.note_start(
            env.time,
            &assignment.area,
            (launch.incarnation(), &launch.resume),
        )?;
        self.last_owner += 1;
        self.areas.insert(self.last_owner, Area::new(assignment, author, machines));
        Ok(())
    }
}

/// A read-only view of a running area and its host, for tests.
pub struct Host<'a, G: Game> {
    pub(crate) server: &'a Server,
    pub(crate) area: &'a Area,
    pub(crate) disk: &'a Disk,
    pub(crate) game: std::marker::PhantomData<G>,
}

impl<'a, G: Game> Host<'a, G> {
    /// The area's links to players.
    pub fn player_links(&self) -> &'a PlayerLinks {
        &self.area.player_links.machine
    }

    /// The counters of the area's sequencer.
    pub fn counts(&self) -> SequencerCounts {
        self.area.sequencer.machine.counts()
    }

    /// The area's state.
    pub fn world(&self) -> &'a World<G> {
        world_of(self.area.authority.machine.state()).expect("the simulation runs only this game")
    }

    /// How many snapshots the area has encoded.
    pub fn snapshots_encoded(&self) -> u64 {
        self.area.authority.machine.snapshots_encoded()
    }

    /// The message bytes that the server has sent to watchers and relays.
    pub fn feed_bytes(&self) -> u64 {
        self.server.links.feed_bytes
    }

    /// How many links, facts, entries and batches the server and the area hold in memory.
    pub fn footprint(&self) -> usize {
        self.server.links.count()
            + self.area.sequencer.machine.footprint()
            + self.area.relay.machine.footprint()
    }

    /// The stored journal that a standalone host would resume from.
    pub fn stored_journal(&self) -> Option<AreaJournal> {
        self.disk.folder.load(&self.area.assignment.area).ok()?.journal
    }
}
