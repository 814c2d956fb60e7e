//! Several processes, and the load tester, at small sizes.

use std::{fs, net::UdpSocket, time::Duration};

use hushnet::{ErrorKind, Peer, Status};
use hushnet_arcade::Yard;
use hushnet_base::Conditions;
use hushnet_e2e::{
    audit::judge,
    binary::{Process, use_binary},
    multi_process::{PlazaCluster, PlazaLoad, RelayChain},
};
use hushnet_loadtest::Bots;
use hushnet_plaza::{Intent, Plaza, Step, Trace};

use crate::eventually;

pub fn prepare() -> tempfile::TempDir {
    use_binary(env!("CARGO_BIN_EXE_hushnet-under-test"));
    tempfile::tempdir().unwrap()
}

#[test]
fn a_load_test_plays_every_part_and_writes_its_report() {
    let data = prepare();
    let (_server, url) = Process::listen("serve", data.path(), "--writes-per-second 300").unwrap();
    let page = data.path().join("report.html");
    let parts = "--watchers 150 --simulating 10 --voters 100 --churn 5 --slow-readers 3 --step-in 2 --ramp 1s";
    let call = format!("{parts} --players 2 --seconds 5 --report {}", page.display());
    let report = Process::load(&url, &call).unwrap().json().unwrap();
    assert_eq!(
        [&report["players_playing"], &report["watchers_connected"], &report["votes"]["counted"]],
        [2, 150, 100],
        "{report}"
    );
    assert_eq!(report["votes"]["tally_exact"], true, "{report}");
    for some in ["/watchers_replaced", "/step_in_ms/p50", "/input_latency_ms/p99"] {
        assert!(report.pointer(some).unwrap().as_f64() > Some(0.0), "{report}");
    }
    assert!(report["flush_interval_ms"].as_u64() >= Some(400), "{report}");
    let page = fs::read_to_string(page).unwrap();
    assert!(
        page.contains("All checks passed") && page.contains("<polyline") && !page.contains("http")
    );
}

#[test]
fn a_load_test_with_no_watchers_measures_its_areas_through_bots_on_long_links() {
    let data = prepare();
    let (_server, url) = Process::listen("serve", data.path(), "").unwrap();
    let call = "--areas 2 --players 4 --watchers 0 --simulating 0 --rtt 200ms --seconds 6";
    let report = Process::load(&url, call).unwrap().json().unwrap();
    assert!(report["slowest_tick_rate"].as_f64() > Some(0.0), "{report}");
    assert!(report["lazy_input_latency_ms"]["p50"].as_f64() >= Some(200.0), "{report}");
    assert_eq!(report["delay_ms"]["samples"], 0, "{report}");
}

#[test]
fn a_bot_that_leaves_over_a_long_link_frees_its_seat() {
    let data = prepare();
    let flags = "--seats 1 --seat-hold 1h --idle-limit 1h";
    let (_server, url) = Process::listen("serve", data.path(), flags).unwrap();
    let conditions = Conditions { rtt: Duration::from_millis(100), ..Conditions::default() };
    for _ in 0..2 {
        let mut bots = Bots::<Yard>::new(None);
        bots.add(&url.parse().unwrap(), conditions, false).unwrap();
        eventually(|| (bots.stats().unwrap().1 == 1).then_some(()));
    }
}

#[test]
fn a_full_server_refuses_watchers_clearly_and_keeps_those_it_has() {
    let data = prepare();
    let (_server, url) = Process::listen("serve", data.path(), "--max-watchers 20").unwrap();
    let tester =
        Process::load(&url, "--players 0 --watchers 25 --simulating 1 --seconds 1").unwrap();
    let report = tester.json_anyway().unwrap();
    assert_eq!([&report["watchers_connected"], &report["watchers_refused"]], [20, 5], "{report}");
    assert_eq!(report["refusal"], "the server has no room for more watchers: try again in 10 s");
}

