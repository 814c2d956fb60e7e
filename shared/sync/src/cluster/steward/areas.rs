//! An area's life on its host: it is loaded or taken over, its seals are released, and it is stored.

use std::time::Duration;

use hushnet_proto::{CloseCode, Controls, dispatch::Kind};
use hushnet_sim::AreaId;

use super::Steward;
use crate::{
    Closure, Moment,
    cluster::{
        Order, Stored, Tenure, Write,
        replica::Replica,
        shard::{Bar, Change, Hosting, Kept, Phase, Shard, Writing},
    },
    host::{Ran, Saved},
    server::CallId,
};

/// How often an area with a standby is written to storage. Losing both hosts loses up to this much.
const STORE_INTERVAL: Duration = Duration::from_secs(1);
/// The wait after a write that has failed.
const STORE_RETRY: Duration = Duration::from_millis(500);

impl Steward {
    fn kept(&mut self, tenure: &Tenure) -> Option<&mut Kept> {
        let areas = &mut self.hosting(self.shard_of(&tenure.area))?.areas;
        areas.get_mut(&tenure.area).filter(|kept| kept.tenure == *tenure)
    }

    /// Where those who want an area are sent, if it is not here.
    fn elsewhere(&self, area: &AreaId) -> Closure {
        let host =
            self.shards.get(&self.shard_of(area)).and_then(|shard| shard.lease.host.as_ref());
        match host.filter(|host| self.roll.is_listed(host) && **host != self.settings.pod) {
            Some(host) => Closure::moved_to(&host.address, &host.internal),
            None if self.roll.draining => {
                Closure::new(CloseCode::ShuttingDown, "the server is shutting down")
            }
            None => Closure::hostless(area),
        }
    }

    fn enter(&mut self, area: AreaId) -> Tenure {
        let tenure = Tenure { area: area.clone(), number: self.next_number() };
        let hosting = self.hosting(self.shard_of(&area)).expect("only a host enters areas");
        hosting.areas.insert(area, Kept::new(tenure.clone()));
        tenure
    }

    /// Becomes a shard's host, and goes on with the areas that it has held as the standby.
    pub(super) fn take_up(&mut self, index: u32) {
        self.shard(index).hosting = Some(Hosting::default());
        for (area, replica) in std::mem::take(&mut self.shard(index).replicas) {
            let tenure = self.enter(area);
            self.open(&tenure, replica, true);
        }
        self.order(Order::Taken(index));
    }

    /// Stops being a shard's host, and keeps its areas as a standby would.
    pub(super) fn give_up(&mut self, index: u32) {
        let Some(hosting) = self.shard(index).hosting.take() else { return };
        for (area, kept) in hosting.areas {
            self.order(Order::End(area.clone(), self.elsewhere(&area)));
            self.shard(index).replicas.extend(kept.replica.map(|replica| (area, replica)));
        }
    }

    pub(super) fn want(&mut self, area: AreaId) {
        let index = self.shard_of(&area);
        let Some(hosting) = self.hosting(index) else {
            return self.order(Order::End(area.clone(), self.elsewhere(&area)));
        };
        let leaving = hosting.leaving.is_some();
        match hosting.areas.get_mut(&area).map(|kept| &mut kept.phase) {
            Some(Phase::Closing { again, .. }) => *again = true,
            Some(_) => {}
            None if leaving => drop(self.enter(area)),
            None => {
                let tenure = self.enter(area);
                self.kept(&tenure).into_iter().for_each(|kept| kept.phase = Phase::Loading);
                let lease = &self.shards[&index].lease;
                self.order(Order::Load { tenure, epoch: lease.epoch, lost_at: lease.lost_at });
            }
        }
    }

    pub(super) fn take_loaded(
        &mut self,
        now: Moment,
        tenure: &Tenure,
        (saved, controls): (Saved, Controls),
    ) {
        if self.kept(tenure).is_some_and(|kept| kept.phase == Phase::Loading) {
            self.open(tenure, Replica::new(saved, controls), false);
            self.advance(now, &tenure.area);
        }
    }

    fn open(&mut self, tenure: &Tenure, replica: Replica, warm: bool) {
        let serial = self.dispatch(&tenure.area, |_| Some(Kind::Replica(replica.encode())));
        let kept = self.kept(tenure).expect("it has been entered");
        (kept.phase, kept.shown) = (Phase::Opening { serial, warm }, replica.end);
        kept.replica = Some(replica);
    }

