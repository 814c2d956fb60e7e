//! A watcher's move from a relay that drains. The old link goes on until the new one is welcomed.

use hushnet_proto::Feed;

/// Where the feed has got to, over all links.
#[derive(Default)]
pub(super) struct FeedPosition {
    reached: u64,
    /// Whether the present link began before that, because the one before it went on meanwhile.
    overlaps: bool,
}

impl FeedPosition {
    pub fn note_move(&mut self) {
        self.overlaps = true;
    }

    /// Cuts off the ticks that the old link has brought already.
    pub fn trim(&mut self, feed: &mut Feed) {
        feed.batches.retain_mut(|batch| {
            let end = batch.first_tick.saturating_add(batch.ticks.into());
            if self.overlaps && end <= self.reached {
                return false;
            }
            if std::mem::take(&mut self.overlaps) && batch.first_tick < self.reached {
                let known = self.reached - batch.first_tick;
                batch.facts.retain(|fact| fact.tick >= known);
                batch.facts.iter_mut().for_each(|fact| fact.tick -= known);
                (batch.first_tick, batch.ticks) = (self.reached, batch.ticks - known as u32);
            }
            self.reached = end;
            true
        });
    }
}
