//! Restarts, power cuts, lost state, full disks and frozen servers.

use hushnet_arcade::{Pad, Yard};
use hushnet_client::{Event, Status};
use hushnet_simnet::{Conditions, Scenario, Simulation, Who, generated::Generated};

use crate::{
    fact_log::{P0, P1, W0, ms, scenario},
    travel_game::{TravelGame, TravelHarness},
};

fn is_revoked(event: &Event<TravelGame>) -> bool {
    matches!(event, Event::Revoked { .. })
}

fn is_skipped(event: &Event<TravelGame>) -> bool {
    matches!(event, Event::Skipped { .. })
}

#[test]
fn all_play_again_soon_after_a_restart_that_has_lost_state() {
    for (seed, kind) in (0..18).zip(["wipe", "rewind", "restore"].into_iter().cycle()) {
        let mut scenario = Scenario {
            seed,
            players: 3,
            relays: seed as usize % 2,
            conditions: Conditions { rtt: ms(150), loss: 0.1, ..Conditions::default() },
            ..scenario(&[&format!("{kind}:host@10s+2s")])
        };
        scenario.settings.base_interval = ms(4000);
        let mut harness = TravelHarness::new(scenario);
        let players = [0, 1, 2].map(Who::Player);
        for tenth in 50..190 {
            // A command without a seat is refused at the call.
            for who in players {
                drop(harness.at(tenth * 100).sim.command(who, 0));
            }
        }
        assert_eq!(players.map(|who| harness.status(who)), [Status::Playing; 3], "{kind} {seed}");
        for who in players.into_iter().chain([W0]) {
            assert_eq!(harness.count(who, is_revoked), 1, "{kind} {seed} {who}");
            assert_eq!(harness.sim.client(who).stats().hash_mismatches, 0);
        }
        let report = harness.finish_cleanly();
        assert!(report.commands_reported > 0 && report.revivals == 1, "{report:?}");
    }
}

#[test]
fn no_tick_is_revoked_or_skipped_by_a_restart_or_a_failover() {
    let alone = [
        "crash:host@8100ms+3s",
        "power-cut:host@8100ms+3s",
        "sleep:host@8100ms",
        "cut:p0,w0@5s+9s",
    ];
    let clustered = ["crash:host@8100ms", "drain:host@8100ms"];
    for (fault, pods) in
        alone.map(|fault| (fault, 0)).into_iter().chain(clustered.map(|fault| (fault, 3)))
    {
        // The second player misses the seals before the journal's newest base, so replaying the
        // journal cannot supply them.
        let mut scenario =
            Scenario { pods, slow_disk: true, ..scenario(&[fault, "cut:p1@6500ms+2s"]) };
        scenario.settings.base_interval = ms(1000);
        let mut harness = TravelHarness::new(scenario);
        for who in [P0, P1, W0] {
            assert_eq!(
                harness.at(20_000).count(who, |e| is_skipped(e) || is_revoked(e)),
                0,
                "{fault} {who}"
            );
        }
        assert!(harness.finish_cleanly().effects_settled > 3000);
    }
}

#[test]
fn no_tick_is_skipped_on_taking_a_seat_or_leaving_it() {
    let mut scenario = Scenario { relays: 1, length: ms(200_000), ..scenario(&[]) };
    (scenario.conditions.rtt, scenario.settings.rules.flush) = (ms(200), ms(700));
    let mut harness = TravelHarness::new(scenario);
    for round in 0..20 {
        harness.at(2000 + round * 9050).sim.client(W0).hold(0, Some(true));
        harness.at(4000 + round * 9050).sim.client(W0).hold(0, None);
    }
    assert_eq!(harness.count(W0, |event| matches!(event, Event::Seated { .. })), 20);
    assert_eq!(harness.count(W0, is_skipped), 0);
    harness.finish_cleanly();
}

#[test]
fn no_tick_is_skipped_by_a_seat_that_is_granted_before_the_host_knows_the_anchor() {
    // After a loss, clients ask for a seat with no anchor, and watch from the queue. The one seat
    // changes hands so often that some get it just as they begin to watch. Checkpoints are frequent,
    // so the host's newest is often ahead of the relay's feed.
    for seed in 0..12 {
        let faults = ["restore:host@12s+500ms"];
        let mut scenario = Scenario { seed, players: 4, relays: 1, ..scenario(&faults) };
        scenario.conditions = Conditions { rtt: ms(200), jitter: ms(40), loss: 0.05 };
        (scenario.settings.seats, scenario.settings.rules.checkpoint_ticks) = (1, 6);
        let mut harness = TravelHarness::new(scenario);
        let players = [0, 1, 2, 3].map(Who::Player);
        for step in 600..950 {
            for who in players {
                let is_playing = harness.at(step * 20).status(who) == Status::Playing;
                harness.sim.client(who).choose_seat(!is_playing);
            }
        }
        for who in players {
            harness.sim.client(who).choose_seat(true);
        }
        let report = harness.finish_cleanly();
        assert_eq!((report.revivals, report.needless_skips), (1, 0), "seed {seed}");
    }
}

