//! The areas of one server. Its steward says when each starts and ends.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::{Duration, Instant, SystemTime},
};

use hushnet_actor::{Crew, Mailbox, Station, runtime};
use hushnet_proto::{AreaInfo, CloseCode, Pod};
use hushnet_relay::Shelves;
use hushnet_service::Bureau;
use hushnet_sim::{AreaId, Game, hash_bytes};
use hushnet_store::{Archive, Leases};
use hushnet_sync::{
    Closure, Moment,
    client::{Error, ErrorKind},
    cluster::{Standing, Steward, StewardMail, StewardSettings, Tenure},
    directory::shard_of,
    host::{AreaSettings, Parts, Ran, Resume, SequencerMail},
    relay::{Audience, Fanout},
};
use hushnet_transport::{Dialer, Lines, random_number};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    ServerBuilder,
    area::{Area, new_crew, stopped},
    errands::{blocking, unusable},
    recording::Tape,
    storage::OwnLeases,
};

/// How often areas are asked whether they are wanted.
const ROUND: Duration = Duration::from_millis(250);
/// Mail that may wait for the steward before the other hosts' links do.
const MAIL_LIMIT: usize = 8192;
/// How long a server that is dropped without a drain gives its areas to be stored.
const LAST_WRITES: Duration = Duration::from_secs(4);

/// Why an area is not here.
#[derive(Clone)]
pub(crate) enum Refusal {
    Elsewhere(Closure),
    Failed(Error),
}

/// What the steward asks of an area, which may still be starting.
pub(crate) enum Errand {
    Release(Box<Ran>),
    Finish,
    End(Refusal),
}

/// Nothing while an area is not ready.
type Outcome = Option<Result<Arc<Area>, Refusal>>;

/// An area that is wanted, starting or running.
struct Slot {
    outcome: watch::Sender<Outcome>,
    /// The sequencer has only a few runs under way, which bounds this.
    errands: Option<(Tenure, mpsc::UnboundedSender<Errand>)>,
    wanted_at: Instant,
}

impl Slot {
    fn new() -> Self {
        Self { outcome: watch::Sender::new(None), errands: None, wanted_at: Instant::now() }
    }

    fn area(&self) -> Option<Arc<Area>> {
        self.outcome.borrow().clone()?.ok()
    }
}

pub(crate) struct Areas<G: Game> {
    pub plan: ServerBuilder<G>,
    pub audience: Arc<Audience>,
    slots: Mutex<BTreeMap<AreaId, Slot>>,
    /// Those that cannot be woken. They are not tried again, so their files stay as they are.
    broken: Mutex<BTreeMap<AreaId, Error>>,
    pub crew: Crew,
    pub steward: Arc<Mailbox<StewardMail>>,
    station: OnceLock<Arc<Station<Steward>>>,
    /// The steward's standing has changed.
    pub changed: Notify,
    pub unfit: OnceLock<String>,
    /// The steward's links.
    pub lines: Lines,
    pub leases: Arc<dyn Leases>,
    pub archive: Arc<dyn Archive>,
    /// The first area's recording.
    pub tape: Option<Arc<Tape>>,
    /// How many areas that has.
    pub kept: AtomicUsize,
    /// When each kind of outage was last logged.
    pub outages: Mutex<BTreeMap<&'static str, Moment>>,
    shelves: Shelves,
    pub dialer: Dialer,
    pub bureau: Arc<Bureau>,
}

impl Refusal {
    pub fn closure(self, id: &AreaId) -> Closure {
        match self {
            Self::Elsewhere(closure) => closure,
            Self::Failed(error) => match error.kind() {
                ErrorKind::NoSuchArea => Closure::new(CloseCode::NoSuchArea, error),
                ErrorKind::TooMany => Closure::full(&error.to_string(), Duration::from_secs(5)),
                ErrorKind::Unreachable => Closure::new(
                    CloseCode::Unavailable,
                    format!("the area {id} cannot be read now"),
                ),
                _ => stopped(id, &error.to_string()),
            },
        }
    }
}

