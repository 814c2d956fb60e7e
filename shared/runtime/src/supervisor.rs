//! A supervisor and its actors. They share one state, so if one fails they all stop.

use std::{
    marker::PhantomData,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use hushnet_base::{Moment, StateMachine};
use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio_util::sync::CancellationToken;

use crate::{Driver, Mailbox, driver::Worker, mailbox::Pressure};

/// How long a supervisor that stops waits for an actor. One whose game hangs never stops.
const STOPPING: Duration = Duration::from_secs(1);

/// The actors of one peer or area. Dropping it stops them.
pub struct Supervisor {
    supervisor: ActorRef<()>,
    fate: Arc<Fate>,
    pressure: Arc<Pressure>,
    origin: Instant,
    unstarted: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

#[derive(Default)]
struct Fate {
    stopped: CancellationToken,
    failure: OnceLock<String>,
}

impl Supervisor {
    /// A supervisor with no actors yet. The network waits while `limit` pieces of mail do.
    pub async fn new(limit: usize) -> Self {
        let fate = Arc::<Fate>::default();
        let spawned = Actor::spawn(None, SupervisorActor, fate.clone()).await;
        Self {
            supervisor: spawned.expect("a supervisor's start cannot fail").0,
            fate,
            pressure: Arc::new(Pressure::new(limit)),
            origin: Instant::now(),
            unstarted: Mutex::default(),
        }
    }

    /// The same supervisor on the clock of another. Call it before any actor is hired.
    pub fn on_clock_of(mut self, other: &Self) -> Self {
        self.origin = other.origin;
        self
    }

    /// The clock that the crew's parts are given.
    pub fn now(&self) -> Moment {
        self.origin.elapsed()
    }

    /// A mailbox for an actor that is yet to be hired.
    pub fn mailbox<M: Send + 'static>(&self) -> Mailbox<M> {
        Mailbox::new(self.pressure.clone())
    }

    /// Spawns an actor for a part. `route` takes its mail away, and must not wait.
    pub async fn spawn<P: StateMachine>(
        &self,
        mailbox: &Mailbox<P::In>,
        part: P,
        route: impl Fn(P::Out) + Send + Sync + 'static,
    ) -> Arc<Driver<P>> {
        self.spawn_actor(mailbox, Driver::new(part, self.origin, Box::new(route)), false).await
    }

    /// The same for a part that runs game code. It gets a thread to itself for each piece of mail.
    pub async fn spawn_for_game<P: StateMachine>(
        &self,
        mailbox: &Mailbox<P::In>,
        part: P,
        route: impl Fn(P::Out) + Send + Sync + 'static,
    ) -> Arc<Driver<P>> {
        self.spawn_actor(mailbox, Driver::new(part, self.origin, Box::new(route)), true).await
    }

    async fn spawn_actor<P: StateMachine>(
        &self,
        mailbox: &Mailbox<P::In>,
        driver: Driver<P>,
        runs_game: bool,
    ) -> Arc<Driver<P>> {
        let (driver, supervisor) = (Arc::new(driver), self.supervisor.get_cell());
        let worker = Worker { runs_game, part: PhantomData };
        let spawned = Actor::spawn_linked(None, worker, driver.clone(), supervisor).await;
        let (actor, _) = spawned.expect("a worker's start cannot fail");
        mailbox.actor.get_or_init(|| actor.clone());
        let started = driver.clone();
        self.unstarted.lock().push(Box::new(move || started.start(actor)));
        driver
    }

    /// Starts the timers of all who were hired.
    pub fn start(&self) {
        std::mem::take(&mut *self.unstarted.lock()).into_iter().for_each(|start| start());
    }

    /// Stops all actors.
    pub fn stop(&self) {
        self.supervisor.stop(None);
    }

    /// Is cancelled when the actors have stopped.
    pub fn stopped(&self) -> &CancellationToken {
        &self.fate.stopped
    }

    /// What an actor panicked with, if one has.
    pub fn failure(&self) -> Option<&str> {
        self.fate.failure.get().map(String::as_str)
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
    type State = Arc<Fate>;
    type Arguments = Arc<Fate>;

    async fn pre_start(
        &self,
        _: ActorRef<()>,
        fate: Arc<Fate>,
    ) -> Result<Arc<Fate>, ActorProcessingErr> {
        Ok(fate)
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<()>,
        event: SupervisionEvent,
        fate: &mut Arc<Fate>,
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(_, cause) = event {
            fate.failure.get_or_init(|| cause.to_string());
            myself.stop(None);
        }
        Ok(())
    }

    async fn post_stop(
        &self,
        myself: ActorRef<()>,
        fate: &mut Arc<Fate>,
    ) -> Result<(), ActorProcessingErr> {
        myself.stop_children_and_wait(None, Some(STOPPING)).await;
        fate.stopped.cancel();
        Ok(())
    }
}
