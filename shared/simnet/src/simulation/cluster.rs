//! Carries hosts' requests to a cluster's Leases and storage, and load reports to its directory.
//!
//! A request or its answer can be lost, and a request can take effect long after it has timed out.

use std::{ops::Range, time::Duration};

use hushnet_base::{Error, ErrorKind};
use hushnet_host::{
    cluster::CoordinatorInput,
    directory::{LOAD_INTERVAL, shard_of},
    server::{HostInput, HostOutput},
};
use hushnet_proto::{Load, Pod, Register, ShardLease};
use hushnet_protocol::{LeaseRequest, LeaseResponse};
use hushnet_sim::Tools;

use super::{Simulation, Step};
use crate::{
    Who,
    cluster::{ClusterCall, Job, Reservation, Sender},
};

const TIMEOUT: Duration = Duration::from_millis(1500);
/// One request in this many is slow, by up to twice the timeout, while faults last.
const SLOW_ODDS: u64 = 200;
/// For how long after a fault ends the cluster may still declare that host lost.
const FAULT_AFTERMATH: Duration = Duration::from_secs(8);

fn service_of(request: &HostOutput) -> Who {
    if matches!(request, HostOutput::LeaseRequest(_)) { Who::Leases } else { Who::Storage }
}

/// The input that a host gets when its request times out or is refused.
fn failure_of(request: &HostOutput) -> HostInput {
    let error = Error::new(ErrorKind::Unreachable, "no answer");
    match request {
        HostOutput::LeaseRequest(request) => {
            HostInput::Coordinator(CoordinatorInput::LeaseResponse(
                request.clone(),
                LeaseResponse::Failed(error.to_string()),
            ))
        }
        HostOutput::ListAwake => HostInput::Listed(Err(error)),
        HostOutput::Load(assignment, _) => HostInput::Loaded(assignment.clone(), Err(error)),
        HostOutput::Store(assignment, ..) => HostInput::Stored(assignment.clone(), Err(error)),
        other => unreachable!("{other:?} is not a request to the Leases or the storage"),
    }
}

impl<G: Tools> Simulation<G> {
    /// A shard's Lease.
    pub fn lease_of(&self, shard: u32) -> Option<&ShardLease> {
        self.cluster.as_ref()?.leases.shard(shard)
    }

    /// The Lease of the area's shard.
    pub fn lease(&self) -> Option<&ShardLease> {
        self.lease_of(shard_of(&self.scenario.area, self.scenario.shards))
    }

    /// How many hosts have neither crashed nor drained.
    pub fn hosts_running(&self) -> usize {
        self.nodes.iter().filter(|node| node.server.is_some()).count()
    }

    /// Lets only one host reach the Leases during `period`. The hosts still reach each other.
    pub fn reserve_leases_for(&mut self, who: Who, period: Range<Duration>) {
        let node = self.scenario.node_of(who);
        if let Some(cluster) = &mut self.cluster {
            cluster.reserved = Some(Reservation { node, period });
        }
    }

    pub(super) fn node_of_pod(&self, pod: &Option<Pod>) -> Option<usize> {
        Some(self.scenario.node_of(pod.as_ref()?.address.parse().ok()?))
    }

    /// The node that `who` refers to at present. For a host or standby, that depends on the Lease.
    pub(super) fn resolve(&self, who: Who) -> Option<usize> {
        match who {
            Who::Host => self.node_with(&self.scenario.area),
            Who::Standby => self.node_of_pod(&self.lease()?.standby),
            who => Some(self.scenario.node_of(who)),
        }
    }

    fn schedule_call(&mut self, after: Duration, cluster_call: ClusterCall) {
        self.steps.add(self.now + after, Step::ClusterCall(cluster_call.into()));
    }

    pub(super) fn start_reports(&mut self) {
        let reporters = |&node: &usize| matches!(self.nodes[node].who, Who::Pod(_) | Who::Relay(_));
        for node in (0..self.nodes.len()).filter(reporters).collect::<Vec<_>>() {
            self.schedule_call(Duration::ZERO, ClusterCall::Report(node));
        }
    }

    fn latency(&mut self) -> Duration {
        let slow = self.now < self.scenario.length
            && !self.scenario.faults.is_empty()
            && self.rng.chance(1, SLOW_ODDS);
        Duration::from_micros(self.rng.below(if slow {
            2 * TIMEOUT.as_micros() as u64
        } else {
            20_000
        }))
    }

    pub(super) fn send(&mut self, sender: Sender, request: HostOutput) {
        let service = self.scenario.node_of(service_of(&request));
        let latency = self.latency();
        let reserved = self.cluster.as_ref().and_then(|cluster| cluster.reserved.as_ref());
        let barred = reserved.is_some_and(|reserved| {
            reserved.node != sender.node && reserved.period.contains(&self.now)
        });
        let passes = self.network.passes(sender.node, service)
            && !(barred && matches!(request, HostOutput::LeaseRequest(_)));
        let awaited = passes && latency < TIMEOUT;
        if !awaited {
            self.schedule_call(TIMEOUT, ClusterCall::Answers(sender, failure_of(&request)));
        }
        if passes {
            let job = Job { request, number: self.last_job };
            self.schedule_call(latency, ClusterCall::Arrives { sender, job, awaited });
        }
    }

