//! The starts that an area's history has gone through.
//!
//! A host cannot always know that it has lost ticks: its folder may have been restored from a backup.
//! So every start gets a random id, and a client compares the list of starts that it knew with the
//! one that it is welcomed with. The first tick of the first start that they do not share is where
//! the two histories may fork.

use hushnet_base::{CloseReason, limits};
use hushnet_proto::Incarnation;

/// Starts that are remembered. A client that has missed more is told that all its ticks are revoked.
const LENGTH: usize = 8;

/// An area's last few starts, oldest first. The default is that of a client before its first welcome.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage(Vec<Incarnation>);

/// Where two histories part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fork {
    /// The first tick that may differ.
    pub tick: u64,
    /// Whether the ticks before it lead to different states in the two.
    revived: bool,
}

impl Fork {
    /// Whether one who has the ticks before `end` of one history can go on in the other.
    pub fn keeps(self, end: u64) -> bool {
        !self.revived && end <= self.tick
    }

    fn before<'a>(starts: impl Iterator<Item = &'a Incarnation> + Clone) -> Option<Self> {
        let tick = starts.clone().map(|start| start.first_tick).min()?;
        Some(Self { tick, revived: starts.into_iter().any(|start| start.revived) })
    }
}

impl Lineage {
    /// Checks the list in a welcome.
    pub fn decode(starts: Vec<Incarnation>) -> Result<Self, CloseReason> {
        let is_valid = (1..=LENGTH).contains(&starts.len())
            && starts.iter().all(|start| start.first_tick < limits::TICKS);
        is_valid
            .then_some(Self(starts))
            .ok_or_else(|| CloseReason::refused("a lineage is not valid"))
    }

    pub fn encode(&self) -> Vec<Incarnation> {
        self.0.clone()
    }

    pub fn push(&mut self, start: Incarnation) {
        self.0.push(start);
        self.0.drain(..self.0.len().saturating_sub(LENGTH));
    }

    /// The id of the last start.
    pub fn id(&self) -> u64 {
        self.0.last().map_or(0, |start| start.id)
    }

    /// The id of the start that has brought about the state before a tick. A later start that has run
    /// no tick is in no journal, so the next host would not know it.
    pub fn id_at(&self, tick: u64) -> u64 {
        let precedes = |start: &&Incarnation| {
            start.first_tick < tick || (start.revived && start.first_tick == tick)
        };
        self.0.iter().rfind(precedes).or(self.0.first()).map_or(0, |start| start.id)
    }

    fn after(&self, id: u64) -> Option<&[Incarnation]> {
        Some(&self.0[self.0.iter().position(|start| start.id == id)? + 1..])
    }

    /// Whether the area has started again since the other's last start.
    pub fn supersedes(&self, other: &Self) -> bool {
        self.after(other.id()).is_some_and(|later| !later.is_empty())
    }

    /// Whether the ticks before `end`, as the incarnation `id` gave them out, are of this history.
    pub fn continues(&self, id: u64, end: u64) -> bool {
        self.after(id).is_some_and(|later| Fork::before(later.iter()).is_none_or(|f| f.keeps(end)))
    }

    /// Where this history and a new one part, unless they are the same or this one is empty.
    pub fn fork(&self, new: &Self) -> Option<Fork> {
        let tails = |start: &Incarnation| self.after(start.id).zip(new.after(start.id));
        match self.0.iter().rev().find_map(tails) {
            Some((ours, theirs)) => Fork::before(ours.iter().chain(theirs)),
            None => (!self.0.is_empty()).then_some(Fork { tick: 0, revived: true }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lineage(starts: &[(u64, u64)]) -> Lineage {
        let start = |&(id, first_tick)| Incarnation { id, first_tick, revived: false };
        Lineage(starts.iter().map(start).collect())
    }

    #[test]
    fn histories_fork_at_the_first_start_that_they_do_not_share() {
        let known = lineage(&[(1, 0), (2, 500)]);
        let fork = |new: &[_]| known.fork(&lineage(new)).map(|fork| fork.tick);
        assert_eq!(fork(&[(1, 0), (2, 500)]), None);
        assert_eq!(fork(&[(1, 0), (2, 500), (3, 900)]), Some(900));
        // Two backups: one from before the second start, and one that is longer than what it kept.
        assert_eq!(fork(&[(1, 0), (3, 200)]), Some(200));
        assert_eq!(fork(&[(1, 0), (3, 700)]), Some(500));
        assert!(!known.fork(&lineage(&[(8, 0), (9, 0)])).unwrap().keeps(0));
    }

    #[test]
    fn a_watcher_resumes_only_in_ticks_that_still_hold() {
        let now = lineage(&[(1, 0), (2, 500)]);
        let cases = [(2, 9000), (1, 500), (1, 501), (7, 0)];
        assert_eq!(cases.map(|(id, end)| now.continues(id, end)), [true, true, false, false]);
    }
}
