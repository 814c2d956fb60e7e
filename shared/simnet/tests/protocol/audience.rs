//! Watchers and relays.

use std::{collections::BTreeMap, sync::Arc};

use hushnet_base::{
    AreaId, Channel, ClientId, CloseReason, LinkId, Moment, NetAction, NetEvent, StateMachine,
};
use hushnet_client::{
    ClientSettings, Status,
    hosted::{Links, LinksInput},
};
use hushnet_host::{
    area::{AreaMachines, AreaSettings},
    game::hosted,
    relay::{Audience, Fanout, FanoutInput, RelayOutput, RelaySettings},
};
use hushnet_proto::{self as proto, Batch, ServerMessage, Watch, server_message::Kind};
use hushnet_protocol::{AreaJournal, PlayerTable, batches::end_of, codec::EncodedSnapshot};
use hushnet_simnet::{Fault, FaultKind, Scenario, Who};
use prost::Message;

use crate::fact_log::{Note::*, *};

const INCARNATION: u64 = 7;

fn for_watchers(kind: FaultKind, numbers: std::ops::Range<usize>, millis: u64) -> Fault {
    Fault { kind, who: numbers.map(Who::Watcher).collect(), start: ms(millis), length: None }
}

#[test]
fn watchers_that_vanish_cost_the_players_nothing_and_are_forgotten() {
    let faults = vec![for_watchers(FaultKind::Crash, 100..200, 30_000)];
    let mut harness =
        LogHarness::new(Scenario { watchers: 200, faults, length: ms(50_000), ..scenario(&[]) });
    let before = harness.at(29_000).sim.host().footprint();
    for second in 30..50 {
        assert!(harness.at(second * 1000).sim.host().footprint() <= before + 5);
    }
    assert!(harness.sim.host().footprint() <= before - 190);
    harness.finish_cleanly();
}

#[test]
fn a_watcher_reaches_the_game_in_any_start_order_of_watcher_relay_and_host() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let joins = order
            .iter()
            .zip(["w0", "r0", "host"])
            .map(|(at, who)| format!("join:{who}@{}s", at * 7));
        let faults = joins.map(|fault| fault.parse().unwrap()).collect();
        let mut harness =
            LogHarness::new(Scenario { relays: 1, faults, length: ms(30_000), ..scenario(&[]) });
        let sealed = harness.at(28_000).sim.host().counts().sealed;
        assert!(harness.sim.client(W0).frame().unwrap().tick() + 30 > sealed, "{order:?}");
        harness.finish_cleanly();
    }
}

#[test]
fn joining_takes_as_long_in_the_second_hour_and_a_burst_of_joins_encodes_nothing() {
    let starts = [50_000, 3_650_000];
    let joins = [0..40, 40..80]
        .into_iter()
        .zip(starts)
        .map(|(who, at)| for_watchers(FaultKind::Join, who, at));
    let faults = joins.chain([for_watchers(FaultKind::Crash, 0..40, 60_000)]).collect();
    let base =
        Scenario { players: 0, watchers: 80, faults, length: ms(3_700_000), ..scenario(&[]) };
    let mut harness = LogHarness::new(base);
    let times = [(0..40, starts[0]), (40..80, starts[1])].map(|(who, start)| {
        harness.at(start);
        while who
            .clone()
            .any(|number| harness.sim.client(Who::Watcher(number)).session().timeline().is_none())
        {
            harness.pass(5);
        }
        harness.sim.now() - ms(start)
    });
    assert!(times[0].abs_diff(times[1]) <= ms(5) && times[1] <= ms(130), "{times:?}");
    assert_eq!(harness.sim.host().snapshots_encoded(), harness.sim.host().counts().sealed / 60);
}

#[test]
fn a_hosts_bytes_do_not_grow_with_the_audience_behind_its_relays() {
    let bytes = [2, 60].map(|watchers| {
        LogHarness::new(Scenario { watchers, relays: 2, ..scenario(&[]) })
            .finish_cleanly()
            .feed_bytes
    });
    assert!(bytes[0].abs_diff(bytes[1]) * 20 <= bytes[0], "{bytes:?}");
}

#[test]
fn a_watcher_resumes_with_no_gap_after_its_link_or_its_relays_link_was_down() {
    let mut harness =
        LogHarness::new(Scenario { relays: 1, ..scenario(&["cut:w0@2s+4s", "cut:w0,r0@10s+5s"]) });
    harness
        .at(3000)
        .hold(P0, DOWN)
        .at(11_000)
        .hold(P0, UP)
        .at(25_000)
        .assert_all_show_the_hosts_notes();
    assert_eq!(harness.sim.client(W0).session().stats().feed_gaps, 0);
}

#[test]
fn a_first_intent_is_in_the_predicted_game_within_three_round_trips() {
    let mut harness = LogHarness::new(Scenario { relays: 1, ..scenario(&[]) });
    let me = harness.at(2000).hold(W0, DOWN).pass(3 * 60).id(W0);
    assert_eq!(harness.status(W0), Status::Playing);
    let notes = &harness.sim.client(W0).frame().unwrap().state().notes;
    assert!(notes.iter().any(|&(_, who, note)| who == me && note == Pressed));
}

