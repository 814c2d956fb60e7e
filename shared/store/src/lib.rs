//! Journals on disk. `docs/storage.md` describes the format.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod folder;
mod format;

pub use folder::{Folder, Journal, lock, read_area};
