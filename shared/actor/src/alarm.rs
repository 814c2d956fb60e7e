//! An actor's timer. It needs no task: when it fires, it writes to the actor.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::Instant,
};

use ractor::ActorRef;
use tokio::time::{Sleep, sleep_until};

use crate::{mailbox::Envelope, runtime};

struct Bell<M>(ActorRef<Envelope<M>>);

impl<M: Send + 'static> Wake for Bell<M> {
    fn wake(self: Arc<Self>) {
        drop(self.0.cast(Envelope::Timer));
    }
}

pub(crate) struct Alarm {
    sleep: Pin<Box<Sleep>>,
    bell: Waker,
}

impl Alarm {
    pub fn new<M: Send + 'static>(actor: ActorRef<Envelope<M>>) -> Self {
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
