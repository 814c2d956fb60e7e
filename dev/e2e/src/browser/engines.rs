//! The page in Firefox and in WebKitGTK.

use std::{
    io::{self, BufRead, BufReader},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{PageServer, step_in, tab::Tab, verify_more, vote};
use crate::{binary::Process, kubernetes::until};

/// A proxy on a closed port, so that the browser reaches nothing but loopback.
const NO_PROXY: &str = "127.0.0.1:9";

/// Watches, verifies hashes, votes and plays, first on a link and then by segments.
fn use_page(name: &str, driver: &mut Command, capabilities: Value) -> Result<String> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    driver.arg(format!("--port={}", address.port())).stdout(Stdio::null()).stderr(Stdio::null());
    let (_driver, server) = (Process::of(driver)?, PageServer::start("--bots 2")?);
    until(name, || Ok(TcpStream::connect(address)?))?;
    let (tab, mut transports) =
        (Tab::connect(&format!("http://{address}"), capabilities)?, Vec::new());
    for option in ["", "transport=segments"] {
        tab.open(&format!("{}{option}", server.link))?;
        verify_more(&tab)?;
        transports
            .push(tab.get("client.traffic.transport")?.as_str().unwrap_or_default().to_owned());
        vote(&tab)?;
        step_in(&tab)?;
        verify_more(&tab)?;
        tab.screenshot(name)?;
        tab.release_all()?;
    }
    ensure!(transports[1] == "segments", "{transports:?}");
    Ok(format!(
        "watched by {}; each time it verified hashes, voted and played",
        transports.join(" and by ")
    ))
}

/// Needs `geckodriver` and `firefox`.
pub fn firefox() -> Result<String> {
    let proxy = json!({ "proxyType": "manual", "httpProxy": NO_PROXY, "sslProxy": NO_PROXY });
    let frame_rate = if cfg!(debug_assertions) { 15 } else { 60 };
    let options = json!({ "args": ["-headless"], "prefs": { "layout.frame_rate": frame_rate } });
    let mut driver = Command::new("geckodriver");
    use_page(
        "firefox",
        driver.arg("--websocket-port=0"),
        json!({ "proxy": proxy, "moz:firefoxOptions": options }),
    )
}

/// Needs `WebKitWebDriver`, and `Xvfb` because WebKitGTK has no headless mode.
pub fn webkit() -> Result<String> {
    let ((reader, writer), mut display) = (io::pipe()?, String::new());
    let arguments = "-displayfd 1 -nolisten tcp -noreset -screen 0 1100x800x24".split(' ');
    let _screen =
        Process::of(Command::new("Xvfb").args(arguments).stdout(writer).stderr(Stdio::null()))?;
    BufReader::new(reader).read_line(&mut display)?;
    let mut driver = Command::new("WebKitWebDriver");
    driver.env("DISPLAY", format!(":{}", display.trim()));
    let proxy = json!({ "proxyType": "manual", "httpProxy": NO_PROXY, "sslProxy": NO_PROXY, "noProxy": ["127.0.0.0/8"] });
    use_page("webkit", &mut driver, json!({ "proxy": proxy }))
}
