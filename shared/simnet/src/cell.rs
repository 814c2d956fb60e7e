//! A part with its mailbox: what an actor is on a real node.

use std::collections::VecDeque;

use hushnet_sync::{Moment, Part};

pub(crate) struct Cell<P: Part> {
    pub part: P,
    inbox: VecDeque<P::In>,
    woken_at: Option<Moment>,
}

/// What one turn of a cell came to.
pub(crate) enum Turn<Out> {
    Idle,
    Worked,
    Sent(Out),
}

impl<Out> Turn<Out> {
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

impl<P: Part> Cell<P> {
    pub fn new(part: P) -> Self {
        Self { part, inbox: VecDeque::new(), woken_at: None }
    }

    pub fn post(&mut self, mail: P::In) {
        self.inbox.push_back(mail);
    }

    /// Does one thing. Other cells may run between any two, as actors on other threads do.
    pub fn turn(&mut self, now: Moment) -> Turn<P::Out> {
        if let Some(out) = self.part.poll_output() {
            return Turn::Sent(out);
        }
        if let Some(mail) = self.inbox.pop_front() {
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

/// Gives `count` cells turns, in an order drawn from `order`, until all are idle.
pub(crate) fn settle(count: u64, mut order: u64, mut turn: impl FnMut(u64) -> bool) {
    let mut idle = 0;
    let mut next = order % count;
    while idle < count {
        if turn(next) {
            // One step of Knuth's linear congruential generator.
            order = order.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (idle, next) = (0, (order >> 33) % count);
        } else {
            (idle, next) = (idle + 1, (next + 1) % count);
        }
    }
}
