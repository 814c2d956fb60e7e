//! The connections that need the socket thread's attention, and the waker of that thread.

use std::sync::Arc;

use parking_lot::Mutex;

use super::connection::Connection;

pub(super) struct ReadyQueue {
    state: Mutex<State>,
    waker: mio::Waker,
}

#[derive(Default)]
struct State {
    connections: Vec<Arc<Connection>>,
    is_asleep: bool,
    is_hub_dropped: bool,
}

impl ReadyQueue {
    pub fn new(waker: mio::Waker) -> Self {
        Self { state: Mutex::default(), waker }
    }

    /// Applies `change`, and wakes the thread if it is asleep.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if std::mem::take(&mut state.is_asleep) {
            drop(state);
            drop(self.waker.wake());
        }
    }

    pub fn add(&self, connection: Arc<Connection>) {
        self.change(|state| state.connections.push(connection));
    }

    pub fn mark_hub_dropped(&self) {
        self.change(|state| state.is_hub_dropped = true);
    }

    /// Moves the queued connections to `into`, which must be empty. Returns whether the hub has
    /// been dropped.
    pub fn take(&self, into: &mut Vec<Arc<Connection>>) -> bool {
        let mut state = self.state.lock();
        state.is_asleep = false;
        std::mem::swap(&mut state.connections, into);
        state.is_hub_dropped
    }

    pub fn has_any(&self) -> bool {
        !self.state.lock().connections.is_empty()
    }

    /// Marks the thread as asleep and returns `true`, unless something has changed since the call
    /// of [`take`](Self::take) that returned `is_hub_dropped`. The next change wakes the thread.
    pub fn try_sleep(&self, is_hub_dropped: bool) -> bool {
        let mut state = self.state.lock();
        state.is_asleep = state.connections.is_empty() && state.is_hub_dropped == is_hub_dropped;
        state.is_asleep
    }
}
