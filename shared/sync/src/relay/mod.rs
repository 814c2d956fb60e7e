//! Fan-out of an area's feed. Nothing here runs a game, or decodes one's facts.
//!
//! ```text
//! a host's Sequencer, or an Uplink -> Fanout <-> watchers and further relays
//! ```

mod census;
mod desk;
mod fanout;
mod history;
mod router;
mod uplink;

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

pub use fanout::{Fanout, FanoutCounts, FanoutMail};
pub use history::Shelf;
use hushnet_proto::{CloseCode, Welcome, server_message};
pub use router::{Router, admit, open};
pub use uplink::{Uplink, UplinkMail};

use crate::{AreaTime, Closure, InvalidSetting, Lineage, Moment, Rules, host::HostClock, limits};

/// How long a watcher for whom there is no room stays away. Its jitter up to doubles this.
pub(crate) const RETRY_WHEN_FULL: Duration = Duration::from_secs(10);

/// What a client is told of the area behind a link.
#[derive(Clone, Debug)]
pub struct Source {
    pub(crate) rules: Rules,
    pub(crate) clock: HostClock,
    pub(crate) lineage: Lineage,
    pub(crate) epoch: u64,
    pub(crate) lease_epoch: u64,
    pub(crate) host: String,
    /// No tick runs before this time, and whether that is for as long as an operator says.
    pub(crate) halt: (AreaTime, bool),
}

impl Source {
    pub(crate) fn welcome(&self, now: Moment, chosen_at_ms: u64) -> server_message::Kind {
        server_message::Kind::Welcome(Welcome {
            rules: Some(self.rules.into()),
            clock: self.clock.read(now),
            lineage: self.lineage.encode(),
            chosen_at_ms,
            epoch: self.epoch,
            lease_epoch: self.lease_epoch,
            host: self.host.clone(),
            resumes_at: self.halt.0,
            paused: self.halt.1,
        })
    }
}

/// Refuses a welcome from a host whose shard has passed to another.
pub(crate) fn check_epoch(highest: &mut u64, welcome: &Welcome) -> Result<(), Closure> {
    if (1..*highest).contains(&welcome.lease_epoch) {
        return Err(Closure::new(CloseCode::Stale, "this area has a newer host"));
    }
    *highest = welcome.lease_epoch;
    Ok(())
}

/// How a node serves watchers, over all its areas.
#[derive(Clone, Copy, Debug)]
pub struct RelaySettings {
    /// How many it takes.
    pub watchers: usize,
    /// The writes per second above which the flush interval stretches. The default costs about
    /// half of a core.
    pub writes_per_second: usize,
    /// How far behind the game the feed is kept.
    pub broadcast_delay: Duration,
}

impl Default for RelaySettings {
    fn default() -> Self {
        Self { watchers: 50_000, writes_per_second: 10_000, broadcast_delay: Duration::ZERO }
    }
}

impl RelaySettings {
    /// Checks every setting's range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        InvalidSetting::check("the number of watchers", self.watchers, 0..=1 << 20)?;
        InvalidSetting::check("the writes per second", self.writes_per_second, 1..=1 << 24)?;
        let delays = Duration::ZERO..=limits::LONGEST_DELAY;
        InvalidSetting::check("the broadcast delay", self.broadcast_delay, delays)
    }
}

/// All watchers of a node. Its areas share the room and the writes.
#[derive(Debug, Default)]
pub struct Audience {
    settings: RelaySettings,
    watchers: AtomicUsize,
    /// The least number of watchers that the interval is made for.
    paced_for: AtomicUsize,
}

impl Audience {
    /// An empty audience.
    pub fn new(settings: RelaySettings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// How many watch now, and how many may.
    pub fn load(&self) -> (usize, usize) {
        (self.watchers.load(Relaxed), self.settings.watchers)
    }

    /// The time between two writes to a watcher, at this load.
    pub fn interval(&self, shortest: Duration) -> Duration {
        let watchers = self.load().0.max(self.paced_for.load(Relaxed));
        let micros = watchers as u64 * 1_000_000 / self.settings.writes_per_second as u64;
        Duration::from_micros(micros).min(limits::LONGEST_FLUSH).max(shortest)
    }

    /// From now on the interval does not shrink as watchers leave. A node that drains thus frees
    /// its core, and theirs, for their handshakes.
    pub fn keep_pace(&self) {
        self.paced_for.store(self.load().0, Relaxed);
    }

    fn admit(&self) -> bool {
        let one_more = |count: usize| (count < self.settings.watchers).then_some(count + 1);
        self.watchers.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    fn release(&self, count: usize) {
        self.watchers.fetch_sub(count, Relaxed);
    }
}
