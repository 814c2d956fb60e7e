//! Taking and leaving a seat, the queue, and losing a seat.

use hushnet_base::ErrorKind;
use hushnet_client::{Event, InputDelay, LeaveReason, Status};
use hushnet_simnet::{Scenario, Who};

use crate::{
    fact_log::{Note::*, *},
    travel_game::{TravelGame, TravelHarness},
};

#[test]
fn a_watcher_takes_a_seat_plays_and_then_sends_nothing_again() {
    let mut harness = LogHarness::new(scenario(&[]));
    harness.at(2000);
    assert_eq!(harness.sim.command(W0, 1).unwrap_err().kind(), ErrorKind::NotSeated);
    assert_eq!(harness.sim.client(W0).messages_after_hello(), 0);
    assert_eq!(harness.hold(W0, DOWN).pass(300).status(W0), Status::Playing);
    harness.sim.client(W0).hold(0, None);
    assert_eq!(harness.at(7000).note_kinds(W0), [Joined, Pressed, Released, Left]);
    let sent = harness.sim.client(W0).messages_after_hello();
    assert_eq!(harness.at(15_000).status(W0), Status::Watching);
    assert_eq!(harness.sim.client(W0).messages_after_hello(), sent);
    harness.assert_all_show_the_hosts_notes();
    harness.finish_cleanly();
}

#[test]
fn the_queue_moves_up_when_a_seat_is_freed() {
    let mut scenario = scenario(&[]);
    scenario.settings.seats = 2;
    let mut harness = LogHarness::new(scenario);
    harness.at(1000).hold(W0, DOWN).at(2000);
    assert!(matches!(harness.status(W0), Status::Queued { position: 1, .. }));
    harness.sim.client(P0).hold(0, None);
    assert_eq!(harness.at(7000).status(W0), Status::Playing);
    assert!(harness.notes(P0)[1].0 < harness.notes(W0)[0].0);
    assert_eq!(
        (harness.note_kinds(P0), harness.note_kinds(W0)),
        (vec![Joined, Left], vec![Joined, Pressed])
    );
}

#[test]
fn a_command_whose_seat_expires_is_reported() {
    let mut scenario = scenario(&["cut:p0@2s+8s"]);
    scenario.settings.seat_hold = ms(1000);
    let mut harness = LogHarness::new(scenario);
    harness.at(2500).sim.command(P0, 1).unwrap();
    assert_eq!(harness.at(19_000).note_kinds(P0), [Joined, Dropped, Left, Joined]);
    assert_eq!(harness.finish_cleanly().commands_reported, 1);
}

/// Plays for 20 s, and returns whether the seat was lost, and the input delay.
fn play_from_afar(rtt: u64, input_delay: InputDelay) -> (bool, u32) {
    let mut scenario = Scenario { input_delay, ..scenario(&[]) };
    scenario.conditions.rtt = ms(rtt);
    let mut harness = LogHarness::new(scenario);
    for _ in 0..100 {
        harness.hold(P0, DOWN).pass(100).hold(P0, UP).pass(100);
    }
    (harness.note_kinds(P0).contains(&Left), harness.sim.client(P0).session().stats().input_delay)
}

#[test]
fn only_a_late_player_gets_input_delay_and_only_a_hopeless_one_loses_its_seat() {
    assert_eq!(play_from_afar(200, InputDelay::default()), (false, 0));
    assert!(matches!(play_from_afar(600, InputDelay::default()), (false, 6..=15)));
    assert_eq!(play_from_afar(1100, InputDelay::fixed(0)), (true, 0));
}

fn one_seat(players: usize, faults: &[&str]) -> TravelHarness {
    let mut scenario = Scenario { players, length: ms(100_000), ..scenario(faults) };
    scenario.settings.seats = 1;
    TravelHarness::new(scenario)
}

#[test]
fn an_idle_seat_is_taken_away_only_while_somebody_waits() {
    let mut harness = one_seat(2, &["join:p1@45s"]);
    assert_eq!(harness.at(44_000).status(P0), Status::Playing);
    assert_eq!(harness.at(46_000).status(P1), Status::Playing);
    let is_idle = |event: &Event<TravelGame>| {
        matches!(event, Event::Unseated { reason: LeaveReason::Idle, .. })
    };
    assert_eq!(harness.count(P0, is_idle), 1);
    // The first player asks again, and waits for as long as the second stays active.
    harness.at(70_000).sim.command(P1, 0).unwrap();
    assert_eq!(harness.at(99_000).status(P1), Status::Playing);
    assert_eq!(harness.at(101_000).status(P0), Status::Playing);
    harness.sim.client(P0).hold(0, Some(true));
    assert_eq!(harness.at(200_000).status(P0), Status::Playing);
}

