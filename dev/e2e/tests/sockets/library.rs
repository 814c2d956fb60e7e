//! A server and peers in one process, through the public crate.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use hushnet::{AreaId, ErrorKind, Event, Game, Identity, Peer, Server, Status, Tick};
use hushnet_base::{Channel, Conditions, NetEvent};
use hushnet_transport::Dialer;
use serde::{Deserialize, Serialize};

use crate::{PATIENCE, eventually};

/// Adds up commands, panics at the command 13, and notes the last tick with a button down.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Tally<const VERSION: u8 = 1> {
    sum: u32,
    pressed_at: Option<u64>,
    ballast: Bytes,
}

impl<const VERSION: u8> Game for Tally<VERSION> {
    const ID: &'static str = if VERSION == 1 { "tally/1" } else { "tally/2" };
    type Input = bool;
    type Command = u32;
    type Message = ();
    type Effect = ();

    fn new(area: &AreaId) -> Option<Self> {
        let size = if area.as_str() == "big" { 8 << 20 } else { 0 };
        Some(Self { ballast: vec![7; size].into(), ..Self::default() })
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        for issued in cx.commands() {
            assert!(*issued.command() != 13, "unlucky");
            self.sum += issued.command();
        }
        for player in cx.players() {
            if cx.query(player, |down| *down) {
                self.pressed_at = Some(cx.number());
            }
        }
    }
}

fn area(name: &str) -> AreaId {
    name.parse().unwrap()
}

fn sit(peer: &mut Peer<Tally>) {
    eventually(|| {
        (peer.frame(|_, _| Some(false)).unwrap().status() == Status::Playing).then_some(())
    });
}

fn await_sum(peer: &mut Peer<Tally>, sum: u32) {
    eventually(|| (peer.frame(|_, _| None).unwrap().state().sum == sum).then_some(()));
}

#[test]
fn an_intent_shows_in_the_next_tick_over_a_conditioned_link() {
    let server = Server::<Tally>::builder().start().unwrap();
    let builder = Peer::builder(server.url()).input_delay(hushnet::InputDelay::fixed(0));
    let rtt = Duration::from_millis(120);
    let mut peer = builder.condition_link(rtt, Duration::ZERO, 0.0).connect().unwrap();
    sit(&mut peer);
    // Ticks that ran in the background while the loop stalled prove nothing, so retry until exactly
    // one tick has passed.
    let pressed_at = eventually(|| {
        let before = peer.frame(|_, _| Some(false)).unwrap().tick();
        std::thread::sleep(Duration::from_millis(17));
        let frame = peer.frame(|_, _| Some(true)).unwrap();
        (frame.tick() == before + 1).then(|| (frame.state().pressed_at, Some(before)))
    });
    assert_eq!(pressed_at.0, pressed_at.1);
    assert!(peer.stats().round_trip >= rtt);
}

#[test]
fn a_loop_that_stops_lets_go_and_then_gives_up_its_seat() {
    let server = Server::<Tally>::builder().start().unwrap();
    let mut peer = Peer::<Tally>::connect(server.url()).unwrap();
    let stats = || server.stats(&area("main")).unwrap();
    eventually(|| {
        peer.frame(|_, _| Some(true)).unwrap();
        (stats().input_changes % 2 == 1).then_some(())
    });
    eventually(|| (stats().players == 0 && stats().input_changes % 2 == 0).then_some(()));
}

