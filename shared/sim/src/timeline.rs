//! Predicts ticks, and rolls them back only when a late fact changes the answer to a query.

mod urgency;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    panic::Location,
    sync::Arc,
};

use hushnet_base::PlayerId;

use crate::{
    EffectEvent, FactKey, FactOf, Facts, Game, GameError, NOBODY, QueryProfile, Record, Reported,
    Roster, World, effects::EffectTracker, profile::Profile, tick_view::TickView,
};

/// How many tick records are kept for reuse: as many as one seal frees at the default tick rate,
/// plus one.
const SPARE_RECORDS: usize = 7;

/// The hash of the final state just before a checkpoint tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// A multiple of the checkpoint interval.
    pub tick: u64,
    /// The [`World::hash`] of the state before that tick.
    pub hash: u64,
}

/// A rollback and its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rollback {
    /// The first tick at which an answer changed.
    pub tick: u64,
    /// The number of ticks resimulated.
    pub depth: u64,
    /// The player whose fact changed the answer, or [`NOBODY`].
    pub player: PlayerId,
    /// Where the game asked the question.
    pub site: &'static Location<'static>,
}

/// Counts of a timeline's rollbacks and resimulated ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Corrections that changed an answer.
    pub rollbacks: u64,
    /// The frames in which classic rollback netcode would have rolled back, because any input or event
    /// differed. It sends each change at once, so changes of several ticks that have arrived together
    /// count once each, but at most once for each tick that has run meanwhile.
    pub raw_rollbacks: u64,
    /// Ticks resimulated by rollbacks.
    pub resimulated_ticks: u64,
}

/// A tick that has run but is not final.
struct PredictedTick<G: Game> {
    /// The state after the tick.
    after: World<G>,
    record: Record<G>,
}

/// A final state, the predicted ticks after it, and the facts that they run on.
///
/// [`insert`](Self::insert), [`remove`](Self::remove) and [`seal`](Self::seal) only record the
/// change. The next [`correct`](Self::correct) or [`advance`](Self::advance) does the work, so any
/// number of changes cost at most one rollback.
pub struct Timeline<G: Game> {
    /// The newest final state.
    base: World<G>,
    /// The game one tick before `base`.
    before_base: Arc<G>,
    /// The predicted ticks after `base`, oldest first.
    frames: VecDeque<PredictedTick<G>>,
    facts: Facts<G>,
    /// The first tick that is not sealed.
    sealed: u64,
    /// The first predicted tick whose facts or guesses may have changed since it ran.
    outdated_from: Option<u64>,
    /// The local players. Their inputs are known, so they are never guessed.
    local_players: Vec<PlayerId>,
    /// For each local player, the sequence number of its last input change that was urgent.
    last_urgent: BTreeMap<PlayerId, u64>,
    checkpoint_ticks: u64,
    /// Final checkpoints that wait to be polled, each with its state if `keeps_states` is set.
    checkpoints: VecDeque<(Checkpoint, Option<World<G>>)>,
    keeps_states: bool,
    profile: Option<Box<Profile>>,
    effects: EffectTracker<G::Effect>,
    /// The reports of final ticks that wait to be taken, if they are kept at all.
    reports: Option<Vec<Reported>>,
    spare_records: Vec<Record<G>>,
    /// The states that a rollback has discarded. Each is freed just before a new one is allocated.
    /// If all were freed at once, the allocator would return large ones to the kernel, and the
    /// resimulation would take page faults to get the memory back.
    discarded: Vec<World<G>>,
    counts: Counts,
    late_inputs: LateInputs,
}

/// The input changes that have come too late since the last correction.
#[derive(Default)]
struct LateInputs {
    /// The head at that correction.
    since: u64,
    ticks: BTreeSet<u64>,
}

impl<G: Game> Timeline<G> {
    /// Creates a timeline that starts at a final state, and hashes the state at every multiple of
    /// `checkpoint_ticks`. The inputs of the local players are never guessed.
    pub fn new(world: World<G>, checkpoint_ticks: u64, local_players: Vec<PlayerId>) -> Self {
        Self {
            before_base: world.game().clone(),
            sealed: world.tick(),
            base: world,
            frames: VecDeque::new(),
            facts: Facts::default(),
            outdated_from: None,
            local_players,
            last_urgent: BTreeMap::new(),
            checkpoint_ticks,
            checkpoints: VecDeque::new(),
            keeps_states: false,
            profile: None,
            effects: EffectTracker::new(),
            reports: None,
            spare_records: Vec::new(),
            discarded: Vec::new(),
            counts: Counts::default(),
            late_inputs: LateInputs::default(),
        }
    }

