//! `demo`: a whole event in one process, over real QUIC.

use std::{
    thread,
    time::{Duration, Instant},
};

use hushnet_admin::{Pages, routes};
use hushnet_area::{AreaServer, ServerSettings};
use hushnet_gateway::{EventInfo, Gateway};
use hushnet_host::game::hosted;
use hushnet_loadtest::{Figures, LoadSettings, LoadTest};
use hushnet_peer::Peer;
use hushnet_sim::Tools;
use serde::Serialize;

use crate::{
    args::Demo,
    browsers::{link_to, load_page},
    keyboard::Keyboard,
    loadtest::is_done,
    process::{Failure, Outcome, has_terminal, interrupt, print_report, say},
    screen::{Panel, Screen},
};

const FRAME: Duration = Duration::from_millis(33);
const FIGURES_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    audience: Figures,
    input_changes: u64,
    input_changes_fed: u64,
    /// UDP payload bytes per watcher and second, measured since all watchers joined.
    bytes_per_watcher_second: u64,
}

struct RunningDemo<G: Tools> {
    load_settings: LoadSettings,
    test: LoadTest<G>,
    server: AreaServer,
    page: Option<ServedPage>,
    /// Set once all watchers have joined.
    baseline: Option<Baseline>,
}

struct ServedPage {
    link: String,
    /// Returns whether anybody has opened the page.
    visited: Box<dyn Fn() -> bool>,
}

/// The point from which the watchers' byte rate is measured.
#[derive(Clone, Copy)]
struct Baseline {
    at: Instant,
    watcher_bytes: u64,
}

pub(crate) fn run<G: Tools>(args: &Demo) -> Outcome {
    let interrupted = interrupt()?;
    let mut demo = RunningDemo::<G>::start(args)?;
    let link = demo.page.as_ref().map_or_else(String::new, |page| page.link.clone());
    if !link.is_empty() && !args.json {
        say(format_args!("Watch and play at {link}"));
    }
    let mut screen = (!args.json && has_terminal()).then(Screen::open).transpose()?;
    let mut keyboard = Keyboard::new(false);
    let mut viewer = None;
    let started = Instant::now();
    let length = Duration::from_secs(args.seconds);
    let mut report = demo.report()?;
    let mut reported_at = started;
    let mut complete = false;
    while !interrupted.is_cancelled() && !complete {
        thread::sleep(FRAME);
        let held = demo.step()?;
        if reported_at.elapsed() >= FIGURES_INTERVAL {
            report = demo.report()?;
            reported_at += FIGURES_INTERVAL;
            if screen.is_none() && !args.json {
                say(format_args!("{:>4} s  {}", started.elapsed().as_secs(), report.line()));
            }
        }
        complete = is_done(&mut demo.test, &demo.load_settings, held, length)?;
        let Some(screen) = &mut screen else { continue };
        if args.watchers == 0 && viewer.is_none() {
            viewer = Some(Peer::connect(demo.server.node().url())?);
        }
        if let Some(peer) = demo.test.viewer().or(viewer.as_mut()) {
            let footer =
                format!("{} s left   q quit   {link}", length.saturating_sub(held).as_secs());
            screen.draw((&peer.frame(|_, _| None)?, &[]), None, &report.panel(), &footer)?;
        }
        if keyboard.read()?.quit {
            break;
        }
    }
    drop(screen);
    let report = demo.report()?;
    demo.server.shutdown()?;
    print_report(&report, args.json);
    Failure::of_checks(&demo.load_settings.failures(&report.audience, complete))
}

