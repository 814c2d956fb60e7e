//! The description of an area that every client gets in its welcome.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_proto::{Welcome, server_message};
use hushnet_protocol::{AreaTime, Lineage, Rules};

use super::feed_history::FeedHistory;
use crate::clock::HostClock;

/// The rules, clock and lineage of the area that a feed comes from, and the address of its host.
#[derive(Clone, Debug)]
pub struct FeedSource {
    pub(crate) rules: Rules,
    pub(crate) clock: HostClock,
    pub(crate) lineage: Lineage,
    /// Changes whenever the clock is reset, so that clients discard their older clock samples.
    pub(crate) epoch: u64,
    pub(crate) lease_epoch: u64,
    pub(crate) host: String,
    /// No tick runs until the clock reads this.
    pub(crate) resumes_at: AreaTime,
    /// Whether the area is halted until an operator starts it.
    pub(crate) is_paused: bool,
    pub(crate) setup_hash: u64,
    /// The broadcast delay that the nodes upstream have applied already.
    pub(crate) delay: Duration,
    pub(crate) idle_limit: Duration,
    /// The tick after the last one, if the feed is a recording.
    pub(crate) recording_end: Option<u64>,
}

impl FeedSource {
    pub(crate) fn welcome(&self, now: Moment, chosen_at_ms: u64) -> server_message::Kind {
        server_message::Kind::Welcome(Welcome { chosen_at_ms, ..self.describe(now) })
    }

    /// The welcome of a watcher or a relay, from a node that has this history.
    pub(super) fn welcome_to_feed(&self, now: Moment, history: &FeedHistory) -> Welcome {
        let (delay_ms, rewind_ms) = (millis(self.delay.max(history.delay)), millis(history.rewind));
        Welcome { delay_ms, rewind_ms, ..self.describe(now) }
    }

    fn describe(&self, now: Moment) -> Welcome {
        Welcome {
            rules: Some(self.rules.into()),
            clock: self.clock.read(now),
            lineage: self.lineage.encode(),
            chosen_at_ms: 0,
            epoch: self.epoch,
            lease_epoch: self.lease_epoch,
            host: self.host.clone(),
            resumes_at: self.resumes_at,
            paused: self.is_paused,
            setup_hash: self.setup_hash,
            delay_ms: 0,
            rewind_ms: 0,
            idle_limit_ms: millis(self.idle_limit),
            recording_end: self.recording_end,
        }
    }
}

fn millis(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}
