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

/// How long to wait for a new poll, before using one that was already open.
const NEW_POLL_TIMEOUT: Duration = Duration::from_secs(35);
/// How long to wait for the receipts and the tally.
const RESULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Counts the receipts of one poll's votes.
pub(crate) struct ReceiptCounter {
    pub poll: u64,
    opened: Instant,
    answered: AtomicU64,
    counted: AtomicU64,
    last_receipt: Mutex<Duration>,
}

impl ReceiptCounter {
    pub fn note(&self, outcome: VoteOutcome) {
        *self.last_receipt.lock() = self.opened.elapsed();
        self.counted.fetch_add((outcome == VoteOutcome::Counted).into(), Relaxed);
        self.answered.fetch_add(1, Relaxed);
    }
}

pub(crate) struct VoteTest {
    since: Instant,
    /// The poll to vote in, if one was named.
    wanted: Option<u64>,
    /// The polls that were already open at the start. They are avoided, because they may be about
    /// to close.
    stale: Option<Vec<Poll>>,
    /// Once the votes are cast: their receipts, and the tally that they should add up to.
    receipt_counter: Option<(Arc<ReceiptCounter>, Vec<u64>)>,
    pub votes: Votes,
}

impl VoteTest {
    pub fn new(wanted: Option<u64>) -> Self {
        Self {
            since: Instant::now(),
            wanted,
            stale: None,
            receipt_counter: None,
            votes: Votes::default(),
        }
    }

    pub fn is_over(&self) -> bool {
        let limit = if self.receipt_counter.is_some() {
            RESULT_TIMEOUT
        } else {
            NEW_POLL_TIMEOUT + Duration::from_secs(1)
        };
        (self.votes.tally_exact && self.votes.all_answered_ms.is_some())
            || self.since.elapsed() > limit
    }

    /// Advances the test with a watcher's frame. `cast` is called to make the voter with a given
    /// index vote for a choice.
    pub fn step<G: Game>(
        &mut self,
        frame: &Frame<G>,
        voters: usize,
        mut cast: impl FnMut(usize, &Arc<ReceiptCounter>, u8),
    ) {
        if let Some((receipt_counter, expected)) = &self.receipt_counter {
            let all = receipt_counter.answered.load(Relaxed) == self.votes.cast;
            self.votes.counted = receipt_counter.counted.load(Relaxed);
            self.votes.all_answered_ms =
                all.then(|| receipt_counter.last_receipt.lock().as_millis() as u64);
            self.votes.tally_exact = frame.crowd().votes(receipt_counter.poll) == expected;
            // A sealed poll shows its tally only once it has closed, so the wait starts then.
            let is_hidden = |poll: &Poll| poll.id() == receipt_counter.poll && poll.is_sealed();
            if all && frame.state().polls().iter().any(is_hidden) {
                self.since = Instant::now();
            }
            return;
        }
        let mut polls = frame.state().polls();
        polls.retain(|poll| poll.choices() > 0);
        let stale = self.stale.get_or_insert_with(|| polls.clone());
        let usable = |poll: &&Poll| match self.wanted {
            Some(wanted) => poll.id() == wanted,
            None => !stale.contains(poll) || self.since.elapsed() > NEW_POLL_TIMEOUT,
        };
        let Some(poll) = polls.iter().find(usable) else { return };
        let mut expected = frame.crowd().votes(poll.id()).to_vec();
        expected.resize(poll.choices().into(), 0);
        self.since = Instant::now();
        let (answered, counted, last_receipt) = Default::default();
        let receipt_counter = Arc::new(ReceiptCounter {
            poll: poll.id(),
            opened: self.since,
            answered,
            counted,
            last_receipt,
        });
        for voter in 0..voters {
            // Use uneven shares, so that votes that are counted for the wrong choice are noticed.
            let choice = voter * voter / 3 % expected.len();
            expected[choice] += 1;
            cast(voter, &receipt_counter, choice as u8);
        }
        self.votes.cast = voters as u64;
        self.receipt_counter = Some((receipt_counter, expected));
    }
}
