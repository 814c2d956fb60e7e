//! Stepping in and out, the queue, and losing a seat.

use hushnet_simnet::Scenario;
use hushnet_sync::client::{ErrorKind, InputDelay, Status};

use crate::diary::{Note::*, *};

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
