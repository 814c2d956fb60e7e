//! A host's state, and what it does with its mail and its timeouts.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use hushnet_base::{AreaId, Error, Moment, Rng, StateMachine, earliest};
use hushnet_proto::{Controls, Event, EventKind};
use hushnet_protocol::LeaseResponse;

use super::{HostInput, HostOutput, HostSettings, failures::Failures};
use crate::{
    cluster::{Assignment, ClusterStatus, Coordinator, CoordinatorInput, CoordinatorOutput},
    directory::shard_of,
    orders::{AreaOrder, CallId},
};

/// How often areas are looked over, to see which may sleep and which calls have waited too long.
pub(super) const ROUND: Duration = Duration::from_millis(250);

/// How often one kind of outage is logged.
const OUTAGE_LOG: Duration = Duration::from_secs(10);

/// The wait before storage is asked again which areas are awake.
const LIST_RETRY: Duration = Duration::from_secs(1);

/// How far an area has got.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// It is wanted or loading, and has no parts.
    #[default]
    Waking,
    /// Its parts are being made. The flag says that it must finish as soon as they are.
    Starting(bool),
    Running,
    /// It is on its way to sleep, or to another host.
    Finishing,
}

/// An area that is awake, or on its way to or from that.
#[derive(Default)]
pub(super) struct Slot {
    pub stage: Stage,
    /// It is set once the steward has entered the area.
    pub assignment: Option<Assignment>,
    /// The epoch that a cluster's hosts were last both lost in, as of its load.
    pub lost_at: u64,
    pub waiters: Vec<Waiter>,
    pub orders: Vec<OpenOrder>,
    /// The links that are in it.
    pub visitors: usize,
    pub is_busy: bool,
    pub wanted_at: Moment,
    pub controls: Controls,
    /// The ends of the last run that the game has run, and of the last that is released.
    pub ran: u64,
    pub released: u64,
    /// Why its last write to storage has failed, if it has.
    pub stalled_by: Option<Error>,
}

/// Admits links, wakes areas and lets them sleep, and carries out operators' orders.
pub struct Host {
    pub(super) settings: HostSettings,
    pub(super) coordinator: Coordinator,
    pub(super) slots: BTreeMap<AreaId, Slot>,
    pub(super) failures: Failures,
    pub(super) rng: Rng,
    pub(super) is_draining: bool,
    /// The shards whose awake areas are yet to be listed, and when to ask, unless that is under way.
    unlisted: BTreeSet<u32>,
    list_at: Option<Moment>,
    /// When each kind of outage was last logged.
    outages: BTreeMap<&'static str, Moment>,
    round_at: Moment,
    pub(super) out: VecDeque<HostOutput>,
}

impl Host {
    /// A host with no shard yet.
    pub fn new(mut settings: HostSettings) -> Self {
        settings.area.origin = settings.coordinator.origin;
        Self {
            coordinator: Coordinator::new(settings.coordinator.clone()),
            slots: BTreeMap::new(),
            failures: Failures::default(),
            rng: Rng::new(settings.entropy),
            is_draining: false,
            unlisted: BTreeSet::new(),
            list_at: Some(Moment::ZERO),
            outages: BTreeMap::new(),
            round_at: Moment::ZERO,
            out: VecDeque::new(),
            settings,
        }
    }

    /// Its part in the cluster.
    pub fn standing(&self) -> ClusterStatus {
        self.coordinator.standing()
    }

    /// Whether it has drained: it has no part in any shard, and all its areas are stored.
    pub fn is_drained(&self) -> bool {
        self.coordinator.is_drained()
    }

    /// Whether it hosts an area's shard.
    pub fn hosts(&self, area: &AreaId) -> bool {
        self.coordinator.hosts(area)
    }

    /// Whether an area is on its way to running, if it does not run yet.
    pub fn is_waking(&self, area: &AreaId) -> bool {
        self.slots.contains_key(area)
    }

