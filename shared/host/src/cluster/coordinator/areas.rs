//! An area's life on its host: it is loaded or taken over, its seals are released, and it is stored.

use std::time::Duration;

use hushnet_base::{AreaId, CloseReason, Moment};
use hushnet_proto::{CloseCode, Controls, dispatch::Kind};
use hushnet_protocol::{AreaJournal, StorageWrite};

use super::Coordinator;
use crate::{
    area::ExecutedRun,
    cluster::{
        Assignment, CoordinatorOutput, WriteOutcome,
        replica::Replica,
        shard::{Change, CommitPoint, HostedArea, Hosting, Phase, Shard, Writing},
    },
    orders::CallId,
};

/// How often an area with a standby is written to storage. Losing both hosts loses up to this much.
const STORE_INTERVAL: Duration = Duration::from_secs(1);
/// The wait after a write that has failed.
const STORE_RETRY: Duration = Duration::from_millis(500);

impl Coordinator {
    fn kept(&mut self, assignment: &Assignment) -> Option<&mut HostedArea> {
        let areas = &mut self.hosting(self.shard_of(&assignment.area))?.areas;
        areas.get_mut(&assignment.area).filter(|kept| kept.assignment == *assignment)
    }

    /// Where those who want an area are sent, if it is not here.
    fn elsewhere(&self, area: &AreaId) -> CloseReason {
        let host =
            self.shards.get(&self.shard_of(area)).and_then(|shard| shard.lease.host.as_ref());
        match host.filter(|host| self.roll.is_listed(host) && **host != self.settings.pod) {
            Some(host) => CloseReason::moved_to(&host.address, &host.internal),
            None if self.roll.draining => {
                CloseReason::new(CloseCode::ShuttingDown, "the server is shutting down")
            }
            None => CloseReason::hostless(area),
        }
    }

    fn enter(&mut self, area: AreaId) -> Assignment {
        let assignment = Assignment { area: area.clone(), number: self.next_number() };
        let hosting = self.hosting(self.shard_of(&area)).expect("only a host enters areas");
        hosting.areas.insert(area, HostedArea::new(assignment.clone()));
        assignment
    }

    /// Becomes a shard's host, and goes on with the areas that it has held as the standby.
    pub(super) fn take_up(&mut self, index: u32) {
        self.shard(index).hosting = Some(Hosting::default());
        for (area, replica) in std::mem::take(&mut self.shard(index).replicas) {
            let assignment = self.enter(area);
            self.open(&assignment, replica, true);
        }
        self.order(CoordinatorOutput::Taken(index));
    }

    /// Stops being a shard's host, and keeps its areas as a standby would.
    pub(super) fn give_up(&mut self, index: u32) {
        let Some(hosting) = self.shard(index).hosting.take() else { return };
        for (area, kept) in hosting.areas {
            self.order(CoordinatorOutput::End(area.clone(), self.elsewhere(&area)));
            self.shard(index).replicas.extend(kept.replica.map(|replica| (area, replica)));
        }
    }

    pub(super) fn want(&mut self, area: AreaId) {
        let index = self.shard_of(&area);
        let Some(hosting) = self.hosting(index) else {
            return self.order(CoordinatorOutput::End(area.clone(), self.elsewhere(&area)));
        };
        let leaving = hosting.leaving.is_some();
        match hosting.areas.get_mut(&area).map(|kept| &mut kept.phase) {
            Some(Phase::Closing { again, .. }) => *again = true,
            Some(_) => {}
            None if leaving => drop(self.enter(area)),
            None => {
                let assignment = self.enter(area);
                self.kept(&assignment).into_iter().for_each(|kept| kept.phase = Phase::Loading);
                let lease = &self.shards[&index].lease;
                self.order(CoordinatorOutput::Load {
                    assignment,
                    epoch: lease.epoch,
                    lost_at: lease.lost_at,
                });
            }
        }
    }

    pub(super) fn take_loaded(
        &mut self,
        now: Moment,
        assignment: &Assignment,
        (saved, controls): (AreaJournal, Controls),
    ) {
        if self.kept(assignment).is_some_and(|kept| kept.phase == Phase::Loading) {
            self.open(assignment, Replica::new(saved, controls), false);
            self.advance(now, &assignment.area);
        }
    }

    fn open(&mut self, assignment: &Assignment, replica: Replica, warm: bool) {
        let serial = self.dispatch(&assignment.area, |_| Some(Kind::Replica(replica.encode())));
        let kept = self.kept(assignment).expect("it has been entered");
        (kept.phase, kept.shown) = (Phase::Opening { serial, warm }, replica.end);
        kept.replica = Some(replica);
    }

