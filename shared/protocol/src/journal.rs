//! An area's journal: the stored history from which a host can resume the area.

use hushnet_base::printable;
use hushnet_proto::{self as proto, Base, Controls, Incarnation, Report, Run};
use hushnet_sim::{Game, GameError, Setup, World};
use prost::Message;

use crate::{
    Rules,
    codec::{EncodedSnapshot, encode_snapshot},
    lineage::Lineage,
};

/// A starting state, and every run that was sealed after it.
#[derive(Clone, Debug, PartialEq)]
pub struct AreaJournal {
    /// The snapshot, and the other data, that the journal starts from.
    pub base: Base,
    /// The runs after the base, oldest first.
    pub runs: Vec<Run>,
}

impl From<Base> for AreaJournal {
    fn from(base: Base) -> Self {
        Self { base, runs: Vec::new() }
    }
}

impl AreaJournal {
    /// A journal that starts from `world` and has no runs yet.
    pub fn new<G: Game>(rules: Rules, world: &World<G>) -> Result<Self, GameError> {
        Ok(base_of(G::ID, rules, &encode_snapshot(world)?, world.setup()).into())
    }

    /// The tick of the base's snapshot, or 0 if the snapshot cannot be decoded.
    pub fn first_tick(&self) -> u64 {
        proto::Snapshot::decode(self.base.snapshot.clone()).map_or(0, |snapshot| snapshot.tick)
    }

    /// The first tick that the journal does not hold.
    pub fn end(&self) -> u64 {
        self.runs.last().map_or_else(|| self.first_tick(), |run| run.end)
    }

    /// The area's setup.
    pub fn setup(&self) -> Setup {
        Setup::from_stored(self.base.setup.clone())
    }

    /// The journal's reports that are not known to be in the outbox, oldest first.
    pub fn unstored_reports(&self, controls: &Controls) -> Vec<Report> {
        let of_runs = self.runs.iter().flat_map(|run| &run.reports);
        let all: Vec<_> = self.base.reports.iter().chain(of_runs).collect();
        let last_stored = all.iter().position(|report| report.id == controls.last_report);
        all.into_iter().skip(last_stored.map_or(0, |last| last + 1)).cloned().collect()
    }

    /// The incarnations that wrote this history. If the base lists none, `creation_id` is used as
    /// the id of the first.
    pub fn lineage(&self, creation_id: u64) -> Lineage {
        let mut lineage = Lineage::default();
        if self.base.lineage.is_empty() {
            lineage.push(Incarnation { id: creation_id, ..Incarnation::default() });
        }
        for &incarnation in &self.base.lineage {
            lineage.push(incarnation);
        }
        let mut first_tick = self.first_tick();
        for run in &self.runs {
            if let Some(id) = run.incarnation {
                lineage.push(Incarnation { id, first_tick, revived: false });
            }
            first_tick = run.end;
        }
        lineage
    }

    /// Checks that the journal was written by this game, with the same tick rate and checkpoint
    /// interval.
    pub fn check(&self, game: &str, rules: &Rules) -> Result<(), GameError> {
        let stored = self.base.rules.unwrap_or_default();
        let describe = |game: &str, rate: u32, checkpoint: u32| {
            format!("{game} at {rate} ticks a second and {checkpoint} per checkpoint")
        };
        let theirs =
            describe(&printable(&self.base.game), stored.tick_rate, stored.checkpoint_ticks);
        let ours = describe(game, rules.tick_rate, rules.checkpoint_ticks);
        let differs = || {
            GameError::unreadable(format!(
                "it was written for {theirs}, but this server runs {ours}"
            ))
        };
        (theirs == ours).then_some(()).ok_or_else(differs)
    }
}

/// A base with the given snapshot, and no ballots, lineage or feed. `game` is the game's ID.
pub fn base_of(game: &str, rules: Rules, snapshot: &EncodedSnapshot, setup: &Setup) -> Base {
    let game = game.to_owned();
    let snapshot = snapshot.message.clone();
    let (setup, setup_hash) = (setup.json(), setup.hash());
    Base { game, rules: Some(rules.into()), snapshot, setup, setup_hash, ..Base::default() }
}
