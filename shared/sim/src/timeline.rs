//! Prediction and semantic rollback.

use std::{collections::VecDeque, panic::Location, sync::Arc};

use hushnet_base::PlayerId;

use crate::{
    EffectEvent, FactKey, FactOf, Facts, Game, GameError, NOBODY, QueryProfile, Record, Roster,
    World, effects::Ledger, profile::Profile, tick_view::TickView,
};

/// Records kept for reuse: as many as one seal frees at the default rate, and one more.
const SPARE_RECORDS: usize = 7;

/// The hash of the final state before a tick on the checkpoint grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The tick.
    pub tick: u64,
    /// The hash.
    pub hash: u64,
}

/// A rollback and its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rollback {
    /// The first tick at which an answer changed.
    pub tick: u64,
    /// How many ticks ran again.
    pub depth: u64,
    /// Whose fact changed the answer.
    pub player: PlayerId,
    /// Where the game asked the question.
    pub site: &'static Location<'static>,
}

/// What corrections have cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Corrections that changed an answer.
    pub rollbacks: u64,
    /// Corrections that changed any input or event: the rollbacks of classic netcode.
    pub raw_rollbacks: u64,
    /// Ticks run again by rollbacks.
    pub resimulated_ticks: u64,
}

/// A tick that has run but is not final.
struct Frame<G: Game> {
    after: World<G>,
    record: Record<G>,
}

/// A final state, the predicted ticks after it, and the facts that they run on.
///
/// [`insert`](Self::insert), [`remove`](Self::remove) and [`seal`](Self::seal) only take note.
/// The work is done by the next [`correct`](Self::correct) or [`advance`](Self::advance), so any
/// number of corrections fold into one rollback.
pub struct Timeline<G: Game> {
    base: World<G>,
    /// The game one tick before `base`.
    before_base: Arc<G>,
    frames: VecDeque<Frame<G>>,
    facts: Facts<G>,
    sealed: u64,
    /// The first tick that ran on something else than is known now.
    outdated_from: Option<u64>,
    /// These players' inputs are known, so they are never guessed.
    local: Vec<PlayerId>,
    checkpoint_ticks: u64,
    checkpoints: VecDeque<(Checkpoint, Option<World<G>>)>,
    keeps_states: bool,
    profile: Option<Box<Profile>>,
    effects: Ledger<G::Effect>,
    spare_records: Vec<Record<G>>,
    /// The states that a rollback has discarded. Each is freed just before a new one is made. If all
    /// went at once, the allocator would hand large ones back to the kernel, and fault them in again.
    discarded: Vec<World<G>>,
    counts: Counts,
}

impl<G: Game> Timeline<G> {
    /// A timeline that starts at a final state, and hashes each tick that is a multiple of
    /// `checkpoint_ticks`.
    pub fn new(world: World<G>, checkpoint_ticks: u64, local: Vec<PlayerId>) -> Self {
        Self {
            before_base: world.game().clone(),
            sealed: world.tick(),
            base: world,
            frames: VecDeque::new(),
            facts: Facts::default(),
            outdated_from: None,
            local,
            checkpoint_ticks,
            checkpoints: VecDeque::new(),
            keeps_states: false,
            profile: None,
            effects: Ledger::new(),
            spare_records: Vec::new(),
            discarded: Vec::new(),
            counts: Counts::default(),
        }
    }

    /// Makes each checkpoint come with its state, for one more copy of the game.
    pub fn keeping_states(self, keeps_states: bool) -> Self {
        Self { keeps_states, ..self }
    }

    /// Makes the ids of its effects start at this number, apart from those of other timelines.
    pub fn numbering_effects_from(mut self, first_id: u64) -> Self {
        self.effects.number_from(first_id);
        self
    }

    /// Makes it keep a profile of the queries in predicted ticks.
    pub fn profiled(self) -> Self {
        Self { profile: Some(Box::default()), ..self }
    }

