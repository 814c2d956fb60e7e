//! A mesh peer's desync recovery. It compares hash windows, computes verdicts, and requests a
//! transfer from the winner.
//!
//! There is no negotiation. Both peers compute the verdict from the claims in their heartbeats, and
//! only the loser acts.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{Backoff, ClientId, LinkId, Moment, RepairLimiter, StateMachine, TokenBucket};
use hushnet_proto::{CheckpointSummary, Claims};
use hushnet_protocol::{AreaTime, Rules};
use hushnet_sim::{Game, Setup};

use super::{
    LinksInput, SessionInput,
    hash_window::{Overlap, WindowEntry},
    heartbeat::Urgency,
    history::WINDOW,
    messages::{HashOutcome, HistorySummary, MeshOutput, RepairInput, TransferCause},
    validation::read_transfer,
    verdict::{rank, verdict},
};

/// The first and the longest wait before a transfer is requested again. The wait doubles, because a
/// new transfer cancels one that is still in progress.
const RETRY_DELAY: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(64));
/// How many transfers are sent to one neighbour: per second, and in a burst.
const TRANSFER_RATE: (u32, u32) = (2, 4);
/// A streak of recoveries ends this long after the last one, provided that all neighbours agree.
const STREAK_ENDS: Duration = Duration::from_secs(3);
/// How long a passive peer between players waits for a player to back its own state, before it
/// adopts a different one.
const BACKING_WAIT: Duration = Duration::from_secs(1);

struct Neighbour {
    link: LinkId,
    /// The neighbour's latest claims.
    claims: Claims,
    /// The claims that are being sent to the neighbour.
    sent_claims: Claims,
    /// The number of the neighbour's last request that was answered.
    served: u32,
    transfer_rate: TokenBucket,
    /// Since when the neighbour has had a backed state that differs from this peer's.
    differs_since: Option<Moment>,
}

/// An outstanding request for a transfer.
struct Request {
    peer: ClientId,
    cause: TransferCause,
    retry_at: Moment,
    _span: tracing::Span,
}

/// The player who backs a history. It breaks ties in a verdict.
#[derive(Clone, Copy, Default)]
struct Sponsor {
    /// The area time since which the player's simulation has run without a freeze.
    running_since: AreaTime,
    id: u64,
}

impl Sponsor {
    fn of(claims: &Claims) -> Self {
        Self { running_since: claims.sponsor_started_at, id: claims.sponsor }
    }
}

/// A checkpoint at which the same facts gave different states.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Mismatch {
    /// How many transfers the session had processed, which identifies the history.
    transfers: u64,
    tick: u64,
}

/// The result of comparing this peer's history with a neighbour's.
struct Judgement {
    /// `Less` if this peer must adopt the neighbour's history.
    ordering: Ordering,
    /// Whether both histories had applied the same facts where their states first differ.
    same_facts: bool,
}

/// Detects and repairs desyncs with neighbours. At most one transfer is requested at a time.
pub struct Repair<G: Game> {
    me: ClientId,
    rules: Rules,
    neighbours: BTreeMap<ClientId, Neighbour>,
    /// This peer's hash window, oldest first.
    window: Vec<WindowEntry>,
    summary: HistorySummary,
    /// Whether this peer lies between players.
    transit: bool,
    request: Option<Request>,
    /// The number of the last request.
    request_number: u32,
    backoff: Backoff,
    /// How many transfers have been passed to the session. No request is made until the session's
    /// summary reflects all of them.
    transfers: u64,
    /// How many recoveries in a row have led to this history.
    streak: u32,
    recovered_at: Moment,
    sponsor: Sponsor,
    /// Rate-limits the transfers of a game that is not deterministic.
    limiter: RepairLimiter,
    /// The last mismatch for which a replay was requested.
    replay_requested: Option<Mismatch>,
    /// The game's setup, once this peer has a state.
    setup: Option<Setup>,
    /// For each kind of [`HashOutcome`], the last checkpoint that was reported.
    reported: [u64; 4],
    out: VecDeque<MeshOutput<G>>,
}

