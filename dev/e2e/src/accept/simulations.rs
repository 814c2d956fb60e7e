//! Checks that run in the simulator, on virtual time.

#[path = "../../../../shared/bevy/tests/ecs/generated.rs"]
mod ecs;

use std::{
    alloc::System,
    collections::BTreeMap,
    panic::catch_unwind,
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use hushnet_arcade::{Pad, Yard};
use hushnet_sim::FactKind;
use hushnet_simnet::{Conditions, Report, Scenario, Simulation, generated::Generated};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use hushnet_e2e::binary::{Process, figure, with_commas};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const EVENT: &str = "simulate --topology hosted --players 4 --watchers 10 --seconds 60 \
                     --rtt 100ms --jitter 20ms --loss 5% --seed 1 --json";

/// The same event as [`EVENT`], for any length.
fn event(seconds: u64) -> Result<Simulation<Yard>> {
    let (rtt, jitter) = (Duration::from_millis(100), Duration::from_millis(20));
    Ok(Simulation::new(Scenario {
        players: 4,
        watchers: 10,
        length: Duration::from_secs(seconds),
        conditions: Conditions { rtt, jitter, loss: 0.05 },
        ..Scenario::new(1)
    })?)
}

pub fn savings() -> Result<String> {
    let text = Process::start(EVENT)?.text()?;
    ensure!(text == Process::start(EVENT)?.text()?, "one seed gave two outputs");
    let report = serde_json::from_str(&text)?;
    let rolled_back = figure(&report, "rollbacks")? / figure(&report, "raw_rollbacks")?;
    let fed = figure(&report, "input_changes_fed")? / figure(&report, "input_changes")?;
    let moves = moves_per_second()?;
    let figures = format!(
        "{:.1}% of the rollbacks that classic rollback makes; the feed carries {:.1}% of the input changes; a bot turns or jumps {moves:.2} times a second",
        rolled_back * 100.0,
        fed * 100.0,
    );
    ensure!(rolled_back <= 0.25 && fed <= 0.2 && (3.0..=4.0).contains(&moves), "{figures}");
    Ok(figures)
}

/// How often one bot turns or jumps, counted in the facts that the host accepted.
fn moves_per_second() -> Result<f64> {
    let mut simulation = event(60)?;
    simulation.history();
    simulation.run_until(Duration::from_secs(60))?;
    let (mut pads, mut moves) = (BTreeMap::new(), 0);
    for (_, fact) in simulation.history() {
        if let FactKind::Input { value: pad, .. } = fact.kind {
            let old: Pad = pads.insert(fact.player, pad).unwrap_or_default();
            moves += u32::from(pad.heading() != old.heading() || (pad.jump && !old.jump));
        }
    }
    Ok(f64::from(moves) / 60.0 / pads.len() as f64)
}

/// Compares the live heap of a whole event after five minutes and after an hour. Each figure is the
/// mean over the ten seconds before. In the first three minutes the simulator itself still grows:
/// its disk holds two journals, and its judges keep three minutes of history.
pub fn memory() -> Result<String> {
    let live = || HEAP.stats().bytes_allocated as f64 - HEAP.stats().bytes_deallocated as f64;
    let (before, mut simulation) = (live(), event(3600)?);
    let mut kibibytes_at = |seconds: u64| -> Result<f64> {
        let mut sum = 0.0;
        for back in (0..100).rev() {
            simulation.run_until(Duration::from_millis(seconds * 1000 - back * 100))?;
            sum += live() - before;
        }
        Ok(sum / 100.0 / 1024.0)
    };
    let (early, hour) = (kibibytes_at(300)?, kibibytes_at(3600)?);
    let growth = (hour / early - 1.0) * 100.0;
    let figures =
        format!("{early:.0} KiB after five minutes, {hour:.0} KiB after an hour: {growth:+.1}%");
    ensure!(growth.abs() <= 10.0, "{figures}");
    Ok(figures)
}

/// The kinds of sweep.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Sweep {
    Hosted,
    Mesh,
    Cluster,
    /// Like `Hosted`, with setups, seat rules, draws and reports.
    Show,
    /// Like `Cluster`, with the same.
    ClusterShow,
    /// `Hosted` and `Cluster` in turn, with clients that read segments through a cache.
    Segment,
    /// A game of `bevy_hushnet`, hosted and in meshes.
    Ecs,
}

