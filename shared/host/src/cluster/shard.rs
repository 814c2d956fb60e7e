//! What a coordinator knows of one shard, as its host, as its standby or as neither.
//!
//! Everything that a host replicates for a shard gets a rising serial number, and a standby acks
//! the number up to which it holds everything.

use std::collections::{BTreeMap, VecDeque};

use hushnet_base::{AreaId, LinkId, Moment};
use hushnet_proto::{Pod, ReplicationMessage, ShardLease, replication_message::Kind};

use super::{
    Assignment,
    peers::Peers,
    replica::{Cursor, Replica},
};
use crate::{area::ExecutedRun, orders::CallId};

/// A write to a shard's Lease whose outcome is not known. It is repeated until the Lease changes.
pub(super) struct PendingWrite {
    pub lease: ShardLease,
    /// This host's membership term when the write was first sent.
    pub term: u64,
    /// When to repeat the write, or `None` while it is in flight.
    pub retry_at: Option<Moment>,
}

/// A host's side of a replication session with a standby, or with a host that is to become one.
pub(super) struct StandbySession {
    pub link: LinkId,
    pub session: u64,
    /// The serial number up to which the standby holds everything.
    pub acked: u64,
    /// The serial number that the standby must reach for its next step: first to become `required`,
    /// and then to be named in the Lease.
    pub target: u64,
    /// Whether seals wait for this standby even if no Lease names it yet.
    pub required: bool,
}

/// Where an area is in its lifecycle, as the coordinator sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The area was requested while its shard is being handed over, so it is not loaded.
    Wanted,
    Loading,
    /// The area is loaded. Starting it exposes its whole journal to clients, so it waits until the
    /// journal is replicated or stored, as a seal does.
    Opening {
        serial: u64,
        is_takeover: bool,
    },
    Running,
    Finishing,
    /// The area has released its last seal.
    Finished {
        may_sleep: bool,
    },
    /// The area has stopped, and storage is catching up.
    Closing {
        asleep: bool,
        wake_again: bool,
    },
}

/// What storage will hold once the write in flight has succeeded.
#[derive(Clone)]
pub(super) enum Writing {
    Journal(Cursor),
    /// This version of the controls.
    Controls(u64),
    /// The reports up to the one with this id.
    Reports(String),
    Close,
}

/// An operator's call that waits for its change of the controls to become durable.
pub(super) struct ControlsChange {
    pub call: CallId,
    /// The serial number that the standbys must ack.
    pub serial: u64,
    /// The version of the controls that storage must hold.
    pub controls_version: u64,
}

/// An area on its host.
pub(super) struct HostedArea {
    pub assignment: Assignment,
    pub phase: Phase,
    pub replica: Option<Replica>,
    /// The executed runs that are not released yet, with their serial numbers.
    pub waiting: VecDeque<(u64, Box<ExecutedRun>)>,
    /// Clients may have seen every tick before this one.
    pub released: u64,
    pub stored: Option<Cursor>,
    /// The current version of the controls. It starts above the stored version, so each host
    /// rewrites the controls before anything else, and a late write by an earlier host never
    /// counts.
    pub controls_version: u64,
    pub stored_controls_version: u64,
    pub changes: VecDeque<ControlsChange>,
    pub writing: Option<Writing>,
    /// When the next write is due, unless something is waiting for it.
    pub store_at: Moment,
    /// The earliest time for another write after a failure.
    pub retry_at: Moment,
    /// The same for a write of reports. A full outbox does not hold up the journal.
    pub reports_retry_at: Moment,
}

impl HostedArea {
    pub fn new(assignment: Assignment) -> Self {
        Self {
            assignment,
            phase: Phase::Wanted,
            replica: None,
            waiting: VecDeque::new(),
            released: 0,
            stored: None,
            controls_version: 1,
            stored_controls_version: 0,
            changes: VecDeque::new(),
            writing: None,
            store_at: Moment::ZERO,
            retry_at: Moment::ZERO,
            reports_retry_at: Moment::ZERO,
        }
    }

    pub fn is_stored(&self, tick: u64) -> bool {
        self.stored.is_some_and(|cursor| cursor.end >= tick)
    }
}

/// A host that has refused a session, and is not asked again for a while.
pub(super) struct Exclusion {
    pub id: String,
    pub until: Moment,
}

