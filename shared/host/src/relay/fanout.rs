//! Writes one area's feed to its watchers.
//!
//! The cost of a watcher is per packet, whatever the packet holds. So batches are merged into one
//! write per flush interval. Watchers are written to in turn, which spreads the writes evenly over
//! the interval.

mod http;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{
    Channel, ClientId, CloseReason, LinkId, Moment, NetAction, NetEvent, StateMachine, TokenBucket,
    earliest, limits, trace,
};
use hushnet_proto::{
    AreaInfo, ClientMessage, CloseCode, DrainNotice, Feed, Receipt, ServerMessage, Start, Watch,
    client_message, server_message,
};
use hushnet_protocol::SetupSender;
use hushnet_sim::Setup;
use prost::Message;

use super::{
    Audience, FeedSource, SnapshotSlot, audience::RETRY_WHEN_FULL, audience_count::AudienceCount,
    feed_history::FeedHistory, messages::FanoutInput, origin::Origin, repairs::Repairs,
    vote_aggregator::VoteAggregator,
};
use crate::relay::RelayOutput;

/// The time between two bursts of writes, unless the flush interval is short. A longer time would make
/// the bursts large enough to overflow socket buffers.
const BURST_INTERVAL: Duration = Duration::from_millis(20);
/// The most lost time that one burst makes up for. A node that is later than this is overloaded,
/// and its flush interval lengthens by the remainder.
const MAX_CATCH_UP: Duration = Duration::from_millis(50);
/// How often a link with no new batches gets an empty write, to show that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(400);
/// A backlogged link is closed once it has not been written to for this long.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(30);

/// A fan-out's counters and gauges.
#[derive(Clone, Copy, Debug, Default)]
pub struct FanoutCounts {
    /// Watchers connected now.
    pub watchers: usize,
    /// Relays connected now.
    pub relays: usize,
    /// Messages that watchers sent after their hello.
    pub messages_after_join: u64,
    /// Links closed for breaking the protocol.
    pub refused: u64,
}

struct Subscriber {
    /// `None` for a relay.
    client: Option<ClientId>,
    /// The first tick that the subscriber has not been sent.
    next_tick: Option<u64>,
    /// The generation of the history whose player table the subscriber has.
    generation: Option<u64>,
    /// A checkpoint whose state the subscriber holds. Starting from it avoids skipping ahead to the
    /// newest snapshot.
    anchor: Option<u64>,
    /// The incarnation that `next_tick` and `anchor` refer to, until they have been checked against
    /// the lineage.
    incarnation: Option<u64>,
    written_at: Moment,
    backlogged: bool,
    /// The clock epoch and the broadcast delay in the last welcome that the subscriber was sent.
    welcomed: Option<(u64, Duration)>,
    messages: TokenBucket,
    /// The checkpoint whose snapshot a relay has asked for.
    wanted_snapshot: Option<u64>,
    told_to_move: bool,
    setup_sender: SetupSender,
}

/// Subscribers that agree in this are sent the same bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FeedKey {
    /// The first tick to send, or `None` for a keep-alive.
    from: Option<u64>,
    has_table: bool,
    is_relay: bool,
}

/// How watchers are told to leave a node that is draining.
struct Drain {
    within: Duration,
    /// The relays to move to. Each entry gets an equal share of the watchers.
    successors: Vec<String>,
}

/// Serves the feed and the snapshots of one area.
pub struct Fanout {
    audience: Arc<Audience>,
    source: Option<FeedSource>,
    /// Whether the link to the source has ended, and no new one has been welcomed.
    is_source_lost: bool,
    /// On a relay this arrives after the source. Requests for it wait until then.
    setup: Setup,
    history: FeedHistory,
    watchers: BTreeMap<LinkId, Subscriber>,
    /// Downstream relays. They take no turns, and are written to as soon as there is a new batch.
    relays: BTreeMap<LinkId, Subscriber>,
    /// The last watcher that had its turn.
    cursor: LinkId,
    /// The moment up to which turns have been given.
    paced_until: Moment,
    heartbeat_at: Moment,
    /// A cache of encoded feed messages, so that subscribers at the same position share one
    /// encoding.
    encoded: BTreeMap<FeedKey, Bytes>,
    origin: Origin,
    /// The links that carry a POST, each with the time at which it is closed.
    posts: BTreeMap<LinkId, Moment>,
    /// When the last request came over HTTP.
    requested_at: Option<Moment>,
    drain: Option<Drain>,
    repairs: Repairs,
    vote_aggregator: VoteAggregator,
    audience_count: AudienceCount,
    counts: FanoutCounts,
    out: VecDeque<RelayOutput>,
}

