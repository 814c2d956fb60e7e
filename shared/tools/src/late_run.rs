//! Runs a game that receives every fact late, as a player on a slow link does.

use std::collections::BTreeMap;

use hushnet_base::Rng;
use hushnet_sim::{FactOf, Game, GameError, Timeline, World};

/// A fact arrives between 1 and this many ticks after its tick has run. A tick's seal always has
/// this delay.
pub(crate) const MAX_DELAY_TICKS: u64 = 8;

/// A profiled timeline whose facts are delayed at random.
pub(crate) struct LateRun<G: Game> {
    pub timeline: Timeline<G>,
    /// Delayed facts with their ticks, keyed by the timeline head at which they arrive.
    in_flight: BTreeMap<u64, Vec<(u64, FactOf<G>)>>,
    rng: Rng,
}

impl<G: Game> LateRun<G> {
    pub fn new(world: World<G>, seed: u64) -> Self {
        let timeline = Timeline::new(world, u64::MAX, Vec::new()).profiled();
        Self { timeline, in_flight: BTreeMap::new(), rng: Rng::new(seed) }
    }

    /// Delays `facts`, which belong to the next tick, and predicts that tick without them. Also
    /// inserts the facts that are due, and seals one more tick.
    pub fn step(&mut self, facts: &[FactOf<G>]) -> Result<(), GameError> {
        let (head, mut delays) = (self.timeline.head(), BTreeMap::new());
        for fact in facts {
            let delay =
                *delays.entry(fact.player).or_insert_with(|| 1 + self.rng.below(MAX_DELAY_TICKS));
            self.in_flight.entry(head + delay).or_default().push((head, fact.clone()));
        }
        for (tick, fact) in self.in_flight.remove(&head).unwrap_or_default() {
            self.timeline.insert(tick, fact);
        }
        self.timeline.seal((head + 1).saturating_sub(MAX_DELAY_TICKS));
        self.timeline.advance(head + 1)?;
        while self.timeline.poll_effect().is_some() {}
        Ok(())
    }
}
