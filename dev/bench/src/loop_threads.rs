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

/// The timeout of [`until`].
const TIMEOUT: Duration = Duration::from_secs(60);

/// Counters that all loops share.
#[derive(Default)]
pub(crate) struct Counts {
    /// How many loops have started to play.
    pub playing: AtomicU64,
    pub resimulated_ticks: AtomicU64,
}

/// A set of game loops. Dropping it stops them.
#[derive(Default)]
pub(crate) struct LoopThreads {
    pub counts: Arc<Counts>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Result<()>>>,
}

/// Paces one loop.
pub(crate) struct Frames {
    due: Instant,
    stop: Arc<AtomicBool>,
}

impl Frames {
    /// Waits for the next frame. Returns `false` once the loop should stop.
    pub fn wait(&mut self) -> bool {
        self.due += PERIOD;
        thread::sleep(self.due.saturating_duration_since(Instant::now()));
        !self.stop.load(Relaxed)
    }
}

impl LoopThreads {
    /// Starts these loops, with their frames spread evenly over one tick.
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

    /// Waits until all loops are playing. Fails if one ends before that.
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

    /// Stops the loops, and fails if any of them has failed.
    pub fn finish(self) -> Result<()> {
        self.stop.store(true, Relaxed);
        self.join()
    }

    /// Waits until the loops have ended, and fails if any of them has failed.
    pub fn join(mut self) -> Result<()> {
        let mut threads = self.threads.drain(..);
        threads.try_for_each(|thread| thread.join().map_err(|_| anyhow!("a loop has panicked"))?)
    }
}

impl Drop for LoopThreads {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

pub(crate) fn until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    let since = Instant::now();
    while !condition() {
        ensure!(since.elapsed() < TIMEOUT, "timed out after {TIMEOUT:?} waiting until {what}");
        thread::sleep(PERIOD);
    }
    Ok(())
}

/// Waits for a fifth of `time` as a warm-up, and then returns how fast each counter rises per
/// second over `time`.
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
