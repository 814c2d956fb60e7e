//! A host's one part that deals with the Leases, its standbys and storage.

mod areas;
mod placement;
mod replication;
mod standby;

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{AreaId, Moment, StateMachine};
use hushnet_proto::{Dispatch, Pod, ShardLease, dispatch::Kind};
use hushnet_protocol::{LeaseRequest, LeaseResponse};

use super::{
    CoordinatorInput, CoordinatorOutput, CoordinatorSettings,
    membership::{Membership, ROUND},
    peers::{PeerEvent, Peers},
    shard::{Hosting, Pending, Shard, id_of},
};
use crate::directory::shard_of;

/// How often links are shown to be alive, and everything is looked over.
const HEARTBEAT: Duration = Duration::from_millis(200);

/// A host's part in the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterStatus {
    /// The shards that it hosts, each with its epoch and its standby's address.
    pub hosted: BTreeMap<u32, (u64, Option<String>)>,
    /// How many it stands by for.
    pub backed: usize,
}

/// How far a drain has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    NotYet,
    Leaving,
    Left,
}

/// Claims and gives up shards, replicates their areas, and says when a seal may be released.
pub struct Coordinator {
    settings: CoordinatorSettings,
    roll: Membership,
    /// Its mail holds the steward's too, which keeps the two in order.
    peers: Peers,
    shards: BTreeMap<u32, Shard>,
    /// The last number of a tenure or a session.
    last_number: u64,
    heartbeat_at: Moment,
    exit: Exit,
}

impl Coordinator {
    /// A steward with no shard yet.
    pub fn new(settings: CoordinatorSettings) -> Self {
        let shards = settings.shards;
        let own = (0..shards).filter(|&shard| settings.alone.is_none_or(|own| own == shard));
        let unknown = |shard| Shard {
            lease: ShardLease { shard, shards, ..ShardLease::default() },
            ..Shard::default()
        };
        Self {
            roll: Membership::new(settings.pod.clone()),
            peers: Peers::new(settings.game, settings.pod.clone()),
            shards: own.map(|shard| (shard, unknown(shard))).collect(),
            last_number: 0,
            heartbeat_at: Moment::ZERO,
            exit: Exit::NotYet,
            settings,
        }
    }

    /// Its part in the cluster.
    pub fn standing(&self) -> ClusterStatus {
        let hosted = self.shards.iter().filter(|(_, shard)| shard.hosting.is_some());
        let entry = |(&index, Shard { lease, .. }): (_, &Shard)| {
            (index, (lease.epoch, lease.standby.as_ref().map(|pod| pod.address.clone())))
        };
        let backed = self.shards.values().filter(|shard| self.is_me(&shard.lease.standby));
        ClusterStatus { hosted: hosted.map(entry).collect(), backed: backed.count() }
    }

    /// Whether it hosts an area's shard.
    pub fn hosts(&self, area: &AreaId) -> bool {
        self.shards.get(&self.shard_of(area)).is_some_and(|shard| shard.hosting.is_some())
    }

    /// Whether it has drained: it has no part in any shard, and has left the roll.
    pub fn is_drained(&self) -> bool {
        self.exit == Exit::Left
    }

    fn is_me(&self, pod: &Option<Pod>) -> bool {
        id_of(pod) == Some(&self.settings.pod.id)
    }

    fn shard_of(&self, area: &AreaId) -> u32 {
        shard_of(area, self.settings.shards)
    }

    fn shard(&mut self, index: u32) -> &mut Shard {
        self.shards.get_mut(&index).expect("only known shards are dealt with")
    }

    fn hosting(&mut self, index: u32) -> Option<&mut Hosting> {
        self.shards.get_mut(&index)?.hosting.as_mut()
    }

