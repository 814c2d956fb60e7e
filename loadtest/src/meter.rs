//! The counters and histograms that all clients of a test share.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use hushnet_base::{AreaId, Channel, LinkId, NetAction, NetEvent};
use hushnet_client::hosted::{
    ClientOutput, DeltaSyncInput, FeedUpdate, LinksInput, Route, SessionInput, WelcomeInfo,
};
use hushnet_proto::{ClientMessage, client_message, fetch::Object, server_message::Kind};
use hushnet_protocol::{AreaTime, Rules, segments::FeedPath};
use hushnet_sim::Game;
use parking_lot::Mutex;
use prost::Message;

use crate::Percentiles;

/// A histogram of durations, in tenths of a millisecond.
pub(crate) struct DurationHistogram(Mutex<Histogram<u64>>);

impl Default for DurationHistogram {
    fn default() -> Self {
        let an_hour = Histogram::new_with_max(36_000_000, 3);
        Self(Mutex::new(an_hour.expect("these bounds are valid")))
    }
}

impl DurationHistogram {
    pub fn record(&self, times: impl IntoIterator<Item = Duration>) {
        let mut histogram = self.0.lock();
        for time in times {
            histogram.saturating_record((time.as_micros() / 100) as u64);
        }
    }

    pub fn percentiles(&self) -> Percentiles {
        let histogram = self.0.lock();
        let at = |quantile| histogram.value_at_quantile(quantile) as f64 / 10.0;
        Percentiles { p50: at(0.5), p99: at(0.99), samples: histogram.len() }
    }

    /// Returns the percentiles, and empties the histogram. Its samples are added to `total`, if
    /// given.
    pub fn drain(&self, total: Option<&Self>) -> Percentiles {
        let percentiles = self.percentiles();
        let mut histogram = self.0.lock();
        if let Some(total) = total {
            total.0.lock().add(&*histogram).expect("both have the same bounds");
        }
        histogram.reset();
        percentiles
    }
}

/// An area's clock, from the welcome that had the shortest round trip. Among those that have come
/// through a cache, it is the one that has waited there least.
#[derive(Clone, Copy)]
struct ClockReading {
    rules: Rules,
    epoch: u64,
    clock: AreaTime,
    /// When the server read its clock, give or take half of the round trip.
    at: Instant,
    /// `None` if the reading may have waited in a cache.
    round_trip: Option<Duration>,
}

/// The end of a batch, and when the batch first reached any watcher.
#[derive(Clone, Copy)]
pub(crate) struct FeedProgress {
    pub end: u64,
    pub at: Instant,
}

pub(crate) struct AreaMeter {
    pub id: AreaId,
    is_first: bool,
    reading: Mutex<Option<ClockReading>>,
    /// The newest batch that any watcher has received.
    pub newest: Mutex<Option<FeedProgress>>,
}

impl AreaMeter {
    pub fn new(id: AreaId, is_first: bool) -> Arc<Self> {
        Arc::new(Self { id, is_first, reading: Mutex::default(), newest: Mutex::default() })
    }

    pub fn rules(&self) -> Option<Rules> {
        self.reading.lock().map(|reading| reading.rules)
    }

    fn note_welcome(&self, welcome: &WelcomeInfo) {
        let round_trip = welcome.sample.received.saturating_sub(welcome.sample.sent);
        let round_trip = (!welcome.may_be_cached).then_some(round_trip);
        let (rules, epoch, clock) = (welcome.rules, welcome.epoch, welcome.sample.clock);
        let at = Instant::now() - round_trip.unwrap_or_default() / 2;
        let is_better = |best: ClockReading| match (round_trip, best.round_trip) {
            _ if best.epoch != epoch => true,
            (Some(new), Some(old)) => new < old,
            (None, None) => clock > best.read(at),
            (new, _) => new.is_some(),
        };
        let mut best = self.reading.lock();
        if best.is_none_or(is_better) {
            *best = Some(ClockReading { rules, epoch, clock, at, round_trip });
        }
    }
}

impl ClockReading {
    fn read(&self, now: Instant) -> AreaTime {
        self.clock.saturating_add(now.saturating_duration_since(self.at).as_micros() as i64)
    }
}

/// How far one watcher's feed has come.
pub(crate) struct Tracker {
    pub area: Arc<AreaMeter>,
    /// Whether the watcher reads slowly on purpose. If so, it is left out of the delay and
    /// disconnect figures, and a skip to a snapshot is not counted as a gap.
    pub slow: bool,
    /// The end tick of the watcher's last batch, or 0 if it has none.
    pub reached: AtomicU64,
    pub online: AtomicBool,
    /// The longest time between two updates of its feed.
    pub interval_ms: AtomicU32,
    /// The id of its last request for a segment or the live pointer, or 0 if it has made none.
    segment_request: AtomicU64,
}