impl<G: Game> Areas<G> {
    /// Starts its steward.
    pub async fn open(
        plan: ServerBuilder<G>,
        archive: Arc<dyn Archive>,
        dialer: Dialer,
        bureau: Arc<Bureau>,
    ) -> Result<Arc<Self>, Error> {
        let tape = plan.recording.as_deref().map(Tape::open).transpose()?.map(Arc::new);
        let shared = plan.cluster.as_ref().map(|cluster| cluster.leases.clone());
        let leases = shared.unwrap_or_else(|| Arc::new(OwnLeases::default()));
        let (kept, crew) = (archive.count().await?, Crew::new(MAIL_LIMIT).await);
        let name = plan.cluster.as_ref().map_or("host", |cluster| &cluster.name);
        let id = format!("{name}-{:08x}", random_number() as u32);
        let steward = Steward::new(StewardSettings {
            game: G::ID,
            pod: Pod { id, address: bureau.address.clone(), internal: bureau.internal.clone() },
            shards: plan.shards(),
            alone: plan.fixed_shard(),
            origin: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            broadcast_delay: plan.serving.broadcast_delay,
            start_in: plan.settings.start_in,
        });
        let areas = Arc::new(Self {
            audience: Arc::new(Audience::new(plan.serving)),
            plan,
            slots: Mutex::default(),
            broken: Mutex::default(),
            steward: Arc::new(crew.mailbox()),
            crew,
            station: OnceLock::new(),
            changed: Notify::new(),
            unfit: OnceLock::new(),
            lines: Lines::default(),
            leases,
            archive,
            tape,
            kept: kept.into(),
            outages: Mutex::default(),
            shelves: Shelves::default(),
            dialer,
            bureau,
        });
        let weak = Arc::downgrade(&areas);
        let route = move |order| {
            if let Some(areas) = weak.upgrade() {
                areas.obey(order);
            }
        };
        let station = areas.crew.hire(&areas.steward, steward, route).await;
        areas.station.get_or_init(|| station);
        areas.crew.start();
        Ok(areas)
    }

    fn station(&self) -> &Station<Steward> {
        self.station.get().expect("it is set before anybody else has the areas")
    }

    pub fn standing(&self) -> Standing {
        self.station().read(Steward::standing)
    }

    pub fn hosts(&self, id: &AreaId) -> bool {
        self.bureau.shards.borrow().contains_key(&shard_of(id, self.plan.shards()))
    }

    pub fn get(&self, id: &AreaId) -> Option<Arc<Area>> {
        self.slots.lock().get(id)?.area()
    }

    fn awake(&self) -> Vec<(Arc<Area>, Instant)> {
        self.slots.lock().values().filter_map(|slot| Some((slot.area()?, slot.wanted_at))).collect()
    }

    /// All that are awake, and those that cannot be woken.
    pub fn describe(&self) -> Vec<AreaInfo> {
        let failed = |(id, error): (&AreaId, &Error)| AreaInfo {
            name: id.to_string(),
            state: "failed".to_owned(),
            failure: error.to_string(),
            ..AreaInfo::default()
        };
        let broken: Vec<_> = self.broken.lock().iter().map(failed).collect();
        let hosted = self.standing().hosted;
        let describe = |(area, _): (Arc<Area>, _)| {
            let lease = hosted.get(&shard_of(&area.wiring.tenure.area, self.plan.shards()));
            let (epoch, standby) =
                lease.filter(|_| self.plan.cluster.is_some()).cloned().unwrap_or_default();
            AreaInfo { epoch, standby: standby.unwrap_or_default(), ..area.describe() }
        };
        self.awake().into_iter().map(describe).chain(broken).collect()
    }

    pub fn count(&self) -> usize {
        self.awake().len()
    }

