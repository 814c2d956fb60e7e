//! Recordings and desync bundles, through the binary.

use std::fs;

use hushnet::{Event, LeaveReason, Peer};
use hushnet_arcade::{Pad, Yard};
use serde_json::Value;

use crate::{
    errors::assert_fails,
    eventually,
    process::{serve, start},
};

use crate::SAMPLES;

fn ending(report: &Value) -> [&Value; 2] {
    [&report["final_tick"], &report["final_hash"]]
}

#[test]
fn a_simulation_and_its_replay_agree() {
    let folder = tempfile::tempdir().unwrap();
    for (number, (game, how)) in [
        ("arcade", "--fault crash:host@4s+1s --fault corrupt:p1@7s"),
        ("arcade", "--topology ring --fault cut:p0@3s+5s"),
        ("plaza", "--hosts 3 --fault crash:host@5s"),
        ("plaza", "--topology full"),
    ]
    .into_iter()
    .enumerate()
    {
        let file = folder.path().join(number.to_string()).display().to_string();
        let run = format!(
            "simulate --game {game} --seconds 15 --watchers 2 --rtt 60ms {how} --record {file} --json"
        );
        let (simulated, replayed) = (
            start(&run).json(),
            start(&format!("replay --game {game} {file} --verify --json")).json(),
        );
        assert_eq!(ending(&simulated), ending(&replayed), "{how}");
        assert!(
            replayed["checkpoints_verified"].as_u64() > Some(20) && replayed["truncated"] == false,
            "{replayed}"
        );
        let sought = start(&format!("replay --game {game} {file} --from 1230 --json")).json();
        assert!(
            ending(&sought) == ending(&replayed)
                && sought["checkpoints_verified"].as_u64() < Some(12),
            "{sought}"
        );
        assert_fails(&run, 1, "it exists");
    }
}

#[test]
fn a_damaged_recording_is_refused_and_a_cut_one_is_read_up_to_the_cut() {
    let (folder, sample) = (tempfile::tempdir().unwrap(), format!("{SAMPLES}/format-1.recording"));
    let (whole, file) = (fs::read(&sample).unwrap(), folder.path().join("copy"));
    let replay = |bytes: &[u8]| {
        fs::write(&file, bytes)
            .map(|()| format!("replay {} --verify --json", file.display()))
            .unwrap()
    };
    for (at, words) in [
        (0, "it is not a recording"),
        (8, "its format is 3, and this build reads 1"),
        (whole.len() / 2, "damaged at byte"),
    ] {
        let mut flipped = whole.clone();
        flipped[at] ^= 2;
        assert_fails(&replay(&flipped), 1, words);
    }
    assert_fails(
        &format!("replay {sample} --game plaza"),
        1,
        "it belongs to the game sprocket-yard/1, not plaza/1",
    );
    assert_fails(&format!("replay {sample} --state 99999"), 2, "and not 99999");
    assert_fails(&replay(&whole[..30]), 1, "cut off before its first state");
    let cut = start(&replay(&whole[..whole.len() / 2])).json();
    assert!(cut["truncated"] == true && cut["checkpoints_verified"].as_u64() > Some(0), "{cut}");
}

#[test]
fn a_replay_that_leaves_its_recording_says_where() {
    let (folder, id) = (tempfile::tempdir().unwrap(), "sprocket-yard/1");
    let sample =
        hushnet_store::Recording::open(format!("{SAMPLES}/format-1.recording").as_ref(), id)
            .unwrap();
    let (file, (first, runs)) = (folder.path().join("copy"), sample.read_from(0));
    let mut recorder = hushnet_store::Recorder::create(&file).unwrap();
    recorder.begin(sample.title.clone(), (0, first)).unwrap();
    for mut run in runs {
        run.facts.retain(|_| run.end != 180);
        let snapshot = (run.end == 600).then(|| sample.read_from(600).0);
        recorder.add(run, snapshot).unwrap();
    }
    assert_fails(
        &format!("replay {}", file.display()),
        1,
        "between the ticks 120 and 180, and at 600 ",
    );
}

