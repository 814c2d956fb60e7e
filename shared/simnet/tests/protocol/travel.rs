//! Hand-overs between areas, with real clients.

use hushnet_client::Status;
use hushnet_host::AreaOrder;
use hushnet_sim::EffectStatus;
use hushnet_simnet::Scenario;

use crate::{
    fact_log::{P0, P1, ms, scenario},
    travel_game::{TravelHarness, area_id},
};

#[track_caller]
fn assert_plays_in(harness: &mut TravelHarness, area: u8) {
    let player = harness.sim.client(P0).players()[0];
    assert_eq!(
        (harness.sim.client(P0).area().clone(), harness.status(P0)),
        (area_id(area), Status::Playing)
    );
    assert!(harness.game(area).figures.contains(&player));
}

#[test]
fn a_player_who_was_handed_over_can_come_back_by_its_own_choice() {
    for faults in [&[][..], &["crash:host@5s+200ms"]] {
        let mut harness = TravelHarness::new(scenario(faults));
        harness.at(2000).sim.command(P0, 2).unwrap();
        assert_plays_in(harness.at(4000), 2);
        harness.at(10_000).sim.client(P0).go_to(area_id(1));
        assert_plays_in(harness.at(15_000), 1);
        assert_eq!(harness.finish_cleanly().hand_overs, 1);
    }
    let mut harness = TravelHarness::new(scenario(&["crash:p0@5s+1s"]));
    harness.at(2000).sim.command(P0, 2).unwrap();
    assert_plays_in(harness.at(10_000), 1);
}

#[test]
fn a_hand_over_that_a_player_has_missed_is_followed() {
    let mut harness = TravelHarness::new(scenario(&["cut:p0@2100ms+5s"]));
    harness.at(2000).sim.command(P0, 2).unwrap();
    assert_plays_in(harness.at(15_000), 2);
    assert_eq!(harness.game(1).figures.len(), 1);
    harness.finish_cleanly();
}

#[test]
fn a_player_whose_return_was_lost_is_not_sent_in_a_circle() {
    let mut scenario = scenario(&["rewind:host@7s+500ms"]);
    scenario.settings.base_interval = ms(4000);
    let mut harness = TravelHarness::new(scenario);
    harness.at(2000).sim.command(P0, 2).unwrap();
    harness.at(5000).sim.command(P0, 1).unwrap();
    assert_plays_in(harness.at(6500), 1);
    assert_eq!(harness.at(20_000).status(P0), Status::Playing);
    harness.finish_cleanly();
}

#[test]
fn a_hand_over_into_an_area_that_cannot_take_it_bounces_with_the_reason() {
    let plain = || scenario(&[]);
    let mut ticketed = plain();
    ticketed.rights.areas = Some(["main".to_owned()].into());
    for (scenario, order, to, reason) in [
        (plain(), Some(AreaOrder::Pause), 2, "Paused"),
        (plain(), Some(AreaOrder::StartIn(ms(60_000))), 2, "Starting"),
        (Scenario { max_areas: 1, ..plain() }, None, 2, "Full"),
        (ticketed, None, 2, "Forbidden"),
        (plain(), None, 99, "NoSuchArea"),
    ] {
        let mut harness = TravelHarness::new(scenario);
        if let Some(order) = order {
            harness.at(1000).sim.order(&area_id(to), order);
        }
        harness.at(2000).sim.command(P0, to).unwrap();
        assert_plays_in(harness.at(3000), 1);
        assert_eq!(harness.game(1).bounces, [reason]);
        assert_eq!(harness.finish_cleanly().hand_overs_bounced, 1);
    }
}

#[test]
fn a_pause_or_a_crash_at_any_moment_of_a_hand_over_leaves_one_figure() {
    let mut outcomes = [0, 0];
    for step in 0..60 {
        let crash = format!("crash:host@{}ms+100ms", 2300 + step * 37 % 600);
        let mut harness = TravelHarness::new(scenario(&[crash.as_str()][..step as usize % 2]));
        harness.at(1000).sim.order(&area_id(2), AreaOrder::Wake);
        harness.at(2000).sim.command(P0, 2).unwrap();
        harness.at(2150 + step * 10).sim.order(&area_id(2), AreaOrder::Pause);
        harness.at(9000).sim.order(&area_id(2), AreaOrder::StartIn(ms(0)));
        let player = harness.at(15_000).sim.client(P0).players()[0];
        let places = [1, 2].map(|area| harness.game(area).figures.contains(&player));
        assert_ne!(places[0], places[1], "step {step}");
        assert_plays_in(&mut harness, 1 + u8::from(places[1]));
        outcomes[usize::from(places[1])] += 1;
        harness.finish_cleanly();
    }
    assert!(outcomes.iter().all(|&count| count > 5), "{outcomes:?}");
}

#[test]
fn the_effects_of_an_area_that_was_left_are_settled_and_share_no_id_with_the_next() {
    let mut harness = TravelHarness::new(scenario(&[]));
    harness.at(2000).sim.command(P0, 2).unwrap();
    harness.sim.client(P1).go_to(area_id(3));
    let (mut ids, mut last) = (Vec::new(), 0);
    for millis in 2000..6000 {
        let frame = harness.at(millis).sim.client(P0).frame().unwrap();
        let predicted = frame.effects().iter().filter(|e| e.status() == EffectStatus::Predicted);
        if std::mem::replace(&mut last, frame.tick()) != frame.tick() {
            ids.extend(predicted.map(|event| event.id()));
        }
    }
    let count = ids.len();
    ids.sort();
    ids.dedup();
    assert!(count > 150 && ids.len() == count, "{count} effects, {} ids", ids.len());
    harness.finish_cleanly();
}
