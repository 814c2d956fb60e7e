//! Tests of the data folder, on the simulated disk and on the real one.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "these tests do I/O")]

mod crashes;
mod damage;
mod harness;
mod names;
mod real_disk;
mod rewinds;
mod small_files;
