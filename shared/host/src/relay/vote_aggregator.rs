//! Batches cheers, ballots and pointers on their way to the host, and routes the receipts back to
//! the voters.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use hushnet_base::{ClientId, LinkId, Moment, NetAction, TokenBucket, earliest, limits};
use hushnet_proto::{Ballot, CrowdInput, Receipt, Receipts, VoteOutcome, server_message};
use hushnet_protocol::{CHEER_COUNTS, add_cheers};

use super::pointer_grid::PointerSum;

/// How long cheers and ballots are gathered before they are sent upstream.
const BATCH_INTERVAL: Duration = Duration::from_millis(50);
/// How long a receipt is awaited before its entry may be dropped. The voter has repeated its ballot
/// by then.
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(10);
/// The burst of cheers and ballots that one client may send. It is twice the client's own burst,
/// because the network bunches packets, plus what a watcher can save up during the longest flush
/// interval.
const BURST: u32 =
    2 * limits::CROWD_INPUT.1 + limits::CROWD_INPUT.0 * limits::LONGEST_FLUSH.as_secs() as u32;

/// How the cheers and votes of a link are limited, beyond their rate.
#[derive(Clone, Copy, Debug, Default)]
pub struct VoteLimit {
    /// Whether its ticket allows none.
    pub is_muted: bool,
    /// See [`Rights::network`](hushnet_protocol::admission::Rights::network).
    pub network: u64,
}

#[derive(Default)]
pub(super) struct VoteAggregator {
    /// The rate of each identity, over all its links and POSTs.
    rates: BTreeMap<ClientId, TokenBucket>,
    pub limits: BTreeMap<LinkId, VoteLimit>,
    gathered: CrowdInput,
    send_at: Option<Moment>,
    pointers: PointerSum,
    /// The ballots that await a receipt, by voter and poll. Each has the link that the receipt goes
    /// to, and the time at which the ballot arrived.
    awaited: BTreeMap<(u64, u64), (LinkId, Moment)>,
    swept_at: Moment,
    /// Receipts that go out with their watcher's next write.
    queued: BTreeMap<LinkId, Receipts>,
    /// The links that have a seat.
    pub seated: BTreeSet<LinkId>,
    /// Receipts that wait for the feed to reach a tick. A receipt reveals whether a poll is open,
    /// so it must not get ahead of the broadcast delay.
    held: VecDeque<(u64, Receipt)>,
    /// The voter and poll of each held receipt, so that none is held twice.
    held_keys: BTreeSet<(u64, u64)>,
}

fn key_of(receipt: &Receipt) -> (u64, u64) {
    let Ballot { voter, poll, .. } = receipt.ballot.unwrap_or_default();
    (voter, poll)
}

impl VoteAggregator {
    /// Adds a client's cheers and ballots, up to its rate limit, and stamps the ballots with its
    /// proven identity. If its ticket forbids voting, returns the receipts that say so.
    pub fn add_from_client(
        &mut self,
        now: Moment,
        link: LinkId,
        client: ClientId,
        mut crowd_input: CrowdInput,
    ) -> Option<NetAction> {
        let fresh = || TokenBucket::new(limits::CROWD_INPUT.0, BURST);
        let VoteLimit { is_muted, network } = self.limits.get(&link).copied().unwrap_or_default();
        self.sweep(now);
        let rate = self.rates.entry(client).or_insert_with(fresh);
        crowd_input.ballots.retain(|_| rate.take(now));
        for ballot in &mut crowd_input.ballots {
            *ballot = Ballot { voter: client.number(), choices: 0, network, ..*ballot };
        }
        if is_muted {
            let forbidden =
                |ballot| Receipt { ballot: Some(ballot), outcome: VoteOutcome::Forbidden.into() };
            let receipts: Vec<_> = crowd_input.ballots.into_iter().map(forbidden).collect();
            return (!receipts.is_empty()).then(|| message((link, Receipts { receipts })));
        }
        crowd_input.pointers = None;
        if let Some(cell) = crowd_input.pointer {
            self.pointers.set_client(now, client, cell);
        }
        crowd_input.cheers.truncate(CHEER_COUNTS);
        for count in &mut crowd_input.cheers {
            *count = (0..*count).take_while(|_| rate.take(now)).count() as u64;
        }
        self.add(now, link, crowd_input);
        None
    }

