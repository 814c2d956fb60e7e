//! A peer's recovery part: it compares hash windows, finds verdicts, and asks the winner.
//!
//! There is no handshake. Both sides judge by what their beats carry, and only the loser acts.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{Backoff, ClientId, LinkId, Moment, RepairLimiter, StateMachine, TokenBucket};
use hushnet_proto::{CheckpointSummary, Claims};
use hushnet_protocol::{AreaTime, Rules};
use hushnet_sim::Game;

use super::{
    LinksInput, SessionInput,
    hash_window::{Overlap, Page},
    heartbeat::Urgency,
    history::WINDOW,
    messages::{HashOutcome, HistorySummary, MeshOutput, RepairInput, TransferCause},
    validation::read_transfer,
    verdict::{rank, verdict},
};

/// How long a transfer is awaited before it is asked for again. The wait doubles, since a new
/// transfer cancels the one under way.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(64));
/// Transfers to one neighbour per second, and in a burst.
const SERVINGS: (u32, u32) = (2, 4);
/// A run of recoveries is over after this long, once all neighbours agree.
const STREAK_ENDS: Duration = Duration::from_secs(3);
/// How long a passive peer between players waits to hear that its own state is backed too.
const BACKING_WAIT: Duration = Duration::from_secs(1);

struct Rival {
    link: LinkId,
    claims: Claims,
    told: Claims,
    /// Its last request that was answered.
    served: u32,
    servings: TokenBucket,
    differs_since: Option<Moment>,
}

struct Ask {
    peer: ClientId,
    cause: TransferCause,
    again_at: Moment,
    _span: tracing::Span,
}

/// Has at most one request under way.
pub struct Repair<G: Game> {
    me: ClientId,
    rules: Rules,
    rivals: BTreeMap<ClientId, Rival>,
    pages: Vec<Page>,
    summary: HistorySummary,
    transit: bool,
    ask: Option<Ask>,
    /// The number of the last request, and the wait for its answer.
    want: u32,
    patience: Backoff,
    /// Transfers handed to the session. Nothing is judged until it has seen to all.
    transfers: u64,
    streak: u32,
    recovered_at: Moment,
    /// The age and the id of the player who vouches for this history.
    sponsor: (AreaTime, u64),
    /// Spaces out the transfers of a game that is not deterministic.
    gate: RepairLimiter,
    /// The last dispute that called for a replay: which history it was in, and at which tick.
    replay_asked: Option<(u64, u64)>,
    /// The last checkpoint that was reported on, for each kind.
    reported: [u64; 4],
    out: VecDeque<MeshOutput<G>>,
}

impl<G: Game> Repair<G> {
    pub(super) fn new(me: ClientId, rules: Rules) -> Self {
        Self {
            me,
            rules,
            rivals: BTreeMap::new(),
            pages: Vec::new(),
            summary: HistorySummary::default(),
            transit: false,
            ask: None,
            want: 0,
            patience: Backoff::new(PATIENCE.0, PATIENCE.1),
            transfers: 0,
            streak: 0,
            recovered_at: Moment::ZERO,
            sponsor: (0, 0),
            gate: RepairLimiter::default(),
            replay_asked: None,
            reported: [0; 4],
            out: VecDeque::new(),
        }
    }

    /// Whether it has asked a neighbour for a history.
    pub fn is_asking(&self) -> bool {
        self.ask.is_some()
    }

    fn take_summary(&mut self, mut summary: HistorySummary) {
        let old = std::mem::take(&mut self.pages);
        let was_backed = |new: &CheckpointSummary| {
            old.iter().any(|p| {
                p.backed
                    && (p.checkpoint_summary.tick, p.checkpoint_summary.hash)
                        == (new.tick, new.hash)
            })
        };
        let page = |checkpoint_summary| Page {
            backed: summary.born.is_some() || was_backed(&checkpoint_summary),
            checkpoint_summary,
        };
        self.pages =
            std::mem::take(&mut summary.checkpoint_summaries).into_iter().map(page).collect();
        self.summary = summary;
    }