    fn dispatch(&mut self, area: &AreaId, kind: impl FnOnce(&Hosting) -> Option<Kind>) -> u64 {
        let index = self.shard_of(area);
        let hosting = self.shards.get_mut(&index).and_then(|shard| shard.hosting.as_mut());
        hosting.map_or(0, |hosting| hosting.dispatch(&mut self.peers, (index, area), kind))
    }

    /// The replica of an area whose parts run.
    fn running(&mut self, tenure: &Tenure) -> Option<&mut Replica> {
        let runs = |kept: &&mut Kept| matches!(kept.phase, Phase::Running | Phase::Finishing);
        self.kept(tenure).filter(runs)?.replica.as_mut()
    }

    pub(super) fn take_ran(&mut self, now: Moment, tenure: &Tenure, ran: Box<Ran>) {
        let Some(sealed) = self.running(tenure).map(|replica| replica.sealed(&ran)) else { return };
        let serial = self.dispatch(&tenure.area, |_| Some(Kind::Sealed(sealed.clone())));
        let delay = self.settings.broadcast_delay;
        self.running(tenure).expect("it was just found").append(sealed, delay);
        self.kept(tenure).expect("it was just found").waiting.push_back((serial, ran));
        self.advance(now, &tenure.area);
    }

    pub(super) fn set_controls(
        &mut self,
        now: Moment,
        tenure: &Tenure,
        controls: Controls,
        call: Option<CallId>,
    ) {
        let Some(replica) = self.running(tenure) else { return };
        replica.controls = controls.clone();
        let serial = self.dispatch(&tenure.area, |_| Some(Kind::Controls(controls)));
        let kept = self.kept(tenure).expect("it was just found");
        kept.version += 1;
        kept.changes.extend(call.map(|call| Change { call, serial, version: kept.version }));
        self.advance(now, &tenure.area);
    }

    pub(super) fn finish(&mut self, tenure: &Tenure) {
        if let Some(kept) = self.kept(tenure).filter(|kept| kept.phase == Phase::Running) {
            kept.phase = Phase::Finishing;
            self.order(Order::Finish(tenure.clone()));
        }
    }

    pub(super) fn take_finished(&mut self, now: Moment, tenure: &Tenure, idle: bool) {
        let Some(kept) = self.kept(tenure).filter(|kept| kept.phase == Phase::Finishing) else {
            return;
        };
        kept.phase = Phase::Finished(idle);
        if self
            .hosting(self.shard_of(&tenure.area))
            .is_some_and(|hosting| hosting.leaving.is_some())
        {
            return self.review(now);
        }
        // If it wrote a letter in its very last tick, it wakes again.
        self.close(tenure, Closure::new(CloseCode::Stale, "the area has gone to sleep"), !idle);
        self.advance(now, &tenure.area);
    }

    /// Ends all areas of a shard that no other host can take.
    pub(super) fn close_all(&mut self, index: u32) {
        let areas = self.hosting(index).into_iter().flat_map(|hosting| hosting.areas.values());
        for tenure in areas.map(|kept| kept.tenure.clone()).collect::<Vec<_>>() {
            self.close(&tenure, self.elsewhere(&tenure.area), false);
        }
    }

    fn close(&mut self, tenure: &Tenure, closure: Closure, again: bool) {
        let Some(kept) = self.kept(tenure) else { return };
        let asleep = match kept.phase {
            Phase::Closing { again: false, .. } => return,
            Phase::Closing { asleep, .. } | Phase::Finished(asleep) => asleep,
            _ => false,
        };
        kept.phase = Phase::Closing { asleep, again };
        kept.waiting.clear();
        self.order(Order::End(tenure.area.clone(), closure));
    }

    pub(super) fn take_failure(&mut self, now: Moment, tenure: &Tenure) {
        if let Some(kept) = self.kept(tenure).filter(|k| !matches!(k.phase, Phase::Closing { .. }))
        {
            kept.phase = Phase::Closing { asleep: false, again: false };
            kept.waiting.clear();
            self.advance(now, &tenure.area);
        }
    }

