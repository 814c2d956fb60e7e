//! Sends snapshots to clients whose hashes differ, with a back-off for each link.

use std::collections::BTreeMap;

use hushnet_base::{Channel, ClientId, LinkId, Moment, NetAction, RepairLimiter, trace};
use hushnet_proto::{Event, EventKind, Mismatch};
use hushnet_protocol::codec::EncodedSnapshot;
use tracing::{Span, info_span};

use crate::relay::RelayOutput;

struct Request {
    client: ClientId,
    tick: u64,
    /// Whether the client's hash is known to be wrong. Only then is the repair logged for
    /// operators.
    is_confirmed: bool,
    _span: Span,
}

#[derive(Default)]
struct LinkRepairs {
    limiter: RepairLimiter,
    waiting: Option<Request>,
}

/// The links that have reported a mismatch. A report that comes during a link's back-off is served
/// when the back-off ends.
#[derive(Default)]
pub(crate) struct Repairs {
    links: BTreeMap<LinkId, LinkRepairs>,
}

impl Repairs {
    /// Handles a report of a mismatch. `expected_hash` is the checkpoint's hash, if this node knows
    /// it. A report with the correct hash is ignored.
    ///
    /// Returns an entry for the event log if the hash is known to be wrong, unless the link was
    /// already waiting for a snapshot.
    pub fn request(
        &mut self,
        (link, client): (LinkId, ClientId),
        report: Mismatch,
        expected_hash: Option<u64>,
    ) -> Option<RelayOutput> {
        if expected_hash == Some(report.hash) {
            return None;
        }
        let waiting = &mut self.links.entry(link).or_default().waiting;
        let tick = report.tick;
        if let Some(request) = waiting {
            request.tick = tick;
            return None;
        }
        let _span = trace::child(&report.trace, || info_span!("send snapshot", %client, tick));
        *waiting = Some(Request { client, tick, is_confirmed: expected_hash.is_some(), _span });
        let detail = format!("its hash is {:016x}", report.hash);
        expected_hash.map(|_| {
            RelayOutput::note(EventKind::Desync, client, Event { tick, detail, ..Event::default() })
        })
    }

    pub fn forget(&mut self, link: LinkId) {
        self.links.remove(&link);
    }

    /// When the next transfer is due. `newest` is the tick of the snapshot that is available.
    pub fn deadline(&self, newest: u64) -> Option<Moment> {
        let can_serve = |request: &Request| request.tick <= newest;
        let links = self.links.values().filter(|link| link.waiting.as_ref().is_some_and(can_serve));
        links.map(|link| link.limiter.opens_at()).min()
    }

    /// The transfers that are due.
    pub fn serve(&mut self, now: Moment, snapshot: &EncodedSnapshot) -> Vec<RelayOutput> {
        let due = self.links.iter_mut().filter_map(|(&link, LinkRepairs { limiter, waiting })| {
            let request = waiting
                .take_if(|request| request.tick <= snapshot.tick && limiter.try_start(now))?;
            let event = Event { tick: snapshot.tick, ..Event::default() };
            let transfer = NetAction::Send(link, Channel::Bulk, snapshot.message.clone());
            let note = request
                .is_confirmed
                .then(|| RelayOutput::note(EventKind::Recovery, request.client, event));
            Some([RelayOutput::Net(transfer)].into_iter().chain(note))
        });
        due.flatten().collect()
    }
}
