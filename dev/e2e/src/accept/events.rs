//! Checks over real sockets.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use hushnet_e2e::{
    binary::{Process, figure},
    multi_process::{PlazaCluster, PlazaLoad, RelayChain},
};

use crate::summary;

pub fn demo() -> Result<String> {
    let report = Process::start("demo --players 4 --watchers 1000 --seconds 20 --json")?.json()?;
    for all in ["watchers_connected", "watchers_simulating"] {
        ensure!(report[all] == 1000, "{report}");
    }
    for none in ["hash_mismatches", "feed_gaps", "watcher_messages_after_join"] {
        ensure!(report[none] == 0, "{report}");
    }
    Ok(format!(
        "watchers' delay {}; time to join {}; {} hashes verified, with no mismatch, no gap and no message from a watcher",
        summary::percentiles(&report, "delay_ms")?,
        summary::percentiles(&report, "join_ms")?,
        summary::count(&report, "checkpoints_verified")?
    ))
}

/// Two processes play for ten minutes, and then a third starts to watch.
pub fn late_watcher() -> Result<String> {
    let data = tempfile::tempdir()?;
    let (_server, url) = Process::listen("serve", data.path(), "")?;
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

/// The host's total traffic must not depend on the size of the audience behind its relays.
pub fn chain() -> Result<String> {
    let (few, many) = (
        RelayChain::start()?.host_bytes_per_second(100, 30)?,
        RelayChain::start()?.host_bytes_per_second(10_000, 30)?,
    );
    let change = (many / few - 1.0) * 100.0;
    let figures = format!("{few:.0} B/s for 100 watchers, {many:.0} B/s for 10,000: {change:+.1}%");
    ensure!(change.abs() <= 5.0, "{figures}");
    Ok(figures)
}

/// Times how long a watcher on a relay takes to become a player, with a round trip of 100 ms to
/// every server.
pub fn step_in() -> Result<String> {
    let chain = RelayChain::start()?;
    let call = format!(
        "loadtest {} --players 4 --watchers 100 --step-in 8 --rtt 100ms --seconds 30 --json",
        chain.url
    );
    let report = Process::start(&call)?.json()?;
    let slowest = figure(&report, "step_in_ms/p99")?;
    ensure!((100.0..=400.0).contains(&slowest), "{report}");
    Ok(format!("it plays after {}", summary::percentiles(&report, "step_in_ms")?))
}

/// Random loss on a long round trip must not make congestion control hold a player's inputs back.
pub fn far_players() -> Result<String> {
    let data = tempfile::tempdir()?;
    let (_server, url) = Process::listen("serve", data.path(), "")?;
    let link = "--rtt 300ms --jitter 20ms --loss 5%";
    let call = format!("loadtest {url} --players 4 --watchers 2 {link} --seconds 60 --json");
    let report = Process::start(&call)?.json()?;
    ensure!((300.0..=600.0).contains(&figure(&report, "input_latency_ms/p99")?), "{report}");
    Ok(format!("input latency {}", summary::percentiles(&report, "input_latency_ms")?))
}

pub fn plaza() -> Result<String> {
    let (quiet, busy) = PlazaCluster::start()?.traffic_of_a_far_watcher(200, 10)?;
    let change = (busy / quiet - 1.0) * 100.0;
    ensure!(
        quiet > 0.0 && change.abs() <= 5.0,
        "a far watcher got {quiet:.0} B/s, and then {busy:.0} B/s"
    );
    let (report, audit) = PlazaCluster::start()?
        .walk(PlazaLoad { areas: 100, players: 200, watchers: 5000, seconds: 60 }, "")?;
    ensure!(
        report["players_playing"] == 200 && audit.avatars == 200 && audit.entities >= 100_000,
        "{audit:?}: {report}"
    );
    Ok(format!(
        "a far watcher got {quiet:.0} B/s, and {busy:.0} B/s with 200 players elsewhere; the slowest area ran {} ticks a second; no avatar lost or doubled in {} crossings; {}",
        report["slowest_tick_rate"],
        audit.crossings,
        summary::load_test(&report)?
    ))
}
