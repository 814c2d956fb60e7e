//! Measures a real server under the load of `hushnet loadtest`.

use std::time::Duration;

use anyhow::{Result, ensure};
use hushnet_process::{Process, figure};

use crate::{
    loop_threads::rates,
    matches::{Server, seat},
    network::Network,
    recorded_inputs::RecordedInputs,
};

/// The server's costs per watcher. They include the whole process, with its game and its players.
pub(crate) struct Costs {
    /// Microseconds of CPU time per second.
    pub micros: f64,
    /// Resident memory.
    pub kibibytes: f64,
    /// Bytes per second in both directions, or 0 if they were not counted.
    pub bytes: f64,
    /// The 99th percentile of the time from when a tick is due until a watcher has it.
    pub delay_ms: f64,
}

/// The flag that makes a load test outlast a call of [`rates`] with the same `time`.
pub(crate) fn hold_flag(time: Duration) -> String {
    format!("--seconds {}", (time * 6 / 5).as_secs() + 2)
}

/// Measures a server whose players play `inputs`, and which writes to each watcher `flushes` times
/// a second. If `counted` is set, the watchers' traffic passes through a forwarder that counts it.
pub(crate) fn watch(
    inputs: &RecordedInputs,
    (watchers, flushes): (usize, usize),
    transport: &str,
    counted: bool,
    time: Duration,
) -> Result<Costs> {
    let server = Server::start(&format!("--writes-per-second {}", watchers * flushes))?;
    let (loop_threads, network) = (seat(&server.url, inputs, None)?, Network::new(Duration::ZERO));
    let url = if counted { network.reroute(&server.url)?.0 } else { server.url.clone() };
    let simulating = (watchers / 100).max(1);
    let flags = format!(
        "--players 0 --watchers {watchers} --simulating {simulating} --transport {transport}"
    );
    let tester = Process::load(&url.to_string(), &format!("{flags} {}", hold_flag(time)))?;
    let [micros, bytes] = rates(time, || Ok([server.micros()?, network.bytes(None)]))?;
    let (resident, report) = (server.process.usage()?.1, tester.json()?);
    loop_threads.finish()?;
    ensure!(
        report["flush_interval_ms"] == 1000 / flushes && report["disconnects"] == 0,
        "{report}"
    );
    let each = 1.0 / watchers as f64;
    Ok(Costs {
        micros: micros * each,
        kibibytes: resident * each,
        bytes: bytes * each,
        delay_ms: figure(&report, "delay_ms/p99")?,
    })
}
