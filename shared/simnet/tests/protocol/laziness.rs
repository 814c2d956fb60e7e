//! What is sent at once, what waits, and how often an area is sealed.

use std::{cell::Cell, rc::Rc};

use hushnet_base::AreaId;
use hushnet_proto::{ClientMessage, client_message::Kind};
use hushnet_simnet::{Scenario, Who};
use prost::Message;

use crate::fact_log::{Note::*, *};

/// Holds a button for a second, while the part of the input that no query reads changes at each tick.
fn tremble(harness: &mut LogHarness, down: bool) {
    for step in 0..60 {
        let next = harness.sim.client(P0).frame().unwrap().tick() + 1;
        harness.hold(P0, Button { down, padding: vec![step] }).before_tick(P0, next);
    }
}

#[test]
fn changes_that_alter_no_answer_share_datagrams_and_all_arrive_in_time() {
    let mut harness = LogHarness::new(scenario(&[]));
    tremble(harness.at(2000), false);
    let deltas = Rc::new(Cell::new(0));
    let counted = deltas.clone();
    harness.sim.tamper(move |who, bytes| {
        let kind = ClientMessage::decode(bytes.clone()).ok().and_then(|message| message.kind);
        counted.set(counted.get() + u32::from(who == P0 && matches!(kind, Some(Kind::Delta(_)))));
        bytes
    });
    tremble(&mut harness, false);
    assert!((10..=17).contains(&deltas.get()), "{}", deltas.get());
    assert_eq!(harness.pass(1000).sim.host().counts().input_changes, 120);
    assert_eq!(harness.finish_cleanly().late_facts, 0);
}

#[test]
fn a_change_that_alters_an_answer_takes_only_the_time_of_the_links() {
    for phase in 0..6 {
        let mut harness = LogHarness::new(scenario(&[]));
        tremble(harness.at(2000 + phase * 17), false);
        let (next, me) = (harness.sim.client(P0).frame().unwrap().tick(), harness.id(P0));
        // The two links take 60 ms, and the other player's next frame is up to 17 ms later.
        harness.hold(P0, DOWN).before_tick(P0, next + 1).pass(90);
        let seen = harness.sim.client(P1).frame().unwrap().state().notes.last().copied();
        assert_eq!(seen, Some((next, me, Pressed)), "phase {phase}");
    }
}

/// In how many of the next 400 steps of 10 ms any of the areas is sealed.
fn seals(harness: &mut LogHarness, areas: &[AreaId]) -> usize {
    let sealed = |_| {
        let sim = &harness.pass(10).sim;
        areas.iter().map(|area| sim.host_of(area).unwrap().counts().sealed).sum::<u64>()
    };
    let mut ticks: Vec<_> = (0..=400).map(sealed).collect();
    ticks.dedup();
    ticks.len() - 1
}

#[test]
fn an_area_is_sealed_less_often_only_while_no_watcher_waits_for_it() {
    let rooms: Vec<AreaId> = (0..21).map(|room| format!("room-{room}").parse().unwrap()).collect();
    let base = Scenario { players: rooms.len(), other_areas: rooms.clone(), ..scenario(&[]) };
    let main = base.area.clone();
    let mut harness = LogHarness::new(base);
    let go_to = |harness: &mut LogHarness, player, area: &AreaId| {
        harness.hold(Who::Player(player), DOWN).sim.client(Who::Player(player)).go_to(area.clone());
    };
    harness.at(1000);
    (0..).zip(&rooms).for_each(|(player, room)| go_to(harness.pass(13), player, room));
    assert_eq!(seals(harness.pass(4000), &rooms[..1]), 20);
    assert_eq!(seals(&mut harness, &[main]), 40);
    assert_eq!(seals(&mut harness, &rooms), 40, "the rooms are sealed at the same moments");

    (1..4).for_each(|player| go_to(&mut harness, player, &rooms[0]));
    assert_eq!(seals(harness.pass(4000), &rooms[..1]), 40);
    assert_eq!(seals(&mut harness, &rooms[1..2]), 4);
    go_to(&mut harness, 1, &rooms[1]);
    assert_eq!(seals(harness.pass(1000), &rooms[1..2]), 40);
}
