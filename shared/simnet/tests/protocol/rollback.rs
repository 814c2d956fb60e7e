//! One timeline against a plain replay, with facts that arrive late and out of order.

use hushnet_base::{Rng, player_id};
use hushnet_sim::{Fact, FactKind, FactOf, Facts, Game, Record, Timeline, World};
use hushnet_simnet::generated::{Generated, Pad};

const TICKS: u64 = 150;
const MAX_LATENESS: u64 = 12;

/// The state after each tick from tick 0 on, with no prediction and no rollback.
pub fn replay<G: Game>(mut world: World<G>, facts: &Facts<G>, end: u64) -> Vec<World<G>> {
    let step = |tick| {
        world.step(facts.at(tick), &mut Record::default()).unwrap();
        world.clone()
    };
    (0..end).map(step).collect()
}

/// Three players' facts, each as its tick, the tick at which it arrives, and the fact.
fn script(rng: &mut Rng) -> Vec<(u64, u64, FactOf<Generated<false>>)> {
    let mut script = Vec::new();
    for player in [1, 2, 3].map(player_id) {
        let (joins, leaves) = (rng.below(30), TICKS - rng.below(40));
        let (mut pad, mut number, mut connected) = (Pad::default(), 0, true);
        for tick in joins..=leaves {
            let kind = match rng.below(40) {
                _ if tick == joins => FactKind::join(player.to_string()),
                _ if tick == leaves => FactKind::Leave,
                0 => {
                    connected = !connected;
                    if connected {
                        FactKind::Return { cursor: 0 }
                    } else {
                        FactKind::Disconnect { joined_at: None }
                    }
                }
                1..3 if connected => {
                    number += 1;
                    FactKind::Command { number, value: 1, late_by: 0 }
                }
                3..20 if connected => {
                    pad.axis = pad.axis.wrapping_add(rng.range(-20..20) as i8);
                    pad.buttons ^= u8::from(rng.chance(1, 5)) << rng.below(3);
                    FactKind::Input { sequence: tick, value: pad }
                }
                _ => continue,
            };
            script.push((tick, tick + rng.below(MAX_LATENESS), Fact { player, kind }));
        }
    }
    script
}

fn first_world<G: Game>(seed: u64) -> World<G> {
    World::new(G::new(&format!("g{seed}").parse().unwrap()).unwrap(), 0, 60, seed)
}

/// The game mixes every answer into its state, so two plain replays diverge at the first tick at
/// which an answer differs. The timeline must roll back to exactly that tick.
#[test]
fn a_correction_rolls_back_exactly_to_the_first_changed_answer() {
    let (mut made, mut avoided) = (0, 0);
    for seed in 0..60 {
        let (world, script) = (first_world::<Generated<false>>(seed), script(&mut Rng::new(seed)));
        let (mut timeline, mut known) =
            (Timeline::new(world.clone(), 60, vec![]), Facts::default());
        for head in 1..TICKS {
            timeline.advance(head).unwrap();
            let before = replay(world.clone(), &known, head);
            for (tick, _, fact) in script.iter().filter(|(_, arrives, _)| arrives + 1 == head) {
                timeline.insert(*tick, fact.clone());
                known.insert(*tick, fact.clone());
            }
            timeline.seal(head.saturating_sub(MAX_LATENESS));
            let after = replay(world.clone(), &known, head);
            let diverged =
                (0..).zip(before.iter().zip(&after)).find(|(_, (a, b))| a.game() != b.game());
            let rollback = timeline.correct().unwrap();
            assert_eq!(
                rollback.map(|r| r.tick),
                diverged.map(|(tick, _)| tick),
                "seed {seed} at {head}"
            );
            assert_eq!(
                timeline.present().hash(),
                after.last().unwrap().hash(),
                "seed {seed} at {head}"
            );
        }
        let counts = timeline.counts();
        (made, avoided) =
            (made + counts.rollbacks, avoided + counts.raw_rollbacks - counts.rollbacks);
    }
    assert!(made > 500 && avoided > 500, "{made} made, {avoided} avoided");
}

#[test]
fn a_games_own_guesses_never_reach_the_final_state() {
    for seed in 0..200 {
        let (world, script) = (first_world::<Generated<true>>(seed), script(&mut Rng::new(seed)));
        let mut all = Facts::default();
        for (tick, _, fact) in &script {
            assert!(all.insert(*tick, fact.clone()));
        }
        let plain = replay(world.clone(), &all, TICKS);
        let mut timeline = Timeline::new(world, 60, vec![]);
        for head in 1..TICKS {
            for (tick, _, fact) in script.iter().filter(|(_, arrives, _)| arrives + 1 == head) {
                timeline.insert(*tick, fact.clone());
            }
            timeline.seal(head.saturating_sub(MAX_LATENESS));
            timeline.advance(head).unwrap();
            if let Some(last) = head.checked_sub(MAX_LATENESS + 1) {
                assert_eq!(
                    timeline.final_state().hash(),
                    plain[last as usize].hash(),
                    "seed {seed}"
                );
            }
        }
    }
}
