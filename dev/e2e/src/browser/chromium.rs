//! Headless Chromium, driven over its debugging pipe.

use std::{
    cell::{Cell, RefCell},
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(120);
/// No name resolves, so nothing but loopback can be reached.
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*",
    "--remote-debugging-pipe",
];
/// Chromium wants its pipe on 3 and 4, and its sandbox does not run as root.
const LAUNCH: &str = r#"[ "$(id -u)" = 0 ] && set -- --no-sandbox "$@"
exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;

pub(super) struct Chromium {
    process: RefCell<Child>,
    replies: RefCell<BufReader<ChildStdout>>,
    calls: Cell<u64>,
    /// What its pages have thrown.
    thrown: RefCell<Vec<Value>>,
    _profile: TempDir,
}

pub(super) struct Tab<'a> {
    browser: &'a Chromium,
    target: Value,
    session: Value,
}

impl Chromium {
    pub fn start() -> Result<Self> {
        let (profile, mut shell) = (tempfile::tempdir()?, Command::new("sh"));
        shell
            .args(["-c", LAUNCH, "sh"])
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()));
        let mut process = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(process.stdout.take().context("the output is piped")?).into();
        Ok(Self {
            process: process.into(),
            replies,
            calls: Cell::new(0),
            thrown: RefCell::default(),
            _profile: profile,
        })
    }

    fn call(&self, session: Option<&Value>, method: &str, params: Value) -> Result<Value> {
        let id = self.calls.replace(self.calls.get() + 1);
        let mut call = json!({ "id": id, "method": method, "params": params });
        session.into_iter().for_each(|session| call["sessionId"] = session.clone());
        let mut process = self.process.borrow_mut();
        let pipe = process.stdin.as_mut().context("the input is piped")?;
        pipe.write_all(format!("{call}\0").as_bytes()).context("chromium does not run")?;
        loop {
            let mut message = Vec::new();
            self.replies.borrow_mut().read_until(0, &mut message)?;
            ensure!(message.pop().is_some(), "chromium does not run");
            let mut message: Value = serde_json::from_slice(&message)?;
            if message["method"] == "Runtime.exceptionThrown" {
                self.thrown.borrow_mut().push(message["params"].take());
            } else if message["id"] == id {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
        }
    }

    /// An empty tab, in a window of its own. A narrow one is a phone's, with a touch screen.
    pub fn window(&self, width: u32, height: u32) -> Result<Tab<'_>> {
        let wish = json!({ "url": "about:blank", "newWindow": true });
        let target = self.call(None, "Target.createTarget", wish)?["targetId"].take();
        let wish = json!({ "targetId": target, "flatten": true });
        let session = self.call(None, "Target.attachToTarget", wish)?["sessionId"].take();
        let (tab, mobile) = (Tab { browser: self, target, session }, width.min(height) < 500);
        let size =
            json!({ "width": width, "height": height, "mobile": mobile, "deviceScaleFactor": 1 });
        tab.call("Emulation.setDeviceMetricsOverride", size)?;
        tab.call("Emulation.setTouchEmulationEnabled", json!({ "enabled": mobile }))?;
        tab.call("Runtime.enable", json!({}))?;
        Ok(tab)
    }
}

impl Drop for Chromium {
    /// It ends its own processes once its pipe is closed.
    fn drop(&mut self) {
        let (process, started) = (self.process.get_mut(), Instant::now());
        process.stdin = None;
        while matches!(process.try_wait(), Ok(None)) && started.elapsed() < Duration::from_secs(10)
        {
            thread::sleep(Duration::from_millis(20));
        }
        drop((process.kill(), process.wait()));
    }
}

impl Tab<'_> {
    fn call(&self, method: &str, params: Value) -> Result<Value> {
        self.browser.call(Some(&self.session), method, params)
    }

    /// Opens a link, and returns how long it has taken to draw the game.
    pub fn open(&self, link: &str) -> Result<Duration> {
        let started = Instant::now();
        self.go_to(link)?;
        self.wait_for("document.body?.dataset.state == 'live'")?;
        Ok(started.elapsed())
    }

    pub fn go_to(&self, link: &str) -> Result<()> {
        self.call("Page.navigate", json!({ "url": link })).map(drop)
    }

    /// Evaluates JavaScript, in which `frame` and `client` are the page's, and `$` finds an element.
    pub fn get(&self, code: &str) -> Result<Value> {
        let code = format!(
            "(async () => {{ const {{ frame, client }} = globalThis.hushnet ?? {{}}, \
             $ = (it) => document.querySelector(it); return ({code}); }})()"
        );
        let wish = json!({ "expression": code, "returnByValue": true, "awaitPromise": true });
        let mut reply = self.call("Runtime.evaluate", wish)?;
        ensure!(reply["exceptionDetails"].is_null(), "{code}: {}", reply["result"]);
        let thrown = self.browser.thrown.borrow();
        ensure!(thrown.is_empty(), "a page has thrown {thrown:?}");
        Ok(reply["result"]["value"].take())
    }

    pub fn number(&self, code: &str) -> Result<f64> {
        self.get(code)?.as_f64().with_context(|| format!("{code} is no number"))
    }

    /// Fails unless this is true now.
    pub fn check(&self, code: &str) -> Result<()> {
        if self.get(&format!("Boolean({code})"))? == true { Ok(()) } else { self.fail(code) }
    }

    /// Returns how long it has taken for this to be true.
    pub fn wait_for(&self, code: &str) -> Result<Duration> {
        let started = Instant::now();
        while self.get(&format!("Boolean({code})"))? != true {
            if started.elapsed() > PATIENCE {
                return self.fail(code);
            }
            thread::sleep(Duration::from_millis(25));
        }
        Ok(started.elapsed())
    }

    fn fail<T>(&self, code: &str) -> Result<T> {
        bail!(
            "{code} is false in {}",
            self.get("[document.body.innerText, frame?.stats, client?.traffic]")?
        )
    }

    /// Presses a key, or lets go of it.
    pub fn key(&self, key: &str, down: bool) -> Result<()> {
        let kind = if down { "keyDown" } else { "keyUp" };
        self.call("Input.dispatchKeyEvent", json!({ "type": kind, "key": key, "code": key }))
            .map(drop)
    }

    /// Puts a finger on an element, or lifts it.
    pub fn touch(&self, selector: Option<&str>) -> Result<()> {
        let middle = |it| {
            self.get(&format!(
                "[$(`{it}`)].map((it) => (it.scrollIntoView(), it.getBoundingClientRect()))\
                 .map((it) => ({{ x: it.x + it.width / 2, y: it.y + it.height / 2 }}))"
            ))
        };
        let (kind, points) = match selector {
            Some(selector) => ("touchStart", middle(selector)?),
            None => ("touchEnd", json!([])),
        };
        self.call("Input.dispatchTouchEvent", json!({ "type": kind, "touchPoints": points }))
            .map(drop)
    }

    /// Minimises its window, or brings that back.
    pub fn hide(&self, hidden: bool) -> Result<()> {
        let window = self.browser.call(
            None,
            "Browser.getWindowForTarget",
            json!({ "targetId": self.target }),
        )?;
        let bounds = json!({ "windowState": if hidden { "minimized" } else { "normal" } });
        let wish = json!({ "windowId": window["windowId"], "bounds": bounds });
        self.browser.call(None, "Browser.setWindowBounds", wish)?;
        self.wait_for(&format!("document.hidden == {hidden}")).map(drop)
    }
}
