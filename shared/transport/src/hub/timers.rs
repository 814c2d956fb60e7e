//! The next timeout of each connection.
//!
//! A watcher's deadline keeps alternating between a retransmission timeout, which an ack soon
//! cancels, and its idle timeout. To keep those changes cheap, only near deadlines go into a heap,
//! and far ones are found by a periodic scan.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    time::{Duration, Instant},
};

use quinn_proto::ConnectionHandle;

/// The time between two scans. A deadline counts as near if it is less than this after the next
/// scan.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Timers {
    /// Each connection's deadline, indexed by its handle.
    deadlines: Vec<Option<Instant>>,
    /// The near deadlines, with their handles. An entry that differs from `deadlines` is stale, and
    /// is skipped.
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

    /// The instant before which a deadline counts as near.
    fn horizon(&self) -> Instant {
        self.scan_at + SCAN_INTERVAL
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

    /// Returns a connection whose deadline has passed, and clears that deadline.
    pub fn pop(&mut self, now: Instant) -> Option<ConnectionHandle> {
        if now >= self.scan_at {
            self.scan_at = now + SCAN_INTERVAL;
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

    /// Sets deadlines in milliseconds, and runs a loop that sleeps until [`Timers::next`]. Returns
    /// the time and the handle of each timer that fires.
    fn fire_times(settings: &[(usize, Option<u64>)]) -> Vec<(u128, usize)> {
        let start = Instant::now();
        let (mut timers, mut fired) = (Timers::new(start), Vec::new());
        for &(index, at) in settings {
            timers.set(ConnectionHandle(index), at.map(|at| start + Duration::from_millis(at)));
        }
        while let Some(now) = Some(timers.next()).filter(|&now| now < start + 20 * SCAN_INTERVAL) {
            let due = std::iter::from_fn(|| timers.pop(now));
            fired.extend(due.map(|handle| ((now - start).as_millis(), handle.0)));
        }
        fired
    }

    #[test]
    fn near_and_far_deadlines_fire_once_and_on_time() {
        let fired = fire_times(&[(7, Some(15_001)), (0, Some(30)), (3, Some(1000)), (2, Some(30))]);
        assert_eq!(fired, [(30, 0), (30, 2), (1000, 3), (15_001, 7)]);
    }

    #[test]
    fn only_the_last_deadline_of_a_connection_counts() {
        let moved = [(0, Some(30)), (0, Some(15_000)), (1, Some(9000)), (1, Some(40))];
        assert_eq!(fire_times(&moved), [(40, 1), (15_000, 0)]);
        assert_eq!(
            fire_times(&[(0, Some(30)), (0, None), (1, Some(5)), (1, None), (1, Some(5))]),
            [(5, 1)]
        );
    }
}
