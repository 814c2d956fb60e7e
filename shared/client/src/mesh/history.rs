//! A peer's recent history: its facts, its last checkpoints, and the summaries that verdicts
//! compare.

use std::collections::VecDeque;

use hushnet_base::{limits, player_number};
use hushnet_proto::{self as proto, Bundle, CheckpointSummary};
use hushnet_protocol::{
    Rules,
    codec::{encode_fact, encode_snapshot},
};
use hushnet_sim::{FactKind, FactOf, Facts, Game, GameError, Record, Roster, World, hash_bytes};

use super::{
    validation::{EARLIER_HASHES, Transfer},
    verdict::rebase,
};
use crate::evidence;

/// The size of the hash window: how many final checkpoints are kept to compare and to replay from.
pub(super) const WINDOW: usize = 8;

/// A change to a peer's final history. The simulator uses these to check the peer.
pub enum HistoryEvent<G: Game> {
    /// A tick is final, with these facts.
    TickFinalized(Vec<FactOf<G>>),
    /// The state after the last final tick is a checkpoint, with this hash.
    CheckpointReached(u64),
    /// The history restarts from this state, which is a neighbour's checkpoint or the game's first
    /// state.
    Adopted(World<G>),
    /// The last checkpoint was computed again, with this result.
    Replayed(World<G>),
}

/// Accumulates a [`CheckpointSummary`], tick by tick.
#[derive(Clone)]
struct SummaryBuilder<G: Game> {
    roster: Roster<G::Input>,
    summary: CheckpointSummary,
}

impl<G: Game> SummaryBuilder<G> {
    fn add_tick(&mut self, facts: &[FactOf<G>], rules: &Rules) {
        let Self { roster, summary } = self;
        let mut connected = 0;
        for fact in facts.iter().filter(|fact| roster.apply(summary.tick, fact)) {
            let player = player_number(fact.player);
            let fact_id = [&summary.tick.to_le_bytes()[..], &fact.key().to_bytes()].concat();
            summary.facts = summary.facts.wrapping_add(1);
            summary.digest = summary.digest.wrapping_add(hash_bytes(&fact_id) >> 32);
            let applied = summary.counts.entry(player).or_default();
            *applied = applied.saturating_add(1);
            match fact.kind {
                FactKind::Leave => drop(summary.counts.remove(&player)),
                // The player had already been unreachable for a link timeout. Without this
                // deduction, the side that notices a partition later would lead at first, however
                // few players it has.
                FactKind::Disconnect { .. } => {
                    connected -= rules.ticks_in(rules.link_timeout) as i64
                }
                _ => {}
            }
        }
        connected += roster.seats().iter().filter(|seat| seat.connected).count() as i64;
        summary.tick += 1;
        summary.connected = summary.connected.wrapping_add(connected);
    }
}

/// A final checkpoint.
pub(super) struct Checkpoint<G: Game> {
    pub world: World<G>,
    pub summary: CheckpointSummary,
}

pub(super) struct History<G: Game> {
    rules: Rules,
    /// The accepted facts from the oldest checkpoint on, final or not.
    pub facts: Facts<G>,
    /// The last final checkpoints, oldest first. There is always at least one.
    checkpoints: VecDeque<Checkpoint<G>>,
    /// The counts up to the first tick that is not final.
    builder: SummaryBuilder<G>,
    /// The low 32 bits of the hashes of the last checkpoints, newest first.
    earlier_hashes: VecDeque<u32>,
    /// The events that have not been collected yet, or `None` if nobody collects them.
    pub events: Option<Vec<HistoryEvent<G>>>,
}

impl<G: Game> History<G> {
    /// Creates a history that starts at a transfer's checkpoint.
    pub fn new(rules: Rules, transfer: Transfer<G>, events: Option<Vec<HistoryEvent<G>>>) -> Self {
        let Transfer { world, summary, facts, earlier_hashes, .. } = transfer;
        let mut history = Self {
            rules,
            facts,
            builder: SummaryBuilder { roster: world.roster().clone(), summary: summary.clone() },
            earlier_hashes: [summary.hash as u32]
                .into_iter()
                .chain(earlier_hashes)
                .take(EARLIER_HASHES)
                .collect(),
            checkpoints: [Checkpoint { world: world.clone(), summary }].into(),
            events,
        };
        history.record_event(|_| HistoryEvent::Adopted(world));
        history
    }

