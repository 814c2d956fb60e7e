//! An area's lifecycle on a host: it is requested, loaded and started, and later it sleeps, moves
//! or fails.

use std::time::Duration;

use hushnet_base::{
    AreaId, CloseReason, Error, ErrorKind, Moment, StateMachine, player_number, printable,
};
use hushnet_proto::{CloseCode, Event, EventKind};
use hushnet_protocol::{LoadedArea, StorageWrite, admission::no_such_area};
use hushnet_sim::{Setup, hash_bytes};

use super::{
    Host, HostOutput, Launch, Preparation, Prepared,
    failures::{AreaRefusal, unreadable},
    host::{AreaSlot, SWEEP_INTERVAL, Stage, Waiter},
    jobs::{Origin, Source},
};
use crate::{
    area::{AreaEvent, AreaOutput, AreaSettings, ExecutedRun, Pace, ResumeState, SequencerInput},
    cluster::{Assignment, CoordinatorInput, WriteOutcome},
    orders::{AreaOrder, Creation},
};

/// The most areas that storage may hold, awake or asleep. Each host counts those that were stored
/// when it started, and those that it has created since.
const STORED_AREAS: usize = 65_536;

fn full(cause: &str) -> AreaRefusal {
    CloseReason::full(cause, Duration::from_secs(5)).into()
}

/// Logs the ways in which an area's stored state overrides the server's settings.
fn log_what_is_resumed(
    area: &AreaId,
    ResumeState { journal, controls, .. }: &ResumeState,
    counts_down: bool,
) {
    let (tick, paused) = (journal.end(), controls.paused);
    if tick > 0 || paused || controls.broadcast_delay_ms.is_some() {
        let operators_delay_ms = controls.broadcast_delay_ms;
        tracing::info!(%area, tick, paused, operators_delay_ms, "resuming from storage");
    }
    if tick > 0 && counts_down {
        tracing::warn!(
            %area,
            "the area has run before, so it does not wait for the event's start: use `admin start`, or a new data folder"
        );
    }
}

impl Host {
    /// Marks an area as wanted, and requests it from the coordinator unless it already has a slot.
    pub(super) fn want(
        &mut self,
        now: Moment,
        area: &AreaId,
    ) -> Result<&mut AreaSlot, AreaRefusal> {
        if !self.slots.contains_key(area) {
            if let Some(refusal) = self.failures.refusal(now, area) {
                return Err(refusal);
            }
            let is_full = self.slots.len() + self.failures.count_final() >= self.settings.max_areas;
            if is_full && self.hosts(area) && !self.settings.kept_awake.contains(area) {
                return Err(full("the server has reached its limit of awake areas"));
            }
            self.coordinator.handle(now, CoordinatorInput::Want(area.clone()));
        }
        let slot = self.slots.entry(area.clone()).or_default();
        slot.wanted_at = now;
        Ok(slot)
    }

    pub(super) fn wake_without_client(&mut self, now: Moment, area: &AreaId) {
        if self.hosts(area) && !self.is_draining {
            // No client waits for the answer, and any failure behind a refusal has already been
            // logged.
            _ = self.want(now, area);
        }
    }

    fn settings_for(&mut self, area: &AreaId) -> AreaSettings {
        let fixed = self.settings.seed.map(|seed| seed ^ hash_bytes(area.as_str().as_bytes()));
        let seed = fixed.unwrap_or_else(|| self.rng.bits());
        let incarnation = self.rng.bits();
        AreaSettings { seed, incarnation, ..self.settings.area.clone() }
    }

    pub(super) fn load(&mut self, now: Moment, assignment: Assignment, epoch: u64, lost_at: u64) {
        let slot = self.slots.entry(assignment.area.clone()).or_default();
        slot.assignment = Some(assignment.clone());
        slot.lost_at = lost_at;
        slot.epoch = epoch;
        slot.wanted_at = now;
        self.out.push_back(HostOutput::Load(assignment, epoch));
    }