impl Fanout {
    /// A fan-out that has no source yet. Links that open meanwhile wait for one.
    pub fn new(audience: Arc<Audience>, snapshot_slot: impl SnapshotSlot) -> Self {
        Self {
            history: FeedHistory::new(audience.clone(), Box::new(snapshot_slot)),
            audience,
            source: None,
            is_source_lost: false,
            setup: Setup::default(),
            watchers: BTreeMap::new(),
            relays: BTreeMap::new(),
            cursor: LinkId(0),
            paced_until: Moment::ZERO,
            heartbeat_at: Moment::ZERO,
            encoded: BTreeMap::new(),
            origin: Origin::default(),
            posts: BTreeMap::new(),
            requested_at: None,
            drain: None,
            repairs: Repairs::default(),
            vote_aggregator: VoteAggregator::default(),
            audience_count: AudienceCount::default(),
            counts: FanoutCounts::default(),
            out: VecDeque::new(),
        }
    }

    /// The current counters and gauges.
    pub fn counts(&self) -> FanoutCounts {
        FanoutCounts { watchers: self.watchers.len(), relays: self.relays.len(), ..self.counts }
    }

    /// The broadcast delay: how far behind the game the feed is kept.
    pub fn delay(&self) -> Duration {
        self.history.delay
    }

    /// Fills in the area's flush interval, broadcast delay and number of watchers.
    pub fn describe(&self, area: &mut AreaInfo) {
        let interval =
            self.source.as_ref().map(|source| self.audience.interval(source.rules.flush));
        area.flush_interval_ms = interval.unwrap_or_default().as_millis() as u32;
        area.watchers = self.watchers.len() as u32;
        area.broadcast_delay_ms = self.history.delay.as_millis() as u32;
    }

    /// How many batches, facts, ballots and links are held.
    pub fn footprint(&self) -> usize {
        self.history.footprint()
            + self.vote_aggregator.footprint()
            + self.origin.footprint()
            + self.posts.len()
            + self.watchers.len()
            + self.relays.len()
    }

    fn open(&mut self, now: Moment, link: LinkId, client: Option<ClientId>, watch: Watch) {
        if client.is_some() && !self.audience.admit() {
            let close_reason =
                CloseReason::full("the server has no room for more watchers", RETRY_WHEN_FULL);
            return self.close(link, Some(close_reason));
        }
        if self.watchers.is_empty() {
            self.paced_until = now;
        }
        if watch.resume_tick.is_some() {
            self.history.record_resume(now);
        }
        let messages = TokenBucket::new(limits::WATCHER_MESSAGES.0, limits::WATCHER_MESSAGES.1);
        let subscriber = Subscriber {
            client,
            next_tick: watch.resume_tick,
            generation: None,
            anchor: watch.anchor,
            incarnation: Some(watch.incarnation),
            written_at: now,
            backlogged: false,
            welcomed: None,
            messages,
            wanted_snapshot: None,
            told_to_move: false,
            setup_sender: SetupSender::default(),
        };
        let subscribers = if client.is_some() { &mut self.watchers } else { &mut self.relays };
        subscribers.insert(link, subscriber);
        self.write(now, link, true);
    }

    fn close(&mut self, link: LinkId, close_reason: Option<CloseReason>) {
        self.audience.release(self.watchers.remove(&link).is_some().into());
        self.counts.refused +=
            u64::from(close_reason.as_ref().is_some_and(|c| c.code == CloseCode::Refused));
        self.relays.remove(&link);
        self.origin.forget(link);
        self.posts.remove(&link);
        self.repairs.forget(link);
        self.vote_aggregator.forget(link);
        self.audience_count.forget(link);
        self.out.extend(
            close_reason.map(|close_reason| RelayOutput::Net(NetAction::Close(link, close_reason))),
        );
    }

    fn set_source(&mut self, now: Moment, source: FeedSource) {
        let links: Vec<_> = self.watchers.keys().chain(self.relays.keys()).copied().collect();
        let fork = self.source.as_ref().and_then(|old| old.lineage.fork(&source.lineage));
        self.is_source_lost = false;
        if self
            .source
            .as_ref()
            .is_some_and(|old| (old.epoch, old.delay) != (source.epoch, source.delay))
        {
            self.origin.interrupt(now);
        }
        match self.source.replace(source) {
            None => {
                for link in links {
                    self.write(now, link, true);
                }
            }
            Some(_) if fork.is_some_and(|fork| !fork.can_resume_at(self.history.end())) => {
                self.history.clear();
                self.vote_aggregator.drop_held();
                self.encoded.clear();
                let close_reason = CloseReason::new(CloseCode::Stale, "the area has restarted");
                for link in links {
                    self.close(link, Some(close_reason.clone()));
                }
            }
            Some(_) => {}
        }
    }

