//! A host's state, and the dispatch of its inputs and timeouts.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use hushnet_base::{AreaId, Error, Moment, Rng, StateMachine, earliest};
use hushnet_proto::{Controls, Event, EventKind};
use hushnet_protocol::LeaseResponse;

use super::{HostInput, HostOutput, HostSettings, Prepared, failures::Failures};
use crate::{
    area::{AreaOutput, Pace, SequencerInput},
    cluster::{Assignment, ClusterStatus, Coordinator, CoordinatorInput, CoordinatorOutput},
    directory::shard_of,
    orders::{AreaOrder, CallId, QueryAnswer},
};

/// How often the host checks which areas may sleep and which calls have timed out.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

/// With more attended areas than this, those that nobody watches are sealed half as often. This many
/// make 200 syncs of the disk a second.
const FULL_PACE_AREAS: usize = 20;

/// The minimum time between two warnings about the same kind of outage.
const OUTAGE_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The wait before storage is asked again which areas are awake.
const LIST_RETRY: Duration = Duration::from_secs(1);

/// Where an area is in its lifecycle.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// The area is requested or loading, and has no state machines yet.
    #[default]
    Waking,
    /// The area's state machines are being built.
    Starting {
        /// Whether the area must finish as soon as it has started.
        must_finish: bool,
    },
    Running,
    /// The area is releasing its last seals, before it sleeps or moves to another host.
    Finishing,
}

/// The host's record of an area that is waking, running or finishing.
#[derive(Default)]
pub(super) struct AreaSlot {
    pub stage: Stage,
    /// This is `None` until the coordinator has assigned the area.
    pub assignment: Option<Assignment>,
    /// The last Lease epoch that began with both the shard's host and its standby lost, as known
    /// when the area was loaded.
    pub lost_at: u64,
    /// The Lease epoch under which the area was loaded.
    pub epoch: u64,
    /// The operator's call that the area is created for.
    pub created_by: Option<CallId>,
    /// The migrated area, while storage is keeping a copy of its old state.
    pub migrated: Option<Box<Prepared>>,
    /// The hash of the setup, once the area has started.
    pub setup_hash: u64,
    pub waiters: Vec<Waiter>,
    pub orders: Vec<PendingOrder>,
    /// How many admitted links are still open.
    pub links: usize,
    pub is_busy: bool,
    /// What the sequencer was last told.
    pub pace: Pace,
    pub wanted_at: Moment,
    pub controls: Controls,
    /// The end of the last run that the game has executed.
    pub executed: u64,
    /// The end of the last run that has been released.
    pub released: u64,
    /// The error of the last write to storage, if that write failed.
    pub stalled_by: Option<Error>,
}

impl AreaSlot {
    /// Whether the area has a link, an order to answer or a command to apply.
    pub fn is_attended(&self) -> bool {
        let last_command = self.controls.commands.last().filter(|_| !self.controls.paused);
        let has_commands = last_command.is_some_and(|command| command.tick >= self.released);
        has_commands || self.links > 0 || !self.orders.is_empty() || !self.waiters.is_empty()
    }

    /// The message for the sequencer, if its pace has to change. `attended` is the pace of an area
    /// that [is attended](Self::is_attended).
    pub fn poll_pace(&mut self, attended: Pace) -> Option<HostOutput> {
        let pace = if self.is_attended() { attended } else { Pace::Unattended };
        if self.stage != Stage::Running || std::mem::replace(&mut self.pace, pace) == pace {
            return None;
        }
        let input = AreaOutput::Sequencer(SequencerInput::Pace(pace));
        Some(HostOutput::ToArea(self.assignment.clone()?, input))
    }
}

