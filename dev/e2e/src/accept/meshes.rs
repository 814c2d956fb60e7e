//! Checks of games with no host.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use hushnet_e2e::{
    binary::{Process, figure},
    internet::Router::{Plain, Random, RandomWithIpv6},
    mesh_game::MeshGame,
};
use serde_json::Value;

/// How many packets a second one idle peer sends in a GGRS game of four.
const GGRS_IDLE: f64 = 389.0;

fn highest(reports: &[Value], name: &str) -> Result<f64> {
    reports.iter().try_fold(0.0, |most: f64, report| Ok(most.max(figure(report, name)?)))
}

/// Simulates meshes with no faults. None of them may need a recovery.
pub fn calm() -> Result<String> {
    let mut figures = Vec::new();
    for event in [
        "full --players 4 --watchers 0 --rtt 300ms --seconds 300",
        "line --players 6 --watchers 0 --rtt 200ms --seconds 300",
        "full --players 4 --watchers 200 --rtt 100ms --seconds 60",
    ] {
        let report =
            Process::start(&format!("simulate --jitter 10ms --json --topology {event}"))?.json()?;
        ensure!(report["recoveries"] == 0, "{event}: {report}");
        figures.push(report["input_delay_max"].to_string());
    }
    Ok(format!("no recovery; the input delay reaches {} ticks", figures.join(", ")))
}

pub fn idle() -> Result<String> {
    let mesh_game = MeshGame::start(&[Plain; 4], 40, "")?;
    thread::sleep(Duration::from_secs(6));
    let rate = mesh_game.most_packets_per_second(30)?;
    mesh_game.finish(0)?;
    let figures = format!("{rate:.1} packets a second, of {:.1} allowed", GGRS_IDLE / 20.0);
    ensure!(rate <= GGRS_IDLE / 20.0, "{figures}");
    Ok(figures)
}

pub fn nat() -> Result<String> {
    let mut figures = Vec::new();
    for (name, router, relayed) in
        [("direct", Plain, 0), ("direct over IPv6", RandomWithIpv6, 0), ("relayed", Random, 1)]
    {
        let reports = MeshGame::start(&[router; 2], 10, "--bot")?.finish(relayed)?;
        let (playing, recoveries) =
            (highest(&reports, "playing_ms")?, highest(&reports, "recoveries")?);
        ensure!(playing <= 3000.0 && recoveries == 0.0, "{name}: {reports:?}");
        figures.push(format!("{name}: playing after {playing} ms"));
    }
    Ok(figures.join("; "))
}

/// Kills the directory, and then isolates each of three peers for ten seconds.
pub fn partition() -> Result<String> {
    let mut mesh_game = MeshGame::start(&[Plain; 3], 25, "--bot")?;
    thread::sleep(Duration::from_secs(3));
    mesh_game.lose_directory();
    thread::sleep(Duration::from_secs(2));
    mesh_game.cut(&[0, 1], Duration::from_secs(10))?;
    let reports = mesh_game.finish(0)?;
    let recoveries: Vec<_> =
        reports.iter().map(|report| report["recoveries"].to_string()).collect();
    ensure!(highest(&reports, "recoveries")? > 0.0, "nothing was cut: {reports:?}");
    Ok(format!("all agree, after {} recoveries", recoveries.join(", ")))
}
