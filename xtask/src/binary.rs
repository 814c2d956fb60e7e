//! Builds and runs the release binary.

use std::{
    env, fs,
    io::Read,
    path::Path,
    process::{Child, Command, Stdio},
    sync::LazyLock,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// Whether the binary could be built. That is tried when it is first needed.
static BUILT: LazyLock<bool> = LazyLock::new(|| {
    let build = Command::new(env!("CARGO")).args(["build", "--release", "--quiet"]).status();
    build.is_ok_and(|status| status.success())
});

/// A `hushnet` process. Dropping it kills it.
pub struct Process(Child);

impl Process {
    pub fn start(arguments: &str) -> Result<Self> {
        ensure!(*BUILT, "the build failed");
        let binary =
            env::current_exe()?.with_file_name(format!("hushnet{}", env::consts::EXE_SUFFIX));
        let mut command = Command::new(binary);
        command.args(arguments.split_whitespace()).env("RUST_LOG", "hushnet=warn");
        Ok(Self(command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?))
    }

    /// Starts a server on a free port, and returns its URL.
    pub fn serve(data: &Path, arguments: &str) -> Result<(Self, String)> {
        let data_flag = format!("--data {}", data.display());
        let server = Self::start(&format!("serve --listen 127.0.0.1:0 {data_flag} {arguments}"))?;
        for _ in 0..1000 {
            if let Ok(url) = fs::read_to_string(data.join("url")) {
                return Ok((server, url.trim().to_owned()));
            }
            thread::sleep(Duration::from_millis(10));
        }
        bail!("the server wrote no URL")
    }

    /// Waits for a clean exit, and returns the output.
    pub fn text(mut self) -> Result<String> {
        let mut text = String::new();
        self.0.stdout.take().context("the output is piped")?.read_to_string(&mut text)?;
        let status = self.0.wait()?;
        ensure!(status.success(), "{status}: {text}");
        Ok(text)
    }

    pub fn json(self) -> Result<Value> {
        Ok(serde_json::from_str(&self.text()?)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// A figure of a report, by its path, such as `delay_ms/p99`.
pub fn figure(report: &Value, path: &str) -> Result<f64> {
    let value = report.pointer(&format!("/{path}")).and_then(Value::as_f64);
    value.with_context(|| format!("{path} is missing from {report}"))
}
