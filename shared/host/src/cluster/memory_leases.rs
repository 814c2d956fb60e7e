//! A Lease store in memory, for a host outside a cluster and for the simulator.

use std::collections::BTreeMap;

use hushnet_proto::ShardLease;
use hushnet_protocol::{LeaseRequest, LeaseResponse, PodLease};

/// A Lease store that lives in this process.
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
    pub fn answer(&mut self, request: &LeaseRequest) -> LeaseResponse {
        let (stored, expected) = match request {
            LeaseRequest::List => {
                let shards = self.shards.values().cloned().collect();
                return LeaseResponse::Listed(self.pods.values().cloned().collect(), shards);
            }
            LeaseRequest::Renew(lease) | LeaseRequest::Remove(lease) => {
                (self.pods.get(&lease.pod.id).map(|stored| &stored.version), &lease.version)
            }
            LeaseRequest::Write(lease) => {
                (self.shards.get(&lease.shard).map(|stored| &stored.version), &lease.version)
            }
        };
        if stored.map_or("", String::as_str) != expected {
            return LeaseResponse::Conflict;
        }
        self.last_version += 1;
        let version = self.last_version.to_string();
        let changed = LeaseResponse::Changed(version.clone());
        match request.clone() {
            LeaseRequest::Renew(lease) => {
                self.pods.insert(lease.pod.id.clone(), PodLease { version, ..lease });
            }
            LeaseRequest::Remove(lease) => drop(self.pods.remove(&lease.pod.id)),
            LeaseRequest::Write(lease) => {
                self.shards.insert(lease.shard, ShardLease { version, ..*lease });
            }
            LeaseRequest::List => {}
        }
        changed
    }
}
