//! Runs the example backend of `games/ball/backend`.

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    binary::{Process, add_words},
    web::free_addresses,
};

pub(super) struct Backend {
    /// The arguments and variables that say where the admin API is.
    pub admin: String,
    webhook: SocketAddr,
    folder: TempDir,
}

impl Backend {
    /// Has the backend create its database and its keys.
    pub fn init() -> Result<Self> {
        let ([webhook], folder) = (free_addresses()?, tempfile::tempdir()?);
        let backend = Self { admin: String::new(), webhook, folder };
        backend.start("init")?.text().map(|_| backend)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The variables that make a server post its reports to this backend.
    pub fn webhook_variables(&self) -> Result<String> {
        let secret = fs::read_to_string(self.path("webhook-secret"))?;
        Ok(format!("HUSHNET_WEBHOOK=http://{}/ HUSHNET_WEBHOOK_SECRET={secret}", self.webhook))
    }

    pub fn start(&self, call: &str) -> Result<Process> {
        let mut command = Command::new("python3");
        command.arg("-B").arg(xtask::root().join("games/ball/backend/backend.py"));
        command.arg("--folder").arg(self.folder.path()).env("no_proxy", "*");
        add_words(command.env("grpc_proxy", ""), &format!("{} {call}", self.admin));
        Process::of(command.stdout(Stdio::piped()))
    }

    pub fn start_webhook(&self) -> Result<Process> {
        self.start(&format!("webhook --host {} --port {}", self.webhook.ip(), self.webhook.port()))
    }

    /// The status that the backend answers to a report whose signature is wrong.
    pub fn post_forgery(&self) -> Result<u16> {
        let body = r#"{"id":"x","area":"x","report":{"type":"prize","place":1,"player":"x"}}"#;
        let request = crate::web::client()?
            .post(format!("http://{}/", self.webhook))
            .header("webhook-id", "x")
            .header("webhook-timestamp", std::time::UNIX_EPOCH.elapsed()?.as_secs())
            .header("webhook-signature", format!("v1,{}=", "A".repeat(43)));
        Ok(request.body(body).send()?.status().as_u16())
    }

    pub fn outcomes(&self) -> Result<Value> {
        self.start("outcomes")?.json()
    }
}