#[test]
fn a_client_that_gets_a_seat_again_on_one_link_does_not_return_to_its_old_ticks() {
    for seed in 0..6 {
        let mut scenario = Scenario { seed, local_players: 2, ..scenario(&[]) };
        (scenario.settings.seats, scenario.conditions.jitter) = (1, ms(50));
        scenario.relay_settings.broadcast_delay = ms(8000);
        let mut harness = TravelHarness::new(scenario);
        for (who, slot) in [(P0, 1), (P1, 0), (P1, 1)] {
            harness.sim.client(who).hold(slot, None);
        }
        // The second local player waits in the queue, and so keeps the link open while the other
        // client has the seat.
        harness.at(10_000).sim.client(P1).hold(0, Some(true));
        harness.at(11_000).sim.client(P0).hold(1, Some(true));
        harness.at(12_000).sim.client(P0).choose_seat(false);
        assert!(matches!(harness.at(16_000).status(P0), Status::Queued { .. }));
        harness.sim.client(P1).choose_seat(false);
        for millis in (16_000..17_000).step_by(10) {
            assert_ne!(harness.at(millis).status(P0), Status::Stalled, "seed {seed}");
        }
        assert_eq!(harness.status(P0), Status::Playing);
    }
}

#[test]
fn a_restarted_client_can_issue_commands_after_its_earlier_ones_are_lost() {
    // The first client process keeps predicting through an outage, so its commands are accepted for
    // ticks far ahead.
    let faults = ["crash:host@5s+2200ms", "crash:p0@7900ms+10ms", "crash:host@8600ms+500ms"];
    let mut harness = TravelHarness::new(scenario(&faults));
    harness.at(6800).sim.command(P0, 0).unwrap();
    harness.at(8500).sim.command(P0, 0).unwrap();
    assert_eq!(harness.at(15_000).status(P0), Status::Playing);
    harness.sim.command(P0, 0).unwrap();
    assert_eq!(harness.finish_cleanly().commands_reported, 1);
}

#[test]
fn a_former_player_on_a_delayed_feed_is_told_when_ticks_that_it_played_are_revoked() {
    let mut harness =
        TravelHarness::new(scenario(&["delay=8s:host@1s+25s", "restore:host@14s+500ms"]));
    harness.at(8500).sim.client(P0).hold(0, None);
    assert_eq!(harness.at(13_900).status(P0), Status::Watching);
    assert_eq!(harness.at(20_000).count(P0, is_revoked), 1);
    harness.finish_cleanly();
}

#[test]
fn no_tick_is_skipped_when_a_snapshot_overtakes_a_seat_or_a_relays_start() {
    let hosted = [627, 2302, 4881].map(Scenario::random);
    for scenario in hosted.into_iter().chain([4040, 4163].map(Scenario::random_cluster)) {
        let seed = scenario.seed;
        let report = match seed % 3 {
            0 => Generated::<false>::simulate(scenario).unwrap().0,
            1 => Generated::<true>::simulate(scenario).unwrap().0,
            _ => Simulation::<Yard>::new(scenario).unwrap().finish(Pad::default()).unwrap(),
        };
        assert_eq!(report.failures(), [""; 0], "seed {seed}");
    }
}

#[test]
fn a_server_that_was_frozen_or_could_not_write_goes_on_where_it_stopped() {
    for fault in ["pause:host@5s+60s", "fill:host@5s+60s"] {
        let mut harness = TravelHarness::new(Scenario { length: ms(70_000), ..scenario(&[fault]) });
        let before = harness.at(64_900).sim.final_state().tick();
        let ran = harness.at(67_000).sim.final_state().tick() - before;
        assert!(before <= 300 && (60..160).contains(&ran), "{fault}: {before} and {ran} more");
        assert_eq!(harness.at(70_000).status(P0), Status::Playing);
        harness.finish_cleanly();
    }
}

#[test]
fn a_game_loop_that_polls_late_is_still_told_of_revoked_ticks() {
    let mut harness =
        TravelHarness::new(Scenario { length: ms(170_000), ..scenario(&["wipe:host@75s+1s"]) });
    harness.at(2000).sim.client(W0).stop_loop(true);
    // Each receipt is an event, and a few hundred come before the loss and after it.
    for round in 10..640 {
        drop(harness.at(round * 250).sim.vote(W0, round, 0));
    }
    harness.sim.client(W0).stop_loop(false);
    assert_eq!(harness.at(170_000).count(W0, is_revoked), 1);
    assert!(harness.sim.client(W0).events().len() > 600);
}
