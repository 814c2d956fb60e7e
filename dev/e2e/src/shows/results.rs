//! The example backend runs three matches, while their host or the backend itself fails.

use std::{
    collections::BTreeMap,
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hushnet::{Bot, Event, Peer, Rng, Status, Tools, Url, VoteOutcome};
use hushnet_ball::{Ball, QUIZ_POLL};
use serde_json::{Value, json};

use super::{ShowServer, backend::Backend};
use crate::{
    binary::{Process, figure},
    kubernetes::{self, Deployment, until},
};

const MATCHES: [&str; 3] = ["semi-1", "semi-2", "final"];
const TICK_RATE: u64 = 60;
/// The length of the first match. Each later one is a second longer.
const SECONDS: u64 = 5;
const RIGHT_ANSWER: u8 = 1;
const PRIZES: usize = 2;
/// Each match has two finalists, and this many fans. Every second fan answers right.
const FANS: usize = 6;

/// How the backend gets the reports.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// The server posts them.
    Webhook,
    /// The backend reads them from the admin API.
    Stream,
}

/// Calls the admin API.
type Admin<'a> = &'a dyn Fn(&str) -> Result<Value>;

/// One account's client.
struct Participant {
    account: String,
    peer: Peer<Ball>,
    /// Only a finalist has one.
    bot: Option<Box<dyn Bot<Ball>>>,
    /// Only a fan has one.
    answer: Option<u8>,
    is_counted: bool,
}

