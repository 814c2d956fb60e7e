//! Areas with a setup: their creation, export and import, and each way to run one.

use std::{fs, sync::Arc, time::Duration};

use hushnet::{
    AreaId, ErrorKind, Game, GameSettings, Peer, Refusal, ReportError, Server, Setup, Tick,
};
use hushnet_e2e::{losses::copy_folder, shows::ShowServer, web::get};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    cluster::prepare,
    errors::assert_fails,
    eventually,
    lobbies::{at_once, begin},
    process::{address, serve, start},
};

/// Reports its setup's text at tick 10. An operator's command makes it report that many letters.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Greeter {
    refused_reports: u32,
}

#[derive(Deserialize)]
struct Greeting {
    text: String,
}

impl Game for Greeter {
    const ID: &'static str = "greeter/1";
    type Input = ();
    type Command = usize;
    type Message = ();
    type Effect = ();

    fn settings() -> GameSettings {
        GameSettings::default().tick_rate(30)
    }

    fn create(_: &AreaId, setup: &Setup) -> Result<Self, Refusal> {
        setup.parse().map(|_: Arc<Greeting>| Self::default())
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        if cx.number() == 10 {
            let greeting = cx.setup::<Greeting>();
            cx.report(&greeting.text).unwrap();
        }
        for &letters in cx.operator_commands() {
            let outcome = cx.report(&"a".repeat(letters));
            self.refused_reports += u32::from(matches!(outcome, Err(ReportError::TooLarge(_))));
        }
    }
}

fn hello() -> Setup {
    r#"{"text": "hello"}"#.parse().unwrap()
}