    fn record_event(&mut self, make: impl FnOnce(&Facts<G>) -> HistoryEvent<G>) {
        if let Some(events) = &mut self.events {
            events.push(make(&self.facts));
        }
    }

    /// The first tick that is not final.
    pub fn sealed(&self) -> u64 {
        self.builder.summary.tick
    }

    /// Makes the ticks before `end` final.
    pub fn seal(&mut self, end: u64) {
        for tick in self.sealed()..end {
            self.builder.add_tick(self.facts.at(tick), &self.rules);
            self.record_event(|facts| HistoryEvent::TickFinalized(facts.at(tick).to_vec()));
        }
    }

    /// Adds a checkpoint, and drops what falls out of the window. `world` must be the state before
    /// the first tick that is not final.
    pub fn add_checkpoint(&mut self, world: World<G>, hash: u64) {
        let summary = CheckpointSummary { hash, ..self.builder.summary.clone() };
        self.checkpoints.push_back(Checkpoint { world, summary });
        self.checkpoints.drain(..self.checkpoints.len().saturating_sub(WINDOW));
        self.facts.forget_before(self.checkpoints[0].summary.tick);
        self.earlier_hashes.push_front(hash as u32);
        self.earlier_hashes.truncate(EARLIER_HASHES);
        self.record_event(|_| HistoryEvent::CheckpointReached(hash));
    }

    pub fn last(&self) -> &Checkpoint<G> {
        self.checkpoints.back().expect("there is always a checkpoint")
    }

    pub fn checkpoint_summaries(&self) -> Vec<CheckpointSummary> {
        self.checkpoints.iter().map(|checkpoint| checkpoint.summary.clone()).collect()
    }

    /// The roster after a tick that is not final, according to the facts known so far.
    pub fn roster_after(&self, tick: u64) -> Roster<G::Input> {
        let mut roster = self.builder.roster.clone();
        for (tick, fact) in self.facts.since(self.sealed()).take_while(|&(at, _)| at <= tick) {
            roster.apply(tick, fact);
        }
        roster
    }

    /// The digest before a tick that is not final, according to the facts known so far.
    pub fn digest_before(&self, end: u64) -> u64 {
        let mut builder = self.builder.clone();
        for tick in self.sealed()..end {
            builder.add_tick(self.facts.at(tick), &self.rules);
        }
        builder.summary.digest
    }

    /// The first tick after all known disconnects since the second-last checkpoint, or 0 if there
    /// are none.
    pub fn settled(&self) -> u64 {
        let facts = self
            .facts
            .since(self.checkpoints[self.checkpoints.len().saturating_sub(2)].summary.tick);
        let disconnects =
            facts.filter(|(_, fact)| matches!(fact.kind, FactKind::Disconnect { .. }));
        disconnects.last().map_or(0, |(tick, _)| tick + 1)
    }

    /// Adopts a neighbour's counts for a state that both have reached from different facts, so that
    /// later verdicts start from equal counts.
    pub fn recount(&mut self, new: &CheckpointSummary) {
        let same =
            |old: &Checkpoint<G>| (old.summary.tick, old.summary.hash) == (new.tick, new.hash);
        let Some(at) = self.checkpoints.iter().position(same) else { return };
        let old = self.checkpoints[at].summary.clone();
        let later = self.checkpoints.range_mut(at..).map(|checkpoint| &mut checkpoint.summary);
        for summary in later.chain([&mut self.builder.summary]) {
            rebase(summary, &old, new);
        }
    }

    /// Builds the desync bundle for the checkpoint at index `at`, which must not be the oldest.
    fn bundle(&self, at: usize, [ours, theirs]: [&World<G>; 2]) -> Option<Box<Bundle>> {
        let (agreed, wrong) = (&self.checkpoints[at - 1].world, &self.checkpoints[at].world);
        let their_hash = theirs.hash().ok().filter(|_| theirs.tick() == wrong.tick());
        let mut bundle =
            evidence::bundle(agreed, &self.facts, wrong, their_hash, Some([ours, theirs]))?;
        bundle.title.as_mut()?.hostless = true;
        Some(bundle)
    }

