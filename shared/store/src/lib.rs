//! Journals, reports, recordings, desync bundles and bans on disk, and the interfaces that other stores
//! implement. `docs/storage.md` describes the formats.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod area;
mod atomic;
mod backends;
pub mod bans;
pub mod bundles;
mod errors;
mod files;
mod folder;
pub mod format;
pub mod names;
mod outbox;
mod recording;
pub mod setups;
mod small_files;

pub use atomic::write_atomically;
pub use backends::{JournalStore, LeaseStore, Pending};
pub use files::{FileSystem, MemoryFileSystem, OpenFile, OsFileSystem};
pub use folder::{Folder, lock, read_area};
pub use outbox::{check_outbox_room, is_report_id};
pub use recording::{Recorder, Recording, check_game};
pub use small_files::{SmallFile, StartTime};