impl<G: Game> Repair<G> {
    pub(super) fn new(me: ClientId, rules: Rules, setup: Option<Setup>) -> Self {
        Self {
            me,
            rules,
            setup,
            neighbours: BTreeMap::new(),
            window: Vec::new(),
            summary: HistorySummary::default(),
            transit: false,
            request: None,
            request_number: 0,
            backoff: Backoff::new(RETRY_DELAY.0, RETRY_DELAY.1),
            transfers: 0,
            streak: 0,
            recovered_at: Moment::ZERO,
            sponsor: Sponsor::default(),
            limiter: RepairLimiter::default(),
            replay_requested: None,
            reported: [0; 4],
            out: VecDeque::new(),
        }
    }

    /// Whether a transfer has been requested from a neighbour and has not arrived yet.
    pub fn is_awaiting_transfer(&self) -> bool {
        self.request.is_some()
    }

    fn handle_summary(&mut self, mut summary: HistorySummary) {
        let old = std::mem::take(&mut self.window);
        let was_backed = |new: &CheckpointSummary| {
            old.iter().any(|p| p.backed && (p.summary.tick, p.summary.hash) == (new.tick, new.hash))
        };
        let entry = |checkpoint| WindowEntry {
            backed: summary.running_since.is_some() || was_backed(&checkpoint),
            summary: checkpoint,
        };
        self.window =
            std::mem::take(&mut summary.checkpoint_summaries).into_iter().map(entry).collect();
        self.summary = summary;
    }

    /// Marks as backed each checkpoint that a neighbour claims with the same hash and as backed.
    /// Returns whether any was newly marked.
    fn update_backing(&mut self, peer: ClientId) -> bool {
        let claims = &self.neighbours[&peer].claims;
        let mut changed = false;
        for entry in self.window.iter_mut().filter(|entry| !entry.backed) {
            let CheckpointSummary { tick, hash, .. } = entry.summary;
            if claims.finals.iter().any(|c| c.backed && (c.tick, c.hash) == (tick, hash)) {
                entry.backed = true;
                changed = true;
                self.sponsor = Sponsor::of(claims);
            }
        }
        changed
    }

    /// The part of this peer's claims that is the same for all neighbours.
    fn common_claims(&self) -> Claims {
        let own = self
            .summary
            .running_since
            .filter(|_| self.streak == 0)
            .map(|running_since| Sponsor { running_since, id: self.me.number() });
        let sponsor = own.unwrap_or(self.sponsor);
        let HistorySummary { open, settled, replayed, .. } = self.summary;
        Claims {
            open,
            settled,
            replayed,
            streak: self.streak,
            sponsor_started_at: sponsor.running_since,
            sponsor: sponsor.id,
            ..Claims::default()
        }
    }

    /// Tells the session the outcome of a comparison, once for each checkpoint and kind.
    fn report(&mut self, peer: ClientId, outcome: HashOutcome) {
        let (kind, tick, name) = match outcome {
            HashOutcome::Agreed(tick) => (0, tick, None),
            HashOutcome::KnowledgeGap(tick) => (1, tick, Some("knowledge gap")),
            HashOutcome::NonDeterminism(tick) => (2, tick, Some("non-determinism")),
            HashOutcome::Catastrophic(tick) => (3, tick, Some("catastrophic")),
        };
        if self.reported[kind] < tick {
            self.reported[kind] = tick;
            if let Some(outcome) = name {
                drop(
                    tracing::info_span!("desync", outcome, tick, neighbour = %peer.player(0))
                        .entered(),
                );
            }
            self.out.push_back(MeshOutput::Session(SessionInput::Compared(outcome)));
        }
    }

