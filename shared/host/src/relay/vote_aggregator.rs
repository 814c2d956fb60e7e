//! Gathers cheers and ballots on their way to the host, and takes receipts back.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use hushnet_base::{ClientId, LinkId, Moment, NetAction, TokenBucket, limits};
use hushnet_proto::{Ballot, CrowdInput, Receipt, Receipts, VoteOutcome, server_message};
use hushnet_sim::CHEER_KINDS;

/// How long voices are gathered.
const GATHER: Duration = Duration::from_millis(50);
/// How long a receipt is waited for, when room is short. Its voter has asked again by then.
const EXPIRY: Duration = Duration::from_secs(10);
/// Twice a client's own burst, since the network bunches what it sent evenly, and all that a
/// watcher can save up for one turn.
const BURST: u32 =
    2 * limits::CROWD_INPUT.1 + limits::CROWD_INPUT.0 * limits::LONGEST_FLUSH.as_secs() as u32;

#[derive(Default)]
pub(super) struct VoteAggregator {
    rates: BTreeMap<LinkId, TokenBucket>,
    /// Links whose ticket does not allow cheers and votes.
    pub muted: BTreeSet<LinkId>,
    gathered: CrowdInput,
    pub send_at: Option<Moment>,
    /// By voter and poll: where the receipt goes, and since when it is awaited.
    awaited: BTreeMap<(u64, u64), (LinkId, Moment)>,
    swept_at: Moment,
    /// Receipts that wait for their watchers' turns.
    owed: BTreeMap<LinkId, Receipts>,
    /// The links that have a seat.
    pub seated: BTreeSet<LinkId>,
    /// Receipts that wait for the feed to reach a tick, and their voters and polls. A receipt tells
    /// whether a poll is open, so it must not get ahead of a broadcast delay.
    held: VecDeque<(u64, Receipt)>,
    held_for: BTreeSet<(u64, u64)>,
}

fn key_of(receipt: &Receipt) -> (u64, u64) {
    let Ballot { voter, poll, .. } = receipt.ballot.unwrap_or_default();
    (voter, poll)
}

impl VoteAggregator {
    /// Takes a client's voices, as far as its rate allows. It can vote only as itself. Returns
    /// the answer to votes that it may not cast.
    pub fn hear_client(
        &mut self,
        now: Moment,
        link: LinkId,
        client: ClientId,
        mut crowd_input: CrowdInput,
    ) -> Option<NetAction> {
        let fresh = || TokenBucket::new(limits::CROWD_INPUT.0, BURST);
        let rate = self.rates.entry(link).or_insert_with(fresh);
        crowd_input.ballots.retain(|_| rate.take(now));
        crowd_input.ballots.iter_mut().for_each(|ballot| ballot.voter = client.number());
        if self.muted.contains(&link) {
            let forbidden =
                |ballot| Receipt { ballot: Some(ballot), outcome: VoteOutcome::Forbidden.into() };
            let receipts: Vec<_> = crowd_input.ballots.into_iter().map(forbidden).collect();
            return (!receipts.is_empty()).then(|| message((link, Receipts { receipts })));
        }
        for count in &mut crowd_input.cheers {
            *count = (0..*count).take_while(|_| rate.take(now)).count() as u64;
        }
        self.hear(now, link, crowd_input);
        None
    }

    /// Takes voices as they are.
    pub fn hear(&mut self, now: Moment, link: LinkId, crowd_input: CrowdInput) {
        self.send_at.get_or_insert(now + GATHER);
        self.gathered.cheers.resize(CHEER_KINDS, 0);
        for (sum, count) in self.gathered.cheers.iter_mut().zip(crowd_input.cheers) {
            *sum = sum.saturating_add(count);
        }
        if now >= self.swept_at + EXPIRY {
            self.swept_at = now;
            self.awaited.retain(|_, (_, since)| now < *since + EXPIRY);
        }
        for ballot in crowd_input.ballots {
            if self.awaited.len().max(self.gathered.ballots.len()) < limits::PENDING_BALLOTS {
                self.awaited.insert((ballot.voter, ballot.poll), (link, now));
                self.gathered.ballots.push(ballot);
            }
        }
    }

    /// Holds receipts back until the feed has reached a tick. Returns those of seated players.
    pub fn hold(&mut self, tick: u64, mut receipts: Vec<Receipt>) -> Vec<Receipt> {
        receipts.retain(|receipt| {
            let link = self.awaited.get(&key_of(receipt)).map(|(link, _)| link);
            let is_seated = link.is_some_and(|link| self.seated.contains(link));
            if !is_seated
                && self.held.len() < limits::PENDING_BALLOTS
                && self.held_for.insert(key_of(receipt))
            {
                self.held.push_back((tick, *receipt));
            }
            is_seated
        });
        receipts
    }

    /// The receipts that need not be held back once the feed has reached this tick.
    pub fn release(&mut self, sealed: u64) -> Vec<Receipt> {
        let due = std::iter::from_fn(|| self.held.pop_front_if(|(tick, _)| *tick <= sealed));
        due.map(|(_, receipt)| receipt).inspect(|r| _ = self.held_for.remove(&key_of(r))).collect()
    }

    /// Forgets the receipts of ticks that were lost. Their voters are still asking.
    pub fn drop_held(&mut self) {
        self.release(u64::MAX);
    }

    pub fn forget(&mut self, link: LinkId) {
        self.seated.remove(&link);
        self.rates.remove(&link);
        self.muted.remove(&link);
        self.owed.remove(&link);
    }

    /// The messages for the host, if they are due.
    pub fn poll(&mut self, now: Moment) -> Vec<CrowdInput> {
        if self.send_at.take_if(|at| *at <= now).is_none() {
            return Vec::new();
        }
        let CrowdInput { cheers, ballots } = std::mem::take(&mut self.gathered);
        let ballots = ballots.chunks(limits::BALLOTS_PER_MESSAGE);
        let ballots =
            ballots.map(|chunk| CrowdInput { cheers: Vec::new(), ballots: chunk.to_vec() });
        let cheers =
            cheers.iter().any(|&n| n > 0).then_some(CrowdInput { cheers, ballots: Vec::new() });
        cheers.into_iter().chain(ballots).collect()
    }

    /// Sorts receipts by link. Returns the messages for those links that have no turn to wait for.
    pub fn answer(
        &mut self,
        receipts: Vec<Receipt>,
        has_turns: impl Fn(LinkId) -> bool,
    ) -> impl Iterator<Item = NetAction> {
        let mut at_once = BTreeMap::<LinkId, Receipts>::new();
        for receipt in receipts {
            if let Some((link, _)) = self.awaited.remove(&key_of(&receipt)) {
                let by_link = if has_turns(link) { &mut self.owed } else { &mut at_once };
                by_link.entry(link).or_default().receipts.push(receipt);
            }
        }
        at_once.into_iter().map(message)
    }

    /// The receipts of a watcher whose turn it is.
    pub fn collect(&mut self, link: LinkId) -> Option<NetAction> {
        self.owed.remove_entry(&link).map(message)
    }

    pub fn footprint(&self) -> usize {
        self.rates.len() + self.awaited.len() + self.owed.len() + self.held.len()
    }
}

fn message((link, receipts): (LinkId, Receipts)) -> NetAction {
    NetAction::to_client(link, server_message::Kind::Receipts(receipts))
}