#[test]
fn a_bad_setup_is_refused_with_its_cause_and_stops_nothing() {
    let data = prepare();
    let server = ShowServer::start("").unwrap();
    server.create("main", &json!({"rounds": 2, "match_seconds": 3600})).unwrap();
    let peer = server.peer("ada", None).unwrap().connect().unwrap();
    let file = data.path().join("setup.json");
    let create = |area| {
        format!("admin --at {} create {area} --setup @{}", server.admin_address, file.display())
    };
    for (text, words) in [
        (r#"{"rounds": 2,}"#.to_owned(), "not JSON: trailing comma at line 1"),
        (String::new(), "not JSON"),
        (r#"{"arena": {"widht": 20}}"#.to_owned(), "unknown field `widht`"),
        (r#"{"arena": {"width": "20"}}"#.to_owned(), "arena.width"),
        (r#"{"finalists": 5}"#.to_owned(), "finalists is 5, and must be from 0 to 4"),
        (format!("[{}0]", "0,".repeat(9 << 20)), "longer than 16 MiB"),
        ("[".repeat(100_000), "recursion limit"),
    ] {
        fs::write(&file, text).unwrap();
        assert_fails(&create("other"), 2, words);
    }
    for (call, words) in [
        ("state other", "the area other has not been created"),
        ("ballots other 0", "the area other has not been created"),
        ("pause other", "cannot create the area other"),
        ("ballots main 7", "poll 7 is not open"),
    ] {
        assert_fails(&format!("admin --at {} {call}", server.admin_address), 2, words);
    }
    let mistyped =
        Peer::<hushnet_ball::Ball>::builder(&server.url.with_area("mian".parse().unwrap()));
    let error = mistyped
        .ticket(server.ticket("bob", None).unwrap().parse().unwrap())
        .connect()
        .err()
        .unwrap();
    assert_eq!(error.kind(), ErrorKind::NoSuchArea);
    assert_eq!(fs::read_dir(server.path("areas")).unwrap().count(), 1);

    // The same setup, as an editor on Windows may save it, is no error. Another setup is.
    fs::write(&file, "\u{feff}{\r\n  \"match_seconds\": 3600,\r\n  \"rounds\": 2\r\n}\r\n")
        .unwrap();
    start(&create("main")).text();
    fs::write(&file, "{}").unwrap();
    assert_fails(&create("main"), 2, "another setup");
    assert!(peer.health().is_ok());
}

#[test]
fn a_query_creates_no_area() {
    let data = prepare();
    let _server = serve(data.path(), "--game plaza --admin 127.0.0.1:0");
    let area = <hushnet_plaza::Plaza as hushnet::Tools>::areas().pop().unwrap();
    for query in [format!("ballots {area} 0"), format!("state {area}")] {
        let call = format!("admin --at {} {query}", address(data.path(), "admin"));
        assert_fails(&call, 2, &format!("the area {area} has not been created"));
    }
    assert!(!data.path().join("areas").join(area.as_str()).exists());
}

#[test]
fn an_exported_area_goes_on_in_another_event_with_its_setup_and_ballots() {
    let data = prepare();
    let [first, second] = [(); 2].map(|()| ShowServer::start("").unwrap());
    first.create("main", &json!({"match_seconds": 3600, "teams": ["Foxes", "Herons"]})).unwrap();
    let mut fan = first.peer("fan", None).unwrap().connect().unwrap();
    fan.vote(hushnet_ball::SIDE_POLL, 1).unwrap();
    let voted_at = eventually(|| {
        let frame = fan.frame(|_, _| None).unwrap();
        (frame.crowd().votes(hushnet_ball::SIDE_POLL) == [0, 1]).then(|| frame.tick())
    });
    let file = data.path().join("final.export");
    first.admin(&format!("export main {}", file.display())).unwrap();
    second.admin(&format!("import main {}", file.display())).unwrap();

    let frame = second.peer("fan", None).unwrap().connect().unwrap().frame(|_, _| None).unwrap();
    assert!(
        frame.tick() >= voted_at
            && frame.setup().parse::<serde_json::Value>().unwrap()["teams"][0] == "Foxes"
    );
    assert_eq!(
        second.admin("ballots main 0").unwrap()["ballots"],
        json!([{"player": fan.player(), "choice": 1}])
    );

    let import =
        |area| format!("admin --at {} import {area} {}", second.admin_address, file.display());
    assert_fails(&import("main"), 2, "exists");
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, &bytes[..bytes.len() - 5]).unwrap();
    assert_fails(&import("copy"), 2, "it is damaged");
}

#[test]
fn a_program_runs_a_show_through_its_server() {
    let any_port = "127.0.0.1:0".parse().unwrap();
    let server = Server::<Greeter>::builder().admin(any_port).metrics(any_port).start().unwrap();
    let area = AreaId::default();
    assert_eq!(Peer::<Greeter>::connect(server.url()).err().unwrap().kind(), ErrorKind::NoSuchArea);
    server.create_area(&area, &hello()).unwrap();
    let mut peer = Peer::<Greeter>::connect(server.url()).unwrap();
    assert_eq!(peer.tick_rate(), 30);
    eventually(|| (peer.frame(|_, _| None).unwrap().tick() > 10).then_some(()));

    server.command(&area, &100_000, None).unwrap();
    let tick = server.command(&area, &3, Some("key")).unwrap();
    assert_eq!(server.command(&area, &3, Some("key")).unwrap(), tick);
    let reports = eventually(|| Some(server.reports().unwrap()).filter(|all| all.len() == 2));
    let texts: Vec<_> = reports.iter().map(|it| (it.tick, it.json.as_str())).collect();
    assert_eq!(texts, [(10, r#""hello""#), (tick, r#""aaa""#)]);
    eventually(|| {
        let frame = peer.frame(|_, _| None).unwrap();
        assert!(frame.reports().is_empty());
        (frame.state().refused_reports == 1).then_some(())
    });

    server.acknowledge(&reports[0]).unwrap();
    let metrics = server.metrics_address().unwrap().to_string();
    eventually(|| {
        get(&metrics, "/metrics").unwrap().1.contains("reports_unacknowledged 1\n").then_some(())
    });
    let listed =
        start(&format!("admin --at {} --json reports --ack", server.admin_address().unwrap()))
            .json();
    assert_eq!(
        listed["reports"],
        json!([{"id": reports[1].id, "area": "main", "tick": tick, "report": "aaa"}])
    );
    assert_eq!(server.reports().unwrap(), []);
}

#[test]
fn with_no_host_reports_reach_the_game_loop_as_revocable() {
    let directory = Server::<Greeter>::builder().start().unwrap();
    let [mut ada, mut bob] = ["ada", "bob"]
        .map(|name| Peer::<Greeter>::builder(directory.url()).name(name).lobby().unwrap());
    assert!(ada.host(&at_once()).unwrap_err().to_string().contains("setup"));
    ada.host(&at_once().start_in(Duration::from_secs(3)).setup(hello())).unwrap();
    bob.join(ada.handle()).unwrap();
    let mut peers = begin(vec![ada, bob]);
    peers.push(Peer::local().setup(hello()).start().unwrap());
    let mut reports = vec![Vec::new(); 3];
    eventually(|| {
        for (peer, reports) in peers.iter_mut().zip(&mut reports) {
            let frame = peer.frame(|_, _| Some(())).unwrap();
            assert_eq!(frame.setup().parse::<Greeting>().unwrap().text, "hello");
            reports.extend(
                frame
                    .reports()
                    .iter()
                    .map(|it| (it.tick(), it.parse::<String>(), it.is_revocable())),
            );
        }
        peers.iter().all(|peer| peer.stats().final_tick > 90).then_some(())
    });
    // On a busy machine the member who joins may start from a later snapshot.
    let expected = vec![(10, Some("hello".to_owned()), true)];
    assert!(
        reports[0] == expected
            && reports[2] == expected
            && (reports[1] == expected || reports[1].is_empty()),
        "{reports:?}"
    );
}

#[test]
fn the_tools_take_a_setup() {
    let data = prepare();
    let setup = r#"--game ball --setup {"match_seconds":4,"rounds":2,"break_seconds":1}"#;
    assert_eq!(start(&format!("check {setup} --ticks 400 --json")).json()["passed"], true);
    let recording = data.path().join("match.rec");
    let simulated =
        start(&format!("simulate {setup} --seconds 7 --record {} --json", recording.display()))
            .json();
    assert!(simulated["converged"] == true && simulated["reports_arrived"] == 1, "{simulated}");
    start(&format!("replay --game ball {} --verify", recording.display())).text();
    assert_fails(r#"check --game ball --setup {"rounds":0}"#, 1, "rounds is 0");
    assert_fails(r#"simulate --setup {"rounds":1}"#, 1, "takes no setup");

    let server = ShowServer::start("").unwrap();
    let keys = format!(
        "--signing-key {} --admin-at {}",
        server.path("signer").display(),
        server.admin_address
    );
    let tested = start(&format!(
        "loadtest {} {setup} {keys} --players 2 --watchers 3 --seconds 2 --json",
        server.url
    ))
    .json();
    assert_eq!(tested["watchers_connected"], 3);
}

#[test]
fn connecting_does_not_block_and_can_be_cancelled() {
    let server = Server::<Greeter>::builder().setup(hello()).start().unwrap();
    let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let nowhere = format!("hushnet://{}@{}/main", "a".repeat(64), silent.local_addr().unwrap());
    let mut attempt = Peer::<Greeter>::builder(&nowhere.parse().unwrap())
        .connect_timeout(crate::PATIENCE)
        .start_connecting();
    assert!(attempt.try_finish().unwrap().is_none());
    drop(attempt);

    let mut attempt = Peer::<Greeter>::builder(server.url()).start_connecting();
    let peer = eventually(|| attempt.try_finish().unwrap());
    assert!(peer.health().is_ok() && attempt.try_finish().is_err());
}

/// The sample is a match of `ball` with two bots, whose server was killed after the result. Six
/// watchers have answered its quiz, and one of them has won the prize.
#[test]
fn the_sample_of_format_2_opens_whole() {
    let data = prepare();
    let sample = std::path::Path::new(crate::SAMPLES).join("format-2");
    for folder in ["areas/main", "reports"] {
        copy_folder(&sample.join(folder), &data.path().join(folder)).unwrap();
    }
    let _server = serve(data.path(), "--game ball --admin 127.0.0.1:0");
    let admin = |call: &str| {
        start(&format!("admin --at {} --json {call}", address(data.path(), "admin"))).json()
    };
    admin(&format!("import copy {}", sample.join("main.export").display()));

    let reports = admin("reports")["reports"].take();
    let reports: Vec<_> = reports.as_array().unwrap().iter().map(|it| &it["report"]).collect();
    let types: Vec<_> = reports.iter().map(|it| &it["type"]).collect();
    assert_eq!(types, ["quiz_closed", "prize", "result"]);
    assert_eq!(reports[2]["teams"], json!(["Foxes", "Herons"]));
    for area in ["main", "copy"] {
        let game = admin(&format!("state {area}"))["game"].take();
        assert!(game["phase"] == "Over" && game["score"] == reports[2]["score"], "{game}");
        let ballots = admin(&format!("ballots {area} 1"))["ballots"].take();
        let ballots = ballots.as_array().unwrap();
        assert_eq!(ballots.len(), 6);
        assert!(ballots.contains(&json!({"player": reports[1]["player"], "choice": 1})));
    }
}
