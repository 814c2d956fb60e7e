//! Spawns and supervises a group of actors. Their states depend on each other, so if one actor
//! fails, all of them stop.

use std::{
    marker::PhantomData,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use hushnet_base::{Moment, StateMachine};
use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio_util::sync::CancellationToken;

use crate::{Driver, Mailbox, driver::DriverActor, mailbox::Backpressure};

/// How long a stopping supervisor waits for an actor. An actor whose game hangs would never stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Supervises the actors of one peer or area. Dropping the supervisor stops them.
pub struct Supervisor {
    supervisor: ActorRef<()>,
    exit: Arc<ExitStatus>,
    backpressure: Arc<Backpressure>,
    origin: Instant,
    /// For each spawned actor whose timer has not started yet, a closure that starts it.
    unstarted: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

/// Whether the actors have stopped, and the failure that stopped them, if any.
#[derive(Default)]
struct ExitStatus {
    stopped: CancellationToken,
    failure: OnceLock<String>,
}

impl Supervisor {
    /// Creates a supervisor with no actors. Input from the network waits while `limit` or more
    /// messages are queued.
    pub async fn new(limit: usize) -> Self {
        let exit = Arc::<ExitStatus>::default();
        let spawned = Actor::spawn(None, SupervisorActor, exit.clone()).await;
        Self {
            supervisor: spawned.expect("a supervisor's start cannot fail").0,
            exit,
            backpressure: Arc::new(Backpressure::new(limit)),
            origin: Instant::now(),
            unstarted: Mutex::default(),
        }
    }

    /// Makes this supervisor share the clock of another. Call this before spawning any actor.
    pub fn on_clock_of(mut self, other: &Self) -> Self {
        self.origin = other.origin;
        self
    }

    /// The current time on the clock that the state machines are given.
    pub fn now(&self) -> Moment {
        self.origin.elapsed()
    }

    /// Creates a mailbox for an actor that will be spawned later.
    pub fn mailbox<M: Send + 'static>(&self) -> Mailbox<M> {
        Mailbox::new(self.backpressure.clone())
    }

    /// Spawns an actor for a state machine. `route` is called with each output, and must not block.
    pub async fn spawn<S: StateMachine>(
        &self,
        mailbox: &Mailbox<S::In>,
        machine: S,
        route: impl Fn(S::Out) + Send + Sync + 'static,
    ) -> Arc<Driver<S>> {
        self.spawn_actor(mailbox, Driver::new(machine, self.origin, Box::new(route)), false).await
    }

    /// Like [`spawn`](Self::spawn), for a state machine that runs game code. Each of its messages
    /// is handled on a thread of the blocking pool.
    pub async fn spawn_for_game<S: StateMachine>(
        &self,
        mailbox: &Mailbox<S::In>,
        machine: S,
        route: impl Fn(S::Out) + Send + Sync + 'static,
    ) -> Arc<Driver<S>> {
        self.spawn_actor(mailbox, Driver::new(machine, self.origin, Box::new(route)), true).await
    }

    async fn spawn_actor<S: StateMachine>(
        &self,
        mailbox: &Mailbox<S::In>,
        driver: Driver<S>,
        runs_game: bool,
    ) -> Arc<Driver<S>> {
        let (driver, supervisor) = (Arc::new(driver), self.supervisor.get_cell());
        let driver_actor = DriverActor { runs_game, machine: PhantomData };
        let spawned = Actor::spawn_linked(None, driver_actor, driver.clone(), supervisor).await;
        let (actor, _) = spawned.expect("a worker's start cannot fail");
        let weak = Arc::downgrade(&driver);
        let direct_call = move |input| weak.upgrade().map_or(Ok(None), |it| it.try_handle(input));
        mailbox.actor.get_or_init(|| (actor.clone(), Box::new(direct_call)));
        let started = driver.clone();
        self.unstarted.lock().push(Box::new(move || started.start(actor)));
        driver
    }

    /// Starts the timers of all actors spawned so far.
    pub fn start(&self) {
        for start in std::mem::take(&mut *self.unstarted.lock()) {
            start();
        }
    }

    /// Stops all actors.
    pub fn stop(&self) {
        self.supervisor.stop(None);
    }

    /// A token that is cancelled once the actors have stopped.
    pub fn stopped(&self) -> &CancellationToken {
        &self.exit.stopped
    }

    /// The panic message of the first actor that failed, if any.
    pub fn failure(&self) -> Option<&str> {
        self.exit.failure.get().map(String::as_str)
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop();
    }
}

struct SupervisorActor;

impl Actor for SupervisorActor {
    type Msg = ();
    type State = Arc<ExitStatus>;
    type Arguments = Arc<ExitStatus>;

    async fn pre_start(
        &self,
        _: ActorRef<()>,
        exit: Arc<ExitStatus>,
    ) -> Result<Arc<ExitStatus>, ActorProcessingErr> {
        Ok(exit)
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<()>,
        event: SupervisionEvent,
        exit: &mut Arc<ExitStatus>,
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(_, cause) = event {
            exit.failure.get_or_init(|| cause.to_string());
            myself.stop(None);
        }
        Ok(())
    }

    async fn post_stop(
        &self,
        myself: ActorRef<()>,
        exit: &mut Arc<ExitStatus>,
    ) -> Result<(), ActorProcessingErr> {
        myself.stop_children_and_wait(None, Some(STOP_TIMEOUT)).await;
        exit.stopped.cancel();
        Ok(())
    }
}
