//! The batches and the snapshot that a fan-out can serve, and those that the broadcast delay still
//! holds back.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_base::{Moment, TokenBucket, limits::RESUMABLE};
use hushnet_proto::{Batch, Fact, Feed, ServerMessage, server_message};
use hushnet_protocol::codec::EncodedSnapshot;
use prost::Message;

use super::FeedSource;

/// The furthest back that batches are kept in order to reach an old snapshot.
const MAX_HISTORY: Duration = Duration::from_secs(120);
/// How far back batches are kept during a surge of resuming watchers. When a relay is lost, its
/// audience needs a while to complete all the handshakes.
const SURGE_HISTORY: Duration = Duration::from_secs(60);
/// The rate per second and the burst of resuming watchers above which there is a surge.
const NORMAL_RESUME_RATE: (u32, u32) = (10, 50);
/// A surge ends once the rate has been normal for this long.
const SURGE_COOLDOWN: Duration = Duration::from_secs(5);

/// Holds an area's newest snapshot. A cache that many areas share may evict it, and new watchers
/// then wait for the next checkpoint.
pub trait SnapshotSlot: Send + 'static {
    /// Replaces the snapshot.
    fn put(&mut self, snapshot: EncodedSnapshot);
    /// The snapshot, unless there is none yet or it was evicted.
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
    /// The end of the last batch that is no longer held back.
    pub sealed: Option<u64>,
    /// The tick of the snapshot in the slot.
    pub checkpoint: Option<u64>,
    snapshot_slot: Box<dyn SnapshotSlot>,
    resume_rate: TokenBucket,
    surge_until: Moment,
}

fn end_of(batch: &Batch) -> u64 {
    batch.first_tick.saturating_add(batch.ticks.into())
}

impl FeedHistory {
    pub fn new(delay: Duration, snapshot_slot: Box<dyn SnapshotSlot>) -> Self {
        Self {
            delay,
            held_batches: VecDeque::new(),
            held_snapshots: VecDeque::new(),
            batches: VecDeque::new(),
            sealed: None,
            checkpoint: None,
            snapshot_slot,
            resume_rate: TokenBucket::new(NORMAL_RESUME_RATE.0, NORMAL_RESUME_RATE.1),
            surge_until: Moment::ZERO,
        }
    }

    pub fn clear(&mut self) {
        self.held_batches.clear();
        self.held_snapshots.clear();
        self.batches.clear();
        self.sealed = None;
        self.checkpoint = None;
    }

    /// Counts a subscriber that asks to resume, in order to detect a surge.
    pub fn record_resume(&mut self, now: Moment) {
        if !self.resume_rate.take(now) {
            self.surge_until = now + SURGE_COOLDOWN;
        }
    }

    pub fn add_batch(&mut self, batch: Batch) {
        self.held_batches.push_back(batch);
    }

    pub fn add_snapshot(&mut self, snapshot: EncodedSnapshot) {
        self.held_snapshots.push_back(snapshot);
    }

    /// The tick after the last one received, including those that are held back.
    pub fn end(&self) -> u64 {
        let held =
            [self.held_batches.back().map(end_of), self.held_snapshots.back().map(|s| s.tick)];
        held.into_iter().chain([self.sealed, self.checkpoint]).flatten().max().unwrap_or(0)
    }

    /// The hash of a checkpoint, if the batch that ends there can be served.
    pub fn hash_at(&self, tick: u64) -> Option<u64> {
        self.batches.get(self.position(tick)?.checked_sub(1)?)?.hash
    }

    /// When the state before `tick` may be shown. The area's first state reveals nothing, so it is
    /// never delayed.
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

    /// Makes available what the broadcast delay no longer holds back, and drops old batches.
    /// Returns whether anything was due.
    pub fn release(&mut self, now: Moment, source: &FeedSource) -> bool {
        if self.deadline(source).is_none_or(|due| due > now) {
            return false;
        }
        while self.held_batches.front().is_some_and(|b| self.due(end_of(b), source) <= now) {
            let batch = self.held_batches.pop_front().expect("the loop condition found an entry");
            if self.sealed.replace(end_of(&batch)) != Some(batch.first_tick) {
                self.batches.clear();
            }
            self.batches.push_back(batch);
        }
        while self.held_snapshots.front().is_some_and(|s| self.due(s.tick, source) <= now) {
            let snapshot =
                self.held_snapshots.pop_front().expect("the loop condition found an entry");
            self.checkpoint = Some(snapshot.tick);
            self.sealed.get_or_insert(snapshot.tick);
            self.snapshot_slot.put(snapshot);
        }
        let back = |time| self.sealed.unwrap_or(0).saturating_sub(source.rules.ticks_in(time));
        let min_history = if now < self.surge_until { SURGE_HISTORY } else { RESUMABLE };
        let oldest_kept = self.checkpoint.unwrap_or(0).clamp(back(MAX_HISTORY), back(min_history));
        while self.batches.pop_front_if(|batch| batch.first_tick < oldest_kept).is_some() {}
        true
    }

    /// The index of the batch that starts at `tick`, if the feed can continue from there.
    pub fn position(&self, tick: u64) -> Option<usize> {
        let found = self.batches.binary_search_by_key(&tick, |batch| batch.first_tick);
        found.ok().or((Some(tick) == self.sealed).then_some(self.batches.len()))
    }

    /// The earliest tick from which the feed can continue.
    pub fn oldest(&self) -> Option<u64> {
        self.batches.front().map(|batch| batch.first_tick)
    }

    /// The index after the last batch.
    pub fn len(&self) -> usize {
        self.batches.len()
    }

    /// Whether `tick` is slightly ahead of this history, as when a watcher comes from a faster
    /// relay. Such a watcher waits for the batches and does not restart from a snapshot.
    pub fn is_just_ahead(&self, tick: u64, source: &FeedSource) -> bool {
        let lead = source.rules.ticks_in(Duration::from_secs(2));
        self.sealed.is_none_or(|sealed| (sealed + 1..=sealed + lead).contains(&tick))
    }

    /// The snapshot, if the batches continue from its tick.
    pub fn snapshot(&self) -> Option<EncodedSnapshot> {
        self.position(self.checkpoint?)?;
        self.snapshot_slot.get()
    }

    /// Encodes a feed message with all batches from the index `from`.
    ///
    /// With `joined`, batches are merged up to each checkpoint, which suits watchers. A relay must
    /// get them unmerged, because its own watchers resume at their boundaries.
    pub fn encode(&self, from: usize, joined: bool, interval: Duration, audience: u32) -> Bytes {
        let mut batches = Vec::<Batch>::new();
        for batch in self.batches.range(from..) {
            match batches.last_mut().filter(|last| joined && last.hash.is_none()) {
                Some(last) => {
                    let offset = u64::from(last.ticks);
                    let moved = |fact: &Fact| Fact { tick: fact.tick + offset, ..fact.clone() };
                    last.facts.extend(batch.facts.iter().map(moved));
                    last.ticks += batch.ticks;
                    last.hash = batch.hash;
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