    fn dispatch(&mut self, area: &AreaId, kind: impl FnOnce(&Hosting) -> Option<Kind>) -> u64 {
        let index = self.shard_of(area);
        let hosting = self.shards.get_mut(&index).and_then(|shard| shard.hosting.as_mut());
        hosting.map_or(0, |hosting| hosting.dispatch(&mut self.peers, (index, area), kind))
    }

    /// The replica of an area whose parts run.
    fn running(&mut self, assignment: &Assignment) -> Option<&mut Replica> {
        let runs = |kept: &&mut HostedArea| matches!(kept.phase, Phase::Running | Phase::Finishing);
        self.kept(assignment).filter(runs)?.replica.as_mut()
    }

    pub(super) fn take_ran(&mut self, now: Moment, assignment: &Assignment, ran: Box<ExecutedRun>) {
        let Some(sealed) = self.running(assignment).map(|replica| replica.sealed(&ran)) else {
            return;
        };
        let serial = self.dispatch(&assignment.area, |_| Some(Kind::ReplicatedRun(sealed.clone())));
        let delay = self.settings.broadcast_delay;
        self.running(assignment).expect("it was just found").append(sealed, delay);
        self.kept(assignment).expect("it was just found").waiting.push_back((serial, ran));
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
        replica.controls = controls.clone();
        let serial = self.dispatch(&assignment.area, |_| Some(Kind::Controls(controls)));
        let kept = self.kept(assignment).expect("it was just found");
        kept.version += 1;
        kept.changes.extend(call.map(|call| Change { call, serial, version: kept.version }));
        self.advance(now, &assignment.area);
    }

    pub(super) fn finish(&mut self, assignment: &Assignment) {
        if let Some(kept) = self.kept(assignment).filter(|kept| kept.phase == Phase::Running) {
            kept.phase = Phase::Finishing;
            self.order(CoordinatorOutput::Finish(assignment.clone()));
        }
    }

    pub(super) fn take_finished(&mut self, now: Moment, assignment: &Assignment, idle: bool) {
        let Some(kept) = self.kept(assignment).filter(|kept| kept.phase == Phase::Finishing) else {
            return;
        };
        kept.phase = Phase::Finished(idle);
        if self
            .hosting(self.shard_of(&assignment.area))
            .is_some_and(|hosting| hosting.leaving.is_some())
        {
            return self.review(now);
        }
        // If it wrote a letter in its very last tick, it wakes again.
        self.close(
            assignment,
            CloseReason::new(CloseCode::Stale, "the area has gone to sleep"),
            !idle,
        );
        self.advance(now, &assignment.area);
    }

    /// Ends all areas of a shard that no other host can take.
    pub(super) fn close_all(&mut self, index: u32) {
        let areas = self.hosting(index).into_iter().flat_map(|hosting| hosting.areas.values());
        for assignment in areas.map(|kept| kept.assignment.clone()).collect::<Vec<_>>() {
            self.close(&assignment, self.elsewhere(&assignment.area), false);
        }
    }

    fn close(&mut self, assignment: &Assignment, close_reason: CloseReason, again: bool) {
        let Some(kept) = self.kept(assignment) else { return };
        let asleep = match kept.phase {
            Phase::Closing { again: false, .. } => return,
            Phase::Closing { asleep, .. } | Phase::Finished(asleep) => asleep,
            _ => false,
        };
        kept.phase = Phase::Closing { asleep, again };
        kept.waiting.clear();
        self.order(CoordinatorOutput::End(assignment.area.clone(), close_reason));
    }

    pub(super) fn take_failure(&mut self, now: Moment, assignment: &Assignment) {
        if let Some(kept) =
            self.kept(assignment).filter(|k| !matches!(k.phase, Phase::Closing { .. }))
        {
            kept.phase = Phase::Closing { asleep: false, again: false };
            kept.waiting.clear();
            self.advance(now, &assignment.area);
        }
    }

    pub(super) fn take_stored(
        &mut self,
        now: Moment,
        assignment: &Assignment,
        outcome: WriteOutcome,
    ) {
        let alone = self.settings.alone.is_some();
        let Some(kept) = self.kept(assignment) else { return };
        match (outcome, kept.writing.take()) {
            (WriteOutcome::Later, _) => kept.retry_at = now + STORE_RETRY,
            (WriteOutcome::Done, Some(Writing::Controls(version))) => kept.stored_version = version,
            (WriteOutcome::Done, Some(Writing::Journal(cursor))) => {
                kept.stored = Some(cursor);
                // An area that has not started yet is to start from them.
                let spare = alone && !matches!(kept.phase, Phase::Opening { .. });
                kept.replica.iter_mut().filter(|_| spare).for_each(|r| r.forget_stored(cursor));
            }
            _ => return self.forget(now, assignment),
        }
        self.advance(now, &assignment.area);
        if self.hosting(self.shard_of(&assignment.area)).is_some_and(|hosting| hosting.storing) {
            self.review(now);
        }
    }

