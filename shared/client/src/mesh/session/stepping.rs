//! How a session moves its timeline on, and onto another history.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_proto::Claim;
use hushnet_protocol::{codec::encode_fact, micros};
use hushnet_sim::{Game, GameError, Timeline};

use super::{RunningState, Session};
use crate::{
    frame::Event,
    mesh::{
        DeltaSyncInput, RepairInput,
        history::History,
        link_state::UNKNOWN_DEPTH,
        messages::{HistorySummary, MeshOutput, TransferCause},
        validation::Transfer,
    },
    pending_frame::STEP_BUDGET,
};

/// How long a missed fact is kept: longer than most transfers take.
const MISSED: Duration = Duration::from_secs(4);

impl<G: Game> Session<G> {
    /// How much longer than a player this peer takes facts. Players do not allow for the way to a
    /// passive peer in their input delay, so it allows for that itself.
    pub(super) fn lag(&self) -> Duration {
        if self.has_seat() { Duration::ZERO } else { self.reach.depth.unwrap_or(UNKNOWN_DEPTH) }
    }

    pub(super) fn step(&mut self, now: Moment) -> Result<(), GameError> {
        self.stepped_at = now;
        let Some(time) = self.read_clock(now) else { return Ok(()) };
        let due = self.rules.ticks_due(time);
        self.missed.forget_before(due.saturating_sub(self.rules.ticks_in(MISSED)));
        if self.history.is_none() {
            return Ok(());
        }
        let had_seat = self.has_seat();
        if due > self.due + self.rules.ticks_in(self.rules.link_timeout) {
            self.wake();
        }
        if due > self.due || due == self.rules.first_tick {
            self.due = due;
            self.delay.adapt(now, due, self.reach.slowest * 2, &self.rules);
            let tick = self.aim(due);
            self.author(now, tick);
        }
        let horizon =
            self.rules.ticks_due(time - micros(self.settings.mesh_rules.grace + self.lag()));
        self.run(horizon, due)?;
        self.changed |= had_seat != self.has_seat();
        Ok(())
    }

    /// Makes the ticks before `horizon` final, and predicts those before `due`.
    fn run(&mut self, horizon: u64, due: u64) -> Result<(), GameError> {
        let Some(RunningState { timeline, chronicle, .. }) = &mut self.history else {
            return Ok(());
        };
        let last = timeline.head() + STEP_BUDGET;
        while chronicle.sealed() < horizon.min(last) {
            let end = horizon.min(last).min(self.rules.checkpoint_after(chronicle.sealed()));
            timeline.seal(end);
            timeline.advance(end.max(timeline.head()))?;
            chronicle.seal(end);
            if let Some(checkpoint) = timeline.poll_checkpoint() {
                // A state that cannot be read back could never be handed to a neighbour.
                timeline.final_state().encode_verified()?;
                chronicle.add_checkpoint(timeline.final_state().clone(), checkpoint.hash);
                self.stage.counts.checkpoint = Some((checkpoint.tick, checkpoint.hash));
                self.changed = true;
            }
        }
        timeline.advance(due.min(last))?;
        let world = timeline.final_state();
        self.authors.iter_mut().for_each(|author| author.confirm(world.tick(), world.roster()));

        let tick = self.rules.checkpoint_after(chronicle.sealed());
        if self.settings.open_hashes
            && self.open.is_none_or(|open| open.tick < tick)
            && let Some(world) = timeline.unguessed(tick)
        {
            let (hash, digest) = (world.hash()?, chronicle.digest_before(tick));
            (self.open, self.changed) = (Some(Claim { tick, hash, digest, backed: false }), true);
        }
        self.stage.collect(timeline);
        Ok(())
    }

