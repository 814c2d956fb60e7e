//! The connections that need the socket thread's attention, and the waker of that thread.

use std::sync::Arc;

use parking_lot::Mutex;

pub(super) struct ReadyQueue<C> {
    state: Mutex<State<C>>,
    waker: mio::Waker,
}

struct State<C> {
    connections: Vec<Arc<C>>,
    is_asleep: bool,
    is_hub_dropped: bool,
}

impl<C> ReadyQueue<C> {
    pub fn new(waker: mio::Waker) -> Self {
        let state = State { connections: Vec::new(), is_asleep: false, is_hub_dropped: false };
        Self { state: Mutex::new(state), waker }
    }

    /// Applies `change`, and wakes the thread if it is asleep.
    fn change(&self, change: impl FnOnce(&mut State<C>)) {
        let mut state = self.state.lock();
        change(&mut state);
        if std::mem::take(&mut state.is_asleep) {
            drop(state);
            drop(self.waker.wake());
        }
    }

    pub fn add(&self, connection: Arc<C>) {
        self.change(|state| state.connections.push(connection));
    }

    pub fn mark_hub_dropped(&self) {
        self.change(|state| state.is_hub_dropped = true);
    }

    /// Moves the queued connections to `into`, which must be empty. Returns whether the hub has
    /// been dropped.
    pub fn take(&self, into: &mut Vec<Arc<C>>) -> bool {
        let mut state = self.state.lock();
        state.is_asleep = false;
        std::mem::swap(&mut state.connections, into);
        state.is_hub_dropped
    }

    /// Marks the thread as asleep and returns `true`, unless something has changed since the call
    /// of [`take`](Self::take) that returned `is_hub_dropped`. The next change wakes the thread.
    pub fn try_sleep(&self, is_hub_dropped: bool) -> bool {
        let mut state = self.state.lock();
        state.is_asleep = state.connections.is_empty() && state.is_hub_dropped == is_hub_dropped;
        state.is_asleep
    }
}
