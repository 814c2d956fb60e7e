//! Clients that claim a false role, flood the server, or open too many connections.

use std::{io::Read, net::TcpStream};

use hushnet::Peer;
use hushnet_arcade::Yard;
use hushnet_e2e::{binary::Process, misbehaving_client::MisbehavingClient, web::get};
use hushnet_proto::{Orders, Register, Watch, hello::Purpose};
use serde_json::Value;

use crate::{
    PATIENCE,
    admin::Admin,
    cluster::prepare,
    eventually,
    process::{address, serve},
};

#[test]
fn a_client_that_claims_to_be_a_service_floods_or_never_reads_is_cut_off_alone() {
    let data = prepare();
    let (_server, url) = serve(data.path(), "--bots 1 --admin 127.0.0.1:0");
    let bystander =
        Peer::<Yard>::builder(&url.parse().unwrap()).connect_timeout(PATIENCE).connect().unwrap();
    for purpose in [
        Purpose::Relay(Watch::default()),
        Purpose::Orders(Orders {}),
        Purpose::Register(Register::default()),
    ] {
        let reason = MisbehavingClient::claim(&url, purpose)
            .unwrap()
            .listen()
            .recv_timeout(PATIENCE)
            .unwrap();
        assert!(reason.contains("key"), "{reason}");
    }
    // The clients may see only a reset, so get the reason from the server.
    let _strangers =
        [MisbehavingClient::flood(&url).unwrap(), MisbehavingClient::deaf(&url).unwrap()];
    for reason in ["too many messages", "the feed is not being read"] {
        let cut_off = |event: &Value| event["detail"].as_str().unwrap().ends_with(reason);
        Admin::of(data.path()).await_row("events --kind refused", cut_off);
    }
    let verified = bystander.stats().checkpoints_verified;
    eventually(|| (bystander.stats().checkpoints_verified > verified).then_some(()));
    assert_eq!((bystander.stats().feed_gaps, bystander.stats().hash_mismatches), (0, 0));
}

#[test]
fn one_address_gets_only_its_share_of_connections() {
    let data = prepare();
    let (_server, url) = serve(data.path(), "--limit-loopback --connections-per-address 6");
    let report = Process::load(&url, "--players 0 --watchers 10 --simulating 0 --seconds 1")
        .unwrap()
        .json_anyway()
        .unwrap();
    assert!(
        report["watchers_connected"].as_u64() <= Some(6)
            && report["watchers_refused"].as_u64() >= Some(4),
        "{report}"
    );
    assert!(
        report["refusal"].as_str().unwrap().contains("this address has 6 connections"),
        "{report}"
    );
}

#[test]
fn one_address_gets_only_its_share_of_handshakes() {
    let data = prepare();
    let (_server, url) =
        serve(data.path(), "--limit-loopback --handshakes-per-address 1 --admin 127.0.0.1:0");
    let watch = || MisbehavingClient::claim(&url, Purpose::Watch(Watch::default()));
    let refusal = eventually(|| watch().err());
    assert!(refusal.to_string().contains("refused"), "{refusal}");
    let is_it = |event: &Value| event["detail"].as_str().unwrap().ends_with("too many handshakes");
    Admin::of(data.path()).await_row("events --kind refused", is_it);
    eventually(|| watch().ok());
}

#[test]
fn idle_connections_make_way_on_the_tcp_ports() {
    let data = prepare();
    // The HTTP port takes three eighths of the open-file limit.
    let mut limited = std::process::Command::new("sh");
    let (binary, folder) = (env!("CARGO_BIN_EXE_hushnet-under-test"), data.path().display());
    let flags =
        format!("--listen 127.0.0.1:0 --admin 127.0.0.1:0 --http 127.0.0.1:0 --data {folder}");
    limited.args(["-c", &format!("ulimit -n 1024 && exec {binary} serve {flags}")]);
    let mut server = crate::process::run(limited);
    server.url();
    rlimit::increase_nofile_limit(4096).unwrap();
    for (port, limit) in [("admin", 128), ("http", 384)] {
        let connect = |_| TcpStream::connect(address(data.path(), port)).unwrap();
        let idle: Vec<_> = (0..limit + 72).map(connect).collect();
        idle.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        let is_closed = |mut socket: &TcpStream| socket.read_to_end(&mut Vec::new()).is_ok();
        eventually(|| (idle.iter().filter(|socket| is_closed(socket)).count() >= 72).then_some(()));
        assert_eq!(get(&address(data.path(), "http"), "/healthz").unwrap().0, 200);
        assert_eq!(Admin::of(data.path()).rows("areas").len(), 1);
    }
}
