//! Reads the reports in the outboxes of all hosts. The hosts of a cluster share one outbox, and any
//! other host has its own.

use std::collections::{BTreeMap, BTreeSet};

use hushnet_proto::{Report, ReportIds, order::Kind};
use tonic::Status;

use crate::fleet::Fleet;

/// The most reports in one page or one acknowledgement. That many of the largest size fit in the
/// 4 MiB that a gRPC client accepts by default.
pub(crate) const REPORTS_PER_CALL: usize = 50;

/// The id of each report that is not acknowledged, and a node that has it.
pub(crate) type Listing = BTreeMap<String, String>;

pub(crate) async fn list(fleet: &mut Fleet) -> Result<Listing, Status> {
    let mut listing = Listing::new();
    for (node, reply) in fleet.ask(|_| Some(Kind::ReportIds(true))).await? {
        listing.extend(reply.report_ids.into_iter().map(|id| (id, node.clone())));
    }
    Ok(listing)
}

/// Reads some listed reports, oldest first. Those that were acknowledged meanwhile are left out.
pub(crate) async fn read(fleet: &mut Fleet, wanted: &Listing) -> Result<Vec<Report>, Status> {
    let order = |node: &str| {
        let held = wanted.iter().filter(|(_, holder)| *holder == node);
        let ids: Vec<_> = held.map(|(id, _)| id.clone()).collect();
        (!ids.is_empty()).then_some(Kind::ReadReports(ReportIds { ids }))
    };
    let replies = fleet.ask(order).await?.into_iter();
    let mut reports: Vec<_> = replies.flat_map(|(_, reply)| reply.reports).collect();
    reports.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(reports)
}

/// What one stream of reports has sent, and has yet to send.
#[derive(Default)]
pub(crate) struct Follower {
    sent: BTreeSet<String>,
    unsent: Listing,
}

impl Follower {
    /// Whether every report of the last listing has been read.
    pub fn is_up_to_date(&self) -> bool {
        self.unsent.is_empty()
    }

    /// The next reports that this stream has not sent.
    pub async fn poll(&mut self, fleet: &mut Fleet) -> Result<Vec<Report>, Status> {
        if self.is_up_to_date() {
            fleet.unreachable.clear();
            fleet.refresh().await?;
            self.unsent = list(fleet).await?;
            self.sent.retain(|id| self.unsent.remove(id).is_some());
        }
        let next = std::iter::from_fn(|| self.unsent.pop_first()).take(REPORTS_PER_CALL).collect();
        let reports = read(fleet, &next).await?;
        self.sent.extend(reports.iter().map(|report| report.id.clone()));
        Ok(reports)
    }
}