    /// Compares hash windows with a neighbour and reports the outcome. Also starts the repairs that
    /// need no transfer: a replay or a recount.
    fn compare(&mut self, now: Moment, peer: ClientId) {
        let neighbour = self.neighbours.get_mut(&peer).expect("the compared peer is a neighbour");
        let overlap = Overlap::new(&self.window, &neighbour.claims);
        let mut found = Vec::from_iter(overlap.agreed().map(HashOutcome::Agreed));
        let disputed = overlap.disputed().filter(|(_, claim)| claim.backed).last();
        if disputed.is_some() && neighbour.differs_since.is_none() {
            found.extend(disputed.map(|(_, claim)| HashOutcome::Catastrophic(claim.tick)));
        }
        neighbour.differs_since = disputed.map(|_| neighbour.differs_since.unwrap_or(now));
        if let Some((ours, theirs)) = self.summary.open.zip(neighbour.claims.open)
            && ours.tick == theirs.tick
            && ours.hash != theirs.hash
            && overlap.agrees()
        {
            let same_facts = ours.digest == theirs.digest;
            found.push(if same_facts {
                HashOutcome::NonDeterminism(ours.tick)
            } else {
                HashOutcome::KnowledgeGap(ours.tick)
            });
        }
        if let Some((entry, claim)) = overlap.disputed().last()
            && entry.summary.digest == claim.digest
        {
            let agreed = overlap.agreed();
            let mismatch = Mismatch { transfers: self.summary.transfers, tick: claim.tick };
            if self.summary.replayed < claim.tick {
                if self.replay_requested.replace(mismatch) != Some(mismatch) {
                    let from = agreed.unwrap_or(self.window[0].summary.tick);
                    self.out.push_back(MeshOutput::Session(SessionInput::Replay(from)));
                }
            } else if neighbour.claims.replayed >= claim.tick && agreed.is_some() {
                // Both have replayed, and still differ. This needs an agreed checkpoint to be
                // proof, since otherwise one of them may simply have adopted a corrupted state.
                found.push(HashOutcome::NonDeterminism(claim.tick));
            }
        }
        if let Some(theirs) = &neighbour.claims.checkpoint_summary {
            let same = |entry: &&WindowEntry| {
                (entry.summary.tick, entry.summary.hash) == (theirs.tick, theirs.hash)
            };
            if self
                .window
                .iter()
                .find(same)
                .is_some_and(|entry| rank(&entry.summary) < rank(theirs))
            {
                self.out.push_back(MeshOutput::Session(SessionInput::Recount(theirs.clone())));
            }
        }
        for outcome in found {
            self.report(peer, outcome);
        }
    }

    /// Decides between this peer's history and a neighbour's, or returns `None` if that is not
    /// possible yet.
    fn judge(&self, now: Moment, neighbour: &Neighbour) -> Option<Judgement> {
        let claims = &neighbour.claims;
        let overlap = Overlap::new(&self.window, claims);
        if overlap.agrees() {
            return Some(Judgement { ordering: Ordering::Equal, same_facts: true });
        }
        let theirs = claims.checkpoint_summary.as_ref()?;
        let (entry, _) = overlap.disputed().find(|(_, c)| c.backed && c.tick == theirs.tick)?;
        let (first, first_claim) = overlap.disputed().last()?;
        let same_facts = first.summary.digest == first_claim.digest;
        if same_facts && self.summary.replayed.min(claims.replayed) < first_claim.tick {
            return None;
        }
        let ordering = if entry.backed {
            let is_settled = theirs.tick >= self.summary.settled.max(claims.settled);
            is_settled
                .then(|| verdict((&entry.summary, &self.common_claims()), (theirs, claims)))?
        } else {
            let may_get_backed =
                self.transit && self.window.iter().rev().take(3).any(|entry| entry.backed);
            (!may_get_backed || now >= neighbour.differs_since? + BACKING_WAIT)
                .then_some(Ordering::Less)?
        };
        Some(Judgement { ordering, same_facts })
    }

    /// Whether the neighbour is more than a hash window ahead, or has a state while this peer has
    /// none.
    fn is_far_behind(&self, neighbour: &Neighbour) -> bool {
        let span = WINDOW as u64 * u64::from(self.rules.checkpoint_ticks);
        let ours = self.window.last().map(|entry| entry.summary.tick + span);
        neighbour.claims.finals.last().map(|claim| claim.tick) > ours
    }

