//! What is asked of a store of Leases, and the store that one process keeps in memory.

use std::collections::BTreeMap;

use hushnet_proto::{Pod, ShardLease};

/// Says that a host is alive, for as long as its version keeps changing.
#[derive(Clone, Debug, PartialEq)]
pub struct PodLease {
    /// The host.
    pub pod: Pod,
    /// Whether it wants no shards.
    pub draining: bool,
    /// Its version in the store, or nothing if it is not there.
    pub version: String,
}

/// A change holds only if the store has the version that it names.
#[derive(Clone, Debug)]
pub enum Request {
    /// All Leases, as they are at one instant.
    List,
    /// Makes or renews a host's Lease.
    Renew(PodLease),
    /// Removes one.
    Remove(PodLease),
    /// Makes or changes a shard's Lease.
    Write(Box<ShardLease>),
}

/// What came of a [`Request`].
#[derive(Clone, Debug)]
pub enum Answer {
    /// The Leases.
    Listed(Vec<PodLease>, Vec<ShardLease>),
    /// The change was made, and gave this version.
    Changed(String),
    /// The store has another version.
    Conflict,
    /// There was no answer, for this reason. A change may have been made, or yet be.
    Failed(String),
}

/// Leases in memory.
#[derive(Debug, Default)]
pub struct MemoryLeases {
    pods: BTreeMap<String, PodLease>,
    shards: BTreeMap<u32, ShardLease>,
    last_version: u64,
}

impl MemoryLeases {
    /// A shard's Lease.
    pub fn shard(&self, shard: u32) -> Option<&ShardLease> {
        self.shards.get(&shard)
    }

    /// Carries out a request.
    pub fn answer(&mut self, request: &Request) -> Answer {
        let (kept, named) = match request {
            Request::List => {
                let shards = self.shards.values().cloned().collect();
                return Answer::Listed(self.pods.values().cloned().collect(), shards);
            }
            Request::Renew(lease) | Request::Remove(lease) => {
                (self.pods.get(&lease.pod.id).map(|kept| &kept.version), &lease.version)
            }
            Request::Write(lease) => {
                (self.shards.get(&lease.shard).map(|kept| &kept.version), &lease.version)
            }
        };
        if kept.map_or("", String::as_str) != named {
            return Answer::Conflict;
        }
        self.last_version += 1;
        let version = self.last_version.to_string();
        let changed = Answer::Changed(version.clone());
        match request.clone() {
            Request::Renew(lease) => {
                self.pods.insert(lease.pod.id.clone(), PodLease { version, ..lease });
            }
            Request::Remove(lease) => drop(self.pods.remove(&lease.pod.id)),
            Request::Write(lease) => {
                self.shards.insert(lease.shard, ShardLease { version, ..*lease });
            }
            Request::List => {}
        }
        changed
    }
}
