//! What the audience has cheered and voted. Like a roster, it follows from the facts alone.

use serde::{Deserialize, Serialize};

/// Kinds of cheer.
pub const CHEER_KINDS: usize = 8;
/// Choices in one poll.
pub const POLL_CHOICES: u8 = 16;
/// Polls that take votes at once.
pub const OPEN_POLLS: usize = 4;

/// A question that is open to the audience.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Poll {
    id: u64,
    choices: u8,
}

impl Poll {
    /// A poll whose choices are numbered from 0. It has at most 16. Never use an id twice.
    pub fn new(id: u64, choices: u8) -> Self {
        Self { id, choices }
    }

    /// What votes name it by.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// How many choices it has.
    pub fn choices(&self) -> u8 {
        self.choices.min(POLL_CHOICES)
    }
}

/// The number of choices that [`Poll::new`] was given, which may be over the limit.
pub fn choices_requested(poll: &Poll) -> u8 {
    poll.choices
}

/// The audience's totals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crowd {
    cheers: [u64; CHEER_KINDS],
    polls: Vec<(u64, Vec<u64>)>,
}

/// A crowd with these totals.
pub fn crowd_of(cheers: [u64; CHEER_KINDS], polls: Vec<(u64, Vec<u64>)>) -> Crowd {
    Crowd { cheers, polls }
}

/// A crowd's cheers, and its polls with their votes.
pub fn totals_of(crowd: &Crowd) -> ([u64; CHEER_KINDS], &[(u64, Vec<u64>)]) {
    (crowd.cheers, &crowd.polls)
}

impl Crowd {
    /// All cheers of a kind, from 0 to 7, since the area began.
    pub fn cheers(&self, kind: u8) -> u64 {
        self.cheers.get(usize::from(kind)).copied().unwrap_or(0)
    }

    /// The votes for each choice of a poll. It is empty before the first vote, and once eight
    /// later polls have had votes.
    pub fn votes(&self, poll: u64) -> &[u64] {
        self.polls.iter().find(|(id, _)| *id == poll).map_or(&[], |(_, votes)| votes)
    }

    /// The choice with the most votes. The lowest wins a tie.
    pub fn leader(&self, poll: u64) -> Option<u8> {
        let votes = self.votes(poll);
        let most = votes.iter().max()?;
        votes.iter().position(|count| count == most).map(|choice| choice as u8)
    }
}
