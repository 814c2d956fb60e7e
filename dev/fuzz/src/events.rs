//! Short simulated events in which one node's messages are mangled.

use std::{collections::VecDeque, time::Duration};

use arbitrary::Unstructured;
use bytes::Bytes;
use hushnet_simnet::{Conditions, Scenario, Simulation, Topology, Who, generated::Generated};

use crate::mangle::mangle;

pub(crate) type Game = Generated<true>;

const LENGTH: Duration = Duration::from_secs(4);
const STEP: Duration = Duration::from_millis(100);
const PEERS: [Who; 3] = [Who::Player(0), Who::Player(1), Who::Watcher(0)];

/// Few ticks and many checkpoints, so that a run is cheap and still has joins and recoveries.
pub(crate) fn brisk(mut scenario: Scenario, faults: &[&str]) -> Scenario {
    (scenario.settings.rules.tick_rate, scenario.settings.rules.checkpoint_ticks) = (15, 7);
    Scenario {
        length: LENGTH,
        sends_crowd_input: true,
        conditions: Conditions { rtt: Duration::from_millis(40), ..Conditions::default() },
        faults: faults.iter().map(|fault| fault.parse().expect("it is a fault")).collect(),
        ..scenario
    }
}

/// The script has one change after another, each behind the count of the liar's messages that pass first.
fn start(scenario: Scenario, liar: Who, script: &[u8]) -> Simulation<Game> {
    let mut simulation = Simulation::new(scenario).expect("the scenario is valid");
    let mut script = VecDeque::from(script.to_vec());
    let mut passed = 0;
    simulation.tamper(move |sender, mut message| {
        while let Some(&gap) = script.front().filter(|_| sender == liar) {
            // Most gaps are short.
            if passed < u32::from(gap).pow(3) >> 16 {
                passed += 1;
                break;
            }
            let mut input = Unstructured::new(&script.make_contiguous()[1..]);
            (message, passed) = (Bytes::from(mangle(&message, &mut input)), 0);
            let left = input.len();
            script.drain(..script.len() - left);
        }
        message
    });
    simulation
}

/// A host, a relay, two players and a watcher. A client that lies must harm nobody but itself.
pub fn hosted(data: &[u8]) {
    let Some((&first, script)) = data.split_first() else { return };
    let liar = [Who::Player(0), Who::Watcher(0), Who::Host, Who::Relay(0)][usize::from(first % 4)];
    let faults = ["corrupt:p0,w0@1s", "halt:host@2s+200ms"];
    let scenario = brisk(Scenario { relays: 1, ..Scenario::new((first / 64).into()) }, &faults);
    let mut simulation = start(scenario, liar, script);
    match simulation.run_until(LENGTH) {
        _ if matches!(liar, Who::Host | Who::Relay(_)) => {}
        Err(error) => assert!(error.to_string().starts_with(&format!("{liar}: ")), "{error}"),
        Ok(()) => {
            let stats = simulation.client(Who::Player(1)).session().stats();
            assert!(stats.hash_mismatches == 0 && stats.checkpoints_verified > 3, "{stats:?}");
        }
    }
}

/// A line of three, one of which comes late, and one of which must recover.
pub fn mesh(data: &[u8]) {
    let Some((&first, script)) = data.split_first() else { return };
    let liar = PEERS[usize::from(first % 3)];
    let scenario =
        Scenario { open_hashes: true, ..Scenario::mesh((first / 64).into(), Topology::Line) };
    let faults = ["join:w0@700ms", "cut:p1@1500ms+700ms", "corrupt:p0@1s"];
    let mut simulation = start(brisk(scenario, &faults), liar, script);
    while simulation.now() < LENGTH && simulation.run_until(simulation.now() + STEP).is_ok() {
        let here = if simulation.now() > Duration::from_millis(700) { 3 } else { 2 };
        for &who in &PEERS[..here] {
            let peer = simulation.peer(who);
            assert!(peer.footprint() < 20_000, "{who} holds {}", peer.footprint());
            // A member may set the clock years ahead. The others then catch up for that long.
            if peer.frame().is_some_and(|frame| frame.tick() > 3000) {
                return;
            }
        }
    }
}
