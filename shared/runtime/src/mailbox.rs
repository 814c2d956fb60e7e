//! Actors' mailboxes, and the backpressure that bounds them.
//!
//! Ractor's mailboxes are unbounded, so all messages queued for one supervisor's actors count
//! against a shared limit. Actors never wait when they send to each other, so they cannot deadlock.
//! Only the tasks that read from the network wait while the limit is reached.

use std::{
    any::Any,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use hushnet_base::InputSender;
use ractor::{ActorRef, ActorStatus};
use tokio::sync::Notify;

/// Counts the messages queued for all actors of one supervisor.
pub(crate) struct Backpressure {
    queued: AtomicUsize,
    limit: usize,
    /// Notified when the count drops below the limit.
    below_limit: Notify,
}

impl Backpressure {
    pub fn new(limit: usize) -> Self {
        Self { queued: AtomicUsize::new(0), limit, below_limit: Notify::new() }
    }
}

/// Counts the messages queued for one actor.
struct Queued {
    count: AtomicUsize,
    backpressure: Arc<Backpressure>,
}

/// Counts one message until the message is handled or dropped.
pub(crate) struct Permit(Arc<Queued>);

impl Drop for Permit {
    fn drop(&mut self) {
        let Backpressure { queued, limit, below_limit } = &*self.0.backpressure;
        self.0.count.fetch_sub(1, Ordering::SeqCst);
        if queued.fetch_sub(1, Ordering::SeqCst) == *limit {
            below_limit.notify_waiters();
        }
    }
}

pub(crate) enum ActorMessage<M> {
    /// An input for the state machine.
    Input(M, Permit),
    /// The actor's timer has fired.
    Timer,
    /// The state machine has panicked on another thread, so the actor must fail.
    Panicked(Box<dyn Any + Send>, Permit),
}

/// Tries to handle an input on the caller's thread, and returns it if the machine is busy.
pub(crate) type DirectCall<M> = Box<dyn Fn(M) -> std::thread::Result<Option<M>> + Send + Sync>;

type Spawned<M> = (ActorRef<ActorMessage<M>>, DirectCall<M>);

/// A handle for sending inputs to an actor. It is created before the actor, so that actors can hold
/// each other's mailboxes.
pub struct Mailbox<M> {
    pub(crate) actor: Arc<OnceLock<Spawned<M>>>,
    queued: Arc<Queued>,
}

impl<M> Clone for Mailbox<M> {
    fn clone(&self) -> Self {
        Self { actor: self.actor.clone(), queued: self.queued.clone() }
    }
}

impl<M: Send + 'static> Mailbox<M> {
    pub(crate) fn new(backpressure: Arc<Backpressure>) -> Self {
        let queued = Arc::new(Queued { count: AtomicUsize::new(0), backpressure });
        Self { actor: Arc::default(), queued }
    }

    fn cast(&self, message: impl FnOnce(Permit) -> ActorMessage<M>) {
        self.queued.count.fetch_add(1, Ordering::SeqCst);
        self.queued.backpressure.queued.fetch_add(1, Ordering::SeqCst);
        let message = message(Permit(self.queued.clone()));
        drop(self.actor.get().map(|(actor, _)| actor.cast(message)));
    }

    /// Sends an input without waiting, even above the limit. The input is dropped if the actor has
    /// stopped or has not been spawned yet.
    pub fn post(&self, input: M) {
        self.cast(|permit| ActorMessage::Input(input, permit));
    }

    /// Like [`address`](Self::address), but if the actor has nothing to do, the sender's own thread
    /// handles the input. That saves waking a thread, which costs more than most inputs do. The
    /// machine must run no game, and the sender must hold no lock that the machine's outputs need.
    pub fn direct_address(&self) -> InputSender<M> {
        let mailbox = self.clone();
        Box::new(move |input| {
            let idle = mailbox.actor.get().filter(|(actor, _)| {
                mailbox.queued.count.load(Ordering::SeqCst) == 0
                    && actor.get_status() == ActorStatus::Running
            });
            let Some((_, handle)) = idle else { return mailbox.post(input) };
            match handle(input) {
                Ok(None) => {}
                Ok(Some(input)) => mailbox.post(input),
                Err(panic) => mailbox.cast(|permit| ActorMessage::Panicked(panic, permit)),
            }
        })
    }

    /// Returns a closure that sends to this mailbox without waiting.
    pub fn address(&self) -> InputSender<M> {
        let mailbox = self.clone();
        Box::new(move |input| mailbox.post(input))
    }

    /// Whether the supervisor's queued messages are below the limit.
    pub fn has_room(&self) -> bool {
        let Backpressure { queued, limit, .. } = &*self.queued.backpressure;
        queued.load(Ordering::SeqCst) < *limit
    }

    /// Waits until they are.
    pub async fn ready(&self) {
        loop {
            let notified = self.queued.backpressure.below_limit.notified();
            if self.has_room() {
                return;
            }
            notified.await;
        }
    }

    /// Waits until the queued messages are below the limit, and then sends an input. Use this for
    /// input from the network.
    pub async fn deliver(&self, input: M) {
        self.ready().await;
        self.post(input);
    }
}
