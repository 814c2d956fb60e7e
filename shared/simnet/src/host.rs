//! A simulated server with areas: on its own, or one of a cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hushnet_proto::{CloseCode, EventKind, Load, Pod};
use hushnet_sim::{AreaId, Game, World, hash_bytes};
use hushnet_sync::{
    Closure, Io, LinkId, Moment, Part,
    client::{Error, ErrorKind},
    cluster::{MemoryLeases, StewardMail, StewardSettings, Tenure},
    earliest,
    host::{AreaNews, AreaSettings, Gate, LinkRole, Mail, Saved, SequencerCounts, SequencerMail},
    inline::{Cell, settle},
    relay::{Audience, Fanout},
    server::{self, CallId, HostMail, HostSettings, Launch, Output},
};

use crate::{
    Scenario, Who,
    area::Area,
    disk::Disk,
    door::{Caller, Door, Outside, Owner},
    network::{Arrival, Network},
};

const STEWARD: Owner = 0;

/// One life of a server.
pub(crate) struct Server<G: Game> {
    /// Random for each life.
    pub life: u64,
    pub host: Cell<server::Host>,
    pub areas: BTreeMap<Owner, Area<G>>,
    last_owner: Owner,
    pub door: Door,
    audience: Arc<Audience>,
    /// Those of a host on its own.
    leases: Option<MemoryLeases>,
    /// The host's output for a cluster's Leases, for storage, the directory and operators.
    pub errands: Vec<Output>,
    pub failure: Option<Error>,
}

/// When a server starts.
pub(crate) struct Birth {
    pub life: u64,
    /// The time since 1970 at the origin of its clock, and that of the event's first tick.
    pub origin: Duration,
    pub first_tick_at: Duration,
}

