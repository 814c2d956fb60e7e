//! Tests the page in real browsers. Each scenario returns its figures.

mod bevy;
mod chromium;
mod embedding;
mod engines;
#[path = "../../../../web/examples/plain/facts.rs"]
mod facts;
mod layouts;
mod links;
mod playing;
mod proxied;
mod rewinding;
mod shows;
mod site;
mod situations;
mod tab;
mod viewers;
mod watching;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
pub use bevy::comets;
pub use embedding::embedding;
pub use engines::{firefox, webkit};
use fantoccini::key::Key;
pub use layouts::layouts;
pub use links::{lossy, no_udp, restart, town};
pub use playing::play;
pub(crate) use proxied::behind;
pub use proxied::segments;
pub use rewinding::{goal, rewind};
pub use shows::{ball, upgrade};
pub use situations::situations;
use tempfile::TempDir;
pub use viewers::viewer;
pub use watching::{fixed_facts, hidden, watch};
use xtask::Toolchain;

use crate::binary::Process;

/// How long a scenario runs, and whether its deadlines are enforced.
#[derive(Clone, Copy)]
pub struct Size {
    length: Duration,
    timed: bool,
}

impl Size {
    /// A run whose deadlines are enforced.
    pub fn timed(seconds: u64) -> Self {
        Self { length: Duration::from_secs(seconds), timed: true }
    }

    /// A run with no deadlines, for a machine that may be busy.
    pub fn untimed(seconds: u64) -> Self {
        Self { timed: false, ..Self::timed(seconds) }
    }

    fn within(self, what: &str, took: Duration, seconds: u64) -> Result<String> {
        let words = format!("{what} after {} ms", took.as_millis());
        ensure!(!self.timed || took.as_secs() < seconds, "{words}");
        Ok(words)
    }

    /// The link option that forces WebTransport in an untimed run. On a busy machine the WebSocket
    /// could otherwise connect first.
    fn transport_option(self) -> &'static str {
        if self.timed { "" } else { "&transport=webtransport" }
    }
}

/// What `--page` can be given.
pub(crate) struct Pages {
    /// The folder of the arcade and the plaza.
    pub stock: PathBuf,
    ball: PathBuf,
    /// A wasm module that has no scripts of its own.
    plain: PathBuf,
    /// The modules of `league/1` and `league/2`.
    leagues: [PathBuf; 2],
}

/// Builds the pages, once.
pub(crate) fn pages() -> Result<&'static Pages> {
    static BUILT: OnceLock<Result<Pages>> = OnceLock::new();
    let build = || {
        let toolchain = Toolchain::find()?;
        let modules = toolchain.build(&["--package", "hushnet-web", "--examples"])?;
        let [plain, leagues @ ..] = ["plain", "league-1", "plain"]
            .map(|name| modules.join(format!("examples/{name}.wasm")));
        Ok(Pages {
            stock: toolchain.build_page()?,
            ball: toolchain.build_ball_page()?,
            plain,
            leagues,
        })
    };
    BUILT.get_or_init(build).as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// The link to the page of the server whose data folder is `data`. Options can be appended to it.
fn link_of(data: &Path) -> Result<String> {
    Ok(format!("http://{}/#", fs::read_to_string(data.join("http"))?.trim()))
}

/// A `serve` process that also serves a page.
struct PageServer {
    server: Process,
    url: String,
    link: String,
    data: TempDir,
}

impl PageServer {
    fn start(arguments: &str) -> Result<Self> {
        Self::with_page(&pages()?.stock, arguments)
    }

    fn with_page(page: &Path, arguments: &str) -> Result<Self> {
        let (data, [http]) = (tempfile::tempdir()?, crate::web::free_addresses()?);
        let arguments = format!("--http {http} --page {} {arguments}", page.display());
        let (server, url) = Process::listen("serve", data.path(), &arguments)?;
        Ok(Self { server, url, link: link_of(data.path())?, data })
    }
}

/// A JavaScript expression that finds the runner with this name.
fn runner(name: &str) -> String {
    format!("frame.view.runners.find((it) => it.name == '{name}')")
}

/// Holds a key until the page plays and its runner has moved.
fn step_in(tab: &tab::Tab<'_>) -> Result<()> {
    tab.key(Key::Right, true)?;
    tab.wait_for("frame.status == 'playing' && frame.view.runners.some((it) => it.id == frame.me && it.pose == 'run')").map(drop)
}

fn verify_more(tab: &tab::Tab<'_>) -> Result<()> {
    let verified = tab.number("frame.stats.checkpointsVerified")?;
    tab.wait_for(&format!("frame.stats.checkpointsVerified > {verified} + 2"))?;
    tab.check("frame.stats.hashMismatches == 0")
}

/// A poll may close just as a vote is cast, so this keeps voting until the vote shows.
fn vote(tab: &tab::Tab<'_>) -> Result<()> {
    tab.wait_for("($('.choice')?.click(), $('.choice')?.ariaPressed == 'true' && $('.choice b').innerText != '0')").map(drop)
}
