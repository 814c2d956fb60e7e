//! What a segment reader does with each response.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use hushnet_base::{CloseReason, LinkId, Moment, NetEvent, earliest, limits};
use hushnet_proto::{Batch, CloseCode, Live, Receipts, Start, server_message::Kind};
use hushnet_protocol::{
    Lineage, Rules,
    admission::{check_game, check_protocol},
    batches::{end_of, slice},
    segments::{Grid, PART_LENGTH, rewind_point},
};
use prost::{Message, encoding::decode_varint};

use super::{Edge, LONGEST_SILENCE, ReaderOutput, RequestKind, SILENCE, SegmentReader};
use crate::hosted::FeedUpdate;

/// How often the pointer is fetched while the feed stands still. Caches keep it for this long.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often it is fetched under a broadcast delay. Nothing else tells the reader that the delay was
/// shortened.
const DELAY_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The longest random wait before the pointer is fetched after a failure, in milliseconds.
const RETRY_MILLIS: u64 = 500;
/// The reader gives up after this many failed GETs in a row. A cache may try several dead origins
/// before it notices them.
const MAX_FAILURES: u32 = 6;
/// How far ahead of the pointer a watcher may be and still resume. The pointer may be from a cache
/// and from a slow relay.
const MAX_LEAD: Duration = Duration::from_secs(4);
/// The most bytes of a response that is neither a snapshot, a setup nor a segment.
const SMALL_BODY_BYTES: usize = 64 << 10;

impl RequestKind {
    fn is_bulk(self) -> bool {
        matches!(self, Self::Snapshot | Self::Setup)
    }

    /// The most bytes of a body that may wait to be used.
    fn limit(self) -> usize {
        match self {
            Self::Snapshot => limits::SNAPSHOT_BYTES,
            Self::Setup => limits::SETUP_BYTES,
            Self::Segment | Self::Ahead(_) => limits::SERVER_MESSAGE_BYTES,
            Self::Live | Self::Pass | Self::Voices => SMALL_BODY_BYTES,
        }
    }
}

/// Takes the next whole part off the front of a segment's body.
fn take_part(body: &mut BytesMut) -> Option<Bytes> {
    let mut rest = &body[..];
    let length = decode_varint(&mut rest).ok().filter(|&length| length <= rest.len() as u64)?;
    body.advance(body.len() - rest.len());
    Some(body.split_to(length as usize).freeze())
}

