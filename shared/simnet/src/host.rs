//! A simulated server with areas: on its own, or one of a cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hushnet_base::{
    AreaId, CloseReason, Error, ErrorKind, IoRequest, LinkId, Moment, StateMachine, earliest,
    inline::{InlineActor, settle},
};
use hushnet_host::{
    game::{hosted, world_of},
    CallId,
    area::{
        AreaEvent, AreaOutput, AreaSettings, LinkRole, PlayerLinks, SequencerCounts, SequencerInput,
    },
    cluster::{Assignment, CoordinatorInput, CoordinatorSettings, MemoryLeases},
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
    server_links::{Caller, Outside, Owner, ServerLinks},
};

const COORDINATOR: Owner = 0;

/// One life of a server.
pub(crate) struct Server<G: Game> {
    /// Random for each life.
    pub life: u64,
    pub host: InlineActor<server::Host>,
    pub areas: BTreeMap<Owner, Area>,
    last_owner: Owner,
    pub door: ServerLinks,
    audience: Arc<Audience>,
    /// Those of a host on its own.
    leases: Option<MemoryLeases>,
    /// The host's output for a cluster's Leases, for storage, the directory and operators.
    pub errands: Vec<HostOutput>,
    pub failure: Option<Error>,
}

/// When a server starts.
pub(crate) struct ServerStart {
    pub life: u64,
    /// The time since 1970 at the origin of its clock, and that of the event's first tick.
    pub origin: Duration,
    pub first_tick_at: Duration,
}

impl<G: Game> Server<G> {
    pub fn new(node: usize, who: Who, scenario: &Scenario, creation_id: ServerStart) -> Self {
        let (address, is_alone, ServerStart { life, origin, first_tick_at }) =
            (who.to_string(), who == Who::Host, creation_id);
        let pod = Pod {
            id: format!("{who}-{life:x}"),
            address: address.clone(),
            internal: address.clone(),
        };
        let host = server::Host::new(HostSettings {
            coordinator: CoordinatorSettings {
                game: G::ID,
                pod,
                shards: if is_alone { 1 } else { scenario.shards },
                alone: is_alone.then_some(0),
                origin,
                broadcast_delay: scenario.serving.broadcast_delay,
            },
            area: AreaSettings {
                address: if is_alone { String::new() } else { address },
                start_in: first_tick_at.saturating_sub(origin),
                ..scenario.settings.clone()
            },
            // The host mixes in each area's name, so this gives the scenario's area the scenario's seed.
            seed: Some(scenario.seed ^ hash_bytes(scenario.area.as_str().as_bytes())),
            entropy: life,
            kept_awake: vec![scenario.area.clone()],
            most_areas: scenario.most_areas,
            sleep_after: scenario.sleep_after,
            stored_areas: 0,
            directory: None,
        });
        Self {
            life,
            host: InlineActor::new(host),
            areas: BTreeMap::new(),
            last_owner: COORDINATOR,
            door: ServerLinks::new(node, scenario.rights.clone()),
            audience: Arc::new(Audience::new(scenario.serving)),
            leases: is_alone.then(MemoryLeases::default),
            errands: Vec::new(),
            failure: None,
        }
    }

    pub fn load(&self) -> Load {
        let hosted = self.host.part.standing().hosted.into_iter();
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
        self.door.clear(time, None, &close_reason, net);
    }

    pub fn arrive(&mut self, (time, now): (Duration, Moment), arrival: Arrival, net: &mut Network) {
        let for_coordinator = match self.door.arrive(time, arrival, net) {
            None => return,
            Some(Caller::Visit(link, visit)) => {
                return self.host.part.visit(now, CallId(link.0), &visit);
            }
            Some(
                Caller::Event(COORDINATOR, _, link, event)
                | Caller::Dialled(COORDINATOR, link, Some(event)),
            ) => CoordinatorInput::Net(link, event),
            Some(Caller::Dialled(COORDINATOR, link, None)) => CoordinatorInput::Dialled(link),
            Some(Caller::Event(owner, role, link, event)) => {
                return self.area_of(owner).wake().receive(role, link, event);
            }
            Some(Caller::Dialled(owner, link, event)) => {
                return self.area_of(owner).wake().dialled(link, event);
            }
        };
        self.host.inbox.post(HostInput::Coordinator(for_coordinator));
    }

    fn area_of(&mut self, owner: Owner) -> &mut Area {
        self.areas.get_mut(&owner).expect("an area's links end with it")
    }

    /// Runs the host and its areas until all are idle, and says when the next one is due.
    pub fn settle(
        &mut self,
        now: Moment,
        order: u64,
        outside: &mut Outside<'_, G>,
    ) -> Option<Moment> {
        settle(2, order, |turn| match turn {
            0 => self.host.turn(now).deliver(|output| self.carry_out(now, output, outside)),
            _ => self.settle_areas(now, order, outside),
        });
        earliest(self.areas.values().map(|area| area.due).chain([self.host.part.poll_timeout()]))
    }

    fn settle_areas(&mut self, now: Moment, order: u64, outside: &mut Outside<'_, G>) -> bool {
        let mut worked = !self.door.departures.is_empty();
        for area in self.door.departures.drain(..).filter_map(|owner| self.areas.get(&owner)) {
            self.host.inbox.post(HostInput::Left(area.assignment.clone()));
        }
        for (&owner, area) in &mut self.areas {
            worked |= area.settle(now, order, |io| self.door.carry_out(owner, io, outside));
            while let Some(news) = area.news.pop() {
                if let AreaEvent::Ran(ran) = &news {
                    outside.judges.note_ran(outside.time, &area.assignment.area, area.author, ran);
                }
                self.host.inbox.post(HostInput::Area(area.assignment.clone(), news));
            }
        }
        worked
    }

