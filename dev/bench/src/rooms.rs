//! Measures a server with many small areas, which it stores on disk.

use std::time::Duration;

use anyhow::Result;
use hushnet_process::Process;

use crate::{audience::hold_flag, loop_threads::rates, matches::Server};

/// The server's CPU time per area and second, in microseconds.
fn micros_per_area(server: &Server, areas: usize, time: Duration) -> Result<f64> {
    Ok(rates(time, || Ok([server.micros()?]))?[0] / areas as f64)
}

/// The same while a load test has these numbers of bots and watchers in each area.
fn under_load(
    server: &Server,
    areas: usize,
    [players, watchers]: [usize; 2],
    time: Duration,
) -> Result<f64> {
    let (players, watchers, hold) = (players * areas, watchers * areas, hold_flag(time));
    let flags =
        format!("--areas {areas} --players {players} --watchers {watchers} --simulating 0 {hold}");
    let tester = Process::load(&server.url.to_string(), &flags)?;
    let micros = micros_per_area(server, areas, time)?;
    tester.json().map(|_| micros)
}

/// The cost of an area with two bots, in microseconds per second.
pub(crate) fn busy(areas: usize, time: Duration) -> Result<f64> {
    under_load(&Server::start("")?, areas, [2, 0], time)
}

/// The cost of an area with one watcher and no player, and then of one that is awake and empty.
pub(crate) fn idle(areas: usize, time: Duration) -> Result<[f64; 2]> {
    let server = Server::start("--sleep-after 1h")?;
    let watched = under_load(&server, areas, [0, 1], time)?;
    Ok([watched, micros_per_area(&server, areas, time)?])
}
