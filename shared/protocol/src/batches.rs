//! Cuts and joins the batches of a feed.

use std::ops::Range;

use hushnet_proto::{Batch, Fact};

/// The first tick after a batch.
pub fn end_of(batch: &Batch) -> u64 {
    batch.first_tick.saturating_add(batch.ticks.into())
}

/// The part of a batch that lies within `ticks`, or `None` if no tick does.
pub fn slice(batch: &Batch, ticks: Range<u64>) -> Option<Batch> {
    let (first_tick, end) = (ticks.start.max(batch.first_tick), ticks.end.min(end_of(batch)));
    let length = end.checked_sub(first_tick).filter(|&length| length > 0)?;
    let skipped = first_tick - batch.first_tick;
    let facts = batch.facts.iter().filter(|fact| (skipped..skipped + length).contains(&fact.tick));
    let has_end = end == end_of(batch);
    Some(Batch {
        first_tick,
        ticks: length as u32,
        facts: facts.map(|fact| Fact { tick: fact.tick - skipped, ..fact.clone() }).collect(),
        hash: batch.hash.filter(|_| has_end),
        audience: batch.audience.filter(|_| has_end),
        trace: String::new(),
    })
}

/// Extends a batch by the one that directly follows it.
pub fn append(batch: &mut Batch, next: Batch) {
    let offset = u64::from(batch.ticks);
    batch
        .facts
        .extend(next.facts.into_iter().map(|fact| Fact { tick: fact.tick + offset, ..fact }));
    batch.ticks += next.ticks;
    (batch.hash, batch.audience) = (next.hash, next.audience);
}