impl Tracker {
    pub fn new(area: Arc<AreaMeter>, slow: bool) -> Arc<Self> {
        let (reached, online, interval_ms, segment_request) = Default::default();
        Arc::new(Self { area, slow, reached, online, interval_ms, segment_request })
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    /// Whether all watchers have joined, and the load is being held.
    pub holding: AtomicBool,
    /// The first tick that any watcher received, with its bits inverted so that 0 means none.
    pub first_tick_inverted: AtomicU64,
    pub gaps: AtomicU64,
    pub disconnects: AtomicU64,
    pub messages: AtomicU64,
    pub feed_bytes: AtomicU64,
    pub interval_ms: AtomicU32,
    pub audience: AtomicU32,
    pub hand_overs: AtomicU64,
    pub seats_lost: AtomicU64,
    pub refused: AtomicU64,
    pub refusal: Mutex<Option<String>>,
    /// Why a watcher has last lost its feed, or failed to get it.
    pub failure: Mutex<Option<String>>,
    /// The feed's delay in the current second.
    pub delay: DurationHistogram,
    /// How late the tester's timers fired in the current second.
    pub lag: DurationHistogram,
    pub join: DurationHistogram,
    pub input_latency: DurationHistogram,
    pub lazy_input_latency: DurationHistogram,
    pub step_in: DurationHistogram,
    /// The first and the newest seal that bots have received in each area during the hold.
    pub seals: Mutex<BTreeMap<AreaId, (FeedProgress, FeedProgress)>>,
}

impl Meter {
    pub fn note_seal(&self, area: &AreaId, end: u64) {
        if self.holding.load(Relaxed) {
            let (seal, mut seals) = (FeedProgress { end, at: Instant::now() }, self.seals.lock());
            let (_, newest) = seals.entry(area.clone()).or_insert((seal, seal));
            if end > newest.end {
                *newest = seal;
            }
        }
    }

    /// Updates the counters from one output of a watcher's state machines.
    pub fn observe<G: Game>(&self, tracker: &Tracker, output: &ClientOutput<G>) {
        match output {
            ClientOutput::DeltaSync(DeltaSyncInput::Welcomed(_, Route::Feed, welcome)) => {
                tracker.online.store(true, Relaxed);
                tracker.area.note_welcome(welcome);
            }
            ClientOutput::DeltaSync(DeltaSyncInput::Feed(_, feed)) => self.note_feed(tracker, feed),
            ClientOutput::Session(SessionInput::Audience(watchers)) if tracker.area.is_first => {
                self.audience.store(*watchers, Relaxed);
            }
            ClientOutput::Fetch(id, request) => {
                let object = FeedPath::parse(&request.path).map(|path| path.object);
                if let Some(Object::Segment(_) | Object::Live(_)) = object {
                    tracker.segment_request.store(id.0, Relaxed);
                }
            }
            ClientOutput::DeltaSync(DeltaSyncInput::Received(_, _, Kind::Start(_))) => {
                let skipped = tracker.reached.swap(0, Relaxed) > 0 && !tracker.slow;
                self.gaps.fetch_add(skipped.into(), Relaxed);
            }
            ClientOutput::DeltaSync(DeltaSyncInput::Down(_, _, reason)) => {
                if reason.is_some() && !tracker.slow {
                    self.failure.lock().clone_from(reason);
                }
                let dropped = tracker.online.swap(false, Relaxed) && !tracker.slow;
                self.disconnects.fetch_add(dropped.into(), Relaxed);
            }
            ClientOutput::Links(LinksInput::Net(id, event)) => {
                self.count_bytes(tracker, *id, event)
            }
            ClientOutput::Net(NetAction::Send(_, _, bytes)) => {
                use client_message::Kind::{CrowdInput, Hello, SetupRequest};
                let kind =
                    ClientMessage::decode(bytes.clone()).ok().and_then(|message| message.kind);
                self.messages.fetch_add(
                    (!matches!(kind, Some(Hello(_) | SetupRequest(_) | CrowdInput(_)))).into(),
                    Relaxed,
                );
            }
            _ => {}
        }
    }

    /// Counts the feed bytes that a watcher receives. Snapshots are not part of the feed.
    pub fn count_bytes(&self, tracker: &Tracker, id: LinkId, event: &NetEvent) {
        if let NetEvent::Received(Channel::Stream, message) = event
            && [0, id.0].contains(&tracker.segment_request.load(Relaxed))
        {
            self.feed_bytes.fetch_add(message.len() as u64, Relaxed);
        }
    }

    fn note_feed(&self, tracker: &Tracker, feed: &FeedUpdate) {
        for interval_ms in [&self.interval_ms, &tracker.interval_ms] {
            interval_ms.store(feed.interval.as_millis() as u32, Relaxed);
        }
        let Some(first) = feed.batches.first().map(|batch| batch.first_tick) else { return };
        let now = Instant::now();
        let before = tracker.reached.load(Relaxed);
        let mut end = if before > 0 { before } else { first };
        for batch in &feed.batches {
            self.gaps.fetch_add((batch.first_tick != end).into(), Relaxed);
            end = batch.first_tick.saturating_add(batch.ticks.into());
        }
        tracker.reached.store(end, Relaxed);
        self.first_tick_inverted.fetch_max(!first, Relaxed);
        let mut newest = tracker.area.newest.lock();
        *newest = newest.filter(|newest| newest.end >= end).or(Some(FeedProgress { end, at: now }));
        drop(newest);

        // A new watcher's first batches are history, so their age does not count as delay.
        let reading = *tracker.area.reading.lock();
        if let Some(reading) = reading.filter(|_| before > 0 && !tracker.slow) {
            let (rules, present) = (reading.rules, reading.read(now));
            let oldest =
                Duration::from_micros(present.saturating_sub(rules.time_of(first)).max(0) as u64);
            let period = rules.period();
            let ticks = end.saturating_sub(first).min(10_000) as u32;
            // Sample every third tick, which gives the same percentiles for less work.
            self.delay
                .record((0..ticks).step_by(3).map(|tick| oldest.saturating_sub(period * tick)));
        }
    }

    /// Measures how late the process's own timers fire.
    pub async fn watch_lag(self: Arc<Self>) {
        loop {
            let due = Instant::now() + Duration::from_millis(10);
            tokio::time::sleep_until(due.into()).await;
            self.lag.record([due.elapsed()]);
        }
    }
}
