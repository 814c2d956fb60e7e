//! A mesh game between real `hushnet lobby` processes, each behind its own NAT.

use std::{thread, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    binary::{Process, figure},
    internet::{BACKBONE, Internet, Router},
};

/// A directory on the backbone, and one peer in each home.
pub struct MeshGame {
    peers: Vec<Process>,
    directory: Option<Process>,
    internet: Internet,
    _data: TempDir,
}

impl MeshGame {
    /// Starts a game that lasts for `seconds`. Every peer gets `flags`.
    pub fn start(routers: &[Router], seconds: u64, flags: &str) -> Result<Self> {
        let (internet, data) = (Internet::build(routers)?, tempfile::tempdir()?);
        let call = format!(
            "directory --listen {BACKBONE}:4870 --open-to-all --data {}",
            data.path().display()
        );
        let (directory, url) = Process::serve(Some(&internet.backbone()), &call)?;
        let flags = format!("--seconds {seconds} --json {flags}");
        let call = format!("lobby host {url} --start-with {} --start-in 0s {flags}", routers.len());
        let (host, handle) = Process::announce(Some(&internet.home(0)), &call)?;
        let mut peers = vec![host];
        for number in 1..routers.len() {
            let call = format!("lobby join {url} {handle} {flags}");
            peers.push(Process::announce(Some(&internet.home(number)), &call)?.0);
        }
        Ok(Self { peers, directory: Some(directory), internet, _data: data })
    }

    /// Kills the directory.
    pub fn lose_directory(&mut self) {
        self.directory = None;
    }

    /// Disconnects these homes from the backbone for `length`.
    pub fn cut(&self, homes: &[usize], length: Duration) -> Result<()> {
        homes.iter().try_for_each(|&home| self.internet.connect(home, false))?;
        thread::sleep(length);
        homes.iter().try_for_each(|&home| self.internet.connect(home, true))
    }

    /// The packets per second of the peer that sends the most.
    pub fn most_packets_per_second(&self, seconds: u64) -> Result<f64> {
        let counts = || {
            (0..self.peers.len())
                .map(|home| self.internet.packets(home))
                .collect::<Result<Vec<_>>>()
        };
        let before = counts()?;
        thread::sleep(Duration::from_secs(seconds));
        let most = counts()?.iter().zip(before).map(|(after, before)| after - before).max();
        Ok(most.unwrap_or(0) as f64 / seconds as f64)
    }

    /// Waits for the game to end, and returns the peers' reports. Fails unless every peer has
    /// played, has a link to every other peer, has `relayed` relayed links, and agrees on the last
    /// checkpoint that all have.
    pub fn finish(self, relayed: u64) -> Result<Vec<Value>> {
        let reports = self.peers.into_iter().map(Process::json).collect::<Result<Vec<_>>>()?;
        let all = Value::from(reports.clone());
        let ticks =
            reports[0]["checkpoints"].as_object().context("there are no checkpoints")?.keys();
        let tick = ticks
            .rev()
            .find(|&tick| reports.iter().all(|report| report["checkpoints"][tick].is_string()));
        let tick = tick.with_context(|| format!("no checkpoint is common to {all}"))?;
        for report in &reports {
            ensure!(
                report["checkpoints"][tick] == reports[0]["checkpoints"][tick],
                "they differ at {tick}: {all}"
            );
            ensure!(
                report["players_seen"] == reports.len() && figure(report, "frames_played")? > 0.0,
                "{all}"
            );
            ensure!(
                report["mesh_links"] == reports.len() - 1
                    && report["mesh_links_relayed"] == relayed,
                "{all}"
            );
        }
        Ok(reports)
    }
}
