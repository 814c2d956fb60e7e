//! Reads the feed over HTTP, and gives the rest of the client what a feed link would.
//!
//! The reader fetches the live pointer, a snapshot, and then one segment after another. Whenever a
//! request fails or comes back empty, it goes back to the pointer. That tells it of a pause, a new
//! host or lost ticks.

mod posts;
mod prefetch;
mod responses;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use hushnet_base::{AreaId, CloseReason, HttpRequest, LinkId, Moment, Rng, earliest};
use hushnet_proto::{
    ClientMessage, Credential, Hello, Live, SegmentName, SnapshotName, Watch, client_message,
    fetch::Object, hello::Purpose, server_message,
};
use hushnet_protocol::{
    Lineage, PlayerTable, Rules,
    segments::{FeedPath, Grid},
};
use posts::Posts;
use prost::Message;

use super::FeedUpdate;

/// The bit that marks the id of a link that reads segments. A page has 32 bits for a link's id.
const SEGMENT_LINK: u64 = 1 << 31;
/// How long a response may be silent. A cache that does not stream may take a segment's length on
/// top of this.
const SILENCE: Duration = Duration::from_secs(6);
/// Such a cache first has to fetch a snapshot or a setup whole. So the wait for those doubles each
/// time that it has run out, up to this.
const LONGEST_SILENCE: Duration = Duration::from_secs(48);

pub(super) fn segment_link(number: u64) -> LinkId {
    LinkId(number | SEGMENT_LINK)
}

pub(super) fn reads_segments(id: LinkId) -> bool {
    id.0 & SEGMENT_LINK != 0
}

pub(super) enum ReaderOutput {
    Fetch(LinkId, HttpRequest),
    Cancel(LinkId),
    /// A welcome, a start or receipts, as a link would deliver them.
    Message(server_message::Kind),
    /// More of the feed, and the size of the audience.
    Feed(FeedUpdate, u32),
    Snapshot(Bytes),
    Setup(Bytes),
    Closed(CloseReason),
    /// The ticks of the replay are older than the server keeps.
    NotKept,
}

#[derive(Clone, Copy, PartialEq)]
enum RequestKind {
    Live,
    Segment,
    /// A later segment than the one that is being read. Its body waits for its turn.
    Ahead(SegmentName),
    Snapshot,
    Setup,
    Pass,
    Voices,
}

struct Request {
    kind: RequestKind,
    /// What has arrived of the body, and has not been used yet.
    body: BytesMut,
    patience: Duration,
    heard_at: Moment,
    /// Set once the whole body of a segment that was fetched ahead has arrived.
    has_ended: bool,
}

/// What the last live pointer has said.
struct Edge {
    live: Live,
    rules: Rules,
    lineage: Lineage,
    grid: Grid,
    /// When the pointer arrived, or `None` if the feed may not have kept running since.
    current_at: Option<Moment>,
}

/// The segment that is being read.
struct Download {
    name: SegmentName,
    /// The first tick of it that has not arrived.
    reached: u64,
    table: PlayerTable,
    /// The table that the next segment is packed with, if it is a delta.
    next_table: PlayerTable,
}

/// What the session has asked for in its hello.
struct Subscription {
    area: AreaId,
    hello: Hello,
    watch: Watch,
}

pub(super) struct SegmentReader {
    /// The hash of the area's setup, while the client lacks it.
    pub missing_setup: Option<u64>,
    replay: Option<Range<u64>>,
    subscription: Option<Subscription>,
    requests: BTreeMap<LinkId, Request>,
    posts: Posts,
    edge: Option<Edge>,
    /// When to fetch the live pointer next.
    live_at: Option<Moment>,
    /// Whether all other GETs wait for the pointer.
    awaits_live: bool,
    /// Whether segments wait until the pointer shows that the feed has moved on.
    is_stalled: bool,
    /// The first tick that has not been delivered.
    position: Option<u64>,
    download: Option<Download>,
    /// The table of the segment that ends at `position`, if that was read from its start.
    previous_table: Option<PlayerTable>,
    /// The earliest tick whose snapshot will do, while one is needed.
    snapshot_from: Option<u64>,
    /// How long the response for a snapshot or a setup may be silent.
    bulk_patience: Duration,
    audience: u32,
    /// When the feed last moved on.
    delivered_at: Option<Moment>,
    /// Until when the cache is taken to answer with whole segments, and not to stream them.
    is_buffered_until: Moment,
    /// The GETs that have failed since the feed last moved on.
    failures: u32,
    rng: Rng,
    out: VecDeque<ReaderOutput>,
}

impl SegmentReader {
    /// A reader that waits for the session's hello. With `replay`, it reads only those ticks.
    pub fn new(seed: u64, credential: Credential, replay: Option<Range<u64>>) -> Self {
        Self {
            missing_setup: None,
            posts: Posts::new(!seed, credential, replay.is_none()),
            replay,
            subscription: None,
            requests: BTreeMap::new(),
            edge: None,
            live_at: Some(Moment::ZERO),
            awaits_live: true,
            is_stalled: false,
            position: None,
            download: None,
            previous_table: None,
            snapshot_from: None,
            bulk_patience: SILENCE,
            audience: 0,
            delivered_at: None,
            is_buffered_until: Moment::ZERO,
            failures: 0,
            rng: Rng::new(seed),
            out: VecDeque::new(),
        }
    }

    pub fn has_request(&self, id: LinkId) -> bool {
        self.requests.contains_key(&id)
    }

    /// The requests that the driver has been given, and that it has not been told to cancel.
    pub fn open_requests(self) -> impl Iterator<Item = LinkId> {
        let cancelled = self.out.into_iter().filter_map(|output| match output {
            ReaderOutput::Cancel(id) => Some(id),
            _ => None,
        });
        self.requests.into_keys().chain(cancelled)
    }

