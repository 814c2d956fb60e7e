//! The game loop of `play`, `watch`, `local` and `lobby`. On a terminal, Tab switches between
//! playing and watching.

mod report;

use std::{
    thread,
    time::{Duration, Instant},
};

use hushnet_base::Error;
use hushnet_client::{Event, Frame, InputDelay, LeaveReason, Seating, Show, Status, VoteOutcome};
use hushnet_loadtest::{play, tick_period};
use hushnet_peer::{Peer, PeerBuilder};
use hushnet_sim::{Bot, Key, Tools};
use hushnet_transport::{Identity, random_number};

use self::report::Report;
use crate::{
    args::{Client, Local, Player, Watch},
    files,
    keyboard::{Keyboard, Typed},
    process::{Failure, Outcome, has_terminal, interrupt, print_report, say},
    screen::Screen,
};

/// How often a status line is printed when there is no terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(1);
/// A skip of up to this many ticks is not reported.
const SHORT_SKIP: u64 = 120;
/// How long a notice replaces the help line.
const NOTICE_TIME: Duration = Duration::from_secs(4);

struct Controls<G: Tools> {
    playing: bool,
    bot: Option<Box<dyn Bot<G>>>,
    /// The bots that control the other local players.
    other_bots: Vec<Box<dyn Bot<G>>>,
    keyboard: Keyboard,
}

pub(crate) fn join<G: Tools>(
    Watch { client, network, drill_desync }: &Watch,
    player: Option<&Player>,
) -> Outcome {
    let started = Instant::now();
    let builder = builder::<G>(client, player)?.comes_to_play(player.is_some());
    let mut peer = builder.condition_link(network.rtt, network.jitter, network.loss).connect()?;
    if *drill_desync {
        hushnet_peer::corrupt(&mut peer)?;
    }
    run(peer, (client.seconds, client.json), player, started, false)
}

pub(crate) fn local<G: Tools>(args: Local) -> Outcome {
    let builder = Peer::<G>::local().area(args.area.unwrap_or_else(hushnet_tools::first_area::<G>));
    let builder = builder.setup(args.setup.unwrap_or_else(G::example_setup));
    let peer = builder.local_players(1 + usize::from(args.bots)).start()?;
    let player = Player { bot: false, input_delay: None };
    run(peer, (args.seconds, args.json), Some(&player), Instant::now(), false)
}

pub(crate) fn run<G: Tools>(
    mut peer: Peer<G>,
    (seconds, json): (Option<u64>, bool),
    player: Option<&Player>,
    started: Instant,
    mesh: bool,
) -> Outcome {
    let interrupted = interrupt()?;
    let mut screen = (!json && has_terminal()).then(Screen::open).transpose()?;
    let plain = screen.is_none() && !json;
    let mut controls = Controls {
        playing: player.is_some(),
        bot: player.filter(|player| player.bot).map(|_| G::bot(random_number())),
        other_bots: peer.players()[1..].iter().map(|_| G::bot(random_number())).collect(),
        keyboard: Keyboard::new(screen.as_ref().is_some_and(Screen::reports_releases)),
    };
    let mut report = Report::new(peer.player().to_string(), mesh);
    let period = tick_period(&peer);
    let mut due = Instant::now();
    let end = seconds.map(|seconds| due + Duration::from_secs(seconds));
    let mut line_at = due + LINE_INTERVAL;
    let mut first_tick = None;
    let mut latest = None;
    while !interrupted.is_cancelled() && end.is_none_or(|end| due < end) {
        let typed = if screen.is_some() { controls.keyboard.read()? } else { Typed::default() };
        if typed.quit {
            break;
        }
        let frame = controls.turn(&mut peer, &typed)?;
        report.note(&frame, &peer.stats());
        if frame.status() == Status::Playing {
            report.playing_ms.get_or_insert(started.elapsed().as_millis() as u64);
        }
        let mut notices: Vec<_> = frame.events().iter().filter_map(describe).collect();
        // A queued player has two links, which may end for the same reason.
        notices.dedup();
        if frame.status() == Status::Ended {
            // The server of a recording exits after its end, which is no news.
            notices.clear();
        }
        if report.live_ms.is_none() && *first_tick.get_or_insert(frame.tick()) < frame.tick() {
            let show = if frame.situation().show == Show::Live { "live" } else { "started" };
            let millis = started.elapsed().as_millis() as u64;
            report.live_ms = Some(millis);
            report.live_tick = Some(frame.tick());
            notices.extend(
                plain.then(|| format!("{show} at tick {} after {millis} ms", frame.tick())),
            );
        }
        if let Some(screen) = &mut screen {
            latest = notices.pop().map(|notice| (notice, due + NOTICE_TIME)).or(latest);
            latest.take_if(|(_, until)| *until < due);
            let footer = latest.as_ref().map_or_else(
                || controls.help(mesh, frame.situation().seat),
                |(notice, _)| notice.clone(),
            );
            let me = controls.playing.then(|| peer.player());
            let neighbours: Vec<_> = peer.neighbours().into_iter().flatten().collect();
            let panel = if mesh { report.panel() } else { report.panel().crowd(&frame) };
            screen.draw((&frame, &neighbours), me, &panel, &footer)?;
        } else if plain {
            if due >= line_at {
                line_at = due + LINE_INTERVAL;
                notices.push(report.line());
            }
            for notice in notices {
                say(notice);
            }
        }
        due = (due + period).max(Instant::now());
        thread::sleep(due - Instant::now());
    }
    drop(screen);
    peer.leave();
    if json {
        print_report(&report, true);
    }
    Failure::of_checks(report.failures())
}

