//! What a host needs of the outside world: a store of Leases, and one of journals.

use std::pin::Pin;

use hushnet_sim::AreaId;
use hushnet_sync::{
    client::Error,
    cluster::{Answer, Request, Write},
    host::Saved,
};

/// Work under way.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A store of Leases.
pub trait Leases: Send + Sync + 'static {
    /// Carries out a request. It must come to an answer within a few seconds.
    fn ask<'a>(&'a self, request: &'a Request) -> Pending<'a, Answer>;
}

/// What is kept of an area.
pub struct Loaded {
    /// Its newest journal.
    pub saved: Saved,
    /// The epoch that last wrote or first woke it, if it was never closed and a standby may have held more.
    pub left_open_in: Option<u64>,
}

/// A store of journals. An error of the kind `Unreachable` is worth another try, and no other is.
pub trait Archive: Send + Sync + 'static {
    /// How many areas it has.
    fn count(&self) -> Pending<'_, Result<usize, Error>>;

    /// The areas that were not asleep when their last host ended.
    fn awake(&self) -> Pending<'_, Result<Vec<AreaId>, Error>>;

    /// Reads an area, if it has it, and marks it as awake. It fails if a later epoch has done so.
    fn load<'a>(
        &'a self,
        area: &'a AreaId,
        epoch: u64,
    ) -> Pending<'a, Result<Option<Loaded>, Error>>;

    /// Changes an area. What an epoch writes counts for nothing once a later one has begun.
    fn write<'a>(
        &'a self,
        area: &'a AreaId,
        epoch: u64,
        write: Write,
    ) -> Pending<'a, Result<(), Error>>;
}
