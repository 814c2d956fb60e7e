//! Requests to a store of Leases, and their responses.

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
pub enum LeaseRequest {
    /// All Leases, as they are at one instant.
    List,
    /// Makes or renews a host's Lease.
    Renew(PodLease),
    /// Removes one.
    Remove(PodLease),
    /// Makes or changes a shard's Lease.
    Write(Box<ShardLease>),
}

/// What came of a [`LeaseRequest`].
#[derive(Clone, Debug)]
pub enum LeaseResponse {
    /// The Leases.
    Listed(Vec<PodLease>, Vec<ShardLease>),
    /// The change was made, and gave this version.
    Changed(String),
    /// The store has another version.
    Conflict,
    /// There was no answer, for this reason. A change may have been made, or yet be.
    Failed(String),
}