impl SegmentReader {
    pub fn handle_response(&mut self, now: Moment, id: LinkId, event: NetEvent) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        let kind = request.kind;
        let outcome = match event {
            NetEvent::Received(_, bytes) if request.body.len() + bytes.len() > kind.limit() => {
                Err(CloseReason::refused("a response is too large"))
            }
            NetEvent::Received(_, bytes) => {
                request.heard_at = now;
                request.body.extend_from_slice(&bytes);
                let next =
                    || (kind == RequestKind::Segment).then(|| take_part(&mut request.body))?;
                let parts: Vec<_> = std::iter::from_fn(next).collect();
                parts.into_iter().try_for_each(|part| self.read_part(now, part))
            }
            NetEvent::Closed(CloseReason { code: CloseCode::Done, .. })
                if matches!(kind, RequestKind::Ahead(_)) =>
            {
                request.has_ended = true;
                Ok(())
            }
            NetEvent::Closed(close_reason) => {
                let body = std::mem::take(&mut request.body).freeze();
                self.requests.remove(&id);
                match close_reason.code {
                    CloseCode::Done => self.finish(now, kind, body),
                    _ => Err(close_reason),
                }
            }
            NetEvent::Backlogged(_) => Ok(()),
        };
        if let Err(close_reason) = outcome {
            self.out.extend(self.requests.remove(&id).map(|_| ReaderOutput::Cancel(id)));
            self.note_failure(now, kind, close_reason);
        }
    }

    pub(super) fn expire_requests(&mut self, now: Moment) {
        let silent =
            self.requests.extract_if(.., |_, it| it.deadline().is_some_and(|at| now >= at));
        for (id, request) in silent.collect::<Vec<_>>() {
            self.out.push_back(ReaderOutput::Cancel(id));
            if request.kind.is_bulk() {
                self.bulk_patience = LONGEST_SILENCE.min(request.patience * 2);
            } else if matches!(request.kind, RequestKind::Live | RequestKind::Segment) {
                self.cancel_silent_bulk(now);
            }
            self.note_failure(now, request.kind, CloseReason::silent(request.patience));
        }
    }

    /// Cancels a silent request for a snapshot or a setup, so that it is sent again. A small object
    /// has gone unanswered too, so the cause is a lost origin or link, and not a slow cache.
    fn cancel_silent_bulk(&mut self, now: Moment) {
        let silent =
            self.requests.extract_if(.., |_, it| it.kind.is_bulk() && now >= it.heard_at + SILENCE);
        self.out.extend(silent.map(|(id, _)| ReaderOutput::Cancel(id)));
    }

    fn note_failure(&mut self, now: Moment, kind: RequestKind, close_reason: CloseReason) {
        match kind {
            RequestKind::Pass | RequestKind::Voices => self.posts.note_failure(now, kind),
            RequestKind::Ahead(_) => {
                // Prefetching starts again with the next pointer.
                self.live_at.get_or_insert(now + POLL_INTERVAL);
                return self.stop_prefetching();
            }
            _ => {
                self.failures += 1;
                self.go_back_to_pointer(now, kind);
            }
        }
        // A gateway refuses a pass that has run out with this code.
        if close_reason.code == CloseCode::Stale {
            self.posts.drop_pass(now);
        }
        if close_reason.is_fatal() || self.edge.is_none() || self.failures >= MAX_FAILURES {
            self.out.push_back(ReaderOutput::Closed(close_reason));
        }
    }

    /// Holds the GETs back until the pointer has been fetched again, after one of `kind` has failed.
    fn go_back_to_pointer(&mut self, now: Moment, kind: RequestKind) {
        if kind == RequestKind::Segment {
            self.stop_prefetching();
            self.download = None;
            self.is_stalled = true;
        }
        let jitter = Duration::from_millis(self.rng.below(RETRY_MILLIS));
        let wait = if kind == RequestKind::Live { POLL_INTERVAL / 2 + jitter } else { jitter };
        self.awaits_live = true;
        self.live_at = earliest([self.live_at, Some(now + wait)]);
    }

    /// Handles a response whose body has ended.
    fn finish(&mut self, now: Moment, kind: RequestKind, body: Bytes) -> Result<(), CloseReason> {
        let is_whole = |it: &mut super::Download| it.reached == it.name.end;
        match kind {
            RequestKind::Pass => self.posts.take_pass(now, body)?,
            RequestKind::Voices => {
                self.posts.note_answered();
                let receipts = Receipts::decode(body).map_err(CloseReason::refused)?;
                self.out.push_back(ReaderOutput::Message(Kind::Receipts(receipts)));
            }
            RequestKind::Segment if let Some(download) = self.download.take_if(is_whole) => {
                let length = self.edge.as_ref().map(|edge| edge.grid.segment_ticks);
                let is_from_start = Some(download.name.end - download.name.first_tick) == length;
                self.previous_table = is_from_start.then_some(download.next_table);
                self.read_prefetched(now);
            }
            RequestKind::Live if body.is_empty() && self.edge.is_none() => {
                let area = self.subscription.as_ref().map(|it| it.area.clone()).unwrap_or_default();
                return Err(CloseReason {
                    retry: Some(POLL_INTERVAL),
                    ..CloseReason::hostless(&area)
                });
            }
            // The origin has nothing for this URL yet.
            _ if body.is_empty() || kind == RequestKind::Segment => {
                self.go_back_to_pointer(now, kind)
            }
            RequestKind::Snapshot => {
                self.snapshot_from = None;
                self.out.push_back(ReaderOutput::Snapshot(body));
            }
            RequestKind::Setup => self.out.push_back(ReaderOutput::Setup(body)),
            _ => self.read_live(now, Live::decode(body).map_err(CloseReason::refused)?)?,
        }
        Ok(())
    }

    fn read_part(&mut self, now: Moment, part: Bytes) -> Result<(), CloseReason> {
        let (Some(download), Some(position)) = (&mut self.download, self.position) else {
            return Ok(());
        };
        let batches = download.table.unpack(part)?;
        for batch in &batches {
            if batch.first_tick != download.reached || end_of(batch) > download.name.end {
                return Err(CloseReason::refused("a segment has other ticks than its URL names"));
            }
            download.reached = end_of(batch);
        }
        download.next_table.pack(&batches);
        self.position = Some(position.max(download.reached));
        let new: Vec<_> = batches.iter().filter_map(|it| slice(it, position..u64::MAX)).collect();
        if !new.is_empty() {
            self.failures = 0;
            self.audience = new.iter().rev().find_map(|it| it.audience).unwrap_or(self.audience);
            let length = self.edge.as_ref().map(Edge::segment_length).unwrap_or_default();
            if self.delivered_at.replace(now).is_some_and(|last| now > last + length * 3 / 4) {
                self.is_buffered_until = now + length * 3;
            }
            self.deliver(now, new);
        }
        Ok(())
    }

    fn deliver(&mut self, now: Moment, batches: Vec<Batch>) {
        let whole = self.edge.as_ref().filter(|_| now < self.is_buffered_until);
        let interval = whole.map_or(PART_LENGTH, Edge::segment_length);
        self.out.push_back(ReaderOutput::Feed(FeedUpdate { batches, interval }, self.audience));
    }

    fn read_live(&mut self, now: Moment, live: Live) -> Result<(), CloseReason> {
        let game = self.subscription.as_ref().map_or("", |it| &it.hello.game);
        check_protocol(live.protocol, limits::PROTOCOL)?;
        check_game(&hushnet_base::printable(&live.game), game)?;
        let welcome = live.welcome.clone().unwrap_or_default();
        let rules =
            Rules::try_from(welcome.rules.unwrap_or_default()).map_err(CloseReason::refused)?;
        let lineage = Lineage::decode(welcome.lineage.clone())?;
        let ticks = [live.sealed, live.newest_snapshot.max(live.oldest_snapshot).unwrap_or(0)];
        if u64::from(live.segment_ticks) > rules.ticks_in(limits::LONGEST_SEGMENT)
            || ticks.iter().any(|&tick| tick >= limits::TICKS)
        {
            return Err(CloseReason::refused("the live pointer is out of range"));
        }
        let grid = Grid::new(&rules, live.segment_ticks.into());
        let is_news = match &self.edge {
            // This pointer is from a cache or a relay that is behind.
            Some(known) if known.lineage.supersedes(&lineage) => {
                self.go_back_to_pointer(now, RequestKind::Live);
                return Ok(());
            }
            Some(known) => {
                let fork = known.lineage.fork(&lineage);
                if fork.is_some_and(|fork| !fork.can_resume_at(self.position.unwrap_or(0))) {
                    let restarted = CloseReason::new(CloseCode::Stale, "the area has restarted");
                    self.out.push_back(ReaderOutput::Closed(restarted));
                    return Ok(());
                }
                if fork.is_some() || known.grid != grid {
                    self.cancel_objects();
                }
                let last = self.edge.as_ref().and_then(|it| it.live.welcome.as_ref());
                last.is_none_or(|it| (it.epoch, it.delay_ms) != (welcome.epoch, welcome.delay_ms))
            }
            None => true,
        };
        let is_delayed = welcome.delay_ms > 0 && self.replay.is_none();
        self.out.extend(is_news.then_some(ReaderOutput::Message(Kind::Welcome(welcome))));
        (self.audience, self.awaits_live, self.delivered_at) = (live.audience, false, None);
        let edge = Edge { live, rules, lineage, grid, current_at: Some(now) };
        self.choose_position(&edge);
        if self.is_stalled
            && let Some(position) = self.position
        {
            self.is_stalled = edge.live.sealed < grid.part_end_of(position);
            // A feed that stands still is no failure of its source.
            self.failures *= u32::from(!self.is_stalled);
        }
        self.edge = Some(edge);
        let lacks_snapshot = self.snapshot_from.is_some() && self.usable_snapshot().is_none();
        if self.is_stalled || self.position.is_none() || lacks_snapshot {
            self.live_at.get_or_insert(now + POLL_INTERVAL);
        } else if is_delayed {
            self.live_at.get_or_insert(now + DELAY_POLL_INTERVAL);
        }
        self.deliver(now, Vec::new());
        Ok(())
    }

    /// Cancels the requests for a segment or a snapshot.
    fn cancel_objects(&mut self) {
        self.stop_prefetching();
        let is_object = |kind| matches!(kind, RequestKind::Segment | RequestKind::Snapshot);
        let objects = self.requests.extract_if(.., |_, request| is_object(request.kind));
        self.out.extend(objects.map(|(id, _)| ReaderOutput::Cancel(id)));
        (self.download, self.previous_table) = (None, None);
    }

    /// Decides where the feed starts, or starts again if the origin no longer has the position.
    fn choose_position(&mut self, Edge { live, rules, lineage, .. }: &Edge) {
        let is_kept = |tick| tick >= live.oldest;
        let watch = self.subscription.as_ref().map(|it| it.watch).unwrap_or_default();
        let can_resume = |&tick: &u64| {
            is_kept(tick)
                && tick <= live.sealed + rules.ticks_in(MAX_LEAD)
                && lineage.continues(watch.incarnation, tick)
        };
        let is_first = self.position.is_none();
        let is_lost = |&tick: &u64| self.download.is_none() && !is_kept(tick) && self.failures > 1;
        self.position = self.position.or(watch.resume_tick.filter(can_resume));
        if self.position.is_some_and(|tick| !is_lost(&tick)) {
            return;
        }
        let (Some(oldest), Some(newest)) = (live.oldest_snapshot, live.newest_snapshot) else {
            return;
        };
        let (checkpoint, snapshot) = match &self.replay {
            Some(ticks) if ticks.end <= oldest => return self.out.push_back(ReaderOutput::NotKept),
            Some(ticks) => {
                let start = rewind_point(rules, ticks.start.min(newest)).max(oldest);
                (start, start)
            }
            None => {
                let anchor = watch.anchor.filter(|tick| is_first && can_resume(tick));
                (anchor.unwrap_or(newest).min(newest), newest)
            }
        };
        self.cancel_objects();
        (self.position, self.snapshot_from) = (Some(checkpoint), Some(snapshot));
        let start = Start { checkpoint, ..Start::default() };
        self.out.push_back(ReaderOutput::Message(Kind::Start(start)));
    }
}
