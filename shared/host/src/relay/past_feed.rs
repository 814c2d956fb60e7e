//! The part of an area's feed that a node remembers: batches, and some of the snapshots.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use hushnet_proto::Batch;
use hushnet_protocol::{
    Rules,
    batches::{append, end_of, slice},
    codec::EncodedSnapshot,
    segments::rewind_point,
};

use super::Audience;

/// Every snapshot is kept for this long, because a live pointer in a cache may still name it.
const ALL_SNAPSHOTS: Duration = Duration::from_secs(5);
/// The most bytes of snapshots that a node keeps for all its areas, beside the newest of each.
const NODE_SNAPSHOT_BYTES: usize = 256 << 20;
/// The most facts that one area keeps for rewinding. Each takes about 100 bytes.
const MAX_FACTS: usize = 1 << 20;

pub(super) struct PastFeed {
    /// These are contiguous, and joined up to each checkpoint. So they are the same on every node,
    /// however the host has cut them.
    batches: VecDeque<Batch>,
    facts: usize,
    snapshots: VecDeque<EncodedSnapshot>,
    audience: Arc<Audience>,
}

impl PastFeed {
    pub fn new(audience: Arc<Audience>) -> Self {
        Self { batches: VecDeque::new(), facts: 0, snapshots: VecDeque::new(), audience }
    }

    pub fn clear(&mut self) {
        (self.batches, self.facts) = (VecDeque::new(), 0);
        while self.forget_snapshot(0) {}
    }

    /// Adds the batch that follows the last one.
    pub fn push(&mut self, batch: Batch, rules: &Rules) {
        self.facts += batch.facts.len();
        let is_open = |last: &&mut Batch| {
            last.hash.is_none() && last.ticks.saturating_add(batch.ticks) <= rules.checkpoint_ticks
        };
        match self.batches.back_mut().filter(is_open) {
            Some(last) => append(last, batch),
            None => self.batches.push_back(batch),
        }
    }

    pub fn push_snapshot(&mut self, snapshot: EncodedSnapshot, rules: &Rules) {
        let newest = snapshot.tick;
        if self.snapshots.back().is_some_and(|last| last.tick >= newest) {
            return;
        }
        self.audience.snapshot_bytes.fetch_add(snapshot.message.len(), Relaxed);
        self.snapshots.push_back(snapshot);
        let is_spare = |it: &EncodedSnapshot| {
            it.tick + rules.ticks_in(ALL_SNAPSHOTS) < newest
                && it.tick != rewind_point(rules, it.tick)
        };
        // The oldest stays, since a rewind can start there.
        while let Some(index) = self.snapshots.iter().rposition(is_spare).filter(|&index| index > 0)
        {
            self.forget_snapshot(index);
        }
        while self.audience.snapshot_bytes.load(Relaxed) > NODE_SNAPSHOT_BYTES
            && self.forget_snapshot(0)
        {}
    }

    fn forget_snapshot(&mut self, index: usize) -> bool {
        let size = self.snapshots.remove(index).map(|snapshot| snapshot.message.len());
        size.map(|size| self.audience.snapshot_bytes.fetch_sub(size, Relaxed)).is_some()
    }

    /// Drops what neither a rewind nor a link needs. Links need the ticks from `needed` on.
    pub fn trim(&mut self, needed: u64, rules: &Rules) {
        let Some(end) = self.batches.back().map(end_of) else { return };
        let settings = self.audience.settings;
        let horizon = end.saturating_sub(rules.ticks_in(settings.rewind.max(ALL_SNAPSHOTS)));
        while self.snapshots.get(1).is_some_and(|next| next.tick <= horizon) {
            self.forget_snapshot(0);
        }
        let rewound = rewind_point(rules, horizon);
        // A segment may begin before the tick that a watcher needs, and is packed with the one
        // before it.
        let margin = rules.ticks_in(settings.segment_length * 2);
        while let Some(old) = self.batches.pop_front_if(|batch| {
            let kept_from = if self.facts > MAX_FACTS { needed } else { needed.min(rewound) };
            end_of(batch) + margin < kept_from
        }) {
            self.facts -= old.facts.len();
        }
        while self.snapshots.front().is_some_and(|first| Some(first.tick) < self.oldest()) {
            self.forget_snapshot(0);
        }
    }

    /// The first tick of the oldest batch.
    pub fn oldest(&self) -> Option<u64> {
        self.batches.front().map(|batch| batch.first_tick)
    }

    /// The batches of those `ticks` that are kept.
    pub fn batches_of(&self, ticks: Range<u64>) -> Vec<Batch> {
        let first = self.batches.partition_point(|batch| end_of(batch) <= ticks.start);
        let batches = self.batches.range(first..).take_while(|it| it.first_tick < ticks.end);
        batches.filter_map(|batch| slice(batch, ticks.clone())).collect()
    }

    /// The hash of a checkpoint, if the batch that ends there is kept.
    pub fn hash_at(&self, tick: u64) -> Option<u64> {
        self.batches[self.batches.binary_search_by_key(&tick, end_of).ok()?].hash
    }

    pub fn snapshot_at(&self, tick: u64) -> Option<&EncodedSnapshot> {
        self.snapshots.get(self.snapshots.binary_search_by_key(&tick, |it| it.tick).ok()?)
    }

    pub fn oldest_snapshot(&self) -> Option<u64> {
        self.snapshots.front().map(|snapshot| snapshot.tick)
    }

    pub fn footprint(&self) -> usize {
        self.batches.len() + self.facts + self.snapshots.len()
    }
}

impl Drop for PastFeed {
    fn drop(&mut self) {
        self.clear();
    }
}
