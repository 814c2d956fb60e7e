//! Turns cheers, ballots and pointers into changes of the crowd's totals.
//!
//! The counter records who has voted, so that each voter counts once. That record is stored in the
//! journal, but is not part of the game's state or its snapshots.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use hushnet_base::limits;
use hushnet_proto::{Ballot, CrowdInput, Receipt, Run, VoteOutcome, crowd_change, fact::Kind};
use hushnet_sim::{
    Attendance, CHEER_KINDS, CLOSED_POLLS, Crowd, CrowdChange, OPEN_POLLS, POLL_CHOICES, Pointers,
    Poll, attendance_of,
};

use crate::Rules;

/// How many counts `CrowdInput::cheers` may have: each kind with no side, and for each side.
pub const CHEER_COUNTS: usize = CHEER_KINDS * (1 + POLL_CHOICES as usize);

/// The least time between two changes of the cheers and the votes.
const TALLY_INTERVAL: Duration = Duration::from_millis(100);
/// The least time between two changes of the size of the audience and the queue.
const ATTENDANCE_INTERVAL: Duration = Duration::from_secs(1);

/// The ballots of one poll.
#[derive(Default)]
struct PollRecord {
    id: u64,
    /// Each voter's choice.
    voters: BTreeMap<u64, u8>,
    /// The number of votes for each choice.
    totals: Vec<u64>,
    /// How many voters with no ticket each IP address has had, since the area last started.
    by_network: BTreeMap<u64, u32>,
}

impl PollRecord {
    /// Whether the game's crowd has these totals. Ballots of format 1 do not say how many choices
    /// their poll has, so the crowd's list may be longer.
    fn is_published_in(&self, crowd: &Crowd) -> bool {
        crowd.votes(self.id).starts_with(&self.totals)
    }
}

/// Counts the crowd's input for one area.
#[derive(Default)]
pub struct CrowdCounter {
    /// The most voters in one poll whose ballots name the same network.
    pub votes_per_address: u32,
    /// Oldest first. Closed polls are kept too, for draws, for the backend, and for voters whose
    /// receipt was lost.
    polls: VecDeque<PollRecord>,
    /// The cheers that are not counted yet, as in `CrowdInput::cheers`.
    cheers: Vec<u64>,
    pending: Vec<Ballot>,
    pointers: Pointers,
    attendance: Attendance,
    /// The earliest tick of the next change of each kind.
    tally_at: u64,
    pointers_at: u64,
    attendance_at: u64,
}

/// The result of counting the pending input.
#[derive(Default)]
pub struct Count {
    /// The changes that bring the game's crowd up to date.
    pub changes: Vec<CrowdChange>,
    /// The ballots that the journal must store.
    pub counted: Vec<Ballot>,
    /// The answer to each ballot.
    pub receipts: Vec<Receipt>,
}

/// Adds cheers to a running sum. Both are laid out as `CrowdInput::cheers` is.
pub fn add_cheers(sums: &mut Vec<u64>, cheers: &[u64]) {
    sums.resize(sums.len().max(cheers.len()).min(CHEER_COUNTS), 0);
    for (sum, count) in sums.iter_mut().zip(cheers) {
        *sum = sum.saturating_add(*count);
    }
}

/// The index of a cheer in `CrowdInput::cheers`.
pub fn cheer_index(side: Option<u8>, kind: u8) -> usize {
    side.map_or(0, |side| usize::from(side) + 1) * CHEER_KINDS + usize::from(kind)
}

impl CrowdCounter {
    /// Adds input for the next count. Its ballots must name their voters.
    pub fn add(&mut self, input: CrowdInput) {
        add_cheers(&mut self.cheers, &input.cheers);
        let room = limits::PENDING_BALLOTS.saturating_sub(self.pending.len());
        self.pending.extend(input.ballots.into_iter().take(room));
        if let Some(grid) = input.pointers {
            self.pointers = Pointers::from_cells(&grid.cells);
        }
    }

    /// Sets the number of watchers.
    pub fn set_audience(&mut self, watchers: u32) {
        let step = 10_u32.pow(watchers.checked_ilog10().unwrap_or(0).saturating_sub(1));
        self.attendance.audience = watchers / step * step;
    }