    /// Asks the steward for an area, unless that has been done.
    fn want(&self, id: &AreaId) -> Result<watch::Receiver<Outcome>, Error> {
        let mut slots = self.slots.lock();
        if !slots.contains_key(id) {
            self.broken.lock().get(id).cloned().map_or(Ok(()), Err)?;
            if slots.len() >= self.plan.most_areas {
                return Err(Error::new(
                    ErrorKind::TooMany,
                    "the server has as many areas awake as it can",
                ));
            }
            self.steward.post(StewardMail::Want(id.clone()));
        }
        let slot = slots.entry(id.clone()).or_insert_with(Slot::new);
        slot.wanted_at = Instant::now();
        Ok(slot.outcome.subscribe())
    }

    /// An area, woken first if need be.
    pub async fn wake(&self, id: &AreaId) -> Result<Arc<Area>, Refusal> {
        let mut outcome = self.want(id).map_err(Refusal::Failed)?;
        let ready =
            self.crew.stopped().run_until_cancelled(outcome.wait_for(Option::is_some)).await;
        let outcome = ready.and_then(|ready| ready.ok()?.clone());
        outcome.unwrap_or_else(|| Err(Refusal::Elsewhere(Closure::hostless(id))))
    }

    pub fn settings_for(&self, id: &AreaId) -> AreaSettings {
        let seed = self
            .plan
            .seed
            .map_or_else(random_number, |seed| seed ^ hash_bytes(id.as_str().as_bytes()));
        let address = self.plan.node.advertise.clone().unwrap_or_default();
        AreaSettings { seed, epoch: random_number(), address, ..self.plan.settings.clone() }
    }

    pub fn start(self: Arc<Self>, tenure: Tenure, resume: Resume) {
        let (errands, mut inbox) = mpsc::unbounded_channel();
        let mut slots = self.slots.lock();
        let slot = slots.entry(tenure.area.clone()).or_insert_with(Slot::new);
        slot.errands = Some((tenure.clone(), errands));
        let outcome = slot.outcome.clone();
        drop(slots);
        let tape = self.tape.clone().filter(|_| tenure.area == self.plan.areas[0]);
        tape.iter().for_each(|tape| tape.begin(&tenure.area, resume.saved.clone()));
        runtime().spawn(async move {
            let area = match self.clone().assemble(tenure.clone(), resume).await {
                Ok(area) => area,
                Err(error) => return self.fail(tenure, error),
            };
            drop(self);
            tracing::debug!(area = %tenure.area, "awake");
            outcome.send_if_modified(|outcome| outcome.get_or_insert(Ok(area.clone())).is_ok());
            while let Some(errand) = inbox.recv().await {
                match errand {
                    Errand::Release(ran) => {
                        tape.iter().for_each(|tape| tape.add(&ran));
                        area.wiring.sequencer.post(SequencerMail::Ran(ran));
                    }
                    Errand::Finish => area.wiring.sequencer.post(SequencerMail::Finish),
                    Errand::End(refusal) => area.wiring.lines.end(refusal.closure(&tenure.area)),
                }
            }
            area.stop();
        });
    }

    async fn assemble(self: Arc<Self>, tenure: Tenure, resume: Resume) -> Result<Arc<Area>, Error> {
        let (id, settings, crew) =
            (tenure.area.clone(), self.settings_for(&tenure.area), new_crew().await);
        let relay = Fanout::new(self.audience.clone(), self.shelves.shelf());
        let replay = move || {
            let parts = Parts::<G>::new(|| crew.now(), &id, &settings, &resume, relay);
            Ok((parts.map_err(unusable(&id))?, crew))
        };
        let (parts, crew) = blocking(&tenure.area, replay).await?;
        let (steward, diary) = (self.steward.clone(), self.bureau.diary.clone());
        Ok(Area::start(crew, parts, (tenure, steward), self.dialer.clone(), diary).await)
    }

