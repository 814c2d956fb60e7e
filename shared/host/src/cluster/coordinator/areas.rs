//! The coordinator's side of an area's lifecycle: loading or taking over the area, releasing its
//! seals, and storing it.

use std::time::Duration;

use hushnet_base::{AreaId, CloseReason, Moment};
use hushnet_proto::{CloseCode, Controls, replication_message::Kind};
use hushnet_protocol::{AreaJournal, StorageWrite};

use super::Coordinator;
use crate::{
    area::ExecutedRun,
    cluster::{
        Assignment, CoordinatorOutput, WriteOutcome,
        replica::Replica,
        shard::{CommitPoint, ControlsChange, HostedArea, Hosting, Phase, Shard, Writing},
    },
    orders::CallId,
};

/// How often an area with a standby is written to storage. Losing both hosts loses up to this much.
const STORE_INTERVAL: Duration = Duration::from_secs(1);
/// The wait after a write that has failed.
const STORE_RETRY: Duration = Duration::from_millis(500);
/// The same for a write of reports, which also fails while the outbox is full.
const REPORTS_RETRY: Duration = Duration::from_secs(2);
/// The most reports in one write.
const REPORTS_PER_WRITE: usize = 64;
/// An area releases no more seals while this many reports of released ticks wait for the outbox.
const MAX_WAITING_REPORTS: usize = 1024;

impl Coordinator {
    fn hosted_area(&mut self, assignment: &Assignment) -> Option<&mut HostedArea> {
        let areas = &mut self.hosting(self.shard_of(&assignment.area))?.areas;
        areas.get_mut(&assignment.area).filter(|hosted| hosted.assignment == *assignment)
    }

    /// The close reason for a client that wants an area which this host cannot serve.
    fn redirect(&self, area: &AreaId) -> CloseReason {
        let host =
            self.shards.get(&self.shard_of(area)).and_then(|shard| shard.lease.host.as_ref());
        match host.filter(|host| self.membership.is_listed(host) && **host != self.settings.pod) {
            Some(host) => CloseReason::moved_to(&host.address, &host.internal),
            None if self.membership.draining => {
                CloseReason::new(CloseCode::ShuttingDown, "the server is shutting down")
            }
            None => CloseReason::hostless(area),
        }
    }

    fn assign(&mut self, area: AreaId) -> Assignment {
        let assignment = Assignment { area: area.clone(), number: self.next_number() };
        let hosting =
            self.hosting(self.shard_of(&area)).expect("only the shard's host assigns areas");
        hosting.areas.insert(area, HostedArea::new(assignment.clone()));
        assignment
    }

    /// Becomes a shard's host, and takes over the areas that this host replicated as the standby.
    pub(super) fn become_host(&mut self, index: u32) {
        self.shard(index).hosting = Some(Hosting::default());
        for (area, replica) in std::mem::take(&mut self.shard(index).replicas) {
            let assignment = self.assign(area);
            self.open(&assignment, replica, true);
        }
        self.emit(CoordinatorOutput::ShardAcquired(index));
    }

    /// Stops being a shard's host, and keeps the replicas of its areas in case this host becomes
    /// the standby.
    pub(super) fn resign(&mut self, index: u32) {
        let Some(hosting) = self.shard(index).hosting.take() else { return };
        for (area, hosted) in hosting.areas {
            self.emit(CoordinatorOutput::End(area.clone(), self.redirect(&area)));
            self.shard(index).replicas.extend(hosted.replica.map(|replica| (area, replica)));
        }
    }

    pub(super) fn want(&mut self, area: AreaId) {
        let index = self.shard_of(&area);
        let Some(hosting) = self.hosting(index) else {
            return self.emit(CoordinatorOutput::End(area.clone(), self.redirect(&area)));
        };
        let leaving = hosting.leaving_since.is_some();
        match hosting.areas.get_mut(&area).map(|hosted| &mut hosted.phase) {
            Some(Phase::Closing { wake_again, .. }) => *wake_again = true,
            Some(_) => {}
            None if leaving => drop(self.assign(area)),
            None => {
                let assignment = self.assign(area);
                if let Some(hosted) = self.hosted_area(&assignment) {
                    hosted.phase = Phase::Loading;
                }
                let lease = &self.shards[&index].lease;
                self.emit(CoordinatorOutput::Load {
                    assignment,
                    epoch: lease.epoch,
                    lost_at: lease.lost_at,
                });
            }
        }
    }

