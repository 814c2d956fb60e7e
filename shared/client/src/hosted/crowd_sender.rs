//! A client's cheers and votes.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{Error, ErrorKind, Moment, TokenBucket, limits};
use hushnet_proto::{self as proto, Ballot, CrowdInput, Receipt};
use hushnet_sim::{CHEER_KINDS, OPEN_POLLS};

use crate::frame::VoteOutcome;

/// A vote is resent if no receipt has come after this long. A receipt waits for a seal, and this is
/// well above the time that takes.
const RESEND_AFTER: Duration = Duration::from_secs(3);

struct PendingVote {
    choice: u8,
    send_at: Moment,
}

/// Rate-limits and batches a client's cheers and votes, and resends each vote until its receipt
/// arrives.
pub struct CrowdSender {
    rate: TokenBucket,
    /// The unsent cheers of each kind.
    cheers: Vec<u64>,
    /// The votes that have no receipt yet, by poll.
    votes: BTreeMap<u64, PendingVote>,
}

impl Default for CrowdSender {
    fn default() -> Self {
        let rate = TokenBucket::new(limits::CROWD_INPUT.0, limits::CROWD_INPUT.1);
        Self { rate, cheers: Vec::new(), votes: BTreeMap::new() }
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
        self.cheers.resize(self.cheers.len().max(usize::from(kind) + 1), 0);
        self.cheers[usize::from(kind)] += 1;
        Ok(())
    }

    /// Queues a vote. It is ignored if an earlier vote in the same poll still awaits its receipt.
    pub fn vote(&mut self, now: Moment, poll: u64, choice: u8) -> Result<(), Error> {
        if self.votes.len() >= OPEN_POLLS && !self.votes.contains_key(&poll) {
            let message = format!("{OPEN_POLLS} votes are still waiting for the server's receipt");
            return Err(Error::new(ErrorKind::TooMany, message));
        }
        self.take_token(now)?;
        self.votes.entry(poll).or_insert(PendingVote { choice, send_at: now });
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

    /// When a vote is next due.
    pub fn deadline(&self) -> Option<Moment> {
        self.votes.values().map(|vote| vote.send_at).min()
    }

    /// Takes the queued cheers and the votes that are due, if there are any.
    pub fn poll(&mut self, now: Moment) -> Option<CrowdInput> {
        let mut crowd_input =
            CrowdInput { cheers: std::mem::take(&mut self.cheers), ballots: Vec::new() };
        for (&poll, vote) in self.votes.iter_mut().filter(|(_, vote)| vote.send_at <= now) {
            vote.send_at = now + RESEND_AFTER;
            crowd_input.ballots.push(Ballot { voter: 0, poll, choice: vote.choice.into() });
        }
        (crowd_input != CrowdInput::default()).then_some(crowd_input)
    }

    /// Completes the pending vote that `receipt` answers, and returns its poll, choice and outcome.
    /// Returns `None` if no such vote is pending.
    pub fn take_receipt(&mut self, receipt: &Receipt) -> Option<(u64, u8, VoteOutcome)> {
        let Ballot { poll, choice, .. } = receipt.ballot?;
        self.votes.remove(&poll)?;
        let outcome = match receipt.outcome() {
            proto::VoteOutcome::Counted => VoteOutcome::Counted,
            proto::VoteOutcome::NoSuchChoice => VoteOutcome::NoSuchChoice,
            proto::VoteOutcome::Full => VoteOutcome::Full,
            proto::VoteOutcome::Forbidden => VoteOutcome::Forbidden,
            _ => VoteOutcome::Closed,
        };
        Some((poll, choice as u8, outcome))
    }
}
