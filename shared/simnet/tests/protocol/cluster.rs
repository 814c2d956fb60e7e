//! In a cluster, released ticks never change, whatever faults its servers have.

use std::{cell::Cell, collections::BTreeMap, rc::Rc, time::Duration};

use hushnet_arcade::Yard;
use hushnet_client::{Event, Status};
use hushnet_proto::{
    Fragment, ReplicationMessage, ServerMessage, replication_message, server_message::Kind,
};
use hushnet_sim::FactKind;
use hushnet_simnet::{
    Conditions, Report, Scenario, Simulation,
    Who::{self, Player, Watcher},
    generated::Generated,
};
use prost::Message;

use crate::{fact_log::ms, mesh::FINAL_INPUT};

fn cluster(pods: usize, faults: &[&str]) -> Scenario {
    Scenario {
        pods,
        relays: 2,
        watchers: 2,
        length: ms(20_000),
        conditions: Conditions { rtt: ms(40), jitter: ms(5), loss: 0.0 },
        faults: faults.iter().map(|fault| fault.parse().unwrap()).collect(),
        ..Scenario::new(1)
    }
}

#[track_caller]
fn passed(simulation: Simulation<Yard>) -> Report {
    let report = simulation.finish(FINAL_INPUT).unwrap();
    assert_eq!(report.failures(), [""; 0], "{report:?}");
    report
}

/// Runs from 4 s to `end`, in milliseconds. Returns the longest that the first player's game stood
/// still, and the tick ranges that it or the first watcher was told are revoked.
fn follow(simulation: &mut Simulation<Yard>, end: u64) -> (Duration, Vec<(u64, u64)>) {
    simulation.run_until(ms(4000)).unwrap();
    let mut last_tick = 0;
    let mut last_moved_at = simulation.now();
    let mut longest = Duration::ZERO;
    let mut lost = Vec::new();
    for time in (4000..end).step_by(8).map(ms) {
        simulation.run_until(time).unwrap();
        for who in [Player(0), Watcher(0)] {
            let frame = simulation.client(who).frame().unwrap();
            lost.extend(frame.events().iter().filter_map(|event| match *event {
                Event::Revoked { from, to, .. } => Some((who, from, to)),
                _ => None,
            }));
            if frame.status() == Status::Playing && frame.tick() != last_tick {
                last_tick = frame.tick();
                last_moved_at = time;
            }
        }
        longest = longest.max(time - last_moved_at);
    }
    lost.sort();
    lost.dedup();
    assert_eq!(simulation.client(Watcher(0)).session().stats().feed_gaps, 0);
    (longest, lost.into_iter().map(|(_, from, to)| (from, to)).collect())
}

#[test]
fn no_released_tick_is_revised_under_random_faults_of_the_servers() {
    let (mut takeovers, mut revivals) = (0, 0);
    // In seed 4084, a revival comes late in the quiet period. In 7062, a host and standby that were
    // declared lost wake an area that has since been revived elsewhere.
    for seed in (0..24).chain([4084, 7062]) {
        println!("seed {seed}");
        let report = match (seed % 3, Scenario::random_cluster(seed)) {
            (0, scenario) => Generated::<false>::simulate(scenario).unwrap().0,
            (1, scenario) => Generated::<true>::simulate(scenario).unwrap().0,
            (_, scenario) => {
                Simulation::<Yard>::new(scenario).unwrap().finish(FINAL_INPUT).unwrap()
            }
        };
        assert_eq!(report.failures(), [""; 0], "{report:?}");
        (takeovers, revivals) = (takeovers + report.takeovers, revivals + report.revivals);
    }
    assert!(takeovers > 20 && revivals > 0, "{takeovers} and {revivals}");
}

#[test]
fn a_standby_that_acks_what_it_does_not_hold_counts_as_a_revision() {
    let mut simulation = Simulation::<Yard>::new(cluster(2, &["crash:host@6s+5s"])).unwrap();
    simulation.run_until(ms(5000)).unwrap();
    simulation.tamper(|_, bytes| {
        let Ok(ServerMessage { kind: Some(Kind::Fragment(fragment)) }) =
            Message::decode(bytes.clone())
        else {
            return bytes;
        };
        let mut sent = ReplicationMessage::decode(fragment.data).unwrap_or_default();
        if sent
            .kind
            .take_if(|kind| matches!(kind, replication_message::Kind::ReplicatedRun(_)))
            .is_none()
        {
            return bytes;
        }
        let fragment = Fragment { data: sent.encode_to_vec().into(), ..Fragment::default() };
        ServerMessage { kind: Some(Kind::Fragment(fragment)) }.encode_to_vec().into()
    });
    assert!(simulation.finish(FINAL_INPUT).unwrap().failures().contains(&"revisions"));
}

#[test]
fn a_standby_takes_over_from_a_host_that_is_killed_frozen_or_cut_off() {
    for fault in ["crash:host@6s+8s", "pause:host@6s+8s", "cut:host@6s+8s", "mute:host@6s+8s"] {
        let mut simulation = Simulation::<Yard>::new(cluster(3, &[fault])).unwrap();
        let (pause, lost) = follow(&mut simulation, 20_000);
        assert!((ms(1000)..ms(5000)).contains(&pause) && lost.is_empty(), "{fault}: {pause:?}");
        assert_eq!(passed(simulation).takeovers, 1, "{fault}");
    }
}

