//! Splices the feed when a watcher moves off a draining relay. The old link keeps delivering until
//! the new one is welcomed, so the two can overlap.

use hushnet_proto::Batch;
use hushnet_protocol::batches::{end_of, slice};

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
    pub fn trim(&mut self, batches: &mut Vec<Batch>) {
        if self.overlaps {
            *batches = batches.iter().filter_map(|it| slice(it, self.reached..u64::MAX)).collect();
        }
        if let Some(last) = batches.last() {
            *self = Self { reached: end_of(last), overlaps: false };
        }
    }
}
