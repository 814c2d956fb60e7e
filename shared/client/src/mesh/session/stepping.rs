//! How a session advances its timeline, and how it adopts another history.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_proto::Claim;
use hushnet_protocol::{codec::encode_fact, micros};
use hushnet_sim::{Game, GameError, Timeline};

use super::{RunningState, Session};
use crate::{
    frame::Event,
    input_delay::LAZY_TIME,
    mesh::{
        DeltaSyncInput, RepairInput,
        history::History,
        link_state::{Role, UNKNOWN_DEPTH},
        messages::{HistorySummary, MeshOutput, TransferCause},
        validation::Transfer,
    },
    pending_frame::STEP_BUDGET,
};

/// How long a missed fact is kept: longer than most transfers take.
const MISSED_FACT_TTL: Duration = Duration::from_secs(4);

impl<G: Game> Session<G> {
    /// How much longer than a player this peer accepts facts. The players' input delay does not
    /// allow for the path to a passive peer, so a passive peer extends its own windows by its
    /// depth.
    pub(super) fn extra_window(&self) -> Duration {
        if self.has_seat() {
            Duration::ZERO
        } else {
            self.reachability.depth.unwrap_or(UNKNOWN_DEPTH)
        }
    }

    /// Creates the local facts for a new tick, and runs the ticks that are due.
    pub(super) fn step(&mut self, now: Moment) -> Result<(), GameError> {
        self.stepped_at = now;
        let Some(time) = self.read_clock(now) else { return Ok(()) };
        let due = self.rules.ticks_due(time);
        self.missed.forget_before(due.saturating_sub(self.rules.ticks_in(MISSED_FACT_TTL)));
        if self.running.is_none() {
            return Ok(());
        }
        let had_seat = self.has_seat();
        if due > self.due + self.rules.ticks_in(self.rules.link_timeout) {
            self.handle_freeze();
        }
        if due > self.due || due == self.rules.first_tick {
            self.due = due;
            self.delay.adapt(now, due, self.reachability.slowest * 2, &self.rules);
            let slack = self.delay.slack(now, self.reachability.slowest * 2, &self.rules);
            if std::mem::replace(&mut self.slack, slack) != slack {
                self.out.push_back(MeshOutput::DeltaSync(DeltaSyncInput::Slack(slack)));
            }
            let tick = self.fact_tick(due);
            self.create_facts(now, tick);
        }
        let horizon = self
            .rules
            .ticks_due(time - micros(self.settings.mesh_rules.grace + self.extra_window()));
        self.run(horizon, due)?;
        self.changed |= had_seat != self.has_seat();
        Ok(())
    }

    /// Makes the ticks before `horizon` final, and predicts those before `due`.
    fn run(&mut self, horizon: u64, due: u64) -> Result<(), GameError> {
        let Some(RunningState { timeline, history, .. }) = &mut self.running else {
            return Ok(());
        };
        let last = timeline.head() + STEP_BUDGET;
        while history.sealed() < horizon.min(last) {
            let end = horizon.min(last).min(self.rules.checkpoint_after(history.sealed()));
            timeline.seal(end);
            timeline.advance(end.max(timeline.head()))?;
            history.seal(end);
            if let Some(checkpoint) = timeline.poll_checkpoint() {
                // Fail early on a state that does not decode, since it could never be transferred
                // to a neighbour.
                timeline.final_state().encode_verified()?;
                history.add_checkpoint(timeline.final_state().clone(), checkpoint.hash);
                self.pending.counts.checkpoint = Some((checkpoint.tick, checkpoint.hash));
                self.changed = true;
            }
        }
        timeline.advance(due.min(last))?;
        if self.role == Role::Seated
            && timeline.take_urgency(self.rules.ticks_in(LAZY_TIME) as usize)
        {
            self.out.push_back(MeshOutput::DeltaSync(DeltaSyncInput::Urgent));
        }
        let world = timeline.final_state();
        for local in &mut self.local_players {
            local.confirm(world.tick(), world.roster());
        }

        let tick = self.rules.checkpoint_after(history.sealed());
        if self.settings.open_hashes
            && self.open.is_none_or(|open| open.tick < tick)
            && let Some(world) = timeline.unguessed(tick)
        {
            let (hash, digest) = (world.hash()?, history.digest_before(tick));
            self.open = Some(Claim { tick, hash, digest, backed: false });
            self.changed = true;
        }
        self.pending.collect(timeline);
        Ok(())
    }

