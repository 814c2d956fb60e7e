//! The batches and the snapshot that a relay can serve, and those that its delay still holds back.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_base::{Moment, TokenBucket, limits::RESUMABLE};
use hushnet_proto::{Batch, Fact, Feed, ServerMessage, server_message};
use hushnet_protocol::codec::EncodedSnapshot;
use prost::Message;

use super::FeedSource;

/// How far back batches are kept for the sake of an old snapshot.
const LONGEST: Duration = Duration::from_secs(120);
/// The same for the sake of a rush: a lost relay's audience takes a while to shake hands.
const IN_A_RUSH: Duration = Duration::from_secs(60);
/// More watchers than these resume in a rush: per second, and at once.
const CALM: (u32, u32) = (10, 50);
/// A rush is over after a lull of this length.
const LULL: Duration = Duration::from_secs(5);

/// Where an area's newest snapshot is kept. A shelf that many areas share may lose it, and
/// newcomers then wait for the next.
pub trait SnapshotSlot: Send + 'static {
    /// Replaces the snapshot.
    fn put(&mut self, snapshot: EncodedSnapshot);
    /// The snapshot.
    fn get(&self) -> Option<EncodedSnapshot>;
}

impl SnapshotSlot for Option<EncodedSnapshot> {
    fn put(&mut self, snapshot: EncodedSnapshot) {
        *self = Some(snapshot);
    }

    fn get(&self) -> Option<EncodedSnapshot> {
        self.clone()
    }
}

pub(super) struct FeedHistory {
    pub delay: Duration,
    held_batches: VecDeque<Batch>,
    held_snapshots: VecDeque<EncodedSnapshot>,
    batches: VecDeque<Batch>,
    /// The end of the last batch that is out.
    pub sealed: Option<u64>,
    /// The tick of the shelf's snapshot.
    pub checkpoint: Option<u64>,
    shelf: Box<dyn SnapshotSlot>,
    resumers: TokenBucket,
    rush_until: Moment,
}

fn end_of(batch: &Batch) -> u64 {
    batch.first_tick.saturating_add(batch.ticks.into())
}

impl FeedHistory {
    pub fn new(delay: Duration, shelf: Box<dyn SnapshotSlot>) -> Self {
        Self {
            delay,
            held_batches: VecDeque::new(),
            held_snapshots: VecDeque::new(),
            batches: VecDeque::new(),
            sealed: None,
            checkpoint: None,
            shelf,
            resumers: TokenBucket::new(CALM.0, CALM.1),
            rush_until: Moment::ZERO,
        }
    }

    pub fn clear(&mut self) {
        self.held_batches.clear();
        self.held_snapshots.clear();
        self.batches.clear();
        (self.sealed, self.checkpoint) = (None, None);
    }

    /// Notes a watcher who has come to resume.
    pub fn note_resumer(&mut self, now: Moment) {
        if !self.resumers.take(now) {
            self.rush_until = now + LULL;
        }
    }

    pub fn add_batch(&mut self, batch: Batch) {
        self.held_batches.push_back(batch);
    }

    pub fn add_snapshot(&mut self, snapshot: EncodedSnapshot) {
        self.held_snapshots.push_back(snapshot);
    }

    /// The tick after the last one that it has, held back or not.
    pub fn end(&self) -> u64 {
        let held =
            [self.held_batches.back().map(end_of), self.held_snapshots.back().map(|s| s.tick)];
        held.into_iter().chain([self.sealed, self.checkpoint]).flatten().max().unwrap_or(0)
    }

    /// The hash of a checkpoint that is out.
    pub fn hash_at(&self, tick: u64) -> Option<u64> {
        self.batches.get(self.position(tick)?.checked_sub(1)?)?.hash
    }

    /// When the state before a tick may be shown. The first state gives nothing away.
    fn due(&self, tick: u64, source: &FeedSource) -> Moment {
        if self.delay.is_zero() || tick <= source.rules.first_tick {
            return Moment::ZERO;
        }
        source.clock.moment_of(source.rules.time_of(tick) + self.delay.as_micros() as i64)
    }