    pub(super) fn on_loaded(
        &mut self,
        now: Moment,
        assignment: &Assignment,
        (journal, controls): (AreaJournal, Controls),
    ) {
        if self.hosted_area(assignment).is_some_and(|hosted| hosted.phase == Phase::Loading) {
            self.open(assignment, Replica::new(journal, controls), false);
            self.advance(now, &assignment.area);
        }
    }

    fn open(&mut self, assignment: &Assignment, replica: Replica, is_takeover: bool) {
        let serial =
            self.send_to_standbys(&assignment.area, |_| Some(Kind::Replica(replica.encode())));
        let hosted = self.hosted_area(assignment).expect("the area has been assigned");
        hosted.phase = Phase::Opening { serial, is_takeover };
        hosted.released = replica.end;
        hosted.replica = Some(replica);
    }

    fn send_to_standbys(
        &mut self,
        area: &AreaId,
        kind: impl FnOnce(&Hosting) -> Option<Kind>,
    ) -> u64 {
        let index = self.shard_of(area);
        let hosting = self.shards.get_mut(&index).and_then(|shard| shard.hosting.as_mut());
        hosting.map_or(0, |hosting| hosting.send_to_standbys(&mut self.peers, (index, area), kind))
    }

    /// The replica of an area that is running or finishing.
    fn running(&mut self, assignment: &Assignment) -> Option<&mut Replica> {
        let runs =
            |hosted: &&mut HostedArea| matches!(hosted.phase, Phase::Running | Phase::Finishing);
        self.hosted_area(assignment).filter(runs)?.replica.as_mut()
    }

    pub(super) fn on_executed(
        &mut self,
        now: Moment,
        assignment: &Assignment,
        executed: Box<ExecutedRun>,
    ) {
        let Some(replicated) =
            self.running(assignment).map(|replica| replica.replicated_run(&executed))
        else {
            return;
        };
        let serial = self
            .send_to_standbys(&assignment.area, |_| Some(Kind::ReplicatedRun(replicated.clone())));
        let delay = self.settings.broadcast_delay;
        self.running(assignment)
            .expect("the area is running, as checked above")
            .append(replicated, delay);
        self.hosted_area(assignment)
            .expect("the area is running, as checked above")
            .waiting
            .push_back((serial, executed));
        self.advance(now, &assignment.area);
    }

    pub(super) fn set_controls(
        &mut self,
        now: Moment,
        assignment: &Assignment,
        controls: Controls,
        call: Option<CallId>,
    ) {
        let Some(replica) = self.running(assignment) else { return };
        // The host's copy of the controls does not follow this field.
        let controls = Controls { last_report: replica.controls.last_report.clone(), ..controls };
        replica.set_controls(controls.clone());
        let serial = self.send_to_standbys(&assignment.area, |_| Some(Kind::Controls(controls)));
        let hosted = self.hosted_area(assignment).expect("the area is running, as checked above");
        hosted.controls_version += 1;
        hosted.changes.extend(call.map(|call| ControlsChange {
            call,
            serial,
            controls_version: hosted.controls_version,
        }));
        self.advance(now, &assignment.area);
    }

    pub(super) fn finish(&mut self, assignment: &Assignment) {
        if let Some(hosted) =
            self.hosted_area(assignment).filter(|hosted| hosted.phase == Phase::Running)
        {
            hosted.phase = Phase::Finishing;
            self.emit(CoordinatorOutput::Finish(assignment.clone()));
        }
    }

    pub(super) fn on_finished(&mut self, now: Moment, assignment: &Assignment, may_sleep: bool) {
        let Some(hosted) =
            self.hosted_area(assignment).filter(|hosted| hosted.phase == Phase::Finishing)
        else {
            return;
        };
        hosted.phase = Phase::Finished { may_sleep };
        if self
            .hosting(self.shard_of(&assignment.area))
            .is_some_and(|hosting| hosting.leaving_since.is_some())
        {
            return self.reconcile(now);
        }
        // The area wakes again if its last ticks have left it with work to do.
        self.close(
            assignment,
            CloseReason::new(CloseCode::Stale, "the area has gone to sleep"),
            !may_sleep,
        );
        self.advance(now, &assignment.area);
    }

