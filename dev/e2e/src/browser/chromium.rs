//! Starts headless Chromium through ChromeDriver. Nothing else in the scenarios is specific to it.

use std::{
    io::{self, BufRead, BufReader},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result};
use axum::http::Method;
use fantoccini::{ClientBuilder, wd::WebDriverCompatibleCommand};
use hushnet_runtime::runtime;
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use url::{ParseError, Url};

use super::tab::{ERROR_COLLECTOR, Tab};
use crate::binary::Process;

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

/// A running `chromedriver`, from the `PATH`.
pub(super) struct Chromium {
    url: String,
    /// Which names and addresses a page can reach. At first that is loopback alone.
    resolver_rules: String,
    _driver: Process,
}

impl Chromium {
    pub fn start() -> Result<Self> {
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
        let is_phone = width.min(height) < 500;
        let screen = json!({
            "width": width, "height": height, "pixelRatio": 1, "touch": is_phone, "mobile": is_phone
        });
        let options = json!({ "args": flags, "mobileEmulation": { "deviceMetrics": screen } });
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities([("goog:chromeOptions".to_owned(), options)].into_iter().collect());
        let session = runtime().block_on(builder.connect(&self.url))?;
        let tab = Tab::new(session.clone());
        runtime().block_on(session.issue_cmd(Preload(json!({ "source": ERROR_COLLECTOR }))))?;
        Ok(tab)
    }
}

fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout.trim_ascii() == b"0")
}

/// Runs a script at the start of every document. Classic WebDriver has no command for that, so this
/// uses ChromeDriver's extension.
#[derive(Debug)]
struct Preload(Value);

impl WebDriverCompatibleCommand for Preload {
    fn endpoint(&self, base: &Url, session: Option<&str>) -> Result<Url, ParseError> {
        base.join(&format!("session/{}/goog/cdp/execute", session.unwrap_or_default()))
    }

    fn method_and_body(&self, _: &Url) -> (Method, Option<String>) {
        let body = json!({ "cmd": "Page.addScriptToEvaluateOnNewDocument", "params": self.0 });
        (Method::POST, Some(body.to_string()))
    }
}
