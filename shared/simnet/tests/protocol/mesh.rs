//! The guarantees of a mesh, and what it costs.

use std::{cell::Cell, rc::Rc};

use hushnet_arcade::{Pad, Yard};
use hushnet_base::{Channel, Rng};
use hushnet_client::InputDelay;
use hushnet_plaza::{Intent, Plaza};
use hushnet_proto::{PeerMessage, entry, peer_message::Kind};
use hushnet_sim::Tools;
use hushnet_simnet::{
    Conditions, Report, Scenario, Simulation,
    Topology::{self, Full, Line, Ring, Star},
    Who,
    generated::Generated,
};
use prost::Message;

use crate::fact_log::ms;

pub const FINAL_INPUT: Pad = Pad { stick: 100, jump: true };

/// A mesh with no watchers, on links with a 100 ms round trip.
pub fn mesh(seed: u64, topology: Topology, players: usize, faults: &[&str]) -> Scenario {
    Scenario {
        players,
        watchers: 0,
        conditions: Conditions { rtt: ms(100), jitter: ms(5), loss: 0.0 },
        faults: faults.iter().map(|fault| fault.parse().unwrap()).collect(),
        ..Scenario::mesh(seed, topology)
    }
}

#[track_caller]
pub fn passed(report: Report) -> Report {
    assert_eq!((report.failures(), report.bystander_stalled_ticks), (Vec::new(), 0), "{report:?}");
    report
}

fn arcade(scenario: Scenario) -> Report {
    Simulation::<Yard>::new(scenario).unwrap().finish(FINAL_INPUT).unwrap()
}

#[test]
fn every_mesh_converges_on_a_plain_replay_and_loses_no_intent_or_command() {
    let (mut recoveries, mut commands) = (0, 0);
    // In seed 886, a peer restarts twice within its input delay. In 284 and 4620, histories with
    // and without a command reach the same state once its author's seat has expired. In 7634, a
    // corrupted state is adopted before it is repaired.
    for seed in (0..9).chain([886, 284, 4620, 7634]) {
        println!("seed {seed}");
        let report = passed(match (seed % 3, Scenario::random_mesh(seed)) {
            (0, scenario) => Generated::<false>::simulate(scenario).unwrap().0,
            (1, scenario) => Generated::<true>::simulate(scenario).unwrap().0,
            (_, scenario) => arcade(scenario),
        });
        (recoveries, commands) =
            (recoveries + report.recoveries, commands + report.commands_issued);
    }
    assert!(recoveries > 8 && commands > 400, "{recoveries} and {commands}");
}

#[test]
fn a_faultless_mesh_never_recovers_because_its_input_delay_adapts() {
    for (seed, topology, players, rtt) in
        [(1, Full, 4, 300), (2, Line, 6, 200), (3, Ring, 7, 200), (4, Star, 5, 300)]
    {
        let mut scenario =
            Scenario { watchers: 8, length: ms(20_000), ..mesh(seed, topology, players, &[]) };
        scenario.conditions.rtt = ms(rtt);
        let report = passed(arcade(scenario.clone()));
        assert_eq!((report.recoveries, report.desyncs), (0, 0), "{topology:?}");
        if topology == Line {
            assert!(
                arcade(Scenario { input_delay: InputDelay::fixed(0), ..scenario }).recoveries > 10
            );
        }
    }
    assert_eq!(arcade(mesh(5, Full, 4, &[])).input_delay_max, 0);
}

#[test]
fn no_fault_of_one_peer_costs_another_a_tick() {
    for (seed, kind) in (0..).zip(["cut", "mute", "pause", "crash", "corrupt"]) {
        let fault = format!("{kind}:p1@3s{}", if kind == "corrupt" { "" } else { "+4s" });
        let mut simulation = Simulation::<Yard>::new(mesh(seed, Line, 3, &[&fault])).unwrap();
        for step in 20..100 {
            simulation.run_until(ms(step * 100)).unwrap();
            for who in [Who::Player(0), Who::Player(2)] {
                assert!(
                    (step * 6).abs_diff(simulation.peer(who).frame().unwrap().tick()) <= 2,
                    "{kind}"
                );
            }
        }
        passed(simulation.finish(FINAL_INPUT).unwrap());
    }
}

