//! An area's rollback part. It runs sealed ticks only, so it never has to roll back.

use std::collections::VecDeque;

use hushnet_proto::{self as proto, Batch};
use hushnet_sim::{Facts, FeedFilter, Game, GameError, Record, World};

use super::{Mail, SequencerMail};
use crate::{
    Moment, Part, Rules,
    codec::{Snapshot, decode_fact, encode_fact, encode_snapshot},
};

/// Ticks that take no more facts. They never run past a checkpoint.
#[derive(Clone, Debug)]
pub struct Run {
    /// The tick after the last one.
    pub end: u64,
    /// All their accepted facts.
    pub facts: Vec<proto::Fact>,
}

/// What came of a [`Run`].
#[derive(Clone, Debug)]
pub struct Ran {
    /// What watchers need of it.
    pub batch: Batch,
    /// The state after it, if that is a checkpoint.
    pub snapshot: Option<Snapshot>,
}

impl Ran {
    /// The tick after the last one.
    pub fn end(&self) -> u64 {
        self.batch.first_tick + u64::from(self.batch.ticks)
    }
}

/// Owns the area's one true state.
pub struct Authority<G: Game> {
    rules: Rules,
    world: World<G>,
    record: Record<G>,
    filter: FeedFilter<G>,
    failed: bool,
    out: VecDeque<Mail>,
}

impl<G: Game> Authority<G> {
    pub(super) fn new(world: World<G>, rules: Rules) -> Self {
        let (record, filter) = (Record::default(), FeedFilter::new(&world));
        Self { rules, world, record, filter, failed: false, out: VecDeque::new() }
    }

    /// The state after the last run.
    pub fn world(&self) -> &World<G> {
        &self.world
    }

    /// Injects a fault: see [`World::corrupt`].
    pub fn corrupt(&mut self) -> Result<(), GameError> {
        self.world.corrupt()
    }

    fn run(&mut self, run: &Run) -> Result<Ran, GameError> {
        let mut facts = Facts::<G>::default();
        for fact in &run.facts {
            let decoded = decode_fact::<G>(fact).expect("the sequencer accepts only what decodes");
            facts.insert(fact.tick, decoded);
        }
        let first_tick = self.world.tick();
        let checkpoint = self.rules.checkpoint_after(first_tick);
        let mut fed = Vec::new();
        for tick in first_tick..run.end {
            self.world.step(facts.at(tick), &mut self.record)?;
            for fact in self.filter.filter(&self.world, &mut self.record, tick + 1 == checkpoint) {
                let encoded = encode_fact::<G>(tick - first_tick, &fact);
                fed.push(encoded.map_err(|cause| GameError::unsavable(tick, cause))?);
            }
        }
        let snapshot = (run.end == checkpoint).then(|| encode_snapshot(&self.world)).transpose()?;
        let (ticks, hash) = ((run.end - first_tick) as u32, snapshot.as_ref().map(|s| s.hash));
        Ok(Ran { batch: Batch { first_tick, ticks, facts: fed, hash }, snapshot })
    }
}

impl<G: Game> Part for Authority<G> {
    type In = Run;
    type Out = Mail;

    fn handle(&mut self, _: Moment, run: Run) {
        if self.failed {
            return;
        }
        let result = self.run(&run);
        self.failed = result.is_err();
        self.out.push_back(match result {
            Ok(ran) => Mail::Sequencer(SequencerMail::Ran(ran)),
            Err(error) => Mail::Failed(error),
        });
    }

    fn poll_output(&mut self) -> Option<Mail> {
        self.out.pop_front()
    }
}
