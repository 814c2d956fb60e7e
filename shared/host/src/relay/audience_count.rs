//! Counts an area's watchers. Each relay reports its own watchers and those downstream of it, and
//! gets the total back from its source.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{LinkId, Moment, earliest};

use super::sampled_audience::SampledAudience;

/// The minimum time between two reports to the source.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct AudienceCount {
    /// The total that the source last reported.
    pub total: u32,
    pub sampled: SampledAudience,
    downstream: BTreeMap<LinkId, u32>,
    downstream_total: u64,
    reported: u32,
    report_at: Moment,
}

impl AudienceCount {
    pub fn update(&mut self, relay: LinkId, watchers: u32) {
        self.forget(relay);
        self.downstream.insert(relay, watchers);
        self.downstream_total += u64::from(watchers);
    }

    pub fn forget(&mut self, link: LinkId) {
        self.downstream_total -= self.downstream.remove(&link).map_or(0, u64::from);
    }

    fn count(&self, own: usize) -> u32 {
        (self.downstream_total + self.sampled.total + own as u64).try_into().unwrap_or(u32::MAX)
    }

    /// The audience size that watchers are told. `own` is the number of direct watchers.
    pub fn audience(&self, own: usize) -> u32 {
        self.total.max(self.count(own))
    }

    pub fn deadline(&self, own: usize) -> Option<Moment> {
        earliest([self.report_due(own), self.sampled.deadline()])
    }

    fn report_due(&self, own: usize) -> Option<Moment> {
        (self.count(own) != self.reported).then_some(self.report_at)
    }

    /// The count to report to the source, if a report is due.
    pub fn poll(&mut self, now: Moment, own: usize) -> Option<u32> {
        self.sampled.sweep(now);
        self.report_due(own).filter(|&at| at <= now)?;
        self.reported = self.count(own);
        self.report_at = now + REPORT_INTERVAL;
        Some(self.reported)
    }
}