    /// A state that a neighbour has too is backed by whoever backs it there.
    fn take_backing(&mut self, peer: ClientId) -> bool {
        let (claims, mut news) = (&self.rivals[&peer].claims, false);
        for page in self.pages.iter_mut().filter(|page| !page.backed) {
            let CheckpointSummary { tick, hash, .. } = page.checkpoint_summary;
            if claims.finals.iter().any(|c| c.backed && (c.tick, c.hash) == (tick, hash)) {
                (page.backed, news) = (true, true);
                self.sponsor = (claims.born, claims.sponsor);
            }
        }
        news
    }

    /// This peer's claims, as far as they are the same for all neighbours.
    fn standing(&self) -> Claims {
        let own =
            self.summary.born.filter(|_| self.streak == 0).map(|born| (born, self.me.number()));
        let (born, sponsor) = own.unwrap_or(self.sponsor);
        let HistorySummary { open, settled, replayed, .. } = self.summary;
        Claims { open, settled, replayed, streak: self.streak, born, sponsor, ..Claims::default() }
    }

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
            self.out.push_back(MeshOutput::Session(SessionInput::Found(outcome)));
        }
    }

    /// Reports what a neighbour's window shows, and sees to the cures that need no transfer.
    fn compare(&mut self, now: Moment, peer: ClientId) {
        let rival = self.rivals.get_mut(&peer).expect("only neighbours are compared");
        let overlap = Overlap::new(&self.pages, &rival.claims);
        let mut found = Vec::from_iter(overlap.agreed().map(HashOutcome::Agreed));
        let disputed = overlap.disputed().filter(|(_, claim)| claim.backed).last();
        if disputed.is_some() && rival.differs_since.is_none() {
            found.extend(disputed.map(|(_, claim)| HashOutcome::Catastrophic(claim.tick)));
        }
        rival.differs_since = disputed.map(|_| rival.differs_since.unwrap_or(now));
        if let Some((ours, theirs)) = self.summary.open.zip(rival.claims.open)
            && ours.tick == theirs.tick
            && ours.hash != theirs.hash
            && overlap.agrees()
        {
            let same_facts = ours.digest == theirs.digest;
            found.push(if same_facts {
                HashOutcome::NonDeterminism
            } else {
                HashOutcome::KnowledgeGap
            }(ours.tick));
        }
        if let Some((page, claim)) = overlap.disputed().last()
            && page.checkpoint_summary.digest == claim.digest
        {
            let (agreed, dispute) = (overlap.agreed(), (self.summary.transfers, claim.tick));
            if self.summary.replayed < claim.tick {
                if self.replay_asked.replace(dispute) != Some(dispute) {
                    let from = agreed.unwrap_or(self.pages[0].checkpoint_summary.tick);
                    self.out.push_back(MeshOutput::Session(SessionInput::Replay(from)));
                }
            } else if rival.claims.replayed >= claim.tick && agreed.is_some() {
                // With no common start, one of the two may only have adopted a corrupted state.
                found.push(HashOutcome::NonDeterminism(claim.tick));
            }
        }
        if let Some(theirs) = &rival.claims.checkpoint_summary {
            let same = |page: &&Page| {
                (page.checkpoint_summary.tick, page.checkpoint_summary.hash)
                    == (theirs.tick, theirs.hash)
            };
            if self
                .pages
                .iter()
                .find(same)
                .is_some_and(|page| rank(&page.checkpoint_summary) < rank(theirs))
            {
                self.out.push_back(MeshOutput::Session(SessionInput::Recount(theirs.clone())));
            }
        }
        found.into_iter().for_each(|outcome| self.report(peer, outcome));
    }

    /// `Less` if this peer must take a neighbour's history, and `None` while that is open. The flag
    /// says whether the two have the same facts.
    fn judge(&self, now: Moment, rival: &Rival) -> Option<(Ordering, bool)> {
        let (claims, overlap) = (&rival.claims, Overlap::new(&self.pages, &rival.claims));
        if overlap.agrees() {
            return Some((Ordering::Equal, true));
        }
        let theirs = claims.checkpoint_summary.as_ref()?;
        let (page, _) = overlap.disputed().find(|(_, c)| c.backed && c.tick == theirs.tick)?;
        let (first, first_claim) = overlap.disputed().last()?;
        let same_facts = first.checkpoint_summary.digest == first_claim.digest;
        if same_facts && self.summary.replayed.min(claims.replayed) < first_claim.tick {
            return None;
        }
        let ordering = if page.backed {
            let ripe = theirs.tick >= self.summary.settled.max(claims.settled);
            ripe.then(|| verdict((&page.checkpoint_summary, &self.standing()), (theirs, claims)))?
        } else {
            let hopeful = self.transit && self.pages.iter().rev().take(3).any(|page| page.backed);
            (!hopeful || now >= rival.differs_since? + BACKING_WAIT).then_some(Ordering::Less)?
        };
        Some((ordering, same_facts))
    }

    fn is_far_behind(&self, rival: &Rival) -> bool {
        let span = WINDOW as u64 * u64::from(self.rules.checkpoint_ticks);
        let ours = self.pages.last().map(|page| page.checkpoint_summary.tick + span);
        rival.claims.finals.last().map(|claim| claim.tick) > ours
    }

    /// Starts, repeats or withdraws the request.
    fn decide(&mut self, now: Moment) {
        if self.summary.transfers < self.transfers {
            return;
        }
        let mut tried = None;
        if let Some(ask) = &self.ask {
            let stands = self.rivals.get(&ask.peer).is_some_and(|rival| {
                self.judge(now, rival).is_none_or(|(ordering, _)| ordering.is_lt())
            });
            if stands && now < ask.again_at {
                return;
            }
            tried = self.ask.take().map(|ask| ask.peer).filter(|_| stands);
        }
        let ahead = self.rivals.iter().filter(|(_, rival)| self.is_far_behind(rival));
        let ahead = ahead.min_by_key(|&(&peer, _)| Some(peer) <= tried);
        let victors = self.rivals.iter().filter_map(|(&peer, rival)| {
            let (ordering, same_facts) = self.judge(now, rival)?;
            let allowed = !same_facts || now >= self.gate.opens_at();
            (ordering.is_lt() && allowed)
                .then(|| (rival.claims.checkpoint_summary.as_ref().map(rank), peer, same_facts))
        });
        let (peer, cause) = match (ahead, victors.max()) {
            (Some((&peer, _)), _) => (peer, TransferCause::CatchUp),
            (None, Some((_, peer, same_facts))) => {
                if same_facts {
                    self.gate.pass(now);
                }
                (peer, TransferCause::Verdict)
            }
            (None, None) => return,
        };
        if tried.is_none() {
            self.patience.reset();
        }
        self.want = self.want.wrapping_add(1).max(1);
        let _span = tracing::info_span!("recovery", ?cause, neighbour = %peer.player(0));
        self.ask = Some(Ask { peer, cause, again_at: now + self.patience.wait(), _span });
    }

    fn take_transfer(&mut self, now: Moment, peer: ClientId, bytes: Bytes) {
        let Some(Ask { cause, .. }) = self.ask.take_if(|ask| ask.peer == peer) else { return };
        let transfer = match read_transfer(bytes, &self.rules) {
            Ok(transfer) => transfer,
            Err(close_reason) => {
                return self
                    .out
                    .push_back(MeshOutput::Links(LinksInput::Close(peer, close_reason)));
            }
        };
        if let Some(Rival { claims, .. }) = self.rivals.get(&peer) {
            // The run goes with the history, so that a long chain breaks a cycle only once.
            let own = self.streak.saturating_add((cause == TransferCause::Verdict).into());
            (self.streak, self.sponsor) = (own.max(claims.streak), (claims.born, claims.sponsor));
        }
        (self.transfers, self.recovered_at) = (self.transfers + 1, now);
        self.out.push_back(MeshOutput::Session(SessionInput::Transfer(Box::new(transfer), cause)));
    }

    /// Answers a neighbour's request, and brings what it is told up to date.
    fn address(&mut self, now: Moment, peer: ClientId) {
        let standing = self.standing();
        let rival = self.rivals.get_mut(&peer).expect("only neighbours are addressed");
        let asked = self.ask.as_ref().is_some_and(|ask| ask.peer == peer);
        let owed = ![0, rival.served].contains(&rival.claims.want) && !self.pages.is_empty();
        // Two that have judged at different checkpoints must not swap their states.
        if owed && !asked && rival.servings.take(now) {
            rival.served = rival.claims.want;
            self.out.push_back(MeshOutput::Session(SessionInput::Serve(rival.link)));
        }
        let overlap = Overlap::new(&self.pages, &rival.claims);
        let checkpoint_summary =
            overlap.checkpoint_summary(standing.settled.max(rival.claims.settled)).cloned();
        let want = if asked { self.want } else { 0 };
        let claims = Claims { finals: overlap.finals(), checkpoint_summary, want, ..standing };
        if claims == rival.told {
            return;
        }
        let backed = |claims: &Claims| claims.finals.iter().rfind(|claim| claim.backed).copied();
        let plea = |claims: &Claims| (claims.want, claims.checkpoint_summary.clone());
        let news = |claims: &Claims| (claims.finals.last().copied(), claims.open, claims.replayed);
        let haste = if plea(&claims) != plea(&rival.told) && plea(&claims) != (0, None) {
            Urgency::Burst
        } else if news(&claims) != news(&rival.told) || backed(&claims) != backed(&rival.told) {
            if overlap.agrees() { Urgency::Once } else { Urgency::Burst }
        } else {
            Urgency::None
        };
        rival.told.clone_from(&claims);
        self.out.push_back(MeshOutput::Links(LinksInput::Claims(peer, claims, haste)));
    }

    /// Works through one neighbour's news, or else through all neighbours.
    fn review(&mut self, now: Moment, only: Option<ClientId>) {
        let all: Vec<_> = self.rivals.keys().copied().collect();
        let mut changed = only.is_none();
        for &peer in all.iter().filter(|&&peer| only.is_none_or(|only| only == peer)) {
            changed |= self.take_backing(peer);
            self.compare(now, peer);
        }
        if now >= self.recovered_at + STREAK_ENDS
            && self.rivals.values().all(|r| r.differs_since.is_none())
        {
            self.streak = 0;
        }
        let request = |repair: &Self| repair.ask.as_ref().map(|_| repair.want);
        let before = request(self);
        self.decide(now);
        changed |= request(self) != before;
        for peer in all.into_iter().filter(|&peer| changed || only == Some(peer)) {
            self.address(now, peer);
        }
    }
}

