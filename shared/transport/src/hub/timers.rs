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

pub(super) struct Timers {
    /// By handle.
    deadlines: Vec<Option<Instant>>,
    /// An entry counts only while it equals its connection's deadline.
    near: BinaryHeap<Reverse<(Instant, usize)>>,
    scan_at: Instant,
}

impl Timers {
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The millisecond at which each alarm rings for a thread that sleeps as long as it is told to.
    fn rings(settings: &[(usize, Option<u64>)]) -> Vec<(u128, usize)> {
        let start = Instant::now();
        let (mut alarms, mut rung) = (Timers::new(start), Vec::new());
        for &(index, at) in settings {
            alarms.set(ConnectionHandle(index), at.map(|at| start + Duration::from_millis(at)));
        }
        while let Some(now) = Some(alarms.next()).filter(|&now| now < start + 20 * SCAN) {
            let due = std::iter::from_fn(|| alarms.pop(now));
            rung.extend(due.map(|handle| ((now - start).as_millis(), handle.0)));
        }
        rung
    }

    #[test]
    fn near_and_far_deadlines_ring_once_and_on_time() {
        let rung = rings(&[(7, Some(15_001)), (0, Some(30)), (3, Some(1000)), (2, Some(30))]);
        assert_eq!(rung, [(30, 0), (30, 2), (1000, 3), (15_001, 7)]);
    }

    #[test]
    fn only_the_last_deadline_of_a_connection_counts() {
        let moved = [(0, Some(30)), (0, Some(15_000)), (1, Some(9000)), (1, Some(40))];
        assert_eq!(rings(&moved), [(40, 1), (15_000, 0)]);
        assert_eq!(
            rings(&[(0, Some(30)), (0, None), (1, Some(5)), (1, None), (1, Some(5))]),
            [(5, 1)]
        );
    }
}