/// Admits links, wakes areas and lets them sleep, and carries out operators' orders.
pub struct Host {
    pub(super) settings: HostSettings,
    pub(super) coordinator: Coordinator,
    pub(super) slots: BTreeMap<AreaId, AreaSlot>,
    pub(super) failures: Failures,
    pub(super) rng: Rng,
    pub(super) is_draining: bool,
    /// The pace of the areas that are attended.
    pub(super) pace: Pace,
    /// The shards whose awake areas still have to be listed from storage.
    unlisted: BTreeSet<u32>,
    /// The shards that the request in flight is for. Its answer may be too old for a shard that was
    /// taken later.
    being_listed: BTreeSet<u32>,
    /// When storage may next be asked for that list, or `None` while a request is in flight.
    list_at: Option<Moment>,
    /// When each kind of outage was last logged.
    outages: BTreeMap<&'static str, Moment>,
    sweep_at: Moment,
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
            pace: Pace::Full,
            unlisted: BTreeSet::new(),
            being_listed: BTreeSet::new(),
            list_at: Some(Moment::ZERO),
            outages: BTreeMap::new(),
            sweep_at: Moment::ZERO,
            out: VecDeque::new(),
            settings,
        }
    }

    /// The shards that this host hosts or is the standby for.
    pub fn cluster_status(&self) -> ClusterStatus {
        self.coordinator.status()
    }

    /// Whether the drain is complete: the host has no role in any shard, and each of its areas is
    /// stored or handed over.
    pub fn is_drained(&self) -> bool {
        self.coordinator.is_drained()
    }

    /// Whether this host has the area's shard.
    pub fn hosts(&self, area: &AreaId) -> bool {
        self.coordinator.hosts(area)
    }

    /// Whether an area is being woken. This stays `true` once the area runs.
    pub fn is_waking(&self, area: &AreaId) -> bool {
        self.slots.contains_key(area)
    }

    /// The error that keeps an area from running: the area's failure, or else that of its last
    /// write.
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

    /// Whether an area's game has failed, so that the area will not be retried.
    pub fn has_given_up(&self, area: &AreaId) -> bool {
        self.failures.is_final(area)
    }

    /// Why the host should fail its readiness check: an area that it keeps awake has failed or
    /// cannot be stored. This applies only outside a cluster, because a host in a cluster still has
    /// other shards to serve.
    pub fn unready(&self) -> Option<&'static str> {
        if !self.is_standalone() {
            return None;
        }
        self.settings.kept_awake.iter().find_map(|area| match self.slots.get(area) {
            _ if self.failures.get(area).is_some() => {
                Some("an area that it keeps awake has failed")
            }
            Some(slot) if slot.stalled_by.is_some() => Some("it cannot write to its storage"),
            _ => None,
        })
    }

    pub(super) fn is_standalone(&self) -> bool {
        self.settings.coordinator.fixed_shard.is_some()
    }

    pub(super) fn slot(&mut self, assignment: &Assignment) -> Option<&mut AreaSlot> {
        self.slots
            .get_mut(&assignment.area)
            .filter(|slot| slot.assignment.as_ref() == Some(assignment))
    }

    pub(super) fn log_event(&mut self, area: Option<&AreaId>, kind: EventKind, event: Event) {
        let event = Event { kind: kind.into(), ..event };
        self.out.push_back(HostOutput::LogEvent(area.cloned(), event.into()));
    }

    pub(super) fn log_outage(&mut self, now: Moment, what: &'static str, cause: &str) {
        if self.outages.get(what).is_none_or(|&at| now >= at + OUTAGE_LOG_INTERVAL) {
            self.outages.insert(what, now);
            tracing::warn!(cause, "{what} has failed: trying again");
        }
        let detail = format!("{what}: {cause}");
        self.log_event(None, EventKind::Outage, Event { detail, ..Event::default() });
    }

    /// Handles the coordinator's outputs until none is left, including any that handling them
    /// causes.
    pub(super) fn drain_coordinator(&mut self, now: Moment) {
        while let Some(output) = self.coordinator.poll_output() {
            match output {
                CoordinatorOutput::LeaseRequest(request) => {
                    self.out.push_back(HostOutput::LeaseRequest(request))
                }
                CoordinatorOutput::Dial(link, address) => {
                    self.out.push_back(HostOutput::Dial(link, address))
                }
                CoordinatorOutput::Net(action) => self.out.push_back(HostOutput::Net(action)),
                CoordinatorOutput::Store(assignment, epoch, write) => {
                    self.out.push_back(HostOutput::Store(assignment, epoch, write));
                }
                CoordinatorOutput::Misconfigured(cause) => {
                    self.out.push_back(HostOutput::Misconfigured(cause))
                }
                CoordinatorOutput::ShardAcquired(shard) => self.on_shard_acquired(now, shard),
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
                CoordinatorOutput::Release(assignment, executed) => {
                    self.release(now, assignment, executed)
                }
                CoordinatorOutput::Durable(assignment, call) => {
                    self.on_durable(now, &assignment, call)
                }
                CoordinatorOutput::Finish(assignment) => self.finish(assignment),
                CoordinatorOutput::End(area, close_reason) => {
                    self.end(now, &area, close_reason.into())
                }
            }
        }
    }

    fn on_shard_acquired(&mut self, now: Moment, shard: u32) {
        if !self.is_standalone() {
            tracing::info!(shard, "this node hosts the shard now");
            let detail = format!("shard {shard}");
            self.log_event(None, EventKind::ShardTaken, Event { detail, ..Event::default() });
        }
        self.unlisted.insert(shard);
        self.sweep_at = now;
    }

    /// Schedules another listing for an area's shard. The area has failed to wake, and the listing
    /// retries it if storage has it as awake.
    pub(super) fn relist(&mut self, area: &AreaId) {
        self.unlisted.insert(shard_of(area, self.settings.coordinator.shards));
    }

    /// Wakes the areas that a shard's previous host left awake. They may have messages to send, or
    /// seats to hold.
    fn on_listed(&mut self, now: Moment, listing: Result<Vec<AreaId>, Error>) {
        self.list_at = Some(now + LIST_RETRY);
        let shards = std::mem::take(&mut self.being_listed);
        match listing {
            Ok(areas) => {
                let count = self.settings.coordinator.shards;
                for area in areas.iter().filter(|area| shards.contains(&shard_of(area, count))) {
                    self.wake_without_client(now, area);
                }
            }
            Err(error) => {
                self.unlisted.extend(shards);
                self.log_outage(now, "storage", &error.to_string());
            }
        }
    }

    fn sweep(&mut self, now: Moment) {
        self.sweep_at = now + SWEEP_INTERVAL;
        if !self.unlisted.is_empty() && self.list_at.take_if(|at| *at <= now).is_some() {
            self.being_listed = std::mem::take(&mut self.unlisted);
            self.out.push_back(HostOutput::ListAwake);
        }
        for area in self.settings.kept_awake.clone() {
            self.wake_without_client(now, &area);
        }
        self.expire_calls(now);
        let attended = self.slots.values().filter(|slot| slot.is_attended()).count();
        self.pace = if attended > FULL_PACE_AREAS { Pace::Half } else { Pace::Full };
        self.out.extend(self.slots.values_mut().filter_map(|slot| slot.poll_pace(self.pace)));
        self.put_unwanted_to_sleep(now);
    }
}

