//! A peer's recent history: its facts, its last checkpoints, and how complete each is.

use std::collections::VecDeque;

use hushnet_base::{limits, player_number};
use hushnet_proto::{self as proto, Bundle, CheckpointSummary};
use hushnet_protocol::{
    Rules,
    codec::{encode_fact, encode_snapshot},
};
use hushnet_sim::{FactKind, FactOf, Facts, Game, GameError, Record, Roster, World, hash_bytes};

use super::{
    validation::{TRAIL, Transfer},
    verdict::rebase,
};
use crate::evidence;

/// Final checkpoints that can be compared, and replayed from.
pub(super) const WINDOW: usize = 8;

/// What has become of a peer's final history.
pub enum HistoryEvent<G: Game> {
    /// A tick is final, with these facts.
    Ran(Vec<FactOf<G>>),
    /// The state that this has led to is a checkpoint, with this hash.
    Reached(u64),
    /// The history goes on from a checkpoint that a neighbour has reached, or from the first.
    Adopted(World<G>),
    /// The last checkpoint was computed again, with this result.
    Replayed(World<G>),
}

/// Counts the facts of one tick after another.
#[derive(Clone)]
struct Count<G: Game> {
    roster: Roster<G::Input>,
    checkpoint_summary: CheckpointSummary,
}

impl<G: Game> Count<G> {
    fn add_tick(&mut self, facts: &[FactOf<G>], rules: &Rules) {
        let Self { roster, checkpoint_summary } = self;
        let mut connected = 0;
        for fact in facts.iter().filter(|fact| roster.apply(checkpoint_summary.tick, fact)) {
            let player = player_number(fact.player);
            let name =
                [&checkpoint_summary.tick.to_le_bytes()[..], &fact.key().to_bytes()].concat();
            checkpoint_summary.facts = checkpoint_summary.facts.wrapping_add(1);
            checkpoint_summary.digest =
                checkpoint_summary.digest.wrapping_add(hash_bytes(&name) >> 32);
            let count = checkpoint_summary.counts.entry(player).or_default();
            *count = count.saturating_add(1);
            match fact.kind {
                FactKind::Leave => drop(checkpoint_summary.counts.remove(&player)),
                // It had been out of reach for that long. Without this, the side that is slower to
                // notice a partition would lead at first, however few it has.
                FactKind::Disconnect { .. } => {
                    connected -= rules.ticks_in(rules.link_timeout) as i64
                }
                _ => {}
            }
        }
        connected += roster.seats().iter().filter(|seat| seat.connected).count() as i64;
        (checkpoint_summary.tick, checkpoint_summary.connected) =
            (checkpoint_summary.tick + 1, checkpoint_summary.connected.wrapping_add(connected));
    }
}

pub(super) struct History<G: Game> {
    rules: Rules,
    /// The accepted facts from the oldest checkpoint on, final or not.
    pub facts: Facts<G>,
    /// Never empty.
    checkpoints: VecDeque<(World<G>, CheckpointSummary)>,
    /// As of the first tick that is not final.
    count: Count<G>,
    /// Newest first, from the last checkpoint back.
    trail: VecDeque<u32>,
    /// Kept only for one who reads them.
    pub history_events: Option<Vec<HistoryEvent<G>>>,
}

impl<G: Game> History<G> {
    /// Begins at a transfer's checkpoint.
    pub fn new(
        rules: Rules,
        transfer: Transfer<G>,
        history_events: Option<Vec<HistoryEvent<G>>>,
    ) -> Self {
        let Transfer { world, checkpoint_summary, facts, trail, .. } = transfer;
        let mut chronicle = Self {
            rules,
            facts,
            count: Count {
                roster: world.roster().clone(),
                checkpoint_summary: checkpoint_summary.clone(),
            },
            trail: [checkpoint_summary.hash as u32].into_iter().chain(trail).take(TRAIL).collect(),
            checkpoints: [(world.clone(), checkpoint_summary)].into(),
            history_events,
        };
        chronicle.note(|_| HistoryEvent::Adopted(world));
        chronicle
    }

