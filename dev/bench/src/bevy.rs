//! Measures `bevy_hushnet` beside bevy_ggrs, on the same systems and inputs.
//!
//! One of the four players is a whole Bevy app with no renderer, in a process of its own, and its CPU
//! time is the figure. The other three only give it their inputs.

mod on_ggrs;
mod on_hushnet;
mod swarm;

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bevy::{MinimalPlugins, app::App, diagnostic::FrameCount};
use hushnet_process::Process;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{
    Report, Size,
    Target::RatioAtMost,
    loop_threads::{Counts, Frames, LoopThreads},
    recorded_inputs::{RATE, RecordedInputs, Stick},
};

const PLAYERS: usize = 4;
const BEVY_GGRS: &str = "bevy_ggrs";
/// The depth of the rollback that is timed by itself.
const DEPTH: usize = 6;

/// What the measured player's process is told.
#[derive(Serialize, Deserialize)]
struct Task {
    entities: usize,
    time: Duration,
    seat: Seat,
}

#[derive(Serialize, Deserialize)]
enum Seat {
    Hushnet(on_hushnet::Seat),
    Ggrs(on_ggrs::Seat),
    /// An app with no game.
    Empty,
}

/// What the measured player has found, per second of play, which is 60 ticks.
#[derive(Serialize, Deserialize)]
struct Outcome {
    cpu_ms: f64,
    /// The part of it on the app's own thread.
    app_cpu_ms: f64,
    resimulated_ticks: f64,
}

/// The time of a tick with no rollback, and of a rollback, in microseconds.
type Steps = [f64; 2];

/// Reads how many ticks an app has played, and how many it has run again.
type Progress = fn(&App) -> Result<[u64; 2]>;

fn inputs() -> Result<RecordedInputs> {
    RecordedInputs::record(PLAYERS, Stick::Noisy)
}

impl Task {
    fn start(&self) -> Result<Process> {
        let mut command = Command::new(std::env::current_exe()?);
        Process::of(
            command.args(["--bevy-player", &serde_json::to_string(self)?]).stdout(Stdio::piped()),
        )
    }
}

fn outcome_of(player: Process) -> Result<Outcome> {
    Ok(serde_json::from_value(player.json()?)?)
}

/// Is the measured player, and prints its [`Outcome`].
pub fn run_player(task: &str) -> Result<()> {
    let Task { entities, time, seat } = serde_json::from_str(task)?;
    let play = move |mut frames: Frames, _: &Counts| {
        let (mut app, progress): (App, Progress) = match seat {
            Seat::Hushnet(seat) => (on_hushnet::app(seat)?, on_hushnet::progress),
            Seat::Ggrs(seat) => (on_ggrs::app(seat, entities)?, on_ggrs::progress),
            Seat::Empty => (std::mem::take(App::new().add_plugins(MinimalPlugins)), |app| {
                Ok([app.world().resource::<FrameCount>().0.into(), 0])
            }),
        };
        let mut play_for = |time: Duration| {
            let (since, [first, _]) = (Instant::now(), progress(&app)?);
            while progress(&app)?[0] < first + time.as_secs() * u64::from(RATE) {
                ensure!(since.elapsed() < 20 * time, "the game does not advance");
                frames.wait();
                app.update();
            }
            let clocks = [ClockId::ProcessCPUTime, ClockId::ThreadCPUTime].map(clock_gettime);
            let [cpu, app_cpu] = clocks.map(|it| it.tv_sec as f64 * 1e3 + it.tv_nsec as f64 / 1e6);
            let [ticks, resimulated] = progress(&app)?;
            Ok([cpu, app_cpu, resimulated as f64, ticks as f64 / f64::from(RATE)])
        };
        let (before, after) = (play_for(time / 4)?, play_for(time)?);
        let [cpu_ms, app_cpu_ms, resimulated_ticks] =
            [0, 1, 2].map(|at| (after[at] - before[at]) / (after[3] - before[3]));
        println!("{}", serde_json::to_string(&Outcome { cpu_ms, app_cpu_ms, resimulated_ticks })?);
        Ok(())
    };
    let mut loops = LoopThreads::default();
    loops.add([play].into_iter());
    loops.join()
}

/// The median time of a step, in microseconds.
fn median(mut step: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let mut times = (0..100).map(|_| step()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e6)
}

fn timed(step: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let since = Instant::now();
    step().map(|()| since.elapsed())
}

pub(crate) fn measure(report: &mut Report, size: &Size) -> Result<()> {
    for entities in [1000, 30_000] {
        let (time, count) = (2 * size.time, hushnet_process::with_commas(entities as u64));
        let (ours, theirs) = (on_hushnet::play(entities, time)?, on_ggrs::play(entities, time)?);
        let ([tick, rollback], their_steps) =
            (on_hushnet::steps(entities)?, on_ggrs::steps(entities)?);
        let mut add = |measure: &str, unit, [ours, theirs]: [f64; 2], target| {
            report
                .add(format!("{measure}, {count} Bevy entities"), ours, unit)
                .against(BEVY_GGRS, theirs)
                .target = target;
        };
        add(
            "CPU per second of play",
            "ms",
            [ours.cpu_ms, theirs.cpu_ms],
            Some(RatioAtMost(1.0 / 3.0)),
        );
        add("CPU per second on the app's thread", "ms", [ours.app_cpu_ms, theirs.app_cpu_ms], None);
        add("Resimulated ticks", "/s", [ours.resimulated_ticks, theirs.resimulated_ticks], None);
        add("A tick with no rollback", "µs", [tick, their_steps[0]], None);
        add("A rollback of six ticks", "µs", [rollback, their_steps[1]], None);
    }
    let empty = outcome_of(Task { entities: 0, time: size.time, seat: Seat::Empty }.start()?)?;
    report.add("CPU per second of an empty Bevy app", empty.cpu_ms, "ms");
    let [early, late] = on_hushnet::heap_kibibytes(1000)?;
    let row = report.add("Heap after an hour of spawning Bevy entities", late, "KiB");
    row.against("five minutes", early).must(RatioAtMost(1.1));
    Ok(())
}
