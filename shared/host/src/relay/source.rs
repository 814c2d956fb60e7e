//! What a relay tells each new client about the area behind its feed.

use hushnet_base::Moment;
use hushnet_proto::{Welcome, server_message};
use hushnet_protocol::{AreaTime, Lineage, Rules};

use crate::clock::HostClock;

/// What a client is told of the area behind a link.
#[derive(Clone, Debug)]
pub struct FeedSource {
    pub(crate) rules: Rules,
    pub(crate) clock: HostClock,
    pub(crate) lineage: Lineage,
    pub(crate) epoch: u64,
    pub(crate) lease_epoch: u64,
    pub(crate) host: String,
    /// No tick runs before this time, and whether that is for as long as an operator says.
    pub(crate) halt: (AreaTime, bool),
}

impl FeedSource {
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