    /// Sets whether each checkpoint comes with its state, which costs one more copy of the game.
    pub fn keeping_states(self, keeps_states: bool) -> Self {
        Self { keeps_states, ..self }
    }

    /// Keeps the reports of final ticks for [`take_reports`](Self::take_reports).
    pub fn keeping_reports(self) -> Self {
        Self { reports: Some(Vec::new()), ..self }
    }

    /// Starts effect ids at `first_id`, so that they do not collide with those of other timelines.
    pub fn numbering_effects_from(mut self, first_id: u64) -> Self {
        self.effects.set_next_id(first_id);
        self
    }

    /// Enables profiling of the queries in predicted ticks.
    pub fn profiled(self) -> Self {
        Self { profile: Some(Box::default()), ..self }
    }

    /// The profile of each query, in source order. Empty unless the timeline is
    /// [`profiled`](Self::profiled).
    pub fn queries(&self) -> Vec<QueryProfile> {
        self.profile.as_ref().map_or_else(Vec::new, |profile| profile.queries())
    }

    /// Restarts from another final state, and drops all facts. No effect is delivered twice.
    pub fn restore(&mut self, world: World<G>) {
        self.discard_frames(0);
        self.discarded.clear();
        self.before_base = world.game().clone();
        self.sealed = world.tick();
        self.base = world;
        self.facts = Facts::default();
        self.outdated_from = None;
    }

    /// Drops all predictions and facts, because another history replaces the ticks from `tick` on.
    /// Every unsettled effect is cancelled.
    pub fn revoke(&mut self, tick: u64) {
        self.restore(self.base.clone());
        self.effects.revoke(tick);
    }

    /// Changes the checkpoint interval, for an area that has restarted with different rules.
    pub fn set_checkpoint_ticks(&mut self, ticks: u64) {
        self.checkpoint_ticks = ticks;
    }

    /// The first tick whose effects have been neither settled nor ignored.
    pub fn effects_settled_before(&self) -> u64 {
        self.effects.settled_before()
    }

    /// Suppresses the effects of all ticks before `tick`.
    pub fn ignore_effects_before(&mut self, tick: u64) {
        self.effects.ignore_before(tick);
    }

    /// Adds a fact, unless its tick is sealed.
    pub fn insert(&mut self, tick: u64, fact: FactOf<G>) {
        let is_late_input = fact.is_input() && tick < self.head();
        if tick >= self.sealed && self.facts.insert(tick, fact) {
            self.late_inputs.ticks.extend(is_late_input.then_some(tick));
            self.mark_outdated(tick);
        }
    }

    /// Removes a fact, unless its tick is sealed.
    pub fn remove(&mut self, tick: u64, key: FactKey) {
        if tick >= self.sealed && self.facts.remove(tick, key) {
            self.mark_outdated(tick);
        }
    }

    /// Declares that the facts of all ticks before this one are complete.
    pub fn seal(&mut self, tick: u64) {
        if tick > self.sealed {
            self.sealed = tick;
            self.mark_outdated(u64::MAX);
        }
    }

    /// Marks the ticks from `tick` on to be checked again. A new fact or seal can also invalidate a
    /// guess at an earlier tick, so the check starts no later than the oldest guess.
    fn mark_outdated(&mut self, tick: u64) {
        let guessed = self.frames.iter().position(|frame| !frame.record.guesses.is_empty());
        let tick = guessed.map_or(tick, |at| tick.min(self.base.tick() + at as u64));
        if tick < self.head() {
            self.outdated_from = Some(self.outdated_from.map_or(tick, |from| from.min(tick)));
        }
    }

    /// Applies the recorded changes to the predicted ticks, rolling back if an answer has changed.
    /// Then finalizes the sealed ticks.
    pub fn correct(&mut self) -> Result<Option<Rollback>, GameError> {
        let head = self.head();
        let rollback = self.outdated_from.take().and_then(|from| self.recheck(from));
        if let Some(rollback) = rollback {
            self.counts.rollbacks += 1;
            self.counts.resimulated_ticks += rollback.depth;
            self.discard_frames((rollback.tick - self.base.tick()) as usize);
        }
        self.run_until(head)?;
        Ok(rollback)
    }

    /// Makes any pending correction, and then runs every tick before `head`.
    pub fn advance(&mut self, head: u64) -> Result<(), GameError> {
        if self.outdated_from.is_some() {
            self.correct()?;
        }
        self.run_until(head)
    }

