//! A relay: one subscription upstream for each area, and any number of watchers below.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod broadcast;
mod feed;
mod relay;
mod snapshot_cache;

pub use broadcast::Broadcast;
pub use relay::start;
pub use snapshot_cache::SnapshotCache;
