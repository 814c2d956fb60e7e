//! A shard coordinator's settings.

use std::time::Duration;

use hushnet_proto::Pod;

/// A coordinator's identity, and the shape of its cluster.
#[derive(Clone, Debug)]
pub struct CoordinatorSettings {
    /// The ID of the game, which the other hosts must run too.
    pub game: &'static str,
    /// This host's id and addresses.
    pub pod: Pod,
    /// How many shards there are.
    pub shards: u32,
    /// The only shard of a host outside a cluster, or `None` for a host in a cluster.
    pub fixed_shard: Option<u32>,
    /// The Unix time at which the host's monotonic clock read zero. A new Lease takes the current
    /// Unix second as its first epoch, so that epochs keep rising even if the Leases are deleted
    /// and storage is kept.
    pub origin: Duration,
    /// The broadcast delay of an area for which no operator has set another.
    pub broadcast_delay: Duration,
}
