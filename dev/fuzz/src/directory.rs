//! Fuzzes what any client can send to a directory: hellos, tickets and lobby requests.

use std::{sync::LazyLock, time::Duration};

use arbitrary::{Result, Unstructured};
use hushnet_access::{Keys, Minter, Right};
use hushnet_base::{ClientId, LinkId, Moment, limits};
use hushnet_host::directory::Lobbies;
use hushnet_proto::{
    ClientMessage, Enrol, Hello, LeaveLobby, Lobby, LobbyRequest, Ping, Tunnel,
    client_message::Kind, hello::Purpose, lobby_request::Kind as Request,
};
use hushnet_protocol::{
    MeshRules,
    admission::{LinkPurpose, admit},
};
use prost::Message;
use serde_json::json;

use crate::mangle::{mangle, splice};

/// The start of an Ed25519 key in PKCS #8.
const KEY_HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// A JWK set, and a ticket that it accepts. The ticket allows only watching.
pub(crate) static KEYS_AND_TICKET: LazyLock<(String, String)> = LazyLock::new(|| {
    let minter = Minter::new(&[KEY_HEADER, &[7; 32]].concat()).expect("it is a key");
    let claims = json!({ "sub": "a", "aud": "hushnet", "exp": 1u64 << 40, "areas": ["*"], "can": ["watch"] });
    (json!({ "keys": [minter.jwk()] }).to_string(), minter.sign(&claims))
});

fn check_ticket(input: &mut Unstructured<'_>) -> Result<()> {
    let keys = Keys::parse(KEYS_AND_TICKET.0.as_bytes()).expect("it is a JWK set");
    let ticket = splice(KEYS_AND_TICKET.1.as_bytes(), input)?;
    if let Ok(claims) = keys.verify(&String::from_utf8_lossy(&ticket), &Default::default()) {
        assert!(claims.sub == "a" && !claims.allows(Right::Play), "an altered ticket was taken");
    }
    Ok(())
}

fn message(client: ClientId, input: &mut Unstructured<'_>) -> Result<Kind> {
    let request = match input.int_in_range(0..=7)? {
        0 | 1 => {
            let enrol = Enrol { name: "ada".to_owned(), addresses: vec!["10.0.0.1:1".to_owned()] };
            return Ok(Kind::Hello(Hello {
                protocol: limits::PROTOCOL,
                game: "game/1".to_owned(),
                area: "main".to_owned(),
                purpose: Some(Purpose::Enrol(enrol)),
                ..Hello::default()
            }));
        }
        2 if input.arbitrary()? => return Ok(Kind::Ping(Ping::default())),
        2 => return Ok(Kind::Tunnel(Tunnel { peer: client.number() ^ 8, packet: "hi".into() })),
        3 => Request::Seek(format!("ada#000{}", input.int_in_range(0..=4)?)),
        4 => Request::Find("a".to_owned()),
        5 => Request::Leave(LeaveLobby {}),
        _ => Request::Enter(Lobby {
            mesh_rules: Some(MeshRules::new(input.int_in_range(1..=2)?).into()),
            area: "main".to_owned(),
            host: client.number(),
            started: input.arbitrary()?,
            admitted: vec![0, 8],
            ..Lobby::default()
        }),
    };
    Ok(Kind::Request(LobbyRequest { number: 1, kind: Some(request) }))
}

fn run_lobby_clients(input: &mut Unstructured<'_>) -> Result<()> {
    let (mut lobbies, mut now) = (Lobbies::default(), Moment::ZERO);
    // Each client's newest link.
    let (mut links, mut last) = ([LinkId(0); 4], 0);
    while !input.is_empty() {
        now += Duration::from_millis(20);
        let (who, mut key) = (input.choose_index(links.len())?, [0; 32]);
        key[7] = who as u8 * 8;
        let client = ClientId::from_key_hash(&key);
        let mut bytes = ClientMessage { kind: Some(message(client, input)?) }.encode_to_vec();
        match input.int_in_range(0..=15)? {
            0 => lobbies.forget(links[who]),
            1..=4 => bytes = mangle(&bytes, input),
            _ => {}
        }
        match admit(bytes.clone().into(), client, false)
            .map(|request| (request.game, request.purpose))
        {
            Ok((game, LinkPurpose::Enrol(enrol))) => {
                last += 1;
                links[who] = LinkId(last);
                lobbies.enrol(links[who], (key, ([10, 0, 0, 2], 2).into()), game, enrol);
            }
            Ok((_, purpose)) => assert!(
                matches!(
                    purpose,
                    LinkPurpose::Watch(_)
                        | LinkPurpose::Play(_)
                        | LinkPurpose::Mesh(_)
                        | LinkPurpose::Voices(_)
                ),
                "a client without the server's key was admitted as {purpose:?}"
            ),
            Err(_) => lobbies.receive(now, links[who], bytes.into()),
        }
        lobbies.actions();
    }
    Ok(())
}

/// Checks an altered ticket, or runs four clients that enrol, host, seek, leave and tunnel.
pub fn lobbies(data: &[u8]) {
    let Some((first, script)) = data.split_first() else { return };
    let input = &mut Unstructured::new(script);
    // An error only means that the fuzzer's input is used up.
    _ = if first % 8 == 0 { check_ticket(input) } else { run_lobby_clients(input) };
}
