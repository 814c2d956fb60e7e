//! The shard coordinator: the only state machine of a host that deals with the Leases, the standbys
//! and storage.

mod areas;
mod placement;
mod replication;
mod standby;

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{AreaId, Moment, StateMachine};
use hushnet_proto::{Pod, ReplicationMessage, ShardLease, replication_message::Kind};
use hushnet_protocol::{LeaseRequest, LeaseResponse};

use super::{
    CoordinatorInput, CoordinatorOutput, CoordinatorSettings,
    membership::{Departure, Membership, ROUND},
    peers::{PeerEvent, Peers},
    shard::{HostSession, Hosting, PendingWrite, Shard, id_of},
};
use crate::directory::shard_of;

/// How often heartbeats are sent to the other hosts, and all shards are reconciled.
const HEARTBEAT: Duration = Duration::from_millis(200);

/// A host's roles in the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterStatus {
    /// The shards that this host has, each with its epoch and its standby's address.
    pub hosted: BTreeMap<u32, (u64, Option<String>)>,
    /// How many shards this host is the standby for.
    pub standby_shards: usize,
}

/// Whether this host has removed its own Lease, which is the last step of a drain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DrainState {
    Member,
    Leaving,
    Left,
}

/// Claims and hands over shards, replicates their areas, and decides when a seal may be released.
pub struct Coordinator {
    settings: CoordinatorSettings,
    membership: Membership,
    /// The links to the other hosts. The coordinator's outputs go into the same queue as theirs,
    /// which keeps the two in order.
    peers: Peers,
    shards: BTreeMap<u32, Shard>,
    /// The last number given to an assignment or a replication session.
    last_number: u64,
    heartbeat_at: Moment,
    drain_state: DrainState,
}

impl Coordinator {
    /// A coordinator that has no shard yet.
    pub fn new(settings: CoordinatorSettings) -> Self {
        let shards = settings.shards;
        let own = (0..shards).filter(|&shard| settings.fixed_shard.is_none_or(|own| own == shard));
        let unknown = |shard| Shard {
            lease: ShardLease { shard, shards, ..ShardLease::default() },
            ..Shard::default()
        };
        Self {
            membership: Membership::new(settings.pod.clone()),
            peers: Peers::new(settings.game, settings.pod.clone()),
            shards: own.map(|shard| (shard, unknown(shard))).collect(),
            last_number: 0,
            heartbeat_at: Moment::ZERO,
            drain_state: DrainState::Member,
            settings,
        }
    }

    /// This host's current roles.
    pub fn status(&self) -> ClusterStatus {
        let hosted = self.shards.iter().filter(|(_, shard)| shard.hosting.is_some());
        let entry = |(&index, Shard { lease, .. }): (_, &Shard)| {
            (index, (lease.epoch, lease.standby.as_ref().map(|pod| pod.address.clone())))
        };
        let standby_shards = self.shards.values().filter(|shard| self.is_me(&shard.lease.standby));
        ClusterStatus {
            hosted: hosted.map(entry).collect(),
            standby_shards: standby_shards.count(),
        }
    }

    /// Whether this host has the area's shard.
    pub fn hosts(&self, area: &AreaId) -> bool {
        self.shards.get(&self.shard_of(area)).is_some_and(|shard| shard.hosting.is_some())
    }

    /// Whether the drain is complete: this host has no role in any shard, and has left the cluster.
    pub fn is_drained(&self) -> bool {
        self.drain_state == DrainState::Left
    }

    fn is_me(&self, pod: &Option<Pod>) -> bool {
        id_of(pod) == Some(&self.settings.pod.id)
    }

    fn shard_of(&self, area: &AreaId) -> u32 {
        shard_of(area, self.settings.shards)
    }

    fn shard(&mut self, index: u32) -> &mut Shard {
        self.shards.get_mut(&index).expect("the shard is known")
    }

    fn hosting(&mut self, index: u32) -> Option<&mut Hosting> {
        self.shards.get_mut(&index)?.hosting.as_mut()
    }