    pub fn deadline(&self, source: &FeedSource) -> Option<Moment> {
        let ticks =
            [self.held_batches.front().map(end_of), self.held_snapshots.front().map(|s| s.tick)];
        ticks.into_iter().flatten().min().map(|tick| self.due(tick, source))
    }

    /// Lets out what is due, and returns whether there was any.
    pub fn release(&mut self, now: Moment, source: &FeedSource) -> bool {
        if self.deadline(source).is_none_or(|due| due > now) {
            return false;
        }
        while self.held_batches.front().is_some_and(|b| self.due(end_of(b), source) <= now) {
            let batch = self.held_batches.pop_front().expect("one is due");
            if self.sealed.replace(end_of(&batch)) != Some(batch.first_tick) {
                self.batches.clear();
            }
            self.batches.push_back(batch);
        }
        while self.held_snapshots.front().is_some_and(|s| self.due(s.tick, source) <= now) {
            let snapshot = self.held_snapshots.pop_front().expect("one is due");
            self.checkpoint = Some(snapshot.tick);
            self.sealed.get_or_insert(snapshot.tick);
            self.shelf.put(snapshot);
        }
        let back = |time| self.sealed.unwrap_or(0).saturating_sub(source.rules.ticks_in(time));
        let least = if now < self.rush_until { IN_A_RUSH } else { RESUMABLE };
        let kept = self.checkpoint.unwrap_or(0).clamp(back(LONGEST), back(least));
        while self.batches.pop_front_if(|batch| batch.first_tick < kept).is_some() {}
        true
    }

    /// The index of the batch that begins at a tick, if the feed can go on from there.
    pub fn position(&self, tick: u64) -> Option<usize> {
        let found = self.batches.binary_search_by_key(&tick, |batch| batch.first_tick);
        found.ok().or((Some(tick) == self.sealed).then_some(self.batches.len()))
    }

    /// The earliest tick that the feed can go on from.
    pub fn oldest(&self) -> Option<u64> {
        self.batches.front().map(|batch| batch.first_tick)
    }

    /// The index after the last batch.
    pub fn len(&self) -> usize {
        self.batches.len()
    }

    /// Whether a watcher has come from a relay that is a little ahead of this one.
    pub fn is_just_ahead(&self, tick: u64, source: &FeedSource) -> bool {
        let lead = source.rules.ticks_in(Duration::from_secs(2));
        self.sealed.is_none_or(|sealed| (sealed + 1..=sealed + lead).contains(&tick))
    }

    /// The snapshot, if the batches go on from it.
    pub fn snapshot(&self) -> Option<EncodedSnapshot> {
        self.position(self.checkpoint?)?;
        self.shelf.get()
    }

    /// The message with all batches from an index on. A relay must get them as they are, because
    /// its watchers resume at their borders. For others they are joined.
    pub fn encode(&self, from: usize, joined: bool, interval: Duration, audience: u32) -> Bytes {
        let mut batches = Vec::<Batch>::new();
        for batch in self.batches.range(from..) {
            match batches.last_mut().filter(|last| joined && last.hash.is_none()) {
                Some(last) => {
                    let offset = u64::from(last.ticks);
                    let moved = |fact: &Fact| Fact { tick: fact.tick + offset, ..fact.clone() };
                    last.facts.extend(batch.facts.iter().map(moved));
                    (last.ticks, last.hash) = (last.ticks + batch.ticks, batch.hash);
                }
                None if joined => batches.push(Batch { trace: String::new(), ..batch.clone() }),
                None => batches.push(batch.clone()),
            }
        }
        let feed = Feed { batches, interval_ms: interval.as_millis() as u32, audience };
        ServerMessage { kind: Some(server_message::Kind::Feed(feed)) }.encode_to_vec().into()
    }

    pub fn footprint(&self) -> usize {
        let batches = self.batches.iter().chain(&self.held_batches);
        batches.map(|batch| 1 + batch.facts.len()).sum::<usize>() + self.held_snapshots.len()
    }
}