    /// Asks the queries of the ticks from `from` on again, using the current facts.
    ///
    /// A tick whose answers are unchanged keeps its game state, and only gets the corrected roster,
    /// events and guesses. The first tick with a changed answer is returned as a rollback.
    fn recheck(&mut self, from: u64) -> Option<Rollback> {
        let default_input = &G::Input::default();
        let (mut events, mut guesses) = (Vec::new(), Vec::new());
        let (mut differed, mut rollback) = (false, None);
        for tick in from..self.head() {
            let at = (tick - self.base.tick()) as usize;
            let mut roster = self.before(at).roster.clone();
            roster.apply_all(tick, self.facts.at(tick), &mut events);
            self.guess(tick, &roster, &mut guesses);

            let PredictedTick { after, record } = &mut self.frames[at];
            let Record { guesses: old_guesses, events: old_events, log, crowd_log, .. } = record;
            let new = TickView::<G> {
                roster: &roster,
                guesses: &guesses,
                events: &events,
                default_input,
            };
            let old = TickView {
                roster: &after.roster,
                guesses: old_guesses,
                events: old_events,
                default_input,
            };
            differed |= old.events != new.events;
            if let Some(profile) = &mut self.profile {
                for player in old.changed_inputs(&new) {
                    profile.record_late_input(log, player, old.input(player), new.input(player));
                }
            }
            let by_query = old.changed_inputs(&new).find_map(|player| {
                differed = true;
                Some((
                    player,
                    log.find_changed_answer(player, old.input(player), new.input(player))?,
                ))
            });
            let cause = by_query.or_else(|| {
                let mut reads = log.reads().iter();
                reads.find_map(|&(read, site)| Some((old.answers_differently(&new, read)?, site)))
            });
            let cause = cause.or_else(|| {
                let (old, new) = (old.roster.crowd(), new.roster.crowd());
                Some((
                    NOBODY,
                    (old != new).then(|| crowd_log.find_changed_answer(NOBODY, old, new))??,
                ))
            });
            if let Some((player, site)) = cause {
                rollback = Some(Rollback { tick, depth: self.head() - tick, player, site });
                break;
            }
            after.roster = roster;
            std::mem::swap(old_events, &mut events);
            std::mem::swap(old_guesses, &mut guesses);
        }
        if let Some(profile) = &mut self.profile {
            profile.record_correction(rollback.map(|rollback| rollback.site));
        }
        let next = LateInputs { since: self.head(), ticks: BTreeSet::new() };
        let LateInputs { since, ticks } = std::mem::replace(&mut self.late_inputs, next);
        let frames = self.head().saturating_sub(since).min(ticks.len() as u64).max(1);
        self.counts.raw_rollbacks += if differed { frames } else { 0 };
        rollback
    }

    /// Fills `guesses` from [`Game::predict`], for each connected remote player with no known input
    /// change at or after `tick`. A sealed tick has no guesses.
    fn guess(&self, tick: u64, roster: &Roster<G::Input>, guesses: &mut Vec<(PlayerId, G::Input)>) {
        guesses.clear();
        if tick < self.sealed {
            return;
        }
        for seat in roster.seats().iter().filter(|seat| seat.connected) {
            if let Some(guess) = G::predict(&seat.input, tick.saturating_sub(seat.since))
                && !self.local_players.contains(&seat.player)
                && !self.facts.since(tick).any(|(_, f)| f.player == seat.player && f.is_input())
            {
                guesses.push((seat.player, guess));
            }
        }
    }

    /// Finalizes the sealed ticks that have already run, and then runs every tick before `head`.
    fn run_until(&mut self, head: u64) -> Result<(), GameError> {
        while self.base.tick() < self.sealed
            && let Some(frame) = self.frames.pop_front()
        {
            self.before_base = std::mem::replace(&mut self.base, frame.after).game().clone();
            self.keep_reports(&frame.record);
            self.spare_records.push(frame.record);
            self.queue_checkpoint_if_due()?;
        }
        for tick in self.head()..head {
            let mut record = self.spare_records.pop().unwrap_or_default();
            if tick < self.sealed {
                // Nothing can roll this tick back, so it runs in place and copies no state.
                if tick + 1 == head || tick + 1 == self.sealed {
                    self.before_base = self.base.game().clone();
                }
                self.base.step(self.facts.at(tick), &mut record)?;
                self.effects.emit(tick, &mut record.effects);
                self.keep_reports(&record);
                self.spare_records.push(record);
                self.queue_checkpoint_if_due()?;
            } else {
                self.discarded.pop();
                let mut after = self.before(self.frames.len()).clone();
                after.roster.apply_all(tick, self.facts.at(tick), &mut record.events);
                self.guess(tick, &after.roster, &mut record.guesses);
                after.run(&mut record)?;
                if let Some(profile) = &mut self.profile {
                    profile.record_tick(&record.log);
                }
                self.effects.emit(tick, &mut record.effects);
                self.frames.push_back(PredictedTick { after, record });
            }
        }
        self.discarded.clear();
        // Release the capacity that a burst of lag has added, so that it is not held forever.
        self.discarded.shrink_to(2 * SPARE_RECORDS);
        self.spare_records.truncate(SPARE_RECORDS);
        self.spare_records.shrink_to(2 * SPARE_RECORDS + self.frames.len());
        self.frames.shrink_to(2 * (self.frames.len() + SPARE_RECORDS));
        self.facts.forget_before(self.base.tick());
        self.effects.commit(self.head(), self.base.tick());
        Ok(())
    }

