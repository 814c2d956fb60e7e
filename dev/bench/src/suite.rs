//! The benchmark's scenarios, and the target for each figure.

use std::time::Duration;

use anyhow::{Context, Result};
use hushnet_simnet::{Conditions, Topology};

use crate::{
    Report,
    Target::{AtMost, RatioAtMost, RatioBelow},
    audience, baseline, frame_time, large_area,
    matches::{self, Match},
    packet_cost, parts, reach_time,
    recorded_inputs::{PERIOD, RecordedInputs, Stick},
    rooms,
    websockets::{self, Load},
};

pub(crate) const GGRS: &str = "GGRS";
pub(crate) const SMALL: &str = "a tenth";
pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(100);
/// How much more a snapshot may cost per entity at ten times the size. It allows for caches and noise.
const GROWTH: f64 = 1.2;
/// The figures of [`reach_time::measure`] at full size, when every input change is sent at once: the
/// resimulated ticks, the mean and the p99. They are those of commit ba44259, on any machine.
const EAGER: [(Topology, f64, [f64; 3]); 4] = [
    (Topology::Hosted, 0.0, [53.42, 109.87, 121.0]),
    (Topology::Hosted, 0.05, [56.75, 111.33, 133.0]),
    (Topology::Full, 0.0, [32.57, 60.15, 70.0]),
    (Topology::Full, 0.05, [33.22, 60.34, 72.0]),
];

/// A group of related measurements.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scenario {
    /// What watchers cost the server
    Watchers,
    /// What a relay's WebSockets cost, beside nginx with nchan
    Websockets,
    /// The bytes that a watcher sends and receives
    Feed,
    /// Resimulated ticks
    Rollbacks,
    /// How long a move takes to reach the other players
    Reach,
    /// The packets and bytes of a player
    Players,
    /// What small areas cost the server
    Rooms,
    /// One area with many busy players
    LargeArea,
    /// The cost of a query, and of a frame with many players
    Client,
    /// Unit costs at ten times as many areas, entities and players
    Scaling,
    /// A Bevy game, beside bevy_ggrs
    #[cfg(feature = "bevy")]
    Bevy,
}

/// How large a run is.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// How long each rate is measured. Rollbacks and the large audience are measured for twice as
    /// long.
    pub time: Duration,
    /// The size of the large audience. The small one is a tenth of it.
    pub watchers: usize,
    /// The number of players in the matches whose bytes are counted.
    pub players: usize,
    /// The number of other players in the large area, and in the game of the client whose frames are
    /// timed.
    pub other_players: usize,
    /// The numbers of busy and of idle areas.
    pub rooms: [usize; 2],
    /// The numbers of areas, entities and players that the scaling scenario multiplies by ten.
    pub units: [usize; 3],
    /// Whether nothing else is loading the machine. If so, a mesh must need no recovery and no
    /// relayed link. On a busy machine a peer may stall, and a mesh drops its late inputs.
    pub is_machine_idle: bool,
}

impl Size {
    /// The size that the targets are meant for.
    pub const FULL: Self = Self {
        time: Duration::from_secs(10),
        watchers: 10_000,
        players: 8,
        other_players: 255,
        rooms: [40, 1000],
        units: [5, 10_000, 8],
        is_machine_idle: true,
    };
}

/// Runs the scenarios in order.
pub fn run(scenarios: &[Scenario], size: &Size) -> Result<Report> {
    let mut report = Report::new();
    hushnet_process::binary()?;
    rlimit::increase_nofile_limit(1 << 20)?;
    for scenario in scenarios {
        eprintln!("Measuring: {scenario:?}");
        let run = match scenario {
            Scenario::Watchers => watchers,
            Scenario::Websockets => websockets,
            Scenario::Feed => feed,
            Scenario::Rollbacks => rollbacks,
            Scenario::Reach => reach,
            Scenario::Players => players,
            Scenario::Rooms => rooms,
            Scenario::LargeArea => large_area,
            Scenario::Client => client,
            Scenario::Scaling => scaling,
            #[cfg(feature = "bevy")]
            Scenario::Bevy => crate::bevy::measure,
        };
        run(&mut report, size).with_context(|| format!("in {scenario:?}"))?;
    }
    Ok(report)
}

