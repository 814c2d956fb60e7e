//! Records who has voted, so that each voter counts once. The record is stored in the journal, but
//! is not part of the game's state or its snapshots.

use std::collections::{BTreeMap, VecDeque};

use hushnet_base::limits;
use hushnet_proto::{Ballot, CrowdInput, Receipt, VoteOutcome};
use hushnet_sim::{CHEER_KINDS, Crowd, OPEN_POLLS, Poll, crowd_of, totals_of};

/// How many polls are remembered. Closed polls are kept too, so that a voter whose receipt was lost
/// can get it again after the poll has closed.
const KEPT_POLLS: usize = 2 * OPEN_POLLS;

#[derive(Default)]
pub(super) struct Ballots {
    /// Each poll's voters and their choices, oldest poll first.
    polls: VecDeque<(u64, BTreeMap<u64, u8>)>,
    cheers: [u64; CHEER_KINDS],
    pending: Vec<Ballot>,
}

/// The result of counting the pending cheers and ballots.
pub(super) struct CountResult {
    pub crowd: Crowd,
    pub counted: Vec<Ballot>,
    pub receipts: Vec<Receipt>,
}

impl Ballots {
    pub fn add_pending(&mut self, crowd_input: CrowdInput) {
        for (sum, count) in self.cheers.iter_mut().zip(crowd_input.cheers) {
            *sum = sum.saturating_add(count);
        }
        let room = limits::PENDING_BALLOTS.saturating_sub(self.pending.len());
        self.pending.extend(crowd_input.ballots.into_iter().take(room));
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty() || self.cheers != [0; CHEER_KINDS]
    }

    /// Records a ballot that has been counted.
    pub fn record(&mut self, ballot: &Ballot) {
        let at = self.polls.iter().position(|(id, _)| *id == ballot.poll).unwrap_or_else(|| {
            self.polls.push_back((ballot.poll, BTreeMap::new()));
            self.polls.len() - 1
        });
        self.polls[at].1.insert(ballot.voter, ballot.choice as u8);
    }

    /// Forgets the polls that are no longer in the crowd's totals.
    pub fn retain_polls_of(&mut self, crowd: &Crowd) {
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

    /// Counts the pending cheers and ballots on top of the crowd's totals.
    pub fn count(&mut self, crowd: &Crowd, open: &[Poll]) -> CountResult {
        let open = &open[..open.len().min(OPEN_POLLS)];
        let (mut cheers, polls) = totals_of(crowd);
        let mut polls = polls.to_vec();
        let mut counted = Vec::new();
        let mut receipts = Vec::new();
        for (total, new) in cheers.iter_mut().zip(std::mem::take(&mut self.cheers)) {
            *total = total.saturating_add(new);
        }
        for mut ballot in std::mem::take(&mut self.pending) {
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
                    self.record(&ballot);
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
        CountResult { crowd: crowd_of(cheers, polls), counted, receipts }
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
