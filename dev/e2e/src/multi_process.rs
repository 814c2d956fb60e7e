//! Events with several server processes.

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result};
use hushnet_base::Conditions;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    audit::{Audit, audit},
    binary::Process,
    tap::{Tap, TapAddress},
};

/// A host and two relays, one behind the other. A tap counts all that the host sends.
pub struct RelayChain {
    /// The last relay's URL.
    pub url: String,
    tap: Tap,
    _processes: [Process; 3],
    _data: TempDir,
}

impl RelayChain {
    /// Starts the host and both relays.
    pub fn start() -> Result<Self> {
        let (data, tap) = (tempfile::tempdir()?, TapAddress::bind()?);
        let home = data.path().join("host");
        let (host, url) = Process::listen("serve", &home, &format!("--advertise {}", tap.address))?;
        let server = format!("127.0.0.1:{}", fs::read_to_string(home.join("port"))?.trim());
        let tap = tap.forward_to(server.parse()?, Conditions::default())?;
        let relay = |name: &str, upstream: &str| {
            let arguments = format!("--key {} --upstream {upstream}", home.join("key").display());
            Process::listen("relay", &data.path().join(name), &arguments)
        };
        let (first, url) = relay("first", &url)?;
        let (second, url) = relay("second", &url)?;
        Ok(Self { url, tap, _processes: [host, first, second], _data: data })
    }

    /// The bytes per second that the host sends to eight players and its relay, while `watchers`
    /// watch on the last relay.
    pub fn host_bytes_per_second(&self, watchers: usize, seconds: u64) -> Result<f64> {
        let arguments = format!("--players 8 --watchers {watchers} --seconds {}", seconds + 2);
        let tester = Process::load(&self.url, &arguments)?;
        thread::sleep(Duration::from_secs(1));
        let rate = self.tap.bytes_per_second(seconds);
        tester.json().map(|_| rate)
    }
}

/// The size of a load test on a [`PlazaCluster`].
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct PlazaLoad {
    pub areas: usize,
    pub players: usize,
    pub watchers: usize,
    pub seconds: u64,
}

/// The plaza game on a directory, two area hosts and a relay.
pub struct PlazaCluster {
    url: String,
    relay_url: String,
    processes: Vec<Process>,
    data: TempDir,
}

impl PlazaCluster {
    /// Starts the four servers.
    pub fn start() -> Result<Self> {
        let data = tempfile::tempdir()?;
        let (directory, url) =
            Process::listen("directory", &data.path().join("directory"), "--game plaza")?;
        let key = data.path().join("directory/key");
        let (mut processes, mut relay_url) = (vec![directory], String::new());
        for (command, name, more) in
            [("area", "0", "--shard 0/2"), ("area", "1", "--shard 1/2"), ("relay", "relay", "")]
        {
            let arguments =
                format!("--game plaza --key {} --directory {url} {more}", key.display());
            let process;
            (process, relay_url) = Process::listen(command, &data.path().join(name), &arguments)?;
            processes.push(process);
        }
        Ok(Self { url, relay_url, processes, data })
    }

    /// The bytes per second that one watcher of the last area receives, before and while players
    /// walk around in the first 30 areas.
    pub fn traffic_of_a_far_watcher(&self, players: usize, seconds: u64) -> Result<(f64, f64)> {
        let (url, tap) = (self.relay_url.replace("/x0y0", "/x9y9"), TapAddress::bind()?);
        let relay = url.split(['@', '/']).nth(3).context("a URL has an address")?;
        let tap = tap.forward_to(relay.parse()?, Conditions::default())?;
        let watcher = Process::start(&format!(
            "watch {} --game plaza --json",
            url.replace(relay, &tap.address.to_string())
        ))?;
        thread::sleep(Duration::from_secs(4));
        let quiet = tap.bytes_per_second(seconds);
        let crowd = format!(
            "--game plaza --areas 30 --players {players} --watchers 30 --seconds {seconds}"
        );
        let (tester, busy) = (Process::load(&self.url, &crowd)?, tap.bytes_per_second(seconds));
        drop(watcher);
        tester.json().map(|_| (quiet, busy))
    }

    /// Runs a load test, and then audits every avatar's path in the journals.
    pub fn walk(mut self, size: PlazaLoad, more: &str) -> Result<(Value, Audit)> {
        let PlazaLoad { areas, players, watchers, seconds } = size;
        let call = format!(
            "--game plaza --areas {areas} --players {players} --watchers {watchers} --seconds {seconds} {more}"
        );
        let report = Process::load(&self.url, &call)?.json()?;
        self.processes.clear();
        Ok((report, audit(&["0", "1"].map(|name| self.data.path().join(name)))?))
    }
}
