//! Clients that pretend, flood or crowd in.

use std::sync::{Arc, Mutex};

use hushnet::{Game, Identity, Peer};
use hushnet_arcade::Yard;
use hushnet_proto::{
    ClientMessage, Orders, Ping, Register, Watch, client_message::Kind, hello::Purpose,
};
use hushnet_sync::{Channel, Conditions, LinkId, NetAction, NetEvent, admission::hello};
use hushnet_transport::Dialer;
use prost::Message;
use xtask::binary::Process;

use crate::{PATIENCE, admin::Admin, cluster::prepare, eventually, process::serve};

/// Says hello, sends so many pings, and returns why the server has closed the link.
fn refusal(url: &str, purpose: Purpose, pings: usize) -> String {
    let dialer = Dialer {
        identity: Identity::generate(),
        url: url.parse().unwrap(),
        socket: None,
        conditions: Conditions::default(),
    };
    let reason = Arc::new(Mutex::new(None));
    let told = reason.clone();
    hushnet_actor::runtime().spawn(async move {
        let (link, reader) = dialer.dial(None).await.unwrap();
        let NetAction::Send(_, _, first) = hello(LinkId(0), Yard::ID, dialer.url.area(), purpose)
        else {
            unreachable!()
        };
        link.send(Channel::Stream, first);
        let ping = ClientMessage { kind: Some(Kind::Ping(Ping::default())) }.encode_to_vec();
        (0..pings).for_each(|_| link.send(Channel::Stream, ping.clone().into()));
        let note = |event| {
            if let NetEvent::Closed(closure) = event {
                *told.lock().unwrap() = Some(closure.reason);
            }
            async {}
        };
        reader.run(note).await;
    });
    eventually(|| reason.lock().unwrap().take())
}

#[test]
fn a_client_that_claims_to_be_a_service_or_floods_is_cut_off_alone() {
    let data = prepare();
    let (_server, url) = serve(data.path(), "--bots 1 --admin 127.0.0.1:0");
    let bystander =
        Peer::<Yard>::builder(&url.parse().unwrap()).connect_timeout(PATIENCE).connect().unwrap();
    for purpose in [
        Purpose::Relay(Watch::default()),
        Purpose::Orders(Orders {}),
        Purpose::Register(Register::default()),
    ] {
        let reason = refusal(&url, purpose, 0);
        assert!(reason.contains("key"), "{reason}");
    }
    // A flooder may see only a reset, so the server is asked why.
    refusal(&url, Purpose::Play(Default::default()), 20_000);
    let cut_off = |event: &serde_json::Value| {
        event["detail"].as_str().unwrap().ends_with("too many messages")
    };
    Admin::of(data.path()).await_row("events", cut_off);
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
