//! The real binary and the public API, over real sockets on loopback.
//!
//! No test asserts a speed. Each waits for its outcome, and gives up only after [`PATIENCE`].
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "these tests do I/O")]

mod access;
mod admin;
mod admin_tls;
mod areas;
mod bench;
mod browsers;
mod caches;
mod checking;
mod cluster;
mod commands;
mod default_data;
mod durability;
mod encodings;
mod errors;
mod front_door;
mod isolation;
mod key_sets;
mod library;
mod lobbies;
mod local;
mod monitoring;
mod nats;
mod objects;
mod process;
mod receive_errors;
mod recordings;
mod rule_tests;
mod s3_faults;
mod seats;
mod settings;
mod setups;
mod shows;
mod storage;
mod strangers;
mod surface;
mod traces;

use std::time::{Duration, Instant};

/// The folder with a file of each stored format.
const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../games/stock/samples");
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
