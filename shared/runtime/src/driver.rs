//! Drives one state machine: passes it inputs and timeouts, and routes its outputs.

use std::{
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_base::{Moment, StateMachine};
use parking_lot::{Mutex, MutexGuard};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::Notify;

use crate::{game_threads, mailbox::ActorMessage, timer::Timer};

/// The minimum timer delay. It keeps a state machine whose deadline stays in the past from
/// spinning.
const MIN_TIMER_DELAY: Duration = Duration::from_micros(100);

/// A running state machine behind a lock. Its actor passes it inputs and timeouts, and a game loop
/// may also call it directly.
pub struct Driver<M: StateMachine> {
    state: Mutex<State<M>>,
    /// Receives each output. Called with the lock held.
    route: Box<dyn Fn(M::Out) + Send + Sync>,
    /// The instant from which the state machine's [`Moment`]s are measured.
    origin: Instant,
    /// Wakes the callers of [`until`](Self::until) after each step.
    changed: Notify,
}

struct State<M: StateMachine> {
    machine: M,
    /// `None` until the supervisor has started, so that no timeout produces output for an actor
    /// that has not been spawned yet.
    timer: Option<Timer>,
    /// The deadline that `timer` is set for.
    deadline: Option<Moment>,
}

impl<M: StateMachine> Driver<M> {
    pub(crate) fn new(
        machine: M,
        origin: Instant,
        route: Box<dyn Fn(M::Out) + Send + Sync>,
    ) -> Self {
        let state = Mutex::new(State { machine, timer: None, deadline: None });
        Self { state, route, origin, changed: Notify::new() }
    }

    pub(crate) fn start(&self, actor: ActorRef<ActorMessage<M::In>>) {
        self.step(|state, _| state.timer = Some(Timer::new(actor)));
    }

    /// Calls the state machine with the current time, then routes its outputs and updates its
    /// timer.
    pub fn with<T>(&self, call: impl FnOnce(&mut M, Moment) -> T) -> T {
        self.step(|state, now| call(&mut state.machine, now))
    }

    /// Calls `read` with the state machine locked.
    pub fn read<T>(&self, read: impl FnOnce(&M) -> T) -> T {
        read(&self.state.lock().machine)
    }

    /// Waits until `read` returns `Some`. It is tried again after each step of the state machine.
    pub async fn until<T>(&self, read: impl Fn(&M) -> Option<T>) -> T {
        loop {
            let change = self.changed.notified();
            if let Some(found) = self.read(&read) {
                return found;
            }
            change.await;
        }
    }

    /// Handles an input on this thread. Returns it if the machine is in use or has not started.
    pub(crate) fn try_handle(&self, input: M::In) -> std::thread::Result<Option<M::In>> {
        let Some(state) = self.state.try_lock().filter(|state| state.timer.is_some()) else {
            return Ok(Some(input));
        };
        let step = || self.step_locked(state, |state, now| state.machine.handle(now, input));
        catch_unwind(AssertUnwindSafe(step)).map(|()| None)
    }

    fn handle_message(&self, message: ActorMessage<M::In>) {
        self.step(|state, now| match message {
            ActorMessage::Input(input, _permit) => state.machine.handle(now, input),
            ActorMessage::Panicked(panic, _permit) => resume_unwind(panic),
            ActorMessage::Timer => {
                state.deadline = None;
                if state.machine.poll_timeout().is_some_and(|due| due <= now) {
                    state.machine.handle_timeout(now);
                }
            }
        });
    }

    fn step<T>(&self, call: impl FnOnce(&mut State<M>, Moment) -> T) -> T {
        self.step_locked(self.state.lock(), call)
    }

    /// Runs `call` under the lock, then routes all outputs and sets the timer for the next
    /// deadline.
    fn step_locked<T>(
        &self,
        mut state: MutexGuard<'_, State<M>>,
        call: impl FnOnce(&mut State<M>, Moment) -> T,
    ) -> T {
        // Read the clock under the lock, so that the state machine never sees time go backwards.
        let now = self.origin.elapsed();
        let result = call(&mut state, now);
        while let Some(output) = state.machine.poll_output() {
            (self.route)(output);
        }
        if let Some(due) = state.machine.poll_timeout()
            && state.deadline != Some(due)
            && let Some(timer) = &mut state.timer
        {
            timer.set(self.origin + due.max(now + MIN_TIMER_DELAY));
            state.deadline = Some(due);
        }
        drop(state);
        self.changed.notify_waiters();
        result
    }
}

/// The ractor actor that passes the messages in its mailbox to a [`Driver`].
pub(crate) struct DriverActor<M> {
    /// Whether the state machine runs game code, which may be slow or hang. If so, each message is
    /// handled by [`game_threads`], so that it delays no socket and no other actor.
    pub runs_game: bool,
    pub machine: PhantomData<fn() -> M>,
}

impl<M: StateMachine> Actor for DriverActor<M> {
    type Msg = ActorMessage<M::In>;
    type State = Arc<Driver<M>>;
    type Arguments = Arc<Driver<M>>;

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        driver: Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(driver)
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: Self::Msg,
        driver: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if self.runs_game {
            let driver = driver.clone();
            game_threads::run(move || driver.handle_message(message)).await;
        } else {
            driver.handle_message(message);
        }
        Ok(())
    }
}