    pub(super) fn report_load(&mut self, index: usize) {
        let node = &self.nodes[index];
        let address = node.who.to_string();
        let (shards, load) = match (&node.server, &node.relay) {
            _ if self.cluster.is_none() => return,
            (Some(server), _) => (self.scenario.shards, server.load()),
            (_, Some(relay)) => {
                let watchers = relay.watchers() as u64;
                let capacity = if relay.draining { 0 } else { 1000 };
                (0, Load { watchers, capacity, ..Load::default() })
            }
            _ => return,
        };
        if self.network.passes(index, self.scenario.node_of(Who::Directory)) {
            let offer =
                Register { internal: address.clone(), address, shards, ..Register::default() };
            self.schedule_call(
                self.scenario.backbone.rtt / 2,
                ClusterCall::Reported(index, offer, load),
            );
        }
    }

    pub(super) fn run_cluster_call(&mut self, cluster_call: ClusterCall) {
        match cluster_call {
            ClusterCall::Report(index) => {
                self.schedule_call(LOAD_INTERVAL, ClusterCall::Report(index));
                self.report_load(index);
            }
            ClusterCall::Reported(index, offer, load) => {
                let node = &mut self.nodes[self.scenario.node_of(Who::Directory)];
                let now = node.clock.read(self.now);
                if let Some(directory) = &mut node.directory {
                    directory.handle_report(now, index, offer, load);
                }
            }
            ClusterCall::Arrives { sender, job, awaited } => self.serve(sender, job, awaited),
            ClusterCall::Answers(Sender { node: index, process_id }, input) => {
                if let Some(server) = self.nodes[index]
                    .server
                    .as_ref()
                    .filter(|server| server.process_id == process_id)
                {
                    server.host.inbox.post(input);
                    self.settle(index);
                }
            }
        }
    }

    /// Handles a request that has reached its service. A frozen service handles it later.
    fn serve(&mut self, sender: Sender, job: Job, awaited: bool) {
        let service = self.scenario.node_of(service_of(&job.request));
        let connectivity = &self.network.connectivity[service];
        let (frozen, gone) = (connectivity.pauses > 0, connectivity.absences > 0);
        let answered = !gone && self.network.passes(service, sender.node);
        if awaited && !answered {
            self.schedule_call(TIMEOUT, ClusterCall::Answers(sender, failure_of(&job.request)));
        }
        if frozen {
            self.schedule_call(TIMEOUT, ClusterCall::Arrives { sender, job, awaited: false });
        } else if !gone {
            let answer = self.execute(job);
            let latency = self.latency().min(TIMEOUT);
            if awaited && answered {
                self.schedule_call(latency, ClusterCall::Answers(sender, answer));
            }
        }
    }

    fn had_recent_fault(&self, node: usize) -> bool {
        self.now < self.nodes[node].faulty_until.saturating_add(FAULT_AFTERMATH)
    }

    /// Whether the named host process has ended, or has had a fault recently.
    fn is_lost(&self, named: &Option<Pod>) -> bool {
        let Some((node, pod)) = self.node_of_pod(named).zip(named.as_ref()) else { return true };
        let living = self.nodes[node].server.as_ref();
        living.is_none_or(|server| !pod.id.ends_with(&format!("{:x}", server.process_id)))
            || self.had_recent_fault(node)
    }

    /// Checks a change of a Lease. A cluster may give up ticks only if the shard's host and standby
    /// were both lost, or the Leases had a fault.
    fn judge_change(&mut self, old: &ShardLease, new: &ShardLease) {
        if new.lost_at == old.lost_at {
            return;
        }
        let is_excused = self.had_recent_fault(self.scenario.node_of(Who::Leases))
            || (self.is_lost(&old.host) && self.is_lost(&old.standby));
        self.judges.report.revisions += u64::from(!is_excused);
        for (area, judges) in &mut self.judges.areas {
            if shard_of(area, new.shards) == new.shard {
                judges.oracle.lost_at = new.lost_at;
            }
        }
    }

    fn execute(&mut self, Job { request, number }: Job) -> HostInput {
        let failure = failure_of(&request);
        let cluster =
            self.cluster.as_mut().expect("only a cluster has jobs for Leases and storage");
        match request {
            HostOutput::LeaseRequest(request) => {
                let written =
                    if let LeaseRequest::Write(lease) = &request { Some(lease) } else { None };
                let old = written.and_then(|lease| cluster.leases.shard(lease.shard)).cloned();
                let answer = cluster.leases.answer(&request);
                if let (Some((old, new)), LeaseResponse::Changed(_)) = (old.zip(written), &answer) {
                    self.judge_change(&old, new);
                }
                HostInput::Coordinator(CoordinatorInput::LeaseResponse(request, answer))
            }
            HostOutput::ListAwake => {
                let awake = cluster.storage.iter().filter(|(_, storage)| storage.is_awake());
                HostInput::Listed(Ok(awake.map(|(area, _)| area.clone()).collect()))
            }
            HostOutput::Store(assignment, epoch, write) => {
                let storage = cluster.storage.entry(assignment.area.clone()).or_default();
                let is_done = storage.write(epoch, number, *write);
                if is_done { HostInput::Stored(assignment, Ok(())) } else { failure }
            }
            HostOutput::Load(assignment, epoch) => {
                let loaded =
                    cluster.storage.entry(assignment.area.clone()).or_default().load(epoch);
                loaded.map_or(failure, |loaded| HostInput::Loaded(assignment, Ok(loaded.into())))
            }
            _ => failure,
        }
    }
}
