//! Writes one area's feed to its watchers.
//!
//! A watcher costs one packet per flush interval, whatever is in it. So batches are joined into
//! one write per interval, and watchers take turns, so that the writes are spread evenly.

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
    AreaInfo, ClientMessage, CloseCode, DrainNotice, Receipt, Start, Watch, client_message,
    server_message,
};
use prost::Message;

use super::{
    Audience, FeedSource, SnapshotSlot, audience::RETRY_WHEN_FULL, audience_count::AudienceCount,
    feed_history::FeedHistory, messages::FanoutInput, repairs::Repairs,
    vote_aggregator::VoteAggregator,
};
use crate::relay::RelayOutput;

/// The least time between two bursts of writes. Longer ones would overflow socket buffers.
const SLICE: Duration = Duration::from_millis(5);
/// The most time that one burst makes up for. A node that is later than this is overloaded, and
/// its interval stretches by the rest.
const CATCH_UP: Duration = Duration::from_millis(50);
/// A link with no news gets an empty write this often, to show that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(400);
/// A link that takes nothing for this long is cut off.
const UNREAD: Duration = Duration::from_secs(30);

/// What a relay has done so far.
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
    /// The first tick that it has not been sent.
    next_tick: Option<u64>,
    /// The checkpoint that it would rather start from than skip to the snapshot.
    anchor: Option<u64>,
    /// The incarnation that these two are of, until they are checked.
    incarnation: Option<u64>,
    written_at: Moment,
    backlogged: bool,
    /// The epoch that its last welcome named.
    epoch: Option<u64>,
    messages: TokenBucket,
    /// The checkpoint whose snapshot a relay has asked for.
    wants: Option<u64>,
    told_to_move: bool,
}

/// Serves the feed and the snapshots of one area.
pub struct Fanout {
    audience: Arc<Audience>,
    source: Option<FeedSource>,
    history: FeedHistory,
    watchers: BTreeMap<LinkId, Subscriber>,
    /// They are written to as soon as there is news.
    relays: BTreeMap<LinkId, Subscriber>,
    /// The last watcher that had its turn, and the moment up to which turns were given.
    cursor: LinkId,
    paced_until: Moment,
    heartbeat_at: Moment,
    /// The messages made since the last news, by first batch and by whether batches are joined.
    encoded: BTreeMap<(usize, bool), Bytes>,
    farewell: Option<(Duration, Vec<String>)>,
    repairs: Repairs,
    vote_aggregator: VoteAggregator,
    audience_count: AudienceCount,
    counts: FanoutCounts,
    out: VecDeque<RelayOutput>,
}

impl Fanout {
    /// A relay with no source yet. Its links wait for one.
    pub fn new(audience: Arc<Audience>, shelf: impl SnapshotSlot) -> Self {
        Self {
            history: FeedHistory::new(audience.settings.broadcast_delay, Box::new(shelf)),
            audience,
            source: None,
            watchers: BTreeMap::new(),
            relays: BTreeMap::new(),
            cursor: LinkId(0),
            paced_until: Moment::ZERO,
            heartbeat_at: Moment::ZERO,
            encoded: BTreeMap::new(),
            farewell: None,
            repairs: Repairs::default(),
            vote_aggregator: VoteAggregator::default(),
            audience_count: AudienceCount::default(),
            counts: FanoutCounts::default(),
            out: VecDeque::new(),
        }
    }

    /// What the relay has done so far.
    pub fn counts(&self) -> FanoutCounts {
        FanoutCounts { watchers: self.watchers.len(), relays: self.relays.len(), ..self.counts }
    }

    /// How far behind the game it keeps the feed.
    pub fn delay(&self) -> Duration {
        self.history.delay
    }

    /// Fills in what it knows of its area.
    pub fn describe(&self, area: &mut AreaInfo) {
        let interval =
            self.source.as_ref().map(|source| self.audience.interval(source.rules.flush));
        area.flush_interval_ms = interval.unwrap_or_default().as_millis() as u32;
        (area.watchers, area.broadcast_delay_ms) =
            (self.watchers.len() as u32, self.history.delay.as_millis() as u32);
    }

