//! How many rollbacks and feed inputs hushnet saves on the arcade game.

use std::collections::BTreeMap;

use hushnet_arcade::{Pad, Yard};
use hushnet_sim::{EffectStatus, FactKind};
use hushnet_simnet::{Conditions, Scenario, Simulation, Who};

use crate::fact_log::ms;

fn arcade(seconds: u64) -> Simulation<Yard> {
    let conditions = Conditions { rtt: ms(100), jitter: ms(20), loss: 0.05 };
    let scenario =
        Scenario { players: 4, conditions, length: ms(seconds * 1000), ..Scenario::new(1) };
    Simulation::new(scenario).unwrap()
}

#[test]
fn most_rollbacks_are_avoided_and_most_inputs_are_filtered() {
    let mut simulation = arcade(30);
    simulation.history();
    simulation.run_until(ms(30_000)).unwrap();
    let (mut pads, mut moves) = (BTreeMap::new(), 0);
    for (_, fact) in simulation.history() {
        if let FactKind::Input { value: pad, .. } = fact.kind {
            let old: Pad = pads.insert(fact.player, pad).unwrap_or_default();
            moves += u32::from(pad.heading() != old.heading() || (pad.jump && !old.jump));
        }
    }
    assert!((3 * 4 * 30..=4 * 4 * 30).contains(&moves), "{moves} moves");
    let report = simulation.finish(Pad::default()).unwrap();
    assert!(report.bot_rates.input_changes > 57.0, "{report:?}");
    assert!(report.rollbacks * 4 <= report.raw_rollbacks, "{report:?}");
    assert!(report.input_changes_fed * 5 <= report.input_changes, "{report:?}");
}

#[test]
fn bots_use_every_part_of_the_game() {
    let mut simulation = arcade(120);
    let mut heard = BTreeMap::new();
    let mut seen = 0;
    for millis in (0..120_000).step_by(5) {
        simulation.run_until(ms(millis)).unwrap();
        let frame = simulation.client(Who::Watcher(0)).frame();
        let Some(frame) = frame.filter(|frame| frame.tick() > seen) else { continue };
        seen = frame.tick();
        for event in frame.effects().iter().filter(|e| e.status() == EffectStatus::Confirmed) {
            *heard.entry(format!("{:.4}", format!("{:?}", event.effect()))).or_insert(0) += 1;
        }
    }
    assert_eq!(heard.keys().collect::<Vec<_>>(), ["Coin", "Flip", "Free", "Jump", "Kick", "Roll"]);
    assert!(heard["Kick"] >= 20, "{heard:?}");
    let runners = simulation.host().world().game().runners().values();
    assert!(runners.map(|runner| runner.score()).filter(|&score| score >= 100).count() >= 3);
}
