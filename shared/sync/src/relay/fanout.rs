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
use hushnet_proto::{
    AreaInfo, Batch, ClientMessage, CloseCode, Farewell, Receipt, Start, Voices, Watch,
    client_message, server_message,
};
use prost::Message;

use super::{
    Audience, RETRY_WHEN_FULL, Shelf, Source, census::Census, desk::Desk, history::History,
};
use crate::{
    Bucket, Channel, Closure, LinkId, Moment, NetAction, NetEvent, Part,
    admission::ClientId,
    codec::Snapshot,
    earliest,
    host::{Mail, Repairs},
    limits, trace,
};

/// The least time between two bursts of writes. Longer ones would overflow socket buffers.
const SLICE: Duration = Duration::from_millis(5);
/// The most time that one burst makes up for. A node that is later than this is overloaded, and
/// its interval stretches by the rest.
const CATCH_UP: Duration = Duration::from_millis(50);
/// A link with no news gets an empty write this often, to show that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(400);
/// A link that takes nothing for this long is cut off.
const UNREAD: Duration = Duration::from_secs(30);

/// Mail for [`Fanout`].
#[derive(Debug)]
pub enum FanoutMail {
    /// A link was admitted to watch: a client's, or with no client, a relay's.
    Opened(LinkId, Option<ClientId>, Watch),
    /// Something happened on such a link.
    Net(LinkId, NetEvent),
    /// A player has cheered or voted, over its link to the host.
    Voices(LinkId, ClientId, Voices),
    /// A link's ticket does not allow cheers and votes.
    Mute(LinkId),
    /// An operator has set another broadcast delay.
    Delay(Duration),
    /// The node is draining: watchers are to move within this time, in equal shares to any relays named.
    Drain(Duration, Vec<String>),
    /// Whether a player's link has a seat.
    Seated(LinkId, bool),
    /// A player's link has ended.
    Gone(LinkId),
    /// What follows comes from this source.
    Source(Source),
    /// More ticks are sealed.
    Batch(Batch),
    /// There is a newer checkpoint.
    Snapshot(Snapshot),
    /// The host has answered ballots.
    Receipts(Vec<Receipt>),
    /// The source knows of so many watchers in all.
    Audience(u32),
}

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

struct Reader {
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
    messages: Bucket,
    /// The checkpoint whose snapshot a relay has asked for.
    wants: Option<u64>,
    told_to_move: bool,
}

/// Serves the feed and the snapshots of one area.
pub struct Fanout {
    audience: Arc<Audience>,
    source: Option<Source>,
    history: History,
    watchers: BTreeMap<LinkId, Reader>,
    /// They are written to as soon as there is news.
    relays: BTreeMap<LinkId, Reader>,
    /// The last watcher that had its turn, and the moment up to which turns were given.
    cursor: LinkId,
    paced_until: Moment,
    heartbeat_at: Moment,
    /// The messages made since the last news, by first batch and by whether batches are joined.
    encoded: BTreeMap<(usize, bool), Bytes>,
    farewell: Option<(Duration, Vec<String>)>,
    repairs: Repairs,
    desk: Desk,
    census: Census,
    counts: FanoutCounts,
    out: VecDeque<Mail>,
}