fn count(number: usize) -> String {
    hushnet_process::with_commas(number as u64)
}

fn watchers(report: &mut Report, &Size { time, watchers: many, .. }: &Size) -> Result<()> {
    let (inputs, few) = (RecordedInputs::record(4, Stick::Noisy)?, many / 10);
    // Compare with GGRS's lowest cost over two audiences and sticks that it can keep up with.
    let small = baseline::spectate(&inputs, many.div_ceil(100), false, time)?;
    let large =
        baseline::spectate(&inputs.with_stick(Stick::Quantised), many.div_ceil(25), false, time)?;
    let (micros, floor) = (small.micros.min(large.micros), packet_cost::sendmmsg_micros(many / 2)?);
    let slow = audience::watch(&inputs, (many, 1), "quic", false, 2 * time)?;
    let browsers = audience::watch(&inputs, (many, 1), "webtransport", false, 2 * time)?;
    let fast = audience::watch(&inputs, (few, 10), "quic", false, time)?;
    let tenth = audience::watch(&inputs, (few, 1), "quic", false, time)?;

    let (large_name, small_name) =
        (format!("{} at 1 s", count(many)), format!("{} at 100 ms", count(few)));
    let target = Some(RatioAtMost(1.0 / 25.0));
    for (name, costs, target) in [(&large_name, &slow, target), (&small_name, &fast, None)] {
        let row = report.add(format!("Server CPU per watcher-second, {name}"), costs.micros, "µs");
        row.against(GGRS, micros).target = target;
    }
    let measure = format!("Server CPU per watcher-second over WebTransport, {large_name}");
    report.add(measure, browsers.micros, "µs").against("QUIC", slow.micros).must(RatioAtMost(1.25));
    for (name, each) in [(&large_name, slow.micros), (&small_name, fast.micros / 10.0)] {
        let row = report.add(format!("Server CPU per packet delivered, {name}"), each, "µs");
        row.against("sendmmsg", floor);
    }
    let row = report.add(format!("Server memory per watcher, {large_name}"), slow.kibibytes, "KiB");
    row.against(GGRS, small.kibibytes.min(large.kibibytes)).must(AtMost(36.0));
    let row = report.add(format!("A watcher's delay at p99, {large_name}"), slow.delay_ms, "ms");
    row.against(GGRS, small.delay_ms).must(AtMost(1500.0));
    let measure = format!("A watcher's delay at p99 over WebTransport, {large_name}");
    report.add(measure, browsers.delay_ms, "ms").must(AtMost(1500.0));
    let row = report.add(format!("A watcher's delay at p99, {small_name}"), fast.delay_ms, "ms");
    row.against(GGRS, small.delay_ms);
    let row = report.add(
        format!("Server CPU per watcher-second, {} watchers", count(many)),
        slow.micros,
        "µs",
    );
    row.against(SMALL, tenth.micros).must(RatioAtMost(1.0));
    Ok(())
}

fn websockets(report: &mut Report, &Size { time, watchers, .. }: &Size) -> Result<()> {
    let inputs = RecordedInputs::record(8, Stick::Noisy)?;
    for (has_tls, form) in [(false, "plain"), (true, "TLS")] {
        // The longer time includes a ping of each client.
        for (watchers, messages_per_second, time) in
            [(watchers * 9 / 10, 1, 2 * time), (watchers / 10, 10, time)]
        {
            let load = Load { watchers, messages_per_second, has_tls, time };
            let [ours, theirs] = websockets::compare(&inputs, &load)?;
            let name = format!("{} at {messages_per_second} a second, {form}", count(watchers));
            let measure = format!("Relay CPU per WebSocket message, {name}");
            let row = report.add(measure, ours.micros_per_message, "µs");
            row.against("nchan", theirs.micros_per_message).must(RatioAtMost(1.0));
            let measure = format!("Relay memory per WebSocket watcher, {name}");
            let row = report.add(measure, ours.kibibytes_per_watcher, "KiB");
            // With few watchers, the figure is mostly the size of the program.
            row.against("nchan", theirs.kibibytes_per_watcher).target =
                (messages_per_second == 1).then_some(RatioAtMost(1.0));
        }
    }
    Ok(())
}