    fn note(&mut self, history_event: impl FnOnce(&Facts<G>) -> HistoryEvent<G>) {
        self.history_events.iter_mut().zip([history_event]).for_each(
            |(history_events, history_event)| history_events.push(history_event(&self.facts)),
        );
    }

    /// The first tick that is not final.
    pub fn sealed(&self) -> u64 {
        self.count.checkpoint_summary.tick
    }

    pub fn seal(&mut self, end: u64) {
        for tick in self.sealed()..end {
            self.count.add_tick(self.facts.at(tick), &self.rules);
            self.note(|facts| HistoryEvent::Ran(facts.at(tick).to_vec()));
        }
    }

    /// Enters the state before the first tick that is not final.
    pub fn add_checkpoint(&mut self, world: World<G>, hash: u64) {
        self.checkpoints.push_back((
            world,
            CheckpointSummary { hash, ..self.count.checkpoint_summary.clone() },
        ));
        self.checkpoints.drain(..self.checkpoints.len().saturating_sub(WINDOW));
        self.facts.forget_before(self.checkpoints[0].1.tick);
        self.trail.push_front(hash as u32);
        self.trail.truncate(TRAIL);
        self.note(|_| HistoryEvent::Reached(hash));
    }

    pub fn last(&self) -> &(World<G>, CheckpointSummary) {
        self.checkpoints.back().expect("there is always a checkpoint")
    }

    pub fn checkpoint_summaries(&self) -> Vec<CheckpointSummary> {
        self.checkpoints.iter().map(|(_, checkpoint_summary)| checkpoint_summary.clone()).collect()
    }

    /// The seats after a tick that is not final, by the facts known so far.
    pub fn roster_after(&self, tick: u64) -> Roster<G::Input> {
        let mut roster = self.count.roster.clone();
        for (tick, fact) in self.facts.since(self.sealed()).take_while(|&(at, _)| at <= tick) {
            roster.apply(tick, fact);
        }
        roster
    }

    /// The digest before a tick that is not final, by the facts known so far.
    pub fn digest_before(&self, end: u64) -> u64 {
        let mut count = self.count.clone();
        (self.sealed()..end).for_each(|tick| count.add_tick(self.facts.at(tick), &self.rules));
        count.checkpoint_summary.digest
    }

    /// The first tick after all disconnects that it knows of.
    pub fn settled(&self) -> u64 {
        let facts =
            self.facts.since(self.checkpoints[self.checkpoints.len().saturating_sub(2)].1.tick);
        let disconnects =
            facts.filter(|(_, fact)| matches!(fact.kind, FactKind::Disconnect { .. }));
        disconnects.last().map_or(0, |(tick, _)| tick + 1)
    }

    /// Takes a neighbour's count for a state that both have reached by different facts.
    pub fn recount(&mut self, new: &CheckpointSummary) {
        let same = |(_, old): &(_, CheckpointSummary)| (old.tick, old.hash) == (new.tick, new.hash);
        let Some(at) = self.checkpoints.iter().position(same) else { return };
        let old = self.checkpoints[at].1.clone();
        let later =
            self.checkpoints.range_mut(at..).map(|(_, checkpoint_summary)| checkpoint_summary);
        later
            .chain([&mut self.count.checkpoint_summary])
            .for_each(|later| rebase(later, &old, new));
    }

    /// The bundle of a state that has gone wrong at this checkpoint, which is not the oldest.
    fn bundle(&self, at: usize, [ours, theirs]: [&World<G>; 2]) -> Option<Box<Bundle>> {
        let (agreed, wrong) = (&self.checkpoints[at - 1].0, &self.checkpoints[at].0);
        let their_hash = theirs.hash().ok().filter(|_| theirs.tick() == wrong.tick());
        let mut bundle =
            evidence::bundle((agreed, &self.facts), (wrong, their_hash), Some([ours, theirs]))?;
        bundle.title.as_mut()?.hostless = true;
        Some(bundle)
    }

