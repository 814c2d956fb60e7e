//! What a server tells the clients that it refuses, on every transport and behind proxies.

use std::{fs, net::TcpStream, path::Path, sync::mpsc, time::Duration};

use axum::{Router, routing::get};
use hushnet::{ErrorKind, Event, Game, Peer, Status, VoteOutcome};
use hushnet_access::{Minter, Right};
use hushnet_arcade::Yard;
use hushnet_base::{AreaId, CloseReason, Conditions, HttpRequest, LinkId, NetAction, NetEvent};
use hushnet_e2e::web;
use hushnet_loadtest::{Equipment, LoadSettings, Transport, Transports};
use hushnet_proto::{
    ClientMessage, CloseCode, Credential, Play, Post, Voices, Watch, client_message, hello::Purpose,
};
use hushnet_protocol::admission::hello_with;
use hushnet_runtime::runtime;
use hushnet_transport::{Dialer, Identity, SharedSocket};
use prost::Message;
use serde_json::json;
use tungstenite::Message as Frame;

use crate::{
    PATIENCE,
    access::keygen,
    admin::Admin,
    cluster::prepare,
    errors::assert_fails,
    eventually,
    process::{address, serve, start},
};

fn minter(data: &Path, name: &str) -> Minter {
    Minter::new(&fs::read(keygen(data, name)).unwrap()).unwrap()
}

/// Says hello over a transport, and returns why the server has closed the link or refused the request.
fn refusal(settings: &LoadSettings, ticket: &str, purpose: Purpose) -> CloseReason {
    let Equipment { transport, fetcher } =
        Transports::new(settings).unwrap().equip(0, &SharedSocket::default());
    let purpose = if fetcher.is_some() { Purpose::Voices(Voices::default()) } else { purpose };
    let credentials = [ticket.to_owned(), String::new()];
    let NetAction::Send(_, channel, hello) =
        hello_with(LinkId(0), Yard::ID, &AreaId::default(), purpose, credentials)
    else {
        unreachable!()
    };
    let (sender, receiver) = mpsc::channel();
    let report = move |event| {
        if let NetEvent::Closed(close_reason) = event {
            sender.send(close_reason).unwrap();
        }
        async {}
    };
    let url = settings.url.clone();
    runtime().spawn(async move {
        if let Some(fetcher) = fetcher {
            let Some(client_message::Kind::Hello(hello)) =
                ClientMessage::decode(hello).unwrap().kind
            else {
                unreachable!()
            };
            let credential = Credential { secret: vec![1; 32].into(), ..Credential::default() };
            let body = Post { credential: Some(credential), hello: Some(hello) }.encode_to_vec();
            return fetcher
                .fetch(
                    HttpRequest { path: "feed/pass".to_owned(), body: Some(body.into()) },
                    report,
                )
                .await;
        }
        let dialer = Dialer {
            url,
            identity: Identity::generate(),
            socket: None,
            conditions: Conditions::default(),
        };
        let dialled = match transport {
            Some(dial) => dial(None).await,
            None => dialer.dial(None).await,
        };
        let (link, reader) = dialled.unwrap();
        link.send(channel, hello);
        reader.run(report).await;
    });
    receiver.recv_timeout(PATIENCE).unwrap()
}