fn feed(report: &mut Report, &Size { time, watchers, .. }: &Size) -> Result<()> {
    let (inputs, watchers) = (RecordedInputs::record(4, Stick::Noisy)?, watchers.div_ceil(500));
    let spectate = |stick| baseline::spectate(&inputs.with_stick(stick), watchers, true, time / 2);
    let bytes = spectate(Stick::Noisy)?.bytes.min(spectate(Stick::Quantised)?.bytes);
    for (flush, flushes, target) in [("1 s", 1, Some(RatioAtMost(0.1))), ("100 ms", 10, None)] {
        let costs = audience::watch(&inputs, (watchers, flushes), "quic", true, time)?;
        let row = report.add(
            format!("Wire bytes per watcher, both ways, at {flush}"),
            costs.bytes,
            "B/s",
        );
        row.against(GGRS, bytes).target = target;
    }
    Ok(())
}

fn rollbacks(report: &mut Report, size: &Size) -> Result<()> {
    let sticks = [
        (Stick::Noisy, "noisy", RatioAtMost(0.2)),
        (Stick::Quantised, "quantised", RatioBelow(1.0)),
    ];
    for (stick, name, target) in sticks {
        let game = Match {
            inputs: RecordedInputs::record(4, stick)?,
            round_trip: ROUND_TRIP,
            time: 2 * size.time,
            is_machine_idle: size.is_machine_idle,
        };
        let ticks = baseline::play(&game)?.resimulated_ticks;
        for (form, outcome, target) in
            [("mesh", game.meshed()?, Some(target)), ("hosted", game.hosted()?, None)]
        {
            let measure = format!("Resimulated ticks per player, {name} stick, {form}");
            report.add(measure, outcome.resimulated_ticks, "/s").against(GGRS, ticks).target =
                target;
        }
    }
    Ok(())
}

fn reach(report: &mut Report, size: &Size) -> Result<()> {
    for (topology, loss, eager) in EAGER {
        let conditions = Conditions { rtt: ROUND_TRIP, loss, ..Conditions::default() };
        let reach =
            reach_time::measure(topology, conditions, (size.time.as_secs(), 6 * size.time))?;
        let rows = [
            ("Resimulated ticks per player", reach.resimulated_ticks, "/s"),
            ("A move's mean time to another player", reach.mean_ms, "ms"),
            ("A move's time to another player at p99", reach.p99_ms, "ms"),
        ];
        let form = if topology == Topology::Hosted { "hosted" } else { "mesh" };
        for ((measure, figure, unit), eager) in rows.into_iter().zip(eager) {
            let row =
                report.add(format!("{measure}, {form}, {}% loss", loss * 100.0), figure, unit);
            row.against("all urgent", eager).must(RatioAtMost(1.1));
        }
    }
    Ok(())
}

fn players(report: &mut Report, &Size { time, players, is_machine_idle, .. }: &Size) -> Result<()> {
    let busy = Match {
        is_machine_idle,
        inputs: RecordedInputs::record(players, Stick::Noisy)?,
        round_trip: ROUND_TRIP,
        time: time * 3 / 4,
    };
    let idle = Match { inputs: busy.inputs.with_stick(Stick::Idle), ..busy.clone() };
    let (resting, playing) = (baseline::play(&idle)?.bytes_sent, baseline::play(&busy)?.bytes_sent);
    let rows = [
        ("an idle player, hosted", idle.hosted()?, resting, Some(RatioAtMost(1.0 / 20.0))),
        (
            "an idle player among busy ones, hosted",
            busy.hosted_with_idler()?,
            resting,
            Some(RatioAtMost(1.0 / 20.0)),
        ),
        ("an idle player, mesh", idle.meshed()?, resting, None),
        ("a busy player, hosted", busy.hosted()?, playing, Some(RatioAtMost(0.25))),
        ("a busy player, mesh", busy.meshed()?, playing, Some(RatioAtMost(1.0 / 3.0))),
    ];
    for (who, outcome, bytes, target) in rows {
        let row = report.add(format!("Wire bytes sent by {who}"), outcome.bytes_sent, "B/s");
        row.against(GGRS, bytes).target = target;
    }
    for (round_trip, name) in [(ROUND_TRIP, "100 ms"), (Duration::ZERO, "no delay")] {
        let [packets, bytes] = Match { round_trip, ..busy.clone() }.hosted_traffic()?;
        let who = format!("a busy player, hosted, both ways, {name}");
        report.add(format!("Packets of {who}"), packets, "/s").must(AtMost(80.0));
        report.add(format!("Wire bytes of {who}"), bytes, "B/s").must(AtMost(11_000.0));
    }
    Ok(())
}

