//! How many watch an area. Each relay counts its own and those behind it, and is told the total.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{LinkId, Moment};

/// The least time between two reports.
const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct AudienceCount {
    /// What the source has said. A host has none, and its own count is the total.
    pub total: u32,
    behind: BTreeMap<LinkId, u32>,
    sum_behind: u64,
    reported: u32,
    report_at: Moment,
}

impl AudienceCount {
    pub fn hear(&mut self, relay: LinkId, watchers: u32) {
        self.forget(relay);
        self.behind.insert(relay, watchers);
        self.sum_behind += u64::from(watchers);
    }

    pub fn forget(&mut self, link: LinkId) {
        self.sum_behind -= self.behind.remove(&link).map_or(0, u64::from);
    }

    fn count(&self, own: usize) -> u32 {
        (self.sum_behind + own as u64).try_into().unwrap_or(u32::MAX)
    }

    /// What watchers are told.
    pub fn audience(&self, own: usize) -> u32 {
        self.total.max(self.count(own))
    }

    pub fn deadline(&self, own: usize) -> Option<Moment> {
        (self.count(own) != self.reported).then_some(self.report_at)
    }

    /// The count for the source, if one is due.
    pub fn poll(&mut self, now: Moment, own: usize) -> Option<u32> {
        self.deadline(own).filter(|&at| at <= now)?;
        (self.reported, self.report_at) = (self.count(own), now + INTERVAL);
        Some(self.reported)
    }
}
