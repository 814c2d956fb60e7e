//! Gives the game's reports their ids.

use std::time::Duration;

use hushnet_base::{AreaId, Moment};
use hushnet_proto::Report;

use super::AreaSettings;
use crate::game::RunOutput;

/// The least time between two warnings about an area's refused reports.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Numbers the reports of one incarnation.
pub(super) struct ReportNamer {
    area: AreaId,
    incarnation: u64,
    origin: Duration,
    count: u64,
    warn_at: Moment,
}

impl ReportNamer {
    pub fn new(area: AreaId, settings: &AreaSettings) -> Self {
        let AreaSettings { incarnation, origin, .. } = *settings;
        Self { area, incarnation, origin, count: 0, warn_at: Moment::ZERO }
    }

    /// Takes the reports of a run. An id starts with the time, so that ids sort by age. It is
    /// stored with the run, and so is the same on every host that replays it.
    pub fn take(&mut self, now: Moment, output: &mut RunOutput) -> Vec<Report> {
        if let Some((tick, cause)) = output.refused_report.take().filter(|_| now >= self.warn_at) {
            self.warn_at = now + WARNING_INTERVAL;
            tracing::warn!(area = %self.area, tick, cause, "the game's report is refused");
        }
        let unix_ms = (self.origin + now).as_millis();
        let name = |(tick, json)| {
            self.count += 1;
            let id = format!("{unix_ms:013}-{:016x}-{:08}", self.incarnation, self.count);
            Report { id, area: self.area.to_string(), tick, json }
        };
        output.reports.drain(..).map(name).collect()
    }
}
