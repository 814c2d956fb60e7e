//! Each of the simulator's checks fails when the guarantee that it checks is broken.

use std::sync::atomic::{AtomicU64, Ordering};

use hushnet_base::{AreaId, Channel};
use hushnet_client::hosted::Route;
use hushnet_proto::{ServerMessage, server_message};
use hushnet_sim::{Fact, FactKind, Game, Tick, Tools};
use hushnet_simnet::{Scenario, Who, simulate};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{
    fact_log::*,
    travel_game::{TravelHarness, area_id},
};

/// A game that is not deterministic, because its state depends on a global counter.
#[derive(Clone, Serialize, Deserialize)]
struct GlobalState(u64);

impl Game for GlobalState {
    const ID: &'static str = "leaky/1";
    type Input = ();
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self(0))
    }

    fn tick(&mut self, _: &mut Tick<'_, Self>) {
        static GLOBAL: AtomicU64 = AtomicU64::new(0);
        self.0 = GLOBAL.fetch_add(1, Ordering::Relaxed);
    }
}

impl Tools for GlobalState {}

#[test]
fn a_game_that_reads_a_global_fails_the_replay_and_its_repairs_back_off() {
    let report =
        simulate::<GlobalState>(Scenario { length: ms(110_000), ..scenario(&[]) }).unwrap();
    assert_eq!(report.failures(), ["converged", "replay_matches"]);
    // Without back-off each of the three clients would be repaired 120 times.
    assert!((9..=24).contains(&report.recoveries), "{}", report.recoveries);
}

fn failures_after_forging(kind: FactKind<Button, u32>) -> Vec<&'static str> {
    let mut harness = LogHarness::new(scenario(&[]));
    let player = harness.at(2000).id(P0);
    harness.sim.inject(P0, Route::Host, Channel::Datagram, forge(120, &Fact { player, kind }));
    harness.sim.finish(UP).unwrap().failures()
}

#[test]
fn an_input_that_nobody_holds_counts_as_stuck() {
    assert_eq!(
        failures_after_forging(FactKind::Input { sequence: 9, value: DOWN }),
        ["stuck_inputs"]
    );
}

#[test]
fn a_command_that_nobody_issued_counts_as_duplicated() {
    let command = FactKind::Command { number: 1, value: 1, late_by: 0 };
    assert_eq!(failures_after_forging(command), ["commands_duplicated"]);
}

#[test]
fn a_command_that_reaches_no_host_counts_as_lost() {
    let mut harness = LogHarness::new(scenario(&["crash:host@2s"]));
    harness.at(2100).sim.command(P0, 1).unwrap();
    assert_eq!(harness.sim.finish(UP).unwrap().failures(), ["commands_lost"]);
}

#[test]
fn a_hopeless_network_counts_as_stalls() {
    let mut scenario = Scenario { length: ms(120_000), ..scenario(&[]) };
    scenario.conditions.loss = 0.9;
    assert!(simulate::<FactLog>(scenario).unwrap().bystander_stalled_ticks > 0);
}

#[test]
fn a_disk_that_ignores_syncs_counts_as_revised_ticks_and_lost_orders() {
    let mut harness = TravelHarness::new(scenario(&["power-cut:host@5s+1s"]));
    harness.at(1000).sim.ignore_syncs();
    harness.at(4000).sim.order_command(&area_id(1), &7);
    let failures = harness.sim.finish(true).unwrap().failures();
    assert!(failures.contains(&"revisions") && failures.contains(&"orders_lost"), "{failures:?}");
}

#[test]
fn a_feed_that_comes_early_counts_as_a_leak() {
    // The disk forgets the operator's delay, and the judge is not told.
    let mut harness = TravelHarness::new(scenario(&["delay=6s:host@2s", "power-cut:host@5s+1s"]));
    harness.at(1000).sim.ignore_syncs();
    let failures = harness.sim.finish(true).unwrap().failures();
    assert!(failures.contains(&"delay_leaks"), "{failures:?}");
}

#[test]
fn a_host_that_withholds_past_ticks_counts_as_a_needless_skip() {
    let mut harness = TravelHarness::new(scenario(&["cut:p0@5s+5s"]));
    harness.at(4000).sim.tamper(|who, bytes| {
        match ServerMessage::decode(bytes.clone()).map(|m| m.kind) {
            Ok(Some(server_message::Kind::Start(mut start))) if who == Who::Host => {
                start.past.clear();
                ServerMessage { kind: Some(server_message::Kind::Start(start)) }
                    .encode_to_vec()
                    .into()
            }
            _ => bytes,
        }
    });
    assert_eq!(harness.sim.finish(true).unwrap().failures(), ["needless_skips"]);
}

/// A game whose state is deterministic, but whose effects differ each time a tick is run.
#[derive(Clone, Serialize, Deserialize)]
struct GlobalEffects;

impl Game for GlobalEffects {
    const ID: &'static str = "fickle/1";
    type Input = ();
    type Command = ();
    type Message = ();
    type Effect = u64;

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self)
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        cx.emit(RUNS.fetch_add(1, Ordering::Relaxed));
    }
}

impl Tools for GlobalEffects {}

#[test]
fn confirmed_effects_that_differ_from_the_replays_count_as_missettled() {
    assert_eq!(
        simulate::<GlobalEffects>(scenario(&[])).unwrap().failures(),
        ["effects_missettled"]
    );
}

#[test]
fn a_forged_answer_to_an_area_message_counts_as_misdelivered() {
    let mut harness = TravelHarness::new(scenario(&[]));
    // Replace the destination's first reply with a claim that every message has been delivered.
    harness.at(1000).sim.tamper(|_, bytes| {
        match ServerMessage::decode(bytes.clone()).map(|m| m.kind) {
            Ok(Some(server_message::Kind::DeliveryStatus(_))) => {
                let delivered =
                    server_message::Kind::Delivered(hushnet_proto::Delivered { number: 9 });
                ServerMessage { kind: Some(delivered) }.encode_to_vec().into()
            }
            _ => bytes,
        }
    });
    harness.at(2000).sim.command(P0, 2).unwrap();
    assert_eq!(harness.sim.finish(true).unwrap().failures(), ["messages_misdelivered"]);
}
