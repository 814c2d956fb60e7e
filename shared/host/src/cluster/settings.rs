//! A shard coordinator's settings.

use std::time::Duration;

use hushnet_proto::Pod;

/// Who a steward is.
#[derive(Clone, Debug)]
pub struct CoordinatorSettings {
    /// The game that its standbys must run.
    pub game: &'static str,
    /// Its name and addresses.
    pub pod: Pod,
    /// How many shards there are.
    pub shards: u32,
    /// The one that it hosts, if it shares its Leases with nobody.
    pub alone: Option<u32>,
    /// The time from 1970 to the origin of its clock. A new Lease starts its epochs at the
    /// present second, so they keep rising when Leases are deleted and storage is not.
    pub origin: Duration,
    /// The broadcast delay of an area for which no operator has set another.
    pub broadcast_delay: Duration,
}
