//! Limits how fast each of many can do something.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_base::TokenBucket;
use moka::sync::Cache;
use parking_lot::Mutex;

/// Keys that are remembered. One that is forgotten starts with a full burst.
const REMEMBERED: u64 = 16_384;
/// A burst is worth so many seconds.
const BURST_SECONDS: u32 = 4;

pub(crate) struct Throttle<K> {
    per_second: u32,
    buckets: Cache<K, Arc<Mutex<TokenBucket>>>,
    origin: Instant,
}

impl<K: Hash + Eq + Send + Sync + 'static> Throttle<K> {
    pub fn new(per_second: u32) -> Self {
        let refill = Duration::from_secs(BURST_SECONDS.into());
        let buckets = Cache::builder().max_capacity(REMEMBERED).time_to_idle(refill).build();
        Self { per_second, buckets, origin: Instant::now() }
    }

    pub fn pass(&self, key: K) -> bool {
        let fresh = || {
            Arc::new(Mutex::new(TokenBucket::new(self.per_second, self.per_second * BURST_SECONDS)))
        };
        self.buckets.get_with(key, fresh).lock().take(self.origin.elapsed())
    }
}
