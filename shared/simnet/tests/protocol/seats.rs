//! Stepping in and out, the queue, and losing a seat.

use hushnet_base::ErrorKind;
use hushnet_client::{Event, InputDelay, LeaveReason, Status};
use hushnet_simnet::{Scenario, Who};

use crate::{
    fact_log::{Note::*, *},
    travel_game::{Show, Tour},
};

#[test]
fn a_watcher_steps_in_plays_and_falls_silent_again() {
    let mut stage = Stage::new(scenario(&[]));
    stage.at(2000);
    assert_eq!(stage.0.command(W0, 1).unwrap_err().kind(), ErrorKind::NotSeated);
    assert_eq!(stage.0.client(W0).messages_after_hello(), 0);
    assert_eq!(stage.hold(W0, DOWN).pass(300).status(W0), Status::Playing);
    stage.0.client(W0).hold(0, None);
    assert_eq!(stage.at(7000).story(W0), [Joined, Pressed, Released, Left]);
    let sent = stage.0.client(W0).messages_after_hello();
    assert_eq!(stage.at(15_000).status(W0), Status::Watching);
    assert_eq!(stage.0.client(W0).messages_after_hello(), sent);
    stage.assert_all_show_the_hosts_notes();
    stage.finish_cleanly();
}

#[test]
fn the_queue_moves_up_when_a_seat_is_freed() {
    let mut scenario = scenario(&[]);
    scenario.settings.seats = 2;
    let mut stage = Stage::new(scenario);
    stage.at(1000).hold(W0, DOWN).at(2000);
    assert!(matches!(stage.status(W0), Status::Queued { position: 1, .. }));
    stage.0.client(P0).hold(0, None);
    assert_eq!(stage.at(7000).status(W0), Status::Playing);
    assert!(stage.notes(P0)[1].0 < stage.notes(W0)[0].0);
    assert_eq!((stage.story(P0), stage.story(W0)), (vec![Joined, Left], vec![Joined, Pressed]));
}

#[test]
fn a_command_whose_seat_expires_is_reported() {
    let mut scenario = scenario(&["cut:p0@2s+8s"]);
    scenario.settings.seat_hold = ms(1000);
    let mut stage = Stage::new(scenario);
    stage.at(2500).0.command(P0, 1).unwrap();
    assert_eq!(stage.at(19_000).story(P0), [Joined, Dropped, Left, Joined]);
    assert_eq!(stage.finish_cleanly().commands_reported, 1);
}

/// Plays for 20 s, and returns whether the seat was lost, and the input delay.
fn play_from_afar(rtt: u64, input_delay: InputDelay) -> (bool, u32) {
    let mut scenario = Scenario { input_delay, ..scenario(&[]) };
    scenario.conditions.rtt = ms(rtt);
    let mut stage = Stage::new(scenario);
    for _ in 0..100 {
        stage.hold(P0, DOWN).pass(100).hold(P0, UP).pass(100);
    }
    (stage.story(P0).contains(&Left), stage.0.client(P0).session().stats().input_delay)
}

#[test]
fn only_a_late_player_gets_input_delay_and_only_a_hopeless_one_loses_its_seat() {
    assert_eq!(play_from_afar(200, InputDelay::default()), (false, 0));
    assert!(matches!(play_from_afar(600, InputDelay::default()), (false, 6..=15)));
    assert_eq!(play_from_afar(1100, InputDelay::fixed(0)), (true, 0));
}

fn one_seat(players: usize, faults: &[&str]) -> Show {
    let mut scenario = Scenario { players, length: ms(100_000), ..scenario(faults) };
    scenario.settings.seats = 1;
    Show::new(scenario)
}

#[test]
fn a_seat_that_is_hands_off_passes_on_only_while_somebody_waits() {
    let mut show = one_seat(2, &["join:p1@45s"]);
    assert_eq!(show.at(44_000).status(P0), Status::Playing);
    assert_eq!(show.at(46_000).status(P1), Status::Playing);
    let is_idle =
        |event: &Event<Tour>| matches!(event, Event::Unseated { reason: LeaveReason::Idle, .. });
    assert_eq!(show.count(P0, is_idle), 1);
    // The first asks again, and waits for as long as the second does anything.
    show.at(70_000).0.command(P1, 0).unwrap();
    assert_eq!(show.at(99_000).status(P1), Status::Playing);
    assert_eq!(show.at(101_000).status(P0), Status::Playing);
    show.0.client(P0).hold(0, Some(true));
    assert_eq!(show.at(200_000).status(P0), Status::Playing);
}

#[test]
fn a_ticket_takes_only_the_seats_that_it_grants() {
    for seats in [1, 3] {
        let mut scenario = Scenario { players: 1, local_players: 8, ..scenario(&[]) };
        scenario.rights.seats = seats;
        let mut show = Show::new(scenario);
        assert_eq!(show.at(15_000).game(1).figures.len(), seats);
        let is_refused = |event: &Event<Tour>| {
            matches!(event, Event::Unseated { reason: LeaveReason::Forbidden, .. })
        };
        assert!(show.count(P0, is_refused) >= 8 - seats);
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
        let mut show = Show::new(scenario);
        let places = [0, 1, 2, 3]
            .map(|n| show.at(25_000).0.client(Who::Player(n)).session().queue_position());
        assert_eq!(places, [None, Some(1), Some(2), Some(3)], "{fault} {start_in}");
    }
}

#[test]
fn the_device_that_was_chosen_last_wins() {
    // In the second case the laptop is the first to be back after a restart.
    for faults in [&["cut:p0@3s+8s"][..], &["cut:p0@3s+6s", "crash:host@8s+1s", "cut:p1@8s+8s"]] {
        let mut show = Show::new(scenario(&[faults, &["join:p1@6s"]].concat()));
        show.0.share_identity(P1, P0);
        let error = show.0.run_until(ms(30_000)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Replaced && error.to_string().starts_with("p0:"),
            "{error}"
        );
    }
}