#[test]
fn the_samples_of_format_1_open() {
    let replay =
        |flags| start(&format!("replay {SAMPLES}/format-1.recording --json {flags}")).json();
    assert_eq!(replay("")["final_hash"], "d14d17d288d9be5e");
    let plaza = format!("replay --game plaza {SAMPLES}/format-1-plaza.recording --json");
    assert_eq!(start(&plaza).json()["final_hash"], "bc829417ce3c2c3f");
    let state = replay("--state 615");
    assert!(
        state["game"]["age"] == 615 && state["game"]["runners"].as_object().unwrap().len() == 2,
        "{state}"
    );
    assert!(replay("--profile")["queries"][0]["rollbacks_avoided"].as_u64() > Some(0));
    let finding = start(&format!("desync {SAMPLES}/format-1.desync")).text();
    assert!(
        finding.contains("the client that saved this went wrong") && finding.contains("game.age"),
        "{finding}"
    );
    assert_fails(&format!("desync {SAMPLES}/format-1.recording"), 1, "it is not a desync bundle");
}

#[test]
fn a_server_and_a_demo_record_what_their_watchers_see() {
    let data = tempfile::tempdir().unwrap();
    let at = data.path().display();
    let (server, url) = serve(data.path(), &format!("--bots 2 --record {at}/served"));
    let drill = start(&format!("watch {url} --drill-desync --json --bundles {at}/bundles"));
    let is_bundle = |path: &std::path::PathBuf| path.extension().unwrap() == "desync";
    let bundle = eventually(|| {
        fs::read_dir(format!("{at}/bundles")).ok()?.map(|file| file.unwrap().path()).find(is_bundle)
    });
    drop(drill);
    assert_eq!(
        start(&format!("desync {} --json", bundle.display())).json()["differences"]
            .as_array()
            .map(Vec::is_empty),
        Some(false)
    );

    let peer = Peer::<Yard>::connect(&url.parse().unwrap()).unwrap();
    let (tick, hash) = eventually(|| peer.stats().checkpoint);
    server.terminate().text();
    let recording =
        hushnet_store::Recording::open(&data.path().join("served"), "sprocket-yard/1").unwrap();
    assert!(!recording.truncated);
    assert_eq!(
        hushnet_tools::Replay::<Yard>::at(&recording, tick).unwrap().checkpoint,
        (tick, hash)
    );

    let demo = start(&format!("demo --watchers 2 --seconds 2 --json --record {at}/demo")).json();
    let replayed = start(&format!("replay {at}/demo --json")).json();
    assert!(
        replayed["final_tick"].as_u64().unwrap() + 60 >= demo["final_tick"].as_u64().unwrap(),
        "{replayed}"
    );
}

#[test]
fn a_recording_is_served_as_if_it_were_live() {
    let data = tempfile::tempdir().unwrap();
    let at = data.path().display();
    start(&format!("simulate --seconds 200 --players 2 --watchers 0 --record {at}/long")).text();
    let server =
        start(&format!("replay {at}/long --serve --from 700 --listen 127.0.0.1:0 --data {at}"));
    let url = eventually(|| fs::read_to_string(data.path().join("url")).ok());
    let mut peer = Peer::<Yard>::connect(&url.trim().parse().unwrap()).unwrap();
    let is_refusal = |event: &Event<Yard>| {
        matches!(event, Event::Unseated { reason: LeaveReason::Forbidden, .. })
    };
    eventually(|| {
        peer.frame(|_, _| Some(Pad::default()))
            .unwrap()
            .events()
            .iter()
            .any(is_refusal)
            .then_some(())
    });
    eventually(|| (peer.stats().checkpoints_verified > 2).then_some(()));
    let stats = peer.stats();
    assert!(
        stats.final_tick > 600 && stats.players == 2 && stats.hash_mismatches == 0,
        "{stats:?}"
    );
    server.terminate().text();
}

#[test]
fn a_killed_server_starts_again_and_records_to_a_new_file() {
    let data = tempfile::tempdir().unwrap();
    let flags = format!("--record {}/show.recording", data.path().display());
    let mut kept = Vec::new();
    for name in ["show.recording", "show-2.recording", "show-3.recording"] {
        let (mut server, _) = serve(data.path(), &flags);
        let file = data.path().join(name);
        eventually(|| hushnet_store::Recording::open(&file, "sprocket-yard/1").ok());
        if !kept.is_empty() {
            server.logged(name);
        }
        drop(server);
        kept.push((fs::read(&file).unwrap(), file));
    }
    for (bytes, file) in kept {
        assert_eq!(fs::read(&file).unwrap(), bytes);
        start(&format!("replay {} --verify", file.display())).text();
    }
}
