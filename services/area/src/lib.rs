//! The area service: it hosts areas, wakes them on demand, and puts idle ones to sleep.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod area;
mod area_io;
mod areas;
mod calls;
mod dispatch;
mod host_io;
mod operator;
mod public;
mod recording;
mod server;
mod settings;
mod storage;
mod webhook;

pub use area::AreaStats;
pub use operator::Report;
pub use public::{Server, ServerBuilder};
pub use server::AreaServer;
pub use settings::{Cluster, ServerSettings};
pub use webhook::Webhook;
