//! Clients that break the protocol.

use bytes::Bytes;
use hushnet_base::{
    AreaId, Channel, ClientId, LinkId, Moment, NetAction, NetEvent, Rng, StateMachine,
};
use hushnet_client::{Status, hosted::Route};
use hushnet_host::{
    area::{AreaMachines, AreaOutput, AreaSettings, PlayerLinksInput},
    game::hosted,
    relay::Fanout,
};
use hushnet_proto::{CloseCode, Play};
use hushnet_protocol::AreaJournal;
use hushnet_sim::{Fact, FactKind};
use hushnet_simnet::{Fault, Scenario};

use crate::fact_log::{Note::*, *};

#[test]
fn bad_messages_are_refused_and_counted_and_hurt_nobody_else() {
    // This fault changes nothing, but it exempts the first player from the bystander check.
    let mut harness = LogHarness::new(scenario(&["skew=0:p0@0s"]));
    let (me, other) = (harness.id(P0), harness.id(P1));
    let press = |player| Fact { player, kind: FactKind::Input { sequence: 1, value: DOWN } };
    let mut footprints = Vec::new();
    for round in 0..30 {
        let tick = harness.pass(6000).sim.client(P0).frame().unwrap().tick();
        footprints.push(harness.sim.host().footprint());
        let message = match round % 3 {
            0 => forge(tick, &press(me)).slice(..12),
            1 => forge(tick, &press(other)),
            _ => forge(tick + 30_000, &press(me)),
        };
        harness.sim.inject(P0, Route::Host, Channel::Datagram, message);
        assert_eq!(harness.pass(100).sim.host().player_links().refused(), round + 1);
    }
    assert_eq!(harness.note_kinds(P1), [Joined]);
    assert!(!harness.note_kinds(P0).contains(&Pressed));
    assert!(footprints[29] <= footprints[4] + 10, "{footprints:?}");
    harness.finish_cleanly();
}

#[test]
fn mangled_messages_never_panic_the_host() {
    for seed in 0..8 {
        let faults: Vec<Fault> = vec!["skew=0:p0,w0@0s".parse().unwrap()];
        let mut harness = LogHarness::new(Scenario { seed, faults, ..scenario(&[]) });
        let (rng, player) = (&mut Rng::new(seed), harness.at(1000).id(P0));
        for _ in 0..300 {
            let kind =
                FactKind::Command { number: rng.bits() >> rng.below(64), value: 1, late_by: 0 };
            let mut bytes = forge(rng.bits() >> rng.below(64), &Fact { player, kind }).to_vec();
            for _ in 0..rng.below(3) {
                let at = rng.below(bytes.len() as u64) as usize;
                bytes[at] = rng.bits() as u8;
            }
            let (who, route) = if rng.chance(1, 8) { (W0, Route::Feed) } else { (P0, Route::Host) };
            harness.pass(200).sim.inject(who, route, Channel::Stream, bytes.into());
        }
        assert!(harness.sim.host().player_links().refused() > 10, "seed {seed}");
        assert_eq!(
            (harness.status(P1), harness.note_kinds(P1)),
            (Status::Playing, vec![Joined]),
            "seed {seed}"
        );
    }
}

#[test]
fn a_clients_old_link_is_refused_once_it_has_a_new_one() {
    let settings = AreaSettings::default();
    let world =
        settings.new_area(&AreaId::default(), &Default::default()).world::<FactLog>().unwrap();
    let saved = AreaJournal::new(settings.rules, &world).unwrap();
    let relay = Fanout::new(Default::default(), None);
    let mut links = AreaMachines::new(
        &hosted::<FactLog>(),
        || Moment::ZERO,
        &AreaId::default(),
        &settings,
        &saved.into(),
        relay,
    )
    .unwrap()
    .player_links;
    let client = ClientId::from_key_hash(&[1; 32]);
    let mut handle = |input| {
        links.handle(Moment::ZERO, input);
        std::iter::from_fn(|| links.poll_output()).collect::<Vec<_>>()
    };
    handle(PlayerLinksInput::Opened(LinkId(1), client, Play::default(), Default::default()));
    let out =
        handle(PlayerLinksInput::Opened(LinkId(2), client, Play::default(), Default::default()));
    assert!(
        matches!(out.last(), Some(AreaOutput::Net(NetAction::Close(LinkId(1), c))) if c.code == CloseCode::Stale),
        "{out:?}"
    );
    let delta: Bytes = forge(0, &Fact { player: client.player(0), kind: FactKind::Leave });
    let on = |link| {
        PlayerLinksInput::Net(LinkId(link), NetEvent::Received(Channel::Datagram, delta.clone()))
    };
    assert_eq!((handle(on(1)).len(), handle(on(2)).len()), (0, 1));
}
