//! Detects that a server has lost ticks which a client has already seen.
//!
//! A host cannot always know that it has lost ticks: its folder may have been restored from a
//! backup. So each start of an area, called an incarnation, gets a random id. A client compares the
//! list of incarnations that it knew with the list in each welcome. The two histories may differ
//! from the first tick of the first incarnation that the lists do not share.

use hushnet_base::{CloseReason, limits};
use hushnet_proto::Incarnation;

/// How many incarnations are remembered. A client that shares none of them with the server is told
/// that all its ticks are revoked.
const MAX_INCARNATIONS: usize = 8;

/// An area's most recent incarnations, oldest first. A client's lineage is empty until its first
/// welcome.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage(Vec<Incarnation>);

/// The point at which two histories diverge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fork {
    /// The first tick that may differ.
    pub tick: u64,
    /// Whether one side continued from an altered state, so that not even the ticks before the fork
    /// can be built on.
    revived: bool,
}

impl Fork {
    /// Whether a client that has the ticks before `end` of one history can continue in the other.
    pub fn can_resume_at(self, end: u64) -> bool {
        !self.revived && end <= self.tick
    }

    /// The fork caused by incarnations that only one history has, or `None` if there are none.
    fn at_earliest<'a>(
        incarnations: impl Iterator<Item = &'a Incarnation> + Clone,
    ) -> Option<Self> {
        let tick = incarnations.clone().map(|incarnation| incarnation.first_tick).min()?;
        Some(Self {
            tick,
            revived: incarnations.into_iter().any(|incarnation| incarnation.revived),
        })
    }
}

impl Lineage {
    /// Validates the list of incarnations in a welcome.
    pub fn decode(incarnations: Vec<Incarnation>) -> Result<Self, CloseReason> {
        let is_valid = (1..=MAX_INCARNATIONS).contains(&incarnations.len())
            && incarnations.iter().all(|incarnation| incarnation.first_tick < limits::TICKS);
        is_valid
            .then_some(Self(incarnations))
            .ok_or_else(|| CloseReason::refused("the area's lineage is not valid"))
    }

    /// The list of incarnations as it is sent and stored.
    pub fn encode(&self) -> Vec<Incarnation> {
        self.0.clone()
    }

    /// Adds the newest incarnation, and drops the oldest if the list is full.
    pub fn push(&mut self, incarnation: Incarnation) {
        self.0.push(incarnation);
        self.0.drain(..self.0.len().saturating_sub(MAX_INCARNATIONS));
    }

    /// The id of the newest incarnation, or 0 if there is none.
    pub fn id(&self) -> u64 {
        self.0.last().map_or(0, |incarnation| incarnation.id)
    }

    /// The first tick that the newest incarnation has run.
    pub fn first_tick(&self) -> u64 {
        self.0.last().map_or(0, |incarnation| incarnation.first_tick)
    }

    /// The id of the incarnation that produced the state before `tick`.
    ///
    /// This can be older than [`id`](Self::id). An incarnation that has run no tick is in no
    /// journal, so the next host would not recognize its id.
    pub fn id_at(&self, tick: u64) -> u64 {
        let precedes = |incarnation: &&Incarnation| {
            incarnation.first_tick < tick || (incarnation.revived && incarnation.first_tick == tick)
        };
        self.0.iter().rfind(precedes).or(self.0.first()).map_or(0, |incarnation| incarnation.id)
    }

    /// The incarnations that followed `id`, or `None` if `id` is not in the list.
    fn after(&self, id: u64) -> Option<&[Incarnation]> {
        Some(&self.0[self.0.iter().position(|incarnation| incarnation.id == id)? + 1..])
    }

    /// Whether this lineage contains the newest incarnation of `other`, and a later one.
    pub fn supersedes(&self, other: &Self) -> bool {
        self.after(other.id()).is_some_and(|later| !later.is_empty())
    }

    /// Whether the ticks before `end`, as the incarnation `id` produced them, belong to this
    /// history.
    pub fn continues(&self, id: u64, end: u64) -> bool {
        self.after(id).is_some_and(|later| {
            Fork::at_earliest(later.iter()).is_none_or(|f| f.can_resume_at(end))
        })
    }

    /// Where this history and `new` diverge, or `None` if they are the same or this one is empty.
    pub fn fork(&self, new: &Self) -> Option<Fork> {
        let tails =
            |incarnation: &Incarnation| self.after(incarnation.id).zip(new.after(incarnation.id));
        match self.0.iter().rev().find_map(tails) {
            Some((ours, theirs)) => Fork::at_earliest(ours.iter().chain(theirs)),
            None => (!self.0.is_empty()).then_some(Fork { tick: 0, revived: true }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lineage(incarnations: &[(u64, u64)]) -> Lineage {
        let incarnation = |&(id, first_tick)| Incarnation { id, first_tick, revived: false };
        Lineage(incarnations.iter().map(incarnation).collect())
    }

    #[test]
    fn histories_fork_at_the_first_incarnation_that_they_do_not_share() {
        let known = lineage(&[(1, 0), (2, 500)]);
        let fork = |new: &[_]| known.fork(&lineage(new)).map(|fork| fork.tick);
        assert_eq!(fork(&[(1, 0), (2, 500)]), None);
        assert_eq!(fork(&[(1, 0), (2, 500), (3, 900)]), Some(900));
        // The server was restored from a backup. The first backup ends before incarnation 2 began,
        // and the second has ticks of incarnation 1 that incarnation 2 had replaced.
        assert_eq!(fork(&[(1, 0), (3, 200)]), Some(200));
        assert_eq!(fork(&[(1, 0), (3, 700)]), Some(500));
        assert!(!known.fork(&lineage(&[(8, 0), (9, 0)])).unwrap().can_resume_at(0));
    }

    #[test]
    fn a_watcher_resumes_only_from_ticks_that_were_not_lost() {
        let now = lineage(&[(1, 0), (2, 500)]);
        let cases = [(2, 9000), (1, 500), (1, 501), (7, 0)];
        assert_eq!(cases.map(|(id, end)| now.continues(id, end)), [true, true, false, false]);
    }
}
