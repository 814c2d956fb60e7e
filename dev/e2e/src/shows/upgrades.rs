//! A league with stored standings goes from `league/1` to `league/2`.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    binary::{Process, add_words, figure, program},
    kubernetes::{Deployment, Event, until},
    web::free_addresses,
};

/// The binary with both versions.
fn league() -> Result<PathBuf> {
    program("league")
}

/// A `serve` process of either version, on one data folder.
pub(crate) struct LeagueServer {
    process: Option<Process>,
    admin_address: String,
    pub data: TempDir,
}

impl LeagueServer {
    pub fn new() -> Result<Self> {
        let [admin] = free_addresses()?;
        Ok(Self { process: None, admin_address: admin.to_string(), data: tempfile::tempdir()? })
    }

    fn command(&self, version: u8, arguments: &str) -> Result<Command> {
        let (mut command, data) = (Command::new(league()?), self.data.path().display());
        let server = format!("--listen 127.0.0.1:0 --data {data} --admin {}", self.admin_address);
        add_words(&mut command, &format!("serve --game league-{version} {server} {arguments}"));
        command.env("RUST_LOG", "hushnet=error").stdout(Stdio::null());
        Ok(command)
    }

    /// Starts a version, and waits for its admin API. Any earlier process is killed.
    pub fn start(&mut self, version: u8, arguments: &str) -> Result<()> {
        self.process = None;
        self.process = Some(Process::of(&mut self.command(version, arguments)?)?);
        until("the admin API", || Ok(std::net::TcpStream::connect(&self.admin_address)?)).map(drop)
    }

    /// Stops the server cleanly.
    pub fn stop(&mut self) -> Result<()> {
        let mut process = self.process.take().context("it is not running")?;
        process.signal("TERM")?;
        ensure!(
            until("the server to exit", || process.outcome()?.context("it runs"))?,
            "it has failed"
        );
        Ok(())
    }

    pub fn admin(&self, call: &str) -> Result<Value> {
        Process::start(&format!("admin --at {} --json {call}", self.admin_address))?.json()
    }
}

/// Gives the Foxes a win under the second version. They must have had one under the first. Checks
/// that the first version has run exactly the ticks before the change, which include those up to
/// `final_tick`, and the second version all later ones. Returns the tick of the change.
pub(crate) fn check_upgrade(
    admin: &dyn Fn(&str) -> Result<Value>,
    area: &str,
    final_tick: f64,
) -> Result<f64> {
    until("the command", || admin(&format!(r#"command {area} "Foxes" --key second"#)))?;
    let state = until("the new standings", || {
        let state = admin(&format!("state {area}"))?;
        ensure!(state["game"]["table"]["standings"] == json!({"Foxes": 2 + 3}), "{state}");
        Ok(state)
    })?;
    let [tick, since, sum] =
        ["tick", "game/since", "game/table/tick_sum"].map(|path| figure(&state, path));
    let (tick, since) = (tick?, since?);
    ensure!(
        since > final_tick && sum? == 2.0 * since + 3.0 * (tick - since),
        "tick {final_tick} was final, and now {state}"
    );
    Ok(since)
}

/// Gives the Foxes a win, and returns its tick.
pub(crate) fn first_win(admin: &dyn Fn(&str) -> Result<Value>, area: &str) -> Result<f64> {
    figure(
        &until("the command", || admin(&format!(r#"command {area} "Foxes" --key first"#)))?,
        "tick",
    )
}

fn files_of(folder: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let read = |entry: std::io::Result<std::fs::DirEntry>| {
        let path = entry?.path();
        Ok((path.clone(), std::fs::read(path)?))
    };
    let mut files = std::fs::read_dir(folder)?.map(read).collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// The first version is killed while one area sleeps and another runs. The sleeping one is
/// migrated. The other would have to be replayed, so it is refused until the first version has
/// stopped it cleanly.
pub fn upgrade_stored() -> Result<String> {
    let mut server = LeagueServer::new()?;
    server.start(1, "--sleep-after 1s")?;
    let won_at = first_win(&|call| server.admin(call), "spring")?;
    let main_won_at = first_win(&|call| server.admin(call), "main")?;
    until("an area to sleep", || {
        let areas = server.admin("areas")?;
        ensure!(areas["areas"].as_array().is_some_and(|all| all.len() == 1), "{areas}");
        Ok(())
    })?;
    server.process = None;

    let main = server.data.path().join("areas/main");
    let before = files_of(&main)?;
    let refused = server.command(2, "")?.output()?;
    let cause = String::from_utf8_lossy(&refused.stderr);
    ensure!(!refused.status.success() && cause.contains("league/1"), "{refused:?}");
    ensure!(files_of(&main)? == before, "the refused area's files have changed");

    server.start(2, "--area other")?;
    let asleep = check_upgrade(&|call| server.admin(call), "spring", won_at)?;
    server.stop()?;
    server.start(1, "")?;
    until("the area to run", || server.admin("state main"))?;
    server.stop()?;
    server.start(2, "")?;
    let stopped = check_upgrade(&|call| server.admin(call), "main", main_won_at)?;
    // A kill now makes the second version replay its own journal, and no other.
    server.start(2, "")?;
    ensure!(
        check_upgrade(&|call| server.admin(call), "main", main_won_at)? == stopped,
        "it was migrated twice"
    );
    Ok(format!(
        "a sleeping area changes rules at tick {asleep}; a killed one is refused untouched, and changes at tick {stopped} after a clean stop"
    ))
}

/// Every pod of the production overlay is drained, and replaced with the second version.
pub fn upgrade_cluster() -> Result<String> {
    let deployment = Deployment {
        program: Some(league()?),
        arguments: "--game league-1".to_owned(),
        ..Deployment::default()
    };
    let mut event = Event::deploy_with("production", &[], &deployment)?;
    let won_at = first_win(&|call| event.admin(call), "main")?;
    for name in event.pods.keys().cloned().collect::<Vec<_>>() {
        event.signal(&name, "TERM")?;
        event.await_exit(&name)?;
        event.pod(&name)?.extra_arguments = "--game league-2".to_owned();
        event.start(&name)?;
    }
    // The shards spread evenly only now, since a host takes none from a host of another version.
    event.settle()?;
    let since = check_upgrade(&|call| event.admin(call), "main", won_at)?;
    Ok(format!("the rules change at tick {since}, and the standings are kept"))
}