#[test]
fn the_flush_interval_stretches_with_the_load_and_a_full_server_keeps_those_it_has() {
    let relay_settings =
        RelaySettings { watchers: 30, writes_per_second: 20, ..RelaySettings::default() };
    let mut harness =
        LogHarness::new(Scenario { players: 0, watchers: 35, relay_settings, ..scenario(&[]) });
    let before = harness.at(5000).sim.host().feed_bytes();
    let mut watching = 0;
    for who in (0..35).map(Who::Watcher) {
        let session = harness.at(19_000).sim.client(who).session();
        match session.outage() {
            Some(reason) => assert!(
                reason.ends_with("no room for more watchers: try again in 10 s"),
                "{reason}"
            ),
            None => watching += u32::from(session.stats().checkpoints_verified >= 14),
        }
    }
    assert_eq!(watching, 30);
    assert!(
        harness.sim.host().feed_bytes() - before < 14 * 20 * 60,
        "more than 20 writes a second"
    );
}

#[test]
fn a_broadcast_delay_lifts_only_with_a_seat_and_returns_without_one() {
    let relay_settings = RelaySettings { broadcast_delay: ms(30_000), ..RelaySettings::default() };
    let mut scenario = Scenario { relay_settings, relays: 1, length: ms(70_000), ..scenario(&[]) };
    (scenario.settings.seats, scenario.settings.idle_limit) = (2, ms(70_000));
    let mut harness = LogHarness::new(scenario);
    let behind = |harness: &mut LogHarness| {
        harness.sim.now().as_millis() as u64 * 60 / 1000
            - harness.sim.client(W0).session().timeline().unwrap().sealed()
    };
    assert!(
        (1800..1830).contains(&behind(harness.at(40_000).hold(W0, DOWN).at(45_000))),
        "it is only queued"
    );
    harness.sim.client(P0).hold(0, None);
    assert!(behind(harness.at(50_000)) < 30);
    harness.sim.client(W0).hold(0, None);
    assert!((1800..1830).contains(&behind(harness.at(56_000))));
}

/// What [`FanoutHarness::step`] returns when a link is closed.
const CUT_OFF: (u64, bool) = (u64::MAX, false);

/// An area's relay, which the test feeds directly with six ticks every 100 ms.
struct FanoutHarness(Fanout, BTreeMap<LinkId, PlayerTable>);

impl FanoutHarness {
    fn new(relay_settings: RelaySettings) -> Self {
        let settings = AreaSettings { incarnation: INCARNATION, ..AreaSettings::default() };
        let area = AreaId::default();
        let world = AreaSettings::default()
            .new_area(&area, &Default::default())
            .world::<FactLog>()
            .unwrap();
        let saved = AreaJournal::new(settings.rules, &world).unwrap();
        let relay = Fanout::new(Arc::new(Audience::new(relay_settings)), None);
        Self(
            AreaMachines::new(
                &hosted::<FactLog>(),
                || Moment::ZERO,
                &area,
                &settings,
                &saved.into(),
                relay,
            )
            .unwrap()
            .relay,
            BTreeMap::new(),
        )
    }

    /// Feeds the next batch and then `input`. For each message that the relay sends, returns the
    /// newest tick in it and whether it is a snapshot.
    fn step(&mut self, step: u64, input: Option<FanoutInput>) -> Vec<(u64, bool)> {
        let (now, tick) = (ms(step * 100 + 100), step * 6 + 6);
        let hash = tick.is_multiple_of(60).then_some(0);
        self.0.handle(
            now,
            FanoutInput::Batch(Batch { first_tick: tick - 6, ticks: 6, hash, ..Batch::default() }),
        );
        let message = proto::Snapshot { tick, ..Default::default() }.encode_to_vec().into();
        let snapshot =
            hash.map(|hash| FanoutInput::Snapshot(EncodedSnapshot { tick, hash, message }));
        for input in snapshot.into_iter().chain(input) {
            self.0.handle(now, input);
        }
        let newest = |output| match output {
            RelayOutput::Net(NetAction::Send(_, Channel::Bulk, bytes)) => {
                (proto::Snapshot::decode(bytes).unwrap().tick, true)
            }
            RelayOutput::Net(NetAction::Send(link, _, bytes)) => {
                match ServerMessage::decode(bytes).unwrap().kind.unwrap() {
                    Kind::Feed(feed) => {
                        let batches = self.1.entry(link).or_default().unpack_feed(&feed).unwrap();
                        (batches.last().map_or(0, end_of), false)
                    }
                    Kind::Start(start) => (start.checkpoint, false),
                    _ => (0, false),
                }
            }
            RelayOutput::Net(NetAction::Close(..)) => CUT_OFF,
            other => panic!("{other:?}"),
        };
        let all = std::iter::from_fn(|| self.0.poll_output());
        all.filter(|output| !matches!(output, RelayOutput::Audience(_))).map(newest).collect()
    }
}

