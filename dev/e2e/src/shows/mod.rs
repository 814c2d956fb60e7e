//! Shows that a backend runs, with the game `ball`. Each scenario returns its figures.

mod backend;
mod crowd;
pub mod eavesdropper;
mod level;
mod results;
mod seats;
mod upgrades;

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Result;
pub use crowd::{pointers, sealed_quiz};
use hushnet::{Peer, PeerBuilder, Url};
use hushnet_access::{Minter, Right};
use hushnet_ball::Ball;
pub use level::large_level;
pub(crate) use level::level;
pub use results::{Delivery, results_across_failover, results_across_kills};
pub use seats::finalist;
use serde_json::Value;
use tempfile::TempDir;
pub(crate) use upgrades::{LeagueServer, check_upgrade, first_win};
pub use upgrades::{upgrade_cluster, upgrade_stored};

use crate::{binary::Process, web::free_addresses};

/// A `serve` process with `ball`, tickets and the admin API. It hosts no match at first.
pub struct ShowServer {
    /// The join URL, of the area `main`.
    pub url: Url,
    /// The address of the admin API.
    pub admin_address: String,
    process: Option<Process>,
    arguments: String,
    data: TempDir,
}

impl ShowServer {
    /// Starts the server with a new key for tickets.
    pub fn start(arguments: &str) -> Result<Self> {
        let data = tempfile::tempdir()?;
        let folder = data.path().display();
        let keys = format!("{folder}/keys.json");
        Process::start(&format!("ticket keygen --key {folder}/signer --keys {keys}"))?.text()?;
        Self::start_in(data, &format!("--ticket-keys {keys} {arguments}"))
    }

    fn start_in(data: TempDir, arguments: &str) -> Result<Self> {
        let [admin] = free_addresses()?;
        let arguments = format!("--game ball --admin {admin} {arguments}");
        let (process, url) = Process::listen("serve", data.path(), &arguments)?;
        let (url, admin_address) = (url.parse()?, admin.to_string());
        Ok(Self { url, admin_address, process: Some(process), arguments, data })
    }

    /// Kills the server, and starts it again.
    pub fn restart(&mut self) -> Result<()> {
        self.process = None;
        self.process = Some(Process::listen("serve", self.data.path(), &self.arguments)?.0);
        Ok(())
    }

    /// A path in the server's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.data.path().join(name)
    }

    /// Runs `hushnet admin`.
    pub fn admin(&self, call: &str) -> Result<Value> {
        Process::start(&format!("admin --at {} --json {call}", self.admin_address))?.json()
    }

    /// Creates a match.
    pub fn create(&self, area: &str, setup: &Value) -> Result<()> {
        let file = self.path("setup.json");
        fs::write(&file, setup.to_string())?;
        self.admin(&format!("create {area} --setup @{}", file.display())).map(drop)
    }

    /// Signs tickets that the server accepts.
    pub fn minter(&self) -> Result<Minter> {
        Minter::new(&fs::read(self.path("signer"))?).map_err(anyhow::Error::msg)
    }

    /// A ticket for every area, with every right.
    pub fn ticket(&self, subject: &str, data: Option<Value>) -> Result<String> {
        let minter = data.into_iter().fold(self.minter()?, Minter::with_data);
        Ok(minter.mint(subject, &["*".to_owned()], &Right::ALL, Duration::from_secs(3600)))
    }

    /// A client of the area `main`, with such a ticket.
    pub fn peer(&self, subject: &str, data: Option<Value>) -> Result<PeerBuilder<Ball>> {
        Ok(Peer::builder(&self.url).ticket(self.ticket(subject, data)?.parse()?))
    }

    /// Starts `loadtest` on the area `main`, and returns once all its clients have joined.
    fn load(&self, arguments: &str) -> Result<Process> {
        let key = self.path("signer");
        let arguments = format!("--game ball --signing-key {} {arguments}", key.display());
        Process::load(&self.url.to_string(), &arguments)
    }
}