    /// Handles what the session would have sent on a link.
    pub fn handle_message(&mut self, now: Moment, message: Bytes) {
        use client_message::Kind;
        match ClientMessage::decode(message).ok().and_then(|message| message.kind) {
            Some(Kind::Hello(mut hello)) => {
                if let (Some(Purpose::Watch(watch)), Ok(area)) =
                    (hello.purpose.take(), hello.area.parse())
                {
                    self.posts.set_ticket(now, &hello.ticket);
                    self.subscription = Some(Subscription { area, hello, watch });
                }
            }
            Some(Kind::Renewal(renewal)) => {
                if let Some(subscription) = &mut self.subscription {
                    subscription.hello.ticket = renewal.ticket;
                }
            }
            Some(Kind::CrowdInput(crowd_input)) => self.posts.add(crowd_input),
            Some(Kind::Mismatch(mismatch)) if self.replay.is_none() => {
                self.snapshot_from = Some(mismatch.tick);
                self.live_at = Some(now);
            }
            _ => {}
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        let silences = self.requests.values().map(Request::deadline);
        let may_get_live = self.posts.pass().is_some() && !self.is_open(RequestKind::Live);
        let timers = [self.live_at.filter(|_| may_get_live), self.posts.deadline()];
        earliest(silences.chain(timers)).filter(|_| self.subscription.is_some())
    }

    /// The next output. New requests take their ids from `last_id`.
    pub fn poll(&mut self, now: Moment, last_id: &mut u64) -> Option<ReaderOutput> {
        if self.out.is_empty() {
            self.expire_requests(now);
        }
        self.out.pop_front().or_else(|| {
            let (kind, patience, request) = self.next_request(now)?;
            *last_id += 1;
            let state =
                Request { kind, body: BytesMut::new(), patience, heard_at: now, has_ended: false };
            self.requests.insert(LinkId(*last_id), state);
            Some(ReaderOutput::Fetch(LinkId(*last_id), request))
        })
    }

    fn is_open(&self, kind: RequestKind) -> bool {
        self.requests.values().any(|request| request.kind == kind)
    }

    fn next_request(&mut self, now: Moment) -> Option<(RequestKind, Duration, HttpRequest)> {
        let Subscription { area, hello, .. } = self.subscription.as_ref()?;
        let audience = self.edge.as_ref().map(|_| self.audience);
        if let Some((kind, request)) = self.posts.poll(now, hello, audience) {
            return Some((kind, SILENCE, request));
        }
        let (area, pass) = (area.clone(), self.posts.pass()?.to_owned());
        let (kind, patience, object) = self.next_object(now)?;
        let path = FeedPath { area, pass, object }.to_string();
        Some((kind, patience, HttpRequest { path, body: None }))
    }

    fn next_object(&mut self, now: Moment) -> Option<(RequestKind, Duration, Object)> {
        if !self.is_open(RequestKind::Live) && self.live_at.take_if(|at| *at <= now).is_some() {
            return Some((RequestKind::Live, SILENCE, Object::Live(true)));
        }
        let edge = self.edge.as_ref().filter(|_| !self.awaits_live)?;
        let incarnation = edge.lineage.id();
        if let Some(hash) = self.missing_setup.filter(|_| !self.is_open(RequestKind::Setup)) {
            return Some((RequestKind::Setup, self.bulk_patience, Object::SetupHash(hash)));
        }
        if let Some(tick) = self.usable_snapshot().filter(|_| !self.is_open(RequestKind::Snapshot))
        {
            let object = Object::Snapshot(SnapshotName { incarnation, tick });
            return Some((RequestKind::Snapshot, self.bulk_patience, object));
        }
        let patience = SILENCE + edge.segment_length();
        if let Some(name) = self.next_prefetch(now) {
            if edge.current_at.is_some_and(|at| now > at + prefetch::POINTER_AGE)
                && !self.is_open(RequestKind::Live)
            {
                self.live_at = Some(now);
            }
            return Some((RequestKind::Ahead(name), patience, Object::Segment(name)));
        }
        let is_wanted = |&tick: &u64| self.replay.as_ref().is_none_or(|ticks| tick < ticks.end);
        let is_ready = !self.is_stalled && self.download.is_none();
        let position = self.position.filter(|tick| is_ready && is_wanted(tick))?;
        // Whole segments are the ones that a cache is likely to have.
        let first_tick = edge.grid.start_of(position).max(edge.live.oldest.min(position));
        let (table, end) = (self.previous_table.take(), edge.grid.end_of(position));
        let name = SegmentName { incarnation, first_tick, end, is_delta: table.is_some() };
        self.download = Some(Download::new(name, table));
        Some((RequestKind::Segment, patience, Object::Segment(name)))
    }

    /// The snapshot to fetch, if one is needed and the pointer names one that will do.
    fn usable_snapshot(&self) -> Option<u64> {
        let from = self.snapshot_from?;
        let newest = self.edge.as_ref()?.live.newest_snapshot;
        if self.replay.is_some() { Some(from) } else { newest.filter(|&tick| tick >= from) }
    }
}

impl Request {
    fn deadline(&self) -> Option<Moment> {
        (!self.has_ended).then(|| self.heard_at + self.patience)
    }
}

impl Download {
    /// A delta needs the table of the segment before it.
    fn new(name: SegmentName, table: Option<PlayerTable>) -> Self {
        let (table, next_table) = (table.unwrap_or_default(), PlayerTable::default());
        Self { name, reached: name.first_tick, table, next_table }
    }
}

impl Edge {
    fn segment_length(&self) -> Duration {
        Duration::from_micros(self.rules.time_of(self.grid.segment_ticks) as u64)
    }
}
