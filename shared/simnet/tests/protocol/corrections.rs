//! Corrections that have broken other netcode, tested on a single timeline.

use hushnet_base::{AreaId, PlayerId, player_id};
use hushnet_sim::{
    EffectStatus::{self, Cancelled, Confirmed, Predicted},
    Fact, FactKind, Facts, Game, Tick, Timeline, World,
};
use serde::{Deserialize, Serialize};

use crate::rollback::replay;

const A: PlayerId = player_id(1);
const B: PlayerId = player_id(2);
const SHOVE: u8 = 1;
const DIVE: u8 = 2;
const JUMP: u8 = 4;
const FIRE: u8 = 8;
const BLOCK: u8 = 16;

/// B starts in the air. Either may fire, and a shot that the other does not block is a hit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Duel {
    landed: bool,
    shoved: u32,
    jumps: Vec<u64>,
    /// A shot's id is its index in this list.
    shots: Vec<(PlayerId, u64)>,
}

impl Game for Duel {
    const ID: &'static str = "duel/1";
    type Input = u8;
    type Command = ();
    type Message = ();
    type Effect = PlayerId;

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self::default())
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        let holds = |cx: &mut Tick<'_, Self>, player, key: u8| {
            cx.query(player, move |keys| keys & key != 0)
        };
        self.shoved += u32::from(holds(cx, A, SHOVE));
        if !self.landed {
            self.landed = holds(cx, B, DIVE);
        } else if holds(cx, B, JUMP) {
            self.jumps.push(cx.number());
        }
        for (player, other) in [(A, B), (B, A)] {
            if holds(cx, player, FIRE) {
                self.shots.push((player, cx.rng().bits()));
                if !holds(cx, other, BLOCK) {
                    cx.emit(player);
                }
            }
        }
    }
}

struct TimelineHarness {
    timeline: Timeline<Duel>,
    facts: Facts<Duel>,
}

fn first_world() -> World<Duel> {
    World::new(Duel::default(), 0, 60, 1)
}

impl TimelineHarness {
    /// Joins both players, and runs 12 ticks with these inputs known in advance.
    fn new(inputs: &[(u64, PlayerId, u8)]) -> Self {
        let timeline = Timeline::new(first_world(), 60, vec![]);
        let mut harness = Self { timeline, facts: Facts::default() };
        for player in [A, B] {
            harness.insert(0, Fact { player, kind: FactKind::join("") });
        }
        harness.learn(inputs);
        harness.timeline.advance(12).unwrap();
        harness
    }

    fn insert(&mut self, tick: u64, fact: Fact<u8, ()>) {
        self.timeline.insert(tick, fact.clone());
        self.facts.insert(tick, fact);
    }

    /// Adds late inputs, and checks the corrected state against a plain replay. Returns the tick
    /// that the timeline rolled back to.
    fn learn(&mut self, inputs: &[(u64, PlayerId, u8)]) -> Option<u64> {
        for &(tick, player, value) in inputs {
            self.insert(tick, Fact { player, kind: FactKind::Input { sequence: tick + 1, value } });
        }
        let rollback = self.timeline.correct().unwrap();
        if let Some(plain) = replay(first_world(), &self.facts, self.timeline.head()).last() {
            assert_eq!(self.timeline.present().hash(), plain.hash());
        }
        rollback.map(|rollback| rollback.tick)
    }

    fn game(&self) -> &Duel {
        self.timeline.present().game()
    }

    fn effects(&mut self) -> Vec<(u64, EffectStatus)> {
        std::iter::from_fn(|| self.timeline.poll_effect()).map(|e| (e.tick(), e.status())).collect()
    }
}

#[test]
fn a_correction_can_ask_a_query_that_never_ran() {
    let mut harness = TimelineHarness::new(&[]);
    assert_eq!(harness.learn(&[(10, B, JUMP)]), None, "nobody asks about a jump in the air");
    assert_eq!(harness.learn(&[(8, A, SHOVE)]), Some(8));
    assert_eq!(harness.learn(&[(7, B, DIVE)]), Some(7));
    assert_eq!((harness.game().shoved, &harness.game().jumps[..]), (4, &[10, 11][..]));
}

#[test]
fn a_second_correction_can_reach_further_back() {
    let mut harness = TimelineHarness::new(&[]);
    assert_eq!(harness.learn(&[(9, A, SHOVE)]), Some(9));
    assert_eq!(harness.learn(&[(3, A, SHOVE), (5, A, 0)]), Some(3));
    assert_eq!(harness.game().shoved, 5);
}