    /// Replaces this peer's history with a transfer. For the ticks that were not final on the
    /// sender, the facts that this peer knows are merged in, because most of them will have reached
    /// the sender by now.
    pub(super) fn adopt(
        &mut self,
        now: Moment,
        mut transfer: Transfer<G>,
        cause: TransferCause,
    ) -> Result<(), GameError> {
        let tick = transfer.world.tick();
        let sealed = transfer.sealed;
        let world = transfer.world.clone();
        let time = self.read_clock(now).unwrap_or(0);
        let old = self.running.take();
        let known = old.iter().flat_map(|old| old.history.facts.since(sealed));
        for (tick, fact) in known.chain(self.missed.since(sealed)) {
            transfer.facts.insert(tick, fact.clone());
        }
        self.due = self.rules.ticks_due(time);
        let open_from =
            sealed.max(self.rules.ticks_due(time - micros(self.settings.mesh_rules.grace)));
        let was_known = |at, key| old.as_ref().is_some_and(|old| old.history.facts.holds(at, key));
        let new_facts =
            transfer.facts.since(open_from).filter(|(at, fact)| !was_known(*at, fact.key()));
        let new_facts =
            new_facts.filter_map(|(at, fact)| encode_fact::<G>(at, fact).ok()).collect();
        let inputs = [DeltaSyncInput::Forward(None, new_facts), DeltaSyncInput::Urgent];
        self.out.extend(inputs.map(MeshOutput::DeltaSync));

        let (timeline, history_events) = match old {
            Some(RunningState { timeline, history, .. }) => {
                self.pending.bundle =
                    self.pending.bundle.take().or_else(|| history.bundle_against(&transfer));
                let (from, to) = (history.fork(&transfer), history.sealed());
                for local in &mut self.local_players {
                    local.unconfirm_after(from, &mut self.pending.events);
                }
                self.pending.events.extend((from < to).then_some(Event::Revoked { from, to }));
                self.pending
                    .events
                    .extend((to < tick).then_some(Event::Skipped { from: to, to: tick }));
                (timeline, history.events)
            }
            None => {
                let players = self.local_players.iter().map(|local| local.player).collect();
                let mut timeline =
                    Timeline::new(world, self.rules.checkpoint_ticks.into(), players)
                        .keeping_reports();
                timeline.ignore_effects_before(sealed);
                self.running_since = time;
                (timeline, self.keeps_history_events.then(Vec::new))
            }
        };
        if cause == TransferCause::Verdict {
            self.pending.counts.recoveries += 1;
            self.pending.events.push(Event::Repaired { tick });
        }
        let history = History::new(self.rules, transfer, history_events);
        self.running = Some(RunningState { timeline, history, adopted_at: now });
        self.replayed = 0;
        self.open = None;
        self.restart(sealed)?;
        self.step(now)
    }

    /// Reruns the timeline from the last checkpoint, and makes the ticks before `sealed` final.
    fn restart(&mut self, sealed: u64) -> Result<(), GameError> {
        let Some(RunningState { timeline, history, .. }) = &mut self.running else {
            return Ok(());
        };
        let world = &history.last().world;
        timeline.restore(world.clone());
        for (tick, fact) in history.facts.since(world.tick()) {
            timeline.insert(tick, fact.clone());
        }
        timeline.seal(history.sealed());
        self.changed = true;
        self.run(sealed, self.due)
    }

    /// Recomputes the final history from the checkpoint `from`, which repairs a one-off corruption.
    pub(super) fn replay(&mut self, from: u64) -> Result<(), GameError> {
        let Some(RunningState { history, .. }) = &mut self.running else { return Ok(()) };
        let repaired = history.replay(from, &mut self.pending.bundle)?;
        let tick = history.last().summary.tick;
        let sealed = history.sealed();
        if repaired {
            self.pending
                .events
                .extend([Event::Revoked { from, to: sealed }, Event::Repaired { tick }]);
        }
        self.replayed = tick;
        self.restart(sealed)
    }

    /// Limits the buffered events, and sends [`Repair`](crate::mesh::Repair) a new summary if the
    /// history has changed.
    pub(super) fn flush(&mut self) {
        self.pending.trim_events();
        if let Some(RunningState { history, .. }) = self.running.as_ref().filter(|_| self.changed) {
            self.out.push_back(MeshOutput::Repair(RepairInput::Summary(HistorySummary {
                checkpoint_summaries: history.checkpoint_summaries(),
                open: self.open,
                running_since: self.has_seat().then_some(self.running_since),
                settled: history.settled(),
                replayed: self.replayed,
                transfers: self.transfers,
            })));
            self.changed = false;
        }
    }
}
