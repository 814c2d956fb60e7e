//! Cheers and votes.

use hushnet_base::{Channel, ErrorKind};
use hushnet_client::{VoteOutcome::*, hosted::Route};
use hushnet_proto::{Ballot, ClientMessage, CrowdInput, client_message};
use hushnet_sim::FactKind;
use hushnet_simnet::{Scenario, Who};
use prost::Message;

use crate::fact_log::*;

fn votes(harness: &LogHarness, poll: u64) -> Vec<u64> {
    harness.sim.host().world().roster().crowd().votes(poll).to_vec()
}

#[test]
fn two_polls_are_exact_through_lag_retries_and_crashes() {
    for seed in 0..2 {
        let faults =
            ["crash:r0@12100ms+1s", "crash:host@20150ms+2s", "mute:r1@5s+4s", "mute:w3,w4@2s+9s"];
        let mut scenario =
            Scenario { seed, watchers: 30, relays: 2, length: ms(58_000), ..scenario(&faults) };
        scenario.conditions.loss = 0.03;
        let mut harness = LogHarness::new(scenario);
        // Poll 1 is shown at second 1 and poll 2 at second 11. Watcher n sees each n seconds late.
        for second in 1..45_usize {
            harness.at(second as u64 * 1000);
            for (poll, shown) in [(1, 1), (2, 11)] {
                if let Some(number) = second.checked_sub(shown).filter(|&number| number < 30) {
                    harness
                        .sim
                        .vote(Who::Watcher(number), poll, (number % (4 - poll as usize)) as u8)
                        .unwrap();
                }
            }
        }
        for number in 0..30 {
            harness.at(55_000).sim.vote(Who::Watcher(number), 1, 2).unwrap();
        }
        harness.at(58_000);
        assert_eq!(
            [votes(&harness, 1), votes(&harness, 2)],
            [[10, 10, 10], [15, 15, 0]],
            "seed {seed}"
        );
        for number in 0..30 {
            let mut receipts = harness.sim.client(Who::Watcher(number)).receipts();
            receipts.sort_by_key(|receipt| receipt.0);
            let first = (1, number as u8 % 3, Counted);
            assert_eq!(
                receipts,
                [first, first, (2, number as u8 % 2, Counted)],
                "seed {seed}: w{number}"
            );
        }
        let tallies = harness
            .sim
            .history()
            .iter()
            .filter(|(_, fact)| matches!(fact.kind, FactKind::Tally(_)));
        let ticks: Vec<_> = tallies.map(|(tick, _)| *tick).collect();
        assert!(ticks.windows(2).all(|pair| pair[1] - pair[0] >= 6), "seed {seed}: {ticks:?}");
        harness.finish_cleanly();
    }
}

#[test]
fn a_vote_that_cannot_count_says_why_and_a_player_can_vote_too() {
    let mut harness = LogHarness::new(Scenario { length: ms(70_000), ..scenario(&[]) });
    for (moment, poll, choice) in
        [(1000, 1, 3), (2000, 9, 0), (3000, 1, 1), (61_000, 2, 0), (62_000, 1, 0)]
    {
        harness.at(moment).sim.vote(P0, poll, choice).unwrap();
    }
    let expected =
        [(1, 3, NoSuchChoice), (9, 0, Closed), (1, 1, Counted), (2, 0, Closed), (1, 1, Counted)];
    assert_eq!(harness.at(63_000).sim.client(P0).receipts(), expected);
    assert_eq!([votes(&harness, 1), votes(&harness, 2)], [vec![0, 1, 0], vec![]]);
}

#[test]
fn a_client_can_neither_flood_cheers_nor_vote_as_others() {
    let mut harness = LogHarness::new(scenario(&[]));
    harness.at(1000);
    let refusals =
        (0..11).filter_map(|_| harness.sim.vote(P0, 2, 0).err()).map(|error| error.kind());
    assert_eq!(refusals.collect::<Vec<_>>(), [ErrorKind::TooMany]);

    let ballots =
        (0..5).map(|voter| Ballot { voter, poll: 1, choice: 0, ..Ballot::default() }).collect();
    let kind = Some(client_message::Kind::CrowdInput(CrowdInput {
        cheers: vec![u64::MAX],
        ballots,
        ..CrowdInput::default()
    }));
    for _ in 0..100 {
        let flood = ClientMessage { kind: kind.clone() }.encode_to_vec().into();
        harness.pass(100).sim.inject(W0, Route::Feed, Channel::Stream, flood);
    }
    let cheers = harness.pass(1000).sim.host().world().roster().crowd().cheers(0);
    assert!((10..=70).contains(&cheers), "{cheers}");
    assert_eq!(votes(&harness, 1), [1, 0, 0]);
}
