//! A cluster's Leases and storage, and the requests on their way to them and to its directory.
//!
//! A request or its answer can be lost, and a request can take effect long after it has timed out.

use std::{ops::Range, time::Duration};

use hushnet_proto::{Load, Pod, Register, ShardLease};
use hushnet_sim::Tools;
use hushnet_sync::{
    Moment,
    cluster::{Answer, MemoryLeases, Order, Request, StewardMail, Stored},
    directory::{LOAD_INTERVAL, shard_of},
    host::{AreaSettings, Saved},
};

use super::{Simulation, Step};
use crate::{Who, area::Area, finality::Finality, pod::Surroundings, storage::Storage};

const TIMEOUT: Duration = Duration::from_millis(1500);
/// One request in this many is slow, by up to twice the timeout, while faults last.
const SLOW_ODDS: u64 = 200;
/// How long after a fault of a host it may still be taken for lost.
const AFTERMATH: Duration = Duration::from_secs(8);

pub(super) struct Cluster {
    leases: MemoryLeases,
    reserved: Option<(usize, Range<Duration>)>,
    storage: Storage,
    pub finality: Finality,
}

impl Cluster {
    pub fn new(saved: Saved) -> Self {
        Self {
            leases: MemoryLeases::default(),
            reserved: None,
            storage: Storage::new(saved),
            finality: Finality::default(),
        }
    }
}

/// One life of a node.
type Sender = (usize, u64);

pub(super) enum Errand {
    /// A node's next report is due.
    Report(usize),
    Reported(usize, Register, Load),
    /// An order reaches its service. The flag says whether its sender still waits.
    Arrives(Sender, Order, bool),
    Answers(Sender, StewardMail),
}

fn service_of(order: &Order) -> Who {
    if matches!(order, Order::Ask(_)) { Who::Leases } else { Who::Storage }
}