    /// Starts, repeats or withdraws the request for a transfer.
    fn update_request(&mut self, now: Moment) {
        if self.summary.transfers < self.transfers {
            return;
        }
        let mut tried = None;
        if let Some(request) = &self.request {
            let still_needed = self.neighbours.get(&request.peer).is_some_and(|neighbour| {
                self.judge(now, neighbour).is_none_or(|judgement| judgement.ordering.is_lt())
            });
            if still_needed && now < request.retry_at {
                return;
            }
            tried = self.request.take().map(|request| request.peer).filter(|_| still_needed);
        }
        let ahead = self.neighbours.iter().filter(|(_, neighbour)| self.is_far_behind(neighbour));
        // After a request has timed out, try the next neighbour in id order.
        let ahead = ahead.min_by_key(|&(&peer, _)| Some(peer) <= tried);
        let winners = self.neighbours.iter().filter_map(|(&peer, neighbour)| {
            let Judgement { ordering, same_facts } = self.judge(now, neighbour)?;
            let allowed = !same_facts || now >= self.limiter.opens_at();
            (ordering.is_lt() && allowed)
                .then(|| (neighbour.claims.checkpoint_summary.as_ref().map(rank), peer, same_facts))
        });
        let (peer, cause) = match (ahead, winners.max()) {
            (Some((&peer, _)), _) => (peer, TransferCause::CatchUp),
            (None, Some((_, peer, same_facts))) => {
                if same_facts {
                    self.limiter.try_start(now);
                }
                (peer, TransferCause::Verdict)
            }
            (None, None) => return,
        };
        if tried.is_none() {
            self.backoff.reset();
        }
        self.request_number = self.request_number.wrapping_add(1).max(1);
        let _span = tracing::info_span!("recovery", ?cause, neighbour = %peer.player(0));
        self.request = Some(Request { peer, cause, retry_at: now + self.backoff.wait(), _span });
    }

    fn handle_transfer(&mut self, now: Moment, peer: ClientId, bytes: Bytes) {
        let Some(Request { cause, .. }) = self.request.take_if(|request| request.peer == peer)
        else {
            return;
        };
        let transfer = match read_transfer::<G>(bytes, &self.rules, self.setup.as_ref()) {
            Ok(transfer) => transfer,
            Err(close_reason) => {
                return self
                    .out
                    .push_back(MeshOutput::Links(LinksInput::Close(peer, close_reason)));
            }
        };
        if let Some(Neighbour { claims, .. }) = self.neighbours.get(&peer) {
            // Inherit the sender's streak, so that a history that is passed along a chain of peers
            // does not have to build up a streak at each of them.
            let own = self.streak.saturating_add((cause == TransferCause::Verdict).into());
            self.streak = own.max(claims.streak);
            self.sponsor = Sponsor::of(claims);
        }
        self.setup = Some(transfer.world.setup().clone());
        self.transfers += 1;
        self.recovered_at = now;
        self.out.push_back(MeshOutput::Session(SessionInput::Transfer(Box::new(transfer), cause)));
    }