    fn handle_link(&mut self, now: Moment, link: LinkId, event: NetEvent) {
        let Some(subscriber) = self.watchers.get_mut(&link).or(self.relays.get_mut(&link)) else {
            return self.handle_request_link(link, event);
        };
        let bytes = match event {
            NetEvent::Backlogged(backlogged) => return subscriber.backlogged = backlogged,
            NetEvent::Closed(_) => return self.close(link, None),
            NetEvent::Received(_, bytes) => bytes,
        };
        use client_message::Kind::{Audience, CrowdInput, Mismatch, SetupRequest};
        let kind = ClientMessage::decode(bytes).ok().and_then(|message| message.kind);
        // These requests are part of joining, and the size of the setup limits their number.
        if let Some(SetupRequest(request)) = kind {
            return match subscriber.setup_sender.request(request) {
                Ok(()) => self.send_setup(link),
                Err(close_reason) => self.close(link, Some(close_reason)),
            };
        }
        self.counts.messages_after_join += u64::from(subscriber.client.is_some());
        if subscriber.client.is_some() && !subscriber.messages.take(now) {
            return self.close(link, Some(CloseReason::refused("too many messages")));
        }
        match (kind, subscriber.client) {
            (Some(Mismatch(report)), Some(client)) => {
                let expected_hash = self.history.past.hash_at(report.tick);
                self.out.extend(self.repairs.request((link, client), report, expected_hash))
            }
            (Some(Mismatch(request)), None) => {
                subscriber.wanted_snapshot = Some(request.tick);
                self.write(now, link, false);
            }
            (Some(CrowdInput(crowd_input)), Some(client)) => self.out.extend(
                self.vote_aggregator
                    .add_from_client(now, link, client, crowd_input)
                    .map(RelayOutput::Net),
            ),
            (Some(CrowdInput(crowd_input)), None) => {
                self.vote_aggregator.add(now, link, crowd_input)
            }
            (Some(Audience(report)), None) => self.audience_count.update(link, report.watchers),
            _ => {
                let close_reason = CloseReason::refused(
                    "a watcher may only cheer, vote, point or report a mismatch",
                );
                self.close(link, Some(close_reason));
            }
        }
    }

    /// Answers a link's request for the setup, if the setup is here.
    fn send_setup(&mut self, link: LinkId) {
        let is_here = self.source.as_ref().is_some_and(|it| it.setup_hash == self.setup.hash());
        let subscriber = self.watchers.get_mut(&link).or(self.relays.get_mut(&link));
        if let Some(subscriber) = subscriber.filter(|_| is_here) {
            let chunks = subscriber.setup_sender.answer(link, &self.setup);
            self.out.extend(chunks.into_iter().map(RelayOutput::Net));
        }
    }

