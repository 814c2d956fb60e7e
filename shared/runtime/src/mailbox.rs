//! Actors' mailboxes, and the backpressure that bounds them.
//!
//! Ractor's mailboxes are unbounded, so all messages queued for one supervisor's actors count
//! against a shared limit. Actors never wait when they send to each other, so they cannot deadlock.
//! Only the tasks that read from the network wait while the limit is reached.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicUsize, Ordering},
};

use hushnet_base::InputSender;
use ractor::ActorRef;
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

/// Counts one message against the limit until the message is handled or dropped.
pub(crate) struct Permit(Arc<Backpressure>);

impl Drop for Permit {
    fn drop(&mut self) {
        if self.0.queued.fetch_sub(1, Ordering::SeqCst) == self.0.limit {
            self.0.below_limit.notify_waiters();
        }
    }
}

pub(crate) enum ActorMessage<M> {
    /// An input for the state machine.
    Input(M, Permit),
    /// The actor's timer has fired.
    Timer,
}

/// A handle for sending inputs to an actor. It is created before the actor, so that actors can hold
/// each other's mailboxes.
pub struct Mailbox<M> {
    pub(crate) actor: Arc<OnceLock<ActorRef<ActorMessage<M>>>>,
    backpressure: Arc<Backpressure>,
}

impl<M> Clone for Mailbox<M> {
    fn clone(&self) -> Self {
        Self { actor: self.actor.clone(), backpressure: self.backpressure.clone() }
    }
}

impl<M: Send + 'static> Mailbox<M> {
    pub(crate) fn new(backpressure: Arc<Backpressure>) -> Self {
        Self { actor: Arc::default(), backpressure }
    }

    /// Sends an input without waiting, even above the limit. The input is dropped if the actor has
    /// stopped or has not been spawned yet.
    pub fn post(&self, input: M) {
        self.backpressure.queued.fetch_add(1, Ordering::SeqCst);
        let message = ActorMessage::Input(input, Permit(self.backpressure.clone()));
        drop(self.actor.get().map(|actor| actor.cast(message)));
    }

    /// Returns a closure that sends to this mailbox without waiting.
    pub fn address(&self) -> InputSender<M> {
        let mailbox = self.clone();
        Box::new(move |input| mailbox.post(input))
    }

    /// Waits until the supervisor's queued messages are below the limit.
    pub async fn ready(&self) {
        let Backpressure { queued, limit, below_limit } = &*self.backpressure;
        loop {
            let notified = below_limit.notified();
            if queued.load(Ordering::SeqCst) < *limit {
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