pub fn scenario(seed: u64, kind: Sweep) -> Scenario {
    match kind {
        Sweep::Hosted => Scenario::random(seed),
        Sweep::Mesh => Scenario::random_mesh(seed),
        Sweep::Cluster => Scenario::random_cluster(seed),
        Sweep::Show => Scenario::random(seed).with_show(),
        Sweep::ClusterShow => Scenario::random_cluster(seed).with_show(),
        Sweep::Segment if seed.is_multiple_of(2) => Scenario::random(seed).with_segments(),
        Sweep::Segment => Scenario::random_cluster(seed).with_segments(),
        Sweep::Ecs => ecs::scenario(seed),
    }
}

/// Runs one seed, which also selects the game. The players end on an input other than the default,
/// so that a lost intent is noticed.
pub fn run_seed(seed: u64, kind: Sweep) -> Result<Report> {
    if matches!(kind, Sweep::Ecs) {
        return Ok(ecs::simulate(seed)?);
    }
    let scenario = scenario(seed, kind);
    // The arcade takes no setup.
    let games = if scenario.setup.is_missing() { 3 } else { 2 };
    Ok(match seed % games {
        0 => Generated::<false>::simulate(scenario)?.0,
        1 => Generated::<true>::simulate(scenario)?.0,
        _ => Simulation::<Yard>::new(scenario)?.finish(Pad { stick: 100, jump: true })?,
    })
}

fn judge_seed(seed: u64, kind: Sweep) -> Result<Report> {
    let report = catch_unwind(|| run_seed(seed, kind)).map_err(|_| anyhow!("a panic"))??;
    ensure!(report.failures().is_empty(), "{}", report.failures().join(", "));
    // In a cluster every fault strikes a server, and requests may be slow at any time, so any
    // client may stall.
    ensure!(
        report.bystander_stalled_ticks == 0 || scenario(seed, kind).pods > 0,
        "a bystander stalled"
    );
    Ok(report)
}

pub fn sweep(kind: Sweep) -> Result<String> {
    let (next, threads) = (AtomicU64::new(0), thread::available_parallelism()?.get());
    let count = if matches!(kind, Sweep::Ecs) { 1000 } else { 10_000 };
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let judge = |seed| judge_seed(seed, kind).map_err(|cause| format!("{seed} ({cause})"));
        seeds.take_while(|&seed| seed < count).map(judge).collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("panics are caught")).collect()
    });
    let failed: Vec<_> = outcomes.iter().filter_map(|o| o.as_ref().err().cloned()).collect();
    ensure!(failed.is_empty(), "run `cargo xtask seed` on these: {}", failed.join(", "));
    type Count = fn(&Report) -> u64;
    let counts: [(&str, Count); 10] = [
        ("checkpoints", |report| report.checkpoints_verified),
        ("rollbacks", |report| report.rollbacks),
        ("commands", |report| report.commands_issued),
        ("effects", |report| report.effects_settled),
        ("orders", |report| report.orders_acknowledged),
        ("reports", |report| report.reports_arrived),
        ("draws", |report| report.draws),
        ("hand-overs", |report| report.hand_overs),
        ("takeovers", |report| report.takeovers),
        ("restarts that lost state", |report| report.revivals),
    ];
    let totals = counts.iter().filter_map(|(name, count)| {
        let total: u64 = outcomes.iter().flatten().map(count).sum();
        (total > 0).then(|| format!("{} {name}", with_commas(total)))
    });
    Ok(format!("no failure in {}", totals.collect::<Vec<_>>().join(", ")))
}
