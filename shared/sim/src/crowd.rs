//! The audience's totals: cheers, votes, pointers and its size.
//!
//! Like the roster, the totals depend only on the facts, never on the game's state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Pointers;

/// The number of kinds of cheer.
pub const CHEER_KINDS: usize = 8;
/// The maximum number of choices in one poll.
pub const POLL_CHOICES: u8 = 16;
/// The maximum number of polls that accept votes at the same time.
pub const OPEN_POLLS: usize = 16;
/// How many polls keep their totals and their ballots after they have closed.
pub const CLOSED_POLLS: usize = 16;

/// A question that the audience can vote on. Two polls that differ only in the time that they have
/// left are equal.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Poll {
    id: u64,
    choices: u8,
    is_sealed: bool,
    is_revocable: bool,
    picks_side: bool,
    ticks_left: Option<u64>,
}

impl PartialEq for Poll {
    fn eq(&self, other: &Self) -> bool {
        let rules = |it: &Self| (it.id, it.choices, it.is_sealed, it.is_revocable, it.picks_side);
        rules(self) == rules(other)
    }
}

impl Poll {
    /// Creates a poll with up to 16 choices, numbered from 0. Never reuse an id.
    pub fn new(id: u64, choices: u8) -> Self {
        Self {
            id,
            choices,
            is_sealed: false,
            is_revocable: false,
            picks_side: false,
            ticks_left: None,
        }
    }

    /// Keeps the totals on the host until the poll closes. They reach the game about half a second
    /// after the first state that no longer lists the poll.
    #[must_use]
    pub fn sealed(self) -> Self {
        Self { is_sealed: true, ..self }
    }

    /// Lets voters change their minds, so that each one's last vote counts.
    #[must_use]
    pub fn revocable(self) -> Self {
        Self { is_revocable: true, ..self }
    }

    /// Makes the choices the sides that cheers are counted for: see [`Crowd::side_cheers`]. Such a
    /// poll is revocable. It cannot be sealed, since the cheers would reveal the votes.
    #[must_use]
    pub fn picks_side(self) -> Self {
        Self { picks_side: true, ..self.revocable() }
    }

    /// Says in how many ticks the game will close the poll. The page then counts down, and hides the
    /// poll from viewers whose broadcast delay makes them too late for it. This changes no rule.
    #[must_use]
    pub fn closes_in(self, ticks: u64) -> Self {
        Self { ticks_left: Some(ticks), ..self }
    }

    /// What [`closes_in`](Self::closes_in) was given.
    pub fn ticks_left(&self) -> Option<u64> {
        self.ticks_left
    }

    /// The id by which votes refer to this poll.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The number of choices, capped at 16.
    pub fn choices(&self) -> u8 {
        self.choices.min(POLL_CHOICES)
    }

    /// Whether the totals are hidden until the poll closes.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    /// Whether a voter's last vote counts, and not its first.
    pub fn is_revocable(&self) -> bool {
        self.is_revocable
    }

    /// Whether a vote picks the side that the voter cheers for.
    pub fn is_for_sides(&self) -> bool {
        self.picks_side && !self.is_sealed
    }
}

/// The number of choices that [`Poll::new`] was given, which may be over the limit.
pub fn choices_requested(poll: &Poll) -> u8 {
    poll.choices
}

/// How many watch an area, and how many wait for a seat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attendance {
    /// The number of watchers, rounded down to two significant digits.
    pub audience: u32,
    /// The number of connected players in the queue.
    pub waiting: u32,
}

/// A new value for one part of the [`Crowd`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CrowdChange {
    /// The total of each kind of cheer: of one side, or of the whole audience.
    Cheers(Option<u8>, [u64; CHEER_KINDS]),
    /// A poll's id, and the votes for each of its choices. With no choices, the poll is forgotten.
    Votes(u64, Vec<u64>),
    /// Where the watchers point.
    Pointers(Pointers),
    /// The size of the audience and of the queue.
    Attendance(Attendance),
}

