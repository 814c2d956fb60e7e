//! Watchers that each run the game, and what is measured of them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use hdrhistogram::Histogram;
use hushnet_actor::runtime;
use hushnet_peer::{Harness, Peer, connect};
use hushnet_proto::Batch;
use hushnet_sim::Game;
use hushnet_sync::client::{Error, Stats};
use hushnet_transport::{SharedSocket, Url};
use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::process::Outcome;

/// Watchers on one socket. Its buffer holds a packet for each, even at Linux's default size.
const PER_SOCKET: usize = 64;
/// Handshakes under way at once. More would only queue, and delay those who have joined.
const JOINING: usize = 16;
/// A watcher that is further behind the newest batch than this, in seconds, is not connected.
const BEHIND: u64 = 2;
/// The process is saturated if one timer in a hundred fires later than this.
const SATURATED: Duration = Duration::from_millis(50);
const LAG_PROBE: Duration = Duration::from_millis(10);

/// A median and a 99th percentile, in milliseconds.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Spread {
    pub p50: f64,
    pub p99: f64,
}

/// Times in tenths of a millisecond.
struct Times(Mutex<Histogram<u64>>);

impl Times {
    fn new() -> Self {
        let an_hour = Histogram::new_with_max(36_000_000, 3);
        Self(Mutex::new(an_hour.expect("these bounds are valid")))
    }

    fn record(&self, times: impl IntoIterator<Item = Duration>) {
        let mut histogram = self.0.lock();
        times.into_iter().for_each(|t| histogram.saturating_record((t.as_micros() / 100) as u64));
    }

    fn spread(&self) -> Spread {
        let histogram = self.0.lock();
        let at = |quantile| histogram.value_at_quantile(quantile) as f64 / 10.0;
        Spread { p50: at(0.5), p99: at(0.99) }
    }
}

struct Meter {
    tick_times: Box<dyn Fn(u64) -> Instant + Send + Sync>,
    /// Delays count only once all have joined: a joiner's first batches are history.
    holding: AtomicBool,
    first_tick: AtomicU64,
    /// The end of each watcher's last batch.
    reached: Vec<AtomicU64>,
    delay: Times,
    join: Times,
    lag: Times,
}

impl Meter {
    fn note_batch(&self, watcher: usize, batch: &Batch) {
        let (now, end) = (Instant::now(), batch.first_tick + u64::from(batch.ticks));
        self.first_tick.fetch_min(batch.first_tick, Relaxed);
        self.reached[watcher].store(end, Relaxed);
        if self.holding.load(Relaxed) {
            self.delay.record((batch.first_tick..end).map(|tick| now - (self.tick_times)(tick)));
        }
    }

    async fn watch_lag(self: Arc<Self>) {
        loop {
            let due = Instant::now() + LAG_PROBE;
            tokio::time::sleep_until(due.into()).await;
            if self.holding.load(Relaxed) {
                self.lag.record([due.elapsed()]);
            }
        }
    }
}

/// What an audience has seen.
#[derive(Serialize)]
pub(crate) struct Figures {
    pub watchers_connected: usize,
    pub watchers_simulating: usize,
    pub checkpoints_verified: u64,
    pub hash_mismatches: u64,
    pub feed_gaps: u64,
    pub first_tick: u64,
    pub final_tick: u64,
    pub delay_ms: Spread,
    pub join_ms: Spread,
    pub tester_saturated: bool,
}

pub(crate) struct Audience<G: Game> {
    pub peers: Vec<Peer<G>>,
    /// Joins as they finish.
    arrivals: std::sync::mpsc::Receiver<Result<Peer<G>, Error>>,
    meter: Arc<Meter>,
    _stop: DropGuard,
}

impl<G: Game> Audience<G> {
    /// Starts to connect watchers in the background.
    pub fn invite(
        url: &Url,
        count: usize,
        tick_times: impl Fn(u64) -> Instant + Send + Sync + 'static,
    ) -> Outcome<Self> {
        let meter = Arc::new(Meter {
            tick_times: Box::new(tick_times),
            holding: AtomicBool::new(false),
            first_tick: AtomicU64::new(u64::MAX),
            reached: (0..count).map(|_| AtomicU64::new(0)).collect(),
            delay: Times::new(),
            join: Times::new(),
            lag: Times::new(),
        });
        let _runtime = runtime().enter();
        let sockets = (0..count.div_ceil(PER_SOCKET)).map(|_| SharedSocket::loopback());
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        let (url, shared, (arrived, arrivals)) =
            (url.clone(), meter.clone(), std::sync::mpsc::channel());
        let joins = stream::iter(0..count).for_each_concurrent(JOINING, move |watcher| {
            let (meter, probe, arrived) = (shared.clone(), shared.clone(), arrived.clone());
            let harness = Harness {
                socket: Some(sockets[watcher % sockets.len()].clone()),
                probe: Some(Arc::new(move |batch| probe.note_batch(watcher, batch))),
            };
            let (started, joining) = (Instant::now(), connect(Peer::builder(&url), harness));
            async move {
                let joined = joining.await.inspect(|_| meter.join.record([started.elapsed()]));
                drop(arrived.send(joined));
            }
        });
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(joins));
        tokio::spawn(stop.clone().run_until_cancelled_owned(meter.clone().watch_lag()));
        Ok(Self { peers: Vec::new(), arrivals, meter, _stop: stop.drop_guard() })
    }

    /// Takes in those who have joined, and says whether all have.
    pub fn admit(&mut self) -> Result<bool, Error> {
        for joined in self.arrivals.try_iter() {
            self.peers.push(joined?);
        }
        let complete = self.peers.len() == self.meter.reached.len();
        self.meter.holding.store(complete, Relaxed);
        Ok(complete)
    }

    pub fn figures(&self) -> Figures {
        let stats: Vec<Stats> = self.peers.iter().map(Peer::stats).collect();
        let reached =
            || self.meter.reached.iter().map(|end| end.load(Relaxed)).filter(|&end| end > 0);
        let newest = reached().max().unwrap_or(0);
        let slack = BEHIND * self.peers.first().map_or(0, |peer| u64::from(peer.tick_rate()));
        let keeps_up =
            |stats: &&Stats| stats.checkpoints_verified > 0 && stats.final_tick + slack >= newest;
        Figures {
            watchers_connected: reached().filter(|end| end + slack >= newest).count(),
            watchers_simulating: stats.iter().filter(keeps_up).count(),
            checkpoints_verified: stats.iter().map(|stats| stats.checkpoints_verified).sum(),
            hash_mismatches: stats.iter().map(|stats| stats.hash_mismatches).sum(),
            feed_gaps: stats.iter().map(|stats| stats.feed_gaps).sum(),
            first_tick: self.meter.first_tick.load(Relaxed).min(newest),
            final_tick: newest.saturating_sub(1),
            delay_ms: self.meter.delay.spread(),
            join_ms: self.meter.join.spread(),
            tester_saturated: self.meter.lag.spread().p99 > SATURATED.as_millis() as f64,
        }
    }
}
