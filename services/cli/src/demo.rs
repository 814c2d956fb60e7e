//! `demo`: a whole event in one process, over real QUIC.

use std::{
    thread,
    time::{Duration, Instant},
};

use hushnet_area::{Server, tick_times};
use hushnet_peer::Peer;
use hushnet_sim::Tools;
use hushnet_sync::{Conditions, client::Stats, host::AreaSettings};
use serde::Serialize;

use crate::{
    args::Demo,
    audience::{Audience, Figures},
    bots::Bots,
    keyboard::Keyboard,
    process::{Failure, Outcome, has_terminal, interrupt, print_report, say, start_log},
    screen::{Panel, Screen},
};

const FRAME: Duration = Duration::from_millis(33);
const FIGURES_INTERVAL: Duration = Duration::from_secs(1);
/// How long the end waits for the last joiner to verify its first checkpoint.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Serialize)]
struct Report {
    players: usize,
    #[serde(flatten)]
    audience: Figures,
    watcher_messages_after_join: u64,
    rollbacks: u64,
    raw_rollbacks: u64,
    input_changes: u64,
    input_changes_fed: u64,
    /// UDP payload, from when all had joined.
    bytes_per_watcher_second: u64,
}

struct Event<G: Tools> {
    bots: Bots<G>,
    audience: Audience<G>,
    server: Server<G>,
    /// When all had joined, and what had been sent to watchers by then.
    holding: Option<(Instant, u64)>,
}

pub(crate) fn run<G: Tools>(args: &Demo) -> Outcome {
    start_log("off");
    let interrupted = interrupt()?;
    let mut event = Event::<G>::start(args)?;
    let mut screen = (!args.json && has_terminal()).then(Screen::open).transpose()?;
    let (mut keyboard, mut viewer) = (Keyboard::new(false), None);
    let (started, length) = (Instant::now(), Duration::from_secs(args.seconds));
    let (mut report, mut reported_at) = (event.report()?, started);
    while !interrupted.is_cancelled() {
        let held = event.hold()?;
        if reported_at.elapsed() >= FIGURES_INTERVAL {
            (report, reported_at) = (event.report()?, reported_at + FIGURES_INTERVAL);
            if screen.is_none() && !args.json {
                say(format_args!("{:>4} s  {}", started.elapsed().as_secs(), report.line()));
            }
        }
        let verified =
            || event.audience.figures().watchers_simulating == usize::from(args.watchers);
        if held >= length + GRACE || (held >= length && verified()) {
            break;
        }
        if let Some(screen) = &mut screen {
            if args.watchers == 0 && viewer.is_none() {
                viewer = Some(Peer::connect(event.server.url())?);
            }
            if let Some(peer) = event.audience.peers.first_mut().or(viewer.as_mut()) {
                let footer = format!("{} s left   q quit", length.saturating_sub(held).as_secs());
                screen.draw(peer.frame(|_, _| None)?.state(), None, &report.panel(), &footer)?;
            }
            if keyboard.read()?.quit {
                break;
            }
        }
        thread::sleep(FRAME);
    }
    drop(screen);
    let (report, completed) = (event.report()?, event.hold()? >= length);
    event.server.shutdown();
    print_report(&report, args.json);
    Failure::of_checks(&report.failures(completed.then_some(args.watchers.into())))
}

impl<G: Tools> Event<G> {
    fn start(args: &Demo) -> Outcome<Self> {
        let seats = AreaSettings::default().seats.max(args.players.into());
        let server = Server::<G>::builder().seats(seats).start()?;
        let bots = Bots::join(server.url(), args.players, Conditions::from(args.network))?;
        let audience = Audience::invite(server.url(), args.watchers.into(), tick_times(&server))?;
        Ok(Self { bots, audience, server, holding: None })
    }

    fn area(&self) -> hushnet_area::AreaStats {
        self.server.stats(self.server.url().area()).expect("the URL names the server's area")
    }

    /// How long all have been there.
    fn hold(&mut self) -> Outcome<Duration> {
        if self.holding.is_none() && self.audience.admit()? {
            self.holding = Some((Instant::now(), self.area().watcher_bytes));
        }
        Ok(self.holding.map_or(Duration::ZERO, |(since, _)| since.elapsed()))
    }

    fn report(&self) -> Outcome<Report> {
        let area = self.area();
        area.failure.as_ref().map_or(Ok(()), |failure| Err(Failure::run(failure)))?;
        let (bots, mut audience) = (self.bots.stats()?, self.audience.figures());
        let sum = |figure: fn(&Stats) -> u64| bots.iter().map(figure).sum::<u64>();
        audience.checkpoints_verified += sum(|bot| bot.checkpoints_verified);
        audience.hash_mismatches += sum(|bot| bot.hash_mismatches);
        let rate = |(since, before): (Instant, u64)| {
            let watcher_seconds = since.elapsed().as_secs_f64() * area.watchers.max(1) as f64;
            (area.watcher_bytes.saturating_sub(before) as f64 / watcher_seconds) as u64
        };
        Ok(Report {
            players: area.players,
            audience,
            watcher_messages_after_join: area.watcher_messages,
            rollbacks: sum(|bot| bot.rollbacks),
            raw_rollbacks: sum(|bot| bot.raw_rollbacks),
            input_changes: area.input_changes,
            input_changes_fed: area.input_changes_fed,
            bytes_per_watcher_second: self.holding.map_or(0, rate),
        })
    }
}

impl Report {
    fn avoided(&self) -> u64 {
        self.raw_rollbacks.saturating_sub(self.rollbacks)
    }

    fn filtered(&self) -> String {
        let filtered = self.input_changes.saturating_sub(self.input_changes_fed);
        format!("{}%", filtered * 100 / self.input_changes.max(1))
    }

    fn line(&self) -> String {
        format!(
            "watchers {}  rollbacks {} made, {} avoided  inputs filtered {}  {} B/s per watcher",
            self.audience.watchers_connected,
            self.rollbacks,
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
            .row("messages sent", self.watcher_messages_after_join)
            .heading("Rollbacks")
            .row("made", self.rollbacks)
            .row("avoided", self.avoided())
            .heading("Inputs")
            .row("changes", self.input_changes)
            .row("filtered", self.filtered())
            .heading("Hashes")
            .row("verified", self.audience.checkpoints_verified)
            .row("mismatches", self.audience.hash_mismatches)
    }

    /// `watchers` is how many should be there, unless the run was cut short.
    fn failures(&self, watchers: Option<usize>) -> Vec<&'static str> {
        let all = |count: usize| watchers.is_none_or(|watchers| count == watchers);
        let checks = [
            ("watchers_connected", all(self.audience.watchers_connected)),
            ("watchers_simulating", all(self.audience.watchers_simulating)),
            ("hash_mismatches", self.audience.hash_mismatches == 0),
            ("feed_gaps", self.audience.feed_gaps == 0),
            ("watcher_messages_after_join", self.watcher_messages_after_join == 0),
        ];
        checks.into_iter().filter(|(_, passed)| !passed).map(|(name, _)| name).collect()
    }
}
