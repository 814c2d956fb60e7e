//! One page in a headless browser, driven over WebDriver.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use fantoccini::{
    Client, Locator,
    actions::{InputSource, KeyAction, KeyActions, MOUSE_BUTTON_LEFT, PointerAction, TouchActions},
    key::Key,
};
use hushnet_runtime::runtime;
use serde_json::Value;

/// How long a page may take to meet a condition.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Collects in `uncaught` what a page throws. It must run before the page's own scripts.
pub(super) const ERROR_COLLECTOR: &str = "globalThis.uncaught = [];
    addEventListener('error', ({ error, message }) => uncaught.push(error?.stack ?? message));
    addEventListener('unhandledrejection', ({ reason }) => uncaught.push(String(reason)));";

/// A WebDriver session with one page. Dropping it closes its browser.
pub(super) struct Tab<'a> {
    session: Client,
    /// The driver must outlive its sessions.
    driver: std::marker::PhantomData<&'a ()>,
}

impl Tab<'_> {
    pub fn new(session: Client) -> Self {
        Self { session, driver: std::marker::PhantomData }
    }

    /// Opens a link, and returns how long the page took to show the game.
    pub fn open(&self, link: &str) -> Result<Duration> {
        let started = Instant::now();
        self.go_to(link)?;
        self.wait_for("document.body?.dataset.state == 'live'")?;
        Ok(started.elapsed())
    }

    pub fn go_to(&self, link: &str) -> Result<()> {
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
        let state = self.get("[document.body.innerText, frame?.stats, client?.traffic]")?;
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
