//! A node's limit on watchers, and the rate at which it writes to them, across all its areas.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use hushnet_base::{InvalidSetting, limits};

/// How long a watcher waits before it retries a full node. With jitter the wait is up to twice
/// this.
pub(crate) const RETRY_WHEN_FULL: Duration = Duration::from_secs(10);

/// How a node serves watchers, over all its areas.
#[derive(Clone, Copy, Debug)]
pub struct RelaySettings {
    /// The most watchers that the node admits.
    pub watchers: usize,
    /// The most writes to watchers per second. Beyond this the flush interval is lengthened. The
    /// default costs about half of a core.
    pub writes_per_second: usize,
    /// How far behind the game the feed is kept.
    pub broadcast_delay: Duration,
    /// The length of a segment of the feed over HTTP. Each watcher makes one request for each.
    pub segment_length: Duration,
    /// How far back the feed can be fetched over HTTP. It is kept in memory, with a snapshot for
    /// every 10 s.
    pub rewind: Duration,
}

impl Default for RelaySettings {
    fn default() -> Self {
        Self {
            watchers: 50_000,
            writes_per_second: 10_000,
            broadcast_delay: Duration::ZERO,
            segment_length: Duration::from_secs(1),
            rewind: Duration::from_secs(120),
        }
    }
}

impl RelaySettings {
    /// Checks every setting's range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        InvalidSetting::check("the number of watchers", self.watchers, 0..=1 << 20)?;
        InvalidSetting::check("the writes per second", self.writes_per_second, 1..=1 << 24)?;
        let lengths = Duration::from_millis(500)..=limits::LONGEST_SEGMENT;
        InvalidSetting::check("the length of a segment", self.segment_length, lengths)?;
        let rewinds = Duration::ZERO..=limits::LONGEST_REWIND;
        InvalidSetting::check("the time that is kept for rewinding", self.rewind, rewinds)?;
        let delays = Duration::ZERO..=limits::LONGEST_DELAY;
        InvalidSetting::check("the broadcast delay", self.broadcast_delay, delays)
    }
}

/// The count of all watchers on a node. Its areas share one limit and one budget of writes.
#[derive(Debug, Default)]
pub struct Audience {
    pub(super) settings: RelaySettings,
    watchers: AtomicUsize,
    /// A lower bound on the number of watchers from which the flush interval is computed.
    paced_for: AtomicUsize,
    /// The size of the snapshots that all areas keep for requests over HTTP.
    pub(super) snapshot_bytes: AtomicUsize,
}

impl Audience {
    /// An empty audience.
    pub fn new(settings: RelaySettings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// The current number of watchers, and the limit.
    pub fn load(&self) -> (usize, usize) {
        (self.watchers.load(Relaxed), self.settings.watchers)
    }

    /// The time between two writes to a watcher at the current load. It is at least `shortest`.
    pub fn interval(&self, shortest: Duration) -> Duration {
        let watchers = self.load().0.max(self.paced_for.load(Relaxed));
        let micros = watchers as u64 * 1_000_000 / self.settings.writes_per_second as u64;
        Duration::from_micros(micros).min(limits::LONGEST_FLUSH).max(shortest)
    }

    /// Keeps the flush interval from shrinking as watchers leave. While a node drains, this leaves
    /// CPU time, on the node and on the watchers, for the handshakes of the move.
    pub fn freeze_interval(&self) {
        self.paced_for.store(self.load().0, Relaxed);
    }

    pub(super) fn admit(&self) -> bool {
        let one_more = |count: usize| (count < self.settings.watchers).then_some(count + 1);
        self.watchers.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    pub(super) fn release(&self, count: usize) {
        self.watchers.fetch_sub(count, Relaxed);
    }
}
