//! What the hosts of a cluster share: Leases in Kubernetes, and journals in object storage.
//!
//! Every endpoint and credential is passed in explicitly. Nothing here searches for default
//! credentials, or contacts a metadata service.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod bucket;
mod controls;
mod kubernetes;
mod leases;
mod names;
mod objects;
mod outbox;
mod start;

pub use bucket::{Bucket, open_store};
pub use kubernetes::Kubernetes;
pub use leases::KubeLeases;
pub use objects::ObjectJournalStore;
