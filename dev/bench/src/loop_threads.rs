//! Game loops at 60 frames a second, each on a thread of its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};

use crate::recorded_inputs::PERIOD;

/// How long anything may take to get ready.
const PATIENCE: Duration = Duration::from_secs(60);

/// What the loops have counted.
#[derive(Default)]
pub(crate) struct Counts {
    /// Loops that have begun to play.
    pub playing: AtomicU64,
    pub resimulated_ticks: AtomicU64,
}

/// Dropping it ends the loops.
#[derive(Default)]
pub(crate) struct LoopThreads {
    pub counts: Arc<Counts>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Result<()>>>,
}

/// A loop's clock.
pub(crate) struct Frames {
    due: Instant,
    stop: Arc<AtomicBool>,
}

impl Frames {
    /// Waits for the next frame, and returns whether there is one.
    pub fn wait(&mut self) -> bool {
        self.due += PERIOD;
        thread::sleep(self.due.saturating_duration_since(Instant::now()));
        !self.stop.load(Relaxed)
    }
}

impl LoopThreads {
    /// Starts so many loops, whose frames are spread evenly over a tick.
    pub fn add<F>(&mut self, loops: impl ExactSizeIterator<Item = F>)
    where
        F: FnOnce(Frames, &Counts) -> Result<()> + Send + 'static,
    {
        let (start, spacing) = (Instant::now(), PERIOD / loops.len().max(1) as u32);
        for (place, run) in (0..).zip(loops) {
            let frames = Frames { due: start + spacing * place, stop: self.stop.clone() };
            let counts = self.counts.clone();
            self.threads.push(thread::spawn(move || run(frames, &counts)));
        }
    }

    /// Waits until all play, or one has failed.
    pub fn ready(self) -> Result<Self> {
        let has_ended = || self.threads.iter().any(JoinHandle::is_finished);
        until("all play", || {
            has_ended() || self.counts.playing.load(Relaxed) == self.threads.len() as u64
        })?;
        if has_ended() {
            Err(self.finish().err().unwrap_or(anyhow!("a loop has ended")))
        } else {
            Ok(self)
        }
    }

    /// Ends the loops, and fails if one has.
    pub fn finish(mut self) -> Result<()> {
        self.stop.store(true, Relaxed);
        let mut threads = self.threads.drain(..);
        threads.try_for_each(|thread| thread.join().map_err(|_| anyhow!("a loop has panicked"))?)
    }
}

impl Drop for LoopThreads {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

pub(crate) fn until(what: &str, mut is_so: impl FnMut() -> bool) -> Result<()> {
    let since = Instant::now();
    while !is_so() {
        ensure!(since.elapsed() < PATIENCE, "it has taken over {PATIENCE:?} until {what}");
        thread::sleep(PERIOD);
    }
    Ok(())
}

/// Lets things settle for a fifth of a time, and then says how fast counters rise over that time.
pub(crate) fn rates<const N: usize>(
    time: Duration,
    read: impl Fn() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    thread::sleep(time / 5);
    let (since, before) = (Instant::now(), read()?);
    thread::sleep(time);
    let (after, seconds) = (read()?, since.elapsed().as_secs_f64());
    Ok(std::array::from_fn(|at| (after[at] - before[at]) / seconds))
}

/// The 99th percentile, in milliseconds.
pub(crate) fn p99(mut times: Vec<Duration>) -> Result<f64> {
    ensure!(!times.is_empty(), "nothing was timed");
    times.sort();
    Ok(times[times.len() * 99 / 100].as_secs_f64() * 1e3)
}