    pub(super) fn on_loaded(
        &mut self,
        now: Moment,
        assignment: Assignment,
        loaded: Result<Box<LoadedArea>, Error>,
    ) {
        let Some(lost_at) = self.slot(&assignment).map(|slot| slot.lost_at) else { return };
        let LoadedArea { journal, controls, left_open_in, rewound } = match loaded {
            Ok(loaded) => *loaded,
            Err(error) => return self.fail_to_wake(now, assignment, error),
        };
        let may_lack_ticks = rewound || left_open_in.is_some_and(|epoch| epoch < lost_at);
        if rewound && journal.is_none() {
            self.log_revival(&assignment.area, self.settings.area.rules.first_tick);
        }
        let source = match journal {
            Some(journal)
                if !may_lack_ticks && journal.base.game == self.settings.coordinator.game =>
            {
                let loaded = CoordinatorInput::Loaded(assignment, (journal, controls).into());
                return self.coordinator.handle(now, loaded);
            }
            Some(journal) => Source::Stored(journal.into()),
            None if !self.may_create(&assignment) => {
                let cause = format!("the area {} has not been created", assignment.area);
                return self.fail_to_wake(
                    now,
                    assignment,
                    Error::new(ErrorKind::NoSuchArea, cause),
                );
            }
            None => Source::New(self.choose_creation(&assignment)),
        };
        let area = assignment.area.clone();
        let settings = self.settings_for(&area);
        let preparation = Preparation { area, settings, source, controls };
        self.out.push_back(HostOutput::Prepare(assignment, preparation.into()));
    }

    /// Whether the area is wanted by anything other than orders that only read it.
    fn may_create(&mut self, assignment: &Assignment) -> bool {
        let may_create = |waiter: &Waiter| waiter.order.as_ref().is_none_or(AreaOrder::may_create);
        self.settings.kept_awake.contains(&assignment.area)
            || self
                .slot(assignment)
                .is_none_or(|slot| slot.waiters.is_empty() || slot.waiters.iter().any(may_create))
    }

    /// What a new area is made from: the first order to create it, or else the server's own setup
    /// if the area is kept awake. An area that a client has only named gets no setup.
    fn choose_creation(&mut self, assignment: &Assignment) -> Creation {
        let is_kept_awake = self.settings.kept_awake.contains(&assignment.area);
        let setup = if is_kept_awake { self.settings.setup.clone() } else { Setup::default() };
        let ordered = self.slot(assignment).and_then(|slot| {
            slot.waiters.iter().find_map(|waiter| {
                let Some(AreaOrder::Create(creation)) = &waiter.order else { return None };
                slot.created_by = Some(waiter.call);
                Some(creation.clone())
            })
        });
        ordered.unwrap_or(Creation::Setup(setup))
    }

