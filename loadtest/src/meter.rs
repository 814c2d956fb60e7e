//! The counters and histograms that all clients of a test share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use hushnet_base::{AreaId, Channel, NetAction, NetEvent};
use hushnet_client::hosted::{ClientOutput, DeltaSyncInput, LinksInput, Route, WelcomeInfo};
use hushnet_proto::{ClientMessage, Feed, client_message, server_message::Kind};
use hushnet_protocol::{AreaTime, Rules};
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
        Percentiles { p50: at(0.5), p99: at(0.99) }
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

/// An area's clock, from the welcome that had the shortest round trip.
#[derive(Clone, Copy)]
struct ClockReading {
    rules: Rules,
    epoch: u64,
    clock: AreaTime,
    /// When the server read its clock, give or take half of the round trip.
    at: Instant,
    round_trip: Duration,
}

/// The end of a batch, and when the batch first reached any watcher.
#[derive(Clone, Copy)]
pub(crate) struct FeedProgress {
    pub end: u64,
    pub at: Instant,
}

pub(crate) struct AreaMeter {
    pub id: AreaId,
    reading: Mutex<Option<ClockReading>>,
    /// The newest batch that any watcher has received.
    pub newest: Mutex<Option<FeedProgress>>,
}

impl AreaMeter {
    pub fn new(id: AreaId) -> Arc<Self> {
        Arc::new(Self { id, reading: Mutex::default(), newest: Mutex::default() })
    }

    pub fn rules(&self) -> Option<Rules> {
        self.reading.lock().map(|reading| reading.rules)
    }

    fn note_welcome(&self, welcome: &WelcomeInfo) {
        let round_trip = welcome.sample.received.saturating_sub(welcome.sample.sent);
        let mut best = self.reading.lock();
        if best.is_none_or(|best| round_trip < best.round_trip || best.epoch != welcome.epoch) {
            let (rules, epoch, clock) = (welcome.rules, welcome.epoch, welcome.sample.clock);
            *best = Some(ClockReading {
                rules,
                epoch,
                clock,
                at: Instant::now() - round_trip / 2,
                round_trip,
            });
        }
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
}

impl Tracker {
    pub fn new(area: Arc<AreaMeter>, slow: bool) -> Arc<Self> {
        Arc::new(Self { area, slow, reached: AtomicU64::new(0), online: AtomicBool::new(false) })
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
    pub hand_overs: AtomicU64,
    pub seats_lost: AtomicU64,
    pub refused: AtomicU64,
    pub refusal: Mutex<Option<String>>,
    /// The feed's delay in the current second.
    pub delay: DurationHistogram,
    /// How late the tester's timers fired in the current second.
    pub lag: DurationHistogram,
    pub join: DurationHistogram,
    pub input_latency: DurationHistogram,
    pub step_in: DurationHistogram,
}

impl Meter {
    /// Updates the counters from one output of a watcher's state machines.
    pub fn observe<G: Game>(&self, tracker: &Tracker, output: &ClientOutput<G>) {
        match output {
            ClientOutput::DeltaSync(DeltaSyncInput::Welcomed(_, Route::Feed, welcome)) => {
                tracker.online.store(true, Relaxed);
                tracker.area.note_welcome(welcome);
            }
            ClientOutput::DeltaSync(DeltaSyncInput::Received(_, _, Kind::Feed(feed))) => {
                self.note_feed(tracker, feed)
            }
            ClientOutput::DeltaSync(DeltaSyncInput::Received(_, _, Kind::Start(_))) => {
                let skipped = tracker.reached.swap(0, Relaxed) > 0 && !tracker.slow;
                self.gaps.fetch_add(skipped.into(), Relaxed);
            }
            ClientOutput::DeltaSync(DeltaSyncInput::Down(..)) => {
                let dropped = tracker.online.swap(false, Relaxed) && !tracker.slow;
                self.disconnects.fetch_add(dropped.into(), Relaxed);
            }
            ClientOutput::Links(LinksInput::Net(_, event)) => self.count_bytes(event),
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
    pub fn count_bytes(&self, event: &NetEvent) {
        if let NetEvent::Received(Channel::Stream, message) = event {
            self.feed_bytes.fetch_add(message.len() as u64, Relaxed);
        }
    }

    fn note_feed(&self, tracker: &Tracker, feed: &Feed) {
        self.interval_ms.store(feed.interval_ms, Relaxed);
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
        if let Some(ClockReading { rules, clock, at, .. }) =
            reading.filter(|_| before > 0 && !tracker.slow)
        {
            let present = clock.saturating_add((now - at).as_micros() as i64);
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
