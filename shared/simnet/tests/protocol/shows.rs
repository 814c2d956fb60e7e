//! Setups, seat rules, draws and reports, over whole runs with random faults.

use std::sync::atomic::{AtomicU64, Ordering};

use hushnet_base::AreaId;
use hushnet_sim::{Game, Tick, Tools};
use hushnet_simnet::{Scenario, generated::Generated, simulate};
use serde::{Deserialize, Serialize};

/// Returns how many reports have arrived, and how many draws were answered.
fn sweep(scenarios: impl Iterator<Item = Scenario>) -> (u64, u64) {
    let (mut reports, mut draws) = (0, 0);
    for scenario in scenarios.map(Scenario::with_show) {
        let seed = scenario.seed;
        let run =
            if seed % 2 == 0 { Generated::<false>::simulate } else { Generated::<true>::simulate };
        let (report, _) = run(scenario).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(report.failures(), [""; 0], "seed {seed}: {report:?}");
        (reports, draws) = (reports + report.reports_arrived, draws + report.draws);
    }
    (reports, draws)
}

#[test]
fn every_report_of_a_final_tick_arrives_from_one_host() {
    let (reports, draws) = sweep((0..30).map(Scenario::random));
    assert!(reports > 300 && draws > 30, "{reports} and {draws}");
}

#[test]
fn every_report_of_a_final_tick_arrives_from_a_cluster() {
    let (reports, draws) = sweep((0..20).map(Scenario::random_cluster));
    assert!(reports > 200 && draws > 20, "{reports} and {draws}");
}

/// In seed 4428 the host unseats a player, and then loses the tick of its last command. In seed 5174
/// a player is unseated long after its feed link was lost.
#[test]
fn an_unseated_player_hears_of_a_lost_command_and_not_of_an_old_outage() {
    sweep([Scenario::random(4428)].into_iter());
    let (report, _) = Generated::<false>::simulate(Scenario::random(5174).with_show()).unwrap();
    assert_eq!(report.bystander_stalled_ticks, 0);
}

/// A host stores ticks after its standby has taken over and released others. Then that standby is
/// lost too, so the first host's ticks are the ones that stand.
#[test]
fn reports_are_judged_by_the_history_that_storage_has_kept() {
    let scenario = Scenario::random_cluster(4901).with_show();
    let (report, _) = Generated::<true>::simulate(scenario).unwrap();
    assert_eq!((report.failures(), report.revivals), (vec![], 1));
}

#[test]
fn a_mesh_agrees_on_a_game_with_a_setup_and_draws() {
    sweep((0..6).map(Scenario::random_mesh));
}

/// Reports a global counter, so the host's reports differ from those of the plain replay.
#[derive(Clone, Serialize, Deserialize)]
struct UnrepeatableReports;

impl Game for UnrepeatableReports {
    const ID: &'static str = "unrepeatable/1";
    type Input = ();
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self)
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        static GLOBAL: AtomicU64 = AtomicU64::new(0);
        if cx.number() == 100 {
            cx.report(&GLOBAL.fetch_add(1, Ordering::Relaxed)).unwrap();
        }
    }
}

impl Tools for UnrepeatableReports {}

#[test]
fn a_report_that_differs_from_the_replays_counts_as_one_lost_and_one_wrong() {
    let report = simulate::<UnrepeatableReports>(Scenario::new(1)).unwrap();
    assert_eq!(report.failures(), ["reports_lost", "reports_wrong"]);
}
