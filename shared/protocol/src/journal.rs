//! What is kept of an area.

use hushnet_base::printable;
use hushnet_proto::{self as proto, Base, Incarnation, Run};
use hushnet_sim::{Game, GameError, World};
use prost::Message;

use crate::{
    Rules,
    codec::{EncodedSnapshot, encode_snapshot},
    lineage::Lineage,
};

/// A base, and every run that was journalled after it.
#[derive(Clone, Debug, PartialEq)]
pub struct AreaJournal {
    /// The start.
    pub base: Base,
    /// The rest.
    pub runs: Vec<Run>,
}

impl From<Base> for AreaJournal {
    fn from(base: Base) -> Self {
        Self { base, runs: Vec::new() }
    }
}

impl AreaJournal {
    /// An area at its first tick.
    pub fn new<G: Game>(rules: Rules, world: &World<G>) -> Result<Self, GameError> {
        Ok(base_of(G::ID, rules, &encode_snapshot(world)?).into())
    }

    /// The tick of its base.
    pub fn first_tick(&self) -> u64 {
        proto::Snapshot::decode(self.base.snapshot.clone()).map_or(0, |snapshot| snapshot.tick)
    }

    /// The tick after its last.
    pub fn end(&self) -> u64 {
        self.runs.last().map_or_else(|| self.first_tick(), |run| run.end)
    }

    /// The starts that have led to its end. `creation_id` stands for the first, if the base lists none.
    pub fn lineage(&self, creation_id: u64) -> Lineage {
        let mut lineage = Lineage::default();
        if self.base.lineage.is_empty() {
            lineage.push(Incarnation { id: creation_id, ..Incarnation::default() });
        }
        self.base.lineage.iter().for_each(|&start| lineage.push(start));
        let mut first_tick = self.first_tick();
        for run in &self.runs {
            if let Some(id) = run.incarnation {
                lineage.push(Incarnation { id, first_tick, revived: false });
            }
            first_tick = run.end;
        }
        lineage
    }

    /// Checks that it was written by this game, on this grid of ticks.
    pub fn check(&self, game: &str, rules: &Rules) -> Result<(), GameError> {
        let kept = self.base.rules.unwrap_or_default();
        let describe = |game: &str, rate: u32, checkpoint: u32| {
            format!("{game} at {rate} ticks a second and {checkpoint} per checkpoint")
        };
        let theirs = describe(&printable(&self.base.game), kept.tick_rate, kept.checkpoint_ticks);
        let ours = describe(game, rules.tick_rate, rules.checkpoint_ticks);
        let differs = || GameError::unreadable(format!("it is of {theirs}, but this is {ours}"));
        (theirs == ours).then_some(()).ok_or_else(differs)
    }
}

/// A base that holds only this snapshot of the game with this ID.
pub fn base_of(game: &str, rules: Rules, snapshot: &EncodedSnapshot) -> Base {
    let (game, snapshot) = (game.to_owned(), snapshot.message.clone());
    Base { game, rules: Some(rules.into()), snapshot, ..Base::default() }
}