    pub(super) fn take_stored(&mut self, now: Moment, tenure: &Tenure, outcome: Stored) {
        let alone = self.settings.alone.is_some();
        let Some(kept) = self.kept(tenure) else { return };
        match (outcome, kept.writing.take()) {
            (Stored::Later, _) => kept.retry_at = now + STORE_RETRY,
            (Stored::Done, Some(Writing::Controls(version))) => kept.stored_version = version,
            (Stored::Done, Some(Writing::Journal(cursor))) => {
                kept.stored = Some(cursor);
                // An area that has not started yet is to start from them.
                let spare = alone && !matches!(kept.phase, Phase::Opening { .. });
                kept.replica.iter_mut().filter(|_| spare).for_each(|r| r.forget_stored(cursor));
            }
            _ => return self.forget(now, tenure),
        }
        self.advance(now, &tenure.area);
        if self.hosting(self.shard_of(&tenure.area)).is_some_and(|hosting| hosting.storing) {
            self.review(now);
        }
    }

    fn forget(&mut self, now: Moment, Tenure { area, .. }: &Tenure) {
        let Some(hosting) = self.hosting(self.shard_of(area)) else { return };
        let (kept, leaving) = (hosting.areas.remove(area), hosting.leaving.is_some());
        self.dispatch(area, |_| Some(Kind::Asleep(true)));
        if kept.is_some_and(|kept| matches!(kept.phase, Phase::Closing { again: true, .. })) {
            self.want(area.clone());
        }
        if leaving {
            self.beat_at = now;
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
        let (out, tenure) = (&mut self.peers.out, kept.tenure.clone());
        let is_safe = |kept: &Kept, serial: u64, end: u64| {
            serial <= bar.held && (!bar.stored || kept.is_stored(end))
        };
        if let (Phase::Opening { serial, warm }, Some(replica)) = (kept.phase, &kept.replica)
            && is_safe(kept, serial, replica.end)
            && hosting.leaving.is_none()
        {
            let resume = replica.resume(if alone { 0 } else { lease.epoch }, warm);
            kept.phase = Phase::Running;
            out.push_back(Order::Start(tenure.clone(), resume.into()));
        }
        while kept.waiting.front().is_some_and(|(serial, ran)| is_safe(kept, *serial, ran.run.end))
        {
            let (_, ran) = kept.waiting.pop_front().expect("one is safe");
            kept.shown = ran.run.end;
            out.push_back(Order::Release(tenure.clone(), ran));
        }
        let is_durable = |c: &mut Change| c.serial <= bar.held && c.version <= kept.stored_version;
        while let Some(change) = kept.changes.pop_front_if(is_durable) {
            out.push_back(Order::Durable(tenure.clone(), change.call));
        }
        if kept.replica.is_none() && matches!(kept.phase, Phase::Closing { .. }) {
            return self.forget(now, &tenure);
        }
        let write = next_write(now, kept, bar, alone);
        out.extend(write.map(|write| Order::Store(tenure, lease.epoch, write.into())));
    }
}

fn next_write(now: Moment, kept: &mut Kept, bar: Bar, alone: bool) -> Option<Write> {
    if kept.writing.is_some() || now < kept.retry_at {
        return None;
    }
    let replica = kept.replica.as_mut()?;
    // They go first, so that storage never has the tick of a command without the command's key.
    if kept.stored_version < kept.version {
        kept.writing = Some(Writing::Controls(kept.version));
        return Some(Write::Controls(replica.controls.clone()));
    }
    let urgent = bar.stored || matches!(kept.phase, Phase::Closing { .. });
    if !urgent && now < kept.store_at {
        return None;
    }
    let (write, writing) = match (replica.unstored(kept.stored), kept.phase) {
        (Some((write, cursor)), _) => (write, Writing::Journal(cursor)),
        (None, Phase::Closing { asleep, .. }) => {
            let finished = (!alone).then(|| replica.newest().clone());
            (Write::Close { finished, asleep }, Writing::Close)
        }
        (None, _) => return None,
    };
    let caught_up = matches!(writing, Writing::Journal((_, end)) if end == replica.end);
    (kept.writing, kept.store_at) =
        (Some(writing), if caught_up { now + STORE_INTERVAL } else { now });
    Some(write)
}
