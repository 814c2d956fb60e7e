//! An actor's timer. It needs no task: when it fires, it writes to the actor.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::Instant,
};

use ractor::ActorRef;
use tokio::time::{Sleep, sleep_until};

use crate::{mailbox::ActorMessage, runtime};

struct Bell<M>(ActorRef<ActorMessage<M>>);

impl<M: Send + 'static> Wake for Bell<M> {
    fn wake(self: Arc<Self>) {
        drop(self.0.cast(ActorMessage::Timer));
    }
}

pub(crate) struct Timer {
    sleep: Pin<Box<Sleep>>,
    bell: Waker,
}

impl Timer {
    pub fn new<M: Send + 'static>(actor: ActorRef<ActorMessage<M>>) -> Self {
        let _runtime = runtime().enter();
        let sleep = Box::pin(sleep_until(Instant::now().into()));
        Self { sleep, bell: Arc::new(Bell(actor)).into() }
    }

    /// Rings at this time instead. It may also ring early.
    pub fn set(&mut self, at: Instant) {
        self.sleep.as_mut().reset(at.into());
        if self.sleep.as_mut().poll(&mut Context::from_waker(&self.bell)).is_ready() {
            self.bell.wake_by_ref();
        }
    }
}