pub(crate) fn builder<G: Tools>(args: &Client, player: Option<&Player>) -> Outcome<PeerBuilder<G>> {
    let mut builder = Peer::builder(&args.url).name(&args.name).desync_bundles(&args.bundles);
    if let Some(ticks) = player.and_then(|player| player.input_delay) {
        builder = builder.input_delay(InputDelay::fixed(ticks));
    }
    if let Some(path) = &args.identity {
        builder = builder.identity(files::identity(path, Identity::generate)?);
    }
    if let Some(ticket) = args.ticket.as_ref().filter(|ticket| !ticket.is_empty()) {
        builder = builder.ticket(ticket.parse()?);
    }
    Ok(builder)
}

impl<G: Tools> Controls<G> {
    fn turn(&mut self, peer: &mut Peer<G>, typed: &Typed) -> Result<Frame<G>, Error> {
        self.playing ^= typed.switch;
        if typed.switch && !self.playing {
            peer.step_out(peer.player())?;
        }
        if let Some(bot) = self.bot.as_mut().filter(|_| self.playing) {
            return play(peer, &mut **bot);
        }
        let keys = self.keyboard.held();
        let me = peer.player();
        let mut other_bots = self.other_bots.iter_mut();
        let frame = peer.frame(|seen, player| match player == me {
            true => self.playing.then(|| seen.intent(me, &keys)),
            false => other_bots.next()?.intent(seen, player),
        })?;
        let poll = frame.polls().last().map(|&(poll, _)| poll);
        for &key in &typed.presses {
            // Errors are ignored: a key that is pressed with no seat, or too often, does nothing.
            match (key, poll) {
                _ if self.playing => {
                    drop(frame.state().command(me, key).map(|c| peer.command(me, c)))
                }
                (Key::Char(' '), _) => drop(peer.cheer(0)),
                (Key::Char(digit @ '1'..='9'), Some(poll)) => {
                    drop(peer.vote(poll.id(), digit as u8 - b'1'))
                }
                _ => {}
            }
        }
        Ok(frame)
    }

    fn help(&self, mesh: bool, seat: Seating) -> String {
        match (self.playing, &self.bot) {
            _ if seat == Seating::Unavailable => "q quit".to_owned(),
            (true, None) => format!("{}  tab watch  q quit", G::controls()),
            (true, Some(_)) => "tab watch  q quit".to_owned(),
            (false, _) if mesh => "tab play  q quit".to_owned(),
            (false, _) => "space cheer  1-9 vote  tab play  q quit".to_owned(),
        }
    }
}

fn describe<G: Tools>(event: &Event<G>) -> Option<String> {
    Some(match event {
        Event::Unseated { detail, .. } if !detail.is_empty() => format!("lost the seat: {detail}"),
        Event::Unseated { reason, .. } => match reason {
            LeaveReason::Dismissed => "lost the seat: the game has taken it",
            LeaveReason::Displaced => "lost the seat: it was reserved for somebody else",
            LeaveReason::Refused => "no seat: the game does not admit this player",
            LeaveReason::Idle => "lost the seat: it was idle while somebody waited",
            LeaveReason::TooLate => "lost the seat: inputs kept arriving too late",
            LeaveReason::QueueFull => "no seat: all are taken, and there is no room to wait",
            LeaveReason::Expired => "lost the seat: the server no longer held it",
            LeaveReason::Forbidden => "no seat: the ticket or the server does not allow one",
            LeaveReason::Moved => return None,
            _ => "gave up the seat",
        }
        .to_owned(),
        Event::Moved { area, .. } => format!("entering {area}"),
        Event::Voted { choice, outcome, .. } => match outcome {
            VoteOutcome::Counted => format!("your vote for {} is counted", u32::from(*choice) + 1),
            VoteOutcome::NoSuchChoice => "the poll has no such choice".to_owned(),
            VoteOutcome::Forbidden => "the ticket does not allow voting".to_owned(),
            _ => "the poll takes no more votes".to_owned(),
        },
        Event::CommandFailed { .. } => "a command was not confirmed".to_owned(),
        Event::Disconnected { reason, .. } => format!("disconnected: {reason}"),
        Event::Desynced { tick, .. } => format!("the states differ at tick {tick}"),
        Event::Bundled { file: Ok(file), .. } => format!("the evidence is in {}", file.display()),
        Event::Bundled { file: Err(error), .. } => format!("the evidence is lost: {error}"),
        Event::NonDeterministic { tick, .. } => {
            format!("the game is not deterministic at tick {tick}")
        }
        Event::Revoked { from, to, .. } => {
            format!("ticks {from} to {} were lost: the game goes on without them", to - 1)
        }
        Event::Repaired { tick, .. } => format!("repaired from the snapshot of tick {tick}"),
        // Short skips are normal, because taking a seat can skip as far as the feed is behind.
        Event::Skipped { from, to, .. } if to - from > SHORT_SKIP => {
            format!("skipped from tick {from} to {to}")
        }
        _ => return None,
    })
}
