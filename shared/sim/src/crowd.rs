//! The audience's cheer and vote totals.
//!
//! Like the roster, the totals depend only on the facts, never on the game's state.

use serde::{Deserialize, Serialize};

/// The number of kinds of cheer.
pub const CHEER_KINDS: usize = 8;
/// The maximum number of choices in one poll.
pub const POLL_CHOICES: u8 = 16;
/// The maximum number of polls that accept votes at the same time.
pub const OPEN_POLLS: usize = 4;

/// A question that the audience can vote on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Poll {
    id: u64,
    choices: u8,
}

impl Poll {
    /// Creates a poll with up to 16 choices, numbered from 0. Never reuse an id.
    pub fn new(id: u64, choices: u8) -> Self {
        Self { id, choices }
    }

    /// The id by which votes refer to this poll.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The number of choices, capped at 16.
    pub fn choices(&self) -> u8 {
        self.choices.min(POLL_CHOICES)
    }
}

/// The number of choices that [`Poll::new`] was given, which may be over the limit.
pub fn choices_requested(poll: &Poll) -> u8 {
    poll.choices
}

/// The audience's running totals of cheers and votes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crowd {
    cheers: [u64; CHEER_KINDS],
    /// The id of each recent poll, and the number of votes for each of its choices.
    polls: Vec<(u64, Vec<u64>)>,
}

/// Builds a [`Crowd`] from the cheers of each kind and the votes of each poll.
pub fn crowd_of(cheers: [u64; CHEER_KINDS], polls: Vec<(u64, Vec<u64>)>) -> Crowd {
    Crowd { cheers, polls }
}

/// Returns the cheers of each kind, and the id and votes of each poll.
pub fn totals_of(crowd: &Crowd) -> ([u64; CHEER_KINDS], &[(u64, Vec<u64>)]) {
    (crowd.cheers, &crowd.polls)
}

impl Crowd {
    /// The number of cheers of one kind since the area began. Kinds range from 0 to 7.
    pub fn cheers(&self, kind: u8) -> u64 {
        self.cheers.get(usize::from(kind)).copied().unwrap_or(0)
    }

    /// The number of votes for each choice of a poll. The slice is empty before the first vote, and
    /// again once eight later polls have received votes.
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
}
