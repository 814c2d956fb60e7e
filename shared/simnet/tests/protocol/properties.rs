//! The protocol's guarantees, checked over whole runs with random faults.

use hushnet_arcade::{Pad, Yard};
use hushnet_base::Error;
use hushnet_simnet::{
    FaultKind, Report, Scenario, Simulation, Who, generated::Generated, simulate,
};

use crate::fact_log::{LogHarness, UP, ms};

fn sweep(
    seeds: std::ops::Range<u64>,
    mut run: impl FnMut(Scenario) -> Result<Report, Error>,
) -> Vec<Report> {
    let judge = |seed| {
        let report =
            run(Scenario::random(seed)).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(report.failures(), [""; 0], "seed {seed}");
        assert_eq!(report.bystander_stalled_ticks, 0, "seed {seed}");
        report
    };
    seeds.map(judge).collect()
}

fn assert_eventful(reports: &[Report]) {
    let sum = |figure: fn(&Report) -> u64| reports.iter().map(figure).sum::<u64>();
    let figures: [fn(&Report) -> u64; 4] =
        [|r| r.rollbacks, |r| r.recoveries, |r| r.late_facts, |r| r.commands_issued];
    assert!(figures.map(sum).iter().all(|&sum| sum > 0), "{:?}", figures.map(sum));
}

#[test]
fn final_states_equal_a_plain_replay_and_no_intent_command_or_message_is_lost() {
    let mut messages = 0;
    assert_eventful(&sweep(0..36, |scenario| {
        Generated::<false>::simulate(scenario).inspect(|run| messages += run.1).map(|run| run.0)
    }));
    assert!(messages > 500, "{messages}");
}

#[test]
fn the_same_holds_with_a_games_own_prediction() {
    assert_eventful(&sweep(100..124, |scenario| Ok(Generated::<true>::simulate(scenario)?.0)));
}

#[test]
fn the_same_holds_for_the_arcade_game() {
    let rest = Pad { stick: 100, jump: true };
    assert_eventful(&sweep(200..224, |scenario| Simulation::<Yard>::new(scenario)?.finish(rest)));
}

#[test]
fn no_sealed_tick_changes_when_the_host_is_killed() {
    sweep(300..320, |mut scenario| {
        let kill = |number: u64| {
            let start = 1000 + number * 3000 + scenario.seed * 37 % 2000;
            format!("crash:host@{start}ms+{}ms", 1 + scenario.seed % 7 * 200).parse().unwrap()
        };
        scenario.faults = (0..3).map(kill).collect();
        let (report, _) = Generated::<false>::simulate(scenario)?;
        assert_eq!(report.recoveries, 0);
        Ok(report)
    });
}

#[test]
fn watchers_have_no_seat_and_send_nothing_and_held_inputs_make_no_facts() {
    for seed in 0..30 {
        let mut scenario = Scenario { watchers: 3, rogues: 0, ..Scenario::random(seed) };
        scenario.faults.retain(|fault| fault.kind != FaultKind::Corrupt);
        let mut harness = LogHarness::new(scenario.clone());
        harness.sim.run_until(scenario.length).unwrap();
        let names = harness.sim.history().iter().filter_map(|(_, fact)| match &fact.kind {
            hushnet_sim::FactKind::Join { name, .. } => Some(name),
            _ => None,
        });
        assert!(names.into_iter().all(|name| name.starts_with('p')), "seed {seed}");
        let report = harness.sim.finish(UP).unwrap();
        assert_eq!(
            (report.watcher_messages_after_join, report.input_changes),
            (0, 0),
            "seed {seed}"
        );
    }
}

#[test]
fn no_fault_of_one_participant_costs_another_a_tick() {
    let kinds = ["cut", "mute", "pause", "crash", "skew=-400000", "skew=400000"];
    for (seed, kind) in (0..).zip(kinds.iter().cycle().take(18)) {
        let fault = format!("{kind}:p1,w1@3s+{}ms", 300 << (seed / 6 * 2)).parse().unwrap();
        let mut scenario = Scenario { watchers: 2, faults: vec![fault], ..Scenario::new(seed) };
        scenario.conditions.rtt = ms(100);
        let mut simulation = Simulation::<Yard>::new(scenario).unwrap();
        for step in 20..100 {
            simulation.run_until(ms(step * 100)).unwrap();
            let mut behind =
                |who| (step * 6).abs_diff(simulation.client(who).frame().unwrap().tick());
            assert!(behind(Who::Player(0)) <= 2, "seed {seed}: {kind}");
            assert!(behind(Who::Watcher(0)) <= 30, "seed {seed}: {kind}");
        }
    }
}

#[test]
fn what_is_held_does_not_grow_with_time_or_with_a_stuck_participant() {
    let seed = 0;
    let faults = ["mute:p2@20s", "pause:w1@20s"].map(|fault| fault.parse().unwrap()).into();
    let conditions = Scenario::random(seed).conditions;
    let base = Scenario { players: 3, watchers: 2, length: ms(1_200_000), ..Scenario::new(seed) };
    let mut simulation = Simulation::<Yard>::new(Scenario { faults, conditions, ..base }).unwrap();
    let mut peak = |seconds: std::ops::Range<u64>| {
        let held = |tenth| {
            simulation.run_until(ms(tenth * 100)).unwrap();
            let clients = [Who::Player(0), Who::Player(2), Who::Watcher(0), Who::Watcher(1)];
            let clients: usize = clients.map(|who| simulation.client(who).footprint()).iter().sum();
            clients + simulation.host().footprint()
        };
        (seconds.start * 10..seconds.end * 10).map(held).max().unwrap()
    };
    // The muted player's commands pile up to their limit in the first minutes.
    let (early, late) = (peak(540..600), peak(1140..1200));
    assert!(late <= early + early / 10, "seed {seed}: {early} grew to {late}");
}

#[test]
fn a_seed_decides_the_whole_run() {
    let run = |seed| simulate::<Yard>(Scenario { seed, ..Scenario::random(5) }).unwrap();
    assert_eq!(run(1), run(1));
    assert_ne!(run(1).final_hash, run(2).final_hash);
}

/// In these seeds, a player leaves just before a pause, and asks for a seat again during it.
#[test]
fn a_pause_puts_no_join_before_the_leave_that_made_room_for_it() {
    for seed in [310, 3220, 4660] {
        let (report, _) = Generated::<true>::simulate(Scenario::random(seed)).unwrap();
        assert_eq!(report.failures(), [""; 0], "seed {seed}");
    }
}
