//! Splices the feed when a watcher moves off a draining relay. The old link keeps delivering until
//! the new one is welcomed, so the two can overlap.

use hushnet_proto::Feed;

/// How far the feed has been received, across all links.
#[derive(Default)]
pub(super) struct FeedPosition {
    /// The first tick that has not been received.
    reached: u64,
    /// Whether the current link may still repeat ticks that the previous link delivered.
    overlaps: bool,
}

impl FeedPosition {
    /// Records that a new link has taken over the feed.
    pub fn note_switch(&mut self) {
        self.overlaps = true;
    }

    /// Removes the ticks that the previous link has already delivered.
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
