//! Counts the watchers that read segments, from the reports of a sample of them.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{ClientId, Moment};
use hushnet_proto::Presence;
use hushnet_protocol::segments::{LONGEST_PRESENCE, Sample};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// How much longer than it says a report counts, so that a late successor leaves no gap.
const SLACK: Duration = Duration::from_millis(100);
/// The most reports that count at once. This is far more than an honest sample has.
const MAX_REPORTS: usize = 1 << 16;
/// An address whose clients have no tickets is not heard once it counts as this many watchers.
const WATCHERS_PER_ADDRESS: u64 = 1024;

struct Report {
    weight: u64,
    network: u64,
    until: Moment,
}

#[derive(Default)]
pub(super) struct SampledAudience {
    /// The estimated number of watchers.
    pub total: u64,
    reports: BTreeMap<ClientId, Report>,
    by_network: BTreeMap<u64, u64>,
    sweep_at: Moment,
}

impl SampledAudience {
    /// Adds a report, in place of the client's earlier one. `audience` is the area's present count,
    /// which limits the weight that a report may claim.
    pub fn add(
        &mut self,
        now: Moment,
        (client, network): (ClientId, u64),
        presence: Presence,
        audience: u32,
    ) {
        if let Some(earlier) = self.reports.remove(&client) {
            self.subtract(&earlier);
        }
        let of_network = self.by_network.get(&network).copied().unwrap_or(0);
        if self.reports.len() >= MAX_REPORTS || (network != 0 && of_network >= WATCHERS_PER_ADDRESS)
        {
            return;
        }
        let weight = u64::from(presence.weight.clamp(1, 2 * Sample::of(audience).weight));
        let lasts = Duration::from_millis(presence.lasts_ms.into()).min(LONGEST_PRESENCE);
        self.reports.insert(client, Report { weight, network, until: now + lasts + SLACK });
        self.by_network.insert(network, of_network + weight);
        self.total += weight;
    }

    fn subtract(&mut self, report: &Report) {
        self.total -= report.weight;
        let rest = self.by_network.remove(&report.network).unwrap_or(0) - report.weight;
        self.by_network.extend((rest > 0).then_some((report.network, rest)));
    }

    /// Drops the reports that have run out.
    pub fn sweep(&mut self, now: Moment) {
        if self.deadline().is_some_and(|at| at <= now) {
            self.sweep_at = now + SWEEP_INTERVAL;
            let expired: Vec<_> = self.reports.extract_if(.., |_, it| it.until <= now).collect();
            for (_, report) in expired {
                self.subtract(&report);
            }
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        (!self.reports.is_empty()).then_some(self.sweep_at)
    }
}
