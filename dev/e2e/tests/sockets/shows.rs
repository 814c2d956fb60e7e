//! A show that a backend runs: reports, seats, the crowd and upgrades.

use std::time::Duration;

use hushnet::{ErrorKind, Peer, Status, player_of_subject};
use hushnet_ball::{Ball, Pad};
use hushnet_e2e::shows::{self, Delivery, ShowServer, eavesdropper::Eavesdropper};
use hushnet_proto::{Play, Watch, hello::Purpose};
use serde_json::json;

use crate::{cluster::prepare, eventually};

#[test]
#[ignore = "needs the example backend's packages"]
fn the_backend_gets_each_result_once_by_webhook() {
    let _data = prepare();
    shows::results_across_kills(Delivery::Webhook, 3, Duration::ZERO).unwrap();
}

#[test]
#[ignore = "needs the example backend's packages"]
fn the_backend_gets_each_result_once_from_the_stream() {
    let _data = prepare();
    shows::results_across_kills(Delivery::Stream, 3, Duration::ZERO).unwrap();
}

#[test]
fn finalists_take_the_seats_of_guests_while_others_queue() {
    let _data = prepare();
    shows::finalist(5).unwrap();
}

#[test]
fn a_sealed_quiz_shows_no_total_and_its_winners_answered_right() {
    let _data = prepare();
    shows::sealed_quiz(30, 15).unwrap();
}

#[test]
fn the_game_sees_the_pointers_of_a_load_test() {
    let _data = prepare();
    shows::pointers(20, 5).unwrap();
}

#[test]
fn a_large_level_is_sent_once_and_is_in_no_snapshot() {
    let _data = prepare();
    shows::large_level().unwrap();
}

#[test]
fn stored_standings_go_to_the_next_version_and_no_tick_is_replayed_by_it() {
    let _data = prepare();
    shows::upgrade_stored().unwrap();
}

#[test]
fn a_players_data_is_public_and_signed_and_its_subject_is_neither_sent_nor_stored_in_the_state() {
    let _data = prepare();
    let server = ShowServer::start("").unwrap();
    server.create("main", &json!({"match_seconds": 3600})).unwrap();
    let listen = |subject, purpose| {
        Eavesdropper::connect(&server.url, server.ticket(subject, None).unwrap(), purpose).unwrap()
    };
    let play = Play { name: r#"{"team":0}"#.into(), slots: vec![0], ..Play::default() };
    let early = [listen("a", Purpose::Watch(Watch::default())), listen("b", Purpose::Play(play))];
    let (subject, data) = ("secret-account-17", json!({"name": "Public Ada", "team": 1}));
    let mut ada = server.peer(subject, Some(data)).unwrap().connect().unwrap();
    let state = eventually(|| {
        let status = ada.frame(|_, _| Some(Pad::default())).unwrap().status();
        let state = server.admin("state main").unwrap().to_string();
        (status == Status::Playing && state.contains("Public Ada")).then_some(state)
    });
    assert_eq!(state.matches("Finalist").count(), 1, "{state}");
    let late = listen("c", Purpose::Watch(Watch::default()));
    for eavesdropper in early.iter().chain([&late]) {
        eventually(|| {
            ada.frame(|_, _| Some(Pad::default())).unwrap();
            eavesdropper.has_heard("Public Ada").then_some(())
        });
        assert!(!eavesdropper.has_heard(subject));
    }

    // A guest takes the claims of a finalist's ticket, and keeps its own signature.
    let [finalist, guest] =
        [Some(json!({"team": 0})), None].map(|data| server.ticket("guest", data).unwrap());
    let forged =
        format!("{}.{}", finalist.rsplit_once('.').unwrap().0, guest.rsplit_once('.').unwrap().1);
    let error =
        Peer::<Ball>::builder(&server.url).ticket(forged.parse().unwrap()).connect().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");

    let error =
        server.peer("wordy", Some(json!("x".repeat(600)))).unwrap().connect().err().unwrap();
    assert!(error.to_string().contains("data") && error.to_string().contains("512"), "{error}");
    assert!(ada.health().is_ok());
}

#[test]
fn the_documented_player_ids_are_those_of_the_servers() {
    let _data = prepare();
    let server = ShowServer::start("").unwrap();
    let docs = include_str!("../../../../docs/backend.md");
    for subject in ["account-7", "zoë@example.org"] {
        let id = player_of_subject(subject).to_string();
        assert!(docs.contains(&format!("| `{subject}` | `{id}` |")), "{subject} is {id}");
        assert_eq!(server.admin(&format!("player {subject}")).unwrap()["player"], id);
    }
}