    /// The bundle of a neighbour's history that has reached another state by the same facts.
    pub fn bundle_against(&self, other: &Transfer<G>) -> Option<Box<Bundle>> {
        let (theirs, fork) = (&other.checkpoint_summary, self.fork(other));
        let (ours, _) = self.checkpoints.iter().find(|(_, ours)| {
            (ours.tick, ours.digest) == (theirs.tick, theirs.digest) && ours.hash != theirs.hash
        })?;
        let agreed = self
            .checkpoints
            .iter()
            .position(|(world, _)| world.tick() == fork && fork < ours.tick())?;
        self.bundle(agreed + 1, [ours, &other.world])
    }

    /// Computes the checkpoints after this one again, and returns whether the last has changed. The
    /// first that has gives a bundle, unless there is one already.
    pub fn replay(
        &mut self,
        from: u64,
        bundle: &mut Option<Box<Bundle>>,
    ) -> Result<bool, GameError> {
        let first = self.checkpoints.iter().rposition(|(_, d)| d.tick <= from).unwrap_or(0);
        let (mut world, before) = (self.checkpoints[first].0.clone(), self.last().1.hash);
        let mut record = Record::default();
        for at in first + 1..self.checkpoints.len() {
            for tick in world.tick()..self.checkpoints[at].1.tick {
                world.step(self.facts.at(tick), &mut record)?;
            }
            let hash = world.hash()?;
            if bundle.is_none() && hash != self.checkpoints[at].1.hash {
                *bundle = self.bundle(at, [&self.checkpoints[at].0, &world]);
            }
            self.trail[self.checkpoints.len() - 1 - at] = hash as u32;
            (self.checkpoints[at].0, self.checkpoints[at].1.hash) = (world.clone(), hash);
        }
        self.note(|_| HistoryEvent::Replayed(world));
        Ok(self.last().1.hash != before)
    }

    /// The last checkpoint that a transfer's history shares with this one, or else 0.
    pub fn fork(&self, other: &Transfer<G>) -> u64 {
        let step = u64::from(self.rules.checkpoint_ticks);
        let dated = |last: u64, back: u64| last.next_multiple_of(step).saturating_sub(back * step);
        let ours =
            (0..).zip(&self.trail).map(|(back, &hash)| (dated(self.last().1.tick, back), hash));
        let theirs =
            [other.checkpoint_summary.hash as u32].into_iter().chain(other.trail.iter().copied());
        let theirs: Vec<_> = (0..)
            .zip(theirs)
            .map(|(back, hash)| (dated(other.checkpoint_summary.tick, back), hash))
            .collect();
        ours.filter(|entry| theirs.contains(entry)).map(|(tick, _)| tick).next().unwrap_or(0)
    }

    /// The facts from a tick on, as they travel.
    pub fn encoded_since(&self, tick: u64) -> impl Iterator<Item = proto::Fact> {
        self.facts.since(tick).filter_map(|(tick, fact)| encode_fact::<G>(tick, fact).ok())
    }

    /// What a neighbour needs to take this history over.
    pub fn export(&self) -> Result<proto::Transfer, GameError> {
        let (world, checkpoint_summary) = self.last();
        Ok(proto::Transfer {
            snapshot: encode_snapshot(world)?.message,
            checkpoint_summary: Some(checkpoint_summary.clone()),
            facts: self.encoded_since(world.tick()).collect(),
            sealed: self.sealed(),
            trail: self.trail.iter().skip(1).copied().collect(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.facts.count() >= limits::MESH_FACTS
    }

    pub fn footprint(&self) -> usize {
        self.facts.count() + self.checkpoints.len() + self.trail.len()
    }
}
