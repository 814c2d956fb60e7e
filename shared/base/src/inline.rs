//! Runs parts on the caller's thread, for the page and the simulator. A [`InlineActor`] is there what an
//! actor is on a native node.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{InputSender, Moment, StateMachine};

/// Mail that waits for its turn.
pub struct InputQueue<M>(Arc<Mutex<VecDeque<M>>>);

impl<M> Default for InputQueue<M> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<M: Send + 'static> InputQueue<M> {
    fn lock(&self) -> MutexGuard<'_, VecDeque<M>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds mail at the back.
    pub fn post(&self, mail: M) {
        self.lock().push_back(mail);
    }

    /// Takes the oldest mail.
    pub fn pop(&self) -> Option<M> {
        self.lock().pop_front()
    }

    /// An address that posts here.
    pub fn address(&self) -> InputSender<M> {
        let queue = Self(self.0.clone());
        Box::new(move |mail| queue.post(mail))
    }
}

/// A part with its mail.
pub struct InlineActor<P: StateMachine> {
    /// The part.
    pub part: P,
    /// Its mail.
    pub inbox: InputQueue<P::In>,
    woken_at: Option<Moment>,
}

/// What one turn of a cell came to.
pub enum Turn<Out> {
    /// It has nothing to do.
    Idle,
    /// It has handled mail or a timeout.
    Worked,
    /// It has sent this.
    Sent(Out),
}

impl<Out> Turn<Out> {
    /// Converts the output, if there is one.
    pub fn map<T>(self, convert: impl FnOnce(Out) -> T) -> Turn<T> {
        match self {
            Self::Idle => Turn::Idle,
            Self::Worked => Turn::Worked,
            Self::Sent(output) => Turn::Sent(convert(output)),
        }
    }

    /// Passes on any mail, and returns whether the cell did anything.
    pub fn deliver(self, route: impl FnOnce(Out)) -> bool {
        match self {
            Self::Idle => return false,
            Self::Worked => {}
            Self::Sent(mail) => route(mail),
        }
        true
    }
}

impl<P: StateMachine> InlineActor<P> {
    /// A part with no mail yet.
    pub fn new(part: P) -> Self {
        Self { part, inbox: InputQueue::default(), woken_at: None }
    }

    /// Does one thing. Other cells may run between any two, as actors on other threads do.
    pub fn turn(&mut self, now: Moment) -> Turn<P::Out> {
        if let Some(out) = self.part.poll_output() {
            return Turn::Sent(out);
        }
        if let Some(mail) = self.inbox.pop() {
            self.part.handle(now, mail);
        } else if self.woken_at != Some(now) && self.part.poll_timeout().is_some_and(|at| at <= now)
        {
            self.woken_at = Some(now);
            self.part.handle_timeout(now);
        } else {
            return Turn::Idle;
        }
        Turn::Worked
    }
}

/// Gives `count` cells turns, in an order drawn from `order`, until all are idle. Returns whether
/// any did anything.
pub fn settle(count: u64, mut order: u64, mut turn: impl FnMut(u64) -> bool) -> bool {
    let (mut idle, mut next, mut worked) = (0, order % count, false);
    while idle < count {
        if turn(next) {
            // One step of Knuth's linear congruential generator.
            order = order.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (idle, next, worked) = (0, (order >> 33) % count, true);
        } else {
            (idle, next) = (idle + 1, (next + 1) % count);
        }
    }
    worked
}
