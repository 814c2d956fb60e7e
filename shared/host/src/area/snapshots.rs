//! Sends the newest snapshot to players who are starting or whose state has diverged.

use std::collections::{BTreeSet, VecDeque};

use hushnet_base::{Channel, LinkId, Moment, NetAction, StateMachine};
use hushnet_protocol::codec::EncodedSnapshot;

use super::{AreaOutput, messages::SnapshotsInput};
use crate::relay::Repairs;

/// How many checkpoint hashes are kept for verifying reports of a mismatch.
const KEPT_HASHES: usize = 32;

/// Holds the newest snapshot, which is encoded once however many players need it.
pub struct Snapshots {
    newest: EncodedSnapshot,
    /// The tick and the hash of each recent checkpoint.
    hashes: VecDeque<(u64, u64)>,
    /// The links that have a seat. Only they are sent the snapshot, because it would reveal ticks
    /// that the broadcast delay still hides.
    seated: BTreeSet<LinkId>,
    repairs: Repairs,
    out: VecDeque<AreaOutput>,
}

impl Snapshots {
    /// The snapshot of the last released checkpoint.
    pub fn newest(&self) -> &EncodedSnapshot {
        &self.newest
    }

    pub(super) fn new(newest: EncodedSnapshot) -> Self {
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

impl StateMachine for Snapshots {
    type In = SnapshotsInput;
    type Out = AreaOutput;

    fn handle(&mut self, now: Moment, input: SnapshotsInput) {
        match input {
            SnapshotsInput::Checkpoint(snapshot) => {
                self.hashes.drain(..self.hashes.len().saturating_sub(KEPT_HASHES - 1));
                self.hashes.push_back((snapshot.tick, snapshot.hash));
                self.newest = snapshot;
            }
            SnapshotsInput::Start(link) => {
                self.seated.insert(link);
                let message = self.newest.message.clone();
                self.out.push_back(AreaOutput::Net(NetAction::Send(link, Channel::Bulk, message)));
            }
            SnapshotsInput::Mismatch(link, client, report) if self.seated.contains(&link) => {
                let known = self.hashes.iter().find(|(tick, _)| *tick == report.tick);
                let expected_hash = known.map(|&(_, hash)| hash);
                self.out.extend(
                    self.repairs
                        .request((link, client), report, expected_hash)
                        .map(AreaOutput::from),
                );
            }
            SnapshotsInput::Mismatch(..) => {}
            SnapshotsInput::Gone(link) => {
                self.seated.remove(&link);
                self.repairs.forget(link);
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.out.extend(self.repairs.serve(now, &self.newest).into_iter().map(AreaOutput::from));
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.repairs.deadline(self.newest.tick)
    }

    fn poll_output(&mut self) -> Option<AreaOutput> {
        self.out.pop_front()
    }
}