/// The clients of all matches.
struct Participants(BTreeMap<&'static str, Vec<Participant>>);

impl Participants {
    /// Has the backend create the matches and issue the tickets. The servers must be counting down,
    /// so that no match starts before its clients are there.
    fn join(backend: &Backend, url: &Url) -> Result<Self> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (seconds, area) in (SECONDS..).zip(MATCHES) {
            let quiz = json!({"question": "Which?", "choices": ["a", "b"], "seconds": seconds, "prizes": PRIZES});
            let setup = json!({"match_seconds": seconds, "finalists": 4, "quiz": quiz, "arena": {"width": 12, "goal": 12}});
            let file = backend.path("setup.json");
            fs::write(&file, setup.to_string())?;
            backend
                .start(&format!("match {area} {} --answer {RIGHT_ANSWER}", file.display()))?
                .text()?;

            let named = |role, count| (0..count).map(move |n| format!("{area}-{role}-{n}"));
            let groups = [
                (named("red", 1), "--team 0"),
                (named("blue", 1), "--team 1"),
                (named("fan", FANS), ""),
            ];
            for (accounts, team) in groups {
                let accounts: Vec<_> = accounts.collect();
                let tickets = backend
                    .start(&format!("ticket {area} {} {team}", accounts.join(" ")))?
                    .text()?;
                for (number, (account, ticket)) in
                    (0..).zip(accounts.into_iter().zip(tickets.lines()))
                {
                    let builder =
                        Peer::builder(&url.with_area(area.parse()?)).ticket(ticket.parse()?);
                    let peer = builder.connect_timeout(Duration::from_secs(120)).connect()?;
                    let bot = (!team.is_empty()).then(|| Ball::bot(seconds));
                    let answer = bot.is_none().then_some(number % 2);
                    all.entry(area).or_default().push(Participant {
                        account,
                        peer,
                        bot,
                        answer,
                        is_counted: false,
                    });
                }
            }
        }
        Ok(Self(all))
    }

    /// Runs one frame of every client. Returns the tick that the first match has made final.
    fn frame(&mut self) -> Result<u64> {
        for Participant { peer, bot, is_counted, .. } in self.0.values_mut().flatten() {
            let frame = peer.frame(|seen, me| bot.as_mut()?.intent(seen, me))?;
            let counts = |event: &Event<Ball>| {
                matches!(event, Event::Voted { outcome: VoteOutcome::Counted, .. })
            };
            *is_counted |= frame.events().iter().any(counts);
        }
        thread::sleep(Duration::from_millis(10));
        Ok(self.0[MATCHES[0]].iter().map(|it| it.peer.stats().final_tick).max().unwrap_or(0))
    }

    fn run_until(&mut self, tick: u64) -> Result<u64> {
        let since = Instant::now();
        loop {
            let reached = self.frame()?;
            if reached >= tick {
                return Ok(reached);
            }
            ensure!(
                since.elapsed().as_secs() < 120,
                "the match is at tick {reached}, and not {tick}"
            );
        }
    }

    /// Sends the votes, and then starts the matches.
    fn kick_off(&mut self, admin: Admin<'_>) -> Result<()> {
        for Participant { peer, answer, .. } in self.0.values_mut().flatten() {
            answer.map(|answer| peer.vote(QUIZ_POLL, answer)).transpose()?;
        }
        for area in MATCHES {
            until("a match to be awake", || admin(&format!("state {area}")))?;
        }
        self.frame()?;
        let starts = MATCHES.map(|area| format!("resume {area}"));
        starts.iter().try_for_each(|call| admin(call).map(drop))?;
        until("the finalists to play", || {
            self.frame()?;
            let finalists = self.0.values_mut().flatten().filter(|it| it.bot.is_some());
            for Participant { peer, bot, .. } in finalists {
                let status = peer.frame(|seen, me| bot.as_mut()?.intent(seen, me))?.status();
                ensure!(status == Status::Playing, "one is {status:?}");
            }
            Ok(())
        })
    }

    /// What the backend must have stored: each match's state on its host, with the accounts that
    /// the clients know themselves by.
    fn expected_outcomes(&self, admin: Admin<'_>) -> Result<Value> {
        let (mut results, mut goals, mut prizes) = (Vec::new(), Vec::new(), Vec::new());
        for (area, participants) in &self.0 {
            let game = admin(&format!("state {area}"))?["game"].take();
            ensure!(game["phase"] == "Over", "{area} is not over");
            let holder = |id: Option<&str>| {
                let found =
                    participants.iter().find(|it| Some(&*it.peer.player().to_string()) == id);
                found.with_context(|| format!("nobody is {id:?}"))
            };
            let score = format!("{}:{}", game["score"][0], game["score"][1]);
            results.push(json!({"area": area, "teams": "Reds v Blues", "score": score}));
            let mut scorers = BTreeMap::new();
            for (id, count) in game["goals"].as_object().context("it has no goals")? {
                scorers.insert(&holder(Some(id))?.account, count);
            }
            goals.extend(
                scorers.iter().map(
                    |(account, count)| json!({"area": area, "account": account, "goals": count}),
                ),
            );
            let winners = game["quiz"]["Over"]["winners"].as_array().context("the draw is open")?;
            let are_right = |it: &&Participant| it.is_counted && it.answer == Some(RIGHT_ANSWER);
            let candidates = participants.iter().filter(are_right).count();
            ensure!(winners.len() >= candidates.min(PRIZES), "{area} has the winners {winners:?}");
            for (place, id) in (1..).zip(winners) {
                let winner = holder(id.as_str())?;
                ensure!(winner.answer == Some(RIGHT_ANSWER), "{} answered wrong", winner.account);
                prizes.push(json!({"area": area, "place": place, "account": winner.account}));
            }
        }
        ensure!(!prizes.is_empty() && !goals.is_empty(), "nobody has voted or played");
        Ok(json!({"results": results, "goals": goals, "prizes": prizes}))
    }

    /// Waits until the outbox is empty, and the backend's database is as expected.
    fn judge(&mut self, backend: &Backend, admin: Admin<'_>) -> Result<String> {
        let expected = until("the matches to end", || {
            self.frame().and_then(|_| self.expected_outcomes(admin))
        })?;
        until("every report to arrive once", || {
            let (waiting, stored) = (admin("reports")?, backend.outcomes()?);
            ensure!(waiting["reports"] == json!([]), "the outbox has {waiting}");
            ensure!(stored == expected, "the backend has {stored}, and not {expected}");
            Ok(())
        })?;
        let count = |table: &str| expected[table].as_array().map_or(0, Vec::len);
        Ok(format!(
            "{} results and {} prizes are stored once each, under the right accounts",
            count("results"),
            count("prizes")
        ))
    }
}