#[test]
fn every_transport_gives_the_same_code_and_reason_for_a_refusal() {
    let data = prepare();
    let minter = minter(data.path(), "signer");
    let flags = format!(
        "--http 127.0.0.1:0 --admin 127.0.0.1:0 --max-watchers 0 --ticket-keys {}/keys.json",
        data.path().display()
    );
    let (_server, url) = serve(data.path(), &flags);
    Admin::of(data.path()).call("ban --subject heckler");
    let expired = minter
        .sign(&json!({ "sub": "a", "aud": "hushnet", "exp": 1, "areas": ["*"], "can": ["watch"] }));
    let watcher = minter.mint("a", &["*".to_owned()], &[Right::Watch], PATIENCE * 10);
    let (watch, play) = (
        Purpose::Watch(Watch::default()),
        Purpose::Play(Play { slots: vec![0], ..Play::default() }),
    );
    // Segments have no seats, and no limit on watchers.
    let (links, all) = (&Transport::ALL[..3], &Transport::ALL[..]);
    for (transports, ticket, purpose, code, words) in [
        (all, "", &watch, CloseCode::Denied, "needs a ticket"),
        (all, &expired, &watch, CloseCode::Denied, "has expired"),
        (all, &minter.mint_all("heckler"), &watch, CloseCode::Denied, "banned"),
        (links, &watcher, &play, CloseCode::Forbidden, "to play"),
        (links, &watcher, &watch, CloseCode::Full, "no room"),
    ] {
        let refusals = transports.iter().map(|&transport| {
            let web_address =
                Some(format!("http://{}", address(data.path(), "http")).parse().unwrap());
            let settings = LoadSettings {
                transports: vec![transport],
                web_address,
                ..LoadSettings::new(url.parse().unwrap())
            };
            let close_reason = refusal(&settings, ticket, purpose.clone());
            (close_reason.code, close_reason.reason)
        });
        let refusals: Vec<_> = refusals.collect();
        assert!(refusals[0].0 == code && refusals[0].1.contains(words), "{words}: {refusals:?}");
        assert!(refusals.iter().all(|it| *it == refusals[0]), "{refusals:?}");
    }
}

#[test]
fn a_proxy_brings_no_stranger_to_a_private_server_and_no_ticket_in_the_clear() {
    let (private, guarded) = (prepare(), prepare());
    keygen(guarded.path(), "signer");
    let _private = serve(private.path(), "--http 127.0.0.1:0");
    let _guarded = serve(
        guarded.path(),
        &format!("--http 127.0.0.1:0 --ticket-keys {}/keys.json", guarded.path().display()),
    );
    for (data, method, path, scheme, status, words) in [
        (&private, "GET", "feed/main/open/live.bin", "https", 403, "--open-to-all"),
        (&private, "GET", "metrics", "https", 404, ""),
        (&guarded, "POST", "feed/pass", "http", 403, "a ticket needs HTTPS"),
        (&guarded, "POST", "feed/pass", "https", 400, "cannot be read"),
    ] {
        let url = format!("http://{}/{path}", address(data.path(), "http"));
        let request = web::client().unwrap().request(method.parse().unwrap(), url);
        let response = request
            .header("x-forwarded-for", "198.51.100.7")
            .header("x-forwarded-proto", scheme)
            .send()
            .unwrap();
        let (got, text) = (response.status().as_u16(), response.text().unwrap());
        assert!(got == status && text.contains(words), "{path}: {got} {text}");
    }
}

#[test]
fn one_address_has_only_so_many_votes() {
    let data = prepare();
    let (_server, url) =
        serve(data.path(), "--bots 1 --http 127.0.0.1:0 --limit-loopback --votes-per-address 3");
    let cdn = format!("http://{}", address(data.path(), "http"));
    let builder = || Peer::<Yard>::builder(&url.parse().unwrap());
    let mut peers: Vec<_> = (0..5)
        .map(|n| if n % 2 == 0 { builder() } else { builder().cdn(&cdn) }.connect().unwrap())
        .collect();
    // A poll may close while they vote, and then they vote in the next.
    let mut last_poll = None;
    let outcomes = eventually(|| {
        let frames = peers
            .iter_mut()
            .map(|peer| Some(peer.frame(|_, _| None).unwrap().state().polls().pop()?.id()));
        let poll = frames
            .collect::<Vec<_>>()
            .into_iter()
            .min()
            .flatten()
            .filter(|&id| last_poll != Some(id))?;
        last_poll = Some(poll);
        let receipt = |event: &Event<Yard>| match event {
            Event::Voted { outcome, .. } => Some(*outcome),
            _ => None,
        };
        let outcomes = peers.iter_mut().map(|peer| {
            peer.vote(poll, 0).unwrap();
            eventually(|| peer.frame(|_, _| None).unwrap().events().iter().find_map(receipt))
        });
        Some(outcomes.collect::<Vec<_>>()).filter(|all| !all.contains(&VoteOutcome::Closed))
    });
    assert_eq!(outcomes[..3], [VoteOutcome::Counted; 3]);
    assert_eq!(outcomes[3..], [VoteOutcome::AddressLimit; 2]);
}