    /// That profile, in the order of the source.
    pub fn queries(&self) -> Vec<QueryProfile> {
        self.profile.as_ref().map_or_else(Vec::new, |profile| profile.queries())
    }

    /// Starts again from another final state, with no facts. No effect is delivered twice.
    pub fn restore(&mut self, world: World<G>) {
        self.discard_frames(0);
        self.discarded.clear();
        self.before_base = world.game().clone();
        self.sealed = world.tick();
        self.base = world;
        self.facts = Facts::default();
        self.outdated_from = None;
    }

    /// Gives up its predictions and its facts, because another history replaces the ticks from this
    /// one on. Every effect that is not settled is cancelled.
    pub fn revoke(&mut self, tick: u64) {
        self.restore(self.base.clone());
        self.effects.revoke(tick);
    }

    /// Changes the grid of checkpoints, for an area that has started anew under other rules.
    pub fn set_checkpoint_ticks(&mut self, ticks: u64) {
        self.checkpoint_ticks = ticks;
    }

    /// The first tick whose effects have been neither settled nor ignored.
    pub fn effects_settled_before(&self) -> u64 {
        self.effects.settled_before()
    }

    /// Delivers no effect of a tick before this one.
    pub fn ignore_effects_before(&mut self, tick: u64) {
        self.effects.ignore_before(tick);
    }

    /// Adds a fact, unless its tick is sealed.
    pub fn insert(&mut self, tick: u64, fact: FactOf<G>) {
        if tick >= self.sealed && self.facts.insert(tick, fact) {
            self.outdate(tick);
        }
    }

    /// Takes a fact out, unless its tick is sealed.
    pub fn remove(&mut self, tick: u64, key: FactKey) {
        if tick >= self.sealed && self.facts.remove(tick, key) {
            self.outdate(tick);
        }
    }

    /// Declares that the facts of all ticks before this one are complete.
    pub fn seal(&mut self, tick: u64) {
        if tick > self.sealed {
            self.sealed = tick;
            self.outdate(u64::MAX);
        }
    }

    /// Any news can also end a guess, however long ago it was made.
    fn outdate(&mut self, tick: u64) {
        let guessed = self.frames.iter().position(|frame| !frame.record.guesses.is_empty());
        let tick = guessed.map_or(tick, |at| tick.min(self.base.tick() + at as u64));
        if tick < self.head() {
            self.outdated_from = Some(self.outdated_from.map_or(tick, |from| from.min(tick)));
        }
    }

    /// Brings the ticks that have run in line with what is known, and finalizes the sealed ones.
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

    /// Corrects, and then runs every tick before `head`.
    pub fn advance(&mut self, head: u64) -> Result<(), GameError> {
        if self.outdated_from.is_some() {
            self.correct()?;
        }
        self.run_until(head)
    }

