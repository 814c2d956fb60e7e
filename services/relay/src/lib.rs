//! A relay. It subscribes once to each area's feed, and fans that feed out to any number of
//! watchers.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod broadcast;
mod feed;
mod relay;
mod snapshot_cache;

pub use broadcast::Broadcast;
pub use relay::start;
pub use snapshot_cache::SnapshotCache;
