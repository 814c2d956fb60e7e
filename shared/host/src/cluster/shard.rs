//! What a steward knows of one shard, as its host, as its standby or as neither.

use std::collections::{BTreeMap, VecDeque};

use hushnet_base::{AreaId, LinkId, Moment};
use hushnet_proto::{Dispatch, Pod, ShardLease, dispatch::Kind};

use super::{
    Assignment,
    peers::Peers,
    replica::{Cursor, Replica},
};
use crate::{area::ExecutedRun, orders::CallId};

/// A write to the Lease that may have been made, or yet be. It is sent again until the Lease changes.
pub(super) struct Pending {
    pub lease: ShardLease,
    /// The host's term when it was first sent.
    pub term: u64,
    /// When to send it again, unless it is under way.
    pub again_at: Option<Moment>,
}

/// A session with a standby, or with a host that is to become one.
pub(super) struct StandbySession {
    pub link: LinkId,
    pub session: u64,
    /// The serial number up to which it holds all.
    pub held: u64,
    /// The one that it must hold for the next step: to be required, and then to be recorded.
    pub mark: u64,
    /// Whether seals wait for it, though no Lease names it yet.
    pub required: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// It is wanted while its shard is leaving.
    Wanted,
    Loading,
    /// Starting shows all of its journal, so that waits to be safe like any seal.
    Opening {
        serial: u64,
        warm: bool,
    },
    Running,
    Finishing,
    /// The flag says that it has no letter left to send.
    Finished(bool),
    /// Its parts have ended, and storage is catching up.
    Closing {
        asleep: bool,
        again: bool,
    },
}

/// Where storage will stand after a write that is under way.
#[derive(Clone, Copy)]
pub(super) enum Writing {
    Journal(Cursor),
    /// It will have this version of the controls.
    Controls(u64),
    Close,
}

/// An operator's call that waits for the controls which it has set to be durable.
pub(super) struct Change {
    pub call: CallId,
    /// The serial number that the standbys must hold, and the version that storage must.
    pub serial: u64,
    pub version: u64,
}

/// An area on its host.
pub(super) struct HostedArea {
    pub assignment: Assignment,
    pub phase: Phase,
    pub replica: Option<Replica>,
    /// Runs that are not released, with their serial numbers.
    pub waiting: VecDeque<(u64, Box<ExecutedRun>)>,
    /// The tick before which somebody may have seen all.
    pub shown: u64,
    pub stored: Option<Cursor>,
    /// The version of the controls, and the one that storage has. Every host writes them anew before
    /// anything else, so that a late write of an earlier host never counts.
    pub version: u64,
    pub stored_version: u64,
    pub changes: VecDeque<Change>,
    pub writing: Option<Writing>,
    /// When the next write is due if nothing waits for it, and when one may follow a failure.
    pub store_at: Moment,
    pub retry_at: Moment,
}

impl HostedArea {
    pub fn new(assignment: Assignment) -> Self {
        Self {
            assignment,
            phase: Phase::Wanted,
            replica: None,
            waiting: VecDeque::new(),
            shown: 0,
            stored: None,
            version: 1,
            stored_version: 0,
            changes: VecDeque::new(),
            writing: None,
            store_at: Moment::ZERO,
            retry_at: Moment::ZERO,
        }
    }

    pub fn is_stored(&self, tick: u64) -> bool {
        self.stored.is_some_and(|(_, end)| end >= tick)
    }
}

/// What only the host has.
#[derive(Default)]
pub(super) struct Hosting {
    pub areas: BTreeMap<AreaId, HostedArea>,
    pub serial: u64,
    pub ties: BTreeMap<String, StandbySession>,
    /// A host that has refused a session, and until when it is not asked again.
    pub shunned: Option<(String, Moment)>,
    /// Whether seals wait for storage, though the Lease names a standby yet.
    pub storing: bool,
    /// Since when its areas are finishing, for the shard to go to another host.
    pub leaving: Option<Moment>,
}

#[derive(Default)]
pub(super) struct Shard {
    pub lease: ShardLease,
    pub learned_at: Moment,
    /// Whether the last listing had this very Lease.
    pub listed: bool,
    pub pending: Option<Pending>,
    /// The last of the host's terms in which it has written the Lease. A host that may have been
    /// removed must write it again, or a claim that is on its way could still succeed.
    pub confirmed: u64,
    pub hosting: Option<Hosting>,
    /// As a standby: the host, its session and the link that this ends with, and the areas.
    pub session: Option<(String, u64, Option<LinkId>)>,
    pub replicas: BTreeMap<AreaId, Replica>,
}

pub(super) fn id_of(pod: &Option<Pod>) -> Option<&str> {
    pod.as_ref().map(|pod| pod.id.as_str())
}

/// What a seal must have reached to be released.
#[derive(Clone, Copy)]
pub(super) struct CommitPoint {
    /// The serial number that every possible standby holds.
    pub held: u64,
    /// Whether there may be none, so that storage must hold it.
    pub stored: bool,
}

impl Shard {
    /// The standbys that the Lease names, or may come to name.
    pub fn standbys(&self) -> impl Iterator<Item = Option<&str>> {
        let leases = [&self.lease].into_iter().chain(self.pending.as_ref().map(|p| &p.lease));
        leases.map(|lease| id_of(&lease.standby))
    }

    /// `fresh` is the host's term, while its own Lease is fresh.
    pub fn bar(&self, fresh: Option<u64>) -> CommitPoint {
        let Some(hosting) = &self.hosting else { return CommitPoint { held: 0, stored: false } };
        let held_by = |id| hosting.ties.get(id).map_or(0, |tie| tie.held);
        let required = hosting.ties.values().filter(|tie| tie.required).map(|tie| tie.held);
        let held = self.standbys().flatten().map(held_by).chain(required).min();
        let exposed = self.standbys().any(|standby| standby.is_none());
        let giving_up = self.pending.as_ref().is_some_and(|p| p.lease.epoch != self.lease.epoch);
        let unfenced = exposed && fresh != Some(self.confirmed);
        CommitPoint {
            held: if giving_up || unfenced { 0 } else { held.unwrap_or(u64::MAX) },
            stored: exposed || hosting.storing,
        }
    }
}

impl Hosting {
    /// Sends all its standbys something about an area, and returns its serial number.
    pub fn dispatch(
        &mut self,
        peers: &mut Peers,
        (shard, area): (u32, &AreaId),
        kind: impl FnOnce(&Self) -> Option<Kind>,
    ) -> u64 {
        self.serial += 1;
        if !self.ties.is_empty() {
            let (serial, area, kind) = (self.serial, area.to_string(), kind(self));
            let mut dispatch = Dispatch { shard, session: 0, serial, area, kind };
            for (id, tie) in self
                .ties
                .iter()
                .filter(|(id, tie)| peers.outlet(id) == Some(tie.link))
                .collect::<Vec<_>>()
            {
                dispatch.session = tie.session;
                peers.send(id, &dispatch);
            }
        }
        self.serial
    }
}
