//! The full history of a run, from which a recording can be written.

use std::sync::Arc;

use hushnet_sim::{FactOf, Game, World};

type FactChunk<G> = Arc<[(u64, FactOf<G>)]>;

/// A checkpoint, and every fact since. Clones share the facts.
#[derive(Clone)]
pub struct RecordedHistory<G: Game> {
    /// The checkpoint that the history starts from.
    pub origin: World<G>,
    ticks: Vec<FactChunk<G>>,
}

impl<G: Game> RecordedHistory<G> {
    pub(crate) fn new(origin: World<G>) -> Self {
        Self { origin, ticks: Vec::new() }
    }

    pub(crate) fn add(&mut self, facts: Vec<(u64, FactOf<G>)>) {
        self.ticks.push(facts.into());
    }

    /// The facts with their ticks, in order.
    pub fn facts(&self) -> impl Iterator<Item = (u64, FactOf<G>)> {
        self.ticks.iter().flat_map(|facts| facts.iter().cloned())
    }
}