    fn order(&mut self, order: CoordinatorOutput) {
        self.peers.out.push_back(order);
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Starts to write a shard's Lease.
    fn propose(&mut self, index: u32, change: impl FnOnce(&mut ShardLease)) {
        let (term, shard) = (self.roll.term, self.shard(index));
        let mut lease = ShardLease { serial: shard.lease.serial + 1, ..shard.lease.clone() };
        change(&mut lease);
        shard.pending = Some(Pending { lease: lease.clone(), term, again_at: None });
        self.order(CoordinatorOutput::Ask(LeaseRequest::Write(lease.into())));
    }

    fn take_answer(&mut self, now: Moment, request: LeaseRequest, answer: LeaseResponse) {
        match (request, answer) {
            (LeaseRequest::List, answer) => {
                let Some(sent) = self.roll.end_listing() else { return };
                let LeaseResponse::Listed(pods, leases) = answer else { return };
                if let Some(other) = leases.iter().find(|l| l.shards != self.settings.shards) {
                    let (ours, theirs) = (self.settings.shards, other.shards);
                    let cause =
                        format!("the cluster has {theirs} shards, but this host has {ours}");
                    return self.order(CoordinatorOutput::Unfit(cause));
                }
                let removals = self.roll.take_listing((sent, now), pods);
                self.peers.out.extend(removals.into_iter().map(CoordinatorOutput::Ask));
                self.take_leases((sent, now), leases);
            }
            (LeaseRequest::Renew(_), answer) => self.roll.take_renewal(answer),
            (LeaseRequest::Remove(lease), _) if lease.pod == self.settings.pod => {
                self.exit = Exit::Left
            }
            (LeaseRequest::Remove(_), LeaseResponse::Changed(_)) if self.exit == Exit::NotYet => {
                self.roll.round_at = self.roll.round_at.min(now);
            }
            (LeaseRequest::Remove(_), _) => {}
            (LeaseRequest::Write(lease), LeaseResponse::Changed(version)) => {
                let lease = ShardLease { version, ..*lease };
                // They hear of it before any client does, and so before one comes to them.
                self.peers.ids().iter().for_each(|id| self.tell(id, &lease));
                self.take_news(now, lease);
            }
            (LeaseRequest::Write(lease), _) => {
                let pending = self.shard(lease.shard).pending.as_mut();
                let pending = pending.filter(|pending| pending.lease == *lease);
                pending.into_iter().for_each(|pending| pending.again_at = Some(now + ROUND));
            }
        }
        self.review(now);
    }

    fn tell(&mut self, id: &str, lease: &ShardLease) {
        let kind = Some(Kind::News(lease.clone()));
        self.peers.send(id, &Dispatch { shard: lease.shard, kind, ..Dispatch::default() });
    }

    fn take_leases(&mut self, (sent, now): (Moment, Moment), leases: Vec<ShardLease>) {
        let mut leases: BTreeMap<_, _> = leases.into_iter().map(|l| (l.shard, l)).collect();
        for index in self.shards.keys().copied().collect::<Vec<_>>() {
            let Shard { lease: known, learned_at, .. } = &self.shards[&index];
            // One that somebody has deleted still holds, and is made again.
            let deleted = || ShardLease { version: String::new(), ..known.clone() };
            let lease = leases.remove(&index).unwrap_or_else(deleted);
            let version = lease.version.clone();
            if sent > *learned_at && version != known.version {
                self.learn(now, lease);
            } else {
                self.take_news(now, lease);
            }
            let shard = self.shard(index);
            shard.listed = shard.lease.version == version;
        }
    }

    /// Takes a Lease if it is newer than the one that is known.
    fn take_news(&mut self, now: Moment, lease: ShardLease) {
        let age = |lease: &ShardLease| (lease.epoch, lease.serial);
        let known = self.shards.get(&lease.shard).filter(|_| lease.shards == self.settings.shards);
        if known.is_some_and(|known| age(&known.lease) < age(&lease)) {
            self.learn(now, lease);
        }
    }

    fn learn(&mut self, now: Moment, lease: ShardLease) {
        let (index, hosts, backs) =
            (lease.shard, self.is_me(&lease.host), self.is_me(&lease.standby));
        let shard = self.shard(index);
        let old = std::mem::replace(&mut shard.lease, lease);
        (shard.learned_at, shard.listed) = (now, false);
        if let Some(Pending { lease, term, .. }) = shard.pending.take()
            && shard.lease == (ShardLease { version: shard.lease.version.clone(), ..lease })
        {
            shard.confirmed = term;
        }
        if old.epoch != shard.lease.epoch {
            shard.session = None;
            self.give_up(index);
            // Only a standby's claim and a hand-over name the old host as the standby.
            let shard = self.shard(index);
            if !(backs || (hosts && shard.lease.standby.is_some())) {
                shard.replicas.clear();
            }
            if hosts {
                self.take_up(index);
            }
        }
        self.order(CoordinatorOutput::Changed);
    }

    /// Looks over everything that is not done at once for each piece of mail.
    fn review(&mut self, now: Moment) {
        let named =
            self.shards.values().flat_map(|shard| [&shard.lease.host, &shard.lease.standby]);
        let pods = named.flatten().chain(self.roll.others().map(|lease| &lease.pod));
        self.peers.know(now, pods.map(|pod| (pod.id.as_str(), pod)).collect());
        for pending in self.shards.values_mut().filter_map(|shard| shard.pending.as_mut()) {
            if pending.again_at.take_if(|at| *at <= now).is_some() {
                self.peers.out.push_back(CoordinatorOutput::Ask(LeaseRequest::Write(
                    pending.lease.clone().into(),
                )));
            }
        }
        self.place(now);
        for index in self.shards.keys().copied().collect::<Vec<_>>() {
            self.advance_all(now, index);
        }
        if self.roll.draining
            && self.exit == Exit::NotYet
            && self.shards.values().all(|s| self.is_free(s))
        {
            match self.roll.leave() {
                Some(Some(removal)) => {
                    self.exit = Exit::Leaving;
                    self.order(CoordinatorOutput::Ask(removal));
                }
                Some(None) => self.exit = Exit::Left,
                None => {}
            }
        } else if self.exit == Exit::NotYet {
            self.roll.round_at = self.roll.round_at.min(now + ROUND);
        }
    }

    fn is_free(&self, shard: &Shard) -> bool {
        let courted = |(host, _, link): &(String, u64, _)| self.peers.inlet(host) == *link;
        shard.hosting.is_none()
            && shard.pending.is_none()
            && !self.is_me(&shard.lease.standby)
            && !shard.session.as_ref().is_some_and(courted)
    }
}

impl StateMachine for Coordinator {
    type In = CoordinatorInput;
    type Out = CoordinatorOutput;

