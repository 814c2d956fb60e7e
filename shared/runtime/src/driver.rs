//! A part, its timer, and the actor that feeds it.

use std::{
    marker::PhantomData,
    sync::Arc,
    time::{Duration, Instant},
};

use hushnet_base::{Moment, StateMachine};
use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::Notify;

use crate::{mailbox::ActorMessage, timer::Timer};

/// A part that stays due cannot spin faster than this.
const SHORTEST_TIMER: Duration = Duration::from_micros(100);

/// A running part. Its actor calls it with mail, and a game loop may call it directly.
pub struct Driver<P: StateMachine> {
    state: Mutex<State<P>>,
    route: Box<dyn Fn(P::Out) + Send + Sync>,
    origin: Instant,
    changed: Notify,
}

struct State<P: StateMachine> {
    part: P,
    /// Set once the whole crew is there to take its mail.
    alarm: Option<Timer>,
    /// The deadline that the alarm is set for.
    timer: Option<Moment>,
}

impl<P: StateMachine> Driver<P> {
    pub(crate) fn new(part: P, origin: Instant, route: Box<dyn Fn(P::Out) + Send + Sync>) -> Self {
        let state = Mutex::new(State { part, alarm: None, timer: None });
        Self { state, route, origin, changed: Notify::new() }
    }

    pub(crate) fn start(&self, actor: ActorRef<ActorMessage<P::In>>) {
        self.turn(|state, _| state.alarm = Some(Timer::new(actor)));
    }

    /// Calls the part, sends the mail that comes of it, and sets its timer.
    pub fn with<T>(&self, call: impl FnOnce(&mut P, Moment) -> T) -> T {
        self.turn(|state, now| call(&mut state.part, now))
    }

    /// Reads the part.
    pub fn read<T>(&self, read: impl FnOnce(&P) -> T) -> T {
        read(&self.state.lock().part)
    }

    /// Waits until `read` finds something in the part.
    pub async fn until<T>(&self, read: impl Fn(&P) -> Option<T>) -> T {
        loop {
            let change = self.changed.notified();
            if let Some(found) = self.read(&read) {
                return found;
            }
            change.await;
        }
    }

    fn take(&self, envelope: ActorMessage<P::In>) {
        self.turn(|state, now| match envelope {
            ActorMessage::Mail(mail, _stamp) => state.part.handle(now, mail),
            ActorMessage::Timer => {
                state.timer = None;
                if state.part.poll_timeout().is_some_and(|due| due <= now) {
                    state.part.handle_timeout(now);
                }
            }
        });
    }

    fn turn<T>(&self, call: impl FnOnce(&mut State<P>, Moment) -> T) -> T {
        let mut state = self.state.lock();
        // Read under the lock, so that the part never sees time go back.
        let now = self.origin.elapsed();
        let result = call(&mut state, now);
        while let Some(out) = state.part.poll_output() {
            (self.route)(out);
        }
        if let Some(due) = state.part.poll_timeout()
            && state.timer != Some(due)
            && let Some(alarm) = &mut state.alarm
        {
            alarm.set(self.origin + due.max(now + SHORTEST_TIMER));
            state.timer = Some(due);
        }
        drop(state);
        self.changed.notify_waiters();
        result
    }
}

pub(crate) struct Worker<P> {
    /// Whether the part runs game code, which may take long or hang. It then takes each piece of mail
    /// on a thread of the blocking pool, so that it holds up no socket and no other actor.
    pub runs_game: bool,
    pub part: PhantomData<fn() -> P>,
}

impl<P: StateMachine> Actor for Worker<P> {
    type Msg = ActorMessage<P::In>;
    type State = Arc<Driver<P>>;
    type Arguments = Arc<Driver<P>>;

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
        envelope: Self::Msg,
        driver: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if self.runs_game {
            let driver = driver.clone();
            tokio::task::spawn_blocking(move || driver.take(envelope)).await?;
        } else {
            driver.take(envelope);
        }
        Ok(())
    }
}
