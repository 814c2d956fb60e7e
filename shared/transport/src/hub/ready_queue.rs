//! The connections that have something to send, and the way to tell the thread.

use std::sync::Arc;

use parking_lot::Mutex;

use super::connection::Connection;

pub(super) struct ReadyQueue {
    list: Mutex<List>,
    waker: mio::Waker,
}

#[derive(Default)]
struct List {
    connections: Vec<Arc<Connection>>,
    is_asleep: bool,
    is_abandoned: bool,
}

impl ReadyQueue {
    pub fn new(waker: mio::Waker) -> Self {
        Self { list: Mutex::default(), waker }
    }

    fn change(&self, change: impl FnOnce(&mut List)) {
        let mut list = self.list.lock();
        change(&mut list);
        if std::mem::take(&mut list.is_asleep) {
            drop(list);
            drop(self.waker.wake());
        }
    }

    pub fn add(&self, connection: Arc<Connection>) {
        self.change(|list| list.connections.push(connection));
    }

    pub fn abandon(&self) {
        self.change(|list| list.is_abandoned = true);
    }

    /// Moves the connections to an empty list, and returns whether the hub has been dropped.
    pub fn take(&self, into: &mut Vec<Arc<Connection>>) -> bool {
        let mut list = self.list.lock();
        list.is_asleep = false;
        std::mem::swap(&mut list.connections, into);
        list.is_abandoned
    }

    pub fn has_any(&self) -> bool {
        !self.list.lock().connections.is_empty()
    }

    /// Returns whether the thread may sleep, given what it knows. If so, the next chore wakes it.
    pub fn fall_asleep(&self, is_abandoned: bool) -> bool {
        let mut list = self.list.lock();
        list.is_asleep = list.connections.is_empty() && list.is_abandoned == is_abandoned;
        list.is_asleep
    }
}