impl<G: Game> Server<G> {
    pub fn new(node: usize, who: Who, scenario: &Scenario, birth: Birth) -> Self {
        let (address, is_alone, Birth { life, origin, first_tick_at }) =
            (who.to_string(), who == Who::Host, birth);
        let pod = Pod {
            id: format!("{who}-{life:x}"),
            address: address.clone(),
            internal: address.clone(),
        };
        let host = server::Host::new(HostSettings {
            steward: StewardSettings {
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
            host: Cell::new(host),
            areas: BTreeMap::new(),
            last_owner: STEWARD,
            door: Door::new(node, scenario.rights.clone()),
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

    pub fn area(&self, id: &AreaId) -> Option<&Area<G>> {
        self.areas.values().find(|area| area.tenure.area == *id)
    }

    fn find(&mut self, tenure: &Tenure) -> Option<(Owner, &mut Area<G>)> {
        self.areas
            .iter_mut()
            .find(|(_, area)| area.tenure == *tenure)
            .map(|(&owner, area)| (owner, area))
    }

    pub fn shut_down(&mut self, time: Duration, net: &mut Network) {
        let closure = Closure::new(CloseCode::ShuttingDown, "the server is shutting down");
        self.door.clear(time, None, &closure, net);
    }

    pub fn arrive(&mut self, (time, now): (Duration, Moment), arrival: Arrival, net: &mut Network) {
        let for_steward = match self.door.arrive(time, arrival, net) {
            None => return,
            Some(Caller::Visit(link, visit)) => {
                return self.host.part.visit(now, CallId(link.0), &visit);
            }
            Some(
                Caller::Event(STEWARD, _, link, event)
                | Caller::Dialled(STEWARD, link, Some(event)),
            ) => StewardMail::Net(link, event),
            Some(Caller::Dialled(STEWARD, link, None)) => StewardMail::Dialled(link),
            Some(Caller::Event(owner, role, link, event)) => {
                return self.area_of(owner).wake().receive(role, link, event);
            }
            Some(Caller::Dialled(owner, link, event)) => {
                return self.area_of(owner).wake().dialled(link, event);
            }
        };
        self.host.inbox.post(HostMail::Steward(for_steward));
    }

    fn area_of(&mut self, owner: Owner) -> &mut Area<G> {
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
            self.host.inbox.post(HostMail::Left(area.tenure.clone()));
        }
        for (&owner, area) in &mut self.areas {
            worked |= area.settle(now, order, |io| self.door.carry_out(owner, io, outside));
            while let Some(news) = area.news.pop() {
                if let AreaNews::Ran(ran) = &news {
                    outside.judges.note_ran(outside.time, &area.tenure.area, area.author, ran);
                }
                self.host.inbox.post(HostMail::Area(area.tenure.clone(), news));
            }
        }
        worked
    }

    fn carry_out(&mut self, now: Moment, output: Output, outside: &mut Outside<'_, G>) {
        match output {
            Output::Ask(request) if self.leases.is_some() => {
                let answer = self.leases.as_mut().expect("it has them").answer(&request);
                self.host.inbox.post(HostMail::Steward(StewardMail::Answered(request, answer)));
            }
            Output::Dial(link, address) => {
                self.door.carry_out(STEWARD, Io::Dial(link, Some(address)), outside)
            }
            Output::Net(action) => self.door.carry_out(STEWARD, Io::Net(action), outside),
            Output::Prepare(tenure, preparation) => {
                self.host.inbox.post(HostMail::Prepared(tenure, preparation.run::<G>()));
            }
            Output::Start(tenure, launch) => {
                let outcome = self.start(now, tenure.clone(), &launch, outside);
                self.host.inbox.post(HostMail::Started(tenure, outcome));
            }
            Output::Post(tenure, mail) => {
                let Some((_, area)) = self.find(&tenure) else { return };
                let verdict = match &mail {
                    Mail::Sequencer(SequencerMail::Ran(ran)) => {
                        outside.judges.note_release(&tenure.area, area.author, ran)
                    }
                    _ => Ok(()),
                };
                area.wake().route(mail);
                self.failure = self.failure.take().or(verdict.err().map(Error::from));
            }
            Output::Stop(tenure, closure) => {
                let Some((owner, _)) = self.find(&tenure) else { return };
                self.areas.remove(&owner);
                self.door.clear(outside.time, Some(owner), &closure, outside.net);
            }
            Output::Admit(CallId(link), tenure) => {
                let (owner, link) = (self.find(&tenure).expect("it runs").0, LinkId(link));
                let (visit, events) = self.door.admit(link, owner);
                let (role, router) = (LinkRole::of(&visit), self.area_of(owner).wake());
                router.open(link, visit);
                events.into_iter().for_each(|event| router.receive(role, link, event));
            }
            Output::AdmitStandby(CallId(link), offer) => {
                let (link, (_, events)) = (LinkId(link), self.door.admit(LinkId(link), STEWARD));
                let events = events.into_iter().map(|event| StewardMail::Net(link, event));
                for mail in [StewardMail::Opened(link, offer)].into_iter().chain(events) {
                    self.host.inbox.post(HostMail::Steward(mail));
                }
            }
            Output::Refuse(CallId(link), closure) => {
                self.door.close(outside.time, LinkId(link), closure, outside.net)
            }
            Output::Note(_, event) if event.kind() == EventKind::AreaFailed => {
                self.failure.get_or_insert(Error::new(ErrorKind::Game, event.detail));
            }
            Output::Note(..) => {}
            errand => self.errands.push(errand),
        }
    }

    fn start(
        &mut self,
        now: Moment,
        tenure: Tenure,
        launch: &Launch,
        outside: &mut Outside<'_, G>,
    ) -> Result<(), Error> {
        let parts = launch.run::<G>(|| now, Fanout::new(self.audience.clone(), None))?;
        let author = outside.judges.note_start(
            outside.time,
            &tenure.area,
            (launch.incarnation(), &launch.resume),
        )?;
        self.last_owner += 1;
        self.areas.insert(self.last_owner, Area::new(tenure, author, parts));
        Ok(())
    }
}

/// An area on its host, for tests to look at.
pub struct Host<'a, G: Game> {
    pub(crate) server: &'a Server<G>,
    pub(crate) area: &'a Area<G>,
    pub(crate) disk: &'a Disk,
}

impl<'a, G: Game> Host<'a, G> {
    /// The area's links to players.
    pub fn gate(&self) -> &'a Gate {
        &self.area.gate.part
    }

    /// What the area has done so far.
    pub fn counts(&self) -> SequencerCounts {
        self.area.sequencer.part.counts()
    }

    /// The area's state.
    pub fn world(&self) -> &'a World<G> {
        self.area.authority.part.world()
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
    pub fn saved(&self) -> Option<Saved> {
        self.disk.folder.load(&self.area.tenure.area).ok()?.saved
    }
}
