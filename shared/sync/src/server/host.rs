//! A host's state, and what it does with its mail and its timeouts.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use hushnet_proto::{Controls, Event, EventKind};
use hushnet_sim::{AreaId, Rng};

use super::{
    HostMail, HostSettings, Output,
    calls::{OpenOrder, Waiter},
    failures::Failures,
};
use crate::{
    Moment, Part,
    client::Error,
    cluster::{Answer, Order, Standing, Steward, StewardMail, Tenure},
    directory::shard_of,
    earliest,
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
    pub tenure: Option<Tenure>,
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
    pub(super) steward: Steward,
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
    pub(super) out: VecDeque<Output>,
}

impl Host {
    /// A host with no shard yet.
    pub fn new(mut settings: HostSettings) -> Self {
        settings.area.origin = settings.steward.origin;
        Self {
            steward: Steward::new(settings.steward.clone()),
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
    pub fn standing(&self) -> Standing {
        self.steward.standing()
    }

    /// Whether it has drained: it has no part in any shard, and all its areas are stored.
    pub fn is_drained(&self) -> bool {
        self.steward.is_drained()
    }

    /// Whether it hosts an area's shard.
    pub fn hosts(&self, area: &AreaId) -> bool {
        self.steward.hosts(area)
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
        self.settings.steward.alone.is_some()
    }

    pub(super) fn slot(&mut self, tenure: &Tenure) -> Option<&mut Slot> {
        self.slots.get_mut(&tenure.area).filter(|slot| slot.tenure.as_ref() == Some(tenure))
    }

    pub(super) fn note(&mut self, area: Option<&AreaId>, kind: EventKind, event: Event) {
        let event = Event { kind: kind.into(), ..event };
        self.out.push_back(Output::Note(area.cloned(), event.into()));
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
    pub(super) fn obey_steward(&mut self, now: Moment) {
        while let Some(order) = self.steward.poll_output() {
            match order {
                Order::Ask(request) => self.out.push_back(Output::Ask(request)),
                Order::Dial(link, address) => self.out.push_back(Output::Dial(link, address)),
                Order::Net(action) => self.out.push_back(Output::Net(action)),
                Order::Store(tenure, epoch, write) => {
                    self.out.push_back(Output::Store(tenure, epoch, write));
                }
                Order::Unfit(cause) => self.out.push_back(Output::Unfit(cause)),
                Order::Taken(shard) => self.take_shard(now, shard),
                Order::Changed => {
                    self.failures.retain(|area| self.steward.hosts(area));
                    self.out.push_back(Output::Changed);
                }
                Order::Load { tenure, epoch, lost_at } => self.load(now, tenure, epoch, lost_at),
                Order::Start(tenure, resume) => self.start(now, tenure, *resume),
                Order::Release(tenure, ran) => self.release(now, tenure, ran),
                Order::Durable(tenure, call) => self.note_durable(now, &tenure, call),
                Order::Finish(tenure) => self.finish(tenure),
                Order::End(area, closure) => self.end(now, &area, closure.into()),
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
        self.unlisted.insert(shard_of(area, self.settings.steward.shards));
    }

    /// Wakes the areas that a shard's last host left awake. They may have letters to send, or seats
    /// to hold.
    fn take_listing(&mut self, now: Moment, listing: Result<Vec<AreaId>, Error>) {
        self.list_at = Some(now + LIST_RETRY);
        match listing {
            Ok(areas) => {
                let (shards, count) =
                    (std::mem::take(&mut self.unlisted), self.settings.steward.shards);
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
            self.out.push_back(Output::ListAwake);
        }
        for area in self.settings.kept_awake.clone() {
            self.wake_for_its_own_sake(now, &area);
        }
        self.expire_calls(now);
        self.put_unwanted_to_sleep(now);
    }
}

impl Part for Host {
    type In = HostMail;
    type Out = Output;

    fn handle(&mut self, now: Moment, mail: HostMail) {
        match mail {
            HostMail::Steward(mail) => {
                match &mail {
                    StewardMail::Answered(_, Answer::Failed(cause)) => {
                        self.note_outage(now, "a request for Leases", cause);
                    }
                    StewardMail::Drain => self.is_draining = true,
                    _ => {}
                }
                self.steward.handle(now, mail);
            }
            HostMail::Listed(listing) => self.take_listing(now, listing),
            HostMail::Loaded(tenure, loaded) => self.take_loaded(now, tenure, loaded),
            HostMail::Prepared(tenure, prepared) => self.take_prepared(now, tenure, prepared),
            HostMail::Started(tenure, outcome) => self.take_started(now, tenure, outcome),
            HostMail::Stored(tenure, outcome) => self.take_stored(now, tenure, outcome),
            HostMail::Area(tenure, news) => self.take_news(now, tenure, news),
            HostMail::Left(tenure) => {
                if let Some(slot) = self.slot(&tenure) {
                    (slot.visitors, slot.wanted_at) = (slot.visitors.saturating_sub(1), now);
                }
            }
        }
        self.obey_steward(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.steward.handle_timeout(now);
        self.obey_steward(now);
        if now >= self.round_at {
            self.round(now);
            self.obey_steward(now);
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        earliest([self.steward.poll_timeout(), Some(self.round_at)])
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.out.pop_front()
    }
}
