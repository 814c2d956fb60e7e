//! The interfaces to a host's external stores: one for Leases, and one for journals.

use std::{pin::Pin, time::Duration};

use hushnet_base::{AreaId, Error};
use hushnet_proto::Report;
use hushnet_protocol::{LeaseRequest, LeaseResponse, LoadedArea, StorageWrite};

/// A boxed future, which lets these traits be used as trait objects.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A store of Leases.
pub trait LeaseStore: Send + Sync + 'static {
    /// Carries out a request. The future must complete within a few seconds.
    fn request<'a>(&'a self, request: &'a LeaseRequest) -> Pending<'a, LeaseResponse>;
}

/// A store of journals, and the outbox of their reports. Only an error of the kind `Unreachable` is worth retrying.
pub trait JournalStore: Send + Sync + 'static {
    /// How many areas are stored.
    fn count(&self) -> Pending<'_, Result<usize, Error>>;

    /// The areas that were awake when their last host stopped.
    fn awake(&self) -> Pending<'_, Result<Vec<AreaId>, Error>>;

    /// Reads an area. If the area has a journal, a store that several hosts share also marks it as
    /// awake in `epoch`, and fails if a later epoch has already done so.
    fn load<'a>(&'a self, area: &'a AreaId, epoch: u64) -> Pending<'a, Result<LoadedArea, Error>>;

    /// Changes an area durably. Once a later epoch has taken the area, an older epoch's writes are
    /// ignored when it is loaded.
    fn write<'a>(
        &'a self,
        area: &'a AreaId,
        epoch: u64,
        write: StorageWrite,
    ) -> Pending<'a, Result<(), Error>>;

    /// The ids of the reports that are not acknowledged, in ascending order.
    fn report_ids(&self) -> Pending<'_, Result<Vec<String>, Error>>;

    /// A report, unless it has been acknowledged.
    fn read_report<'a>(&'a self, id: &'a str) -> Pending<'a, Result<Option<Report>, Error>>;

    /// Removes reports durably. An id that is not there is no error.
    fn remove_reports(&self, ids: Vec<String>) -> Pending<'_, Result<(), Error>>;

    /// The time at which the event starts. The result and `now` count from the Unix epoch.
    ///
    /// The first call stores `now + wait`, and later calls with the same `wait` return that time,
    /// on every host. A different `wait` replaces it. A `wait` of zero stores nothing, and returns
    /// `now`.
    fn start_time(&self, wait: Duration, now: Duration) -> Pending<'_, Result<Duration, Error>>;
}