    /// Sets the number of players in the queue.
    pub fn set_waiting(&mut self, waiting: u32) {
        self.attendance.waiting = waiting;
    }

    /// Records a ballot that has been counted. It replaces the voter's earlier one.
    pub fn record(&mut self, ballot: &Ballot) {
        let id = ballot.poll;
        let at = self.polls.iter().position(|poll| poll.id == id).unwrap_or_else(|| {
            self.polls.push_back(PollRecord { id, ..PollRecord::default() });
            self.polls.len() - 1
        });
        let PollRecord { voters, totals, by_network, .. } = &mut self.polls[at];
        let choice = ballot.choice.min(u32::from(POLL_CHOICES) - 1) as usize;
        let choices = ballot.choices.min(POLL_CHOICES.into()) as usize;
        totals.resize(totals.len().max(choices).max(choice + 1), 0);
        totals[choice] += 1;
        if let Some(earlier) = voters.insert(ballot.voter, choice as u8) {
            totals[usize::from(earlier)] -= 1;
        } else if ballot.network != 0 {
            *by_network.entry(ballot.network).or_default() += 1;
        }
    }

    /// Repeats what a journal's run did to the record of ballots.
    pub fn replay(&mut self, run: &Run) {
        for ballot in &run.ballots {
            self.record(ballot);
        }
        for kind in run.facts.iter().filter_map(|fact| fact.kind.as_ref()) {
            if let Kind::CrowdChange(change) = kind
                && let Some(crowd_change::Kind::Votes(tally)) = &change.kind
                && tally.votes.is_empty()
            {
                self.polls.retain(|poll| poll.id != tally.poll);
            } else if let Kind::Tally(all) = kind {
                self.polls.retain(|poll| all.polls.iter().any(|tally| tally.poll == poll.id));
            }
        }
    }

    /// Every ballot that is remembered.
    pub fn all(&self) -> Vec<Ballot> {
        self.polls.iter().flat_map(|poll| self.ballots(poll.id, 0)).collect()
    }

    /// A poll's ballots in the order of their voters, starting at the voter `from`.
    pub fn ballots(&self, poll: u64, from: u64) -> impl Iterator<Item = Ballot> {
        self.find(poll).into_iter().flat_map(move |record| {
            let choices = record.totals.len() as u32;
            let voters = record.voters.range(from..);
            voters.map(move |(&voter, &choice)| Ballot {
                voter,
                poll,
                choice: choice.into(),
                choices,
                network: 0,
            })
        })
    }

    fn find(&self, poll: u64) -> Option<&PollRecord> {
        self.polls.iter().find(|record| record.id == poll)
    }

    /// Counts what is due at `tick`. `open_polls` is called only if the result depends on them.
    pub fn count<E>(
        &mut self,
        (tick, rules): (u64, &Rules),
        crowd: &Crowd,
        open_polls: impl FnOnce() -> Result<Vec<Poll>, E>,
    ) -> Result<Count, E> {
        let mut count = Count::default();
        let has_work = !self.pending.is_empty()
            || !self.cheers.is_empty()
            || self.polls.iter().any(|poll| !poll.is_published_in(crowd));
        if has_work && tick >= self.tally_at {
            self.tally_at = tick + rules.ticks_in(TALLY_INTERVAL);
            let mut open = open_polls()?;
            open.truncate(OPEN_POLLS);
            self.count_cheers(crowd, &open, &mut count.changes);
            self.count_ballots(&open, &mut count);
            self.publish_votes(crowd, &open, &mut count.changes);
        }
        if tick >= self.pointers_at && self.pointers != *crowd.pointers() {
            self.pointers_at = tick + rules.ticks_in(limits::POINTER_INTERVAL);
            count.changes.push(CrowdChange::Pointers(self.pointers.clone()));
        }
        if tick >= self.attendance_at && self.attendance != attendance_of(crowd) {
            self.attendance_at = tick + rules.ticks_in(ATTENDANCE_INTERVAL);
            count.changes.push(CrowdChange::Attendance(self.attendance));
        }
        Ok(count)
    }