impl StateMachine for Host {
    type In = HostInput;
    type Out = HostOutput;

    fn handle(&mut self, now: Moment, input: HostInput) {
        match input {
            HostInput::Coordinator(input) => {
                match &input {
                    CoordinatorInput::LeaseResponse(_, LeaseResponse::Failed(cause)) => {
                        self.log_outage(now, "a request for Leases", cause);
                    }
                    CoordinatorInput::Drain => self.is_draining = true,
                    _ => {}
                }
                self.coordinator.handle(now, input);
            }
            HostInput::Listed(listing) => self.on_listed(now, listing),
            HostInput::Loaded(assignment, loaded) => self.on_loaded(now, assignment, loaded),
            HostInput::Prepared(assignment, prepared) => {
                self.on_prepared(now, assignment, prepared)
            }
            HostInput::Started(assignment, outcome) => self.on_started(now, assignment, outcome),
            HostInput::Stored(assignment, outcome) => self.on_stored(now, assignment, outcome),
            HostInput::Area(assignment, event) => self.on_area_event(now, assignment, event),
            HostInput::LinkClosed(assignment) => {
                if let Some(slot) = self.slot(&assignment) {
                    slot.links = slot.links.saturating_sub(1);
                    slot.wanted_at = now;
                }
            }
        }
        self.drain_coordinator(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.coordinator.handle_timeout(now);
        self.drain_coordinator(now);
        if now >= self.sweep_at {
            self.sweep(now);
            self.drain_coordinator(now);
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        earliest([self.coordinator.poll_timeout(), Some(self.sweep_at)])
    }

    fn poll_output(&mut self) -> Option<HostOutput> {
        self.out.pop_front()
    }
}

/// A call that waits for its area to run: an operator's order, or a new link if `order` is `None`.
pub(super) struct Waiter {
    pub call: CallId,
    pub order: Option<AreaOrder>,
    pub deadline: Moment,
}

/// An order that has been passed to its area, and is not answered yet.
pub(super) struct PendingOrder {
    pub call: CallId,
    pub deadline: Moment,
    /// The tick of a command, once the area has scheduled it.
    pub tick: Option<u64>,
    pub is_durable: bool,
    /// The answer to a query, and the tick before which all must be released first.
    pub answer: Option<(u64, QueryAnswer)>,
}

#[cfg(test)]
mod tests {
    use hushnet_proto::Pod;

    use super::*;
    use crate::{area::AreaSettings, cluster::CoordinatorSettings};

    #[test]
    fn a_shard_that_is_taken_during_a_listing_gets_a_listing_of_its_own() {
        let mut host = Host::new(HostSettings {
            coordinator: CoordinatorSettings {
                game: "test/1",
                pod: Pod::default(),
                shards: 2,
                fixed_shard: None,
                origin: Duration::ZERO,
                broadcast_delay: Duration::ZERO,
            },
            area: AreaSettings::default(),
            seed: None,
            entropy: 0,
            kept_awake: Vec::new(),
            setup: hushnet_sim::Setup::default(),
            max_areas: 8,
            sleep_after: Duration::ZERO,
            stored_areas: 0,
            directory: None,
        });
        let lists_at = |host: &mut Host, now| {
            host.sweep(now);
            host.out.drain(..).any(|output| matches!(output, HostOutput::ListAwake))
        };
        host.on_shard_acquired(Moment::ZERO, 0);
        assert!(lists_at(&mut host, Moment::ZERO));
        host.on_shard_acquired(Moment::ZERO, 1);
        host.on_listed(Moment::ZERO, Ok(Vec::new()));
        assert!(lists_at(&mut host, LIST_RETRY));
        host.on_listed(LIST_RETRY, Ok(Vec::new()));
        assert!(!lists_at(&mut host, LIST_RETRY * 2));
    }
}