    fn handle(&mut self, now: Moment, mail: CoordinatorInput) {
        match mail {
            CoordinatorInput::Answered(request, answer) => self.take_answer(now, request, answer),
            CoordinatorInput::Opened(link, offer) => {
                self.peers.open(now, link, offer);
                self.review(now);
            }
            CoordinatorInput::Dialled(link) => self.peers.dialled(now, link),
            CoordinatorInput::Net(link, event) => match self.peers.receive(now, link, event) {
                Some((id, PeerEvent::Dispatch(dispatch))) => {
                    self.take_dispatch(now, &id, *dispatch)
                }
                Some((id, PeerEvent::Holding(holding))) => self.take_holding(now, &id, holding),
                None => {}
            },
            CoordinatorInput::Want(area) => self.want(area),
            CoordinatorInput::Loaded(assignment, saved) => {
                self.take_loaded(now, &assignment, *saved)
            }
            CoordinatorInput::Ran(assignment, ran) => self.take_ran(now, &assignment, ran),
            CoordinatorInput::Controls(assignment, controls, call) => {
                self.set_controls(now, &assignment, *controls, call)
            }
            CoordinatorInput::Sleep(assignment) => self.finish(&assignment),
            CoordinatorInput::Finished(assignment, idle) => {
                self.take_finished(now, &assignment, idle)
            }
            CoordinatorInput::Failed(assignment) => self.take_failure(now, &assignment),
            CoordinatorInput::Stored(assignment, outcome) => {
                self.take_stored(now, &assignment, outcome)
            }
            CoordinatorInput::Drain if self.roll.draining => {}
            CoordinatorInput::Drain => {
                (self.roll.draining, self.roll.round_at) = (true, now);
                self.peers.drain();
                self.review(now);
            }
        }
    }

    fn handle_timeout(&mut self, now: Moment) {
        if now >= self.roll.round_at {
            self.peers.out.extend(self.roll.round(now).map(CoordinatorOutput::Ask));
        }
        if now >= self.heartbeat_at {
            self.heartbeat_at = now + HEARTBEAT;
            self.peers.heartbeat(now);
            self.review(now);
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        Some(self.heartbeat_at.min(self.roll.round_at))
    }

    fn poll_output(&mut self) -> Option<CoordinatorOutput> {
        self.peers.out.pop_front()
    }
}
