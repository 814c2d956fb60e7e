//! Acknowledged operator orders hold: commands, pauses, starts and the broadcast delay.

use hushnet_base::Channel;
use hushnet_client::{Status, VoteOutcome, hosted::Route};
use hushnet_host::AreaOrder;
use hushnet_proto::{ClientMessage, Mismatch, client_message};
use hushnet_simnet::Scenario;
use prost::Message;

use crate::{
    fact_log::{P0, P1, W0, ms, scenario},
    travel_game::{TravelHarness, area_id},
};

const RESTARTS: [&str; 3] = ["crash:host@5s+1s", "power-cut:host@5s+1s", "sleep:host@5s"];

/// One scenario for each kind of restart of a standalone host, and for each kind of failover in a
/// cluster. All of them also have the faults in `more`.
fn restarts(more: &[&str]) -> Vec<Scenario> {
    let with = |fault| Scenario { length: ms(40_000), ..scenario(&[&[fault], more].concat()) };
    let clustered = ["crash:host@5s", "crash:host,standby@5s+1s"]
        .map(|fault| Scenario { pods: 3, ..with(fault) });
    RESTARTS.map(with).into_iter().chain(clustered).collect()
}

#[test]
fn a_command_that_was_acknowledged_applies_once_at_its_tick_whenever_the_power_goes() {
    for (step, is_paused) in (0..40).flat_map(|step| [(step, false), (step, true)]) {
        let fault = format!("power-cut:host@{}ms+500ms", 3000 + step * 7);
        let mut harness =
            TravelHarness::new(Scenario { slow_disk: true, seed: step, ..scenario(&[&fault]) });
        if is_paused {
            harness.at(2000).sim.order(&area_id(1), AreaOrder::Pause);
        }
        harness.at(3000).sim.order_command(&area_id(1), &7);
        harness.at(8000).sim.order(&area_id(1), AreaOrder::StartIn(ms(0)));
        assert!(matches!(harness.at(10_000).game(1).orders[..], [(_, 7)]), "step {step}");
        harness.finish_cleanly();
    }
}

#[test]
fn a_command_whose_tick_is_lost_applies_again() {
    let mut scenario = scenario(&["rewind:host@5500ms+100ms"]);
    scenario.settings.base_interval = ms(4000);
    let mut harness = TravelHarness::new(scenario);
    harness.at(5000).sim.order_command(&area_id(1), &7);
    assert_eq!(harness.at(10_000).game(1).orders, [(240, 7)]);
    assert_eq!(harness.finish_cleanly().revivals, 1);
}

#[test]
fn a_command_that_makes_the_game_panic_is_not_stored_for_the_next_start() {
    let mut harness = TravelHarness::new(scenario(&["crash:host@3s+100ms"]));
    harness.at(2000).sim.order_command(&area_id(1), &13);
    assert!(harness.sim.run_until(ms(2900)).unwrap_err().to_string().contains("an unlucky order"));
    assert!(!harness.sim.orders_are_done());
    assert_eq!(harness.sim.stored_commands(), 0);
}

#[test]
fn a_pause_and_a_countdown_outlast_every_restart() {
    for scenario in restarts(&[]) {
        let mut harness = TravelHarness::new(scenario.clone());
        harness.at(3000).sim.order(&area_id(1), AreaOrder::Pause);
        assert_eq!([P0, W0].map(|who| harness.at(25_000).status(who)), [Status::Paused; 2]);
        assert!(harness.sim.final_state().tick() < 200, "{:?}", scenario.faults);

        let mut harness = TravelHarness::new(scenario.clone());
        harness.at(3000).sim.order(&area_id(1), AreaOrder::StartIn(ms(25_000)));
        let Status::Starting { starts_in, .. } = harness.at(25_000).status(P0) else { panic!() };
        assert!(starts_in.abs_diff(ms(3000)) < ms(200), "{starts_in:?} {:?}", scenario.faults);
        assert_eq!(harness.at(29_000).status(P0), Status::Playing);
        harness.finish_cleanly();
    }
}