fn rooms(report: &mut Report, &Size { time, rooms: [busy, idle], .. }: &Size) -> Result<()> {
    let bare = packet_cost::bare_send_micros(100 * time.as_secs() as usize)?;
    let (playing, [watched, empty]) = (rooms::busy(busy, time)?, rooms::idle(idle, time)?);
    let rows = [
        (busy, "with two busy players", playing, Some(RatioAtMost(900.0))),
        (idle, "with nobody", empty, Some(RatioAtMost(80.0))),
        (idle, "with one watcher", watched, None),
    ];
    for (areas, who, micros, target) in rows {
        let measure = format!("Server CPU per second for one of {} areas {who}", count(areas));
        report.add(measure, micros, "µs").against("a bare send", bare).target = target;
    }
    Ok(())
}

fn large_area(report: &mut Report, &Size { time, other_players, .. }: &Size) -> Result<()> {
    let players = other_players + 1;
    let costs = large_area::measure(&RecordedInputs::record(players, Stick::Noisy)?, 2 * time)?;
    let mut add = |measure: &str, figure, unit, target| {
        report.add(format!("{measure}, {players} busy players"), figure, unit).target = target;
    };
    // Ticks arrive a seal at a time, so the count can be short by 1%.
    add("Time per sealed tick", costs.tick_ms, "ms", Some(AtMost(PERIOD.as_secs_f64() * 1010.0)));
    add("Input changes that have not arrived", costs.missing_percent, "%", Some(AtMost(1.0)));
    add("Server CPU", costs.cores, "cores", Some(AtMost(0.5)));
    add("Server CPU per delivered fact", costs.micros_per_fact, "µs", None);
    Ok(())
}

fn client(report: &mut Report, &Size { time, other_players, .. }: &Size) -> Result<()> {
    let (nanos, allocations) = parts::time(parts::queries()?, time / 10)?;
    report.add("Recording a query", nanos / parts::QUERIES as f64, "ns").must(AtMost(20.0));
    report
        .add("Allocations while queries are recorded", allocations as f64, "in all")
        .must(AtMost(0.0));
    let frame = frame_time::frame_ms(other_players, ROUND_TRIP, time)?;
    let row =
        report.add(format!("A client's frame at p99, among {other_players} others"), frame, "ms");
    row.against("a tick", PERIOD.as_secs_f64() * 1e3).must(RatioAtMost(0.25));
    Ok(())
}

fn scaling(
    report: &mut Report,
    &Size { time, units: [areas, entities, players], .. }: &Size,
) -> Result<()> {
    let mut compare = |measure: &str,
                       (units, things): (usize, &str),
                       (unit, target),
                       cost: &dyn Fn(usize) -> Result<f64>| {
        let (small, large) = (cost(units)?, cost(10 * units)?);
        let row = report.add(format!("{measure}, {} {things}", count(10 * units)), large, unit);
        row.against(SMALL, small).target = target;
        anyhow::Ok(())
    };
    let no_higher = ("µs", Some(RatioAtMost(1.0)));
    compare("Server CPU per area-second", (areas, "areas"), no_higher, &|areas| {
        rooms::busy(areas, time)
    })?;
    compare("Server CPU per delivered fact", (players, "players"), no_higher, &|players| {
        matches::micros_per_fact(&RecordedInputs::record(players, Stick::Noisy)?, time)
    })?;
    let entities = (entities, "entities");
    compare("A rollback of 6 ticks, per entity", entities, ("ns", None), &|entities| {
        Ok(parts::time(parts::correction(entities, true)?, time / 10)?.0 / entities as f64)
    })?;
    let flat = ("ns", Some(RatioAtMost(GROWTH)));
    compare("A snapshot and hash, per entity", entities, flat, &|entities| {
        Ok(parts::time(parts::snapshot(entities)?, time / 10)?.0 / entities as f64)
    })
}
