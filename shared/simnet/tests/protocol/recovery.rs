//! Desync verdicts, state transfers and disconnects in a mesh.

use std::{
    cell::Cell,
    collections::BTreeMap,
    rc::Rc,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use hushnet_arcade::{Pad, Yard};
use hushnet_base::{AreaId, Channel};
use hushnet_proto::{Fact, PeerMessage, entry, fact, peer_message::Kind};
use hushnet_protocol::delta::{RunHead, unpack};
use hushnet_sim::{FactKind, Game, Tick, Tools};
use hushnet_simnet::{
    Scenario, Simulation,
    Topology::{Full, Line},
    Who::{self, Player, Watcher},
};
use prost::Message;
use serde::{Deserialize, Serialize};
use tracing::span::{Attributes, Id};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use crate::{
    fact_log::ms,
    mesh::{FINAL_INPUT, mesh, passed},
};

/// A game that hashes every input of every tick, so that any missed fact changes its state. If
/// `ERRATIC` is true, it is not deterministic.
#[derive(Clone, Serialize, Deserialize)]
struct Sum<const ERRATIC: bool>(u64);

impl<const ERRATIC: bool> Game for Sum<ERRATIC> {
    const ID: &'static str = "sum/1";
    type Input = u8;
    type Command = u8;
    type Message = ();
    type Effect = ();

    fn new(_: &AreaId) -> Option<Self> {
        Some(Self(0))
    }

    fn tick(&mut self, cx: &mut Tick<'_, Self>) {
        static GLOBAL: AtomicU64 = AtomicU64::new(0);
        for player in cx.players() {
            self.0 = self.0.wrapping_mul(31).wrapping_add(cx.query(player, |input| *input).into());
        }
        self.0 ^= if ERRATIC { GLOBAL.fetch_add(1, Relaxed) } else { 0 };
    }
}

impl<const ERRATIC: bool> Tools for Sum<ERRATIC> {}

type SumSimulation = Simulation<Sum<false>>;

fn begun(scenario: Scenario) -> SumSimulation {
    let mut simulation = SumSimulation::new(scenario).unwrap();
    simulation.run_until(ms(3000)).unwrap();
    simulation
}

/// A send filter that rewrites every message except state transfers. It sees deltas unpacked, and
/// must be set before any player has changed its input.
fn rewriting(
    mut rewrite: impl FnMut(Who, &mut Kind),
) -> impl FnMut(Who, Channel, Bytes) -> Option<Bytes> {
    let mut players = BTreeMap::new();
    move |to, on, bytes| {
        if on == Channel::Bulk {
            return Some(bytes);
        }
        let mut message = PeerMessage::decode(bytes).unwrap();
        if let Some(Kind::Delta(delta)) = &mut message.kind {
            let player_of = |run: RunHead| {
                players.extend(run.id.map(|id| ((to, run.index), id)));
                players.get(&(to, run.index)).copied()
            };
            (delta.entries, delta.packed) =
                (unpack(delta.clone(), player_of).unwrap(), Bytes::new());
        }
        rewrite(to, message.kind.as_mut().unwrap());
        Some(message.encode_to_vec().into())
    }
}

/// A send filter that keeps some facts from reaching a neighbour.
fn hiding(hidden: impl Fn(Who, &Fact) -> bool) -> impl FnMut(Who, Channel, Bytes) -> Option<Bytes> {
    rewriting(move |to, kind| {
        let Kind::Delta(delta) = kind else { return };
        for entry in &mut delta.entries {
            entry.kind.take_if(|kind| matches!(kind, entry::Kind::Fact(fact) if hidden(to, fact)));
        }
    })
}

fn value_of(fact: &Fact) -> u8 {
    if let Some(fact::Kind::Input(input)) = &fact.kind { input.value[0] } else { 0 }
}

fn recoveries<G: Tools>(
    simulation: &mut Simulation<G>,
    who: impl IntoIterator<Item = Who>,
) -> Vec<u64> {
    who.into_iter().map(|who| simulation.peer(who).session().stats().recoveries).collect()
}

#[test]
fn an_older_isolated_peer_with_more_inputs_never_overrules_a_group_of_three() {
    for (seed, kind) in (0..18).zip(["cut", "pause", "mute"].iter().cycle()) {
        let length = [2150, 2300, 2600, 3500, 6000, 12_000][seed as usize / 3];
        let fault = format!("{kind}:p0@{}ms+{length}ms", 4000 + seed * 137 % 1000);
        // The isolated player has founded the game, and its stick moves at every tick.
        let scenario = Scenario { length: ms(25_000), ..mesh(seed, Full, 4, &[&fault]) };
        let mut simulation = Simulation::<Yard>::new(scenario).unwrap();
        for p in 1..4 {
            simulation.peer(Player(p)).hold(0, Some(Pad::default()));
        }
        simulation.run_until(ms(25_000)).unwrap();
        assert_eq!(recoveries(&mut simulation, (0..4).map(Player)), [1, 0, 0, 0], "{fault}");
        passed(simulation.finish(FINAL_INPUT).unwrap());
    }
}

#[test]
fn an_isolated_peers_commands_are_issued_again_in_the_history_that_wins() {
    let mut simulation = begun(mesh(1, Full, 3, &["cut:p0@3s+5s"]));
    for step in 0..20 {
        simulation.run_until(ms(3000 + step * 200)).unwrap();
        simulation.command(Player(0), step as u8).unwrap();
    }
    let report = passed(simulation.finish(1).unwrap());
    assert_eq!((report.commands_issued, report.commands_reported, report.recoveries), (20, 0, 1));
}

#[test]
fn an_isolated_peer_whose_seat_has_expired_is_told_that_its_commands_failed() {
    let mut scenario = mesh(1, Full, 3, &["cut:p0@3s+5s"]);
    scenario.settings.seat_hold = ms(500);
    let mut simulation = begun(scenario);
    simulation.run_until(ms(4000)).unwrap();
    simulation.command(Player(0), 7).unwrap();
    assert_eq!(passed(simulation.finish(1).unwrap()).commands_reported, 1);
}

#[test]
fn a_lost_request_and_a_lost_reply_do_not_wedge_recovery() {
    let mut simulation = begun(Scenario { length: ms(20_000), ..mesh(1, Full, 2, &[]) });
    let (requests, replies) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
    let (lost_requests, lost_replies) = (requests.clone(), replies.clone());
    let mut first = None;
    // Every copy of the first player's first request is lost.
    simulation.peer(Player(0)).set_send_filter(rewriting(move |_, kind| {
        let Kind::Heartbeat(heartbeat) = kind else { return };
        let want = &mut heartbeat.claims.get_or_insert_default().transfer_request;
        if *want > 0 && *first.get_or_insert(*want) == *want {
            *want = 0;
            lost_requests.set(lost_requests.get() + 1);
        }
    }));
    let mut hide = hiding(|_, fact| value_of(fact) == 9);
    simulation.peer(Player(1)).set_send_filter(move |to, on, bytes| {
        let is_lost = on == Channel::Bulk && lost_replies.replace(lost_replies.get() + 1) == 0;
        hide(to, on, bytes).filter(|_| !is_lost)
    });
    simulation.peer(Player(1)).hold(0, Some(9));
    simulation.run_until(ms(20_000)).unwrap();
    assert!(requests.get() > 0);
    assert_eq!(
        (replies.get(), recoveries(&mut simulation, [Player(0), Player(1)])),
        (2, vec![1, 0])
    );
    passed(simulation.finish(1).unwrap());
}

#[test]
fn the_three_way_score_cycle_converges() {
    for seed in 0..10 {
        let mut simulation = begun(mesh(seed, Full, 3, &[]));
        // Each peer has all three of its own input changes, two of the next peer's, and one of the
        // third peer's.
        for p in 0..3 {
            simulation.peer(Player(p)).set_send_filter(hiding(|to, fact| {
                let (Player(to), value @ 10..40) = (to, usize::from(value_of(fact))) else {
                    return false;
                };
                let (author, change) = (value / 10 - 1, value % 10);
                change < (author + 3 - to) % 3
            }));
        }
        simulation.run_until(ms(3300)).unwrap();
        for change in 0..3 {
            for p in 0..3 {
                simulation.peer(Player(p)).hold(0, Some(10 * (p as u8 + 1) + change));
            }
            simulation.run_until(simulation.now() + ms(100)).unwrap();
        }
        simulation.run_until(ms(10_000)).unwrap();
        let counts = recoveries(&mut simulation, (0..3).map(Player));
        assert!(counts.iter().all(|count| (1..=4).contains(count)), "seed {seed}: {counts:?}");
        passed(simulation.finish(1).unwrap());
    }
}

#[test]
fn all_agree_on_one_disconnect_tick_though_the_last_input_came_at_different_ones() {
    for seed in 0..10 {
        let mut simulation = begun(mesh(seed, Full, 3, &["crash:p0@3300ms"]));
        let dying = simulation.peer(Player(0)).players()[0];
        // One neighbour hears nothing more from the crashing peer, and gets its last input only
        // through the other neighbour.
        simulation
            .peer(Player(0))
            .set_send_filter(|to, _, bytes| (to == Player(1)).then_some(bytes));
        simulation.run_until(ms(3250)).unwrap();
        simulation.peer(Player(0)).hold(0, Some(5));
        let mut heard_at = [None; 2];
        for at in (3250..3600).step_by(5) {
            simulation.run_until(ms(at)).unwrap();
            for (heard, p) in heard_at.iter_mut().zip([1, 2]) {
                simulation.peer(Player(p)).history();
                let world = simulation.peer(Player(p)).session().timeline().unwrap().present();
                *heard = heard
                    .or((world.roster().seat(dying).unwrap().input == 5).then_some(world.tick()));
            }
        }
        assert!(heard_at[0].unwrap() < heard_at[1].unwrap(), "{heard_at:?}");
        simulation.run_until(ms(10_000)).unwrap();
        let [first, second] = [1, 2].map(|p| simulation.peer(Player(p)).history().to_vec());
        assert!(
            matches!(first[..], [(_, hushnet_sim::Fact { player, kind: FactKind::Disconnect { .. } })] if player == dying)
        );
        assert_eq!(first, second);
        assert_eq!(passed(simulation.finish(1).unwrap()).recoveries, 0);
    }
}

#[test]
fn a_knowledge_gap_raises_no_alarm_and_is_seen_only_with_open_hashes() {
    for open_hashes in [true, false] {
        let scenario = Scenario { open_hashes, ..mesh(1, Line, 3, &[]) };
        let report =
            passed(Simulation::<Yard>::new(scenario).unwrap().finish(FINAL_INPUT).unwrap());
        assert_eq!(report.knowledge_gaps > 0, open_hashes);
        assert_eq!((report.desyncs, report.non_determinism, report.recoveries), (0, 0, 0));
    }
}

#[test]
fn a_missed_fact_that_changes_no_answer_needs_no_recovery() {
    let mut simulation = Simulation::<Yard>::new(mesh(1, Full, 2, &[])).unwrap();
    simulation.peer(Player(0)).set_send_filter(hiding(|_, fact| value_of(fact) == 2));
    for (step, stick) in (0..).zip([0, 1, 2, 3]) {
        simulation.peer(Player(0)).hold(0, Some(Pad { stick, jump: false }));
        simulation.run_until(ms(3000 + step * 100)).unwrap();
    }
    // Both peers must reach the same fact count. Otherwise the corruption would look like a
    // difference in facts, and would not be repaired by a replay.
    simulation.run_until(ms(7000)).unwrap();
    simulation.peer(Player(1)).session().corrupt();
    let report = simulation.finish(FINAL_INPUT).unwrap();
    assert_eq!((report.converged, report.recoveries), (true, 0));
}

#[test]
fn a_one_off_corruption_is_cured_by_a_replay_with_no_transfer() {
    for who in ["p0", "p1", "w0"] {
        let scenario =
            Scenario { watchers: 1, ..mesh(1, Line, 3, &[&format!("corrupt:{who}@4500ms")]) };
        let report =
            passed(Simulation::<Yard>::new(scenario).unwrap().finish(FINAL_INPUT).unwrap());
        assert!(report.desyncs > 0, "{who}");
        assert_eq!((report.recoveries, report.non_determinism), (0, 0), "{who}");
    }
}

#[test]
fn a_game_that_is_not_deterministic_is_reported_with_no_storm_of_transfers() {
    let scenario = Scenario { length: ms(290_000), ..mesh(1, Full, 3, &[]) };
    let report = Simulation::<Sum<true>>::new(scenario).unwrap().finish(1).unwrap();
    assert!(report.non_determinism >= 3, "{report:?}");
    assert!(
        (1..=36).contains(&report.recoveries),
        "{} transfers in five minutes",
        report.recoveries
    );
    assert_eq!(report.failures(), ["converged", "replay_matches"]);
}

#[test]
fn a_passive_peer_wins_no_verdict_but_forwards_the_winning_state() {
    // In the line p0, w0, p1, w1, p2 only w1 and p2 get this input.
    let mut simulation =
        begun(Scenario { watchers: 2, watchers_between_players: true, ..mesh(1, Line, 3, &[]) });
    simulation.peer(Watcher(1)).set_send_filter(hiding(|_, fact| value_of(fact) == 9));
    simulation.peer(Player(2)).hold(0, Some(9));
    simulation.run_until(ms(10_000)).unwrap();
    assert_eq!(
        recoveries(&mut simulation, [Player(0), Watcher(0), Player(1), Watcher(1), Player(2)]),
        [1, 1, 1, 0, 0]
    );
    passed(simulation.finish(1).unwrap());

    // The watcher gets one input more than the players, and so has the most complete history.
    let mut simulation = begun(Scenario { watchers: 1, ..mesh(1, Line, 2, &[]) });
    simulation.peer(Player(0)).set_send_filter(rewriting(|to, kind| {
        let (Watcher(_), Kind::Delta(delta)) = (to, kind) else { return };
        let facts = delta
            .entries
            .iter()
            .filter(|e| matches!(&e.kind, Some(entry::Kind::Fact(f)) if value_of(f) == 9));
        let mut extra: Vec<_> = facts.cloned().collect();
        for entry in &mut extra {
            let Some(entry::Kind::Fact(Fact {
                tick, kind: Some(fact::Kind::Input(input)), ..
            })) = &mut entry.kind
            else {
                continue;
            };
            (*tick, input.sequence, input.value) = (*tick + 1, 100, vec![8].into());
        }
        delta.entries.extend(extra);
    }));
    simulation.peer(Player(0)).hold(0, Some(9));
    simulation.run_until(ms(10_000)).unwrap();
    assert_eq!(recoveries(&mut simulation, [Player(0), Player(1), Watcher(0)]), [0, 0, 1]);
}

#[test]
fn a_peer_that_wakes_far_behind_loses_its_seniority() {
    let mut simulation = begun(mesh(1, Full, 2, &["pause:p0@4s+3s"]));
    let ages = Rc::new(Cell::new((i64::MAX, 0)));
    let seen = ages.clone();
    simulation.peer(Player(0)).set_send_filter(rewriting(move |_, kind| {
        let Kind::Heartbeat(heartbeat) = kind else { return };
        let (started_at, (least, most)) =
            (heartbeat.claims.get_or_insert_default().sponsor_started_at, seen.get());
        seen.set((least.min(started_at), most.max(started_at)));
    }));
    assert_eq!(passed(simulation.finish(1).unwrap()).recoveries, 1);
    assert!(ages.get().0 == 0 && ages.get().1 > 6_900_000, "{:?}", ages.get());
}

#[test]
fn outcomes_and_recoveries_are_spans() {
    #[derive(Clone, Default)]
    struct Spans(Arc<Mutex<Vec<String>>>);

    impl<S: tracing::Subscriber> Layer<S> for Spans {
        fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
            self.0.lock().unwrap().push(format!("{} {:?}", span.metadata().name(), span.values()));
        }
    }

    let spans = Spans::default();
    // The subscriber is global, because other tests' threads would race with a thread-local one.
    tracing_subscriber::registry().with(spans.clone()).init();
    let scenario = Scenario { open_hashes: true, ..mesh(1, Line, 3, &["cut:p0@3s+3s"]) };
    Simulation::<Yard>::new(scenario).unwrap().finish(FINAL_INPUT).unwrap();
    Simulation::<Sum<true>>::new(mesh(1, Full, 2, &[])).unwrap().finish(1).unwrap();
    for words in ["knowledge gap", "catastrophic", "non-determinism", "recovery"] {
        assert!(spans.0.lock().unwrap().iter().any(|span| span.contains(words)), "{words}");
    }
}

#[test]
fn a_frozen_player_yields_to_one_who_took_a_seat_meanwhile() {
    let mut simulation = SumSimulation::new(mesh(1, Full, 2, &["pause:p0@3s+5s"])).unwrap();
    simulation.peer(Player(1)).hold(0, None);
    simulation.run_until(ms(3000)).unwrap();
    simulation.peer(Player(1)).hold(0, Some(1));
    simulation.run_until(ms(14_000)).unwrap();
    assert_eq!(recoveries(&mut simulation, [Player(0), Player(1)]), [1, 0]);
}
