//! Tickets and certificates.

use std::{fs, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use hushnet::{ErrorKind, Event, LeaveReason, Peer, Status, Ticket, VoteOutcome};
use hushnet_access::Minter;
use hushnet_arcade::Yard;
use hushnet_e2e::binary::Process;
use serde_json::json;

use crate::{
    cluster::prepare,
    errors::assert_fails,
    eventually,
    process::{address, serve, start},
};

/// Adds a key to the set in `data`, and returns the key's file.
pub fn keygen(data: &Path, name: &str) -> String {
    let key = data.join(name).display().to_string();
    start(&format!("ticket keygen --key {key} --keys {}/keys.json", data.display())).text();
    key
}

pub fn issue(key: &str, arguments: &str) -> String {
    start(&format!("ticket issue --key {key} {arguments}")).text().trim().to_owned()
}

#[test]
fn a_ticket_that_is_not_in_order_is_refused_with_its_reason() {
    let data = prepare();
    let key = keygen(data.path(), "signer");
    let (_server, url) =
        serve(data.path(), &format!("--bots 1 --ticket-keys {}/keys.json", data.path().display()));
    let minter = Minter::new(&fs::read(&key).unwrap()).unwrap();
    let sign = |aud, exp: u64| {
        minter
            .sign(&json!({ "sub": "a", "aud": aud, "exp": exp, "areas": ["*"], "can": ["watch"] }))
    };
    let (good, better) = (issue(&key, "a --can watch"), issue(&key, "a --can play"));
    let altered =
        format!("{}.{}", better.rsplit_once('.').unwrap().0, good.rsplit_once('.').unwrap().1);
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    assert_fails(&format!("watch {url}"), 1, "this event needs a ticket");
    for (ticket, words) in [
        (sign("hushnet", 1), "has expired"),
        (sign("shop", 1 << 40), "audience"),
        (
            minter.sign(
                &json!({ "sub": "", "aud": "hushnet", "exp": 1e12 + 0.5, "areas": [], "can": [] }),
            ),
            "subject is empty",
        ),
        (altered, "it was altered"),
        (unsigned, "not a signed JWT"),
        (issue(&key, "a --area final*"), "not for the area main"),
        (issue(&key, "a --can vote"), "does not allow its holder to watch"),
    ] {
        assert_fails(&format!("watch {url} --ticket {ticket}"), 1, words);
    }

    let flags = format!("--key {}/key --upstream {url}", data.path().display());
    let (_relay, unguarded) = Process::listen("relay", &data.path().join("relay"), &flags).unwrap();
    assert_fails(&format!("watch {unguarded}"), 1, "one of its servers has no ticket keys");
    assert_fails(&format!("ticket keygen --key {key}2 --keys {key}2"), 2, "two files");

    let join = |ticket: &str| {
        Peer::<Yard>::builder(&url.parse().unwrap())
            .ticket(ticket.parse().unwrap())
            .connect()
            .unwrap()
    };
    let mut peer = join(&good);
    eventually(|| {
        let frame = peer.frame(|_, _| Some(Default::default())).unwrap();
        assert_ne!(frame.status(), Status::Playing);
        frame
            .events()
            .iter()
            .any(|event| matches!(event, Event::Unseated { reason: LeaveReason::Forbidden, .. }))
            .then_some(())
    });
    let mut voter = join(&issue(&key, "c --can watch,vote"));
    for (peer, expected) in [(&mut peer, VoteOutcome::Forbidden), (&mut voter, VoteOutcome::Closed)]
    {
        peer.vote(u64::MAX, 0).unwrap();
        let receipt = |event: &Event<Yard>| match event {
            Event::Voted { outcome, .. } => Some(*outcome),
            _ => None,
        };
        assert_eq!(
            eventually(|| peer.frame(|_, _| None).unwrap().events().iter().find_map(receipt)),
            expected
        );
    }
    assert_fails(
        &format!("lobby find {url} --ticket {good}"),
        1,
        "does not allow its holder to play",
    );
    let pair = ["host", "find"].map(|call| format!("lobby {call} {url} --ticket {better}"));
    let (_host, handle) =
        Process::announce(None, &format!("{} --bot --json --start-with 2 --seconds 60", pair[0]))
            .unwrap();
    assert!(start(&pair[1]).text().contains(&handle));
    let guest = issue(&key, "guest --can play");
    let report =
        start(&format!("lobby join {url} {handle} --ticket {guest} --bot --json --seconds 6"))
            .json();
    assert_eq!(report["players_seen"], 2, "{report}");

    let other: Ticket = issue(&key, "b").parse().unwrap();
    assert_eq!(peer.set_ticket(&other).unwrap_err().kind(), ErrorKind::Invalid);
    peer.set_ticket(&better.parse().unwrap()).unwrap();
    eventually(|| {
        (peer.frame(|_, _| Some(Default::default())).unwrap().status() == Status::Playing)
            .then_some(())
    });
    assert_eq!(join(&good).player(), peer.player());
}

#[test]
fn a_ticket_names_its_seats_only_if_it_is_issued_with_some() {
    let data = prepare();
    let key = keygen(data.path(), "signer");
    for (flags, seats) in [("", json!(null)), ("--seats 8", json!(8))] {
        let ticket = issue(&key, &format!("ada --can play {flags}"));
        let check = format!("ticket check {ticket} --keys {}/keys.json", data.path().display());
        assert_eq!(start(&check).json()["claims"]["seats"], seats);
    }
}

#[test]
fn keys_rotate_under_a_load_test_that_mints_its_own_tickets() {
    let data = prepare();
    let (old, keys) = (keygen(data.path(), "old"), data.path().join("keys.json"));
    let (_server, url) = serve(data.path(), &format!("--ticket-keys {}", keys.display()));
    let tester = Process::load(
        &url,
        &format!("--signing-key {old} --players 1 --watchers 20 --simulating 2 --seconds 4"),
    )
    .unwrap();
    let [before, after] = [old, keygen(data.path(), "new")].map(|key| issue(&key, "a"));
    let gets_in = |ticket| {
        start(&format!("watch {url} --seconds 1 --ticket {ticket}")).output().status.success()
    };
    eventually(|| gets_in(&after).then_some(()));
    assert_eq!(tester.json().unwrap()["watchers_connected"], 20);
    fs::remove_file(&keys).unwrap();
    keygen(data.path(), "new");
    eventually(|| (!gets_in(&before) && gets_in(&after)).then_some(()));
    for call in [format!("watch {url} --ticket"), format!("ticket check --keys {}", keys.display())]
    {
        assert_fails(&format!("{call} {before}"), 1, "a key that this event does not have");
    }
}

/// Writes a certificate for 127.0.0.1 and its key, and returns the variable that makes a process trust it.
pub fn certify(data: &Path, name: &str) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let pem = |label, der: &[u8]| {
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
    };
    fs::write(data.join("tls.key"), pem("PRIVATE KEY", &made.signing_key.serialize_der())).unwrap();
    for file in ["tls.crt", name] {
        fs::write(data.join(file), pem("CERTIFICATE", made.cert.der())).unwrap();
    }
    format!("SSL_CERT_FILE={0}/{name} SSL_CERT_DIR={0}/none", data.display())
}