/// The audience's running totals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crowd {
    cheers: [u64; CHEER_KINDS],
    /// The id of each recent poll, and the number of votes for each of its choices.
    polls: Vec<(u64, Vec<u64>)>,
    /// A snapshot stores this in its extension.
    #[serde(skip)]
    pub(crate) extension: CrowdExtension,
}

/// The parts of a [`Crowd`] that snapshots of format 1 have no place for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CrowdExtension {
    side_cheers: BTreeMap<u8, [u64; CHEER_KINDS]>,
    pointers: Pointers,
    attendance: Attendance,
}

/// Builds a [`Crowd`] from the cheers of each kind and the votes of each poll.
pub fn crowd_of(cheers: [u64; CHEER_KINDS], polls: Vec<(u64, Vec<u64>)>) -> Crowd {
    Crowd { cheers, polls, extension: CrowdExtension::default() }
}

/// Returns the cheers of each kind, and the id and votes of each poll.
pub fn totals_of(crowd: &Crowd) -> ([u64; CHEER_KINDS], &[(u64, Vec<u64>)]) {
    (crowd.cheers, &crowd.polls)
}

/// Returns the size of the audience and of the queue.
pub fn attendance_of(crowd: &Crowd) -> Attendance {
    crowd.extension.attendance
}

impl Crowd {
    /// The number of cheers of one kind since the area began. Kinds range from 0 to 7.
    pub fn cheers(&self, kind: u8) -> u64 {
        self.cheers.get(usize::from(kind)).copied().unwrap_or(0)
    }

    /// How many of those cheers came from watchers who had picked `side`, in a poll that
    /// [picks a side](Poll::picks_side).
    pub fn side_cheers(&self, side: u8, kind: u8) -> u64 {
        let totals = self.extension.side_cheers.get(&side);
        totals.and_then(|totals| totals.get(usize::from(kind))).copied().unwrap_or(0)
    }

    /// The number of votes for each choice of a poll. The slice is empty before the first vote,
    /// while a sealed poll is open, and once 16 later polls with votes have closed.
    pub fn votes(&self, poll: u64) -> &[u64] {
        self.polls.iter().find(|(id, _)| *id == poll).map_or(&[], |(_, votes)| votes)
    }

    /// The choice with the most votes, or `None` if [`votes`](Self::votes) is empty. A tie goes to
    /// the lowest choice.
    pub fn leader(&self, poll: u64) -> Option<u8> {
        let votes = self.votes(poll);
        let most = votes.iter().max()?;
        votes.iter().position(|count| count == most).map(|choice| choice as u8)
    }

    /// Where the watchers point. It changes up to twice a second.
    pub fn pointers(&self) -> &Pointers {
        &self.extension.pointers
    }

    pub(crate) fn apply(&mut self, change: &CrowdChange) {
        match change {
            CrowdChange::Cheers(None, totals) => self.cheers = *totals,
            CrowdChange::Cheers(Some(side), totals) => {
                self.extension.side_cheers.insert(*side, *totals);
            }
            CrowdChange::Votes(poll, votes) => {
                // A host stays well below this. The limit is there for one that misbehaves.
                let has_room = self.polls.len() < 4 * (OPEN_POLLS + CLOSED_POLLS);
                match self.polls.iter().position(|(id, _)| id == poll) {
                    Some(at) if votes.is_empty() => drop(self.polls.remove(at)),
                    Some(at) => self.polls[at].1.clone_from(votes),
                    None if has_room && !votes.is_empty() => {
                        self.polls.push((*poll, votes.clone()))
                    }
                    None => {}
                }
            }
            CrowdChange::Pointers(pointers) => self.extension.pointers.clone_from(pointers),
            CrowdChange::Attendance(attendance) => self.extension.attendance = *attendance,
        }
    }
}