fn joins(link: u64, resume_tick: Option<u64>) -> Option<FanoutInput> {
    Some(FanoutInput::Opened(
        LinkId(link),
        Some(ClientId::from_key_hash(&[1; 32])),
        Watch { resume_tick, incarnation: INCARNATION, ..Watch::default() },
    ))
}

#[test]
fn no_byte_to_a_watcher_describes_a_tick_inside_the_broadcast_delay() {
    let mut fanout = FanoutHarness::new(RelaySettings {
        broadcast_delay: ms(30_000),
        ..RelaySettings::default()
    });
    let (mut newest, mut snapshots) = (0, 0);
    for step in 0..600 {
        // New watchers keep joining, and some of them claim to have the present tick already.
        let newcomer = joins(step, (step % 20 == 0).then_some(step * 6)).filter(|_| step % 10 == 0);
        for (tick, is_snapshot) in fanout.step(step, newcomer) {
            assert!(tick <= (step * 6 + 6).saturating_sub(1800), "tick {tick} at step {step}");
            (newest, snapshots) =
                (newest.max(tick), snapshots + u32::from(is_snapshot && tick > 0));
        }
    }
    assert!(newest >= 1790 && snapshots >= 25, "{newest} {snapshots}");
}

#[test]
fn a_watcher_that_stops_reading_is_sent_nothing_and_later_skips_to_the_snapshot() {
    let mut fanout = FanoutHarness::new(RelaySettings::default());
    let backlogged = |yes| Some(FanoutInput::Net(LinkId(1), NetEvent::Backlogged(yes)));
    fanout.step(0, joins(1, None));
    fanout.step(1, backlogged(true));
    let mut with_reader = FanoutHarness::new(RelaySettings::default());
    with_reader.step(0, joins(1, None));
    with_reader.step(1, None);
    for step in 2..290 {
        assert_eq!(fanout.step(step, None), []);
        with_reader.step(step, None);
        assert!(fanout.0.footprint() <= with_reader.0.footprint() + 2);
    }
    fanout.step(290, backlogged(false));
    assert!(fanout.step(291, None).contains(&(1740, true)));
}

#[test]
fn the_past_is_kept_only_as_far_back_as_the_rewind() {
    let mut fanout = FanoutHarness::new(RelaySettings::default());
    let mut peak = |steps: std::ops::Range<u64>| {
        steps.map(|step| (fanout.step(step, None), fanout.0.footprint()).1).max()
    };
    assert_eq!(peak(0..2000), peak(2000..4000));
}

#[test]
fn the_larger_an_audience_the_more_it_spreads_its_dials_after_one_has_failed() {
    let seconds_used = |audience: u32| {
        let feed = Kind::Feed(proto::Feed { audience, ..Default::default() });
        let feed = ServerMessage { kind: Some(feed) }.encode_to_vec();
        let next_dial = |seed| {
            let mut links = Links::<FactLog>::new(&ClientSettings::new(
                Default::default(),
                ClientId::from_number(0),
                seed,
            ));
            links.handle_timeout(Moment::ZERO);
            for event in [
                NetEvent::Received(Channel::Stream, feed.clone().into()),
                NetEvent::Closed(CloseReason::silent(ms(5000))),
            ] {
                links.handle(Moment::ZERO, LinksInput::Net(LinkId(1), event));
            }
            links.poll_timeout().unwrap().as_secs_f64().round() as u32
        };
        (0..1000).map(next_dial).max().unwrap()
    };
    assert_eq!([10, 800, 5000, u32::MAX].map(seconds_used), [0, 4, 25, 25]);
}

#[test]
fn the_feed_is_kept_longer_only_while_many_watchers_reconnect() {
    // Watchers that all lost their links at 2 s reconnect between 10 s and 50 s.
    let skips = |per_step: u64, last_at: u64| {
        let mut fanout = FanoutHarness::new(RelaySettings::default());
        for step in 0..last_at {
            for link in (0..per_step).filter(|_| (100..500).contains(&step)) {
                fanout.0.handle(ms(step * 100), joins(step * 10 + link, Some(120)).unwrap());
            }
            fanout.step(step, None);
        }
        fanout.step(last_at, joins(1, Some(120))).iter().any(|&(_, is_snapshot)| is_snapshot)
    };
    assert_eq!([skips(2, 500), skips(1, 500), skips(2, 560)], [false, true, true]);
}

#[test]
fn a_watcher_that_does_not_read_for_half_a_minute_is_cut_off() {
    let mut fanout = FanoutHarness::new(RelaySettings::default());
    fanout.step(0, joins(1, None));
    fanout.step(1, Some(FanoutInput::Net(LinkId(1), NetEvent::Backlogged(true))));
    let sent: Vec<_> = (2..400).flat_map(|step| fanout.step(step, None)).collect();
    assert_eq!(sent, [CUT_OFF]);
}
