//! All voters vote in one poll at once, and the game's tally is compared with what they cast.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use hushnet_client::{Frame, VoteOutcome};
use hushnet_sim::{Game, Poll};
use parking_lot::Mutex;

use crate::figures::Votes;

/// How long a new poll is waited for, before one that was already open has to do.
const NEW_POLL: Duration = Duration::from_secs(35);
/// How long receipts and the tally are waited for.
const PATIENCE: Duration = Duration::from_secs(30);

/// Counts receipts.
pub(crate) struct Urn {
    pub poll: u64,
    opened: Instant,
    answered: AtomicU64,
    counted: AtomicU64,
    last_receipt: Mutex<Duration>,
}

impl Urn {
    pub fn note(&self, outcome: VoteOutcome) {
        *self.last_receipt.lock() = self.opened.elapsed();
        self.counted.fetch_add((outcome == VoteOutcome::Counted).into(), Relaxed);
        self.answered.fetch_add(1, Relaxed);
    }
}

pub(crate) struct Election {
    since: Instant,
    /// The polls that were open at first. They may be about to close.
    stale: Option<Vec<Poll>>,
    /// The receipts, and the tally that the votes should come to.
    urn: Option<(Arc<Urn>, Vec<u64>)>,
    pub votes: Votes,
}

impl Election {
    pub fn new() -> Self {
        Self { since: Instant::now(), stale: None, urn: None, votes: Votes::default() }
    }

    pub fn is_over(&self) -> bool {
        let limit = if self.urn.is_some() { PATIENCE } else { NEW_POLL + Duration::from_secs(1) };
        (self.votes.tally_exact && self.votes.all_answered_ms.is_some())
            || self.since.elapsed() > limit
    }

    /// Goes on by what a watcher sees. `cast` makes the voter with a number vote for a choice.
    pub fn step<G: Game>(
        &mut self,
        frame: &Frame<G>,
        voters: usize,
        mut cast: impl FnMut(usize, &Arc<Urn>, u8),
    ) {
        if let Some((urn, expected)) = &self.urn {
            let all = urn.answered.load(Relaxed) == self.votes.cast;
            self.votes.counted = urn.counted.load(Relaxed);
            self.votes.all_answered_ms = all.then(|| urn.last_receipt.lock().as_millis() as u64);
            self.votes.tally_exact = frame.crowd().votes(urn.poll) == expected;
            return;
        }
        let mut polls = frame.state().polls();
        polls.retain(|poll| poll.choices() > 0);
        let stale = self.stale.get_or_insert_with(|| polls.clone());
        let usable = |poll: &&Poll| !stale.contains(poll) || self.since.elapsed() > NEW_POLL;
        let Some(poll) = polls.iter().find(usable) else { return };
        let mut expected = frame.crowd().votes(poll.id()).to_vec();
        expected.resize(poll.choices().into(), 0);
        self.since = Instant::now();
        let (answered, counted, last_receipt) = Default::default();
        let urn =
            Arc::new(Urn { poll: poll.id(), opened: self.since, answered, counted, last_receipt });
        for voter in 0..voters {
            // Uneven shares, so that votes which land on the wrong choice show.
            let choice = voter * voter / 3 % expected.len();
            expected[choice] += 1;
            cast(voter, &urn, choice as u8);
        }
        (self.votes.cast, self.urn) = (voters as u64, Some((urn, expected)));
    }
}
