//! Hand-overs between areas, with real clients.

use hushnet_client::Status;
use hushnet_host::AreaOrder;
use hushnet_sim::EffectStatus;
use hushnet_simnet::Scenario;

use crate::{
    fact_log::{P0, P1, ms, scenario},
    travel_game::{Show, wing},
};

#[track_caller]
fn assert_plays_in(show: &mut Show, area: u8) {
    let player = show.0.client(P0).players()[0];
    assert_eq!((show.0.client(P0).area().clone(), show.status(P0)), (wing(area), Status::Playing));
    assert!(show.game(area).figures.contains(&player));
}

#[test]
fn a_player_who_was_handed_over_can_come_back_by_its_own_choice() {
    for faults in [&[][..], &["crash:host@5s+200ms"]] {
        let mut show = Show::new(scenario(faults));
        show.at(2000).0.command(P0, 2).unwrap();
        assert_plays_in(show.at(4000), 2);
        show.at(10_000).0.client(P0).go_to(wing(1));
        assert_plays_in(show.at(15_000), 1);
        assert_eq!(show.finish_cleanly().hand_overs, 1);
    }
    let mut show = Show::new(scenario(&["crash:p0@5s+1s"]));
    show.at(2000).0.command(P0, 2).unwrap();
    assert_plays_in(show.at(10_000), 1);
}

#[test]
fn a_hand_over_that_a_player_has_missed_is_followed() {
    let mut show = Show::new(scenario(&["cut:p0@2100ms+5s"]));
    show.at(2000).0.command(P0, 2).unwrap();
    assert_plays_in(show.at(15_000), 2);
    assert_eq!(show.game(1).figures.len(), 1);
    show.finish_cleanly();
}

#[test]
fn a_player_whose_return_was_lost_is_not_sent_in_a_circle() {
    let mut scenario = scenario(&["rewind:host@7s+500ms"]);
    scenario.settings.base_interval = ms(4000);
    let mut show = Show::new(scenario);
    show.at(2000).0.command(P0, 2).unwrap();
    show.at(5000).0.command(P0, 1).unwrap();
    assert_plays_in(show.at(6500), 1);
    assert_eq!(show.at(20_000).status(P0), Status::Playing);
    show.finish_cleanly();
}

#[test]
fn a_hand_over_into_an_area_that_cannot_take_it_bounces_with_the_reason() {
    let plain = || scenario(&[]);
    let mut ticketed = plain();
    ticketed.rights.areas = Some(["main".to_owned()].into());
    for (scenario, order, to, reason) in [
        (plain(), Some(AreaOrder::Pause), 2, "Paused"),
        (plain(), Some(AreaOrder::StartIn(ms(60_000))), 2, "Starting"),
        (Scenario { most_areas: 1, ..plain() }, None, 2, "Full"),
        (ticketed, None, 2, "Forbidden"),
        (plain(), None, 99, "NoSuchArea"),
    ] {
        let mut show = Show::new(scenario);
        order.into_iter().for_each(|order| show.at(1000).0.order(&wing(to), order));
        show.at(2000).0.command(P0, to).unwrap();
        assert_plays_in(show.at(3000), 1);
        assert_eq!(show.game(1).bounces, [reason]);
        assert_eq!(show.finish_cleanly().hand_overs_bounced, 1);
    }
}

#[test]
fn a_pause_or_a_crash_at_any_moment_of_a_hand_over_leaves_one_figure() {
    let mut outcomes = [0, 0];
    for step in 0..60 {
        let crash = format!("crash:host@{}ms+100ms", 2300 + step * 37 % 600);
        let mut show = Show::new(scenario(&[crash.as_str()][..step as usize % 2]));
        show.at(1000).0.order(&wing(2), AreaOrder::Wake);
        show.at(2000).0.command(P0, 2).unwrap();
        show.at(2150 + step * 10).0.order(&wing(2), AreaOrder::Pause);
        show.at(9000).0.order(&wing(2), AreaOrder::StartIn(ms(0)));
        let player = show.at(15_000).0.client(P0).players()[0];
        let places = [1, 2].map(|area| show.game(area).figures.contains(&player));
        assert_ne!(places[0], places[1], "step {step}");
        assert_plays_in(&mut show, 1 + u8::from(places[1]));
        outcomes[usize::from(places[1])] += 1;
        show.finish_cleanly();
    }
    assert!(outcomes.iter().all(|&count| count > 5), "{outcomes:?}");
}

#[test]
fn the_effects_of_an_area_that_was_left_are_settled_and_share_no_id_with_the_next() {
    let mut show = Show::new(scenario(&[]));
    show.at(2000).0.command(P0, 2).unwrap();
    show.0.client(P1).go_to(wing(3));
    let (mut ids, mut last) = (Vec::new(), 0);
    for millis in 2000..6000 {
        let frame = show.at(millis).0.client(P0).frame().unwrap();
        let predicted = frame.effects().iter().filter(|e| e.status() == EffectStatus::Predicted);
        if std::mem::replace(&mut last, frame.tick()) != frame.tick() {
            ids.extend(predicted.map(|event| event.id()));
        }
    }
    let count = ids.len();
    ids.sort();
    ids.dedup();
    assert!(count > 150 && ids.len() == count, "{count} effects, {} ids", ids.len());
    show.finish_cleanly();
}
