//! Addresses of actors, and the bound on what waits for them.
//!
//! Ractor's mailboxes are unbounded. Here all mail of a crew counts against one limit. Actors
//! never wait for each other, so they cannot deadlock, but the network waits while the crew is
//! over its limit.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicUsize, Ordering},
};

use hushnet_base::InputSender;
use ractor::ActorRef;
use tokio::sync::Notify;

pub(crate) struct Pressure {
    waiting: AtomicUsize,
    limit: usize,
    relieved: Notify,
}

impl Pressure {
    pub fn new(limit: usize) -> Self {
        Self { waiting: AtomicUsize::new(0), limit, relieved: Notify::new() }
    }
}

/// Counts one piece of mail until it is handled or thrown away.
pub(crate) struct Stamp(Arc<Pressure>);

impl Drop for Stamp {
    fn drop(&mut self) {
        if self.0.waiting.fetch_sub(1, Ordering::SeqCst) == self.0.limit {
            self.0.relieved.notify_waiters();
        }
    }
}

pub(crate) enum ActorMessage<M> {
    Mail(M, Stamp),
    /// Its alarm has rung.
    Timer,
}

/// Where an actor's mail goes. It exists before the actor, so that actors can write to each other.
pub struct Mailbox<M> {
    pub(crate) actor: Arc<OnceLock<ActorRef<ActorMessage<M>>>>,
    pressure: Arc<Pressure>,
}

impl<M> Clone for Mailbox<M> {
    fn clone(&self) -> Self {
        Self { actor: self.actor.clone(), pressure: self.pressure.clone() }
    }
}

impl<M: Send + 'static> Mailbox<M> {
    pub(crate) fn new(pressure: Arc<Pressure>) -> Self {
        Self { actor: Arc::default(), pressure }
    }

    /// Sends mail at once. Mail for an actor that has stopped is dropped.
    pub fn post(&self, mail: M) {
        self.pressure.waiting.fetch_add(1, Ordering::SeqCst);
        let envelope = ActorMessage::Mail(mail, Stamp(self.pressure.clone()));
        drop(self.actor.get().map(|actor| actor.cast(envelope)));
    }

    /// An address that posts here.
    pub fn address(&self) -> InputSender<M> {
        let mailbox = self.clone();
        Box::new(move |mail| mailbox.post(mail))
    }

    /// Waits until the crew has room for mail from the network.
    pub async fn ready(&self) {
        let Pressure { waiting, limit, relieved } = &*self.pressure;
        loop {
            let relief = relieved.notified();
            if waiting.load(Ordering::SeqCst) < *limit {
                return;
            }
            relief.await;
        }
    }

    /// Sends mail from the network, once the crew has room for it.
    pub async fn deliver(&self, mail: M) {
        self.ready().await;
        self.post(mail);
    }
}
