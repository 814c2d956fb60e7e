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
    /// Whether its hash is known to differ. Only then are operators told.
    is_confirmed: bool,
    _span: Span,
}

/// The links that have reported a mismatch. A report that comes too soon waits its turn.
#[derive(Default)]
pub(crate) struct Repairs {
    /// Each link's back-off, and what it waits for.
    links: BTreeMap<LinkId, (RepairLimiter, Option<Request>)>,
}

impl Repairs {
    /// `truth` is the checkpoint's hash, if that is known here. Returns a note if the report's
    /// differs, unless the link was waiting already. A report with the right hash is ignored.
    pub fn request(
        &mut self,
        (link, client): (LinkId, ClientId),
        report: Mismatch,
        truth: Option<u64>,
    ) -> Option<RelayOutput> {
        if truth == Some(report.hash) {
            return None;
        }
        let ((_, waiting), tick) = (
            self.links.entry(link).or_insert_with(|| (RepairLimiter::default(), None)),
            report.tick,
        );
        if let Some(request) = waiting {
            request.tick = tick;
            return None;
        }
        let _span = trace::child(&report.trace, || info_span!("send snapshot", %client, tick));
        *waiting = Some(Request { client, tick, is_confirmed: truth.is_some(), _span });
        let detail = format!("its hash is {:016x}", report.hash);
        truth.map(|_| {
            RelayOutput::note(EventKind::Desync, client, Event { tick, detail, ..Event::default() })
        })
    }

    pub fn forget(&mut self, link: LinkId) {
        self.links.remove(&link);
    }

    /// `newest` is the checkpoint whose snapshot is at hand.
    pub fn deadline(&self, newest: u64) -> Option<Moment> {
        let waiting =
            self.links.values().filter(|(_, r)| r.as_ref().is_some_and(|r| r.tick <= newest));
        waiting.map(|(gate, _)| gate.opens_at()).min()
    }

    /// The transfers that are due.
    pub fn serve(&mut self, now: Moment, snapshot: &EncodedSnapshot) -> Vec<RelayOutput> {
        let due = self.links.iter_mut().filter_map(|(&link, (gate, waiting))| {
            let request =
                waiting.take_if(|request| request.tick <= snapshot.tick && gate.pass(now))?;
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
