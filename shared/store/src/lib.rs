//! Journals and bans on disk. `docs/storage.md` describes the formats.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

pub mod bans;
mod folder;
pub mod format;
mod whole;

pub use folder::{Folder, Journal, lock, read_area};
pub use whole::write_whole;
