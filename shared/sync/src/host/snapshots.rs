//! An area's recovery part: it sends the newest snapshot to players who start or have diverged.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hushnet_proto::{Event, EventKind, Mismatch};
use tracing::{Span, info_span};

use super::Mail;
use crate::{
    Channel, LinkId, Moment, NetAction, Part, admission::ClientId, codec::Snapshot,
    pacing::RepairGate, trace,
};

/// Checkpoints whose hashes are kept, to check reports of a mismatch against.
const HASHES: usize = 32;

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
    links: BTreeMap<LinkId, (RepairGate, Option<Request>)>,
}

impl Repairs {
    /// `truth` is the checkpoint's hash, if that is known here. Returns a note if the report's
    /// differs, unless the link was waiting already. A report with the right hash is ignored.
    pub fn request(
        &mut self,
        (link, client): (LinkId, ClientId),
        report: Mismatch,
        truth: Option<u64>,
    ) -> Option<Mail> {
        if truth == Some(report.hash) {
            return None;
        }
        let ((_, waiting), tick) =
            (self.links.entry(link).or_insert_with(|| (RepairGate::new(), None)), report.tick);
        if let Some(request) = waiting {
            request.tick = tick;
            return None;
        }
        let _span = trace::child(&report.trace, || info_span!("send snapshot", %client, tick));
        *waiting = Some(Request { client, tick, is_confirmed: truth.is_some(), _span });
        let detail = format!("its hash is {:016x}", report.hash);
        truth.map(|_| {
            Mail::note(EventKind::Desync, client, Event { tick, detail, ..Event::default() })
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
    pub fn serve(&mut self, now: Moment, snapshot: &Snapshot) -> Vec<Mail> {
        let due = self.links.iter_mut().filter_map(|(&link, (gate, waiting))| {
            let request =
                waiting.take_if(|request| request.tick <= snapshot.tick && gate.pass(now))?;
            let event = Event { tick: snapshot.tick, ..Event::default() };
            let transfer = NetAction::Send(link, Channel::Bulk, snapshot.message.clone());
            let note = request
                .is_confirmed
                .then(|| Mail::note(EventKind::Recovery, request.client, event));
            Some([Mail::Net(transfer)].into_iter().chain(note))
        });
        due.flatten().collect()
    }
}

/// Mail for [`Snapshots`].
#[derive(Debug)]
pub enum SnapshotsMail {
    /// There is a newer checkpoint.
    Checkpoint(Snapshot),
    /// A link has a seat, and was told to start from the newest checkpoint.
    Start(LinkId),
    /// A link reports that its hash of a checkpoint differs.
    Mismatch(LinkId, ClientId, Mismatch),
    /// A link has ended, or has no seat any more.
    Gone(LinkId),
}

/// Holds the newest snapshot, which is encoded once however many need it.
pub struct Snapshots {
    newest: Snapshot,
    /// The last checkpoints, each with its hash.
    hashes: VecDeque<(u64, u64)>,
    /// The links that have a seat. No other is sent a snapshot, which is ahead of any broadcast delay.
    seated: BTreeSet<LinkId>,
    repairs: Repairs,
    out: VecDeque<Mail>,
}

impl Snapshots {
    /// The snapshot of the last released checkpoint.
    pub fn newest(&self) -> &Snapshot {
        &self.newest
    }

    pub(super) fn new(newest: Snapshot) -> Self {
        let hashes = [(newest.tick, newest.hash)].into();
        Self {
            newest,
            hashes,
            seated: BTreeSet::new(),
            repairs: Repairs::default(),
            out: VecDeque::new(),
        }
    }
}

impl Part for Snapshots {
    type In = SnapshotsMail;
    type Out = Mail;

    fn handle(&mut self, now: Moment, mail: SnapshotsMail) {
        match mail {
            SnapshotsMail::Checkpoint(snapshot) => {
                self.hashes.drain(..self.hashes.len().saturating_sub(HASHES - 1));
                self.hashes.push_back((snapshot.tick, snapshot.hash));
                self.newest = snapshot;
            }
            SnapshotsMail::Start(link) => {
                self.seated.insert(link);
                let message = self.newest.message.clone();
                self.out.push_back(Mail::Net(NetAction::Send(link, Channel::Bulk, message)));
            }
            SnapshotsMail::Mismatch(link, client, report) if self.seated.contains(&link) => {
                let known = self.hashes.iter().find(|(tick, _)| *tick == report.tick);
                let truth = known.map(|&(_, hash)| hash);
                self.out.extend(self.repairs.request((link, client), report, truth));
            }
            SnapshotsMail::Mismatch(..) => {}
            SnapshotsMail::Gone(link) => {
                self.seated.remove(&link);
                self.repairs.forget(link);
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.out.extend(self.repairs.serve(now, &self.newest));
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.repairs.deadline(self.newest.tick)
    }

    fn poll_output(&mut self) -> Option<Mail> {
        self.out.pop_front()
    }
}