    /// Sends a link everything that it lacks: a welcome, a drain notice, receipts, a snapshot and
    /// batches.
    fn write(&mut self, now: Moment, link: LinkId, even_if_empty: bool) {
        let audience = self.audience_count.audience(self.watchers.len());
        let subscriber = self.watchers.get_mut(&link).or(self.relays.get_mut(&link));
        let Some((subscriber, source)) = subscriber.zip(self.source.as_ref()) else { return };
        if subscriber.backlogged {
            if now >= subscriber.written_at + BACKLOG_TIMEOUT {
                self.close(link, Some(CloseReason::refused("the feed is not being read")));
            }
            return;
        }
        let news = (source.epoch, source.delay.max(self.history.delay));
        if subscriber.welcomed.replace(news) != Some(news) {
            let welcome = server_message::Kind::Welcome(source.welcome_to_feed(now, &self.history));
            self.out.push_back(RelayOutput::Net(NetAction::to_client(link, welcome)));
        }
        if let Some(Drain { within, successors }) =
            self.drain.as_ref().filter(|_| subscriber.client.is_some())
            && !std::mem::replace(&mut subscriber.told_to_move, true)
        {
            let share = (link.0 % successors.len().max(1) as u64) as usize;
            let address = successors.get(share).cloned().unwrap_or_default();
            let notice = DrainNotice { within_ms: within.as_millis() as u32, address };
            let notice = server_message::Kind::DrainNotice(notice);
            self.out.push_back(RelayOutput::Net(NetAction::to_client(link, notice)));
        }
        self.out.extend(self.vote_aggregator.take_receipts(link).map(RelayOutput::Net));
        let history = &self.history;
        if let Some(id) = subscriber.incarnation.take() {
            for tick in [&mut subscriber.next_tick, &mut subscriber.anchor] {
                tick.take_if(|tick| !source.lineage.continues(id, *tick));
            }
        }
        let is_lost = |tick| !history.continues_from(tick) && !history.is_just_ahead(tick, source);
        let restart = subscriber.next_tick.is_none_or(is_lost);
        let wanted =
            subscriber.wanted_snapshot.is_some_and(|tick| Some(tick) <= history.checkpoint);
        if let Some(snapshot) = (restart || wanted).then(|| history.snapshot()).flatten() {
            if restart {
                // A relay is sent the whole history, so that watchers from a lost relay can resume
                // on it.
                let oldest = history.oldest().filter(|_| subscriber.client.is_none());
                let anchor = subscriber.anchor.take().filter(|&tick| history.continues_from(tick));
                let checkpoint = anchor.unwrap_or(snapshot.tick).min(snapshot.tick);
                (subscriber.next_tick, subscriber.generation) = (oldest.or(Some(checkpoint)), None);
                let start = Start { checkpoint, ..Start::default() };
                self.out.push_back(RelayOutput::Net(NetAction::to_client(
                    link,
                    server_message::Kind::Start(start),
                )));
            }
            subscriber.wanted_snapshot = None;
            self.out.push_back(RelayOutput::Net(NetAction::Send(
                link,
                Channel::Bulk,
                snapshot.message,
            )));
        }
        let from = subscriber.next_tick.filter(|&tick| history.continues_from(tick));
        let has_new_data = from.is_some() && subscriber.next_tick != history.sealed;
        if has_new_data || even_if_empty || now >= subscriber.written_at + HEARTBEAT {
            let key = FeedKey {
                from,
                has_table: subscriber.generation == Some(history.generation),
                is_relay: subscriber.client.is_none(),
            };
            if from.is_some() {
                subscriber.next_tick = history.sealed;
                subscriber.generation = Some(history.generation);
            }
            let encode = || {
                let is_traced = key.is_relay && has_new_data;
                let feed = Feed {
                    interval_ms: self.audience.interval(source.rules.flush).as_millis() as u32,
                    audience,
                    trace: if is_traced { history.trace.clone() } else { String::new() },
                    ..from.map_or_else(Feed::default, |from| history.feed_from(from, key.has_table))
                };
                ServerMessage { kind: Some(server_message::Kind::Feed(feed)) }
                    .encode_to_vec()
                    .into()
            };
            let message = self.encoded.entry(key).or_insert_with(encode).clone();
            subscriber.written_at = now;
            self.out.push_back(RelayOutput::Net(NetAction::Send(link, Channel::Stream, message)));
        }
    }

    fn send_receipts(&mut self, receipts: Vec<Receipt>) {
        let has_turns = |link| self.watchers.contains_key(&link);
        self.out
            .extend(self.vote_aggregator.route_receipts(receipts, has_turns).map(RelayOutput::Net));
    }

    /// The flush interval divided by the number of watchers, and when the next burst of turns is due.
    /// It is `None` if there is no source or no watcher.
    fn next_turns(&self) -> Option<(Duration, Moment)> {
        let interval = self.audience.interval(self.source.as_ref()?.rules.flush);
        let turn = interval.checked_div(self.watchers.len() as u32)?;
        Some((turn, self.paced_until + turn.max(BURST_INTERVAL.min(interval / 4))))
    }

    fn give_turns(&mut self, now: Moment) {
        let Some((turn, _)) = self.next_turns().filter(|&(_, at)| now >= at) else { return };
        self.paced_until = self.paced_until.max(now.saturating_sub(MAX_CATCH_UP + turn));
        while self.paced_until + turn <= now {
            self.paced_until += turn;
            let later = self.watchers.range((Bound::Excluded(self.cursor), Bound::Unbounded));
            let Some((&next, _)) = later.chain(&self.watchers).next() else { return };
            self.cursor = next;
            self.write(now, self.cursor, false);
        }
    }
}

