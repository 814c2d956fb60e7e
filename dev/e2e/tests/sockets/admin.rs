//! The admin API, through `hushnet admin`.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use hushnet::{ErrorKind, Identity, Peer, Status};
use hushnet_arcade::Yard;
use hushnet_e2e::binary::Process;
use hushnet_protocol::codec::decode_snapshot;
use serde_json::Value;

use crate::{
    cluster::prepare,
    errors::assert_fails,
    eventually,
    process::{Running, address, serve, start},
};

pub struct Admin(pub String);

impl Admin {
    pub fn of(data: &Path) -> Self {
        Self(format!("admin --at {}", address(data, "admin")))
    }

    pub fn call(&self, call: &str) -> Value {
        start(&format!("{} --json {call}", self.0)).json()
    }

    /// The only list in an answer.
    pub fn rows(&self, call: &str) -> Vec<Value> {
        self.call(call).as_object().unwrap().values().next().unwrap().as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn await_row(&self, call: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(|| {
            std::thread::sleep(Duration::from_millis(200));
            self.rows(call).into_iter().find(&wanted)
        })
    }
}

#[test]
fn a_directory_answers_for_its_host_and_its_relay() {
    let data = prepare();
    let home = data.path().join("directory");
    let (_directory, url) = Process::listen("directory", &home, "--admin 127.0.0.1:0").unwrap();
    let (admin, flags) =
        (Admin::of(&home), format!("--key {} --directory {url}", home.join("key").display()));
    let _nodes = ["area", "relay"]
        .map(|role| Process::listen(role, &data.path().join(role), &flags).unwrap());
    let [host, relay] =
        ["area", "relay"].map(|role| admin.await_row("nodes", |node| node["role"] == role));
    assert!(host["shards"] == serde_json::json!([0]) && host["shard_count"] == 1, "{host}");

    let _crowd =
        Process::load(&url, "--players 2 --watchers 30 --simulating 1 --seconds 600 --rtt 100ms")
            .unwrap();
    let area = admin
        .await_row("areas", |area| area["watchers"].as_u64() >= Some(30) && area["players"] == 2);
    assert_eq!(
        (&area["name"], &area["node"], &area["state"]),
        (&"main".into(), &host["address"], &"running".into())
    );
    let watchers = admin.rows("participants --role watcher");
    assert!(
        watchers.iter().map(|watcher| watcher["identity"].as_str()).collect::<BTreeSet<_>>().len()
            >= 30
    );
    assert!(watchers.iter().all(|watcher| watcher["node"] == relay["address"]));
    assert_eq!(admin.rows("participants --limit 7").len(), 7);

    let rollback = admin.await_row("rollbacks", |rollback| {
        rollback["query"].as_str().unwrap().contains("games/arcade/src/")
    });
    assert!(
        rollback["depth"].as_u64() > Some(0) && rollback["cause"].as_str().unwrap().len() == 16,
        "{rollback}"
    );
    let table = start(&format!("{} rollbacks --limit 1", admin.0)).text();
    assert!(table.starts_with("TIME") && table.lines().count() == 2, "{table}");

    let _slow = start(&format!("play {url} --bot --name slow --rtt 700ms --input-delay 0 --json"));
    let slow = admin.await_row("participants --lagging", |player| player["name"] == "slow");
    assert!(slow["late_facts"].as_u64() > Some(0) && slow["rtt_ms"].as_u64() > Some(300), "{slow}");

    let _drill =
        start(&format!("watch {url} --drill-desync --json --bundles {}", data.path().display()));
    let [desync, recovery] = ["DESYNC", "RECOVERY"].map(|kind| {
        admin.await_row("desyncs", |event| event["kind"] == format!("EVENT_KIND_{kind}"))
    });
    assert_eq!((&desync["identity"], &desync["node"]), (&recovery["identity"], &relay["address"]));
}

#[test]
fn an_area_is_paused_resumed_and_started_later_with_nobody_losing_a_seat() {
    let data = prepare();
    let (_server, url) = serve(data.path(), "--admin 127.0.0.1:0");
    let (admin, url) = (Admin::of(data.path()), url.parse().unwrap());
    let mut player = Peer::<Yard>::builder(&url).passive_after(crate::PATIENCE).connect().unwrap();
    let mut watcher = Peer::<Yard>::connect(&url).unwrap();
    let mut until = |wanted: &dyn Fn([Status; 2], [u64; 2]) -> bool| {
        eventually(|| {
            let frames =
                [player.frame(|_, _| Some(Default::default())), watcher.frame(|_, _| None)]
                    .map(Result::unwrap);
            wanted(
                frames.each_ref().map(|frame| frame.status()),
                frames.each_ref().map(|frame| frame.tick()),
            )
            .then_some(())
        })
    };
    until(&|statuses, _| statuses[0] == Status::Playing);
    admin.call("pause main");
    until(&|statuses, _| statuses == [Status::Paused; 2]);
    let tick = admin.await_row("areas", |area| area["state"] == "paused")["tick"].as_u64().unwrap();
    std::thread::sleep(Duration::from_secs(1));
    admin.call("start main 1h");
    until(&|statuses, _| {
        statuses.iter().all(|status| matches!(status, Status::Starting { starts_in, .. } if starts_in.as_secs() > 3000))
    });
    // A seal that was under way may have followed the pause.
    let later =
        admin.await_row("areas", |area| area["state"] == "starting")["tick"].as_u64().unwrap();
    assert!(later < tick + 60, "{tick} and {later}");
    admin.call("resume main");
    until(&|statuses, ticks| statuses[0] == Status::Playing && ticks[1] > later + 120);
    assert_eq!(player.stats().hash_mismatches + watcher.stats().hash_mismatches, 0);
    assert_eq!(
        admin.rows("events").iter().filter(|event| event["kind"] == "EVENT_KIND_ACTION").count(),
        3
    );
}

#[test]
fn commands_delays_and_snapshots_reach_their_area_or_are_refused() {
    let data = prepare();
    let (_server, url) = serve(data.path(), "--admin 127.0.0.1:0");
    let (admin, file) = (Admin::of(data.path()), data.path().join("snapshot"));
    let mut peer = Peer::<Yard>::connect(&url.parse().unwrap()).unwrap();
    let mut cheers = || {
        std::thread::sleep(Duration::from_millis(10));
        let frame = peer.frame(|_, _| Some(Default::default())).unwrap();
        serde_json::to_string(frame.state()).unwrap().contains("\"Cheer\"")
    };
    assert!(!cheers());
    // A runner cheers only for a moment, and only once it has a seat.
    eventually(|| {
        admin.call("command main \"Cheer\"");
        (0..100).any(|_| cheers()).then_some(())
    });
    let verified = peer.stats().checkpoints_verified;
    eventually(|| (peer.stats().checkpoints_verified > verified + 2).then_some(()));
    assert_eq!(peer.stats().hash_mismatches, 0);
    admin.call("delay main 2s");
    admin.await_row("areas", |area| area["broadcast_delay_ms"] == 2000);
    admin.call(&format!("snapshot main {}", file.display()));
    assert!(
        decode_snapshot::<Yard>(fs::read(file).unwrap().into(), &Default::default())
            .unwrap()
            .tick()
            > 0
    );
    for (call, words) in [
        ("command main 7", "not a valid command of"),
        ("delay main 1h", "broadcast delay"),
        ("pause nowhere", "nowhere"),
        ("start main soon", "in UTC"),
        ("start main 60days", "the wait before the start"),
        (&format!("command main \"Cheer\" --key {}", "k".repeat(129)), "the key's length"),
        (&format!("command main {}", "7".repeat(20_000)), "too large"),
        ("kick me", "16 hex"),
        ("ban me", "16 hex"),
        ("rollbacks me", "16 hex"),
    ] {
        assert_fails(&format!("{} {call}", admin.0), 2, words);
    }
}

#[test]
fn a_kicked_client_may_come_back_and_a_banned_one_not_even_after_a_restart() {
    let (data, identity) = (prepare(), Identity::generate());
    let (server, url) = serve(data.path(), "--admin 127.0.0.1:0");
    let join = || Peer::<Yard>::builder(&url.parse().unwrap()).identity(identity.clone()).connect();
    for verb in ["kick", "ban"] {
        let peer = join().unwrap();
        Admin::of(data.path()).call(&format!("{verb} {} --reason spam", peer.player()));
        let error = eventually(|| peer.health().err());
        assert!(
            error.kind() == ErrorKind::Denied && error.to_string().ends_with("ed: spam"),
            "{error}"
        );
    }
    server.terminate().text();
    let _server = serve(data.path(), "--admin 127.0.0.1:0");
    let denial = hushnet::Denial::Banned("spam".to_owned());
    assert_eq!(join().err().unwrap().denial(), Some(&denial));
    let bans = fs::read_to_string(data.path().join("bans")).unwrap();
    Admin::of(data.path()).call(&format!("unban {}", &bans.lines().nth(1).unwrap()[..16]));
    join().unwrap();
}

#[test]
fn a_ban_frees_a_seat_that_is_held_and_the_queue_is_listed() {
    let data = prepare();
    let flags = "--admin 127.0.0.1:0 --seats 2 --seat-hold 1h --idle-limit 1h";
    let (server, url) = serve(data.path(), flags);
    let admin = Admin::of(data.path());
    let join = |name: &str| {
        let bot = start(&format!("play {url} --bot --name {name} --json"));
        (bot, admin.await_row("participants --role player", |row| row["name"] == name))
    };
    let [(first_bot, first), (second_bot, second)] = ["first", "second"].map(join);
    admin.await_row("areas", |area| area["players"] == 2);
    let (third_bot, _) = join("third");
    admin.await_row("participants third", |row| row["queue_position"] == 1);
    assert_eq!(admin.rows("participants first --role player")[0]["queue_position"], 0);

    drop((first_bot, second_bot, third_bot));
    eventually(|| admin.rows("participants --role player").is_empty().then_some(()));
    admin.call(&format!("ban {}", first["identity"].as_str().unwrap()));
    admin.await_row("areas", |area| area["players"] == 1);

    // This ban is newer than the stored area, as after a crash.
    server.terminate().text();
    let file = data.path().join("bans");
    let ban = format!("{} banned 7\n", second["identity"].as_str().unwrap());
    fs::write(&file, fs::read_to_string(&file).unwrap() + &ban).unwrap();
    let _server = serve(data.path(), flags);
    Admin::of(data.path()).await_row("areas", |area| area["players"] == 0);
}

#[test]
fn a_relay_and_its_directory_catch_up_on_each_others_bans_and_a_pause_gets_through() {
    const SAMPLE: &str = include_str!("../../../../games/stock/samples/format-1.bans");
    let data = prepare();
    let (home, missed) = (data.path().join("relay"), "2222222222222220 banned 7\n");
    fs::create_dir(&home).unwrap();
    fs::write(data.path().join("bans"), SAMPLE).unwrap();
    // The sample has lifted the first of these.
    fs::write(home.join("bans"), format!("hushnet bans 1\n1111111111111110 banned 5\n{missed}"))
        .unwrap();
    let (_server, url) = serve(data.path(), "--admin 127.0.0.1:0");
    let (admin, flags) =
        (Admin::of(data.path()), format!("--key {}/key --directory {url}", data.path().display()));
    let (_relay, relay) = Process::listen("relay", &home, &flags).unwrap();
    let merged = SAMPLE.replace("fedcba", &format!("{missed}fedcba"));
    for folder in [data.path(), &home] {
        eventually(|| (fs::read_to_string(folder.join("bans")).unwrap() == merged).then_some(()));
    }
    assert!(admin.rows("nodes").iter().all(|node| node["bans"] == 3));

    let mut watcher = Peer::<Yard>::connect(&relay.parse().unwrap()).unwrap();
    for (call, status) in [("pause main", Status::Paused), ("resume main", Status::Watching)] {
        admin.call(call);
        eventually(|| (watcher.frame(|_, _| None).unwrap().status() == status).then_some(()));
    }
}

#[test]
fn a_call_needs_a_token_and_an_action_the_full_one() {
    let (data, full, read) = (prepare(), "f".repeat(16), "r".repeat(16));
    let _server = serve(
        data.path(),
        &format!("--admin 127.0.0.1:0 HUSHNET_ADMIN_TOKEN={full} --admin-read-token {read}"),
    );
    let admin = Admin::of(data.path());
    assert_fails(&format!("{} nodes", admin.0), 1, "needs a token");
    assert_fails(&format!("{} nodes --token {full}f", admin.0), 1, "not the server's");
    assert_fails(&format!("{} pause main --token {read}", admin.0), 1, "read-only");
    assert_eq!(admin.rows(&format!("areas --token {read}"))[0]["state"], "running");
    assert_eq!(admin.call(&format!("pause main --token {full}"))["outcome"], "main is paused");
    assert_eq!(admin.rows(&format!("events --kind refused --token {read}")).len(), 3);
}

#[test]
fn an_order_that_the_server_fails_to_carry_out_exits_1() {
    let data = prepare();
    let _server = serve(data.path(), "--admin 127.0.0.1:0");
    // A file cannot replace a folder, so the write fails.
    fs::create_dir_all(data.path().join("bans/in-the-way")).unwrap();
    let admin = Admin::of(data.path());
    for (call, words) in [
        ("ban --subject ada", "bans"),
        ("unban --subject ada", "bans"),
        ("kick --subject ada", "no node knows that client"),
        ("drain 127.0.0.1:1", "no node has the address"),
    ] {
        assert_fails(&format!("{} {call}", admin.0), 1, words);
    }
}

#[test]
fn open_streams_and_many_commands_fail_no_other_call() {
    let data = prepare();
    let _server = serve(data.path(), "--admin 127.0.0.1:0");
    let admin = Admin::of(data.path());
    // One more than the limit, so that the refusal of one shows that all others are open.
    let mut streams: Vec<_> =
        (0..33).map(|_| start(&format!("{} events --follow --kind outage", admin.0))).collect();
    eventually(|| streams.iter_mut().any(Running::has_ended).then_some(()));
    let commands: Vec<_> = (0..8)
        .map(|key| start(&format!("{} command main \"Cheer\" --key {key} --json", admin.0)))
        .collect();
    assert_eq!(admin.rows("areas")[0]["name"], "main");
    for command in commands {
        assert!(command.json()["outcome"].is_string());
    }
}