    /// Builds a desync bundle, if a neighbour's history has reached a different state from the same
    /// facts.
    pub fn bundle_against(&self, other: &Transfer<G>) -> Option<Box<Bundle>> {
        let theirs = &other.summary;
        let fork = self.fork(other);
        let Checkpoint { world: ours, .. } = self.checkpoints.iter().find(|checkpoint| {
            let ours = &checkpoint.summary;
            (ours.tick, ours.digest) == (theirs.tick, theirs.digest) && ours.hash != theirs.hash
        })?;
        let agreed = self
            .checkpoints
            .iter()
            .position(|checkpoint| checkpoint.world.tick() == fork && fork < ours.tick())?;
        self.bundle(agreed + 1, [ours, &other.world])
    }

    /// Recomputes the checkpoints after the tick `from`, and returns whether the last one has
    /// changed. The first that changes is written to `bundle`, unless that already holds one.
    pub fn replay(
        &mut self,
        from: u64,
        bundle: &mut Option<Box<Bundle>>,
    ) -> Result<bool, GameError> {
        let first = self
            .checkpoints
            .iter()
            .rposition(|checkpoint| checkpoint.summary.tick <= from)
            .unwrap_or(0);
        let mut world = self.checkpoints[first].world.clone();
        let before = self.last().summary.hash;
        let mut record = Record::default();
        for at in first + 1..self.checkpoints.len() {
            for tick in world.tick()..self.checkpoints[at].summary.tick {
                world.step(self.facts.at(tick), &mut record)?;
            }
            let hash = world.hash()?;
            if bundle.is_none() && hash != self.checkpoints[at].summary.hash {
                *bundle = self.bundle(at, [&self.checkpoints[at].world, &world]);
            }
            self.earlier_hashes[self.checkpoints.len() - 1 - at] = hash as u32;
            self.checkpoints[at].world = world.clone();
            self.checkpoints[at].summary.hash = hash;
        }
        self.record_event(|_| HistoryEvent::Replayed(world));
        Ok(self.last().summary.hash != before)
    }

    /// The tick of the last checkpoint that this history shares with a transfer's, or 0 if none is
    /// known.
    pub fn fork(&self, other: &Transfer<G>) -> u64 {
        let step = u64::from(self.rules.checkpoint_ticks);
        let tick_of =
            |last: u64, back: u64| last.next_multiple_of(step).saturating_sub(back * step);
        let ours = (0..)
            .zip(&self.earlier_hashes)
            .map(|(back, &hash)| (tick_of(self.last().summary.tick, back), hash));
        let theirs =
            [other.summary.hash as u32].into_iter().chain(other.earlier_hashes.iter().copied());
        let theirs: Vec<_> = (0..)
            .zip(theirs)
            .map(|(back, hash)| (tick_of(other.summary.tick, back), hash))
            .collect();
        ours.filter(|entry| theirs.contains(entry)).map(|(tick, _)| tick).next().unwrap_or(0)
    }

    /// The facts from `tick` on, in their wire format.
    pub fn encoded_since(&self, tick: u64) -> impl Iterator<Item = proto::Fact> {
        self.facts.since(tick).filter_map(|(tick, fact)| encode_fact::<G>(tick, fact).ok())
    }

    /// Encodes the last checkpoint, the facts since, and the earlier hashes, for a peer to adopt.
    pub fn export(&self, with_setup: bool) -> Result<proto::Transfer, GameError> {
        let Checkpoint { world, summary } = self.last();
        Ok(proto::Transfer {
            snapshot: encode_snapshot(world)?.message,
            checkpoint_summary: Some(summary.clone()),
            facts: self.encoded_since(world.tick()).collect(),
            sealed: self.sealed(),
            setup: if with_setup { world.setup().json() } else { Default::default() },
            earlier_hashes: self.earlier_hashes.iter().skip(1).copied().collect(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.facts.count() >= limits::MESH_FACTS
    }

    pub fn footprint(&self) -> usize {
        self.facts.count() + self.checkpoints.len() + self.earlier_hashes.len()
    }
}
