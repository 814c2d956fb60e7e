//! Hosted play, in situations that have broken other netcode.

use std::collections::BTreeSet;

use bytes::Bytes;
use hushnet_base::{Channel, ErrorKind};
use hushnet_client::{InputDelay, Status, hosted::Route};
use hushnet_sim::FactKind;
use hushnet_simnet::Scenario;

use crate::fact_log::{Note::*, *};

#[test]
fn a_local_intent_shows_in_the_very_next_tick() {
    let mut harness = LogHarness::new(scenario(&[]));
    harness.before_tick(P0, 100).hold(P0, DOWN).before_tick(P0, 101);
    let me = harness.id(P0);
    let frame = harness.sim.client(P0).frame().unwrap();
    assert_eq!((frame.tick(), frame.state().notes.last()), (101, Some(&(100, me, Pressed))));
    assert_eq!(harness.pass(1000).notes(P0).last(), Some(&(100, Pressed)));
}

#[test]
fn equal_commands_count_twice_and_a_held_button_once() {
    let mut harness = LogHarness::new(scenario(&[]));
    harness.before_tick(P0, 100).hold(P0, DOWN).sim.command(P0, 7).unwrap();
    harness.before_tick(P0, 101).sim.command(P0, 7).unwrap();
    harness.before_tick(P0, 220);
    assert_eq!(harness.notes(P0)[1..], [(100, Pressed), (100, Said(7)), (101, Said(7))]);
    assert_eq!(harness.sim.host().counts().input_changes, 1);
    harness.finish_cleanly();
}

#[test]
fn ticks_do_not_wrap_at_16_or_32_bits() {
    for edge in [1 << 16, 1 << 32] {
        let mut scenario = scenario(&[]);
        scenario.settings.rules.first_tick = edge - 100;
        let mut harness = LogHarness::new(scenario);
        harness.before_tick(P0, edge - 1).hold(P0, DOWN).before_tick(P0, edge + 1).hold(P0, UP);
        assert_eq!(harness.pass(1000).notes(P0)[1..], [(edge - 1, Pressed), (edge + 1, Released)]);
        harness.assert_all_show_the_hosts_notes();
        assert!(harness.finish_cleanly().final_tick > edge);
    }
}

#[test]
fn a_release_that_is_held_up_applies_at_one_tick_for_all() {
    // Tick 110 is due at 1,833 ms.
    let mut harness = LogHarness::new(scenario(&["mute:p0@1820ms+400ms"]));
    harness.before_tick(P0, 100).hold(P0, DOWN).before_tick(P0, 110).hold(P0, UP);
    harness.before_tick(P0, 200).hold(P0, DOWN).pass(1000);
    let notes = harness.notes(P0);
    assert!(
        matches!(notes[1..], [(100, Pressed), (111..140, Released), (_, Pressed)]),
        "{notes:?}"
    );
    harness.assert_all_show_the_hosts_notes();
    assert_eq!(harness.finish_cleanly().late_facts, 1);
}

#[test]
fn a_correction_applies_on_whichever_tick_prediction_reaches_its_limit() {
    let mut pauses = BTreeSet::new();
    for limit in (1100..1700).step_by(8) {
        let mut scenario = scenario(&["mute:host@2s+1s"]);
        scenario.settings.rules.prediction = ms(limit);
        let mut harness = LogHarness::new(scenario);
        harness.at(2100).hold(P1, DOWN);
        let mut paused = 0;
        while harness.sim.now() < ms(9000) {
            paused += u64::from(harness.pass(1).status(P0) == Status::Stalled);
        }
        pauses.insert(paused.div_ceil(17));
        assert_eq!(harness.note_kinds(P1), [Joined, Pressed], "at {limit} ms");
        harness.assert_all_show_the_hosts_notes();
    }
    assert!(pauses.is_superset(&[0, 1].into()), "the limit was not straddled: {pauses:?}");
}

#[test]
fn a_disconnect_has_one_tick_for_all_wherever_it_falls() {
    let mut ticks = BTreeSet::new();
    // Disconnect before the start, and then at every tick around a checkpoint and its nearby seals.
    for moment in [500].into_iter().chain((1700..2250).step_by(8)) {
        let mut scenario = scenario(&[]);
        scenario.settings.start_in = ms(1000);
        let mut harness = LogHarness::new(scenario);
        harness.at(moment).sim.inject(
            P0,
            Route::Host,
            Channel::Datagram,
            Bytes::from_static(b"\xff"),
        );
        let notes = harness.pass(3000).notes(P0);
        assert!(matches!(notes[..], [(0, Joined), (_, Dropped), (_, Returned)]), "{notes:?}");
        ticks.insert(notes[1].0);
        harness.assert_all_show_the_hosts_notes();
    }
    assert!(ticks.is_superset(&(46..=73).chain([0]).collect()), "{ticks:?}");
}

