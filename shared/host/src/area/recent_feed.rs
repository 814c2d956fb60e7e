//! The most recent batches of an area's feed, kept so that reconnecting clients can catch up.

use std::{collections::VecDeque, time::Duration};

use hushnet_base::limits;
use hushnet_proto::Batch;
use prost::Message;

/// The limit on the encoded size of the batches. They fit in one message with room to spare.
const MAX_BYTES: usize = limits::SERVER_MESSAGE_BYTES / 8;

/// A contiguous sequence of batches.
#[derive(Default)]
pub(crate) struct RecentFeed {
    batches: VecDeque<Batch>,
    bytes: usize,
}

impl RecentFeed {
    /// Appends a batch, and drops those that are too old to resume from under the broadcast delay
    /// `delay`. A batch that leaves a gap replaces all earlier ones.
    pub fn push(&mut self, batch: Batch, tick_rate: u32, delay: Duration) {
        let last = self.batches.back();
        if last.is_some_and(|last| {
            last.first_tick.saturating_add(last.ticks.into()) != batch.first_tick
        }) {
            *self = Self::default();
        }
        let span = (limits::RESUMABLE + delay).as_secs() * u64::from(tick_rate);
        let oldest_kept = batch.first_tick.saturating_sub(span);
        self.bytes += batch.encoded_len();
        self.batches.push_back(batch);
        while let Some(old) =
            self.batches.pop_front_if(|old| old.first_tick < oldest_kept || self.bytes > MAX_BYTES)
        {
            self.bytes -= old.encoded_len();
        }
    }

    /// All batches, oldest first.
    pub fn to_vec(&self) -> Vec<Batch> {
        self.batches.iter().cloned().collect()
    }

    /// The batches from the tick `from` up to `to`. The list is empty if no batch starts at `from`.
    pub fn between(&self, from: u64, to: u64) -> Vec<Batch> {
        let first = self.batches.binary_search_by_key(&from, |batch| batch.first_tick);
        let batches = self.batches.range(first.unwrap_or(self.batches.len())..);
        batches.take_while(|batch| batch.first_tick < to).cloned().collect()
    }

    /// How many batches and facts are held.
    pub fn footprint(&self) -> usize {
        self.batches.iter().map(|batch| 1 + batch.facts.len()).sum()
    }
}