impl StateMachine for Fanout {
    type In = FanoutInput;
    type Out = RelayOutput;

    fn handle(&mut self, now: Moment, input: FanoutInput) {
        match input {
            FanoutInput::Opened(link, client, watch) => self.open(now, link, client, watch),
            FanoutInput::Net(link, event) => self.handle_link(now, link, event),
            FanoutInput::CrowdInput(link, client, crowd_input) => self.out.extend(
                self.vote_aggregator
                    .add_from_client(now, link, client, crowd_input)
                    .map(RelayOutput::Net),
            ),
            FanoutInput::Seated(link, true) => drop(self.vote_aggregator.seated.insert(link)),
            FanoutInput::Seated(link, false) => drop(self.vote_aggregator.seated.remove(&link)),
            FanoutInput::Gone(link) => self.vote_aggregator.forget(link),
            FanoutInput::Source(source) => self.set_source(now, source),
            FanoutInput::Setup(setup) => {
                self.setup = setup;
                let links: Vec<_> =
                    self.watchers.keys().chain(self.relays.keys()).copied().collect();
                for link in links {
                    self.send_setup(link);
                }
            }
            FanoutInput::SourceLost => self.is_source_lost = true,
            FanoutInput::Fetch(link, game, object) => {
                self.requested_at = Some(now);
                self.origin.open(now, link, game, object);
            }
            FanoutInput::Voices(link, client, voices) => {
                self.handle_post(now, link, client, voices)
            }
            FanoutInput::Limit(link, limit) => {
                self.vote_aggregator.limits.insert(link, limit);
            }
            FanoutInput::Audience(total) => self.audience_count.total = total,
            FanoutInput::Delay(delay) => {
                self.history.delay = delay;
                self.origin.interrupt(now);
            }
            FanoutInput::Drain(within, successors) => {
                self.drain = Some(Drain { within, successors })
            }
            FanoutInput::Batch(mut batch) => {
                let (tick, watchers, relays) =
                    (batch.first_tick, self.watchers.len(), self.relays.len());
                trace::pass_on(&mut batch.trace, || {
                    tracing::info_span!("fan out", tick, watchers, relays)
                });
                self.history.add_batch(batch);
            }
            FanoutInput::Snapshot(snapshot) => self.history.add_snapshot(snapshot),
            FanoutInput::Receipts(receipts) if self.history.delay.is_zero() => {
                self.send_receipts(receipts)
            }
            FanoutInput::Receipts(receipts) => {
                let for_players = self.vote_aggregator.hold(self.history.end(), receipts);
                self.send_receipts(for_players);
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        let audience = self.audience_count.audience(self.watchers.len());
        let has_new_data =
            self.source.as_ref().is_some_and(|source| self.history.release(now, source, audience));
        if has_new_data || now >= self.heartbeat_at {
            self.encoded.clear();
            self.heartbeat_at = now + HEARTBEAT;
            for link in self.relays.keys().copied().collect::<Vec<_>>() {
                self.write(now, link, false);
            }
        }
        let due = self.vote_aggregator.release(self.history.sealed.unwrap_or(0));
        self.send_receipts(due);
        self.give_turns(now);
        self.serve_requests(now, audience);
        self.out.extend(self.vote_aggregator.poll(now).into_iter().map(RelayOutput::CrowdInput));
        self.out
            .extend(self.audience_count.poll(now, self.watchers.len()).map(RelayOutput::Audience));
        let repairs_at = self.repairs.deadline(self.history.checkpoint.unwrap_or(0));
        if let Some(snapshot) =
            repairs_at.filter(|&at| at <= now).and_then(|_| self.history.snapshot())
        {
            self.out.extend(self.repairs.serve(now, &snapshot));
        }
    }

    /// A delayed repair needs no timer of its own, because the watchers' turns wake the machine
    /// often enough.
    fn poll_timeout(&self) -> Option<Moment> {
        earliest([
            self.next_turns().map(|(_, at)| at),
            self.source.as_ref().and_then(|source| self.history.deadline(source)),
            (!self.relays.is_empty()).then_some(self.heartbeat_at),
            self.vote_aggregator.deadline(),
            self.requests_deadline(),
            self.audience_count.deadline(self.watchers.len()),
        ])
    }

    fn poll_output(&mut self) -> Option<RelayOutput> {
        self.out.pop_front()
    }
}

impl Drop for Fanout {
    fn drop(&mut self) {
        self.audience.release(self.watchers.len());
    }
}
