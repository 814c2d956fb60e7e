//! One page in a headless browser, driven over WebDriver.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use axum::http::Method;
use fantoccini::{
    Client, ClientBuilder, Locator,
    actions::{InputSource, KeyAction, KeyActions, MOUSE_BUTTON_LEFT, PointerAction, TouchActions},
    key::Key,
    wd::WebDriverCompatibleCommand,
};
use hushnet_runtime::runtime;
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use url::{ParseError, Url};

/// How long a page may take to meet a condition.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A WebDriver session with one page. Dropping it closes its browser.
pub(super) struct Tab<'a> {
    session: Client,
    /// The driver must outlive its sessions.
    driver: std::marker::PhantomData<&'a ()>,
}

impl Tab<'_> {
    /// Starts a browser through the driver at this URL.
    pub fn connect(driver: &str, capabilities: Value) -> Result<Self> {
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(serde_json::from_value(capabilities)?);
        let session = runtime().block_on(builder.connect(driver))?;
        Ok(Self { session, driver: std::marker::PhantomData })
    }

    /// Sends a command of Chromium's DevTools protocol.
    pub fn devtools(&self, command: &str, params: Value) -> Result<()> {
        let command = DevTools(json!({ "cmd": command, "params": params }));
        Ok(runtime().block_on(self.session.issue_cmd(command)).map(drop)?)
    }

    /// Sets the size of Chromium's page. A small one emulates a phone with a touch screen.
    pub fn resize(&self, width: u32, height: u32) -> Result<()> {
        let is_phone = width.min(height) < 500;
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone });
        self.devtools("Emulation.setDeviceMetricsOverride", screen)?;
        self.devtools("Emulation.setTouchEmulationEnabled", json!({ "enabled": is_phone }))
    }

    /// Saves a screenshot as `screenshots/NAME.png` in the target folder.
    pub fn screenshot(&self, name: &str) -> Result<()> {
        let folder = xtask::target().join("screenshots");
        fs::create_dir_all(&folder)?;
        let image = runtime().block_on(self.session.screenshot())?;
        Ok(fs::write(folder.join(format!("{name}.png")), image)?)
    }

    /// Makes the page's first frame the subject of further calls.
    pub fn enter_frame(&self) -> Result<()> {
        Ok(runtime().block_on(self.session.enter_frame(0))?)
    }

    pub fn reload(&self) -> Result<()> {
        Ok(runtime().block_on(self.session.refresh())?)
    }

    /// Runs a script, such as a library.
    pub fn run(&self, script: &str) -> Result<()> {
        Ok(runtime().block_on(self.session.execute(script, Vec::new())).map(drop)?)
    }

    /// Opens a link, and returns how long the page took to show the game.
    pub fn open(&self, link: &str) -> Result<Duration> {
        let started = Instant::now();
        self.go_to(link)?;
        self.wait_for("document.body?.dataset.state == 'live'")?;
        Ok(started.elapsed())
    }

    pub fn go_to(&self, link: &str) -> Result<()> {
        // A link that differs only in its fragment would not load a new page before this returns.
        runtime().block_on(self.session.goto("about:blank"))?;
        Ok(runtime().block_on(self.session.goto(link))?)
    }

    /// Evaluates a JavaScript expression, in which `frame` and `client` are the page's, and `$`
    /// finds an element. It fails if the page has thrown anything so far.
    pub fn get(&self, code: &str) -> Result<Value> {
        let script = format!(
            "const {{ frame, client }} = globalThis.hushnet ?? {{}};
             const $ = (selector) => document.querySelector(selector);
             return (async () => [await ({code}), globalThis.uncaught ?? []])();"
        );
        let reply = runtime().block_on(self.session.execute(&script, Vec::new()));
        let (value, uncaught): (Value, Vec<Value>) =
            serde_json::from_value(reply.with_context(|| code.to_owned())?)?;
        ensure!(uncaught.is_empty(), "the page has thrown {uncaught:?}");
        Ok(value)
    }

    pub fn number(&self, code: &str) -> Result<f64> {
        self.get(code)?.as_f64().with_context(|| format!("{code} is not a number"))
    }

    /// Fails unless the expression is true now.
    pub fn check(&self, code: &str) -> Result<()> {
        if self.get(&format!("Boolean({code})"))? == true { Ok(()) } else { self.fail(code) }
    }

    /// Waits for the expression to become true, and returns how long that took.
    pub fn wait_for(&self, code: &str) -> Result<Duration> {
        let started = Instant::now();
        while self.get(&format!("Boolean({code})"))? != true {
            if started.elapsed() > TIMEOUT {
                return self.fail(code);
            }
            thread::sleep(Duration::from_millis(25));
        }
        Ok(started.elapsed())
    }

    fn fail<T>(&self, code: &str) -> Result<T> {
        let state = self.get("[document.body.innerText, [...globalThis.said ?? []].slice(-8), frame?.situation, frame?.stats, client?.traffic]")?;
        bail!("{code} is false in {state}")
    }

    /// Presses a key, or releases it.
    pub fn key(&self, key: Key, down: bool) -> Result<()> {
        let value = key.into();
        let action = if down { KeyAction::Down { value } } else { KeyAction::Up { value } };
        Ok(runtime().block_on(
            self.session.perform_actions(KeyActions::new("keyboard".into()).then(action)),
        )?)
    }

    /// Presses and releases a key for each character.
    pub fn type_text(&self, text: &str) -> Result<()> {
        let press = |keys: KeyActions, value| {
            keys.then(KeyAction::Down { value }).then(KeyAction::Up { value })
        };
        let keys = text.chars().fold(KeyActions::new("keyboard".into()), press);
        Ok(runtime().block_on(self.session.perform_actions(keys))?)
    }

    /// Puts a finger on an element, and keeps it there.
    pub fn touch(&self, selector: &str) -> Result<()> {
        self.get(&format!("$(`{selector}`).scrollIntoView()"))?;
        let element = runtime().block_on(self.session.find(Locator::Css(selector)))?;
        let finger = TouchActions::new("finger".into())
            .then(PointerAction::MoveToElement { element, duration: None, x: 0.0, y: 0.0 })
            .then(PointerAction::Down { button: MOUSE_BUTTON_LEFT });
        Ok(runtime().block_on(self.session.perform_actions(finger))?)
    }

    /// Lifts the finger, and releases all keys.
    pub fn release_all(&self) -> Result<()> {
        Ok(runtime().block_on(self.session.release_actions())?)
    }

    /// Minimises the window, or restores it.
    pub fn hide(&self, hidden: bool) -> Result<()> {
        if hidden {
            runtime().block_on(self.session.minimize_window())?;
        } else {
            // WebDriver restores a window before it moves it.
            runtime().block_on(self.session.set_window_position(0, 0))?;
        }
        self.wait_for(&format!("document.hidden == {hidden}")).map(drop)
    }
}

impl Drop for Tab<'_> {
    fn drop(&mut self) {
        drop(runtime().block_on(self.session.clone().close()));
    }
}

/// Classic WebDriver has no such commands, so this uses ChromeDriver's extension.
#[derive(Debug)]
struct DevTools(Value);

impl WebDriverCompatibleCommand for DevTools {
    fn endpoint(&self, base: &Url, session: Option<&str>) -> Result<Url, ParseError> {
        base.join(&format!("session/{}/goog/cdp/execute", session.unwrap_or_default()))
    }

    fn method_and_body(&self, _: &Url) -> (Method, Option<String>) {
        (Method::POST, Some(self.0.to_string()))
    }
}