#[test]
fn a_certificate_is_replaced_and_those_who_are_there_stay() {
    let data = prepare();
    let old = certify(data.path(), "old");
    let flags = format!(
        "--admin 127.0.0.1:0 --certificate {0}/tls.crt --certificate-key {0}/tls.key",
        data.path().display()
    );
    let (_server, pinned) = serve(data.path(), &flags);
    let url = format!("hushnet://{}", pinned.split_once('@').unwrap().1);
    let admin = |trust| {
        crate::admin::Admin(format!("admin {trust} --at https://{}", address(data.path(), "admin")))
    };
    let watcher = start(&format!("watch {url} {old}"));
    let before = admin(&old).await_row("participants", |_| true);
    let new = certify(data.path(), "new");
    eventually(|| {
        start(&format!("watch {url} {new} --seconds 1")).output().status.success().then_some(())
    });
    assert_fails(&format!("watch {url} {old}"), 1, "no trusted certificate");
    admin(&new).await_row("participants", |now| now["identity"] == before["identity"]);
    let by_fingerprint = format!("nodes --fingerprint {pinned}");
    assert_eq!(crate::admin::Admin::of(data.path()).rows(&by_fingerprint).len(), 1);
    watcher.terminate().text();
    Peer::<Yard>::connect(&pinned.parse().unwrap()).unwrap();
}

#[test]
fn a_server_answers_a_client_that_also_offers_p384_with_the_cheapest_key_exchange() {
    use tokio_rustls::rustls::{ClientConnection, NamedGroup, ServerConnection};

    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (chain, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let certificate = hushnet_transport::Certificate::default();
    certificate.load(chain.as_bytes(), key.as_bytes()).unwrap();
    let config = hushnet_transport::web_client();
    assert!(config.crypto_provider().kx_groups.iter().any(|it| it.name() == NamedGroup::secp384r1));

    let mut client = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    let mut server = ServerConnection::new(certificate.for_tcp(&[]).unwrap()).unwrap();
    let mut hello = Vec::new();
    client.write_tls(&mut hello).unwrap();
    server.read_tls(&mut &hello[..]).unwrap();
    server.process_new_packets().unwrap();
    assert_eq!(
        server.negotiated_key_exchange_group().map(|it| it.name()),
        Some(NamedGroup::X25519)
    );
}
