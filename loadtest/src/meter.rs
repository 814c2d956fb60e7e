//! Counts and times what all clients of a test see.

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

use crate::Spread;

/// Times in tenths of a millisecond.
pub(crate) struct Times(Mutex<Histogram<u64>>);

impl Default for Times {
    fn default() -> Self {
        let an_hour = Histogram::new_with_max(36_000_000, 3);
        Self(Mutex::new(an_hour.expect("these bounds are valid")))
    }
}

impl Times {
    pub fn record(&self, times: impl IntoIterator<Item = Duration>) {
        let mut histogram = self.0.lock();
        times.into_iter().for_each(|t| histogram.saturating_record((t.as_micros() / 100) as u64));
    }

    pub fn spread(&self) -> Spread {
        let histogram = self.0.lock();
        let at = |quantile| histogram.value_at_quantile(quantile) as f64 / 10.0;
        Spread { p50: at(0.5), p99: at(0.99) }
    }

    /// Its spread. It is emptied, into `total` if there is one.
    pub fn drain(&self, total: Option<&Self>) -> Spread {
        let spread = self.spread();
        let mut histogram = self.0.lock();
        if let Some(total) = total {
            total.0.lock().add(&*histogram).expect("both have the same bounds");
        }
        histogram.reset();
        spread
    }
}

/// An area's clock, from the welcome that had the shortest round trip.
#[derive(Clone, Copy)]
struct Reading {
    rules: Rules,
    epoch: u64,
    clock: AreaTime,
    /// When the server read its clock, give or take half of the round trip.
    at: Instant,
    round_trip: Duration,
}

pub(crate) struct AreaMeter {
    pub id: AreaId,
    reading: Mutex<Option<Reading>>,
    /// The end of the newest batch that any watcher has got, and when it got it.
    pub newest: Mutex<Option<(u64, Instant)>>,
}

impl AreaMeter {
    pub fn new(id: AreaId) -> Arc<Self> {
        Arc::new(Self { id, reading: Mutex::default(), newest: Mutex::default() })
    }

    pub fn rules(&self) -> Option<Rules> {
        self.reading.lock().map(|reading| reading.rules)
    }

    fn note_welcome(&self, greeting: &WelcomeInfo) {
        let round_trip = greeting.sample.received.saturating_sub(greeting.sample.sent);
        let mut best = self.reading.lock();
        if best.is_none_or(|best| round_trip < best.round_trip || best.epoch != greeting.epoch) {
            let (rules, epoch, clock) = (greeting.rules, greeting.epoch, greeting.sample.clock);
            *best = Some(Reading {
                rules,
                epoch,
                clock,
                at: Instant::now() - round_trip / 2,
                round_trip,
            });
        }
    }
}

/// What one watcher has been sent.
pub(crate) struct Tracker {
    pub area: Arc<AreaMeter>,
    /// A reader that was told to be slow counts in no delay and no gap.
    pub slow: bool,
    /// The end of its last batch, or 0.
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
    pub holding: AtomicBool,
    /// The first tick that any watcher got, inverted so that 0 means none.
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
    /// Those of the present second.
    pub delay: Times,
    pub lag: Times,
    pub join: Times,
    pub input_latency: Times,
    pub step_in: Times,
}

impl Meter {
    /// Looks at one piece of a watcher's mail.
    pub fn observe<G: Game>(&self, tracker: &Tracker, mail: &ClientOutput<G>) {
        match mail {
            ClientOutput::Exchange(DeltaSyncInput::Welcomed(_, Route::Feed, greeting)) => {
                tracker.online.store(true, Relaxed);
                tracker.area.note_welcome(greeting);
            }
            ClientOutput::Exchange(DeltaSyncInput::Received(_, _, Kind::Feed(feed))) => {
                self.note_feed(tracker, feed)
            }
            ClientOutput::Exchange(DeltaSyncInput::Received(_, _, Kind::Start(_))) => {
                let skipped = tracker.reached.swap(0, Relaxed) > 0 && !tracker.slow;
                self.gaps.fetch_add(skipped.into(), Relaxed);
            }
            ClientOutput::Exchange(DeltaSyncInput::Down(..)) => {
                let dropped = tracker.online.swap(false, Relaxed) && !tracker.slow;
                self.disconnects.fetch_add(dropped.into(), Relaxed);
            }
            ClientOutput::Links(LinksInput::Net(_, event)) => self.count_bytes(event),
            ClientOutput::Net(NetAction::Send(_, _, bytes)) => {
                use client_message::Kind::{CrowdInput, Hello};
                let kind =
                    ClientMessage::decode(bytes.clone()).ok().and_then(|message| message.kind);
                self.messages
                    .fetch_add((!matches!(kind, Some(Hello(_) | CrowdInput(_)))).into(), Relaxed);
            }
            _ => {}
        }
    }

    /// Counts what the network has brought a watcher. Snapshots are no part of the feed.
    pub fn count_bytes(&self, event: &NetEvent) {
        if let NetEvent::Received(Channel::Stream, message) = event {
            self.feed_bytes.fetch_add(message.len() as u64, Relaxed);
        }
    }

    fn note_feed(&self, tracker: &Tracker, feed: &Feed) {
        self.interval_ms.store(feed.interval_ms, Relaxed);
        let Some(first) = feed.batches.first().map(|batch| batch.first_tick) else { return };
        let (now, before) = (Instant::now(), tracker.reached.load(Relaxed));
        let mut end = if before > 0 { before } else { first };
        for batch in &feed.batches {
            self.gaps.fetch_add((batch.first_tick != end).into(), Relaxed);
            end = batch.first_tick.saturating_add(batch.ticks.into());
        }
        tracker.reached.store(end, Relaxed);
        self.first_tick_inverted.fetch_max(!first, Relaxed);
        let mut newest = tracker.area.newest.lock();
        *newest = newest.filter(|&(tick, _)| tick >= end).or(Some((end, now)));
        drop(newest);

        // A joiner's first batches are history, not delay.
        let reading = *tracker.area.reading.lock();
        if let Some(Reading { rules, clock, at, .. }) =
            reading.filter(|_| before > 0 && !tracker.slow)
        {
            let present = clock.saturating_add((now - at).as_micros() as i64);
            let oldest =
                Duration::from_micros(present.saturating_sub(rules.time_of(first)).max(0) as u64);
            let (period, ticks) = (rules.period(), end.saturating_sub(first).min(10_000) as u32);
            // Every third tick says as much as all of them, and spares the tester.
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
