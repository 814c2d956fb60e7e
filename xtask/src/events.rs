//! Checks over real sockets.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::binary::{Process, figure};

pub fn demo() -> Result<String> {
    let report = Process::start("demo --players 4 --watchers 1000 --seconds 20 --json")?.json()?;
    for all in ["watchers_connected", "watchers_simulating"] {
        ensure!(report[all] == 1000, "{report}");
    }
    for none in ["hash_mismatches", "feed_gaps", "watcher_messages_after_join"] {
        ensure!(report[none] == 0, "{report}");
    }
    Ok(report.to_string())
}

/// Two processes play for ten minutes, and then a third starts to watch.
pub fn late_watcher() -> Result<String> {
    let data = tempfile::tempdir()?;
    let (_server, url) = Process::serve(data.path(), "")?;
    let started = Instant::now();
    let play = || Process::start(&format!("play {url} --bot --seconds 610 --json"));
    let players = [play()?, play()?];
    thread::sleep(Duration::from_secs(600));

    let present = started.elapsed().as_secs_f64() * 60.0;
    let watcher = Process::start(&format!("watch {url} --seconds 5 --json"))?.json()?;
    let (live_ms, live_tick) = (figure(&watcher, "live_ms")?, figure(&watcher, "live_tick")?);
    ensure!(live_ms <= 2000.0 && live_tick >= present - 60.0, "at tick {present:.0}: {watcher}");
    let mut figures = format!("live after {live_ms} ms, at tick {live_tick} of {present:.0}");
    let [first, second] = players.map(Process::json);
    for (name, report) in [("watcher", watcher), ("player", first?), ("player", second?)] {
        let verified = figure(&report, "checkpoints_verified")?;
        ensure!(report["players_seen"] == 2 && report["hash_mismatches"] == 0, "{report}");
        ensure!(verified >= if name == "player" { 600.0 } else { 4.0 }, "{report}");
        figures += &format!("; a {name} verified {verified} hashes");
    }
    Ok(figures)
}