    /// Answers a neighbour's request for a transfer, and updates the claims that are sent to it.
    fn update_neighbour(&mut self, now: Moment, peer: ClientId) {
        let common = self.common_claims();
        let neighbour = self.neighbours.get_mut(&peer).expect("the peer is a neighbour");
        let asked = self.request.as_ref().is_some_and(|request| request.peer == peer);
        let is_unanswered = ![0, neighbour.served].contains(&neighbour.claims.transfer_request)
            && !self.window.is_empty();
        // Do not serve a neighbour while also requesting from it. Two peers that made their
        // verdicts at different checkpoints would otherwise swap states.
        if is_unanswered && !asked && neighbour.transfer_rate.take(now) {
            neighbour.served = neighbour.claims.transfer_request;
            self.out.push_back(MeshOutput::Session(SessionInput::SendTransfer {
                link: neighbour.link,
                with_setup: neighbour.claims.needs_setup,
            }));
        }
        let overlap = Overlap::new(&self.window, &neighbour.claims);
        let checkpoint_summary =
            overlap.summary_to_send(common.settled.max(neighbour.claims.settled)).cloned();
        let transfer_request = if asked { self.request_number } else { 0 };
        let claims = Claims {
            finals: overlap.finals(),
            checkpoint_summary,
            transfer_request,
            needs_setup: asked && self.setup.is_none(),
            ..common
        };
        if claims == neighbour.sent_claims {
            return;
        }
        let backed = |claims: &Claims| claims.finals.iter().rfind(|claim| claim.backed).copied();
        let urgent_part =
            |claims: &Claims| (claims.transfer_request, claims.checkpoint_summary.clone());
        let new_part =
            |claims: &Claims| (claims.finals.last().copied(), claims.open, claims.replayed);
        let urgency = if urgent_part(&claims) != urgent_part(&neighbour.sent_claims)
            && urgent_part(&claims) != (0, None)
        {
            Urgency::Burst
        } else if new_part(&claims) != new_part(&neighbour.sent_claims)
            || backed(&claims) != backed(&neighbour.sent_claims)
        {
            if overlap.agrees() { Urgency::Once } else { Urgency::Burst }
        } else {
            Urgency::None
        };
        neighbour.sent_claims.clone_from(&claims);
        self.out.push_back(MeshOutput::Links(LinksInput::Claims(peer, claims, urgency)));
    }

    /// Re-evaluates the neighbour `only`, or all neighbours if it is `None`.
    fn review(&mut self, now: Moment, only: Option<ClientId>) {
        let all: Vec<_> = self.neighbours.keys().copied().collect();
        let mut changed = only.is_none();
        for &peer in all.iter().filter(|&&peer| only.is_none_or(|only| only == peer)) {
            changed |= self.update_backing(peer);
            self.compare(now, peer);
        }
        if now >= self.recovered_at + STREAK_ENDS
            && self.neighbours.values().all(|r| r.differs_since.is_none())
        {
            self.streak = 0;
        }
        let outstanding = |repair: &Self| repair.request.as_ref().map(|_| repair.request_number);
        let before = outstanding(self);
        self.update_request(now);
        changed |= outstanding(self) != before;
        for peer in all.into_iter().filter(|&peer| changed || only == Some(peer)) {
            self.update_neighbour(now, peer);
        }
    }
}

impl<G: Game> StateMachine for Repair<G> {
    type In = RepairInput;
    type Out = MeshOutput<G>;

    fn handle(&mut self, now: Moment, input: RepairInput) {
        let mut only = None;
        match input {
            RepairInput::Up(peer, link) => {
                let transfer_rate = TokenBucket::new(TRANSFER_RATE.0, TRANSFER_RATE.1);
                let neighbour = Neighbour {
                    link,
                    claims: Claims::default(),
                    sent_claims: Claims::default(),
                    served: 0,
                    transfer_rate,
                    differs_since: None,
                };
                self.neighbours.insert(peer, neighbour);
            }
            RepairInput::Down(peer) => drop(self.neighbours.remove(&peer)),
            RepairInput::Claims(peer, claims) => {
                let Some(neighbour) = self.neighbours.get_mut(&peer) else { return };
                neighbour.claims = claims;
                only = Some(peer);
            }
            RepairInput::Transfer(peer, bytes) => self.handle_transfer(now, peer, bytes),
            RepairInput::Summary(summary) => self.handle_summary(summary),
            RepairInput::Transit(transit) => return self.transit = transit,
        }
        self.review(now, only);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.review(now, None);
    }

    /// Only the request needs a timer. The other waits are checked on each heartbeat, and those
    /// arrive about twice a second.
    fn poll_timeout(&self) -> Option<Moment> {
        self.request.as_ref().map(|request| request.retry_at)
    }

    fn poll_output(&mut self) -> Option<MeshOutput<G>> {
        self.out.pop_front()
    }
}