#[test]
fn a_delay_outlasts_every_restart() {
    for scenario in restarts(&["delay=8s:host@1s"]) {
        let mut harness = TravelHarness::new(scenario.clone());
        let [player, watcher] =
            [P0, W0].map(|who| harness.at(35_000).sim.client(who).frame().unwrap().tick());
        assert!(
            (480..560).contains(&(player - watcher)),
            "{player} {watcher} {:?}",
            scenario.faults
        );
        harness.finish_cleanly();
    }
}

#[test]
fn the_start_is_one_instant_for_every_area_and_every_restart() {
    let mut scenario = scenario(&["crash:host@3s+2s"]);
    scenario.settings.start_in = ms(10_000);
    let mut harness = TravelHarness::new(scenario);
    harness.at(7000).sim.client(P1).go_to(area_id(2));
    for who in [P0, P1] {
        let Status::Starting { starts_in, .. } = harness.at(9000).status(who) else {
            panic!("{who}")
        };
        assert!(starts_in.abs_diff(ms(1000)) < ms(100), "{who} {starts_in:?}");
    }
    harness.at(12_000).sim.client(P1).go_to(area_id(3));
    assert_eq!(harness.at(13_000).status(P1), Status::Playing);
    harness.finish_cleanly();
}

#[test]
fn everybody_sees_a_start_that_is_put_off() {
    let mut scenario = Scenario { relays: 1, ..scenario(&[]) };
    scenario.settings.start_in = ms(10_000);
    let mut harness = TravelHarness::new(scenario);
    harness.at(2000).sim.order(&area_id(1), AreaOrder::StartIn(ms(20_000)));
    for who in [P0, W0] {
        let Status::Starting { starts_in, .. } = harness.at(4000).status(who) else {
            panic!("{who}")
        };
        assert!(starts_in.abs_diff(ms(18_000)) < ms(300), "{who} {starts_in:?}");
    }
}

fn mismatch(tick: u64, hash: u64) -> bytes::Bytes {
    let report = client_message::Kind::Mismatch(Mismatch { tick, hash, trace: String::new() });
    ClientMessage { kind: Some(report) }.encode_to_vec().into()
}

#[test]
fn a_client_without_a_seat_learns_nothing_newer_than_the_delay() {
    let mut scenario = scenario(&["join:p1@1s"]);
    (scenario.relay_settings.broadcast_delay, scenario.settings.seats) = (ms(6000), 1);
    let mut harness = TravelHarness::new(scenario);
    harness.at(500).sim.client(P0).hold(0, Some(true));
    assert!(matches!(harness.at(10_000).status(P1), Status::Queued { .. }));
    harness.sim.inject(P1, Route::Host, Channel::Stream, mismatch(0, 0));
    // Receipts must be delayed too, because a receipt reveals whether a poll is open now.
    for who in [P0, P1, W0] {
        harness.sim.vote(who, 1, 0).unwrap();
    }
    let counted = |harness: &mut TravelHarness| {
        [P0, P1, W0].map(|who| harness.sim.client(who).receipts() == [(1, 0, VoteOutcome::Counted)])
    };
    assert_eq!(counted(harness.at(15_000)), [true, false, false]);
    assert_eq!(counted(harness.at(18_000)), [true; 3]);
    harness.finish_cleanly();
}

#[test]
fn only_a_mismatch_that_the_server_can_confirm_is_reported_to_operators() {
    for (who, route) in [(W0, Route::Feed), (P0, Route::Host)] {
        let mut harness = TravelHarness::new(scenario(&[]));
        let (tick, hash) = harness.at(5000).sim.client(who).stats().checkpoint.unwrap();
        for (second, claim) in (6..).zip([(tick, hash), (tick + 1, 1), (1 << 30, 1)]) {
            harness.at(second * 1000).sim.inject(
                who,
                route,
                Channel::Stream,
                mismatch(claim.0, claim.1),
            );
        }
        assert_eq!(harness.at(10_000).sim.report().desyncs_reported, 0);

        let mut harness = TravelHarness::new(scenario(&[&format!("corrupt:{who}@3s")]));
        assert_eq!(harness.at(10_000).sim.report().desyncs_reported, 1);
    }
}