#[test]
fn players_get_in_and_cross_borders_where_there_is_no_room_to_watch() {
    let data = prepare();
    let (_server, url) =
        Process::listen("serve", data.path(), "--game plaza --max-watchers 0").unwrap();
    let url = url.parse().unwrap();
    let refusal = Peer::<Plaza>::builder(&url).connect_timeout(Duration::from_secs(2)).connect();
    assert_eq!(refusal.err().map(|error| error.kind()), Some(ErrorKind::Unreachable));

    let builder = Peer::<Plaza>::builder(&url).connect_timeout(Duration::from_secs(60));
    let mut peer = builder.comes_to_play(true).connect().unwrap();
    eventually(|| {
        let frame = peer.frame(|_, _| Some(Intent::Walk(1, 0))).unwrap();
        let crossed =
            frame.state().avatars().get(&peer.player()).is_some_and(|a| a.crossings() > 0);
        (crossed && frame.status() == Status::Playing).then_some(())
    });
}

#[test]
fn a_relay_passes_on_that_there_is_no_host_and_keeps_out_of_a_folder_in_use() {
    let data = prepare();
    let (home, key) = (data.path().join("directory"), data.path().join("directory/key"));
    let (_directory, url) = Process::listen("directory", &home, "").unwrap();
    let arguments = format!("--key {} --directory {url}", key.display());
    assert!(Process::listen("relay", &home, &arguments).is_err());
    let (_relay, url) = Process::listen("relay", &data.path().join("relay"), &arguments).unwrap();
    eventually(|| {
        let builder =
            Peer::<Yard>::builder(&url.parse().unwrap()).connect_timeout(Duration::from_secs(1));
        builder
            .connect()
            .err()
            .unwrap()
            .to_string()
            .ends_with("no host has the area main now")
            .then_some(())
    });
}

#[test]
fn watchers_and_players_get_through_two_chained_relays() {
    let _data = prepare();
    assert!(RelayChain::start().unwrap().host_bytes_per_second(30, 2).unwrap() > 0.0);
}

#[test]
fn a_client_falls_back_to_a_living_directory_which_spreads_watchers_over_relays() {
    let data = prepare();
    let (_directory, url) =
        Process::listen("directory", &data.path().join("directory"), "").unwrap();
    let dead = UdpSocket::bind("127.0.0.1:0").unwrap();
    let url = url.replace('@', &format!("@{},", dead.local_addr().unwrap()));
    let start = |command, name: &str, more| {
        let key = data.path().join("directory/key");
        let arguments = format!("--key {} --directory {url} {more}", key.display());
        Process::listen(command, &data.path().join(name), &arguments).unwrap().0
    };
    // The host takes no watchers, so all four must be on the two relays.
    let _nodes = [
        start("area", "host", "--max-watchers 0"),
        start("relay", "a", "--max-watchers 2"),
        start("relay", "b", "--max-watchers 2"),
    ];
    let connect = || Peer::<Yard>::connect(&url.parse().unwrap());
    let watchers = [(); 4].map(|()| eventually(|| connect().ok()));
    eventually(|| {
        watchers.iter().all(|watcher| watcher.stats().checkpoints_verified > 0).then_some(())
    });
    assert!(connect().err().unwrap().to_string().contains("try again in 10 s"));
}

#[test]
fn no_avatar_is_lost_or_doubled_between_two_hosts() {
    let _data = prepare();
    let size = PlazaLoad { areas: 4, players: 16, watchers: 8, seconds: 15 };
    let (report, audit) =
        PlazaCluster::start().unwrap().walk(size, "--rtt 80ms --jitter 20ms --loss 3%").unwrap();
    assert!(audit.avatars >= 16 && audit.crossings > 0, "{audit:?}: {report}");
}

#[test]
fn the_audit_finds_an_avatar_that_is_doubled_or_lost() {
    use Step::*;
    let player = serde_json::from_value("0000000000000008".into()).unwrap();
    let passes = |steps: &[(u32, Step)], present, posted| {
        let traces: Vec<_> = steps
            .iter()
            .map(|&(crossings, step)| Trace { player, serial: 1, crossings, step })
            .collect();
        judge(&traces, &[(player, (present, posted))].into()).is_ok()
    };
    let life = [(0, Appeared), (1, Departed), (1, Arrived), (1, Arrived)];
    assert!(passes(&life[..3], 1, 0) && passes(&life[..2], 0, 1));
    assert!(!passes(&life, 1, 0) && !passes(&life[..3], 2, 0), "doubled");
    assert!(!passes(&life[..2], 0, 0) && !passes(&life[..3], 0, 0), "lost");
    assert!(
        !passes(&[(0, Appeared), (0, Appeared)], 1, 0)
            && !passes(&[(0, Appeared), (0, Abandoned)], 0, 0)
    );
}