#[test]
fn a_game_that_panics_takes_down_its_own_area_alone() {
    let server = Server::<Tally>::builder().area(area("a")).area(area("b")).start().unwrap();
    let join = |name| Peer::<Tally>::connect(&server.url().with_area(area(name)));
    let [mut culprit, watcher, mut neighbour, mut witness] =
        ["a", "a", "b", "b"].map(|a| join(a).unwrap());
    sit(&mut culprit);
    // With this input delay, the command is sent before the author's own game panics on it.
    culprit.set_input_delay(hushnet::InputDelay::fixed(60)).unwrap();
    culprit.command(culprit.player(), 13).unwrap();

    let failure = eventually(|| server.stats(&area("a")).unwrap().failure);
    assert!(failure.starts_with("the game panicked at tick ") && failure.ends_with(": unlucky"));
    for error in [eventually(|| watcher.health().err()), join("a").err().unwrap()] {
        assert!(
            error.kind() == ErrorKind::Game && error.to_string().ends_with("its game has failed"),
            "{error}"
        );
    }
    sit(&mut neighbour);
    neighbour.command(neighbour.player(), 5).unwrap();
    await_sum(&mut witness, 5);
}

#[test]
fn another_game_version_is_refused_before_any_snapshot() {
    let server = Server::<Tally>::builder().start().unwrap();
    let error = Peer::<Tally<2>>::connect(server.url()).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Incompatible);
    assert_eq!(error.to_string(), "the server runs tally/1, but this client runs tally/2");
    assert_eq!(server.stats(&area("main")).unwrap().watcher_bytes, 0);
}

#[test]
fn an_identity_takes_its_seat_along_to_a_new_address() {
    let server = Server::<Tally>::builder().start().unwrap();
    let stored = Identity::generate().to_bytes();
    let join = || Peer::builder(server.url()).identity(Identity::from_bytes(&stored).unwrap());
    let mut old = join().passive_after(PATIENCE).connect().unwrap();
    let mut new = join().connect().unwrap();
    sit(&mut old);
    old.command(old.player(), 1).unwrap();
    await_sum(&mut new, 1);
    sit(&mut new);
    assert_eq!(eventually(|| old.health().err()).kind(), ErrorKind::Replaced);
    new.command(old.player(), 2).unwrap();
    await_sum(&mut Peer::connect(server.url()).unwrap(), 3);
    assert!(server.stats(&area("main")).unwrap().players <= 1);
}

#[test]
fn a_large_snapshot_crosses_real_loss() {
    let server = Server::<Tally>::builder().area(area("big")).start().unwrap();
    let builder = Peer::<Tally>::builder(server.url()).connect_timeout(PATIENCE);
    let mut peer = builder.condition_link(Duration::ZERO, Duration::ZERO, 0.02).connect().unwrap();
    assert_eq!(peer.frame(|_, _| None).unwrap().state().ballast.len(), 8 << 20);
    eventually(|| (peer.stats().checkpoints_verified > 0).then_some(()));
}

#[test]
fn a_shutdown_is_announced() {
    let server = Server::<Tally>::builder().link_timeout(Duration::from_secs(8)).start().unwrap();
    let mut peer = Peer::<Tally>::connect(server.url()).unwrap();
    server.shutdown().unwrap();
    let reason = eventually(|| match peer.frame(|_, _| None).unwrap().events().first() {
        Some(Event::Disconnected { reason, .. }) => Some(reason.clone()),
        _ => None,
    });
    assert_eq!(reason, "the server is shutting down");
}

#[test]
fn a_link_that_starts_with_rubbish_is_told_why_it_is_closed() {
    let server = Server::<Tally>::builder().start().unwrap();
    for (size, words) in [(10, "must start with a hello"), (100_000, "over the 4096 allowed")] {
        let dialer = Dialer {
            identity: Identity::generate(),
            url: server.url().clone(),
            socket: None,
            conditions: Conditions::default(),
        };
        let reason = Arc::new(Mutex::new(String::new()));
        let told = reason.clone();
        hushnet_runtime::wait(async move {
            let (link, reader) = dialer.dial(None).await.unwrap();
            link.send(Channel::Stream, vec![0xff; size].into());
            let note = |event| {
                if let NetEvent::Closed(close_reason) = event {
                    *told.lock().unwrap() = close_reason.reason;
                }
                async {}
            };
            reader.run(note).await;
        });
        assert!(reason.lock().unwrap().contains(words), "{reason:?}");
    }
    sit(&mut Peer::connect(server.url()).unwrap());
}
