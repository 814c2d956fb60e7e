//! Runs state machines on the caller's thread, for the browser and the simulator. An
//! [`InlineActor`] takes the place of the actor that drives a state machine in a native process.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{InputSender, Moment, StateMachine};

/// The inputs that a state machine has not handled yet, oldest first.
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

    /// Appends an input to the queue.
    pub fn post(&self, input: M) {
        self.lock().push_back(input);
    }

    /// Removes the oldest input.
    pub fn pop(&self) -> Option<M> {
        self.lock().pop_front()
    }

    /// Returns a sender that appends to this queue.
    pub fn address(&self) -> InputSender<M> {
        let queue = Self(self.0.clone());
        Box::new(move |input| queue.post(input))
    }
}

/// A state machine and its queued inputs.
pub struct InlineActor<S: StateMachine> {
    /// The state machine.
    pub machine: S,
    /// The inputs that the machine has not handled yet.
    pub inbox: InputQueue<S::In>,
    /// When a timeout was last handled. Only one is handled per instant, so that a deadline that
    /// stays in the past cannot cause an endless loop.
    timed_out_at: Option<Moment>,
}

/// The result of one [`InlineActor::turn`].
pub enum Turn<Out> {
    /// The machine had nothing to do.
    Idle,
    /// The machine handled an input or a timeout.
    Worked,
    /// The machine produced this output.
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

    /// Passes the output, if there is one, to `route`. Returns whether the machine did anything.
    pub fn deliver(self, route: impl FnOnce(Out)) -> bool {
        match self {
            Self::Idle => return false,
            Self::Worked => {}
            Self::Sent(output) => route(output),
        }
        true
    }
}

impl<S: StateMachine> InlineActor<S> {
    /// Wraps a state machine, with an empty inbox.
    pub fn new(machine: S) -> Self {
        Self { machine, inbox: InputQueue::default(), timed_out_at: None }
    }

    /// Takes one output, or else handles one input, or else handles a timeout that is due. The
    /// caller may run other actors between two turns, which imitates actors on separate threads.
    pub fn turn(&mut self, now: Moment) -> Turn<S::Out> {
        if let Some(out) = self.machine.poll_output() {
            return Turn::Sent(out);
        }
        if let Some(input) = self.inbox.pop() {
            self.machine.handle(now, input);
        } else if self.timed_out_at != Some(now)
            && self.machine.poll_timeout().is_some_and(|at| at <= now)
        {
            self.timed_out_at = Some(now);
            self.machine.handle_timeout(now);
        } else {
            return Turn::Idle;
        }
        Turn::Worked
    }
}

/// Calls `turn` with the indices of `count` actors until all of them are idle. `order` seeds the
/// pseudo-random order of the calls. Returns whether any actor did anything.
pub fn run_until_idle(count: u64, mut order: u64, mut turn: impl FnMut(u64) -> bool) -> bool {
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
