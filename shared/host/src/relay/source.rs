//! The description of an area that every client gets in its welcome.

use hushnet_base::Moment;
use hushnet_proto::{Welcome, server_message};
use hushnet_protocol::{AreaTime, Lineage, Rules};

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
}

impl FeedSource {
    pub(crate) fn welcome(&self, now: Moment, chosen_at_ms: u64) -> server_message::Kind {
        server_message::Kind::Welcome(Welcome { chosen_at_ms, ..self.describe(now) })
    }

    pub(super) fn describe(&self, now: Moment) -> Welcome {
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
        }
    }
}
