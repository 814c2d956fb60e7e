//! Answers the requests for an area's feed over HTTP.
//!
//! A request for the coming segment is held, and its parts are sent as they are sealed. A request
//! that cannot be answered yet, or that names another incarnation, gets an empty body. Caches keep
//! that for a second, whereas an error would let every watcher through to this node.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, LinkId, Moment, NetAction, limits};
use hushnet_proto::{
    CloseCode, Live, Part, SegmentName, SnapshotName, fetch::Object, server_message,
};
use hushnet_protocol::{PlayerTable, batches::end_of, segments::Grid};
use hushnet_sim::Setup;
use prost::Message;

use super::{FeedSource, feed_history::FeedHistory};

/// How long a request is held while there is nothing to send. nginx lets the other requests for a
/// URL through after 5 s.
const HOLD: Duration = Duration::from_secs(3);
/// The same for the live pointer, which waits only for a source and its first snapshot.
const HOLD_LIVE: Duration = Duration::from_secs(1);
/// How far ahead of the feed a request may be. Its watcher may have come from a faster relay.
const MAX_LEAD: Duration = Duration::from_secs(2);

/// What the answers are made from.
pub(super) struct Contents<'a> {
    pub source: &'a FeedSource,
    /// Whether the link to the source is up. If not, the area may have started anew elsewhere.
    pub is_current: bool,
    pub history: &'a FeedHistory,
    pub setup: &'a Setup,
    pub audience: u32,
    pub segment_length: Duration,
}

struct Request {
    game: String,
    object: Object,
    deadline: Moment,
    /// For a segment that has begun: the first tick that has not been sent, and the player table.
    progress: Option<(u64, PlayerTable)>,
}

/// The requests that are held.
#[derive(Default)]
pub(super) struct Origin(BTreeMap<LinkId, Request>);

/// What became of a request.
enum Outcome {
    Waiting,
    Answered,
    /// It has no answer for now.
    Empty,
    NotFound(&'static str),
}

fn part(link: LinkId, data: Bytes, is_last: bool, is_immutable: bool) -> NetAction {
    NetAction::to_client(link, server_message::Kind::Part(Part { data, is_last, is_immutable }))
}

impl Origin {
    pub fn open(&mut self, now: Moment, link: LinkId, game: String, object: Object) {
        let deadline = now + if matches!(object, Object::Live(_)) { HOLD_LIVE } else { HOLD };
        self.0.insert(link, Request { game, object, deadline, progress: None });
    }

    pub fn forget(&mut self, link: LinkId) {
        self.0.remove(&link);
    }

    /// Stops waiting for segments, so that their watchers turn to the live pointer.
    pub fn interrupt(&mut self, now: Moment) {
        for request in self.0.values_mut().filter(|it| matches!(it.object, Object::Segment(_))) {
            request.deadline = now;
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.0.values().map(|request| request.deadline).min()
    }

    pub fn footprint(&self) -> usize {
        self.0.len()
    }

    /// Sends all that can be sent, and ends the requests that have waited too long.
    pub fn serve(&mut self, now: Moment, contents: Option<&Contents<'_>>) -> Vec<NetAction> {
        let mut out = Vec::new();
        self.0.retain(|&link, request| {
            let outcome = contents.map(|contents| contents.answer(now, link, request, &mut out));
            let close = |code, cause| NetAction::Close(link, CloseReason::new(code, cause));
            match outcome.unwrap_or(Outcome::Waiting) {
                Outcome::Answered => {}
                Outcome::Waiting if now < request.deadline => return true,
                Outcome::NotFound(cause) => out.push(close(CloseCode::NotFound, cause)),
                // A body that is cut off is not cached.
                _ if request.progress.is_some() => {
                    out.push(close(CloseCode::Unavailable, "the segment was interrupted"));
                }
                _ => out.push(part(link, Bytes::new(), true, false)),
            }
            false
        });
        out
    }
}

impl Contents<'_> {
    fn grid(&self) -> Grid {
        Grid::new(&self.source.rules, self.source.rules.ticks_in(self.segment_length))
    }