#[test]
fn a_ticket_takes_only_the_seats_that_it_grants() {
    for seats in [1, 3] {
        let mut scenario = Scenario { players: 1, local_players: 8, ..scenario(&[]) };
        scenario.rights.seats = seats;
        let mut harness = TravelHarness::new(scenario);
        assert_eq!(harness.at(15_000).game(1).figures.len(), seats);
        let is_refused = |event: &Event<TravelGame>| {
            matches!(event, Event::Unseated { reason: LeaveReason::Forbidden, .. })
        };
        assert!(harness.count(P0, is_refused) >= 8 - seats);
    }
}

#[test]
fn the_queue_keeps_its_order_through_a_lost_network_and_a_change_of_host() {
    // The first in the queue is the last to come back.
    let joins = ["join:p1@3s", "join:p2@4s", "join:p3@5s", "cut:p1@7s+7s"];
    for (fault, pods, start_in) in [
        ("skew=0:p0@0s", 0, 0),
        ("crash:host@8s+1s", 0, 0),
        ("crash:host@8s+1s", 0, 60_000),
        ("crash:host@8s", 2, 0),
    ] {
        let mut scenario =
            Scenario { players: 4, pods, ..scenario(&[&joins[..], &[fault]].concat()) };
        (scenario.settings.seats, scenario.settings.start_in) = (1, ms(start_in));
        let mut harness = TravelHarness::new(scenario);
        let places = [0, 1, 2, 3]
            .map(|n| harness.at(25_000).sim.client(Who::Player(n)).session().queue_position());
        assert_eq!(places, [None, Some(1), Some(2), Some(3)], "{fault} {start_in}");
    }
}

#[test]
fn the_device_that_was_chosen_last_wins() {
    // In the second case, the older device is the first to reconnect after the host restarts.
    for faults in [&["cut:p0@3s+8s"][..], &["cut:p0@3s+6s", "crash:host@8s+1s", "cut:p1@8s+8s"]] {
        let mut harness = TravelHarness::new(scenario(&[faults, &["join:p1@6s"]].concat()));
        harness.sim.share_identity(P1, P0);
        let error = harness.sim.run_until(ms(30_000)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Replaced && error.to_string().starts_with("p0:"),
            "{error}"
        );
    }
}

/// Makes the watcher step in or out.
fn choose(harness: &mut LogHarness, wants_seat: bool) -> &mut LogHarness {
    harness.sim.client(W0).choose_seat(wants_seat);
    harness
}

#[test]
fn stepping_in_needs_no_intent_and_stepping_out_ignores_a_held_one() {
    let mut harness = LogHarness::new(scenario(&[]));
    assert_eq!(choose(harness.at(2000), true).at(9000).status(W0), Status::Playing);
    assert_eq!(
        choose(harness.hold(W0, DOWN).pass(500), false).pass(20).status(W0),
        Status::Watching
    );
    assert_eq!(harness.pass(600).note_kinds(W0), [Joined, Pressed, Left]);
    assert_eq!(harness.at(15_000).note_kinds(W0).len(), 3);
    harness.sim.client(W0).hold(0, None);
    assert_eq!(harness.pass(50).hold(W0, DOWN).pass(500).status(W0), Status::Playing);
    harness.sim.client(W0).hold(0, None);
    harness.finish_cleanly();
}

#[test]
fn a_place_in_the_queue_outlasts_the_game_loop_and_ends_at_once_with_a_cancel() {
    let mut scenario = scenario(&[]);
    scenario.settings.seats = 2;
    let mut harness = LogHarness::new(scenario);
    choose(harness.at(1000), true).pass(500).sim.client(W0).stop_loop(true);
    harness.at(9000).sim.client(W0).stop_loop(false);
    assert!(matches!(harness.pass(20).status(W0), Status::Queued { position: 1, .. }));
    choose(&mut harness, false).pass(100).sim.client(P0).choose_seat(false);
    assert_eq!(harness.at(15_000).status(W0), Status::Watching);
    assert_eq!((harness.note_kinds(W0), harness.note_kinds(P0)), (vec![], vec![Joined, Left]));
}
