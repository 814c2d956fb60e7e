//! Each of the simulator's checks fails when what it checks is broken.

use std::sync::atomic::{AtomicU64, Ordering};

use hushnet_sim::{AreaId, Fact, FactKind, Game, Tick, Tools};
use hushnet_simnet::{Scenario, simulate};
use hushnet_sync::{Channel, client::Route};
use serde::{Deserialize, Serialize};

use crate::diary::*;

#[derive(Clone, Serialize, Deserialize)]
struct Leaky(u64);

impl Game for Leaky {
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

impl Tools for Leaky {}

#[test]
fn a_game_that_reads_a_global_fails_the_replay_and_its_repairs_back_off() {
    let report = simulate::<Leaky>(Scenario { length: ms(110_000), ..scenario(&[]) }).unwrap();
    assert_eq!(report.failures(), ["converged", "replay_matches"]);
    // Without back-off each of the three clients would be repaired 120 times.
    assert!((9..=24).contains(&report.recoveries), "{}", report.recoveries);
}

fn failures_after_forging(kind: FactKind<Button, u32>) -> Vec<&'static str> {
    let mut stage = Stage::new(scenario(&[]));
    let player = stage.at(2000).id(P0);
    stage.0.inject(P0, Route::Host, Channel::Datagram, forge(120, &Fact { player, kind }));
    stage.0.finish(UP).unwrap().failures()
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
    let mut stage = Stage::new(scenario(&["crash:host@2s"]));
    stage.at(2100).0.command(P0, 1).unwrap();
    assert_eq!(stage.0.finish(UP).unwrap().failures(), ["commands_lost"]);
}

#[test]
fn a_hopeless_network_counts_as_stalls() {
    let mut scenario = Scenario { length: ms(120_000), ..scenario(&[]) };
    scenario.conditions.loss = 0.9;
    assert!(simulate::<Diary>(scenario).unwrap().bystander_stalled_ticks > 0);
}
