//! Checks the history of a mesh peer. Peers' histories can differ, so each gets its own plain
//! replay.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use hushnet_client::{CommandId, mesh::HistoryEvent};
use hushnet_sim::{FactKind, FactOf, Game, GameError, Record, World};

use crate::RecordedHistory;

/// How many checkpoints of one peer are kept. The final check needs a checkpoint that all peers
/// have, so this is more than two peers can be apart by then.
const HASHES: usize = 16;
/// How many checkpoints the [`Archive`] keeps. This is more than all peers make during one state
/// transfer.
const CHECKPOINTS: usize = 4096;

/// The commands that a history has applied.
pub(crate) type Applied<G> = Arc<Vec<(CommandId, <G as Game>::Command)>>;

/// The commands and facts that led to each recent checkpoint, by tick and hash. When a peer adopts
/// a neighbour's checkpoint, its judge takes the history from here.
pub(crate) type Archive<G> = BTreeMap<(u64, u64), (Applied<G>, Option<RecordedHistory<G>>)>;

pub(crate) struct MeshHistoryJudge<G: Game> {
    /// The replay's state at the last checkpoint.
    world: Option<World<G>>,
    /// The facts of each final tick since that checkpoint.
    since: Vec<Vec<FactOf<G>>>,
    pub applied: Applied<G>,
    pub recording: Option<RecordedHistory<G>>,
    /// The facts that took effect up to the last checkpoint, if a test has asked for them.
    pub history: Option<Vec<(u64, FactOf<G>)>>,
    /// The tick and hash of the peer's own recent checkpoints.
    pub hashes: VecDeque<(u64, u64)>,
    /// Whether a fault has corrupted the peer's state, and the state has not been replaced since.
    pub corrupted: bool,
}

impl<G: Game> MeshHistoryJudge<G> {
    pub fn new() -> Self {
        let (world, since, applied, hashes) = Default::default();
        Self { world, since, applied, recording: None, history: None, hashes, corrupted: false }
    }

    /// Applies a change of the peer's history to the replay. Returns `false` if the peer's hash
    /// differs from the replay's with no corruption to explain it.
    pub fn follow(
        &mut self,
        history_event: HistoryEvent<G>,
        archive: &mut Archive<G>,
        records: bool,
    ) -> Result<bool, GameError> {
        let mut matches = true;
        let adopted = matches!(history_event, HistoryEvent::Adopted(_));
        let checkpoint = match history_event {
            HistoryEvent::TickFinalized(facts) => {
                self.since.push(facts);
                return Ok(true);
            }
            HistoryEvent::CheckpointReached(hash) => {
                let (tick, expected) = self.replay()?;
                matches = hash == expected || self.corrupted;
                (tick, hash)
            }
            HistoryEvent::Adopted(world) | HistoryEvent::Replayed(world) => {
                let checkpoint = (world.tick(), world.hash()?);
                if adopted {
                    let unknown =
                        || (Arc::default(), records.then(|| RecordedHistory::new(world.clone())));
                    (self.applied, self.recording) =
                        archive.get(&checkpoint).cloned().unwrap_or_else(unknown);
                    self.since.clear();
                }
                self.hashes.retain(|&(tick, _)| tick < world.tick() && !adopted);
                self.world = Some(world);
                self.corrupted = false;
                checkpoint
            }
        };
        self.hashes.drain(..self.hashes.len().saturating_sub(HASHES - 1));
        self.hashes.push_back(checkpoint);
        if archive.len() >= CHECKPOINTS {
            archive.pop_first();
        }
        archive.insert(checkpoint, (self.applied.clone(), self.recording.clone()));
        Ok(matches)
    }

    /// Runs the ticks since the last checkpoint. Returns the resulting tick and hash.
    fn replay(&mut self) -> Result<(u64, u64), GameError> {
        let world = self.world.as_mut().expect("a history starts with an adoption");
        let mut record = Record::default();
        if let Some(recording) = &mut self.recording {
            let ticks = (world.tick()..).zip(&self.since);
            recording.add(
                ticks
                    .flat_map(|(tick, facts)| facts.iter().map(move |fact| (tick, fact.clone())))
                    .collect(),
            );
        }
        for facts in self.since.drain(..) {
            world.step(&facts, &mut record)?;
            for fact in record.events() {
                if let Some(history) = &mut self.history {
                    history.push((world.tick() - 1, fact.clone()));
                }
                if let FactKind::Command { number, value, .. } = &fact.kind {
                    let id = CommandId::new(fact.player, 0, *number);
                    Arc::make_mut(&mut self.applied).push((id, value.clone()));
                }
            }
        }
        Ok((world.tick(), world.hash()?))
    }
}
