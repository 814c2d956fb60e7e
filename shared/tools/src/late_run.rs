//! A game that hears of every fact late, as a player on a bad link does.

use std::collections::BTreeMap;

use hushnet_base::Rng;
use hushnet_sim::{FactOf, Game, GameError, Timeline, World};

/// A fact comes from 1 to so many ticks after its tick has run, and the seal with the last.
pub(crate) const LATEST: u64 = 8;

pub(crate) struct LateRun<G: Game> {
    pub timeline: Timeline<G>,
    /// By the head at which they come.
    under_way: BTreeMap<u64, Vec<(u64, FactOf<G>)>>,
    rng: Rng,
}

impl<G: Game> LateRun<G> {
    pub fn new(world: World<G>, seed: u64) -> Self {
        let timeline = Timeline::new(world, u64::MAX, Vec::new()).profiled();
        Self { timeline, under_way: BTreeMap::new(), rng: Rng::new(seed) }
    }

    /// Predicts the next tick, whose facts these are, and makes one more final.
    pub fn step(&mut self, facts: &[FactOf<G>]) -> Result<(), GameError> {
        let (head, mut delays) = (self.timeline.head(), BTreeMap::new());
        for fact in facts {
            let delay = *delays.entry(fact.player).or_insert_with(|| 1 + self.rng.below(LATEST));
            self.under_way.entry(head + delay).or_default().push((head, fact.clone()));
        }
        for (tick, fact) in self.under_way.remove(&head).unwrap_or_default() {
            self.timeline.insert(tick, fact);
        }
        self.timeline.seal((head + 1).saturating_sub(LATEST));
        self.timeline.advance(head + 1)?;
        while self.timeline.poll_effect().is_some() {}
        Ok(())
    }
}
