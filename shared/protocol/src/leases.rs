//! Requests to a store of Leases, and their responses.

use hushnet_proto::{Pod, ShardLease};

/// A host's liveness Lease. The host counts as alive while the version keeps changing.
#[derive(Clone, Debug, PartialEq)]
pub struct PodLease {
    /// The host.
    pub pod: Pod,
    /// Whether the host is shutting down, and so takes no shards.
    pub draining: bool,
    /// The Lease's version in the store. It is empty if the Lease is not stored yet.
    pub version: String,
}

/// A request to the store. Every change is a compare-and-swap: it succeeds only if the store holds
/// the version that the request names.
#[derive(Clone, Debug)]
pub enum LeaseRequest {
    /// Lists all Leases, as of one instant.
    List,
    /// Creates or renews a host's Lease.
    Renew(PodLease),
    /// Removes a host's Lease.
    Remove(PodLease),
    /// Creates or updates a shard's Lease.
    Write(Box<ShardLease>),
}

/// The result of a [`LeaseRequest`].
#[derive(Clone, Debug)]
pub enum LeaseResponse {
    /// The Leases of all hosts, and those of all shards.
    Listed(Vec<PodLease>, Vec<ShardLease>),
    /// The change succeeded, and the Lease has this new version.
    Changed(String),
    /// The change was rejected, because the store holds another version.
    Conflict,
    /// The store did not answer, for this reason. A change may have been applied, or may still be.
    Failed(String),
}