/// Kills `serve` again and again, from a second before the first match's final whistle until the
/// last match's. The backend is down from the middle of those kills on, for `outage`.
pub fn results_across_kills(delivery: Delivery, kills: u64, outage: Duration) -> Result<String> {
    let mut backend = Backend::init()?;
    let webhook =
        if delivery == Delivery::Webhook { backend.webhook_variables()? } else { String::new() };
    let arguments =
        format!("--ticket-keys {} --start-in 1h {webhook}", backend.path("keys.json").display());
    let mut server = ShowServer::start_in(tempfile::tempdir()?, &arguments)?;
    let certificate = backend.path("ca.pem");
    Process::start(&format!(
        "key {} --ca-certificate {}",
        server.path("key").display(),
        certificate.display()
    ))?
    .text()?;
    backend.admin =
        format!("--admin {} --ca-certificate {}", server.admin_address, certificate.display());
    let receive = || {
        if delivery == Delivery::Webhook {
            backend.start_webhook()
        } else {
            backend.start("follow")
        }
    };
    let (mut receiver, mut participants) =
        (Some(receive()?), Participants::join(&backend, &server.url)?);
    if delivery == Delivery::Webhook {
        let status = until("the webhook", || backend.post_forgery())?;
        ensure!(status == 401, "a forged report got the status {status}");
    }
    participants.kick_off(&|call| server.admin(call))?;

    let (first, mut rng, mut down_since) =
        ((SECONDS - 1) * TICK_RATE, Rng::new(kills), Instant::now());
    let mut killed_at = Vec::<u64>::new();
    for kill in 0..kills {
        let due = first + kill * 4 * TICK_RATE / kills;
        killed_at
            .push(participants.run_until(due.max(killed_at.last().map_or(0, |last| last + 1)))?);
        thread::sleep(Duration::from_millis(rng.below(100)));
        server.restart()?;
        if kill == kills / 2 {
            drop(receiver.take());
            down_since = Instant::now();
        }
    }
    participants.run_until((SECONDS + 4) * TICK_RATE)?;
    while down_since.elapsed() < outage {
        participants.frame()?;
    }
    let backlog = figure(&server.admin("nodes")?, "nodes/0/unacknowledged_reports")?;
    let (_receiver, back) = (receive()?, Instant::now());
    let verdict = participants.judge(&backend, &|call| server.admin(call))?;
    Ok(format!(
        "{kills} kills at ticks {} to {}, with final whistles at {}, {} and {}; {backlog} reports waited while the backend was down for {:.0} s; {:.1} s later, {verdict}",
        killed_at[0],
        killed_at[killed_at.len() - 1],
        SECONDS * TICK_RATE,
        (SECONDS + 1) * TICK_RATE,
        (SECONDS + 2) * TICK_RATE,
        (back - down_since).as_secs_f64(),
        back.elapsed().as_secs_f64(),
    ))
}

/// On the production overlay, kills the first match's host at its final whistle, for good.
pub fn results_across_failover() -> Result<String> {
    let mut backend = Backend::init()?;
    let deployment = Deployment {
        ticket_keys: Some(backend.path("keys.json")),
        arguments: "--game ball".to_owned(),
        host_arguments: format!("--start-in 1h {}", backend.webhook_variables()?),
        ..Deployment::default()
    };
    let mut event = kubernetes::Event::deploy_with("production", &[], &deployment)?;
    backend.admin = format!(
        "--admin {}:4871 HUSHNET_ADMIN_TOKEN={}",
        event.pods["directory-0"].ip,
        kubernetes::TOKEN
    );
    let (_receiver, mut participants) =
        (backend.start_webhook()?, Participants::join(&backend, &event.url.parse()?)?);
    let host = event.host_of(MATCHES[0])?;
    participants.kick_off(&|call| event.admin(call))?;
    let tick = participants.run_until(SECONDS * TICK_RATE)?;
    event.kill(&host)?;
    participants.run_until((SECONDS + 4) * TICK_RATE)?;
    let verdict = participants.judge(&backend, &|call| event.admin(call))?;
    Ok(format!(
        "the host was killed at tick {tick}, with the final whistle at {}; {verdict}",
        SECONDS * TICK_RATE
    ))
}
