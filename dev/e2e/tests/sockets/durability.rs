//! Whatever a server has acknowledged must survive its crash.

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use hushnet_base::{Channel, Conditions, NetEvent};
use hushnet_runtime::runtime;
use hushnet_transport::{Dialer, Identity};
use serde_json::Value;

use crate::{
    admin::Admin,
    cluster::prepare,
    errors::assert_fails,
    eventually,
    process::{serve, start},
};

const FLAGS: &str = "--admin 127.0.0.1:0 --sleep-after 300ms";

fn area(data: &Path, name: &str) -> Option<Value> {
    Admin::of(data).rows("areas").into_iter().find(|area| area["name"] == name)
}

#[test]
fn clients_play_on_after_restarts_that_lose_state() {
    let _data = prepare();
    hushnet_e2e::losses::lose_state(3).unwrap();
}

#[test]
fn a_restarted_server_resets_the_links_that_it_had() {
    let data = prepare();
    let (server, url) = serve(data.path(), "");
    let dialer = Dialer {
        identity: Identity::generate(),
        url: url.parse().unwrap(),
        socket: None,
        conditions: Conditions::default(),
    };
    let (link, reader) = runtime().block_on(dialer.dial(None)).unwrap();
    let (sender, reasons) = std::sync::mpsc::channel();
    runtime().spawn(reader.run(move |event| {
        if let NetEvent::Closed(close_reason) = event {
            sender.send(close_reason.reason).unwrap();
        }
        async {}
    }));
    drop(server);
    let _server = serve(data.path(), "");
    let reason = eventually(|| {
        link.send(Channel::Datagram, vec![0; 100].into());
        reasons.try_recv().ok()
    });
    assert!(reason.contains("has restarted"), "{reason}");
}

#[test]
fn an_acknowledged_command_outlasts_a_kill_and_its_retry_applies_once() {
    let _data = prepare();
    hushnet_e2e::losses::kill_after_commands(2).unwrap();
}

#[test]
fn a_key_that_is_used_for_another_command_is_a_wrong_call() {
    let data = prepare();
    let _server = serve(data.path(), FLAGS);
    let admin = Admin::of(data.path());
    assert!(admin.call("command main \"Wave\" --key one")["tick"].is_u64());
    assert_fails(&format!("{} command main \"Cheer\" --key one", admin.0), 2, "another command");
}

#[test]
fn a_delay_a_pause_and_a_countdown_outlast_a_kill_and_a_sleep() {
    let data = prepare();
    let server = serve(data.path(), FLAGS);
    for call in ["delay main 30s", "pause main", "start room-1 1h", "delay room-1 20s"] {
        Admin::of(data.path()).call(call);
    }
    eventually(|| area(data.path(), "room-1").is_none().then_some(()));
    drop(server);

    let (_server, url) = serve(data.path(), FLAGS);
    let main = area(data.path(), "main").unwrap();
    assert!(main["state"] == "paused" && main["broadcast_delay_ms"] == 30_000, "{main}");
    let _watcher = start(&format!("watch {} --seconds 600", url.replace("/main", "/room-1")));
    let room = eventually(|| area(data.path(), "room-1"));
    assert!(room["state"] == "starting" && room["broadcast_delay_ms"] == 20_000, "{room}");
}

#[test]
fn an_operators_delay_yields_only_to_a_flag_that_has_been_raised_above_it() {
    let data = prepare();
    let flags = |delay: &str| format!("{FLAGS} --broadcast-delay {delay}");
    let server = serve(data.path(), &flags("20s"));
    Admin::of(data.path()).call("delay main 10s");
    drop(server);
    for (flag, delay_ms) in [("20s", 10_000), ("0s", 10_000), ("30s", 30_000)] {
        let _server = serve(data.path(), &flags(flag));
        assert_eq!(area(data.path(), "main").unwrap()["broadcast_delay_ms"], delay_ms, "{flag}");
    }
}

#[test]
fn bots_take_their_own_seats_back_after_a_kill() {
    let (data, flags) = (prepare(), format!("{FLAGS} --bots 2"));
    let [before, after] = [(); 2].map(|()| {
        let _server = serve(data.path(), &flags);
        let tick = || area(data.path(), "main").unwrap()["tick"].as_u64().unwrap();
        let players = || area(data.path(), "main").unwrap()["players"].as_u64().unwrap();
        let goal = eventually(|| (players() >= 2).then(tick)) + 120;
        eventually(|| (tick() > goal).then(players))
    });
    assert_eq!((before, after), (2, 2));
}

#[test]
fn the_loss_of_the_only_journal_is_logged() {
    let data = prepare();
    drop(serve(data.path(), FLAGS));
    fs::remove_file(data.path().join("areas/main/0000000000000.journal")).unwrap();
    let (mut server, _) = serve(data.path(), FLAGS);
    assert!(server.logged("the newest journal is gone").contains("main"));
}

#[test]
fn the_wait_before_the_start_is_not_counted_anew() {
    let data = prepare();
    let flags = format!("{FLAGS} --start-in 8s");
    drop(serve(data.path(), &flags));
    thread::sleep(Duration::from_secs(8));
    let (_server, url) = serve(data.path(), &flags);
    let _watcher = start(&format!("watch {} --seconds 600", url.replace("/main", "/room-1")));
    for name in ["main", "room-1"] {
        assert_eq!(eventually(|| area(data.path(), name))["state"], "running");
    }
}

#[test]
fn a_server_that_was_frozen_goes_on_where_it_stopped() {
    let data = prepare();
    let (server, _) = hushnet_e2e::binary::Process::listen("serve", data.path(), FLAGS).unwrap();
    let tick = || area(data.path(), "main").unwrap()["tick"].as_f64().unwrap();
    let (since, before) = (Instant::now(), tick());
    server.signal("STOP").unwrap();
    thread::sleep(Duration::from_secs(6));
    server.signal("CONT").unwrap();
    let after = eventually(|| Some(tick()).filter(|&tick| tick > before + 60.0));
    // At most one of the six seconds can be made up for by seals that were under way.
    assert!(after - before < (since.elapsed().as_secs_f64() - 5.0) * 60.0, "{before} to {after}");
}

#[test]
fn an_area_whose_journal_is_put_right_runs_again_and_no_viewer_sees_the_path() {
    let data = prepare();
    let (mut server, url) = serve(data.path(), FLAGS);
    let watch = format!("watch {} --seconds 1", url.replace("/main", "/room-1"));
    start(&watch).text();
    let folder = data.path().join("areas/room-1");
    eventually(|| (!folder.join("awake").exists()).then_some(()));

    let path = folder.join("0000000000000.journal");
    let whole = fs::read(&path).unwrap();
    fs::write(&path, [&whole[..40], &[whole[40] ^ 1], &whole[41..]].concat()).unwrap();
    let told = String::from_utf8(start(&watch).output().stderr).unwrap();
    assert!(told.contains("room-1 cannot be read now") && !told.contains("journal"), "{told}");
    assert!(server.logged("the area has stopped").contains("0000000000000.journal: it is damaged"));
    assert_eq!(area(data.path(), "room-1").unwrap()["state"], "failed");

    fs::write(&path, whole).unwrap();
    eventually(|| start(&watch).output().status.success().then_some(()));
}
