//! The batches and the snapshot that a fan-out can serve, and those that the broadcast delay still
//! holds back.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_base::{Moment, TokenBucket, limits::RESUMABLE};
use hushnet_proto::{Batch, Feed};
use hushnet_protocol::{PlayerTable, batches::end_of, codec::EncodedSnapshot};

use super::{Audience, FeedSource, past_feed::PastFeed};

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

/// A batch as it is sent to every link that has the batches before it.
struct PackedBatch {
    first_tick: u64,
    bytes: Bytes,
}

pub(super) struct FeedHistory {
    pub delay: Duration,
    /// How far back the past is kept.
    pub rewind: Duration,
    held_batches: VecDeque<Batch>,
    held_snapshots: VecDeque<EncodedSnapshot>,
    /// The batches from which a link can continue.
    batches: VecDeque<PackedBatch>,
    /// The player table after the last of them.
    table: PlayerTable,
    /// Changes whenever the batches start anew, so that no link's player table fits any more.
    pub generation: u64,
    /// The trace of the last batch.
    pub trace: String,
    pub past: PastFeed,
    /// The end of the last batch that is no longer held back.
    pub sealed: Option<u64>,
    /// The tick of the snapshot in the slot.
    pub checkpoint: Option<u64>,
    snapshot_slot: Box<dyn SnapshotSlot>,
    resume_rate: TokenBucket,
    surge_until: Moment,
}

impl FeedHistory {
    pub fn new(audience: Arc<Audience>, snapshot_slot: Box<dyn SnapshotSlot>) -> Self {
        Self {
            delay: audience.settings.broadcast_delay,
            rewind: audience.settings.rewind,
            table: PlayerTable::default(),
            generation: 0,
            trace: String::new(),
            past: PastFeed::new(audience),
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
        self.start_anew();
        self.sealed = None;
        self.checkpoint = None;
    }

    fn start_anew(&mut self) {
        self.batches.clear();
        self.past.clear();
        self.table = PlayerTable::default();
        self.generation += 1;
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
    /// Returns whether anything was due. `audience` goes into each checkpoint's batch, unless an
    /// upstream node has set it there.
    pub fn release(&mut self, now: Moment, source: &FeedSource, audience: u32) -> bool {
        if self.deadline(source).is_none_or(|due| due > now) {
            return false;
        }
        while self.held_batches.front().is_some_and(|b| self.due(end_of(b), source) <= now) {
            let mut batch =
                self.held_batches.pop_front().expect("the loop condition found an entry");
            if self.sealed.replace(end_of(&batch)) != Some(batch.first_tick) {
                self.start_anew();
            }
            batch.audience = batch.audience.or(batch.hash.map(|_| audience));
            self.trace = std::mem::take(&mut batch.trace);
            let bytes = self.table.pack([&batch]);
            self.batches.push_back(PackedBatch { first_tick: batch.first_tick, bytes });
            self.past.push(batch, &source.rules);
        }
        while self.held_snapshots.front().is_some_and(|s| self.due(s.tick, source) <= now) {
            let snapshot =
                self.held_snapshots.pop_front().expect("the loop condition found an entry");
            self.checkpoint = Some(snapshot.tick);
            self.sealed.get_or_insert(snapshot.tick);
            self.past.push_snapshot(snapshot.clone(), &source.rules);
            self.snapshot_slot.put(snapshot);
        }
        let back = |time| self.sealed.unwrap_or(0).saturating_sub(source.rules.ticks_in(time));
        let min_history = if now < self.surge_until { SURGE_HISTORY } else { RESUMABLE };
        let oldest_kept = self.checkpoint.unwrap_or(0).clamp(back(MAX_HISTORY), back(min_history));
        while self.batches.pop_front_if(|batch| batch.first_tick < oldest_kept).is_some() {}
        self.past.trim(oldest_kept, &source.rules);
        true
    }

    /// Whether a link can continue from `tick`.
    pub fn continues_from(&self, tick: u64) -> bool {
        self.sealed.is_some_and(|sealed| (self.oldest().unwrap_or(sealed)..=sealed).contains(&tick))
    }

    /// The earliest tick from which a link can continue.
    pub fn oldest(&self) -> Option<u64> {
        self.batches.front().map(|batch| batch.first_tick)
    }

    /// Whether `tick` is slightly ahead of this history, as when a watcher comes from a faster
    /// relay. Such a watcher waits for the batches and does not restart from a snapshot.
    pub fn is_just_ahead(&self, tick: u64, source: &FeedSource) -> bool {
        let lead = source.rules.ticks_in(Duration::from_secs(2));
        self.sealed.is_none_or(|sealed| (sealed + 1..=sealed + lead).contains(&tick))
    }

    /// The snapshot, if the batches continue from its tick.
    pub fn snapshot(&self) -> Option<EncodedSnapshot> {
        self.checkpoint.filter(|&tick| self.continues_from(tick))?;
        self.snapshot_slot.get()
    }

    /// A feed message with all ticks from `from` on. `has_table` says whether the link has been
    /// sent the ticks before that, in this generation.
    pub fn feed_from(&self, from: u64, has_table: bool) -> Feed {
        if has_table {
            let first = self.batches.partition_point(|batch| batch.first_tick < from);
            let bytes = self.batches.range(first..).flat_map(|batch| &batch.bytes);
            return Feed { batches: bytes.copied().collect(), ..Feed::default() };
        }
        Feed {
            batches: PlayerTable::default().pack(&self.past.batches_of(from..u64::MAX)),
            table: Some(self.table.encode()),
            ..Feed::default()
        }
    }

    pub fn footprint(&self) -> usize {
        let held = self.held_batches.iter().map(|batch| 1 + batch.facts.len()).sum::<usize>();
        held + self.held_snapshots.len() + self.batches.len() + self.past.footprint()
    }
}