    /// What keeps an area from running: its failure, or that of its last write.
    pub fn obstacle(&self, area: &AreaId) -> Option<&Error> {
        self.failures.get(area).or_else(|| self.slots.get(area)?.stalled_by.as_ref())
    }

    /// The areas that have failed, each with its cause.
    pub fn failures(&self) -> impl Iterator<Item = (&AreaId, &Error)> {
        self.failures.all()
    }

    /// Why an area is not running, if it has failed.
    pub fn failure(&self, area: &AreaId) -> Option<&Error> {
        self.failures.get(area)
    }

    /// Whether an area's game has failed, so that it is not tried again.
    pub fn has_given_up(&self, area: &AreaId) -> bool {
        self.failures.is_final(area)
    }

    /// Why a host on its own cannot serve an area that it keeps awake, if so. A host in a cluster
    /// has other shards to serve.
    pub fn unready(&self) -> Option<&'static str> {
        let kept = self.settings.kept_awake.iter().filter(|_| self.is_alone());
        kept.into_iter().find_map(|area| match self.slots.get(area) {
            _ if self.failures.get(area).is_some() => {
                Some("an area that it keeps awake has failed")
            }
            Some(slot) if slot.stalled_by.is_some() => Some("it cannot write to its storage"),
            _ => None,
        })
    }

    pub(super) fn is_alone(&self) -> bool {
        self.settings.coordinator.alone.is_some()
    }

    pub(super) fn slot(&mut self, assignment: &Assignment) -> Option<&mut Slot> {
        self.slots
            .get_mut(&assignment.area)
            .filter(|slot| slot.assignment.as_ref() == Some(assignment))
    }

    pub(super) fn note(&mut self, area: Option<&AreaId>, kind: EventKind, event: Event) {
        let event = Event { kind: kind.into(), ..event };
        self.out.push_back(HostOutput::Note(area.cloned(), event.into()));
    }

    pub(super) fn note_outage(&mut self, now: Moment, what: &'static str, cause: &str) {
        if self.outages.get(what).is_none_or(|&at| now >= at + OUTAGE_LOG) {
            self.outages.insert(what, now);
            tracing::warn!(cause, "{what} has failed: trying again");
        }
        let detail = format!("{what}: {cause}");
        self.note(None, EventKind::Outage, Event { detail, ..Event::default() });
    }

    /// Carries out the steward's orders, and those that come of them.
    pub(super) fn obey_coordinator(&mut self, now: Moment) {
        while let Some(order) = self.coordinator.poll_output() {
            match order {
                CoordinatorOutput::Ask(request) => self.out.push_back(HostOutput::Ask(request)),
                CoordinatorOutput::Dial(link, address) => {
                    self.out.push_back(HostOutput::Dial(link, address))
                }
                CoordinatorOutput::Net(action) => self.out.push_back(HostOutput::Net(action)),
                CoordinatorOutput::Store(assignment, epoch, write) => {
                    self.out.push_back(HostOutput::Store(assignment, epoch, write));
                }
                CoordinatorOutput::Unfit(cause) => self.out.push_back(HostOutput::Unfit(cause)),
                CoordinatorOutput::Taken(shard) => self.take_shard(now, shard),
                CoordinatorOutput::Changed => {
                    self.failures.retain(|area| self.coordinator.hosts(area));
                    self.out.push_back(HostOutput::Changed);
                }
                CoordinatorOutput::Load { assignment, epoch, lost_at } => {
                    self.load(now, assignment, epoch, lost_at)
                }
                CoordinatorOutput::Start(assignment, resume) => {
                    self.start(now, assignment, *resume)
                }
                CoordinatorOutput::Release(assignment, ran) => self.release(now, assignment, ran),
                CoordinatorOutput::Durable(assignment, call) => {
                    self.note_durable(now, &assignment, call)
                }
                CoordinatorOutput::Finish(assignment) => self.finish(assignment),
                CoordinatorOutput::End(area, close_reason) => {
                    self.end(now, &area, close_reason.into())
                }
            }
        }
    }

    fn take_shard(&mut self, now: Moment, shard: u32) {
        if !self.is_alone() {
            tracing::info!(shard, "this node hosts the shard now");
            let detail = format!("shard {shard}");
            self.note(None, EventKind::ShardTaken, Event { detail, ..Event::default() });
        }
        self.unlisted.insert(shard);
        self.round_at = now;
    }

    /// Lists the awake areas of an area's shard again, since that area may be one and has not woken.
    pub(super) fn relist(&mut self, area: &AreaId) {
        self.unlisted.insert(shard_of(area, self.settings.coordinator.shards));
    }

    /// Wakes the areas that a shard's last host left awake. They may have letters to send, or seats
    /// to hold.
    fn take_listing(&mut self, now: Moment, listing: Result<Vec<AreaId>, Error>) {
        self.list_at = Some(now + LIST_RETRY);
        match listing {
            Ok(areas) => {
                let (shards, count) =
                    (std::mem::take(&mut self.unlisted), self.settings.coordinator.shards);
                for area in areas.iter().filter(|area| shards.contains(&shard_of(area, count))) {
                    self.wake_for_its_own_sake(now, area);
                }
            }
            Err(error) => self.note_outage(now, "storage", &error.to_string()),
        }
    }

    fn round(&mut self, now: Moment) {
        self.round_at = now + ROUND;
        if !self.unlisted.is_empty() && self.list_at.take_if(|at| *at <= now).is_some() {
            self.out.push_back(HostOutput::ListAwake);
        }
        for area in self.settings.kept_awake.clone() {
            self.wake_for_its_own_sake(now, &area);
        }
        self.expire_calls(now);
        self.put_unwanted_to_sleep(now);
    }
}