    fn emit(&mut self, output: CoordinatorOutput) {
        self.peers.out.push_back(output);
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Starts a compare-and-swap that applies `change` to a shard's Lease.
    fn propose(&mut self, index: u32, change: impl FnOnce(&mut ShardLease)) {
        let term = self.membership.term;
        let shard = self.shard(index);
        let mut lease = ShardLease { serial: shard.lease.serial + 1, ..shard.lease.clone() };
        change(&mut lease);
        shard.pending = Some(PendingWrite { lease: lease.clone(), term, retry_at: None });
        self.emit(CoordinatorOutput::LeaseRequest(LeaseRequest::Write(lease.into())));
    }

    fn on_lease_response(&mut self, now: Moment, request: LeaseRequest, answer: LeaseResponse) {
        match (request, answer) {
            (LeaseRequest::List, answer) => {
                let Some(sent) = self.membership.end_listing() else { return };
                let LeaseResponse::Listed(pods, leases) = answer else { return };
                if let Some(other) = leases.iter().find(|l| l.shards != self.settings.shards) {
                    let (ours, theirs) = (self.settings.shards, other.shards);
                    let cause =
                        format!("the cluster has {theirs} shards, but this host has {ours}");
                    return self.emit(CoordinatorOutput::Misconfigured(cause));
                }
                let removals = self.membership.on_listed((sent, now), pods);
                self.peers.out.extend(removals.into_iter().map(CoordinatorOutput::LeaseRequest));
                self.on_listed_leases((sent, now), leases);
            }
            (LeaseRequest::Renew(_), answer) => self.membership.on_renewed(answer),
            (LeaseRequest::Remove(lease), _) if lease.pod == self.settings.pod => {
                self.drain_state = DrainState::Left
            }
            (LeaseRequest::Remove(_), LeaseResponse::Changed(_))
                if self.drain_state == DrainState::Member =>
            {
                self.membership.round_at = self.membership.round_at.min(now);
            }
            (LeaseRequest::Remove(_), _) => {}
            (LeaseRequest::Write(lease), LeaseResponse::Changed(version)) => {
                let lease = ShardLease { version, ..*lease };
                // Tell the other hosts before any client is redirected, so that they know of the
                // change when the client arrives.
                for id in self.peers.ids() {
                    self.send_lease(&id, &lease);
                }
                self.learn_if_newer(now, lease);
            }
            (LeaseRequest::Write(lease), _) => {
                let pending = self.shard(lease.shard).pending.as_mut();
                if let Some(pending) = pending.filter(|pending| pending.lease == *lease) {
                    pending.retry_at = Some(now + ROUND);
                }
            }
        }
        self.reconcile(now);
    }

    fn send_lease(&mut self, id: &str, lease: &ShardLease) {
        let kind = Some(Kind::LeaseUpdate(lease.clone()));
        self.peers.send(
            id,
            &ReplicationMessage { shard: lease.shard, kind, ..ReplicationMessage::default() },
        );
    }

    fn on_listed_leases(&mut self, (sent, now): (Moment, Moment), leases: Vec<ShardLease>) {
        let mut leases: BTreeMap<_, _> = leases.into_iter().map(|l| (l.shard, l)).collect();
        for index in self.shards.keys().copied().collect::<Vec<_>>() {
            let Shard { lease: known, learned_at, .. } = &self.shards[&index];
            // A Lease that somebody has deleted stays in force, and its host creates it again.
            let deleted = || ShardLease { version: String::new(), ..known.clone() };
            let lease = leases.remove(&index).unwrap_or_else(deleted);
            let version = lease.version.clone();
            if sent > *learned_at && version != known.version {
                self.learn(now, lease);
            } else {
                self.learn_if_newer(now, lease);
            }
            let shard = self.shard(index);
            shard.listed = shard.lease.version == version;
        }
    }

    /// Adopts a Lease if it is newer than the known one.
    fn learn_if_newer(&mut self, now: Moment, lease: ShardLease) {
        let revision = |lease: &ShardLease| (lease.epoch, lease.serial);
        let known = self.shards.get(&lease.shard).filter(|_| lease.shards == self.settings.shards);
        if known.is_some_and(|known| revision(&known.lease) < revision(&lease)) {
            self.learn(now, lease);
        }
    }

    /// Adopts a Lease. If its epoch has changed, this host resigns from the shard or becomes its
    /// host.
    fn learn(&mut self, now: Moment, lease: ShardLease) {
        let index = lease.shard;
        let is_host = self.is_me(&lease.host);
        let is_standby = self.is_me(&lease.standby);
        let shard = self.shard(index);
        let old = std::mem::replace(&mut shard.lease, lease);
        shard.learned_at = now;
        shard.listed = false;
        if let Some(PendingWrite { lease, term, .. }) = shard.pending.take()
            && shard.lease == (ShardLease { version: shard.lease.version.clone(), ..lease })
        {
            shard.confirmed_term = term;
        }
        if old.epoch != shard.lease.epoch {
            shard.session = None;
            self.resign(index);
            // The replicas are still of use if this host is the standby, or has just swapped roles
            // with the old host. Only a standby's claim and a hand-over start an epoch with a
            // standby.
            let shard = self.shard(index);
            if !(is_standby || (is_host && shard.lease.standby.is_some())) {
                shard.replicas.clear();
            }
            if is_host {
                self.become_host(index);
            }
        }
        self.emit(CoordinatorOutput::Changed);
    }

    /// Brings links, Leases, placement and areas in line with what is known. This is the work that
    /// is not done directly for each input.
    fn reconcile(&mut self, now: Moment) {
        let named =
            self.shards.values().flat_map(|shard| [&shard.lease.host, &shard.lease.standby]);
        let pods = named.flatten().chain(self.membership.others().map(|lease| &lease.pod));
        self.peers.set_pods(now, pods.map(|pod| (pod.id.as_str(), pod)).collect());
        for pending in self.shards.values_mut().filter_map(|shard| shard.pending.as_mut()) {
            if pending.retry_at.take_if(|at| *at <= now).is_some() {
                self.peers.out.push_back(CoordinatorOutput::LeaseRequest(LeaseRequest::Write(
                    pending.lease.clone().into(),
                )));
            }
        }
        self.place(now);
        for index in self.shards.keys().copied().collect::<Vec<_>>() {
            self.advance_all(now, index);
        }
        if self.membership.draining
            && self.drain_state == DrainState::Member
            && self.shards.values().all(|s| self.is_free(s))
        {
            match self.membership.leave() {
                Departure::Remove(removal) => {
                    self.drain_state = DrainState::Leaving;
                    self.emit(CoordinatorOutput::LeaseRequest(removal));
                }
                Departure::Done => self.drain_state = DrainState::Left,
                Departure::Wait => {}
            }
        } else if self.drain_state == DrainState::Member {
            self.membership.round_at = self.membership.round_at.min(now + ROUND);
        }
    }

    /// Whether this host has no role in a shard and is not about to get one, so that it may leave.
    fn is_free(&self, shard: &Shard) -> bool {
        let is_live =
            |session: &HostSession| self.peers.inbound_link(&session.host) == session.link;
        shard.hosting.is_none()
            && shard.pending.is_none()
            && !self.is_me(&shard.lease.standby)
            && !shard.session.as_ref().is_some_and(is_live)
    }
}

impl StateMachine for Coordinator {
    type In = CoordinatorInput;
    type Out = CoordinatorOutput;