impl<G: Tools> RunningDemo<G> {
    fn start(args: &Demo) -> Outcome<Self> {
        let (players, watchers) = (args.players.into(), args.watchers.into());
        let area = hushnet_tools::first_area::<G>();
        let mut settings = ServerSettings::new(hosted::<G>());
        settings.area.seats = settings.area.seats.max(players);
        settings.kept_awake.push(area);
        settings.setup = args.setup.clone().unwrap_or_else(G::example_setup);
        settings.recording.clone_from(&args.record);
        // Fail if the file exists. A server would pick another name, but a demo has no log in which
        // to say so.
        args.record.as_deref().map(hushnet_store::Recorder::create).transpose()?;
        let server = AreaServer::start(settings)?;
        let page = load_page(args.page.as_deref())?.map(|page| {
            let node = server.node();
            let event_info = EventInfo { game: G::ID, advertised: false, others: None };
            let gateway = Gateway::open(node, event_info, Some(page), &Default::default());
            // A demo's browsers use only the page's own port.
            let address = gateway.serve(args.http, routes(node, Pages::Public));
            address.map(|address| ServedPage {
                link: link_to(address),
                visited: Box::new(gateway.visited()),
            })
        });
        let page = page.transpose()?;
        let load_settings = LoadSettings {
            players,
            conditions: args.network.into(),
            watchers,
            simulating: watchers,
            ..LoadSettings::new(server.node().url().clone())
        };
        Ok(Self {
            test: LoadTest::start(load_settings.clone())?,
            load_settings,
            server,
            page,
            baseline: None,
        })
    }

    fn area(&self) -> hushnet_area::AreaStats {
        self.server.stats(self.server.node().url().area()).expect("the URL's area stays awake")
    }

    /// Advances the test. Returns the time since all watchers joined, or zero until they have.
    fn step(&mut self) -> Outcome<Duration> {
        let held = self.test.step()?;
        if held.is_some() && self.baseline.is_none() {
            let at = Instant::now();
            self.baseline = Some(Baseline { at, watcher_bytes: self.area().watcher_bytes });
        }
        Ok(held.unwrap_or_default())
    }

    fn report(&self) -> Outcome<Report> {
        let area = self.area();
        if let Some(failure) = &area.failure {
            return Err(Failure::run(failure));
        }
        let rate = |Baseline { at: since, watcher_bytes: before }: Baseline| {
            let watcher_seconds = since.elapsed().as_secs_f64() * area.watchers.max(1) as f64;
            (area.watcher_bytes.saturating_sub(before) as f64 / watcher_seconds) as u64
        };
        let mut audience = self.test.figures()?;
        // The server's count of watcher messages is stricter than the test's. It cannot be used
        // once somebody has opened the page, because people may cheer and vote.
        if !self.page.as_ref().is_some_and(|page| (page.visited)()) {
            audience.watcher_messages_after_join = area.watcher_messages;
        }
        Ok(Report {
            audience,
            input_changes: area.input_changes,
            input_changes_fed: area.input_changes_fed,
            bytes_per_watcher_second: self.baseline.map_or(0, rate),
        })
    }
}

impl Report {
    fn avoided(&self) -> u64 {
        self.audience.raw_rollbacks.saturating_sub(self.audience.rollbacks)
    }

    fn filtered(&self) -> String {
        let filtered = self.input_changes.saturating_sub(self.input_changes_fed);
        format!("{}%", filtered * 100 / self.input_changes.max(1))
    }

    fn line(&self) -> String {
        format!(
            "watchers {}  rollbacks {} made, {} avoided  inputs filtered {}  {} B/s per watcher",
            self.audience.watchers_connected,
            self.audience.rollbacks,
            self.avoided(),
            self.filtered(),
            self.bytes_per_watcher_second,
        )
    }

    fn panel(&self) -> Panel {
        Panel::default()
            .heading("Audience")
            .row("watchers", self.audience.watchers_connected)
            .row("B/s each", self.bytes_per_watcher_second)
            .row("delay ms", format!("{:.0}", self.audience.delay_ms.p50))
            .row("messages sent", self.audience.watcher_messages_after_join)
            .heading("Rollbacks")
            .row("made", self.audience.rollbacks)
            .row("avoided", self.avoided())
            .heading("Inputs")
            .row("changes", self.input_changes)
            .row("filtered", self.filtered())
            .heading("Hashes")
            .row("verified", self.audience.checkpoints_verified)
            .row("mismatches", self.audience.hash_mismatches)
    }
}