#[test]
fn clocks_stay_together_with_no_master() {
    let faults = ["skew=5000:p1@0s", "skew=-5000:p4@0s", "crash:p0@3s+200s"];
    let mut simulation =
        Simulation::<Yard>::new(Scenario { length: ms(60_000), ..mesh(1, Ring, 6, &faults) })
            .unwrap();
    for second in 5..60 {
        simulation.run_until(ms(second * 1000)).unwrap();
        let ticks: Vec<_> =
            (1..6).map(|p| simulation.peer(Who::Player(p)).frame().unwrap().tick()).collect();
        assert!(ticks.iter().max().unwrap() - ticks.iter().min().unwrap() <= 4, "{ticks:?}");
        assert!(ticks[0].abs_diff(second * 60) < 20, "{ticks:?} after {second} s");
    }
}

#[test]
fn what_a_peer_holds_does_not_grow_with_time_or_with_a_stuck_neighbour() {
    let mut scenario =
        Scenario { watchers: 2, length: ms(230_000), ..mesh(1, Ring, 4, &["pause:w1@20s"]) };
    scenario.conditions.loss = 0.05;
    let mut simulation = Simulation::<Yard>::new(scenario).unwrap();
    // This watcher keeps sending heartbeats, but acks nothing.
    simulation.peer(Who::Watcher(0)).set_send_filter(|_, on, bytes| {
        let is_delta = on == Channel::Datagram
            && matches!(PeerMessage::decode(bytes.clone()).unwrap().kind, Some(Kind::Delta(_)));
        (!is_delta).then_some(bytes)
    });
    let mut peak = |seconds: std::ops::Range<u64>| {
        let held = |tenth| {
            simulation.run_until(ms(tenth * 100)).unwrap();
            [Who::Player(0), Who::Player(1), Who::Watcher(0)]
                .map(|who| simulation.peer(who).footprint())
                .iter()
                .sum::<usize>()
        };
        (seconds.start * 10..seconds.end * 10).map(held).max().unwrap()
    };
    let (early, late) = (peak(80..110), peak(200..230));
    assert!(late <= early + early / 10, "{early} grew to {late}");
    assert_eq!(simulation.peer(Who::Watcher(0)).session().stats().players, 4);
}

#[test]
fn many_passive_peers_converge_author_nothing_and_cost_a_player_only_its_neighbours() {
    let bytes_of_a_player = |watchers: usize| {
        let mut simulation =
            Simulation::<Yard>::new(Scenario { watchers, ..mesh(1, Full, 4, &[]) }).unwrap();
        let authored = Rc::new(Cell::new(0));
        for number in 0..watchers {
            let (watcher, authored) = (simulation.peer(Who::Watcher(number)), authored.clone());
            let me = hushnet_base::player_number(watcher.players()[0]);
            watcher.set_send_filter(move |_, on, bytes| {
                let own = match PeerMessage::decode(bytes.clone())
                    .ok()
                    .filter(|_| on != Channel::Bulk)
                    .and_then(|m| m.kind)
                {
                    Some(Kind::LinkState(link_state)) => {
                        link_state.adverts.iter().any(|advert| advert.peer == me)
                    }
                    Some(Kind::Delta(delta)) => delta
                        .entries
                        .iter()
                        .any(|e| matches!(&e.kind, Some(entry::Kind::Fact(f)) if f.player == me)),
                    _ => false,
                };
                authored.set(authored.get() + u32::from(own));
                Some(bytes)
            });
        }
        simulation.run_until(ms(3000)).unwrap();
        let before = simulation.peer(Who::Player(0)).bytes_sent();
        simulation.run_until(ms(10_000)).unwrap();
        let bytes = simulation.peer(Who::Player(0)).bytes_sent() - before;
        assert_eq!(
            (passed(simulation.finish(FINAL_INPUT).unwrap()).recoveries, authored.get()),
            (0, 0)
        );
        bytes as f64
    };
    let (few, many) = (bytes_of_a_player(4), bytes_of_a_player(80));
    // The bytes vary by a tenth with how often the bots happen to make an urgent move.
    assert!((many / few - 1.0).abs() < 0.15, "{few} and {many}");
}

