//! A client's cheers and votes.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{Error, ErrorKind, Moment, TokenBucket, limits};
use hushnet_proto::{self as proto, Ballot, CrowdInput, Receipt};
use hushnet_sim::{CHEER_KINDS, OPEN_POLLS};

use crate::frame::VoteOutcome;

/// A vote with no receipt goes again after this. It is well above a seal's way there and back.
const REPEAT: Duration = Duration::from_secs(3);

/// Keeps each vote until its receipt has come.
pub struct CrowdSender {
    rate: TokenBucket,
    cheers: Vec<u64>,
    /// By poll: the choice, and when it is next sent.
    votes: BTreeMap<u64, (u8, Moment)>,
}

impl Default for CrowdSender {
    fn default() -> Self {
        let rate = TokenBucket::new(limits::CROWD_INPUT.0, limits::CROWD_INPUT.1);
        Self { rate, cheers: Vec::new(), votes: BTreeMap::new() }
    }
}

impl CrowdSender {
    /// Notes a cheer.
    pub fn cheer(&mut self, now: Moment, kind: u8) -> Result<(), Error> {
        if usize::from(kind) >= CHEER_KINDS {
            let message = format!("a cheer's kind is {kind}, but must be below {CHEER_KINDS}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.pay(now)?;
        self.cheers.resize(self.cheers.len().max(usize::from(kind) + 1), 0);
        self.cheers[usize::from(kind)] += 1;
        Ok(())
    }

    /// Notes a vote, unless one in this poll awaits its receipt.
    pub fn vote(&mut self, now: Moment, poll: u64, choice: u8) -> Result<(), Error> {
        if self.votes.len() >= OPEN_POLLS && !self.votes.contains_key(&poll) {
            let message = format!("{OPEN_POLLS} votes have no receipt yet");
            return Err(Error::new(ErrorKind::TooMany, message));
        }
        self.pay(now)?;
        self.votes.entry(poll).or_insert((choice, now));
        Ok(())
    }

    fn pay(&mut self, now: Moment) -> Result<(), Error> {
        self.rate.take(now).then_some(()).ok_or_else(|| {
            let message =
                format!("the limit is {} cheers and votes a second", limits::CROWD_INPUT.0);
            Error::new(ErrorKind::TooMany, message)
        })
    }

    /// Makes all votes due, for a new link.
    pub fn repeat(&mut self, now: Moment) {
        self.votes.values_mut().for_each(|(_, due)| *due = now);
    }

    /// When a vote is next due.
    pub fn deadline(&self) -> Option<Moment> {
        self.votes.values().map(|&(_, due)| due).min()
    }

    /// What is to be sent now.
    pub fn poll(&mut self, now: Moment) -> Option<CrowdInput> {
        let mut crowd_input =
            CrowdInput { cheers: std::mem::take(&mut self.cheers), ballots: Vec::new() };
        for (&poll, (choice, due)) in self.votes.iter_mut().filter(|(_, (_, due))| *due <= now) {
            *due = now + REPEAT;
            crowd_input.ballots.push(Ballot { voter: 0, poll, choice: (*choice).into() });
        }
        (crowd_input != CrowdInput::default()).then_some(crowd_input)
    }

    /// The poll, choice and outcome of a vote that this receipt is the first to answer.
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