    /// Keeps the reports of the tick that has just become final, unless it was final once before.
    fn keep_reports(&mut self, record: &Record<G>) {
        let tick = self.base.tick() - 1;
        if let Some(kept) = self.reports.as_mut().filter(|_| tick >= self.effects.settled_before())
        {
            let reports = record.reports.accepted.iter();
            kept.extend(reports.map(|json| Reported::new(tick, json.clone(), true)));
        }
    }

    /// Takes the reports of the ticks that have become final since the last call.
    pub fn take_reports(&mut self) -> Vec<Reported> {
        self.reports.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Queues a checkpoint if the final state is at a checkpoint tick.
    fn queue_checkpoint_if_due(&mut self) -> Result<(), GameError> {
        let tick = self.base.tick();
        if tick.is_multiple_of(self.checkpoint_ticks) {
            let state = self.keeps_states.then(|| self.base.clone());
            self.checkpoints.push_back((Checkpoint { tick, hash: self.base.hash()? }, state));
        }
        Ok(())
    }

    /// Discards all predicted ticks except the first `kept`.
    fn discard_frames(&mut self, kept: usize) {
        self.effects.rewind(self.base.tick() + kept as u64);
        for PredictedTick { after, record } in self.frames.drain(kept..) {
            self.discarded.push(after);
            self.spare_records.push(record);
        }
    }

    /// The state before the frame at this index.
    fn before(&self, at: usize) -> &World<G> {
        at.checked_sub(1).map_or(&self.base, |last| &self.frames[last].after)
    }

    /// The next tick to run.
    pub fn head(&self) -> u64 {
        self.base.tick() + self.frames.len() as u64
    }

    /// The first tick that is not sealed.
    pub fn sealed(&self) -> u64 {
        self.sealed
    }

    /// The newest state, which may be predicted.
    pub fn present(&self) -> &World<G> {
        self.before(self.frames.len())
    }

    /// The game one tick before [`present`](Self::present).
    pub fn previous(&self) -> &Arc<G> {
        self.frames.len().checked_sub(1).map_or(&self.before_base, |at| self.before(at).game())
    }

    /// The predicted state before `tick`, if the timeline has reached it and it depends on no
    /// guess.
    pub fn unguessed(&self, tick: u64) -> Option<&World<G>> {
        let at = usize::try_from(tick.checked_sub(self.base.tick())?).ok()?;
        let frames = (at <= self.frames.len()).then(|| self.frames.range(..at));
        frames?.all(|frame| frame.record.guesses.is_empty()).then(|| self.before(at))
    }

    /// The newest state that is final.
    pub fn final_state(&self) -> &World<G> {
        &self.base
    }

    /// The next checkpoint that has become final.
    pub fn poll_checkpoint(&mut self) -> Option<Checkpoint> {
        self.poll_state().map(|(checkpoint, _)| checkpoint)
    }

    /// Like [`poll_checkpoint`](Self::poll_checkpoint), but also returns the state if the timeline
    /// is [`keeping_states`](Self::keeping_states).
    pub fn poll_state(&mut self) -> Option<(Checkpoint, Option<World<G>>)> {
        self.checkpoints.pop_front()
    }

    /// The next delivery of an effect.
    pub fn poll_effect(&mut self) -> Option<EffectEvent<G::Effect>> {
        self.effects.poll()
    }

    /// The rollback counts so far.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The number of states, records, facts and effects held, as a measure of memory use.
    pub fn footprint(&self) -> usize {
        self.frames.len()
            + self.discarded.len()
            + self.spare_records.len()
            + self.facts.count()
            + self.effects.count()
    }

    /// Injects a fault: see [`World::corrupt`].
    pub fn corrupt(&mut self) -> Result<(), GameError> {
        let head = self.head();
        self.discard_frames(0);
        self.outdated_from = None;
        self.base.corrupt()?;
        self.run_until(head)
    }
}
