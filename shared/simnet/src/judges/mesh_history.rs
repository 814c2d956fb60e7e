//! The judge of a mesh's histories. Each peer has its own, so each gets its own plain replay.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use hushnet_client::{CommandId, mesh::HistoryEvent};
use hushnet_sim::{FactKind, FactOf, Game, GameError, Record, World};

use crate::RecordedHistory;

/// Checkpoints of one history that are kept: more than any two peers are apart after the calm.
const HASHES: usize = 16;
/// Checkpoints of all histories that are kept: more than are made while a transfer lasts.
const CHECKPOINTS: usize = 4096;

/// The commands that a history has applied.
pub(crate) type Applied<G> = Arc<Vec<(CommandId, <G as Game>::Command)>>;

/// What has led to each recent checkpoint, by tick and hash.
pub(crate) type Archive<G> = BTreeMap<(u64, u64), (Applied<G>, Option<RecordedHistory<G>>)>;

pub(crate) struct MeshHistoryJudge<G: Game> {
    /// The last checkpoint, and the facts of each final tick since.
    world: Option<World<G>>,
    since: Vec<Vec<FactOf<G>>>,
    pub applied: Applied<G>,
    pub past: Option<RecordedHistory<G>>,
    /// The facts that took effect up to the last checkpoint, if a test has asked for them.
    pub history: Option<Vec<(u64, FactOf<G>)>>,
    /// The peer's own last checkpoints: tick and hash.
    pub hashes: VecDeque<(u64, u64)>,
    /// Whether a fault has altered the peer's state, and nothing has replaced that since.
    pub corrupted: bool,
}

impl<G: Game> MeshHistoryJudge<G> {
    pub fn new() -> Self {
        let (world, since, applied, hashes) = Default::default();
        Self { world, since, applied, past: None, history: None, hashes, corrupted: false }
    }

    /// Returns `false` if the peer has reached another state than the replay, with no excuse.
    pub fn follow(
        &mut self,
        history_event: HistoryEvent<G>,
        archive: &mut Archive<G>,
        records: bool,
    ) -> Result<bool, GameError> {
        let (mut matches, adopted) = (true, matches!(history_event, HistoryEvent::Adopted(_)));
        let checkpoint = match history_event {
            HistoryEvent::Ran(facts) => {
                self.since.push(facts);
                return Ok(true);
            }
            HistoryEvent::Reached(hash) => {
                let (tick, expected) = self.replay()?;
                matches = hash == expected || self.corrupted;
                (tick, hash)
            }
            HistoryEvent::Adopted(world) | HistoryEvent::Replayed(world) => {
                let checkpoint = (world.tick(), world.hash()?);
                if adopted {
                    let unknown =
                        || (Arc::default(), records.then(|| RecordedHistory::new(world.clone())));
                    (self.applied, self.past) =
                        archive.get(&checkpoint).cloned().unwrap_or_else(unknown);
                    self.since.clear();
                }
                self.hashes.retain(|&(tick, _)| tick < world.tick() && !adopted);
                (self.world, self.corrupted) = (Some(world), false);
                checkpoint
            }
        };
        self.hashes.drain(..self.hashes.len().saturating_sub(HASHES - 1));
        self.hashes.push_back(checkpoint);
        if archive.len() >= CHECKPOINTS {
            archive.pop_first();
        }
        archive.insert(checkpoint, (self.applied.clone(), self.past.clone()));
        Ok(matches)
    }

    fn replay(&mut self) -> Result<(u64, u64), GameError> {
        let world = self.world.as_mut().expect("a history starts with an adoption");
        let mut record = Record::default();
        if let Some(past) = &mut self.past {
            let ticks = (world.tick()..).zip(&self.since);
            past.add(
                ticks
                    .flat_map(|(tick, facts)| facts.iter().map(move |fact| (tick, fact.clone())))
                    .collect(),
            );
        }
        for facts in self.since.drain(..) {
            world.step(&facts, &mut record)?;
            for fact in record.events() {
                self.history
                    .iter_mut()
                    .for_each(|history| history.push((world.tick() - 1, fact.clone())));
                if let FactKind::Command { number, value, .. } = &fact.kind {
                    let id = CommandId::new(fact.player, 0, *number);
                    Arc::make_mut(&mut self.applied).push((id, value.clone()));
                }
            }
        }
        Ok((world.tick(), world.hash()?))
    }
}