    pub(super) fn on_prepared(
        &mut self,
        now: Moment,
        assignment: Assignment,
        prepared: Result<Box<Prepared>, Error>,
    ) {
        let Some(slot) = self.slot(&assignment) else { return };
        let prepared = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return self.fail_to_wake(now, assignment, error),
        };
        match &prepared.origin {
            Origin::Migrated(old) => {
                let (epoch, write) = (slot.epoch, StorageWrite::KeepReplaced(old.clone()));
                let (from, tick) = (printable(&old.game), prepared.journal.end());
                tracing::info!(area = %assignment.area, from, tick, "migrating the area");
                slot.migrated = Some(prepared);
                return self.out.push_back(HostOutput::Store(assignment, epoch, write.into()));
            }
            Origin::Revived => self.log_revival(&assignment.area, prepared.journal.end()),
            Origin::Created if self.settings.stored_areas >= STORED_AREAS => {
                let refusal = full(&format!("the server keeps {STORED_AREAS} areas already"));
                return self.give_up(now, assignment, refusal);
            }
            Origin::Created => self.settings.stored_areas += 1,
        }
        self.open_prepared(now, assignment, *prepared);
    }

    fn open_prepared(&mut self, now: Moment, assignment: Assignment, prepared: Prepared) {
        let Prepared { journal, controls, .. } = prepared;
        self.coordinator
            .handle(now, CoordinatorInput::Loaded(assignment, (journal, controls).into()));
    }

    fn log_revival(&mut self, area: &AreaId, tick: u64) {
        let detail = "any later ticks are lost";
        let cause = if self.is_standalone() {
            "the newest journal is gone"
        } else {
            "the host and its standby were lost"
        };
        tracing::warn!(%area, tick, "{cause}: {detail}");
        let event = Event { tick, detail: detail.to_owned(), ..Event::default() };
        self.log_event(Some(area), EventKind::Revived, event);
    }

    pub(super) fn start(&mut self, now: Moment, assignment: Assignment, mut resume: ResumeState) {
        let area = assignment.area.clone();
        let settings = self.settings_for(&area);
        // If the server's configured delay was raised after an operator set the stored one, the
        // configuration is the later decision, and overrides a shorter stored delay.
        let configured = self.settings.coordinator.broadcast_delay.as_millis() as u32;
        let is_raised = configured > resume.controls.configured_delay_ms;
        resume.controls.broadcast_delay_ms.take_if(|stored| is_raised && *stored < configured);
        if self.settings.kept_awake.contains(&area) {
            log_what_is_resumed(&area, &resume, settings.start_in > now + Duration::from_secs(1));
        }
        let slot = self.slots.entry(area.clone()).or_default();
        slot.stage = Stage::Starting { must_finish: false };
        slot.assignment = Some(assignment.clone());
        slot.executed = resume.journal.end();
        slot.released = resume.journal.end();
        slot.setup_hash = resume.journal.base.setup_hash;
        resume.controls.closing = None;
        slot.controls = resume.controls.clone();
        self.out.push_back(HostOutput::Start(assignment, Launch { area, settings, resume }.into()));
    }

    pub(super) fn on_started(
        &mut self,
        now: Moment,
        assignment: Assignment,
        outcome: Result<(), Error>,
    ) {
        let Some(slot) = self.slot(&assignment) else {
            let close_reason = CloseReason::hostless(&assignment.area);
            return self.out.push_back(HostOutput::Stop(assignment, close_reason));
        };
        if let Err(error) = outcome {
            return self.fail_to_wake(now, assignment, error);
        }
        slot.wanted_at = now;
        slot.pace = Pace::Full;
        let stage = std::mem::replace(&mut slot.stage, Stage::Running);
        if self.failures.forget(&assignment.area) {
            tracing::info!(area = %assignment.area, "the area runs again");
        }
        tracing::debug!(area = %assignment.area, "awake");
        if matches!(stage, Stage::Starting { must_finish: true }) {
            self.finish(assignment);
        } else {
            self.serve_waiters(now, &assignment.area);
        }
    }

    pub(super) fn on_area_event(&mut self, now: Moment, assignment: Assignment, event: AreaEvent) {
        let Some(slot) = self.slot(&assignment) else { return };
        match event {
            AreaEvent::Executed(executed) => {
                slot.executed = executed.run.end;
                self.coordinator.handle(now, CoordinatorInput::Ran(assignment, executed));
            }
            AreaEvent::Overdue(tick) if tick == slot.executed => {
                let cause =
                    format!("the game hangs: it has not finished the ticks from {tick} on in 10 s");
                self.fail_permanently(now, assignment, cause);
            }
            // The game has executed the run, so storage or a standby is holding it up. That is not
            // the area's fault.
            AreaEvent::Overdue(_) => {}
            AreaEvent::Finished { may_sleep, closing } => {
                slot.controls.closing = Some(*closing);
                self.store_controls(now, assignment.clone(), None);
                self.coordinator.handle(now, CoordinatorInput::Finished { assignment, may_sleep });
            }
            AreaEvent::Answered(call, tick, answer) => {
                if let Some(order) = slot.orders.iter_mut().find(|order| order.call == call) {
                    order.answer = Some((tick, answer));
                }
                self.answer_orders(now, &assignment.area);
            }
            AreaEvent::Busy(is_busy) => {
                slot.is_busy = is_busy;
                slot.wanted_at = now;
            }
            AreaEvent::Queue(players) => {
                slot.controls.queue = players.into_iter().map(player_number).collect();
                self.store_controls(now, assignment, None);
            }
            AreaEvent::Scheduled(call, tick, commands) => {
                slot.controls.commands = commands;
                self.on_scheduled(&assignment, call, tick);
                self.store_controls(now, assignment, Some(call));
            }
            AreaEvent::Rejected(call, outcome) => self.reject(&assignment, call, outcome),
            AreaEvent::Failed(cause) => self.fail_permanently(now, assignment, cause),
        }
    }

    pub(super) fn release(
        &mut self,
        now: Moment,
        assignment: Assignment,
        executed: Box<ExecutedRun>,
    ) {
        let Some(slot) = self.slot(&assignment) else { return };
        slot.released = executed.run.end;
        self.out.push_back(HostOutput::ToArea(
            assignment.clone(),
            AreaOutput::Sequencer(SequencerInput::Release(executed)),
        ));
        self.answer_orders(now, &assignment.area);
    }

    pub(super) fn on_stored(
        &mut self,
        now: Moment,
        assignment: Assignment,
        outcome: Result<(), Error>,
    ) {
        if let Some(slot) = self.slot(&assignment) {
            if let Some(migrated) = slot.migrated.take() {
                return match outcome {
                    Ok(()) => self.open_prepared(now, assignment, *migrated),
                    Err(error) => self.fail_to_wake(now, assignment, error),
                };
            }
            slot.stalled_by =
                outcome.as_ref().err().map(|error| Error::new(ErrorKind::Storage, error));
        }
        let stored = match outcome {
            Ok(()) => WriteOutcome::Done,
            Err(error) if error.kind() == ErrorKind::Unreachable => {
                self.log_outage(now, "storage", &error.to_string());
                WriteOutcome::Retry
            }
            Err(error) => {
                self.fail(now, assignment.clone(), error, false);
                WriteOutcome::Failed
            }
        };
        self.coordinator.handle(now, CoordinatorInput::Stored(assignment, stored));
    }

    pub(super) fn put_unwanted_to_sleep(&mut self, now: Moment) {
        let idle_timeout = self.settings.sleep_after.max(SWEEP_INTERVAL);
        for slot in self.slots.values().filter(|slot| slot.stage == Stage::Running) {
            if let Some(assignment) = &slot.assignment
                && !(slot.is_busy || slot.is_attended())
                && now >= slot.wanted_at + idle_timeout
                && !self.settings.kept_awake.contains(&assignment.area)
            {
                self.coordinator.handle(now, CoordinatorInput::Sleep(assignment.clone()));
            }
        }
    }

    /// Injects a fault: puts an area to sleep even if it is in use.
    pub fn force_sleep(&mut self, now: Moment, area: &AreaId) {
        if let Some(assignment) = self.slots.get(area).and_then(|slot| slot.assignment.clone()) {
            self.coordinator.handle(now, CoordinatorInput::Sleep(assignment));
            self.drain_coordinator(now);
        }
    }

    pub(super) fn finish(&mut self, assignment: Assignment) {
        let Some(slot) = self.slot(&assignment) else { return };
        if matches!(slot.stage, Stage::Starting { .. }) {
            slot.stage = Stage::Starting { must_finish: true };
        } else {
            slot.stage = Stage::Finishing;
            self.out.push_back(HostOutput::ToArea(
                assignment,
                AreaOutput::Sequencer(SequencerInput::Finish),
            ));
        }
    }

    /// Stops an area if it is running, and answers its links, orders and waiters. If the area has
    /// only gone to sleep, its waiters wake it again.
    pub(super) fn end(&mut self, now: Moment, area: &AreaId, refusal: AreaRefusal) {
        let Some(slot) = self.slots.remove(area) else { return };
        if let Some(assignment) =
            slot.assignment.filter(|_| matches!(slot.stage, Stage::Running | Stage::Finishing))
        {
            self.out.push_back(HostOutput::Stop(assignment, refusal.close_reason.clone()));
        }
        for order in slot.orders {
            self.abandon(order, &refusal);
        }
        for waiter in slot.waiters {
            if refusal.close_reason.code == CloseCode::Stale {
                self.wait_for(now, area, waiter);
            } else {
                self.refuse(waiter, &refusal);
            }
        }
    }

    fn give_up(&mut self, now: Moment, assignment: Assignment, refusal: AreaRefusal) {
        // The coordinator must learn of the failure before `end` lets a waiter request the area
        // again.
        self.coordinator.handle(now, CoordinatorInput::Failed(assignment.clone()));
        self.end(now, &assignment.area, refusal);
    }

    fn fail_to_wake(&mut self, now: Moment, assignment: Assignment, error: Error) {
        match error.kind() {
            ErrorKind::NoSuchArea => {
                let area = assignment.area.clone();
                // Another order to create the area may have a setup that the game accepts.
                let untried = self.slot(&assignment).map_or_else(Vec::new, |slot| {
                    let is_untried = |waiter: &mut Waiter| {
                        matches!(waiter.order, Some(AreaOrder::Create(_)))
                            && slot.created_by != Some(waiter.call)
                    };
                    slot.waiters.extract_if(.., is_untried).collect()
                });
                let refusal = AreaRefusal {
                    close_reason: no_such_area(&area),
                    detail: error.to_string().into(),
                };
                self.give_up(now, assignment, refusal);
                for waiter in untried {
                    self.wait_for(now, &area, waiter);
                }
            }
            ErrorKind::Unreachable if !self.is_standalone() => {
                self.log_outage(now, "storage", &error.to_string());
                let refusal = AreaRefusal {
                    close_reason: unreadable(&assignment.area),
                    detail: error.to_string().into(),
                };
                self.relist(&assignment.area);
                self.give_up(now, assignment, refusal);
            }
            _ => self.fail(now, assignment, error, false),
        }
    }

    fn fail_permanently(&mut self, now: Moment, assignment: Assignment, cause: String) {
        let Some(slot) = self.slot(&assignment) else { return };
        // A command that has not run yet may be the cause. Drop those, or the area would fail again
        // after every restart.
        let executed = slot.executed;
        let before = slot.controls.commands.len();
        slot.controls.commands.retain(|command| command.tick < executed);
        if let dropped @ 1.. = before - slot.controls.commands.len() {
            tracing::warn!(area = %assignment.area, dropped, "operators' commands that had not run are dropped");
            self.store_controls(now, assignment.clone(), None);
        }
        self.fail(now, assignment, Error::new(ErrorKind::Game, cause), true);
    }

    fn fail(&mut self, now: Moment, assignment: Assignment, error: Error, is_final: bool) {
        let area = assignment.area.clone();
        let failure = error.to_string();
        if self.slot(&assignment).is_none() {
            return tracing::error!(%area, failure, "an area that has ended cannot be stored");
        }
        if self.failures.record(now, &area, error, is_final) {
            let next = if is_final { "" } else { ", and is tried again when it is wanted" };
            tracing::error!(%area, failure, "the area has stopped{next}");
            self.log_event(
                Some(&area),
                EventKind::AreaFailed,
                Event { detail: failure, ..Event::default() },
            );
        }
        let refusal = self.failures.refusal(now, &area);
        self.give_up(now, assignment, refusal.unwrap_or_else(|| unreadable(&area).into()));
    }
}
