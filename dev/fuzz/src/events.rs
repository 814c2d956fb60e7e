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

/// Gives a scenario few ticks and frequent checkpoints, so that a run is cheap and still includes
/// joins and recoveries.
pub(crate) fn shortened(mut scenario: Scenario, faults: &[&str]) -> Scenario {
    (scenario.settings.rules.tick_rate, scenario.settings.rules.checkpoint_ticks) = (15, 7);
    Scenario {
        length: LENGTH,
        sends_crowd_input: true,
        conditions: Conditions { rtt: Duration::from_millis(40), ..Conditions::default() },
        faults: faults.iter().map(|fault| fault.parse().expect("it is a fault")).collect(),
        ..scenario
    }
}

/// Starts a simulation that mangles the messages of the node `faulty`. The script is a list of
/// changes. Each starts with a byte that sets how many messages pass unchanged before it.
fn start(scenario: Scenario, faulty: Who, script: &[u8]) -> Simulation<Game> {
    let mut simulation = Simulation::new(scenario).expect("the scenario is valid");
    let mut script = VecDeque::from(script.to_vec());
    let mut passed = 0;
    simulation.tamper(move |sender, mut message| {
        while let Some(&gap) = script.front().filter(|_| sender == faulty) {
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

/// Runs a host, a relay, two players and a watcher. A client whose messages are mangled must harm
/// nobody but itself.
pub fn hosted(data: &[u8]) {
    let Some((&first, script)) = data.split_first() else { return };
    let faulty =
        [Who::Player(0), Who::Watcher(0), Who::Host, Who::Relay(0)][usize::from(first % 4)];
    let faults = ["corrupt:p0,w0@1s", "halt:host@2s+200ms"];
    let scenario = shortened(Scenario { relays: 1, ..Scenario::new((first / 64).into()) }, &faults);
    let mut simulation = start(scenario, faulty, script);
    match simulation.run_until(LENGTH) {
        _ if matches!(faulty, Who::Host | Who::Relay(_)) => {}
        Err(error) => assert!(error.to_string().starts_with(&format!("{faulty}: ")), "{error}"),
        Ok(()) => {
            let stats = simulation.client(Who::Player(1)).session().stats();
            assert!(stats.hash_mismatches == 0 && stats.checkpoints_verified > 3, "{stats:?}");
        }
    }
}

/// Runs three peers in a line topology. One of them joins late, and one must recover from
/// corruption.
pub fn mesh(data: &[u8]) {
    let Some((&first, script)) = data.split_first() else { return };
    let faulty = PEERS[usize::from(first % 3)];
    let scenario =
        Scenario { open_hashes: true, ..Scenario::mesh((first / 64).into(), Topology::Line) };
    let faults = ["join:w0@700ms", "cut:p1@1500ms+700ms", "corrupt:p0@1s"];
    let mut simulation = start(shortened(scenario, &faults), faulty, script);
    while simulation.now() < LENGTH && simulation.run_until(simulation.now() + STEP).is_ok() {
        let here = if simulation.now() > Duration::from_millis(700) { 3 } else { 2 };
        for &who in &PEERS[..here] {
            let peer = simulation.peer(who);
            assert!(peer.footprint() < 20_000, "{who} holds {}", peer.footprint());
            // A mangled message may set the shared clock years ahead, and the other peers would
            // then take that long to catch up.
            if peer.frame().is_some_and(|frame| frame.tick() > 3000) {
                return;
            }
        }
    }
}