    /// Lets the next [`count`](Self::count) take all pending input, however recent the last was.
    pub fn make_due(&mut self) {
        (self.tally_at, self.pointers_at, self.attendance_at) = (0, 0, 0);
    }

    fn count_cheers(&mut self, crowd: &Crowd, open: &[Poll], changes: &mut Vec<CrowdChange>) {
        let cheers = std::mem::take(&mut self.cheers);
        let new = |side, kind| cheers.get(cheer_index(side, kind)).copied().unwrap_or(0);
        let mut add = |side: Option<u8>, added: [u64; CHEER_KINDS]| {
            let old = |kind| side.map_or(crowd.cheers(kind), |side| crowd.side_cheers(side, kind));
            let totals = std::array::from_fn(|kind| old(kind as u8).saturating_add(added[kind]));
            changes
                .extend((added != [0; CHEER_KINDS]).then_some(CrowdChange::Cheers(side, totals)));
        };
        let of_everybody = |kind: usize| {
            let of_sides = (0..POLL_CHOICES).map(|side| new(Some(side), kind as u8));
            of_sides.fold(new(None, kind as u8), u64::saturating_add)
        };
        add(None, std::array::from_fn(of_everybody));
        let sides = open.iter().filter(|poll| poll.is_for_sides()).map(Poll::choices).max();
        for side in 0..sides.unwrap_or(0) {
            add(Some(side), std::array::from_fn(|kind| new(Some(side), kind as u8)));
        }
    }

    fn count_ballots(&mut self, open: &[Poll], count: &mut Count) {
        for mut ballot in std::mem::take(&mut self.pending) {
            let (record, network) = (self.find(ballot.poll), std::mem::take(&mut ballot.network));
            let of_network = record.and_then(|record| record.by_network.get(&network));
            let is_at_limit = of_network.is_some_and(|&count| count >= self.votes_per_address);
            let voters = record.map(|record| &record.voters);
            let earlier = voters.and_then(|voters| voters.get(&ballot.voter)).copied();
            let is_full = voters.is_some_and(|voters| voters.len() >= limits::POLL_VOTERS);
            let poll = open.iter().find(|poll| poll.id() == ballot.poll);
            let may_change = poll.is_some_and(Poll::is_revocable);
            let outcome = match (earlier, poll) {
                (Some(choice), _) if !may_change || ballot.choice == u32::from(choice) => {
                    ballot.choice = choice.into();
                    VoteOutcome::Counted
                }
                (_, None) => VoteOutcome::Closed,
                (_, Some(poll)) if ballot.choice >= u32::from(poll.choices()) => {
                    VoteOutcome::NoSuchChoice
                }
                (None, _) if is_full => VoteOutcome::Full,
                (None, _) if is_at_limit => VoteOutcome::AddressLimit,
                (_, Some(poll)) => {
                    let counted = Ballot { choices: poll.choices().into(), ..ballot };
                    self.record(&Ballot { network, ..counted });
                    count.counted.push(counted);
                    VoteOutcome::Counted
                }
            };
            count.receipts.push(Receipt { ballot: Some(ballot), outcome: outcome.into() });
        }
    }

    /// Publishes the totals that have changed and are not sealed, and forgets the oldest closed
    /// polls.
    fn publish_votes(&mut self, crowd: &Crowd, open: &[Poll], changes: &mut Vec<CrowdChange>) {
        let open_poll = |id| open.iter().find(|poll| poll.id() == id);
        let closed = self.polls.iter().filter(|record| open_poll(record.id).is_none()).count();
        let mut excess = closed.saturating_sub(CLOSED_POLLS);
        self.polls.retain(|record| {
            let poll = open_poll(record.id);
            if !record.is_published_in(crowd) {
                let mut totals = record.totals.clone();
                totals.resize(totals.len().max(crowd.votes(record.id).len()), 0);
                let is_hidden = poll.is_some_and(Poll::is_sealed);
                changes.extend((!is_hidden).then_some(CrowdChange::Votes(record.id, totals)));
            } else if poll.is_none() && excess > 0 {
                excess -= 1;
                changes.push(CrowdChange::Votes(record.id, Vec::new()));
                return false;
            }
            true
        });
    }
}
