//! Watchers that read the feed as segments, through a cache.

use std::{cell::Cell, rc::Rc};

use hushnet_client::{Status, VoteOutcome};
use hushnet_proto::{ServerMessage, server_message::Kind};
use hushnet_simnet::{Scenario, Who, generated::Generated};
use prost::Message;

use crate::fact_log::*;

fn watching(watchers: usize, faults: &[&str]) -> Scenario {
    Scenario { watchers, relays: 2, reads_segments: true, length: ms(40_000), ..scenario(faults) }
}

#[test]
fn every_guarantee_holds_with_segments_under_random_faults() {
    // In seed 982, a relay goes silent while it is asked for a snapshot a second time.
    let standalone = (0..16).chain([982]).map(Scenario::random);
    let scenarios = standalone.chain((0..8).map(Scenario::random_cluster));
    let mut failed = Vec::new();
    for scenario in scenarios.map(Scenario::with_segments) {
        let seed = scenario.seed;
        let (report, _) = Generated::<false>::simulate(scenario)
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        failed.extend(report.failures().into_iter().map(|name| (seed, name)));
    }
    assert_eq!(failed, []);
}

#[test]
fn watchers_are_counted_vote_and_step_in_while_a_relay_and_the_host_crash() {
    let mut harness = LogHarness::new(watching(20, &["crash:r0@4100ms+5s", "crash:host@12s+2s"]));
    for number in 0..20 {
        harness.at(4000).sim.vote(Who::Watcher(number), 1, number as u8 % 2).unwrap();
    }
    assert_eq!(harness.at(30_000).sim.host().world().roster().crowd().votes(1), [10, 10, 0]);
    for number in 0..20 {
        let client = harness.sim.client(Who::Watcher(number));
        assert_eq!(client.receipts(), [(1, number as u8 % 2, VoteOutcome::Counted)]);
        assert_eq!(client.session().stats().feed_gaps, 0);
        assert!(client.frame().unwrap().audience().abs_diff(20) <= 2);
    }
    assert_eq!(harness.hold(W0, DOWN).pass(1000).status(W0), Status::Playing);
}

#[test]
fn a_replay_shows_the_past_while_the_live_game_goes_on() {
    let mut scenario = watching(1, &[]);
    scenario.relay_settings.rewind = ms(60_000);
    let mut harness = LogHarness::new(scenario);
    harness.at(12_000).hold(P0, DOWN).at(16_000).hold(P0, UP).at(30_000);
    harness.sim.client(W0).start_replay(660..840).unwrap();
    let mut frames = Vec::new();
    for _ in 0..160 {
        frames.extend(harness.pass(50).sim.client(W0).replay_frame(0.5).unwrap());
    }
    let (first, last) = (&frames[0], &frames[frames.len() - 1]);
    assert!(
        first.tick().abs_diff(660) <= 1 && last.tick().abs_diff(840) <= 1,
        "{} to {}",
        first.tick(),
        last.tick()
    );
    assert!(frames.windows(2).all(|pair| pair[1].tick() - pair[0].tick() <= 2));
    let live = harness.sim.client(W0).frame().unwrap();
    let until =
        |tick| live.state().notes.iter().filter(|note| note.0 < tick).cloned().collect::<Vec<_>>();
    assert!(live.tick() > 2100 && until(660) != until(840));
    assert_eq!([&first.state().notes, &last.state().notes], [&until(660), &until(840)]);
    harness.finish_cleanly();
}

#[test]
fn a_relay_that_makes_other_bytes_for_a_url_fails_the_run() {
    let mut harness = LogHarness::new(watching(6, &[]));
    let is_on = Rc::new(Cell::new(true));
    let tampers = is_on.clone();
    harness.at(5000).sim.tamper(move |who, bytes| match ServerMessage::decode(bytes.clone()) {
        Ok(ServerMessage { kind: Some(Kind::Part(mut part)) })
            if who == Who::Relay(1) && part.is_immutable && tampers.get() =>
        {
            // A further part of no bytes, which means nothing to a client.
            part.data = [&part.data[..], &[0]].concat().into();
            ServerMessage { kind: Some(Kind::Part(part)) }.encode_to_vec().into()
        }
        _ => bytes,
    });
    harness.at(15_000);
    is_on.set(false);
    assert!(harness.sim.finish(UP).unwrap().failures().contains(&"objects_changed"));
}
