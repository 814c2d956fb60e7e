//! Checks recovery from lost storage, and what syncing to disk costs.

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hushnet_e2e::{
    binary::{Process, figure},
    losses,
};

pub fn lost_state() -> Result<String> {
    let (times, figures) = losses::lose_state(20)?;
    let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
    let slow = times.iter().filter(|&&time| time > Duration::from_secs(3)).count();
    let figures = format!(
        "all play again after {median:.1?} at the median and {longest:.1?} at most, and {slow} restarts miss the target of 3 s; {figures}"
    );
    ensure!(slow == 0, "{figures}");
    Ok(figures)
}

/// A temporary folder on the disk that holds the build. The system's temporary folder may be in
/// memory.
fn folder_on_disk() -> Result<tempfile::TempDir> {
    Ok(tempfile::tempdir_in(hushnet_e2e::binary::binary()?.parent().context("it is in a folder")?)?)
}

fn delay_p99(storage: &str) -> Result<f64> {
    let (_server, url) = Process::serve(None, &format!("serve --listen 127.0.0.1:0 {storage}"))?;
    let call = format!("loadtest {url} --players 4 --watchers 1000 --seconds 30 --json");
    figure(&Process::start(&call)?.json()?, "delay_ms/p99")
}

/// The tick and the seal lag of each area.
fn areas(data: &Path) -> Result<Vec<(f64, f64)>> {
    let address = fs::read_to_string(data.join("admin"))?;
    let answer = Process::start(&format!("admin --at {} --json areas", address.trim()))?.json()?;
    let areas = answer["areas"].as_array().context("there is no list of areas")?;
    areas.iter().map(|area| Ok((figure(area, "tick")?, figure(area, "seal_lag_ms")?))).collect()
}

/// Measures what the sync before each release adds to a watcher's delay, and whether 100 areas can
/// keep up.
pub fn syncs() -> Result<String> {
    let data = folder_on_disk()?;
    let (in_memory, on_disk) =
        (delay_p99("--in-memory")?, delay_p99(&format!("--data {}", data.path().display()))?);

    let data = folder_on_disk()?;
    let (_server, url) = Process::listen("serve", data.path(), "--admin 127.0.0.1:0")?;
    let tester =
        Process::load(&url, "--areas 100 --players 200 --watchers 0 --simulating 0 --seconds 40")?;
    thread::sleep(Duration::from_secs(3));
    let (before, since) = (areas(data.path())?, Instant::now());
    thread::sleep(Duration::from_secs(30));
    let (after, seconds) = (areas(data.path())?, since.elapsed().as_secs_f64());
    drop(tester);
    let rates = before.iter().zip(&after).map(|(before, after)| (after.0 - before.0) / seconds);
    let (slowest, lag) =
        (rates.fold(f64::MAX, f64::min), after.iter().map(|area| area.1).fold(0.0, f64::max));
    let figures = format!(
        "delay p99 {in_memory:.0} ms in memory and {on_disk:.0} ms on disk; the slowest of {} areas ran {slowest:.1} ticks a second, with a seal lag of at most {lag:.0} ms",
        after.len()
    );
    ensure!(on_disk - in_memory <= 30.0 && after.len() == 100 && slowest >= 59.0, "{figures}");
    Ok(figures)
}