    pub fn pass_on(&self, id: &AreaId, errand: Errand) {
        let slots = self.slots.lock();
        drop(slots.get(id).and_then(|slot| slot.errands.as_ref()).map(|(_, to)| to.send(errand)));
    }

    /// Stops an area if it runs, and tells all who are there or wait for it.
    pub fn end(&self, id: &AreaId, refusal: Refusal) {
        let Some(slot) = self.slots.lock().remove(id) else { return };
        slot.outcome.send_replace(Some(Err(refusal.clone())));
        drop(slot.errands.map(|(_, to)| to.send(Errand::End(refusal))));
    }

    /// Gives up on an area that cannot be loaded, started or stored.
    pub fn fail(&self, tenure: Tenure, error: Error) {
        let (id, slots) = (tenure.area.clone(), self.slots.lock());
        let slot =
            slots.get(&id).filter(|slot| slot.errands.as_ref().is_none_or(|e| e.0 == tenure));
        let running = slot.map(Slot::area);
        drop(slots);
        // First, so that the steward has heard of it before anybody wants the area again.
        self.steward.post(StewardMail::Failed(tenure));
        match running {
            Some(Some(area)) => area.wiring.fail(&error),
            Some(None) => {
                if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Game) {
                    self.broken.lock().insert(id.clone(), error.clone());
                }
                self.end(&id, Refusal::Failed(error));
            }
            None => {}
        }
    }

    /// Waits until the steward has claimed the one shard of a host on its own.
    pub async fn claimed(&self) {
        self.station().until(|steward| steward.standing().hosted.first_key_value().map(drop)).await;
        self.publish();
    }

    /// Tells the directories which shards it hosts, and forgets the failures in any others.
    fn publish(&self) {
        let hosted = self.standing().hosted.into_iter().map(|(shard, (epoch, _))| (shard, epoch));
        let hosted: BTreeMap<_, _> = hosted.collect();
        self.bureau.shards.send_if_modified(|shards| std::mem::replace(shards, hosted) != *shards);
        self.broken.lock().retain(|id, _| self.hosts(id));
        let has_failed = |slot: &Slot| slot.area().is_some_and(|area| area.failure().is_some());
        self.slots.lock().retain(|id, slot| self.hosts(id) || !has_failed(slot));
    }

    /// Puts unwanted areas to sleep, and keeps others awake, until it is told to stop.
    pub async fn tend(self: Arc<Self>, stop: CancellationToken) {
        let round = || tokio::time::timeout(ROUND, self.changed.notified());
        while stop.run_until_cancelled(round()).await.is_some() {
            self.publish();
            let kept =
                self.plan.areas.iter().filter(|id| self.hosts(id) && !self.bureau.is_draining());
            kept.for_each(|id| drop(self.want(id)));
            for (area, wanted_at) in self.awake() {
                let tenure = &area.wiring.tenure;
                if area.failure().is_some() || area.is_wanted() {
                    let mut slots = self.slots.lock();
                    slots
                        .entry(tenure.area.clone())
                        .and_modify(|slot| slot.wanted_at = Instant::now());
                } else if wanted_at.elapsed() >= self.plan.sleep_after.max(ROUND)
                    && !self.plan.areas.contains(&tenure.area)
                {
                    self.steward.post(StewardMail::Sleep(tenure.clone()));
                }
            }
        }
        drop(tokio::time::timeout(LAST_WRITES, self.drain()).await);
        self.crew.stop();
        self.lines.end(Closure::new(CloseCode::ShuttingDown, "the server is shutting down"));
        self.slots.lock().clear();
    }

    /// Hands over or stores all areas, and waits until it has no part in any shard.
    pub async fn drain(&self) {
        self.steward.post(StewardMail::Drain);
        let drained = self.station().until(|steward| steward.is_drained().then_some(()));
        self.crew.stopped().run_until_cancelled(drained).await;
    }
}