    /// Stops and stores all areas of a shard that has no standby to take it over.
    pub(super) fn close_all(&mut self, index: u32) {
        let areas = self.hosting(index).into_iter().flat_map(|hosting| hosting.areas.values());
        for assignment in areas.map(|hosted| hosted.assignment.clone()).collect::<Vec<_>>() {
            self.close(&assignment, self.redirect(&assignment.area), false);
        }
    }

    fn close(&mut self, assignment: &Assignment, close_reason: CloseReason, wake_again: bool) {
        let Some(hosted) = self.hosted_area(assignment) else { return };
        let asleep = match hosted.phase {
            Phase::Closing { wake_again: false, .. } => return,
            Phase::Closing { asleep, .. } | Phase::Finished { may_sleep: asleep } => asleep,
            _ => false,
        };
        hosted.phase = Phase::Closing { asleep, wake_again };
        hosted.waiting.clear();
        self.emit(CoordinatorOutput::End(assignment.area.clone(), close_reason));
    }

    pub(super) fn on_failed(&mut self, now: Moment, assignment: &Assignment) {
        if let Some(hosted) =
            self.hosted_area(assignment).filter(|k| !matches!(k.phase, Phase::Closing { .. }))
        {
            hosted.phase = Phase::Closing { asleep: false, wake_again: false };
            hosted.waiting.clear();
            self.advance(now, &assignment.area);
        }
    }

    pub(super) fn on_stored(
        &mut self,
        now: Moment,
        assignment: &Assignment,
        outcome: WriteOutcome,
    ) {
        let is_standalone = self.settings.fixed_shard.is_some();
        let Some(hosted) = self.hosted_area(assignment) else { return };
        match (outcome, hosted.writing.take()) {
            (WriteOutcome::Retry, Some(Writing::Reports(_))) => {
                hosted.reports_retry_at = now + REPORTS_RETRY
            }
            (WriteOutcome::Done, Some(Writing::Reports(last_report))) => {
                let replica = hosted.replica.as_mut().expect("the reports came from the replica");
                let controls = Controls { last_report, ..replica.controls.clone() };
                replica.set_controls(controls.clone());
                hosted.controls_version += 1;
                self.send_to_standbys(&assignment.area, |_| Some(Kind::Controls(controls)));
            }
            (WriteOutcome::Retry, _) => hosted.retry_at = now + STORE_RETRY,
            (WriteOutcome::Done, Some(Writing::Controls(controls_version))) => {
                hosted.stored_controls_version = controls_version
            }
            (WriteOutcome::Done, Some(Writing::Journal(cursor))) => {
                hosted.stored = Some(cursor);
                // An area that has not started yet still needs the stored runs for its replay.
                let can_drop_stored =
                    is_standalone && !matches!(hosted.phase, Phase::Opening { .. });
                if can_drop_stored && let Some(replica) = &mut hosted.replica {
                    replica.forget_stored(cursor);
                }
            }
            _ => return self.forget(now, assignment),
        }
        self.advance(now, &assignment.area);
        if self
            .hosting(self.shard_of(&assignment.area))
            .is_some_and(|hosting| hosting.waits_for_storage)
        {
            self.reconcile(now);
        }
    }

    fn forget(&mut self, now: Moment, Assignment { area, .. }: &Assignment) {
        let Some(hosting) = self.hosting(self.shard_of(area)) else { return };
        let hosted = hosting.areas.remove(area);
        let leaving = hosting.leaving_since.is_some();
        self.send_to_standbys(area, |_| Some(Kind::Asleep(true)));
        if hosted
            .is_some_and(|hosted| matches!(hosted.phase, Phase::Closing { wake_again: true, .. }))
        {
            self.want(area.clone());
        }
        if leaving {
            self.heartbeat_at = now;
        }
    }

    pub(super) fn advance_all(&mut self, now: Moment, index: u32) {
        let areas = self.hosting(index).into_iter().flat_map(|hosting| hosting.areas.keys());
        for area in areas.cloned().collect::<Vec<_>>() {
            self.advance(now, &area);
        }
    }

