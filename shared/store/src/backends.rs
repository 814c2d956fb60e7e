//! What a host needs of the outside world: a store of Leases, and one of journals.

use std::{pin::Pin, time::Duration};

use hushnet_base::{AreaId, Error};
use hushnet_protocol::{LeaseRequest, LeaseResponse, LoadedArea, StorageWrite};

/// Work under way.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A store of Leases.
pub trait Leases: Send + Sync + 'static {
    /// Carries out a request. It must come to an answer within a few seconds.
    fn ask<'a>(&'a self, request: &'a LeaseRequest) -> Pending<'a, LeaseResponse>;
}

/// A store of journals. An error of the kind `Unreachable` is worth another try, and no other is.
pub trait Archive: Send + Sync + 'static {
    /// How many areas it has.
    fn count(&self) -> Pending<'_, Result<usize, Error>>;

    /// The areas that were not asleep when their last host ended.
    fn awake(&self) -> Pending<'_, Result<Vec<AreaId>, Error>>;

    /// Reads an area. A shared store also marks an area that has a journal as awake, and fails if a
    /// later epoch has done so.
    fn load<'a>(&'a self, area: &'a AreaId, epoch: u64) -> Pending<'a, Result<LoadedArea, Error>>;

    /// Changes an area durably. What an epoch writes counts for nothing once a later one has begun.
    fn write<'a>(
        &'a self,
        area: &'a AreaId,
        epoch: u64,
        write: StorageWrite,
    ) -> Pending<'a, Result<(), Error>>;

    /// The instant at which the event starts. It and `now` are times since 1970.
    ///
    /// The first call stores `now + wait`, and later calls with the same wait return that, on every
    /// host. Another wait replaces it. A wait of zero stores nothing, and returns `now`.
    fn start_time(&self, wait: Duration, now: Duration) -> Pending<'_, Result<Duration, Error>>;
}
