//! The host's ledger of who has voted. It is journalled beside the snapshots, not in them.

use std::collections::{BTreeMap, VecDeque};

use hushnet_base::limits;
use hushnet_proto::{Ballot, CrowdInput, Receipt, VoteOutcome};
use hushnet_sim::{CHEER_KINDS, Crowd, OPEN_POLLS, Poll, crowd_of, totals_of};

/// Polls that are remembered. A voter whose receipt was lost gets it again after its poll closed.
const KEPT_POLLS: usize = 2 * OPEN_POLLS;

#[derive(Default)]
pub(super) struct Ballots {
    /// Each poll's voters and their choices, oldest poll first.
    polls: VecDeque<(u64, BTreeMap<u64, u8>)>,
    cheers: [u64; CHEER_KINDS],
    waiting: Vec<Ballot>,
}

/// What came of the cheers and ballots that were waiting.
pub(super) struct Count {
    pub crowd: Crowd,
    pub counted: Vec<Ballot>,
    pub receipts: Vec<Receipt>,
}

impl Ballots {
    pub fn hear(&mut self, crowd_input: CrowdInput) {
        self.cheers
            .iter_mut()
            .zip(crowd_input.cheers)
            .for_each(|(sum, n)| *sum = sum.saturating_add(n));
        let room = limits::PENDING_BALLOTS.saturating_sub(self.waiting.len());
        self.waiting.extend(crowd_input.ballots.into_iter().take(room));
    }

    pub fn has_news(&self) -> bool {
        !self.waiting.is_empty() || self.cheers != [0; CHEER_KINDS]
    }

    /// Enters a ballot that was counted.
    pub fn enter(&mut self, ballot: &Ballot) {
        let at = self.polls.iter().position(|(id, _)| *id == ballot.poll).unwrap_or_else(|| {
            self.polls.push_back((ballot.poll, BTreeMap::new()));
            self.polls.len() - 1
        });
        self.polls[at].1.insert(ballot.voter, ballot.choice as u8);
    }

    /// Forgets the polls that a tally no longer has.
    pub fn keep_those_of(&mut self, crowd: &Crowd) {
        self.polls.retain(|(id, _)| !crowd.votes(*id).is_empty());
    }

    /// Every ballot that is remembered.
    pub fn all(&self) -> Vec<Ballot> {
        let ballots = self.polls.iter().flat_map(|&(poll, ref voters)| {
            voters.iter().map(move |(&voter, &choice)| Ballot {
                voter,
                poll,
                choice: choice.into(),
            })
        });
        ballots.collect()
    }

    /// Adds what is waiting to a crowd's totals.
    pub fn count(&mut self, crowd: &Crowd, open: &[Poll]) -> Count {
        let open = &open[..open.len().min(OPEN_POLLS)];
        let (mut cheers, polls) = totals_of(crowd);
        let (mut polls, mut counted, mut receipts) = (polls.to_vec(), Vec::new(), Vec::new());
        for (total, new) in cheers.iter_mut().zip(std::mem::take(&mut self.cheers)) {
            *total = total.saturating_add(new);
        }
        for mut ballot in std::mem::take(&mut self.waiting) {
            let voters = self.polls.iter().find(|(id, _)| *id == ballot.poll).map(|poll| &poll.1);
            let earlier = voters.and_then(|voters| voters.get(&ballot.voter));
            let outcome = match (earlier, open.iter().find(|poll| poll.id() == ballot.poll)) {
                (Some(&choice), _) => {
                    ballot.choice = choice.into();
                    VoteOutcome::Counted
                }
                (_, None) => VoteOutcome::Closed,
                (_, Some(poll)) if ballot.choice >= u32::from(poll.choices()) => {
                    VoteOutcome::NoSuchChoice
                }
                _ if voters.is_some_and(|v| v.len() >= limits::POLL_VOTERS) => VoteOutcome::Full,
                (_, Some(poll)) => {
                    add_vote(&mut polls, poll, ballot.choice as usize);
                    self.enter(&ballot);
                    counted.push(ballot);
                    VoteOutcome::Counted
                }
            };
            receipts.push(Receipt { ballot: Some(ballot), outcome: outcome.into() });
        }
        let mut excess = polls.len().saturating_sub(KEPT_POLLS);
        polls.retain(|(id, _)| {
            let dropped = excess > 0 && open.iter().all(|poll| poll.id() != *id);
            excess -= usize::from(dropped);
            !dropped
        });
        Count { crowd: crowd_of(cheers, polls), counted, receipts }
    }
}

fn add_vote(polls: &mut Vec<(u64, Vec<u64>)>, poll: &Poll, choice: usize) {
    let at = polls.iter().position(|(id, _)| *id == poll.id()).unwrap_or_else(|| {
        polls.push((poll.id(), Vec::new()));
        polls.len() - 1
    });
    let votes = &mut polls[at].1;
    votes.resize(votes.len().max(poll.choices().into()), 0);
    votes[choice] += 1;
}