impl StateMachine for Host {
    type In = HostInput;
    type Out = HostOutput;

    fn handle(&mut self, now: Moment, mail: HostInput) {
        match mail {
            HostInput::Coordinator(mail) => {
                match &mail {
                    CoordinatorInput::Answered(_, LeaseResponse::Failed(cause)) => {
                        self.note_outage(now, "a request for Leases", cause);
                    }
                    CoordinatorInput::Drain => self.is_draining = true,
                    _ => {}
                }
                self.coordinator.handle(now, mail);
            }
            HostInput::Listed(listing) => self.take_listing(now, listing),
            HostInput::Loaded(assignment, loaded) => self.take_loaded(now, assignment, loaded),
            HostInput::Prepared(assignment, prepared) => {
                self.take_prepared(now, assignment, prepared)
            }
            HostInput::Started(assignment, outcome) => self.take_started(now, assignment, outcome),
            HostInput::Stored(assignment, outcome) => self.take_stored(now, assignment, outcome),
            HostInput::Area(assignment, news) => self.take_news(now, assignment, news),
            HostInput::Left(assignment) => {
                if let Some(slot) = self.slot(&assignment) {
                    (slot.visitors, slot.wanted_at) = (slot.visitors.saturating_sub(1), now);
                }
            }
        }
        self.obey_coordinator(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.coordinator.handle_timeout(now);
        self.obey_coordinator(now);
        if now >= self.round_at {
            self.round(now);
            self.obey_coordinator(now);
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        earliest([self.coordinator.poll_timeout(), Some(self.round_at)])
    }

    fn poll_output(&mut self) -> Option<HostOutput> {
        self.out.pop_front()
    }
}

/// A visit, or else an order, that waits for its area to run.
pub(super) struct Waiter {
    pub call: CallId,
    pub order: Option<AreaOrder>,
    pub deadline: Moment,
}

/// An order that its area has been given.
pub(super) struct OpenOrder {
    pub call: CallId,
    pub deadline: Moment,
    /// The tick of a command.
    pub tick: Option<u64>,
    pub is_durable: bool,
}
