//! Runs game code on the blocking pool, where it can be slow or hang without delaying anything else.
//!
//! Waking a thread costs more than a few ticks of a small game. So a job that comes while a thread
//! is getting through others waits for that thread, and gets its own only if it has to wait long.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, task::spawn_blocking, time::timeout};

/// How long a job waits for a thread that runs others.
const PATIENCE: Duration = Duration::from_millis(2);

type Job = Box<dyn FnOnce() + Send>;

struct Queue {
    /// The waiting jobs, by their order of arrival.
    jobs: BTreeMap<u64, Job>,
    last_number: u64,
    /// When a thread last took a job, unless one has found the queue empty since.
    taken_at: Option<Instant>,
}

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { jobs: BTreeMap::new(), last_number: 0, taken_at: None });

/// Runs `work` and waits for it. If it panics, so does the caller.
pub(crate) async fn run(work: impl FnOnce() + Send + 'static) {
    let (sender, mut done) = oneshot::channel();
    let job = Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work)))));
    let outcome = match enqueue(job) {
        None => done.await,
        Some(number) => match timeout(PATIENCE, &mut done).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let waiting = QUEUE.lock().jobs.remove(&number);
                waiting.into_iter().for_each(start_thread);
                done.await
            }
        },
    };
    if let Ok(Err(panic)) = outcome {
        resume_unwind(panic);
    }
}

/// Queues a job and returns its number, or else starts a thread for it.
fn enqueue(job: Job) -> Option<u64> {
    let (mut queue, now) = (QUEUE.lock(), Instant::now());
    if queue.taken_at.is_some_and(|at| now < at + PATIENCE) {
        let number = queue.last_number + 1;
        queue.last_number = number;
        queue.jobs.insert(number, job);
        return Some(number);
    }
    queue.taken_at = Some(now);
    drop(queue);
    start_thread(job);
    None
}

/// Runs a job, and then the waiting ones.
fn start_thread(first: Job) {
    let next = || {
        let mut queue = QUEUE.lock();
        let (_, job) = queue.jobs.pop_first().unzip();
        queue.taken_at = job.is_some().then(Instant::now);
        job
    };
    spawn_blocking(move || {
        [first].into_iter().chain(std::iter::from_fn(next)).for_each(|job| job())
    });
}
