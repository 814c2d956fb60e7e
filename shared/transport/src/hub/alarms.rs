//! When each connection next needs attention.
//!
//! A watcher's deadline swings between a retransmission, which an ack soon cancels, and its idle
//! timeout. So only near deadlines are sorted, and far ones are found by a scan.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    time::{Duration, Instant},
};

use quinn_proto::ConnectionHandle;

/// The time between two scans. A deadline within twice this is near.
const SCAN: Duration = Duration::from_secs(1);

pub(super) struct Alarms {
    /// By handle.
    deadlines: Vec<Option<Instant>>,
    /// An entry counts only while it equals its connection's deadline.
    near: BinaryHeap<Reverse<(Instant, usize)>>,
    scan_at: Instant,
}

impl Alarms {
    pub fn new(now: Instant) -> Self {
        Self { deadlines: Vec::new(), near: BinaryHeap::new(), scan_at: now }
    }

    pub fn set(&mut self, ConnectionHandle(index): ConnectionHandle, deadline: Option<Instant>) {
        self.deadlines.resize(self.deadlines.len().max(index + 1), None);
        if std::mem::replace(&mut self.deadlines[index], deadline) != deadline {
            self.near
                .extend(deadline.filter(|&at| at < self.horizon()).map(|at| Reverse((at, index))));
        }
    }

    fn horizon(&self) -> Instant {
        self.scan_at + SCAN
    }

    /// When [`pop`](Self::pop) has to be called next.
    pub fn next(&mut self) -> Instant {
        while let Some(&Reverse((at, index))) = self.near.peek() {
            if self.deadlines[index] == Some(at) {
                return at.min(self.scan_at);
            }
            self.near.pop();
        }
        self.scan_at
    }

    /// Takes a connection that is due.
    pub fn pop(&mut self, now: Instant) -> Option<ConnectionHandle> {
        if now >= self.scan_at {
            self.scan_at = now + SCAN;
            let (horizon, deadlines) = (self.horizon(), self.deadlines.iter().zip(0..));
            let near =
                deadlines.filter_map(|(at, index)| Some((at.filter(|&at| at < horizon)?, index)));
            self.near = near.map(Reverse).collect();
        }
        if self.next() > now {
            return None;
        }
        let Reverse((_, index)) = self.near.pop()?;
        self.deadlines[index] = None;
        Some(ConnectionHandle(index))
    }
}
