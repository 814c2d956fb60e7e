//! A large audience answers a sealed quiz, and points.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use hushnet::{Game, Setup, player_of_subject};
use hushnet_ball::{Ball, QUIZ_POLL};
use hushnet_proto::{Watch, crowd_change, fact, hello::Purpose, server_message::Kind};
use serde_json::json;

use super::{ShowServer, eavesdropper::Eavesdropper};
use crate::{
    binary::{figure, with_commas},
    kubernetes::until,
};

const RIGHT_ANSWER: u64 = 1;
const PRIZES: usize = 50;

/// The load tester's flags for an audience with no players. One watcher in ten runs the game, up to the default of 100.
fn audience(watchers: usize) -> String {
    format!("--players 0 --watchers {watchers} --simulating {}", (watchers / 10).clamp(1, 100))
}

/// Every watcher answers a quiz that is open for `seconds`. Two further clients listen for its
/// totals: one from the start, and one that joins when all votes are in.
pub fn sealed_quiz(watchers: usize, seconds: u64) -> Result<String> {
    let server = ShowServer::start("")?;
    let quiz = json!({"question": "Which?", "choices": ["a", "b", "c"], "seconds": seconds, "prizes": PRIZES});
    let setup = json!({"match_seconds": 3600, "quiz": quiz});
    server.create("main", &setup)?;
    // The quiz's time must not run out while the audience is still joining.
    server.admin("pause main")?;
    let listen = |subject| {
        Eavesdropper::connect(
            &server.url,
            server.ticket(subject, None)?,
            Purpose::Watch(Watch::default()),
        )
    };
    let early = listen("early")?;
    let tester = server.load(&format!(
        "{} --voters {watchers} --poll {QUIZ_POLL} --seconds 1",
        audience(watchers)
    ))?;
    let links = server.admin("participants --limit 100000")?["participants"].take();
    let subjects =
        links.as_array().into_iter().flatten().filter_map(|link| link["subject"].as_str());
    let voters: BTreeSet<_> = subjects
        .filter(|it| it.starts_with("load-"))
        .map(|it| player_of_subject(it).to_string())
        .collect();
    server.admin("resume main")?;

    let ballots = until("all ballots", || {
        let ballots = server.admin(&format!("ballots main {QUIZ_POLL}"))?["ballots"].take();
        let ballots = ballots.as_array().into_iter().flatten();
        let ballots: BTreeMap<_, _> = ballots
            .filter_map(|it| Some((it["player"].as_str()?.to_owned(), it["choice"].as_u64()?)))
            .collect();
        ensure!(ballots.len() >= watchers, "there are {}", ballots.len());
        Ok(ballots)
    })?;
    let late = listen("late")?;
    let report = tester.json()?;
    ensure!(
        report["votes"]["counted"] == watchers && report["votes"]["tally_exact"] == true,
        "{report}"
    );
    ensure!(
        ballots.keys().eq(&voters) && voters.len() == watchers,
        "the ballots are not those of the {} voters",
        voters.len()
    );

    let closed_at = until("the quiz to close", || {
        Ok(figure(&server.admin("reports")?, "reports/0/tick")? as u64)
    })?;
    for eavesdropper in [&early, &late] {
        check_secrecy(eavesdropper, &setup.to_string().parse()?, closed_at)?;
    }

    server.admin(&format!(r#"command main {{"Answer":{RIGHT_ANSWER}}}"#))?;
    let prizes = PRIZES.min(ballots.values().filter(|&&choice| choice == RIGHT_ANSWER).count());
    let winners = until("the prizes", || {
        let reports = server.admin("reports")?["reports"].take();
        let reports = reports.as_array().into_iter().flatten();
        let mut winners: Vec<_> =
            reports.filter_map(|it| Some(it["report"]["player"].as_str()?.to_owned())).collect();
        winners.sort();
        winners.dedup();
        ensure!(winners.len() == prizes, "the winners are {winners:?}");
        Ok(winners)
    })?;
    ensure!(
        winners.iter().all(|it| ballots.get(it) == Some(&RIGHT_ANSWER)),
        "a winner answered wrong"
    );
    Ok(format!(
        "the ballots are exactly the {} that were cast, the last counted after {} ms; no client was sent a total before the close; all {prizes} winners answered right",
        with_commas(watchers as u64),
        with_commas(figure(&report, "votes/all_answered_ms")? as u64),
    ))
}

/// Totals could travel in a fact, a snapshot or a receipt. The first must be in a fact after the close.
fn check_secrecy(eavesdropper: &Eavesdropper, setup: &Setup, closed_at: u64) -> Result<()> {
    let has_totals = |kind: &Option<fact::Kind>| match kind {
        Some(fact::Kind::CrowdChange(change)) => {
            matches!(&change.kind, Some(crowd_change::Kind::Votes(votes)) if votes.poll == QUIZ_POLL)
        }
        other => matches!(other, Some(fact::Kind::Tally(_))),
    };
    let first = until("the totals", || {
        eavesdropper.facts()?.into_iter().find(|fact| has_totals(&fact.kind)).context("none came")
    })?;
    ensure!(
        first.tick > closed_at,
        "totals came at tick {}, and the quiz closed at {closed_at}",
        first.tick
    );
    let snapshots = eavesdropper.snapshots();
    ensure!(!snapshots.is_empty(), "no snapshot came");
    for snapshot in snapshots {
        let world = hushnet_protocol::codec::decode_snapshot::<Ball>(snapshot.into(), setup)?;
        let is_open = world.game().polls().iter().any(|poll| poll.id() == QUIZ_POLL);
        ensure!(
            is_open && world.roster().crowd().votes(QUIZ_POLL).is_empty(),
            "the snapshot of tick {} is too late, or has totals",
            world.tick()
        );
    }
    let is_expected =
        |kind: &Kind| matches!(kind, Kind::Welcome(_) | Kind::Start(_) | Kind::Feed(_));
    let other = eavesdropper.messages()?.into_iter().find(|kind| !is_expected(kind));
    ensure!(other.is_none(), "a watcher was sent {other:?}");
    Ok(())
}

/// Compares the feed of a match with no players, when nobody points and when every watcher moves a
/// pointer twice a second. Returns the figures, and the feed's growth in bytes a second.
pub fn pointers(watchers: usize, seconds: u64) -> Result<(String, f64)> {
    let run = |pointers: usize| {
        let server = ShowServer::start("")?;
        server.create("main", &json!({"match_seconds": 3600}))?;
        let mut peer = server.peer("counter", None)?.connect()?;
        let tester = server
            .load(&format!("{} --pointers {pointers} --seconds {seconds}", audience(watchers)))?;
        let counted = until("the pointers", || {
            let counted = peer.frame(|_, _| None)?.crowd().pointers().count() as usize;
            ensure!(counted * 10 >= pointers * 9 && counted <= pointers, "the game sees {counted}");
            Ok(counted)
        })?;
        anyhow::Ok((figure(&tester.json()?, "feed_bytes_per_watcher_second")?, counted))
    };
    let ((still, _), (moving, counted)) = (run(0)?, run(watchers)?);
    let figures = format!(
        "{still:.0} bytes a second with no pointers, and {moving:.0} once the game sees {}",
        with_commas(counted as u64)
    );
    Ok((figures, moving - still))
}
