//! A match whose setup is a 2 MB level.

use std::fs;

use anyhow::{Result, ensure};
use hushnet::{Peer, Rng, Status};
use hushnet_ball::{Ball, Pad};
use hushnet_base::Conditions;
use serde_json::{Value, json};

use super::ShowServer;
use crate::{
    binary::{Process, with_commas},
    kubernetes::until,
    tap::TapAddress,
};

/// A setup of over 2 MB. Its bumpers leave the middle of the pitch free.
pub(crate) fn level() -> Value {
    let mut rng = Rng::new(1);
    let mut place =
        || rng.range(30_000..199_000) as f64 / if rng.chance(1, 2) { 1000.0 } else { -1000.0 };
    let bumpers: Vec<_> = (0..100_000).map(|_| [place(), place(), 0.1]).collect();
    json!({"match_seconds": 3600, "arena": {"width": 400, "height": 400, "bumpers": bumpers}})
}

fn play(peer: &mut Peer<Ball>) -> Result<()> {
    let verified = peer.stats().checkpoints_verified;
    until("the peer to play", || {
        let status = peer.frame(|_, _| Some(Pad::default()))?.status();
        ensure!(
            status == Status::Playing && peer.stats().checkpoints_verified > verified + 1,
            "it is {status:?}"
        );
        Ok(())
    })
}

/// Counts all that a host sends while a client watches, steps in, and plays on through a restart.
/// Then three more watch through a relay.
pub fn large_level() -> Result<String> {
    let (tap, level) = (TapAddress::bind()?, level());
    let mut server = ShowServer::start(&format!("--advertise {}", tap.address))?;
    let address = format!("127.0.0.1:{}", fs::read_to_string(server.path("port"))?.trim());
    let tap = tap.forward_to(address.parse()?, Conditions::default())?;
    server.create("main", &level)?;
    let size = level.to_string().len() as u64;
    ensure!(size >= 2_000_000, "the level has only {size} bytes");
    let is_once = |bytes| (size..size * 3 / 2).contains(&bytes);

    let mut peer = server.peer("player", None)?.connect()?;
    ensure!(
        peer.frame(|_, _| None)?.setup().json().len() as u64 == size,
        "the peer has another setup"
    );
    play(&mut peer)?;
    server.restart()?;
    play(&mut peer)?;
    let to_client = tap.bytes();
    ensure!(
        is_once(to_client) && peer.stats().hash_mismatches == 0,
        "the client was sent {to_client} bytes"
    );
    drop(peer);

    let [key, keys] = ["key", "keys.json"].map(|name| server.path(name).display().to_string());
    let arguments =
        format!("--game ball --key {key} --ticket-keys {keys} --upstream {}", server.url);
    let (_relay, url) = Process::listen("relay", &server.path("relay"), &arguments)?;
    let watch = |name| {
        anyhow::Ok(
            Peer::<Ball>::builder(&url.parse()?)
                .ticket(server.ticket(name, None)?.parse()?)
                .connect()?,
        )
    };
    let _watchers = [watch("a")?, watch("b")?, watch("c")?];
    let to_relay = tap.bytes() - to_client;
    ensure!(is_once(to_relay), "the relay was sent {to_relay} bytes");

    let file = server.path("snapshot");
    server.admin(&format!("snapshot main {}", file.display()))?;
    let snapshot = fs::metadata(file)?.len();
    ensure!(snapshot < 1000, "a snapshot has {snapshot} bytes");
    let [size, to_client, to_relay] = [size, to_client, to_relay].map(with_commas);
    Ok(format!(
        "the level has {size} bytes, and a snapshot {snapshot}; the host sent the client {to_client} bytes in all, and a relay with three watchers {to_relay}"
    ))
}
