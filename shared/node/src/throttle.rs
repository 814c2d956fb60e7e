//! A rate limiter with a token bucket for each key.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_base::TokenBucket;
use moka::sync::Cache;
use parking_lot::Mutex;

/// How many keys are remembered. A key that has been evicted starts again with a full bucket.
const MAX_KEYS: u64 = 16_384;
/// A bucket holds this many seconds' worth of tokens.
const BURST_SECONDS: u32 = 4;

pub(crate) struct Throttle<K> {
    per_second: u32,
    buckets: Cache<K, Arc<Mutex<TokenBucket>>>,
    origin: Instant,
}

impl<K: Hash + Eq + Send + Sync + 'static> Throttle<K> {
    pub fn new(per_second: u32) -> Self {
        let refill = Duration::from_secs(BURST_SECONDS.into());
        let buckets = Cache::builder().max_capacity(MAX_KEYS).time_to_idle(refill).build();
        Self { per_second, buckets, origin: Instant::now() }
    }

    /// Takes a token from the key's bucket. Returns `false` if the bucket is empty.
    pub fn try_acquire(&self, key: K) -> bool {
        let fresh = || {
            Arc::new(Mutex::new(TokenBucket::new(self.per_second, self.per_second * BURST_SECONDS)))
        };
        self.buckets.get_with(key, fresh).lock().take(self.origin.elapsed())
    }
}