    /// Takes over a history. For the ticks that were still open there, all that this peer has heard
    /// counts too, since most of it has reached the sender by now.
    pub(super) fn adopt(
        &mut self,
        now: Moment,
        mut transfer: Transfer<G>,
        cause: TransferCause,
    ) -> Result<(), GameError> {
        let (tick, sealed, world) =
            (transfer.world.tick(), transfer.sealed, transfer.world.clone());
        let (time, old) = (self.read_clock(now).unwrap_or(0), self.history.take());
        let known = old.iter().flat_map(|old| old.chronicle.facts.since(sealed));
        for (tick, fact) in known.chain(self.missed.since(sealed)) {
            transfer.facts.insert(tick, fact.clone());
        }
        self.due = self.rules.ticks_due(time);
        let open_from =
            sealed.max(self.rules.ticks_due(time - micros(self.settings.mesh_rules.grace)));
        let was_known =
            |at, key| old.as_ref().is_some_and(|old| old.chronicle.facts.holds(at, key));
        let news = transfer.facts.since(open_from).filter(|(at, fact)| !was_known(*at, fact.key()));
        let news = news.filter_map(|(at, fact)| encode_fact::<G>(at, fact).ok()).collect();
        self.out.push_back(MeshOutput::Exchange(DeltaSyncInput::Spread(None, news)));

        let (timeline, history_events) = match old {
            Some(RunningState { timeline, chronicle, .. }) => {
                self.stage.bundle =
                    self.stage.bundle.take().or_else(|| chronicle.bundle_against(&transfer));
                let (from, to) = (chronicle.fork(&transfer), chronicle.sealed());
                self.authors
                    .iter_mut()
                    .for_each(|author| author.doubt(from, &mut self.stage.events));
                self.stage.events.extend((from < to).then_some(Event::Revoked { from, to }));
                self.stage
                    .events
                    .extend((to < tick).then_some(Event::Skipped { from: to, to: tick }));
                (timeline, chronicle.history_events)
            }
            None => {
                let local = self.authors.iter().map(|author| author.player).collect();
                let mut timeline = Timeline::new(world, self.rules.checkpoint_ticks.into(), local);
                timeline.ignore_effects_before(sealed);
                self.born = time;
                (timeline, self.keeps_history_events.then(Vec::new))
            }
        };
        if cause == TransferCause::Verdict {
            self.stage.counts.recoveries += 1;
            self.stage.events.push(Event::Repaired { tick });
        }
        let chronicle = History::new(self.rules, transfer, history_events);
        self.history = Some(RunningState { timeline, chronicle, adopted_at: now });
        (self.replayed, self.open) = (0, None);
        self.restart(sealed)?;
        self.step(now)
    }

    /// Runs the timeline again from the last checkpoint, with the ticks before `sealed` final.
    fn restart(&mut self, sealed: u64) -> Result<(), GameError> {
        let Some(RunningState { timeline, chronicle, .. }) = &mut self.history else {
            return Ok(());
        };
        let world = &chronicle.last().0;
        timeline.restore(world.clone());
        chronicle
            .facts
            .since(world.tick())
            .for_each(|(tick, fact)| timeline.insert(tick, fact.clone()));
        timeline.seal(chronicle.sealed());
        self.changed = true;
        self.run(sealed, self.due)
    }

    /// Computes the final history again from a checkpoint, which cures a one-off corruption.
    pub(super) fn replay(&mut self, from: u64) -> Result<(), GameError> {
        let Some(RunningState { chronicle, .. }) = &mut self.history else { return Ok(()) };
        let (cured, tick, sealed) = (
            chronicle.replay(from, &mut self.stage.bundle)?,
            chronicle.last().1.tick,
            chronicle.sealed(),
        );
        if cured {
            self.stage
                .events
                .extend([Event::Revoked { from, to: sealed }, Event::Repaired { tick }]);
        }
        self.replayed = tick;
        self.restart(sealed)
    }

    /// Tells the recovery part what has changed.
    pub(super) fn flush(&mut self) {
        self.stage.trim();
        if let Some(RunningState { chronicle, .. }) = self.history.as_ref().filter(|_| self.changed)
        {
            self.out.push_back(MeshOutput::Repair(RepairInput::Summary(HistorySummary {
                checkpoint_summaries: chronicle.checkpoint_summaries(),
                open: self.open,
                born: self.has_seat().then_some(self.born),
                settled: chronicle.settled(),
                replayed: self.replayed,
                transfers: self.transfers,
            })));
            self.changed = false;
        }
    }
}
