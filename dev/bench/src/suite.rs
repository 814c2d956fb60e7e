//! The benchmark's scenarios, and the target for each figure.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::{
    Report,
    Target::{AtMost, RatioAtMost, RatioBelow},
    audience, baseline, frame_time,
    matches::{self, Match},
    packet_cost, parts,
    recorded_inputs::{PERIOD, RecordedInputs, Stick},
};

pub(crate) const GGRS: &str = "GGRS";
pub(crate) const SMALL: &str = "a tenth";
const ROUND_TRIP: Duration = Duration::from_millis(100);
/// How much more a unit of work may cost at ten times the load. It allows for caches and noise.
const GROWTH: f64 = 1.2;

/// A group of related measurements.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scenario {
    /// What watchers cost the server
    Watchers,
    /// The bytes that a watcher sends and receives
    Feed,
    /// Resimulated ticks
    Rollbacks,
    /// The bytes that a player sends
    Players,
    /// The cost of a query, and of a frame with many players
    Client,
    /// Unit costs at ten times as many areas, entities and players
    Scaling,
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
    /// The number of other players in the game of the client whose frames are timed.
    pub other_players: usize,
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
        units: [5, 10_000, 8],
        is_machine_idle: true,
    };
}

/// Runs the scenarios in order.
pub fn run(scenarios: &[Scenario], size: &Size) -> Result<Report> {
    let mut report = Report::new();
    hushnet_process::binary()?;
    for scenario in scenarios {
        eprintln!("Measuring: {scenario:?}");
        let run = match scenario {
            Scenario::Watchers => watchers,
            Scenario::Feed => feed,
            Scenario::Rollbacks => rollbacks,
            Scenario::Players => players,
            Scenario::Client => client,
            Scenario::Scaling => scaling,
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
    let slow = audience::watch(&inputs, (many, 1), false, 2 * time)?;
    let fast = audience::watch(&inputs, (few, 10), false, time)?;
    let tenth = audience::watch(&inputs, (few, 1), false, time)?;

    let (large_name, small_name) =
        (format!("{} at 1 s", count(many)), format!("{} at 100 ms", count(few)));
    for (name, costs, most) in [(&large_name, &slow, 1.0 / 20.0), (&small_name, &fast, 1.0 / 3.0)] {
        let row = report.add(format!("Server CPU per watcher-second, {name}"), costs.micros, "µs");
        row.against(GGRS, micros).must(RatioAtMost(most));
    }
    for (name, each) in [(&large_name, slow.micros), (&small_name, fast.micros / 10.0)] {
        let row = report.add(format!("Server CPU per packet delivered, {name}"), each, "µs");
        row.against("sendmmsg", floor).must(RatioAtMost(5.0));
    }
    let row = report.add(format!("Server memory per watcher, {large_name}"), slow.kibibytes, "KiB");
    row.against(GGRS, small.kibibytes.min(large.kibibytes)).must(AtMost(36.0));
    let row = report.add(format!("A watcher's delay at p99, {large_name}"), slow.delay_ms, "ms");
    row.against(GGRS, small.delay_ms).must(AtMost(1500.0));
    let row = report.add(format!("A watcher's delay at p99, {small_name}"), fast.delay_ms, "ms");
    row.against(GGRS, small.delay_ms);
    let row = report.add(
        format!("Server CPU per watcher-second, {} watchers", count(many)),
        slow.micros,
        "µs",
    );
    row.against(SMALL, tenth.micros).must(RatioAtMost(GROWTH));
    Ok(())
}

fn feed(report: &mut Report, &Size { time, watchers, .. }: &Size) -> Result<()> {
    let (inputs, watchers) = (RecordedInputs::record(4, Stick::Noisy)?, watchers.div_ceil(500));
    let spectate = |stick| baseline::spectate(&inputs.with_stick(stick), watchers, true, time / 2);
    let bytes = spectate(Stick::Noisy)?.bytes.min(spectate(Stick::Quantised)?.bytes);
    for (flush, flushes, target) in [("1 s", 1, Some(RatioAtMost(0.1))), ("100 ms", 10, None)] {
        let costs = audience::watch(&inputs, (watchers, flushes), true, time)?;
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
        ("a busy player, mesh", busy.meshed()?, playing, None),
    ];
    for (who, outcome, bytes, target) in rows {
        let row = report.add(format!("Wire bytes sent by {who}"), outcome.bytes_sent, "B/s");
        row.against(GGRS, bytes).target = target;
    }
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
                       unit,
                       cost: &dyn Fn(usize) -> Result<f64>| {
        let (small, large) = (cost(units)?, cost(10 * units)?);
        let row = report.add(format!("{measure}, {} {things}", count(10 * units)), large, unit);
        row.against(SMALL, small).must(RatioAtMost(GROWTH));
        anyhow::Ok(())
    };
    compare("Server CPU per area-second", (areas, "areas"), "µs", &|areas| {
        audience::micros_per_area(areas, time)
    })?;
    compare("Server CPU per delivered fact", (players, "players"), "µs", &|players| {
        matches::micros_per_fact(&RecordedInputs::record(players, Stick::Noisy)?, time)
    })?;
    compare("A rollback of 6 ticks, per entity", (entities, "entities"), "ns", &|entities| {
        Ok(parts::time(parts::correction(entities, true)?, time / 10)?.0 / entities as f64)
    })?;
    compare("A snapshot and hash, per entity", (entities, "entities"), "ns", &|entities| {
        Ok(parts::time(parts::snapshot(entities)?, time / 10)?.0 / entities as f64)
    })
}