    /// How many batches, facts, ballots and links are held.
    pub fn footprint(&self) -> usize {
        self.history.footprint()
            + self.vote_aggregator.footprint()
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
            self.history.note_resumer(now);
        }
        let messages = TokenBucket::new(limits::WATCHER_MESSAGES.0, limits::WATCHER_MESSAGES.1);
        let reader = Subscriber {
            client,
            next_tick: watch.resume_tick,
            anchor: watch.anchor,
            incarnation: Some(watch.incarnation),
            written_at: now,
            backlogged: false,
            epoch: None,
            messages,
            wants: None,
            told_to_move: false,
        };
        if client.is_some() { &mut self.watchers } else { &mut self.relays }.insert(link, reader);
        self.write(now, link, true);
    }

    fn close(&mut self, link: LinkId, close_reason: Option<CloseReason>) {
        self.audience.release(self.watchers.remove(&link).is_some().into());
        self.counts.refused +=
            u64::from(close_reason.as_ref().is_some_and(|c| c.code == CloseCode::Refused));
        self.relays.remove(&link);
        self.repairs.forget(link);
        self.vote_aggregator.forget(link);
        self.audience_count.forget(link);
        self.out.extend(
            close_reason.map(|close_reason| RelayOutput::Net(NetAction::Close(link, close_reason))),
        );
    }

    fn take_source(&mut self, now: Moment, source: FeedSource) {
        let links: Vec<_> = self.watchers.keys().chain(self.relays.keys()).copied().collect();
        let fork = self.source.as_ref().and_then(|old| old.lineage.fork(&source.lineage));
        match self.source.replace(source) {
            None => links.into_iter().for_each(|link| self.write(now, link, true)),
            Some(_) if fork.is_some_and(|fork| !fork.keeps(self.history.end())) => {
                self.history.clear();
                self.vote_aggregator.drop_held();
                self.encoded.clear();
                let close_reason = CloseReason::new(CloseCode::Stale, "the area has started again");
                links.into_iter().for_each(|link| self.close(link, Some(close_reason.clone())));
            }
            Some(_) => {}
        }
    }

    fn handle_link(&mut self, now: Moment, link: LinkId, event: NetEvent) {
        let Some(reader) = self.watchers.get_mut(&link).or(self.relays.get_mut(&link)) else {
            return;
        };
        let bytes = match event {
            NetEvent::Backlogged(backlogged) => return reader.backlogged = backlogged,
            NetEvent::Closed(_) => return self.close(link, None),
            NetEvent::Received(_, bytes) => bytes,
        };
        self.counts.messages_after_join += u64::from(reader.client.is_some());
        if reader.client.is_some() && !reader.messages.take(now) {
            return self.close(link, Some(CloseReason::refused("too many messages")));
        }
        use client_message::Kind::{Audience, CrowdInput, Mismatch};
        match (ClientMessage::decode(bytes).ok().and_then(|message| message.kind), reader.client) {
            (Some(Mismatch(report)), Some(client)) => {
                let truth = self.history.hash_at(report.tick);
                self.out.extend(self.repairs.request((link, client), report, truth))
            }
            (Some(Mismatch(request)), None) => {
                reader.wants = Some(request.tick);
                self.write(now, link, false);
            }
            (Some(CrowdInput(crowd_input)), Some(client)) => self.out.extend(
                self.vote_aggregator
                    .hear_client(now, link, client, crowd_input)
                    .map(RelayOutput::Net),
            ),
            (Some(CrowdInput(crowd_input)), None) => {
                self.vote_aggregator.hear(now, link, crowd_input)
            }
            (Some(Audience(behind)), None) => self.audience_count.hear(link, behind.watchers),
            _ => {
                let close_reason =
                    CloseReason::refused("a watcher may only cheer, vote or report a mismatch");
                self.close(link, Some(close_reason));
            }
        }
    }

    /// Sends a link all that it lacks.
    fn write(&mut self, now: Moment, link: LinkId, even_if_empty: bool) {
        let audience = self.audience_count.audience(self.watchers.len());
        let reader = self.watchers.get_mut(&link).or(self.relays.get_mut(&link));
        let Some((reader, source)) = reader.zip(self.source.as_ref()) else { return };
        if reader.backlogged {
            let close_reason = || CloseReason::refused("the feed is not being read");
            return (now >= reader.written_at + UNREAD)
                .then(close_reason)
                .into_iter()
                .for_each(|c| self.close(link, Some(c)));
        }
        if reader.epoch.replace(source.epoch) != Some(source.epoch) {
            self.out
                .push_back(RelayOutput::Net(NetAction::to_client(link, source.welcome(now, 0))));
        }
        if let Some((within, successors)) =
            self.farewell.as_ref().filter(|_| reader.client.is_some())
            && !std::mem::replace(&mut reader.told_to_move, true)
        {
            let share = (link.0 % successors.len().max(1) as u64) as usize;
            let address = successors.get(share).cloned().unwrap_or_default();
            let farewell = DrainNotice { within_ms: within.as_millis() as u32, address };
            let farewell = server_message::Kind::DrainNotice(farewell);
            self.out.push_back(RelayOutput::Net(NetAction::to_client(link, farewell)));
        }
        self.out.extend(self.vote_aggregator.collect(link).map(RelayOutput::Net));
        let history = &self.history;
        if let Some(id) = reader.incarnation.take() {
            for tick in [&mut reader.next_tick, &mut reader.anchor] {
                tick.take_if(|tick| !source.lineage.continues(id, *tick));
            }
        }
        let is_lost =
            |tick| history.position(tick).is_none() && !history.is_just_ahead(tick, source);
        let restart = reader.next_tick.is_none_or(is_lost);
        let wanted = reader.wants.is_some_and(|tick| Some(tick) <= history.checkpoint);
        if let Some(snapshot) = (restart || wanted).then(|| history.snapshot()).flatten() {
            if restart {
                // A relay gets all, so that the watchers of a lost one can resume there.
                let oldest = history.oldest().filter(|_| reader.client.is_none());
                let anchor = reader.anchor.take().filter(|&tick| history.position(tick).is_some());
                let checkpoint = anchor.unwrap_or(snapshot.tick).min(snapshot.tick);
                reader.next_tick = oldest.or(Some(checkpoint));
                let start = Start { checkpoint, ..Start::default() };
                self.out.push_back(RelayOutput::Net(NetAction::to_client(
                    link,
                    server_message::Kind::Start(start),
                )));
            }
            reader.wants = None;
            self.out.push_back(RelayOutput::Net(NetAction::Send(
                link,
                Channel::Bulk,
                snapshot.message,
            )));
        }
        let from = reader.next_tick.and_then(|tick| history.position(tick));
        let news = from.is_some() && reader.next_tick != history.sealed;
        if news || even_if_empty || now >= reader.written_at + HEARTBEAT {
            let (joined, interval) =
                (reader.client.is_some(), self.audience.interval(source.rules.flush));
            let from = from.inspect(|_| reader.next_tick = history.sealed).unwrap_or(history.len());
            let encode = || history.encode(from, joined, interval, audience);
            let message = self.encoded.entry((from, joined)).or_insert_with(encode).clone();
            reader.written_at = now;
            self.out.push_back(RelayOutput::Net(NetAction::Send(link, Channel::Stream, message)));
        }
    }

    fn answer(&mut self, receipts: Vec<Receipt>) {
        let has_turns = |link| self.watchers.contains_key(&link);
        self.out.extend(self.vote_aggregator.answer(receipts, has_turns).map(RelayOutput::Net));
    }

    /// The time that one watcher's turn takes of the interval.
    fn turn_length(&self) -> Option<Duration> {
        let interval = self.audience.interval(self.source.as_ref()?.rules.flush);
        interval.checked_div(self.watchers.len() as u32)
    }

    fn give_turns(&mut self, now: Moment) {
        let Some(turn) =
            self.turn_length().filter(|&turn| now >= self.paced_until + turn.max(SLICE))
        else {
            return;
        };
        self.paced_until = self.paced_until.max(now.saturating_sub(CATCH_UP + turn));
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

    fn handle(&mut self, now: Moment, mail: FanoutInput) {
        match mail {
            FanoutInput::Opened(link, client, watch) => self.open(now, link, client, watch),
            FanoutInput::Net(link, event) => self.handle_link(now, link, event),
            FanoutInput::CrowdInput(link, client, crowd_input) => self.out.extend(
                self.vote_aggregator
                    .hear_client(now, link, client, crowd_input)
                    .map(RelayOutput::Net),
            ),
            FanoutInput::Seated(link, true) => drop(self.vote_aggregator.seated.insert(link)),
            FanoutInput::Seated(link, false) => drop(self.vote_aggregator.seated.remove(&link)),
            FanoutInput::Gone(link) => self.vote_aggregator.forget(link),
            FanoutInput::Source(source) => self.take_source(now, source),
            FanoutInput::Mute(link) => drop(self.vote_aggregator.muted.insert(link)),
            FanoutInput::Audience(total) => self.audience_count.total = total,
            FanoutInput::Delay(delay) => self.history.delay = delay,
            FanoutInput::Drain(within, successors) => self.farewell = Some((within, successors)),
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
                self.answer(receipts)
            }
            FanoutInput::Receipts(receipts) => {
                let for_players = self.vote_aggregator.hold(self.history.end(), receipts);
                self.answer(for_players);
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        let news = self.source.as_ref().is_some_and(|source| self.history.release(now, source));
        if news || now >= self.heartbeat_at {
            self.encoded.clear();
            self.heartbeat_at = now + HEARTBEAT;
            self.relays
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|l| self.write(now, l, false));
        }
        let due = self.vote_aggregator.release(self.history.sealed.unwrap_or(0));
        self.answer(due);
        self.give_turns(now);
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

    /// A repair that is held back needs no timer: its watcher's turns come often enough.
    fn poll_timeout(&self) -> Option<Moment> {
        earliest([
            self.turn_length().map(|turn| self.paced_until + turn.max(SLICE)),
            self.source.as_ref().and_then(|source| self.history.deadline(source)),
            (!self.relays.is_empty()).then_some(self.heartbeat_at),
            self.vote_aggregator.send_at,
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