#[test]
fn a_mispredicted_spawn_leaves_no_trace_in_ids_or_order() {
    let (press, release, own) = ([(2, B, FIRE)], [(3, B, 0)], [(6, A, FIRE), (7, A, 0)]);
    let right = TimelineHarness::new(&[&press[..], &release, &own].concat());
    let mut wrong = TimelineHarness::new(&[&press[..], &own].concat());
    assert_eq!(wrong.game().shots.len(), 11);
    wrong.learn(&release);
    assert_eq!((wrong.game().shots.len(), &wrong.game().shots), (2, &right.game().shots));
}

#[test]
fn an_effect_is_played_once_cancelled_if_undone_and_confirmed_only_when_final() {
    let mut harness = TimelineHarness::new(&[(5, A, FIRE), (6, A, 0), (9, A, FIRE), (10, A, 0)]);
    assert_eq!(harness.effects(), [(5, Predicted), (9, Predicted)]);
    assert_eq!(
        [harness.learn(&[(3, A, SHOVE)]), harness.learn(&[(2, B, DIVE)])],
        [Some(3), Some(2)]
    );
    assert_eq!(harness.effects(), [], "both hits have run three times");
    harness.learn(&[(7, B, FIRE), (8, B, 0)]);
    assert_eq!(harness.effects(), [(7, Predicted)], "a hit that only a rollback finds");
    harness.learn(&[(9, B, BLOCK)]);
    assert_eq!(harness.effects(), [(9, Cancelled)]);
    for (seal, confirmed) in [(5, vec![]), (6, vec![(5, Confirmed)]), (12, vec![(7, Confirmed)])] {
        harness.timeline.seal(seal);
        harness.timeline.advance(12).unwrap();
        assert_eq!(harness.effects(), confirmed);
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Race(Vec<Vec<PlayerId>>);

impl Game for Race {
    const ID: &'static str = "race/1";
    type Input = ();
    type Command = ();
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        None
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        self.0.push(cx.turn_order().collect());
    }
}

#[test]
fn the_turn_order_favours_nobody() {
    for count in 2..7 {
        let (players, mut facts) = ((0..count).map(player_id), Facts::default());
        for player in players.clone() {
            facts.insert(0, Fact { player, kind: FactKind::join("") });
        }
        let worlds = replay(World::new(Race(vec![]), 0, 60, 1), &facts, 2 * count);
        let orders = &worlds.last().unwrap().game().0;
        if count == 3 {
            // Stored recordings depend on exactly these orders.
            let pinned = [[0, 1, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0], [0, 2, 1], [1, 0, 2]];
            assert_eq!(*orders, pinned.map(|order| order.map(player_id)));
        }
        for one in players.clone() {
            assert_eq!(orders.iter().filter(|order| order[0] == one).count(), 2);
            for other in players.clone().filter(|&other| other != one) {
                let leads =
                    |order: &&Vec<_>| order.iter().find(|&&p| p == one || p == other) == Some(&one);
                assert_eq!(orders.iter().filter(leads).count() as u64, count);
            }
        }
    }
}

/// Stored recordings depend on these numbers. They were computed from the definition of
/// xoshiro256++.
#[test]
fn a_seed_gives_the_same_numbers_in_every_version() {
    let mut rng = hushnet_base::Rng::new(7);
    assert_eq!(rng.bits(), 0x0e2c_1a00_2aae_913d);
    assert_eq!((rng.below(1000), rng.range(-50..50), rng.chance(1, 2)), (172, 21, true));
    assert_eq!(rng.fraction().to_bits(), 63_154);
    assert_eq!(rng.pick(&['a', 'b', 'c', 'd', 'e']), Some(&'c'));
}

#[test]
fn a_lazy_change_becomes_urgent_when_a_query_starts_to_read_it() {
    let mut timeline = Timeline::new(World::new(Duel::default(), 0, 60, 1), 60, vec![B]);
    for player in [A, B] {
        timeline.insert(0, Fact { player, kind: FactKind::join("") });
    }
    // B's block matters only while A fires, and A's own changes are not B's to send.
    let steps = [
        (B, BLOCK, false),
        (A, SHOVE, false),
        (A, FIRE, true),
        (A, FIRE | SHOVE, false),
        (B, BLOCK | JUMP, false),
        (B, JUMP, true),
    ];
    for (tick, (player, value, is_urgent)) in (1..).zip(steps) {
        timeline.insert(tick, Fact { player, kind: FactKind::Input { sequence: tick, value } });
        timeline.advance(tick + 1).unwrap();
        assert_eq!(timeline.take_urgency(10), is_urgent, "tick {tick}");
    }
}
