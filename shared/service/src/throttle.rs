//! Limits how fast one identity opens links.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_sync::{Bucket, Closure, admission::ClientId};
use moka::sync::Cache;
use parking_lot::Mutex;

/// Links per second, and in a burst: twice what a peer allows itself.
const RATE: (u32, u32) = (8, 32);
/// Identities that are remembered. One that is forgotten starts with a full burst.
const REMEMBERED: u64 = 16_384;

pub(crate) struct Throttle {
    buckets: Cache<u64, Arc<Mutex<Bucket>>>,
    origin: Instant,
}

impl Throttle {
    pub fn new() -> Self {
        let refill = Duration::from_secs((RATE.1 / RATE.0).into());
        let buckets = Cache::builder().max_capacity(REMEMBERED).time_to_idle(refill).build();
        Self { buckets, origin: Instant::now() }
    }

    pub fn pass(&self, client: ClientId) -> Result<(), Closure> {
        let fresh = || Arc::new(Mutex::new(Bucket::new(RATE.0, RATE.1)));
        let allowed =
            self.buckets.get_with(client.number(), fresh).lock().take(self.origin.elapsed());
        let refusal = || Closure::full("this client opens links too fast", Duration::from_secs(1));
        allowed.then_some(()).ok_or_else(refusal)
    }
}