#[test]
fn a_drain_pauses_nobody_for_long_and_the_game_sees_no_disconnect() {
    let faults = ["drain:a0@5s+2s", "drain:a1@10s+2s", "drain:a2@15s+2s"];
    let mut simulation = Simulation::<Yard>::new(cluster(3, &faults)).unwrap();
    simulation.history();
    let (pause, _) = follow(&mut simulation, 20_000);
    assert!(pause < ms(300), "{pause:?}");
    assert!(
        simulation
            .history()
            .iter()
            .all(|(_, fact)| !matches!(fact.kind, FactKind::Disconnect { .. }))
    );
    assert!(passed(simulation).takeovers > 0);
}

#[test]
fn a_game_with_a_standby_needs_neither_the_leases_nor_storage_nor_the_directory() {
    let scenario =
        Scenario { length: ms(70_000), ..cluster(3, &["crash:leases,storage,directory@5s+60s"]) };
    let mut simulation = Simulation::<Yard>::new(scenario).unwrap();
    assert!(follow(&mut simulation, 70_000).0 < ms(100));
    assert_eq!(passed(simulation).takeovers, 0);
}

#[test]
fn a_host_with_no_standby_stops_when_its_lease_lapses_and_loses_nothing_in_a_crash() {
    let mut simulation =
        Simulation::<Yard>::new(cluster(1, &["cut:leases@5s+5s", "crash:a0@12s+1s"])).unwrap();
    simulation.run_until(ms(9900)).unwrap();
    assert!((5 * 60..7 * 60).contains(&simulation.final_state().tick()));
    assert_eq!(passed(simulation).revivals, 0);
}

#[test]
fn a_running_host_and_standby_are_not_declared_lost() {
    let mut simulation = Simulation::<Yard>::new(cluster(3, &[])).unwrap();
    simulation.run_until(ms(4000)).unwrap();
    let lease = simulation.lease().unwrap();
    let named = [&lease.host, &lease.standby].map(|pod| pod.as_ref().unwrap().address.clone());
    let third = (0..3).map(Who::Pod).find(|pod| !named.contains(&pod.to_string())).unwrap();
    simulation.reserve_leases_for(third, ms(5000)..ms(19_000));
    assert!(follow(&mut simulation, 20_000).0 < ms(300));
    assert_eq!(passed(simulation).revivals, 0);
}

#[test]
fn all_are_told_which_ticks_are_lost_with_both_hosts() {
    let faults = ["crash:storage@5s+4s", "crash:host,standby@8s+8s"];
    let mut simulation = Simulation::<Yard>::new(cluster(3, &faults)).unwrap();
    let (_, lost) = follow(&mut simulation, 20_000);
    let is_lost = |&(from, to): &(u64, u64)| (180..300).contains(&from) && (420..480).contains(&to);
    assert!(lost.len() == 2 && lost.iter().all(is_lost), "{lost:?}");
    assert_eq!(passed(simulation).revivals, 1);
}

#[test]
fn watchers_move_from_a_draining_relay_with_no_gap_and_no_disconnect() {
    let scenario = Scenario { watchers: 6, ..cluster(2, &["drain:r0@5s+3s", "drain:r1@10s+3s"]) };
    let mut simulation = Simulation::<Yard>::new(scenario).unwrap();
    let drain_notices = Rc::new(Cell::new(0));
    let count = drain_notices.clone();
    simulation.tamper(move |who, bytes| {
        let is_drain_notice = matches!(
            Message::decode(bytes.clone()),
            Ok(ServerMessage { kind: Some(Kind::DrainNotice(_)) })
        );
        count.set(count.get() + u32::from(is_drain_notice && matches!(who, Who::Relay(_))));
        bytes
    });
    for time in (2000..20_000).step_by(8) {
        simulation.run_until(ms(time)).unwrap();
        for watcher in (0..6).map(Watcher) {
            assert_eq!(simulation.client(watcher).frame().unwrap().status(), Status::Watching);
            assert_eq!(simulation.client(watcher).session().stats().feed_gaps, 0);
        }
    }
    assert!(drain_notices.get() >= 9, "{}", drain_notices.get());
    assert_eq!(passed(simulation).recoveries, 0);
}

#[test]
fn a_host_that_comes_or_goes_moves_its_share_and_no_other_shard() {
    for (fault, shares) in [("join:a3@12s", &[3; 4][..]), ("drain:a0@12s", &[4; 3])] {
        // The pause leaves a0 with sessions that the other hosts have already given up.
        let scenario = Scenario { shards: 12, ..cluster(4, &["pause:a0@3s+3s", fault]) };
        check_move(Simulation::<Yard>::new(scenario).unwrap(), shares);
    }
}

fn check_move(mut simulation: Simulation<Yard>, shares: &[u32]) {
    let mut hosts_at = |time| {
        simulation.run_until(ms(time)).unwrap();
        let lease = |shard| simulation.lease_of(shard).unwrap().clone();
        (0..12)
            .map(lease)
            .map(|lease| (lease.host.unwrap().address, lease.epoch))
            .collect::<Vec<_>>()
    };
    let (before, after) = (hosts_at(11_900), hosts_at(20_000));
    let mut counts = BTreeMap::<_, u32>::new();
    for (host, _) in &after {
        *counts.entry(host).or_default() += 1;
    }
    assert_eq!(counts.into_values().collect::<Vec<_>>(), shares);
    assert_eq!(simulation.hosts_running(), shares.len());
    assert_eq!(before.iter().zip(&after).map(|(old, new)| new.1 - old.1).sum::<u64>(), 3);
}
