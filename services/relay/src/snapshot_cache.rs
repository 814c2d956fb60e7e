//! One cache for the newest snapshots of all of a node's areas.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hushnet_base::limits;
use hushnet_host::relay::SnapshotSlot;
use hushnet_protocol::codec::EncodedSnapshot;
use moka::{policy::EvictionPolicy, sync::Cache};

/// Eight of the largest snapshots, or thousands of usual ones. The areas that nobody has joined
/// for longest lose theirs first, and their next newcomer waits for the next checkpoint.
const BYTES: u64 = 8 * limits::SNAPSHOT_BYTES as u64;

/// Hands out a shelf for each area.
pub struct SnapshotCache {
    cache: Cache<u64, EncodedSnapshot>,
    last_key: AtomicU64,
}

impl Default for SnapshotCache {
    fn default() -> Self {
        let cache = Cache::builder()
            .max_capacity(BYTES)
            .weigher(|_, snapshot: &EncodedSnapshot| snapshot.message.len() as u32)
            // The default policy may refuse a new entry, and the newest is the one that counts.
            .eviction_policy(EvictionPolicy::lru());
        Self { cache: cache.build(), last_key: AtomicU64::new(0) }
    }
}

impl SnapshotCache {
    /// An empty shelf.
    pub fn shelf(&self) -> impl SnapshotSlot + use<> {
        Place { cache: self.cache.clone(), key: self.last_key.fetch_add(1, Relaxed) }
    }
}

struct Place {
    cache: Cache<u64, EncodedSnapshot>,
    key: u64,
}

impl SnapshotSlot for Place {
    fn put(&mut self, snapshot: EncodedSnapshot) {
        self.cache.insert(self.key, snapshot);
    }

    fn get(&self) -> Option<EncodedSnapshot> {
        self.cache.get(&self.key)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.cache.invalidate(&self.key);
    }
}
