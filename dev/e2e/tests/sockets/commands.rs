//! Each command at a small size.

use std::fs;

use hushnet::Peer;
use hushnet_arcade::Yard;

use crate::{
    eventually,
    process::{address, serve, start},
};

#[test]
fn every_watcher_of_a_demo_runs_the_game_in_silence() {
    let report = start("demo --players 4 --watchers 70 --seconds 3 --json").json();
    for all in ["watchers_connected", "watchers_simulating"] {
        assert_eq!(report[all], 70, "{report}");
    }
    for none in ["hash_mismatches", "feed_gaps", "watcher_messages_after_join"] {
        assert_eq!(report[none], 0, "{report}");
    }
    assert!(report["checkpoints_verified"].as_u64() >= Some(70), "{report}");
    assert!(report["final_tick"].as_u64() > report["first_tick"].as_u64(), "{report}");
    assert!(
        report["delay_ms"]["p50"].as_f64() >= Some(200.0),
        "nothing is sealed sooner: {report}"
    );
}

#[test]
fn a_demo_prints_plain_lines_without_a_terminal() {
    let text = start("demo --players 1 --watchers 2 --seconds 2").text();
    assert!(text.contains(" s  watchers ") && !text.contains('\x1b'), "{text}");
}

#[test]
fn two_processes_play_together_and_a_third_joins_late() {
    let data = tempfile::tempdir().unwrap();
    let (server, url) = serve(data.path(), "");
    let players =
        ["a", "b"].map(|name| start(&format!("play {url} --bot --rtt 60ms --name {name} --json")));
    let mut witness = Peer::<Yard>::connect(&url.parse().unwrap()).unwrap();
    let mut see = |wanted: &dyn Fn(&Yard, u64) -> bool| {
        eventually(|| {
            let frame = witness.frame(|_, _| None).unwrap();
            wanted(frame.state(), frame.tick()).then_some(frame.tick())
        })
    };
    let both = see(&|yard, _| yard.runners().len() == 2);
    see(&|_, tick| tick > both + 240);

    let late = start(&format!("watch {url} --seconds 4 --json")).json();
    assert!(late["live_tick"].as_u64() > Some(both + 120), "{late}");
    assert_eq!((&late["players_seen"], &late["frames_played"]), (&2.into(), &0.into()), "{late}");
    for report in players.map(|player| player.terminate().json()) {
        assert_eq!((&report["players_seen"], &report["hash_mismatches"]), (&2.into(), &0.into()));
        for some in ["checkpoints_verified", "raw_rollbacks", "frames_played"] {
            assert!(report[some].as_u64() > Some(0), "{report}");
        }
    }
    see(&|yard, _| yard.runners().is_empty());
    assert_eq!(address(data.path(), "url"), url);
    assert_eq!(server.terminate().text(), "", "it prints nothing after its URL");
    assert!(!data.path().join("url").exists());
}

#[test]
fn a_stored_key_keeps_its_fingerprint() {
    let data = tempfile::tempdir().unwrap();
    fs::write(
        data.path().join("key"),
        include_bytes!("../../../../games/stock/samples/server.key"),
    )
    .unwrap();
    let (_server, url) = serve(data.path(), "");
    assert!(
        url.starts_with(
            "hushnet://143c6677f459a2ff0025d1ad88f47e4dd6dc3dacfa5fadaafd31c3b619c8ee90@127.0.0.1:"
        ),
        "{url}"
    );
}

#[test]
fn a_seed_gives_the_same_bytes() {
    let call = "simulate --topology hosted --players 4 --watchers 10 --seconds 10 --rtt 100ms \
                --jitter 20ms --loss 5% --seed 1 --fault crash:p0,w1@2s+1s --json";
    let text = start(call).text();
    assert!(text.starts_with(r#"{"converged":true,"replay_matches":true,"#), "{text}");
    assert_eq!(text, start(call).text());
}

#[test]
fn a_simulated_cluster_counts_its_inputs_and_its_feed() {
    let report = start("simulate --hosts 3 --players 2 --watchers 2 --seconds 5 --json").json();
    for key in ["input_changes", "input_changes_fed", "feed_bytes"] {
        assert!(report[key].as_u64().unwrap() > 0, "{key}: {report}");
    }
}