/// What a steward is told of an order that has timed out. A load is simply made again.
fn failure_of(order: &Order) -> Option<StewardMail> {
    match order {
        Order::Ask(request) => {
            Some(StewardMail::Answered(request.clone(), Answer::Failed(String::new())))
        }
        Order::Store(tenure, ..) => Some(StewardMail::Stored(tenure.clone(), Stored::Later)),
        _ => None,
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
        self.nodes.iter().filter(|node| node.pod.is_some()).count()
    }

    /// For this time only one host reaches the Leases, though all reach each other.
    pub fn keep_leases_for(&mut self, who: Who, time: Range<Duration>) {
        let node = self.scenario.node_of(who);
        self.cluster.iter_mut().for_each(|cluster| cluster.reserved = Some((node, time.clone())));
    }

    /// The node that a name means now.
    pub(super) fn resolve(&self, who: Who) -> Option<usize> {
        let node_of =
            |pod: &Option<Pod>| Some(self.scenario.node_of(pod.as_ref()?.address.parse().ok()?));
        match who {
            Who::Host if self.cluster.is_some() => node_of(&self.lease()?.host),
            Who::Standby => node_of(&self.lease()?.standby),
            who => Some(self.scenario.node_of(who)),
        }
    }

    /// The area on its newest host.
    pub(super) fn area(&self) -> Option<&Area<G>> {
        let running = self.nodes.iter().filter_map(|node| node.pod.as_ref()?.running.as_ref());
        let newest = running.max_by_key(|running| running.lineage.epoch);
        newest.map(|running| &running.area).or(self.host.as_ref().map(|host| &host.area))
    }

    fn plan(&mut self, after: Duration, errand: Errand) {
        self.steps.add(self.now + after, Step::Errand(errand.into()));
    }

    pub(super) fn start_reports(&mut self) {
        let reporters = |&node: &usize| matches!(self.nodes[node].who, Who::Pod(_) | Who::Relay(_));
        for node in (0..self.nodes.len()).filter(reporters).collect::<Vec<_>>() {
            self.plan(Duration::ZERO, Errand::Report(node));
        }
    }

    pub(super) fn settle_pod(
        &mut self,
        index: usize,
        times: (Duration, Moment),
        order: u64,
    ) -> Option<Moment> {
        let (pod, finality) =
            (self.nodes[index].pod.as_mut()?, &mut self.cluster.as_mut()?.finality);
        let (scenario, net, oracle) = (&self.scenario, &mut self.network, &mut self.oracle);
        let due = pod.settle(order, &mut Surroundings { times, scenario, net, oracle, finality });
        self.failure = self.failure.take().or(pod.failure.take().map(Into::into));
        let (sender, drained) = ((index, pod.life), pod.steward.part.is_drained());
        for order in std::mem::take(&mut pod.errands) {
            match order {
                Order::Changed => self.report_load(index),
                Order::Taken(_) => {}
                order => self.send(sender, order),
            }
        }
        if drained {
            self.nodes[index].pod.take()?.shut_down(self.now, &mut self.network);
        }
        due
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

    fn send(&mut self, sender: Sender, order: Order) {
        let (service, latency) = (self.scenario.node_of(service_of(&order)), self.latency());
        let reserved = self.cluster.as_ref().and_then(|cluster| cluster.reserved.as_ref());
        let barred =
            reserved.is_some_and(|(node, time)| *node != sender.0 && time.contains(&self.now));
        let passes =
            self.network.passes(sender.0, service) && !(barred && matches!(order, Order::Ask(_)));
        let awaited = match failure_of(&order).filter(|_| !passes || latency >= TIMEOUT) {
            Some(failure) => {
                self.plan(TIMEOUT, Errand::Answers(sender, failure));
                false
            }
            None => true,
        };
        if passes || awaited {
            self.plan(latency, Errand::Arrives(sender, order, awaited));
        }
    }

    fn report_load(&mut self, index: usize) {
        let (node, address) = (&self.nodes[index], self.nodes[index].who.to_string());
        let (shards, load) = match (&node.pod, &node.relay) {
            (Some(pod), _) => (self.scenario.shards, pod.load()),
            (_, Some(relay)) => {
                let (watchers, capacity) =
                    (relay.watchers() as u64, if relay.draining { 0 } else { 1000 });
                (0, Load { watchers, capacity, ..Load::default() })
            }
            _ => return,
        };
        if self.network.passes(index, self.scenario.node_of(Who::Directory)) {
            let offer =
                Register { internal: address.clone(), address, shards, ..Register::default() };
            self.plan(self.scenario.backbone.rtt / 2, Errand::Reported(index, offer, load));
        }
    }

    pub(super) fn run_errand(&mut self, errand: Errand) {
        match errand {
            Errand::Report(index) => {
                self.plan(LOAD_INTERVAL, Errand::Report(index));
                self.report_load(index);
            }
            Errand::Reported(index, offer, load) => {
                let node = &mut self.nodes[self.scenario.node_of(Who::Directory)];
                let now = node.clock.read(self.now);
                node.directory
                    .iter_mut()
                    .for_each(|d| d.hear(now, index, offer.clone(), load.clone()));
            }
            Errand::Arrives(sender, order, awaited) => self.serve(sender, order, awaited),
            Errand::Answers((index, life), mail) => {
                if let Some(pod) = self.nodes[index].pod.as_mut().filter(|pod| pod.life == life) {
                    pod.steward.post(mail);
                    self.settle(index);
                }
            }
        }
    }

    fn serve(&mut self, sender: Sender, order: Order, awaited: bool) {
        let service = self.scenario.node_of(service_of(&order));
        let (reach, failure) = (&self.network.reach[service], failure_of(&order));
        let (frozen, gone) = (reach.pauses > 0, reach.absences > 0);
        let answered = !gone && self.network.passes(service, sender.0);
        match failure {
            None if !answered => return self.plan(TIMEOUT, Errand::Arrives(sender, order, true)),
            Some(failure) if awaited && !answered => {
                self.plan(TIMEOUT, Errand::Answers(sender, failure))
            }
            _ => {}
        }
        if frozen {
            self.plan(TIMEOUT, Errand::Arrives(sender, order, false));
        } else if let Some(answer) = (!gone).then(|| self.carry_out(order)).flatten()
            && awaited
            && answered
        {
            let latency = self.latency().min(TIMEOUT);
            self.plan(latency, Errand::Answers(sender, answer));
        }
    }

    fn is_troubled(&self, who: Who) -> bool {
        let until = |node: usize| self.nodes[node].troubled_until.saturating_add(AFTERMATH);
        self.resolve(who).is_some_and(|node| self.now < until(node))
    }

    /// Whether that life of a host has ended, or has had a fault lately.
    fn is_lost(&self, who: Who, named: &Option<Pod>) -> bool {
        let living = self.resolve(who).and_then(|node| self.nodes[node].pod.as_ref());
        let alive = living
            .zip(named.as_ref())
            .is_some_and(|(pod, named)| named.id.ends_with(&format!("{:x}", pod.life)));
        !alive || self.is_troubled(who)
    }

    fn carry_out(&mut self, order: Order) -> Option<StewardMail> {
        let before = self.lease().cloned();
        let excused = self.is_troubled(Who::Leases)
            || before.iter().all(|old| {
                self.is_lost(Who::Host, &old.host) && self.is_lost(Who::Standby, &old.standby)
            });
        let cluster = self.cluster.as_mut()?;
        Some(match order {
            Order::Ask(request) => {
                let answer = cluster.leases.answer(&request);
                // Ticks may be given up only if both of their hosts were lost.
                if let (Request::Write(new), Answer::Changed(_), Some(old)) =
                    (&request, &answer, before)
                {
                    let gives_up = new.shard == old.shard && new.lost_at != old.lost_at;
                    cluster.finality.revisions += u64::from(gives_up && !excused);
                }
                StewardMail::Answered(request, answer)
            }
            Order::Store(tenure, epoch, write) => {
                cluster.storage.write(epoch, *write);
                StewardMail::Stored(tenure, Stored::Done)
            }
            Order::Load { tenure, epoch, lost_at } => {
                let Some((saved, left_open_in)) = cluster.storage.load(epoch) else {
                    return Some(StewardMail::Failed(tenure));
                };
                let settings = AreaSettings { epoch, ..self.scenario.settings.clone() };
                let lossy = left_open_in.is_some_and(|old| old < lost_at);
                let saved = if lossy { saved.revive::<G>(&settings) } else { Ok(saved) };
                StewardMail::Loaded(tenure, self.guard(saved)?.into())
            }
            other => unreachable!("no service takes {other:?}"),
        })
    }
}
