//! A client's cheers, votes and pointer.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{Error, ErrorKind, Moment, TokenBucket, earliest, limits};
use hushnet_proto::{self as proto, Ballot, CrowdInput, Receipt};
use hushnet_protocol::cheer_index;
use hushnet_sim::{CHEER_KINDS, OPEN_POLLS, Pointers, Poll};

use crate::frame::VoteOutcome;

/// A vote is resent if no receipt has come after this long. A receipt waits for a seal, and this is
/// well above the time that takes.
const RESEND_AFTER: Duration = Duration::from_secs(3);

struct PendingVote {
    choice: u8,
    /// Whether this vote replaces an earlier one, so that only a receipt for this choice answers it.
    is_revocable: bool,
    send_at: Moment,
}

/// Rate-limits and batches a client's cheers and votes, and resends each vote until its receipt
/// arrives.
pub struct CrowdSender {
    rate: TokenBucket,
    /// The unsent cheers, as in `CrowdInput::cheers`.
    cheers: Vec<u64>,
    /// The side that the last vote for a side has picked.
    side: Option<u8>,
    /// The cell that is pointed at, until it has been sent.
    pointer: Option<u32>,
    /// The earliest time at which the pointer may be sent.
    pointer_at: Moment,
    /// The votes that have no receipt yet, by poll.
    votes: BTreeMap<u64, PendingVote>,
}

impl Default for CrowdSender {
    fn default() -> Self {
        let rate = TokenBucket::new(limits::CROWD_INPUT.0, limits::CROWD_INPUT.1);
        Self {
            rate,
            cheers: Vec::new(),
            side: None,
            pointer: None,
            pointer_at: Moment::ZERO,
            votes: BTreeMap::new(),
        }
    }
}

impl CrowdSender {
    /// Queues a cheer.
    pub fn cheer(&mut self, now: Moment, kind: u8) -> Result<(), Error> {
        if usize::from(kind) >= CHEER_KINDS {
            let message = format!("a cheer's kind is {kind}, but must be below {CHEER_KINDS}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.take_token(now)?;
        let index = cheer_index(self.side, kind);
        self.cheers.resize(self.cheers.len().max(index + 1), 0);
        self.cheers[index] += 1;
        Ok(())
    }

    /// Sets the pointer. It replaces a position that has not been sent yet.
    pub fn point(&mut self, x: f32, y: f32) {
        self.pointer = Some(Pointers::cell_of(x, y));
    }

    /// Queues a vote. `open` are the polls in the client's own state. Unless the poll is revocable,
    /// the vote is ignored if an earlier one still awaits its receipt.
    pub fn vote(&mut self, now: Moment, poll: u64, choice: u8, open: &[Poll]) -> Result<(), Error> {
        if self.votes.len() >= OPEN_POLLS && !self.votes.contains_key(&poll) {
            let message = format!("{OPEN_POLLS} votes are still waiting for the server's receipt");
            return Err(Error::new(ErrorKind::TooMany, message));
        }
        self.take_token(now)?;
        let known = open.iter().find(|open| open.id() == poll && choice < open.choices());
        let is_revocable = known.is_some_and(Poll::is_revocable);
        if known.is_some_and(Poll::is_for_sides) {
            self.side = Some(choice);
        }
        if is_revocable || !self.votes.contains_key(&poll) {
            self.votes.insert(poll, PendingVote { choice, is_revocable, send_at: now });
        }
        Ok(())
    }

    fn take_token(&mut self, now: Moment) -> Result<(), Error> {
        self.rate.take(now).then_some(()).ok_or_else(|| {
            let message =
                format!("the limit is {} cheers and votes a second", limits::CROWD_INPUT.0);
            Error::new(ErrorKind::TooMany, message)
        })
    }

    /// Makes all pending votes due at once. Call this when there is a new link.
    pub fn repeat(&mut self, now: Moment) {
        for vote in self.votes.values_mut() {
            vote.send_at = now;
        }
    }

    /// When a vote or the pointer is next due.
    pub fn deadline(&self) -> Option<Moment> {
        let votes = self.votes.values().map(|vote| Some(vote.send_at));
        earliest(votes.chain([self.pointer.map(|_| self.pointer_at)]))
    }

    /// Takes the queued cheers, and the votes and the pointer that are due, if there are any.
    pub fn poll(&mut self, now: Moment) -> Option<CrowdInput> {
        let mut crowd_input =
            CrowdInput { cheers: std::mem::take(&mut self.cheers), ..CrowdInput::default() };
        crowd_input.pointer = self.pointer.take_if(|_| now >= self.pointer_at);
        if crowd_input.pointer.is_some() {
            self.pointer_at = now + limits::POINTER_INTERVAL;
        }
        for (&poll, vote) in self.votes.iter_mut().filter(|(_, vote)| vote.send_at <= now) {
            vote.send_at = now + RESEND_AFTER;
            crowd_input.ballots.push(Ballot {
                poll,
                choice: vote.choice.into(),
                ..Ballot::default()
            });
        }
        (crowd_input != CrowdInput::default()).then_some(crowd_input)
    }

    /// Completes the pending vote that `receipt` answers, and returns its poll, choice and outcome.
    /// Returns `None` if no such vote is pending.
    pub fn take_receipt(&mut self, receipt: &Receipt) -> Option<(u64, u8, VoteOutcome)> {
        let Ballot { poll, choice, .. } = receipt.ballot?;
        let pending = self.votes.get(&poll)?;
        // This may be the receipt of the vote that was replaced, or the poll may have closed on that
        // vote. Asking again tells which.
        if pending.is_revocable && u32::from(pending.choice) != choice {
            self.votes.insert(
                poll,
                PendingVote { is_revocable: false, send_at: Moment::ZERO, ..*pending },
            );
            return None;
        }
        self.votes.remove(&poll);
        Some((poll, choice as u8, outcome_of(receipt)))
    }
}

/// What a receipt says became of its vote.
pub(crate) fn outcome_of(receipt: &Receipt) -> VoteOutcome {
    match receipt.outcome() {
        proto::VoteOutcome::Counted => VoteOutcome::Counted,
        proto::VoteOutcome::NoSuchChoice => VoteOutcome::NoSuchChoice,
        proto::VoteOutcome::Full => VoteOutcome::Full,
        proto::VoteOutcome::Forbidden => VoteOutcome::Forbidden,
        proto::VoteOutcome::AddressLimit => VoteOutcome::AddressLimit,
        _ => VoteOutcome::Closed,
    }
}