    /// Adds cheers and ballots without checking them. They come from a relay, or are already
    /// checked.
    pub fn add(&mut self, now: Moment, link: LinkId, crowd_input: CrowdInput) {
        self.send_at.get_or_insert(now + BATCH_INTERVAL);
        add_cheers(&mut self.gathered.cheers, &crowd_input.cheers);
        if let Some(grid) = crowd_input.pointers {
            self.pointers.set_relay(now, link, grid);
        }
        self.sweep(now);
        for ballot in crowd_input.ballots {
            if self.awaited.len().max(self.gathered.ballots.len()) < limits::PENDING_BALLOTS {
                self.awaited.insert((ballot.voter, ballot.poll), (link, now));
                self.gathered.ballots.push(ballot);
            }
        }
    }

    /// Drops the entries that are no longer needed.
    fn sweep(&mut self, now: Moment) {
        if now >= self.swept_at + RECEIPT_TIMEOUT {
            self.swept_at = now;
            self.awaited.retain(|_, (_, since)| now < *since + RECEIPT_TIMEOUT);
            self.rates.retain(|_, rate| !rate.is_full(now));
        }
    }

    /// Holds receipts back until the feed reaches `tick`. Returns the receipts of seated players,
    /// who are not subject to the broadcast delay.
    pub fn hold(&mut self, tick: u64, mut receipts: Vec<Receipt>) -> Vec<Receipt> {
        receipts.retain(|receipt| {
            let link = self.awaited.get(&key_of(receipt)).map(|(link, _)| link);
            let is_seated = link.is_some_and(|link| self.seated.contains(link));
            if !is_seated
                && self.held.len() < limits::PENDING_BALLOTS
                && self.held_keys.insert(key_of(receipt))
            {
                self.held.push_back((tick, *receipt));
            }
            is_seated
        });
        receipts
    }

    /// Returns the held receipts that are due once the feed has reached `sealed`.
    pub fn release(&mut self, sealed: u64) -> Vec<Receipt> {
        let due = std::iter::from_fn(|| self.held.pop_front_if(|(tick, _)| *tick <= sealed));
        due.map(|(_, receipt)| receipt).inspect(|r| _ = self.held_keys.remove(&key_of(r))).collect()
    }

    /// Drops the held receipts, because their ticks were lost. The voters are still repeating those
    /// ballots.
    pub fn drop_held(&mut self) {
        self.release(u64::MAX);
    }

    pub fn forget(&mut self, link: LinkId) {
        self.seated.remove(&link);
        self.limits.remove(&link);
        self.queued.remove(&link);
    }

    /// The messages for the host, if they are due.
    pub fn poll(&mut self, now: Moment) -> Vec<CrowdInput> {
        let grid = self.pointers.poll(now);
        let grid = grid.map(|grid| CrowdInput { pointers: Some(grid), ..CrowdInput::default() });
        if self.send_at.take_if(|at| *at <= now).is_none() {
            return Vec::from_iter(grid);
        }
        let CrowdInput { cheers, ballots, .. } = std::mem::take(&mut self.gathered);
        let ballots = ballots.chunks(limits::BALLOTS_PER_MESSAGE);
        let ballots =
            ballots.map(|chunk| CrowdInput { ballots: chunk.to_vec(), ..CrowdInput::default() });
        let cheers =
            cheers.iter().any(|&n| n > 0).then_some(CrowdInput { cheers, ..CrowdInput::default() });
        cheers.into_iter().chain(ballots).chain(grid).collect()
    }

    /// When [`poll`](Self::poll) next has a message.
    pub fn deadline(&self) -> Option<Moment> {
        earliest([self.send_at, self.pointers.send_at])
    }

    /// Assigns each receipt to its link. A watcher's receipts are queued for its next turn. Returns
    /// the messages for all other links.
    pub fn route_receipts(
        &mut self,
        receipts: Vec<Receipt>,
        has_turns: impl Fn(LinkId) -> bool,
    ) -> impl Iterator<Item = NetAction> {
        let mut at_once = BTreeMap::<LinkId, Receipts>::new();
        for receipt in receipts {
            if let Some((link, _)) = self.awaited.remove(&key_of(&receipt)) {
                let by_link = if has_turns(link) { &mut self.queued } else { &mut at_once };
                by_link.entry(link).or_default().receipts.push(receipt);
            }
        }
        at_once.into_iter().map(message)
    }

    /// Takes the receipts that are queued for a watcher.
    pub fn take_receipts(&mut self, link: LinkId) -> Option<NetAction> {
        self.queued.remove_entry(&link).map(message)
    }

    pub fn footprint(&self) -> usize {
        self.rates.len()
            + self.awaited.len()
            + self.queued.len()
            + self.held.len()
            + self.pointers.footprint()
    }
}

fn message((link, receipts): (LinkId, Receipts)) -> NetAction {
    NetAction::to_client(link, server_message::Kind::Receipts(receipts))
}