    fn forget(&mut self, now: Moment, Assignment { area, .. }: &Assignment) {
        let Some(hosting) = self.hosting(self.shard_of(area)) else { return };
        let (kept, leaving) = (hosting.areas.remove(area), hosting.leaving.is_some());
        self.dispatch(area, |_| Some(Kind::Asleep(true)));
        if kept.is_some_and(|kept| matches!(kept.phase, Phase::Closing { again: true, .. })) {
            self.want(area.clone());
        }
        if leaving {
            self.heartbeat_at = now;
        }
    }

    pub(super) fn advance_all(&mut self, now: Moment, index: u32) {
        let areas = self.hosting(index).into_iter().flat_map(|hosting| hosting.areas.keys());
        areas.cloned().collect::<Vec<_>>().iter().for_each(|area| self.advance(now, area));
    }

    /// Releases what is safe of an area, and starts the write that is due.
    fn advance(&mut self, now: Moment, area: &AreaId) {
        let (index, alone) = (self.shard_of(area), self.settings.alone.is_some());
        let Some(shard) = self.shards.get_mut(&index) else { return };
        let bar = shard.bar(self.roll.is_fresh(now).then_some(self.roll.term));
        let Shard { lease, hosting: Some(hosting), .. } = shard else { return };
        let Some(kept) = hosting.areas.get_mut(area) else { return };
        let (out, assignment) = (&mut self.peers.out, kept.assignment.clone());
        let is_safe = |kept: &HostedArea, serial: u64, end: u64| {
            serial <= bar.held && (!bar.stored || kept.is_stored(end))
        };
        if let (Phase::Opening { serial, warm }, Some(replica)) = (kept.phase, &kept.replica)
            && is_safe(kept, serial, replica.end)
            && hosting.leaving.is_none()
        {
            let resume = replica.resume(if alone { 0 } else { lease.epoch }, warm);
            kept.phase = Phase::Running;
            out.push_back(CoordinatorOutput::Start(assignment.clone(), resume.into()));
        }
        while kept.waiting.front().is_some_and(|(serial, ran)| is_safe(kept, *serial, ran.run.end))
        {
            let (_, ran) = kept.waiting.pop_front().expect("one is safe");
            kept.shown = ran.run.end;
            out.push_back(CoordinatorOutput::Release(assignment.clone(), ran));
        }
        let is_durable = |c: &mut Change| c.serial <= bar.held && c.version <= kept.stored_version;
        while let Some(change) = kept.changes.pop_front_if(is_durable) {
            out.push_back(CoordinatorOutput::Durable(assignment.clone(), change.call));
        }
        if kept.replica.is_none() && matches!(kept.phase, Phase::Closing { .. }) {
            return self.forget(now, &assignment);
        }
        let write = next_write(now, kept, bar, alone);
        out.extend(
            write.map(|write| CoordinatorOutput::Store(assignment, lease.epoch, write.into())),
        );
    }
}

fn next_write(
    now: Moment,
    kept: &mut HostedArea,
    bar: CommitPoint,
    alone: bool,
) -> Option<StorageWrite> {
    if kept.writing.is_some() || now < kept.retry_at {
        return None;
    }
    let replica = kept.replica.as_mut()?;
    // They go first, so that storage never has the tick of a command without the command's key.
    if kept.stored_version < kept.version {
        kept.writing = Some(Writing::Controls(kept.version));
        return Some(StorageWrite::Controls(replica.controls.clone()));
    }
    let urgent = bar.stored || matches!(kept.phase, Phase::Closing { .. });
    if !urgent && now < kept.store_at {
        return None;
    }
    let (write, writing) = match (replica.unstored(kept.stored), kept.phase) {
        (Some((write, cursor)), _) => (write, Writing::Journal(cursor)),
        (None, Phase::Closing { asleep, .. }) => {
            let finished = (!alone).then(|| replica.newest().clone());
            (StorageWrite::Close { finished, asleep }, Writing::Close)
        }
        (None, _) => return None,
    };
    let caught_up = matches!(writing, Writing::Journal((_, end)) if end == replica.end);
    (kept.writing, kept.store_at) =
        (Some(writing), if caught_up { now + STORE_INTERVAL } else { now });
    Some(write)
}
