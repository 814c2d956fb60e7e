//! Journals, recordings, bundles and bans on disk, and what other stores must offer. `docs/storage.md` describes the formats.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod backends;
pub mod bans;
pub mod bundles;
mod folder;
pub mod format;
mod recording;
mod whole;

pub use backends::{Archive, Leases, Loaded, Pending};
pub use folder::{Folder, Journal, lock, read_area};
pub use recording::{Recorder, Recording, check_game};
pub use whole::write_whole;