/// A standby's side of a replication session.
pub(super) struct HostSession {
    pub host: String,
    pub number: u64,
    /// The link on which the session began. The session ends with it.
    pub link: Option<LinkId>,
}

/// The state of a shard that only its host has.
#[derive(Default)]
pub(super) struct Hosting {
    pub areas: BTreeMap<AreaId, HostedArea>,
    pub serial: u64,
    pub standby_sessions: BTreeMap<String, StandbySession>,
    pub excluded: Option<Exclusion>,
    /// Whether seals wait for storage although the Lease still names a standby. This is set before
    /// the standby is removed.
    pub waits_for_storage: bool,
    /// When the shard's areas were told to finish, so that the shard can go to another host.
    pub leaving_since: Option<Moment>,
}

#[derive(Default)]
pub(super) struct Shard {
    pub lease: ShardLease,
    pub learned_at: Moment,
    /// Whether the last listing contained this exact version of the Lease.
    pub listed: bool,
    pub pending: Option<PendingWrite>,
    /// The last membership term in which this host wrote the Lease. A host that may have been
    /// removed must write the Lease again, because another host's claim could still be in flight
    /// and succeed.
    pub confirmed_term: u64,
    pub hosting: Option<Hosting>,
    /// The session with the shard's host, if this host is a standby or is becoming one.
    pub session: Option<HostSession>,
    pub replicas: BTreeMap<AreaId, Replica>,
}

pub(super) fn id_of(pod: &Option<Pod>) -> Option<&str> {
    pod.as_ref().map(|pod| pod.id.as_str())
}

/// The conditions for releasing a seal.
#[derive(Clone, Copy)]
pub(super) struct CommitPoint {
    /// The serial number that every possible standby has acked. It is 0 if nothing may be
    /// released, and `u64::MAX` if there is no standby to wait for.
    pub acked: u64,
    /// Whether storage must hold the seal too, because the shard may have no standby.
    pub needs_storage: bool,
}

impl Shard {
    /// The standby in the current Lease, and the one in a pending write.
    pub fn standbys(&self) -> impl Iterator<Item = Option<&str>> {
        let leases = [&self.lease].into_iter().chain(self.pending.as_ref().map(|p| &p.lease));
        leases.map(|lease| id_of(&lease.standby))
    }

    /// The current conditions for releasing a seal. `fresh_term` is this host's membership term, or
    /// `None` if its own Lease may have expired.
    pub fn commit_point(&self, fresh_term: Option<u64>) -> CommitPoint {
        let Some(hosting) = &self.hosting else {
            return CommitPoint { acked: 0, needs_storage: false };
        };
        let acked_by = |id| hosting.standby_sessions.get(id).map_or(0, |standby| standby.acked);
        let required = hosting
            .standby_sessions
            .values()
            .filter(|standby| standby.required)
            .map(|standby| standby.acked);
        let acked = self.standbys().flatten().map(acked_by).chain(required).min();
        let may_lack_standby = self.standbys().any(|standby| standby.is_none());
        // A write that gives the shard to another host may already have succeeded.
        let is_resigning = self.pending.as_ref().is_some_and(|p| p.lease.epoch != self.lease.epoch);
        // With no standby, only a fresh Lease proves that no other host has taken the shard.
        let unfenced = may_lack_standby && fresh_term != Some(self.confirmed_term);
        CommitPoint {
            acked: if is_resigning || unfenced { 0 } else { acked.unwrap_or(u64::MAX) },
            needs_storage: may_lack_standby || hosting.waits_for_storage,
        }
    }
}

impl Hosting {
    /// Sends an update about an area to every standby, and returns the update's serial number.
    pub fn send_to_standbys(
        &mut self,
        peers: &mut Peers,
        (shard, area): (u32, &AreaId),
        kind: impl FnOnce(&Self) -> Option<Kind>,
    ) -> u64 {
        self.serial += 1;
        if !self.standby_sessions.is_empty() {
            let mut message = ReplicationMessage {
                shard,
                session: 0,
                serial: self.serial,
                area: area.to_string(),
                kind: kind(self),
            };
            for (id, standby) in self
                .standby_sessions
                .iter()
                .filter(|(id, standby)| peers.outbound_link(id) == Some(standby.link))
                .collect::<Vec<_>>()
            {
                message.session = standby.session;
                peers.send(id, &message);
            }
        }
        self.serial
    }
}
