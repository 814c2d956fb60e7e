//! Starts headless Chromium through ChromeDriver.

use std::{
    io::{self, BufRead, BufReader},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result};
use serde_json::json;

use super::tab::Tab;
use crate::binary::Process;

const MONITOR: &str = include_str!("monitor.js");
/// The milliseconds added between frames. Drawing in software at the full rate would take most of the
/// time of the untimed tests.
const FRAME_PAUSE: u32 = if cfg!(debug_assertions) { 50 } else { 0 };

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--ignore-certificate-errors",
];

const START_ATTEMPTS: usize = 20;

/// A running `chromedriver`, from the `PATH`.
pub(super) struct Chromium {
    url: String,
    /// Which names and addresses a page can reach. At first that is loopback alone.
    resolver_rules: String,
    _driver: Process,
}

impl Chromium {
    pub fn start() -> Result<Self> {
        // The driver picks a port that is free on IPv6, and exits if it is taken on IPv4.
        (1..START_ATTEMPTS)
            .fold(Self::try_start(), |started, _| started.or_else(|_| Self::try_start()))
    }

    fn try_start() -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        let driver = Process::of(
            Command::new("chromedriver").arg("--port=0").stdout(writer).stderr(Stdio::null()),
        )?;
        let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
        let port = lines.find_map(|line| {
            Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
        });
        // The driver would block, or die, if nobody read the rest of its output.
        thread::spawn(move || lines.count());
        let port = port.context("chromedriver did not start")?;
        let resolver_rules = "MAP * ~NOTFOUND, EXCLUDE 127.0.0.*".to_owned();
        Ok(Self { url: format!("http://127.0.0.1:{port}"), resolver_rules, _driver: driver })
    }

    /// Lets pages reach only what these rules of Chromium's resolver map, and not even loopback.
    pub fn reaching_only(self, rules: String) -> Self {
        Self { resolver_rules: format!("{rules}, MAP * ~NOTFOUND"), ..self }
    }

    /// Opens an empty page in its own browser. A small window emulates a phone with a touch screen.
    pub fn window(&self, width: u32, height: u32) -> Result<Tab<'_>> {
        let (mut flags, rules) =
            (FLAGS.to_vec(), format!("--host-resolver-rules={}", self.resolver_rules));
        flags.push(&rules);
        // Chromium's sandbox does not run as root.
        flags.extend(is_root().then_some("--no-sandbox"));
        let tab = Tab::connect(&self.url, json!({ "goog:chromeOptions": { "args": flags } }))?;
        let source = format!("const FRAME_PAUSE = {FRAME_PAUSE};\n{MONITOR}");
        tab.devtools("Page.addScriptToEvaluateOnNewDocument", json!({ "source": source }))?;
        tab.resize(width, height).map(|()| tab)
    }
}

fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout.trim_ascii() == b"0")
}