    /// Starts an area, releases its runs and confirms its controls, as far as the commit point
    /// allows. Then starts the next write to storage, if one is due.
    fn advance(&mut self, now: Moment, area: &AreaId) {
        let index = self.shard_of(area);
        let is_standalone = self.settings.fixed_shard.is_some();
        let Some(shard) = self.shards.get_mut(&index) else { return };
        let commit_point =
            shard.commit_point(self.membership.is_fresh(now).then_some(self.membership.term));
        let Shard { lease, hosting: Some(hosting), .. } = shard else { return };
        let Some(hosted) = hosting.areas.get_mut(area) else { return };
        let out = &mut self.peers.out;
        let assignment = hosted.assignment.clone();
        let is_safe = |hosted: &HostedArea, serial: u64, end: u64| {
            serial <= commit_point.acked && (!commit_point.needs_storage || hosted.is_stored(end))
        };
        if let (Phase::Opening { serial, is_takeover }, Some(replica)) =
            (hosted.phase, &hosted.replica)
            && is_safe(hosted, serial, replica.end)
            && hosting.leaving_since.is_none()
        {
            let resume = replica.resume(if is_standalone { 0 } else { lease.epoch }, is_takeover);
            hosted.phase = Phase::Running;
            out.push_back(CoordinatorOutput::Start(assignment.clone(), resume.into()));
        }
        let waiting_reports =
            hosted.replica.as_ref().map(|it| it.reports_before(hosted.released).len());
        while waiting_reports < Some(MAX_WAITING_REPORTS)
            && hosted
                .waiting
                .front()
                .is_some_and(|(serial, executed)| is_safe(hosted, *serial, executed.run.end))
        {
            let (_, executed) =
                hosted.waiting.pop_front().expect("the loop condition found an entry");
            hosted.released = executed.run.end;
            out.push_back(CoordinatorOutput::Release(assignment.clone(), executed));
        }
        let is_durable = |c: &mut ControlsChange| {
            c.serial <= commit_point.acked && c.controls_version <= hosted.stored_controls_version
        };
        while let Some(change) = hosted.changes.pop_front_if(is_durable) {
            out.push_back(CoordinatorOutput::Durable(assignment.clone(), change.call));
        }
        if hosted.replica.is_none() && matches!(hosted.phase, Phase::Closing { .. }) {
            return self.forget(now, &assignment);
        }
        let write = next_write(now, hosted, commit_point, is_standalone);
        out.extend(
            write.map(|write| CoordinatorOutput::Store(assignment, lease.epoch, write.into())),
        );
    }
}

fn next_write(
    now: Moment,
    hosted: &mut HostedArea,
    commit_point: CommitPoint,
    is_standalone: bool,
) -> Option<StorageWrite> {
    if hosted.writing.is_some() || now < hosted.retry_at {
        return None;
    }
    let replica = hosted.replica.as_mut()?;
    // The controls go first, so that storage never holds a command's tick without the command's
    // key.
    if hosted.stored_controls_version < hosted.controls_version {
        hosted.writing = Some(Writing::Controls(hosted.controls_version));
        return Some(StorageWrite::Controls(replica.controls.clone()));
    }
    // A report leaves only from a tick that storage holds and that no other host can replace.
    let safe_before = hosted.stored.map_or(0, |cursor| cursor.end).min(hosted.released);
    let reports = replica.reports_before(safe_before);
    let has_reports = reports.len() > 0;
    if has_reports && now >= hosted.reports_retry_at {
        let reports: Vec<_> = reports.take(REPORTS_PER_WRITE).cloned().collect();
        hosted.writing = reports.last().map(|last| Writing::Reports(last.id.clone()));
        return Some(StorageWrite::Reports(reports));
    }
    drop(reports);
    let urgent = commit_point.needs_storage || matches!(hosted.phase, Phase::Closing { .. });
    if !urgent && now < hosted.store_at {
        return None;
    }
    let (write, writing) = match (replica.next_unstored(hosted.stored), hosted.phase) {
        (Some((write, cursor)), _) => (write, Writing::Journal(cursor)),
        (None, Phase::Closing { asleep, .. }) if !has_reports => {
            let finished = (!is_standalone).then(|| replica.newest().clone());
            (StorageWrite::Close { finished, asleep }, Writing::Close)
        }
        (None, _) => return None,
    };
    let caught_up = matches!(writing, Writing::Journal(cursor) if cursor.end == replica.end);
    hosted.writing = Some(writing);
    hosted.store_at = if caught_up { now + STORE_INTERVAL } else { now };
    Some(write)
}