#[test]
fn a_link_ends_with_its_ticket_unless_that_is_renewed() {
    let data = prepare();
    let minter = minter(data.path(), "signer");
    let (_server, url) =
        serve(data.path(), &format!("--ticket-keys {}/keys.json", data.path().display()));
    let join = |subject| {
        eventually(|| {
            let ticket =
                minter.mint(subject, &["*".to_owned()], &Right::ALL, Duration::from_secs(8));
            Peer::<Yard>::builder(&url.parse().unwrap())
                .ticket(ticket.parse().unwrap())
                .connect()
                .ok()
        })
    };
    let status = |peer: &mut Peer<Yard>| {
        peer.frame(|_, _| Some(Default::default())).map(|frame| frame.status())
    };
    let mut renewed = join("renewed");
    renewed.set_ticket(&minter.mint_all("renewed").parse().unwrap()).unwrap();
    let mut lapsed = join("lapsed");
    let error = eventually(|| status(&mut renewed).and_then(|_| status(&mut lapsed)).err());
    assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("expired"), "{error}");
    eventually(|| (status(&mut renewed).unwrap() == Status::Playing).then_some(()));
}

#[test]
fn tokens_of_an_identity_provider_are_tickets() {
    let data = prepare();
    let minter = minter(data.path(), "signer");
    let keys = fs::read_to_string(data.path().join("keys.json")).unwrap();
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let flags = format!(
        "--ticket-keys http://{}/jwks --ticket-audience show --ticket-issuer https://id.example.org \
         --default-ticket-areas * --default-ticket-rights watch",
        listener.local_addr().unwrap()
    );
    let router = Router::new().route("/jwks", get(async move || keys.clone()));
    let provider = runtime().spawn(axum::serve(listener, router).into_future());
    let (_server, url) = serve(data.path(), &flags);
    let token =
        |aud, iss| minter.sign(&json!({ "sub": "a", "aud": aud, "iss": iss, "exp": 1_u64 << 33 }));
    start(&format!("watch {url} --seconds 1 --ticket {}", token("show", "https://id.example.org")))
        .text();
    assert_fails(
        &format!("watch {url} --ticket {}", token("hushnet", "https://id.example.org")),
        1,
        "audience",
    );
    assert_fails(
        &format!("watch {url} --ticket {}", token("show", "https://example.org")),
        1,
        "issuer",
    );
    provider.abort();
}

#[test]
fn a_websocket_gets_a_pong_for_a_ping_and_a_reason_for_a_bad_frame() {
    let data = prepare();
    let [http] = web::free_addresses().unwrap();
    let (_server, _) = serve(data.path(), &format!("--http {http}"));
    let ping = Frame::Ping("alive?".into());
    for (frames, words) in [
        (vec![Frame::text("hello")], "a message cannot be read"),
        (vec![Frame::binary(vec![0; 5000])], "too long"),
        (vec![Frame::binary(vec![0; 5]); 2], "a secret of 32 bytes"),
        (vec![ping.clone(); 1000], "too many pings"),
    ] {
        let stream = eventually(|| TcpStream::connect(http).ok());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut socket, _) = tungstenite::client(format!("ws://{http}/link"), stream).unwrap();
        socket.send(ping.clone()).unwrap();
        assert_eq!(socket.read().unwrap(), Frame::Pong("alive?".into()));
        frames.into_iter().for_each(|frame| socket.write(frame).unwrap());
        socket.flush().unwrap();
        let reason = std::iter::repeat_with(|| socket.read().unwrap()).find(Frame::is_binary);
        let reason = reason.unwrap().into_data();
        assert!(String::from_utf8_lossy(&reason).contains(words), "{reason:?}");
    }
}
