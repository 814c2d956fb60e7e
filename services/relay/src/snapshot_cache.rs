//! One cache for the newest snapshots of all of a node's areas.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hushnet_base::limits;
use hushnet_host::relay::SnapshotSlot;
use hushnet_protocol::codec::EncodedSnapshot;
use moka::{policy::EvictionPolicy, sync::Cache};

/// Room for eight of the largest snapshots, or thousands of typical ones. The least recently used
/// snapshot is evicted first, and the next watcher to join that area waits for its next checkpoint.
const CAPACITY_BYTES: u64 = 8 * limits::SNAPSHOT_BYTES as u64;

/// A size-limited cache with one slot for each area.
pub struct SnapshotCache {
    cache: Cache<u64, EncodedSnapshot>,
    last_key: AtomicU64,
}

impl Default for SnapshotCache {
    fn default() -> Self {
        let cache = Cache::builder()
            .max_capacity(CAPACITY_BYTES)
            .weigher(|_, snapshot: &EncodedSnapshot| snapshot.message.len() as u32)
            // Moka's default policy may reject a new entry, but the newest snapshot is the one
            // needed.
            .eviction_policy(EvictionPolicy::lru());
        Self { cache: cache.build(), last_key: AtomicU64::new(0) }
    }
}

impl SnapshotCache {
    /// Creates an empty slot. Dropping the slot removes its snapshot from the cache.
    pub fn new_slot(&self) -> impl SnapshotSlot + use<> {
        CacheSlot { cache: self.cache.clone(), key: self.last_key.fetch_add(1, Relaxed) }
    }
}

struct CacheSlot {
    cache: Cache<u64, EncodedSnapshot>,
    key: u64,
}

impl SnapshotSlot for CacheSlot {
    fn put(&mut self, snapshot: EncodedSnapshot) {
        self.cache.insert(self.key, snapshot);
    }

    fn get(&self) -> Option<EncodedSnapshot> {
        self.cache.get(&self.key)
    }
}

impl Drop for CacheSlot {
    fn drop(&mut self) {
        self.cache.invalidate(&self.key);
    }
}