#[test]
fn an_idle_peer_sends_each_neighbour_two_messages_a_second() {
    let mut simulation =
        Simulation::<Yard>::new(Scenario { length: ms(30_000), ..mesh(1, Full, 4, &[]) }).unwrap();
    for p in 0..4 {
        simulation.peer(Who::Player(p)).hold(0, Some(Pad::default()));
    }
    let mut sent_by = |seconds: u64| {
        simulation.run_until(ms(seconds * 1000)).unwrap();
        assert_eq!(simulation.peer(Who::Player(2)).session().stats().players, 4);
        simulation.peer(Who::Player(2)).messages_sent()
    };
    let (before, after) = (sent_by(10), sent_by(30));
    assert!((115..=125).contains(&(after - before)), "{}", after - before);
}

#[test]
fn a_traveller_bounces_off_the_border_of_a_mesh() {
    let area = Plaza::areas().remove(0);
    let mut simulation =
        Simulation::<Plaza>::new(Scenario { area, length: ms(15_000), ..mesh(1, Full, 2, &[]) })
            .unwrap();
    simulation.peer(Who::Player(0)).hold(0, Some(Intent::Walk(1, 0)));
    simulation.run_until(ms(15_000)).unwrap();
    simulation.peer(Who::Player(0)).hold(0, Some(Intent::Stand));
    simulation.peer(Who::Player(1)).hold(0, Some(Intent::Stand));
    simulation.run_until(ms(16_000)).unwrap();
    let walker = simulation.peer(Who::Player(0)).players()[0];
    assert!(
        simulation.peer(Who::Player(1)).frame().unwrap().state().avatars()[&walker].crossings() > 0
    );
    passed(simulation.finish(Intent::Stand).unwrap());
}

#[test]
fn garbled_messages_cause_no_panic_and_no_memory_growth() {
    for seed in 0..8 {
        let mut simulation =
            Simulation::<Yard>::new(mesh(seed, Full, 3, &["crash:p2@3s+1s"])).unwrap();
        let mut rng = Rng::new(seed);
        simulation.peer(Who::Player(1)).set_send_filter(move |_, _, bytes| {
            let mut bytes = bytes.to_vec();
            if rng.chance(1, 20) {
                let at = rng.below(bytes.len() as u64) as usize;
                bytes[at] = rng.bits() as u8;
            }
            Some(bytes.into())
        });
        simulation.run_until(ms(6000)).unwrap();
        simulation.peer(Who::Player(1)).set_send_filter(|_, _, bytes| Some(bytes));
        simulation.run_until(ms(10_000)).unwrap();
        assert!(simulation.peer(Who::Player(0)).footprint() < 20_000, "seed {seed}");
    }
}

#[test]
fn the_judges_fail_a_mesh_that_stays_split() {
    let mut simulation = Simulation::<Generated<false>>::new(mesh(1, Full, 2, &[])).unwrap();
    simulation.run_until(ms(3000)).unwrap();
    for who in [Who::Player(0), Who::Player(1)] {
        simulation
            .peer(who)
            .set_send_filter(|_, on, bytes| (on != Channel::Datagram).then_some(bytes));
    }
    let rest = hushnet_simnet::generated::Pad { axis: 1, buttons: 0 };
    assert_eq!(
        simulation.finish(rest).unwrap().failures(),
        ["converged", "stuck_inputs", "commands_lost"]
    );
}
