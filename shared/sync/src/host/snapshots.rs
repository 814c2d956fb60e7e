//! An area's recovery part: it sends the newest snapshot to players who start or have diverged.

use std::collections::{BTreeMap, VecDeque};

use super::Mail;
use crate::{Channel, LinkId, Moment, NetAction, Part, codec::Snapshot, pacing::RepairGate};

/// The links that have reported a mismatch. A report that comes too soon waits its turn.
#[derive(Default)]
pub(crate) struct Repairs {
    /// Each link's back-off, and the checkpoint that it waits for.
    links: BTreeMap<LinkId, (RepairGate, Option<u64>)>,
}

impl Repairs {
    pub fn request(&mut self, link: LinkId, tick: u64) {
        self.links.entry(link).or_insert_with(|| (RepairGate::new(), None)).1 = Some(tick);
    }

    pub fn forget(&mut self, link: LinkId) {
        self.links.remove(&link);
    }

    /// `newest` is the checkpoint whose snapshot is at hand.
    pub fn deadline(&self, newest: u64) -> Option<Moment> {
        let waiting = self.links.values().filter(|(_, tick)| tick.is_some_and(|t| t <= newest));
        waiting.map(|(gate, _)| gate.opens_at()).min()
    }

    /// The transfers that are due.
    pub fn serve(&mut self, now: Moment, snapshot: &Snapshot) -> Vec<NetAction> {
        let due = self.links.iter_mut().filter_map(|(&link, (gate, wanted))| {
            wanted.take_if(|tick| *tick <= snapshot.tick && gate.pass(now))?;
            Some(NetAction::Send(link, Channel::Bulk, snapshot.message.clone()))
        });
        due.collect()
    }
}

/// Mail for [`Snapshots`].
#[derive(Debug)]
pub enum SnapshotsMail {
    /// There is a newer checkpoint.
    Checkpoint(Snapshot),
    /// A link was told to start from the newest checkpoint.
    Start(LinkId),
    /// A link reports that its hash of a checkpoint differs.
    Mismatch(LinkId, u64),
    /// A link has ended.
    Gone(LinkId),
}

/// Holds the newest snapshot, which is encoded once however many need it.
pub struct Snapshots {
    newest: Snapshot,
    repairs: Repairs,
    out: VecDeque<Mail>,
}

impl Snapshots {
    pub(super) fn new(newest: Snapshot) -> Self {
        Self { newest, repairs: Repairs::default(), out: VecDeque::new() }
    }
}

impl Part for Snapshots {
    type In = SnapshotsMail;
    type Out = Mail;

    fn handle(&mut self, now: Moment, mail: SnapshotsMail) {
        match mail {
            SnapshotsMail::Checkpoint(snapshot) => self.newest = snapshot,
            SnapshotsMail::Start(link) => {
                let message = self.newest.message.clone();
                self.out.push_back(Mail::Net(NetAction::Send(link, Channel::Bulk, message)));
            }
            SnapshotsMail::Mismatch(link, tick) => self.repairs.request(link, tick),
            SnapshotsMail::Gone(link) => self.repairs.forget(link),
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.out.extend(self.repairs.serve(now, &self.newest).into_iter().map(Mail::Net));
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.repairs.deadline(self.newest.tick)
    }

    fn poll_output(&mut self) -> Option<Mail> {
        self.out.pop_front()
    }
}