impl Fanout {
    /// A relay with no source yet. Its links wait for one.
    pub fn new(audience: Arc<Audience>, shelf: impl Shelf) -> Self {
        Self {
            history: History::new(audience.settings.broadcast_delay, Box::new(shelf)),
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
            desk: Desk::default(),
            census: Census::default(),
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
        self.history.footprint() + self.desk.footprint() + self.watchers.len() + self.relays.len()
    }

    fn open(&mut self, now: Moment, link: LinkId, client: Option<ClientId>, watch: Watch) {
        if client.is_some() && !self.audience.admit() {
            let closure =
                Closure::full("the server has no room for more watchers", RETRY_WHEN_FULL);
            return self.close(link, Some(closure));
        }
        if self.watchers.is_empty() {
            self.paced_until = now;
        }
        if watch.resume_tick.is_some() {
            self.history.note_resumer(now);
        }
        let messages = Bucket::new(limits::WATCHER_MESSAGES.0, limits::WATCHER_MESSAGES.1);
        let reader = Reader {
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

    fn close(&mut self, link: LinkId, closure: Option<Closure>) {
        self.audience.release(self.watchers.remove(&link).is_some().into());
        self.counts.refused +=
            u64::from(closure.as_ref().is_some_and(|c| c.code == CloseCode::Refused));
        self.relays.remove(&link);
        self.repairs.forget(link);
        self.desk.forget(link);
        self.census.forget(link);
        self.out.extend(closure.map(|closure| Mail::Net(NetAction::Close(link, closure))));
    }

    fn take_source(&mut self, now: Moment, source: Source) {
        let links: Vec<_> = self.watchers.keys().chain(self.relays.keys()).copied().collect();
        let fork = self.source.as_ref().and_then(|old| old.lineage.fork(&source.lineage));
        match self.source.replace(source) {
            None => links.into_iter().for_each(|link| self.write(now, link, true)),
            Some(_) if fork.is_some_and(|fork| !fork.keeps(self.history.end())) => {
                self.history.clear();
                self.desk.drop_held();
                self.encoded.clear();
                let closure = Closure::new(CloseCode::Stale, "the area has started again");
                links.into_iter().for_each(|link| self.close(link, Some(closure.clone())));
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
            return self.close(link, Some(Closure::refused("too many messages")));
        }
        use client_message::Kind::{Audience, Mismatch, Voices};
        match (ClientMessage::decode(bytes).ok().and_then(|message| message.kind), reader.client) {
            (Some(Mismatch(report)), Some(client)) => {
                let truth = self.history.hash_at(report.tick);
                self.out.extend(self.repairs.request((link, client), report, truth))
            }
            (Some(Mismatch(request)), None) => {
                reader.wants = Some(request.tick);
                self.write(now, link, false);
            }
            (Some(Voices(voices)), Some(client)) => {
                self.out.extend(self.desk.hear_client(now, link, client, voices).map(Mail::Net))
            }
            (Some(Voices(voices)), None) => self.desk.hear(now, link, voices),
            (Some(Audience(behind)), None) => self.census.hear(link, behind.watchers),
            _ => {
                let closure =
                    Closure::refused("a watcher may only cheer, vote or report a mismatch");
                self.close(link, Some(closure));
            }
        }
    }

    /// Sends a link all that it lacks.
    fn write(&mut self, now: Moment, link: LinkId, even_if_empty: bool) {
        let audience = self.census.audience(self.watchers.len());
        let reader = self.watchers.get_mut(&link).or(self.relays.get_mut(&link));
        let Some((reader, source)) = reader.zip(self.source.as_ref()) else { return };
        if reader.backlogged {
            let closure = || Closure::refused("the feed is not being read");
            return (now >= reader.written_at + UNREAD)
                .then(closure)
                .into_iter()
                .for_each(|c| self.close(link, Some(c)));
        }
        if reader.epoch.replace(source.epoch) != Some(source.epoch) {
            self.out.push_back(Mail::Net(NetAction::to_client(link, source.welcome(now, 0))));
        }
        if let Some((within, successors)) =
            self.farewell.as_ref().filter(|_| reader.client.is_some())
            && !std::mem::replace(&mut reader.told_to_move, true)
        {
            let share = (link.0 % successors.len().max(1) as u64) as usize;
            let address = successors.get(share).cloned().unwrap_or_default();
            let farewell = Farewell { within_ms: within.as_millis() as u32, address };
            let farewell = server_message::Kind::Farewell(farewell);
            self.out.push_back(Mail::Net(NetAction::to_client(link, farewell)));
        }
        self.out.extend(self.desk.collect(link).map(Mail::Net));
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
                self.out.push_back(Mail::Net(NetAction::to_client(
                    link,
                    server_message::Kind::Start(start),
                )));
            }
            reader.wants = None;
            self.out.push_back(Mail::Net(NetAction::Send(link, Channel::Bulk, snapshot.message)));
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
            self.out.push_back(Mail::Net(NetAction::Send(link, Channel::Stream, message)));
        }
    }

    fn answer(&mut self, receipts: Vec<Receipt>) {
        let has_turns = |link| self.watchers.contains_key(&link);
        self.out.extend(self.desk.answer(receipts, has_turns).map(Mail::Net));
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

impl Part for Fanout {
    type In = FanoutMail;
    type Out = Mail;

    fn handle(&mut self, now: Moment, mail: FanoutMail) {
        match mail {
            FanoutMail::Opened(link, client, watch) => self.open(now, link, client, watch),
            FanoutMail::Net(link, event) => self.handle_link(now, link, event),
            FanoutMail::Voices(link, client, voices) => {
                self.out.extend(self.desk.hear_client(now, link, client, voices).map(Mail::Net))
            }
            FanoutMail::Seated(link, true) => drop(self.desk.seated.insert(link)),
            FanoutMail::Seated(link, false) => drop(self.desk.seated.remove(&link)),
            FanoutMail::Gone(link) => self.desk.forget(link),
            FanoutMail::Source(source) => self.take_source(now, source),
            FanoutMail::Mute(link) => drop(self.desk.muted.insert(link)),
            FanoutMail::Audience(total) => self.census.total = total,
            FanoutMail::Delay(delay) => self.history.delay = delay,
            FanoutMail::Drain(within, successors) => self.farewell = Some((within, successors)),
            FanoutMail::Batch(mut batch) => {
                let (tick, watchers, relays) =
                    (batch.first_tick, self.watchers.len(), self.relays.len());
                trace::pass_on(&mut batch.trace, || {
                    tracing::info_span!("fan out", tick, watchers, relays)
                });
                self.history.add_batch(batch);
            }
            FanoutMail::Snapshot(snapshot) => self.history.add_snapshot(snapshot),
            FanoutMail::Receipts(receipts) if self.history.delay.is_zero() => self.answer(receipts),
            FanoutMail::Receipts(receipts) => {
                let for_players = self.desk.hold(self.history.end(), receipts);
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
        let due = self.desk.release(self.history.sealed.unwrap_or(0));
        self.answer(due);
        self.give_turns(now);
        self.out.extend(self.desk.poll(now).into_iter().map(Mail::Voices));
        self.out.extend(self.census.poll(now, self.watchers.len()).map(Mail::Audience));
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
            self.desk.send_at,
            self.census.deadline(self.watchers.len()),
        ])
    }

    fn poll_output(&mut self) -> Option<Mail> {
        self.out.pop_front()
    }
}

impl Drop for Fanout {
    fn drop(&mut self) {
        self.audience.release(self.watchers.len());
    }
}
