//! Play with no network.

use std::time::Duration;

use hushnet::{EffectStatus, ErrorKind, Event, Frame, Peer, Status, VoteOutcome};
use hushnet_arcade::{Emote, Pad, Sound, Yard};

use crate::{eventually, process::start};

fn until(
    peer: &mut Peer<Yard>,
    pad: Option<Pad>,
    is_done: impl Fn(&Frame<Yard>) -> bool,
) -> Frame<Yard> {
    eventually(|| Some(peer.frame(|_, _| pad).unwrap()).filter(&is_done))
}

#[test]
fn local_players_join_play_cheer_vote_and_leave() {
    let builder =
        Peer::<Yard>::local().local_players(2).name("Left").passive_after(Duration::from_secs(1));
    let (mut peer, pad) = (builder.start().unwrap(), Pad { stick: 127, jump: true });
    let me = peer.player();
    assert_eq!(peer.command(me, Emote::Wave).unwrap_err().kind(), ErrorKind::NotSeated);
    let jumped = until(&mut peer, Some(pad), |frame| {
        frame
            .effects()
            .iter()
            .any(|it| *it.effect() == Sound::Jump(me) && it.status() == EffectStatus::Confirmed)
    });
    assert!(jumped.status() == Status::Playing && jumped.state().runners().len() == 2);
    assert_eq!(jumped.state().runners()[&me].name(), "Left");

    peer.command(me, Emote::Wave)
        .and(peer.cheer(0))
        .and(peer.vote(0, 2))
        .and(peer.vote(0, 1))
        .unwrap();
    let next = until(&mut peer, Some(pad), |frame| !frame.events().is_empty());
    let is_first_vote =
        |event: &_| matches!(event, Event::Voted { choice: 2, outcome: VoteOutcome::Counted, .. });
    assert!(next.events().iter().all(is_first_vote), "{:?}", next.events());
    until(&mut peer, Some(pad), |frame| {
        let waves = serde_json::to_string(frame.state()).unwrap().contains("Wave");
        waves && frame.crowd().cheers(0) == 1 && frame.crowd().votes(0) == [0, 0, 1]
    });
    assert!(
        until(&mut peer, None, |frame| frame.status() == Status::Watching)
            .state()
            .runners()
            .is_empty()
    );

    peer.go_to("nowhere".parse().unwrap());
    assert_eq!(
        peer.frame(|_, _| None).err().map(|error| error.kind()),
        Some(ErrorKind::NoSuchArea)
    );
    peer.go_to("room-1".parse().unwrap());
    assert_eq!(until(&mut peer, None, |_| true).area().as_str(), "room-1");
}

#[test]
fn the_command_plays_with_bots() {
    let report = start("local --game plaza --bots 3 --seconds 1 --json").json();
    assert!(report["players_seen"] == 4 && report["rollbacks"] == 0, "{report}");
}