    fn handle(&mut self, now: Moment, input: CoordinatorInput) {
        match input {
            CoordinatorInput::LeaseResponse(request, answer) => {
                self.on_lease_response(now, request, answer)
            }
            CoordinatorInput::Opened(link, offer) => {
                self.peers.open(now, link, offer);
                self.reconcile(now);
            }
            CoordinatorInput::Dialled(link) => self.peers.dialled(now, link),
            CoordinatorInput::Net(link, event) => match self.peers.receive(now, link, event) {
                Some((id, PeerEvent::Replication(message))) => {
                    self.on_replication(now, &id, *message)
                }
                Some((id, PeerEvent::Ack(ack))) => self.on_standby_ack(now, &id, ack),
                None => {}
            },
            CoordinatorInput::Want(area) => self.want(area),
            CoordinatorInput::Loaded(assignment, journal) => {
                self.on_loaded(now, &assignment, *journal)
            }
            CoordinatorInput::Ran(assignment, executed) => {
                self.on_executed(now, &assignment, executed)
            }
            CoordinatorInput::Controls(assignment, controls, call) => {
                self.set_controls(now, &assignment, *controls, call)
            }
            CoordinatorInput::Sleep(assignment) => self.finish(&assignment),
            CoordinatorInput::Finished { assignment, may_sleep } => {
                self.on_finished(now, &assignment, may_sleep)
            }
            CoordinatorInput::Failed(assignment) => self.on_failed(now, &assignment),
            CoordinatorInput::Stored(assignment, outcome) => {
                self.on_stored(now, &assignment, outcome)
            }
            CoordinatorInput::Drain if self.membership.draining => {}
            CoordinatorInput::Drain => {
                self.membership.draining = true;
                self.membership.round_at = now;
                self.peers.drain();
                self.reconcile(now);
            }
        }
    }

    fn handle_timeout(&mut self, now: Moment) {
        if now >= self.membership.round_at {
            self.peers.out.extend(self.membership.round(now).map(CoordinatorOutput::LeaseRequest));
        }
        if now >= self.heartbeat_at {
            self.heartbeat_at = now + HEARTBEAT;
            self.peers.heartbeat(now);
            self.reconcile(now);
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        Some(self.heartbeat_at.min(self.membership.round_at))
    }

    fn poll_output(&mut self) -> Option<CoordinatorOutput> {
        self.peers.out.pop_front()
    }
}