    fn carry_out(&mut self, now: Moment, output: HostOutput, outside: &mut Outside<'_, G>) {
        match output {
            HostOutput::Ask(request) if self.leases.is_some() => {
                let answer = self.leases.as_mut().expect("it has them").answer(&request);
                self.host
                    .inbox
                    .post(HostInput::Coordinator(CoordinatorInput::Answered(request, answer)));
            }
            HostOutput::Dial(link, address) => {
                self.door.carry_out(COORDINATOR, IoRequest::Dial(link, Some(address)), outside)
            }
            HostOutput::Net(action) => {
                self.door.carry_out(COORDINATOR, IoRequest::Net(action), outside)
            }
            HostOutput::Prepare(assignment, preparation) => {
                self.host.inbox.post(HostInput::Prepared(assignment, preparation.run(&*hosted::<G>())));
            }
            HostOutput::Start(assignment, launch) => {
                let outcome = self.start(now, assignment.clone(), &launch, outside);
                self.host.inbox.post(HostInput::Started(assignment, outcome));
            }
            HostOutput::Post(assignment, mail) => {
                let Some((_, area)) = self.find(&assignment) else { return };
                let verdict = match &mail {
                    AreaOutput::Sequencer(SequencerInput::Ran(ran)) => {
                        outside.judges.note_release(&assignment.area, area.author, ran)
                    }
                    _ => Ok(()),
                };
                area.wake().route(mail);
                self.failure = self.failure.take().or(verdict.err().map(Error::from));
            }
            HostOutput::Stop(assignment, close_reason) => {
                let Some((owner, _)) = self.find(&assignment) else { return };
                self.areas.remove(&owner);
                self.door.clear(outside.time, Some(owner), &close_reason, outside.net);
            }
            HostOutput::Admit(CallId(link), assignment) => {
                let (owner, link) = (self.find(&assignment).expect("it runs").0, LinkId(link));
                let (visit, events) = self.door.admit(link, owner);
                let (role, router) = (LinkRole::of(&visit), self.area_of(owner).wake());
                router.open(link, visit);
                events.into_iter().for_each(|event| router.receive(role, link, event));
            }
            HostOutput::AdmitStandby(CallId(link), offer) => {
                let (link, (_, events)) =
                    (LinkId(link), self.door.admit(LinkId(link), COORDINATOR));
                let events = events.into_iter().map(|event| CoordinatorInput::Net(link, event));
                for mail in [CoordinatorInput::Opened(link, offer)].into_iter().chain(events) {
                    self.host.inbox.post(HostInput::Coordinator(mail));
                }
            }
            HostOutput::Refuse(CallId(link), close_reason) => {
                self.door.close(outside.time, LinkId(link), close_reason, outside.net)
            }
            HostOutput::Note(_, event) if event.kind() == EventKind::AreaFailed => {
                self.failure.get_or_insert(Error::new(ErrorKind::Game, event.detail));
            }
            HostOutput::Note(..) => {}
            cluster_call => self.errands.push(cluster_call),
        }
    }

    fn start(
        &mut self,
        now: Moment,
        assignment: Assignment,
        launch: &Launch,
        outside: &mut Outside<'_, G>,
    ) -> Result<(), Error> {
        let parts = launch.run(&hosted::<G>(), || now, Fanout::new(self.audience.clone(), None))?;
        let author = outside.judges.note_start(
            outside.time,
            &assignment.area,
            (launch.incarnation(), &launch.resume),
        )?;
        self.last_owner += 1;
        self.areas.insert(self.last_owner, Area::new(assignment, author, parts));
        Ok(())
    }
}

/// An area on its host, for tests to look at.
pub struct Host<'a, G: Game> {
    pub(crate) server: &'a Server<G>,
    pub(crate) area: &'a Area,
    pub(crate) disk: &'a Disk,
}

impl<'a, G: Game> Host<'a, G> {
    /// The area's links to players.
    pub fn gate(&self) -> &'a PlayerLinks {
        &self.area.gate.part
    }

    /// What the area has done so far.
    pub fn counts(&self) -> SequencerCounts {
        self.area.sequencer.part.counts()
    }

    /// The area's state.
    pub fn world(&self) -> &'a World<G> {
        world_of(self.area.authority.part.state()).expect("the simulation runs only this game")
    }

    /// How many snapshots it has encoded.
    pub fn snapshots_encoded(&self) -> u64 {
        self.area.authority.part.snapshots_encoded()
    }

    /// The message bytes that its server has sent to watchers and relays.
    pub fn feed_bytes(&self) -> u64 {
        self.server.door.feed_bytes
    }

    /// How many links, facts, entries and batches are held.
    pub fn footprint(&self) -> usize {
        self.server.door.count()
            + self.area.sequencer.part.footprint()
            + self.area.relay.part.footprint()
    }

    /// What a host on its own would resume from.
    pub fn saved(&self) -> Option<AreaJournal> {
        self.disk.folder.load(&self.area.assignment.area).ok()?.saved
    }
}