#[test]
fn changing_the_input_delay_loses_and_doubles_nothing() {
    for seed in 0..10 {
        let mut scenario = Scenario { seed, ..scenario(&[]) };
        scenario.conditions.loss = 0.05;
        let mut harness = LogHarness::new(scenario);
        harness.at(3000).hold(P0, DOWN).pass(100);
        let mut said = vec![Joined, Pressed];
        for delay in [2, 6, 0] {
            harness.sim.client(P0).session().set_input_delay(InputDelay::fixed(delay)).unwrap();
            let from = harness.sim.client(P0).frame().unwrap().tick();
            for _ in 0..20 {
                harness.sim.command(P0, said.len() as u32).unwrap();
                said.push(Said(said.len() as u32));
                assert_eq!(harness.pass(50).status(P0), Status::Playing, "seed {seed}");
            }
            let client = harness.sim.client(P0);
            assert!(client.frame().unwrap().tick().abs_diff(from + 60) <= 2, "seed {seed}");
            assert_eq!(client.session().stats().input_delay, delay);
        }
        assert_eq!(harness.pass(1000).note_kinds(P0), said, "seed {seed}");
        assert_eq!(harness.sim.host().counts().input_changes, 1);
    }
}

#[test]
fn two_local_players_disconnect_at_one_tick() {
    let mut harness = LogHarness::new(Scenario { local_players: 2, ..scenario(&["cut:p0@2s+5s"]) });
    harness.at(1950).sim.client(P0).hold(1, Some(DOWN));
    let players = harness.at(6000).sim.client(P0).players().to_vec();
    let drops = harness
        .sim
        .history()
        .iter()
        .filter(|(_, fact)| fact.kind == FactKind::Disconnect { joined_at: None });
    let (ticks, dropped): (BTreeSet<_>, Vec<_>) = drops.map(|(tick, f)| (*tick, f.player)).unzip();
    assert_eq!((ticks.len(), dropped), (1, players));
    harness.finish_cleanly();
}

#[test]
fn a_player_who_was_offline_for_ten_seconds_keeps_its_seat() {
    let mut harness = LogHarness::new(scenario(&["cut:p0@2s+10s"]));
    // The first command arrives, but its echo does not. The second waits for the new link.
    harness.at(1980).sim.command(P0, 1).unwrap();
    harness.at(2500).sim.command(P0, 2).unwrap();
    assert_eq!(harness.at(8000).status(P0), Status::Reconnecting);
    assert_eq!(harness.at(19_000).note_kinds(P0), [Joined, Said(1), Dropped, Returned, Said(2)]);
    harness.assert_all_show_the_hosts_notes();
    assert_eq!(harness.finish_cleanly().recoveries, 0);
}

#[test]
fn a_large_snapshot_crosses_a_lossy_link_while_inputs_flow() {
    let mut scenario = Scenario { area: "big".parse().unwrap(), ..scenario(&["corrupt:p0@8s"]) };
    scenario.conditions.loss = 0.02;
    let mut harness = LogHarness::new(scenario);
    harness.at(8000);
    let mut repairing = 0;
    while harness.sim.client(P0).session().stats().recoveries == 0 {
        let button = if repairing % 2 == 0 { DOWN } else { UP };
        harness.hold(P0, button.clone()).hold(P1, button).pass(200);
        // Each player sees the other's input, although 8 MB are on their way to one of them.
        for (viewer, author) in [(P0, P1), (P1, P0)] {
            let author = harness.id(author);
            let notes = &harness.sim.client(viewer).frame().unwrap().state().notes;
            assert_eq!(notes.iter().filter(|note| note.1 == author).count(), repairing + 2);
        }
        repairing += 1;
    }
    assert!((7..25).contains(&repairing), "the transfer took {repairing} rounds");
    assert_eq!(harness.sim.client(P0).session().stats().late_facts, 0);
}

#[test]
fn an_oversize_input_is_refused_at_the_call_by_name() {
    let mut harness = LogHarness::new(scenario(&[]));
    harness.at(1000).hold(P0, Button { down: true, padding: vec![0; 200] });
    let error = harness.sim.run_until(ms(1100)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert!(
        ["Button", "203", "128"].iter().all(|word| error.to_string().contains(word)),
        "{error}"
    );
}

#[test]
fn a_corrupt_state_is_repaired_once() {
    for (who, reports) in [("p0", 0), ("w0", 1)] {
        let report = LogHarness::new(scenario(&[&format!("corrupt:{who}@3s")])).finish_cleanly();
        assert_eq!((report.recoveries, report.watcher_messages_after_join), (1, reports));
    }
}

#[test]
fn a_scheduled_start_falls_on_one_instant_for_all() {
    let mut scenario = scenario(&["skew=500:p1@0s"]);
    scenario.settings.start_in = ms(3000);
    let mut harness = LogHarness::new(scenario);
    for (moment, started) in [(2990, false), (3020, true)] {
        harness.at(moment);
        assert_eq!([P0, P1].map(|who| harness.status(who) == Status::Playing), [started; 2]);
    }
}

#[test]
fn a_clock_that_runs_far_too_fast_is_flagged() {
    let mut harness =
        LogHarness::new(Scenario { length: ms(60_000), ..scenario(&["skew=100000:p0@0s"]) });
    let cheat = harness.at(50_000).id(P0);
    let flagged: Vec<_> =
        harness.sim.host().player_links().fast_clocks().map(|id| id.player(0)).collect();
    assert_eq!(flagged, [cheat]);
}