    /// Shows the ticks from `from` on what is known now, and stops at the first changed answer.
    fn recheck(&mut self, from: u64) -> Option<Rollback> {
        let hands_off = &G::Input::default();
        let (mut events, mut guesses) = (Vec::new(), Vec::new());
        let (mut differed, mut rollback) = (false, None);
        for tick in from..self.head() {
            let at = (tick - self.base.tick()) as usize;
            let mut roster = self.before(at).roster.clone();
            roster.apply_all(tick, self.facts.at(tick), &mut events);
            self.guess(tick, &roster, &mut guesses);

            let Frame { after, record } = &mut self.frames[at];
            let Record { guesses: old_guesses, events: old_events, log, crowd_log, .. } = record;
            let new =
                TickView::<G> { roster: &roster, guesses: &guesses, events: &events, hands_off };
            let old = TickView {
                roster: &after.roster,
                guesses: old_guesses,
                events: old_events,
                hands_off,
            };
            differed |= old.events != new.events;
            if let Some(profile) = &mut self.profile {
                for player in old.changed_inputs(&new) {
                    profile.note_input(log, player, old.input(player), new.input(player));
                }
            }
            let by_query = old.changed_inputs(&new).find_map(|player| {
                differed = true;
                Some((player, log.tells_apart(player, old.input(player), new.input(player))?))
            });
            let cause = by_query.or_else(|| {
                let mut reads = log.reads().iter();
                reads.find_map(|&(read, site)| Some((old.answers_differently(&new, read)?, site)))
            });
            let cause = cause.or_else(|| {
                let (old, new) = (old.roster.crowd(), new.roster.crowd());
                Some((NOBODY, (old != new).then(|| crowd_log.tells_apart(NOBODY, old, new))??))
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
            profile.note_correction(rollback.map(|rollback| rollback.site));
        }
        self.counts.raw_rollbacks += u64::from(differed);
        rollback
    }

    /// Lists the game's own predictions for the players of whom nothing this recent is known.
    fn guess(&self, tick: u64, roster: &Roster<G::Input>, guesses: &mut Vec<(PlayerId, G::Input)>) {
        guesses.clear();
        if tick < self.sealed {
            return;
        }
        for seat in roster.seats().iter().filter(|seat| seat.connected) {
            if let Some(guess) = G::predict(&seat.input, tick.saturating_sub(seat.since))
                && !self.local.contains(&seat.player)
                && !self.facts.since(tick).any(|(_, f)| f.player == seat.player && f.is_input())
            {
                guesses.push((seat.player, guess));
            }
        }
    }

    fn run_until(&mut self, head: u64) -> Result<(), GameError> {
        while self.base.tick() < self.sealed
            && let Some(frame) = self.frames.pop_front()
        {
            self.before_base = std::mem::replace(&mut self.base, frame.after).game().clone();
            self.spare_records.push(frame.record);
            self.note_final()?;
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
                self.spare_records.push(record);
                self.note_final()?;
            } else {
                self.discarded.pop();
                let mut after = self.before(self.frames.len()).clone();
                after.roster.apply_all(tick, self.facts.at(tick), &mut record.events);
                self.guess(tick, &after.roster, &mut record.guesses);
                after.run(&mut record)?;
                self.profile.iter_mut().for_each(|profile| profile.note_tick(&record.log));
                self.effects.emit(tick, &mut record.effects);
                self.frames.push_back(Frame { after, record });
            }
        }
        self.discarded.clear();
        // One bad spell of the network must not set the size of the timeline for good.
        self.discarded.shrink_to(2 * SPARE_RECORDS);
        self.spare_records.truncate(SPARE_RECORDS);
        self.spare_records.shrink_to(2 * SPARE_RECORDS + self.frames.len());
        self.frames.shrink_to(2 * (self.frames.len() + SPARE_RECORDS));
        self.facts.forget_before(self.base.tick());
        self.effects.commit(self.head(), self.base.tick());
        Ok(())
    }

    fn note_final(&mut self) -> Result<(), GameError> {
        let tick = self.base.tick();
        if tick.is_multiple_of(self.checkpoint_ticks) {
            let state = self.keeps_states.then(|| self.base.clone());
            self.checkpoints.push_back((Checkpoint { tick, hash: self.base.hash()? }, state));
        }
        Ok(())
    }

    fn discard_frames(&mut self, kept: usize) {
        self.effects.rewind(self.base.tick() + kept as u64);
        for Frame { after, record } in self.frames.drain(kept..) {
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

    /// The predicted state before a tick, if it has been reached and no guess has gone into it.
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

    /// The same with its state, if states are kept.
    pub fn poll_state(&mut self) -> Option<(Checkpoint, Option<World<G>>)> {
        self.checkpoints.pop_front()
    }

    /// The next delivery of an effect.
    pub fn poll_effect(&mut self) -> Option<EffectEvent<G::Effect>> {
        self.effects.poll()
    }

    /// What corrections have cost so far.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// How many states, facts and effects are held.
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