    fn answer(
        &self,
        now: Moment,
        link: LinkId,
        request: &mut Request,
        out: &mut Vec<NetAction>,
    ) -> Outcome {
        let whole = match request.object {
            Object::Live(_) => {
                let waits = self.history.checkpoint.is_none() && now < request.deadline;
                if waits || !self.is_current {
                    return Outcome::Waiting;
                }
                out.push(part(link, self.live(now, &request.game), true, false));
                return Outcome::Answered;
            }
            Object::Segment(SegmentName { incarnation, .. })
            | Object::Snapshot(SnapshotName { incarnation, .. })
                if incarnation != self.source.lineage.id() =>
            {
                return Outcome::Empty;
            }
            Object::Segment(name) => return self.segment(now, (link, name), request, out),
            Object::Snapshot(name) => match self.snapshot(name.tick) {
                Some(message) => message,
                None if self.is_far_ahead(name.tick) => return FAR_AHEAD,
                None if Some(name.tick) > self.history.checkpoint => return Outcome::Waiting,
                None => return Outcome::NotFound("this node does not keep that snapshot"),
            },
            Object::SetupHash(hash) if hash == 0 || hash != self.source.setup_hash => {
                return Outcome::NotFound("the area has no such setup");
            }
            Object::SetupHash(hash) if hash != self.setup.hash() => return Outcome::Waiting,
            Object::SetupHash(_) => self.setup.json().clone(),
        };
        out.push(NetAction::Send(link, Channel::Bulk, whole));
        Outcome::Answered
    }

    fn is_far_ahead(&self, tick: u64) -> bool {
        self.history
            .sealed
            .is_some_and(|sealed| tick > sealed + self.source.rules.ticks_in(MAX_LEAD))
    }

    fn snapshot(&self, tick: u64) -> Option<Bytes> {
        let kept = self.history.past.snapshot_at(tick).cloned();
        let snapshot = kept.or_else(|| self.history.snapshot().filter(|it| it.tick == tick));
        snapshot.map(|snapshot| snapshot.message)
    }

    fn oldest(&self) -> u64 {
        self.history.past.oldest().or(self.history.sealed).unwrap_or(0)
    }

    fn live(&self, now: Moment, game: &str) -> Bytes {
        let newest_snapshot = self.history.checkpoint.filter(|&it| self.history.continues_from(it));
        let live = Live {
            protocol: limits::PROTOCOL,
            game: game.to_owned(),
            welcome: Some(self.source.welcome_to_feed(now, self.history)),
            segment_ticks: self.grid().segment_ticks as u32,
            audience: self.audience,
            oldest: self.oldest(),
            sealed: self.history.sealed.unwrap_or(0),
            oldest_snapshot: self.history.past.oldest_snapshot().or(newest_snapshot),
            newest_snapshot,
        };
        live.encode_to_vec().into()
    }

    /// Sends the parts of a segment that are sealed and have not been sent.
    fn segment(
        &self,
        now: Moment,
        (link, name): (LinkId, SegmentName),
        request: &mut Request,
        out: &mut Vec<NetAction>,
    ) -> Outcome {
        let (grid, past) = (self.grid(), &self.history.past);
        let Some(sealed) = self.history.sealed else { return Outcome::Waiting };
        let first = name.first_tick;
        // A node that lacks the start of a segment offers the rest of it.
        let is_start = first == grid.start_of(first) || !name.is_delta;
        let needed = if name.is_delta { first.saturating_sub(grid.segment_ticks) } else { first };
        if !is_start || name.end != grid.end_of(first) {
            return Outcome::NotFound("this node cuts its segments elsewhere");
        } else if self.is_far_ahead(first) {
            return FAR_AHEAD;
        } else if needed < self.oldest() {
            return Outcome::NotFound("this node does not keep those ticks");
        } else if sealed < grid.part_end_of(first) {
            return Outcome::Waiting;
        }
        let (sent, table) = request
            .progress
            .get_or_insert_with(|| (first, PlayerTable::after(&past.batches_of(needed..first))));
        let mut data = Vec::new();
        while *sent < name.end && grid.part_end_of(*sent) <= sealed {
            let end = grid.part_end_of(*sent);
            let mut batches = past.batches_of(std::mem::replace(sent, end)..end);
            for batch in &mut batches {
                // Nodes may have different counts for the ticks of an earlier incarnation.
                let is_earlier = end_of(batch) <= self.source.lineage.first_tick();
                batch.audience.take_if(|_| is_earlier);
            }
            let packed = table.pack(&batches);
            prost::encoding::encode_varint(packed.len() as u64, &mut data);
            data.extend_from_slice(&packed);
        }
        let is_last = *sent == name.end;
        if !data.is_empty() {
            request.deadline = now + HOLD;
            out.push(part(link, data.into(), is_last, true));
        }
        if is_last { Outcome::Answered } else { Outcome::Waiting }
    }
}

const FAR_AHEAD: Outcome = Outcome::NotFound("that tick is far ahead of the feed");