impl<G: Game> StateMachine for Repair<G> {
    type In = RepairInput;
    type Out = MeshOutput<G>;

    fn handle(&mut self, now: Moment, mail: RepairInput) {
        let mut only = None;
        match mail {
            RepairInput::Up(peer, link) => {
                let (claims, told) = Default::default();
                let servings = TokenBucket::new(SERVINGS.0, SERVINGS.1);
                let rival = Rival { link, claims, told, served: 0, servings, differs_since: None };
                self.rivals.insert(peer, rival);
            }
            RepairInput::Down(peer) => drop(self.rivals.remove(&peer)),
            RepairInput::Claims(peer, claims) => {
                let Some(rival) = self.rivals.get_mut(&peer) else { return };
                (rival.claims, only) = (claims, Some(peer));
            }
            RepairInput::Transfer(peer, bytes) => self.take_transfer(now, peer, bytes),
            RepairInput::Summary(summary) => self.take_summary(summary),
            RepairInput::Transit(transit) => return self.transit = transit,
        }
        self.review(now, only);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.review(now, None);
    }

    /// Other waits need no timer, since each neighbour's beats come twice a second.
    fn poll_timeout(&self) -> Option<Moment> {
        self.ask.as_ref().map(|ask| ask.again_at)
    }

    fn poll_output(&mut self) -> Option<MeshOutput<G>> {
        self.out.pop_front()
    }
}
