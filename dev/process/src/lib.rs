//! Builds and runs the release binary, and records what is measured.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod figures;

use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use anyhow::{Context, Result, ensure};
pub use figures::{FiguresPage, machine, with_commas};
use serde_json::Value;

/// The path of the binary, or `None` if the build has failed.
static BINARY: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Runs this binary from now on, instead of building the release one.
pub fn use_binary(path: &str) {
    BINARY.get_or_init(|| Some(path.into()));
}

fn build() -> Option<PathBuf> {
    let mut cargo = xtask::cargo_at(env!("CARGO"));
    // With both packages, the dependencies get the same features as they have in `accept`, and so
    // they are not compiled a second time.
    cargo.args(["build", "--release", "--quiet", "--bin", "hushnet", "--bin", "league"]);
    cargo.args(["--package", "hushnet-stock", "--package", "hushnet-e2e"]);
    let status = cargo.status().ok()?;
    let name = format!("hushnet{}", env::consts::EXE_SUFFIX);
    Some(env::current_exe().ok()?.with_file_name(name)).filter(|_| status.success())
}

/// The binary that processes run. The first call builds it, unless [`use_binary`] has set one.
pub fn binary() -> Result<&'static Path> {
    BINARY.get_or_init(build).as_deref().context("the build failed")
}

/// Another program of the tests, which is built beside that binary.
pub fn program(name: &str) -> Result<PathBuf> {
    Ok(binary()?.with_file_name(format!("{name}{}", env::consts::EXE_SUFFIX)))
}

/// Adds arguments that are separated by spaces. A word like `OTEL_X=y` sets a variable instead.
pub fn add_words(command: &mut Command, words: &str) {
    for word in words.split_whitespace() {
        match word.split_once('=').filter(|_| word.starts_with(|c: char| c.is_ascii_uppercase())) {
            Some((name, value)) => command.env(name, value),
            None => command.arg(word),
        };
    }
}

/// Finds free addresses, for programs that do not report which port they have picked.
pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    // Other tests keep taking ports on 127.0.0.1, so use another address to avoid a race.
    let sockets =
        (0..N).map(|_| TcpListener::bind("127.0.0.2:0")).collect::<Result<Vec<_>, _>>()?;
    let addresses = sockets.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| addresses[index]))
}

/// A process of `hushnet` or of another tool. Dropping it kills the process, as `kill -9` does.
pub struct Process(Child);

impl Process {
    /// Starts `hushnet` with arguments that are separated by spaces.
    pub fn start(arguments: &str) -> Result<Self> {
        Self::spawn(None, arguments, Stdio::inherit())
    }

    /// Starts any command.
    pub fn of(command: &mut Command) -> Result<Self> {
        let name = command.get_program().display().to_string();
        command.stdin(Stdio::null()).spawn().map(Self).with_context(|| format!("cannot run {name}"))
    }

    /// Sends the process a signal, such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) -> Result<()> {
        let status =
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())]).status()?;
        ensure!(status.success(), "no {name} could be sent");
        Ok(())
    }

    /// Whether the process has exited successfully, or `None` if it is still running.
    pub fn outcome(&mut self) -> Result<Option<bool>> {
        Ok(self.0.try_wait()?.map(|status| status.success()))
    }

    /// Starts another program, from the `PATH`.
    pub fn tool(program: &str, arguments: &str) -> Result<Self> {
        let mut command = Command::new(program);
        add_words(command.stdout(Stdio::piped()).stderr(Stdio::null()), arguments);
        Self::of(&mut command)
    }

    /// Starts `hushnet`, in a network namespace if one is given. Waits for its first line on
    /// standard error, and also returns that line's last word.
    pub fn announce(namespace: Option<&str>, arguments: &str) -> Result<(Self, String)> {
        let (mut process, mut line) =
            (Self::spawn(namespace, arguments, Stdio::piped())?, String::new());
        BufReader::new(process.0.stderr.as_mut().context("errors are piped")?)
            .read_line(&mut line)?;
        ensure!(!line.is_empty() && !line.starts_with("error"), "{arguments}: {line}");
        Ok((process, line.split_whitespace().last().unwrap_or_default().to_owned()))
    }

    fn spawn(namespace: Option<&str>, arguments: &str, errors: Stdio) -> Result<Self> {
        let binary = binary()?;
        let mut command = Command::new(if namespace.is_some() { Path::new("ip") } else { binary });
        if let Some(namespace) = namespace {
            command.args(["netns", "exec", namespace]).arg(binary);
        }
        add_words(command.env("RUST_LOG", "hushnet=error"), arguments);
        Ok(Self(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors).spawn()?))
    }

    /// Starts a command that listens, on a free port, and returns its URL.
    pub fn listen(command: &str, data: &Path, arguments: &str) -> Result<(Self, String)> {
        let call = format!("{command} --listen 127.0.0.1:0 --data {} {arguments}", data.display());
        Self::serve(None, &call)
    }

    /// Starts a server, in a network namespace if one is given, and returns its URL.
    pub fn serve(namespace: Option<&str>, command: &str) -> Result<(Self, String)> {
        let (mut server, mut url) =
            (Self::spawn(namespace, command, Stdio::inherit())?, String::new());
        BufReader::new(server.0.stdout.as_mut().context("the output is piped")?)
            .read_line(&mut url)?;
        ensure!(!url.is_empty(), "{command} printed no URL");
        Ok((server, url.trim().to_owned()))
    }

    /// Starts `loadtest`, and returns once all its clients have joined.
    pub fn load(url: &str, arguments: &str) -> Result<Self> {
        let (mut tester, mut line) = (
            Self::spawn(None, &format!("loadtest {url} --json {arguments}"), Stdio::piped())?,
            String::new(),
        );
        BufReader::new(tester.0.stderr.as_mut().context("errors are piped")?)
            .read_line(&mut line)?;
        ensure!(line.contains("holding"), "the load test did not hold: {line}");
        Ok(tester)
    }

    /// The process's CPU time in seconds, and its resident memory in KiB. This needs Linux.
    pub fn usage(&self) -> Result<(f64, f64)> {
        let read = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", self.0.id()));
        let number = |text: &str, at: usize| text.split_whitespace().nth(at)?.parse::<f64>().ok();
        let (stat, status) = (read("stat")?, read("status")?);
        let ticks = number(&stat, 13).zip(number(&stat, 14)).map(|(user, system)| user + system);
        let resident = status.lines().find_map(|line| number(line.strip_prefix("VmRSS:")?, 0));
        ticks.map(|ticks| ticks / 100.0).zip(resident).context("/proc has another format")
    }

    /// Waits for the process's JSON output, and ignores its exit status.
    pub fn json_anyway(mut self) -> Result<Value> {
        Ok(serde_json::from_reader(self.0.stdout.take().context("the output is piped")?)?)
    }

    /// Waits for a clean exit, and returns the output.
    pub fn text(mut self) -> Result<String> {
        let mut text = String::new();
        self.0.stdout.take().context("the output is piped")?.read_to_string(&mut text)?;
        let status = self.0.wait()?;
        ensure!(status.success(), "{status}: {text}");
        Ok(text)
    }

    /// Waits for a clean exit, and returns the JSON.
    pub fn json(self) -> Result<Value> {
        Ok(serde_json::from_str(&self.text()?)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// Looks up a number in a JSON report by its path, such as `delay_ms/p99`.
pub fn figure(report: &Value, path: &str) -> Result<f64> {
    let value = report.pointer(&format!("/{path}")).and_then(Value::as_f64);
    value.with_context(|| format!("{path} is missing from {report}"))
}
