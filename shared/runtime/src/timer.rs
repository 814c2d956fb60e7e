//! An actor's timer. It needs no task of its own, because its waker sends a message to the actor.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::Instant,
};

use ractor::ActorRef;
use tokio::time::{Sleep, sleep_until};

use crate::{mailbox::ActorMessage, runtime};

/// A waker that sends [`ActorMessage::Timer`] to an actor.
struct ActorWaker<M>(ActorRef<ActorMessage<M>>);

impl<M: Send + 'static> Wake for ActorWaker<M> {
    fn wake(self: Arc<Self>) {
        drop(self.0.cast(ActorMessage::Timer));
    }
}

pub(crate) struct Timer {
    sleep: Pin<Box<Sleep>>,
    waker: Waker,
}

impl Timer {
    pub fn new<M: Send + 'static>(actor: ActorRef<ActorMessage<M>>) -> Self {
        let _runtime = runtime().enter();
        let sleep = Box::pin(sleep_until(Instant::now().into()));
        Self { sleep, waker: Arc::new(ActorWaker(actor)).into() }
    }

    /// Sets the timer to fire at `at`, replacing any earlier setting. The timer may also fire
    /// early, so the receiver must check its deadline.
    pub fn set(&mut self, at: Instant) {
        self.sleep.as_mut().reset(at.into());
        if self.sleep.as_mut().poll(&mut Context::from_waker(&self.waker)).is_ready() {
            self.waker.wake_by_ref();
        }
    }
}
