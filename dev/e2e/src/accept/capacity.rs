//! Checks how many watchers one `serve` can hold, while `loadtest` runs on the same cores.

use std::{
    net::UdpSocket,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hushnet_e2e::binary::{Process, figure};
use serde_json::Value;

use crate::summary;

/// A watcher-second may cost as much as this many bare `sendto` calls: a tenth of GGRS's cost.
const SENDS: f64 = 15.0;

/// The time of one 100-byte `sendto` on loopback, in microseconds.
fn sendto_micros() -> Result<f64> {
    let (sender, receiver) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    let (address, mut packet, mut spent) = (receiver.local_addr()?, [0; 100], Duration::ZERO);
    for _ in 0..2000 {
        let started = Instant::now();
        (0..64).try_for_each(|_| sender.send_to(&packet, address).map(drop))?;
        spent += started.elapsed();
        (0..64).try_for_each(|_| receiver.recv(&mut packet).map(drop))?;
    }
    Ok(spent.as_secs_f64() * 1e6 / (2000.0 * 64.0))
}

/// The result of a load test with eight players. The costs are those of the whole server process.
struct Run {
    report: Value,
    cores: f64,
    kibibytes: f64,
}

/// Runs a load test. `meanwhile` is called with the URL after the costs have been measured, while
/// the load is still on.
fn hold(watchers: usize, seconds: u64, meanwhile: impl FnOnce(&str) -> Result<()>) -> Result<Run> {
    let data = tempfile::tempdir()?;
    let (server, url) = Process::listen("serve", data.path(), "")?;
    let tester =
        Process::load(&url, &format!("--players 8 --watchers {watchers} --seconds {seconds}"))?;
    let (since, (before, _)) = (Instant::now(), server.usage()?);
    thread::sleep(Duration::from_secs(seconds * 3 / 4));
    let (after, kibibytes) = server.usage()?;
    let cores = (after - before) / since.elapsed().as_secs_f64();
    meanwhile(&url)?;
    Ok(Run { report: tester.json()?, cores, kibibytes })
}

pub fn ten_thousand() -> Result<String> {
    let budget = SENDS * sendto_micros()?;
    let (empty, full) = (hold(0, 20, |_| Ok(()))?, hold(10_000, 60, |_| Ok(()))?);
    let (micros, each) = (full.cores * 1e6 / 10_000.0, full.kibibytes / 10_000.0);
    let [alone, latency] = [&empty, &full].map(|run| figure(&run.report, "input_latency_ms/p99"));
    let (alone, latency) = (alone?, latency?);
    let figures = format!(
        "{:.2} cores, or {micros:.1} µs per watcher-second of {budget:.1} allowed, and {each:.1} KiB each; \
         {}; with no watchers the input latency's p99 is {alone:.0} ms",
        full.cores,
        summary::load_test(&full.report)?
    );
    ensure!(micros <= budget && each <= 48.0 && latency <= alone + 20.0, "{figures}");
    ensure!(figure(&full.report, "delay_ms/p99")? <= 1500.0, "{figures}");
    ensure!(figure(&full.report, "all_joined_ms")? <= 20_000.0, "{figures}");
    Ok(figures)
}

pub fn votes() -> Result<String> {
    let data = tempfile::tempdir()?;
    let (_server, url) = Process::listen("serve", data.path(), "")?;
    let report =
        Process::load(&url, "--players 8 --watchers 10000 --voters 10000 --seconds 1")?.json()?;
    let votes = &report["votes"];
    ensure!(votes["counted"] == 10_000 && votes["tally_exact"] == true, "{report}");
    ensure!(figure(votes, "all_answered_ms")? <= 5000.0, "{report}");
    Ok(format!(
        "an exact tally; the last receipt after {} ms",
        summary::count(votes, "all_answered_ms")?
    ))
}

/// The default capacity is 50,000 watchers, so any further ones must be refused.
pub fn fifty_thousand() -> Result<String> {
    let (mut refusal, mut refused) = (Value::Null, Value::Null);
    let run = hold(50_000, 60, |url| {
        let late = Process::load(url, "--players 0 --watchers 200 --simulating 0 --seconds 1")?
            .json_anyway()?;
        refusal = late["refusal"].clone();
        refused = late["watchers_refused"].clone();
        Ok(())
    })?;
    ensure!(run.report["disconnects"] == 0 && refused == 200, "{refused} refused: {}", run.report);
    let (cores, each) = (run.cores, run.kibibytes / 50_000.0);
    Ok(format!(
        "{cores:.2} cores, {each:.1} KiB each; {}; 200 more were told {refusal}",
        summary::load_test(&run.report)?
    ))
}
