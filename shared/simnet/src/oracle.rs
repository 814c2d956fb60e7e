//! The judge of P1: a plain replay of every accepted fact, with no prediction, no rollback and no
//! filter, whose hashes every node must reach.

use std::collections::{BTreeMap, VecDeque};

use hushnet_proto::Run;
use hushnet_sim::{FactKind, FactOf, Game, GameError, PlayerId, Record, World};
use hushnet_sync::{Rules, client::CommandId, codec::decode_fact};

use crate::{Past, ledger::Ledger};

/// Checkpoints whose hashes are kept. No link outlives a lag of this many.
const HASHES: usize = 1024;

pub(crate) struct Oracle<G: Game> {
    pub world: World<G>,
    /// Every accepted fact, if a test has asked for them.
    pub history: Option<Vec<(u64, FactOf<G>)>>,
    /// The tick at which the host was last corrupted.
    pub corrupted_at: Option<u64>,
    /// Hashes that differed from the replay's with no corruption to explain it.
    pub deviations: u64,
    pub ledger: Ledger<G::Command>,
    /// Since the start or the last revival, if it is recorded.
    pub past: Option<Past<G>>,
    rules: Rules,
    hashes: VecDeque<(u64, u64)>,
    joined: BTreeMap<PlayerId, u64>,
}

impl<G: Game> Oracle<G> {
    pub fn new(world: World<G>, rules: Rules, records: bool) -> Self {
        Self {
            past: records.then(|| Past::new(world.clone())),
            joined: world.roster().seats().iter().map(|seat| (seat.player, seat.joined)).collect(),
            world,
            history: None,
            corrupted_at: None,
            deviations: 0,
            ledger: Ledger::new(),
            rules,
            hashes: VecDeque::with_capacity(HASHES),
        }
    }

    /// Goes on from a state that has lost ticks.
    pub fn begin_anew(&mut self, world: World<G>) {
        self.past.iter_mut().for_each(|past| *past = Past::new(world.clone()));
        self.world = world;
        self.hashes.clear();
    }

    pub fn replay(&mut self, run: &Run) -> Result<(), GameError> {
        let mut record = Record::default();
        for tick in self.world.tick()..run.end {
            let facts = run.facts.iter().filter(|fact| fact.tick == tick);
            let decode = |fact| decode_fact::<G>(fact).expect("an accepted fact decodes");
            let mut facts: Vec<_> = facts.map(decode).collect();
            facts.sort_by_key(|fact| fact.key());
            self.world.step(&facts, &mut record)?;
            record.events().iter().for_each(|fact| self.note(tick, fact));
            if let Some(past) = &mut self.past {
                past.add(facts.iter().map(|fact| (tick, fact.clone())).collect());
            }
            if let Some(history) = &mut self.history {
                history.extend(facts.into_iter().map(|fact| (tick, fact)));
            }
            if self.rules.checkpoint_after(tick) == tick + 1 {
                self.hashes.drain(..self.hashes.len().saturating_sub(HASHES - 1));
                self.hashes.push_back((tick + 1, self.world.hash()?));
            }
        }
        Ok(())
    }

    fn note(&mut self, tick: u64, fact: &FactOf<G>) {
        match &fact.kind {
            FactKind::Join { .. } => drop(self.joined.insert(fact.player, tick)),
            FactKind::Command { number, value, .. } => {
                // An operator's command has no seat.
                if let Some(&joined) = self.joined.get(&fact.player) {
                    self.ledger.note_applied(CommandId::new(fact.player, joined, *number), value);
                }
            }
            _ => {}
        }
    }

    pub fn hash_at(&self, checkpoint: u64) -> Option<u64> {
        self.hashes.iter().rev().find(|(tick, _)| *tick == checkpoint).map(|&(_, hash)| hash)
    }

    pub fn last_checkpoint(&self) -> Option<u64> {
        self.hashes.back().map(|&(tick, _)| tick)
    }

    /// Follows the host into its corruption: the host's state is the true one by definition.
    pub fn corrupt(&mut self) -> Result<(), GameError> {
        self.corrupted_at = Some(self.world.tick());
        self.world.corrupt()
    }
}
