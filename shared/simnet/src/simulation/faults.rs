//! What each kind of fault does to a node.

use std::time::Duration;

use hushnet_sim::Tools;
use hushnet_sync::{cluster::StewardMail, host::SequencerMail};

use super::{Node, Simulation, Step};
use crate::{Fault, FaultKind, Who, area::Area, network::HOST, pod::Pod, relay::Relay};

/// How long clients may take to come back after a fault of a server: one dial that times out,
/// the longest back-off, and a handshake.
const HOST_RECOVERY: Duration = Duration::from_secs(9);

impl<G: Tools> Simulation<G> {
    pub(super) fn schedule_faults(&mut self) {
        for (index, fault) in self.scenario.faults.iter().enumerate() {
            let healed = self.scenario.length;
            let end = fault.length.map(|length| fault.start.saturating_add(length).min(healed));
            let (start, end) = match fault.kind {
                FaultKind::Join => (None, Some(fault.start)),
                FaultKind::Corrupt | FaultKind::Sleep => (Some(fault.start), None),
                FaultKind::Crash | FaultKind::Drain => (Some(fault.start), end),
                _ => (Some(fault.start), end.or(Some(healed))),
            };
            match start {
                Some(start) => self.steps.add(start, Step::FaultStarts(index)),
                None => fault.who.iter().for_each(|&who| {
                    self.network.reach[self.scenario.node_of(who)].absences += 1;
                    self.struck[index].push(self.scenario.node_of(who));
                }),
            }
            end.into_iter().for_each(|end| self.steps.add(end, Step::FaultEnds(index)));
        }
        self.note_host_trouble();
    }

    pub(super) fn start_fault(&mut self, index: usize) {
        let Fault { kind, who, .. } = self.scenario.faults[index].clone();
        for node in who.into_iter().filter_map(|who| self.resolve(who)).collect::<Vec<_>>() {
            if self.struck[index].contains(&node) {
                continue;
            }
            self.struck[index].push(node);
            let reach = &mut self.network.reach[node];
            match kind {
                FaultKind::Cut => reach.cuts.push(index),
                FaultKind::Mute => reach.mutes += 1,
                FaultKind::Pause => reach.pauses += 1,
                FaultKind::Crash | FaultKind::Join => self.crash(node),
                FaultKind::Corrupt => self.corrupt(node),
                FaultKind::Halt => self.halt(None),
                FaultKind::Drain => self.drain(node),
                FaultKind::Sleep => {
                    self.nodes[node].pod.iter_mut().for_each(Pod::sleep);
                    self.settle(node);
                }
                FaultKind::Skew(ppm) => self.nodes[node].clock.set_skew(self.now, ppm),
            }
        }
        self.note_host_trouble();
    }

    pub(super) fn end_fault(&mut self, index: usize) {
        let kind = self.scenario.faults[index].kind;
        self.note_host_trouble();
        if kind == FaultKind::Halt && self.cluster.is_some() {
            self.steps.add(self.now.max(self.scenario.length), Step::Resume);
        }
        for node in self.struck[index].clone() {
            if kind == FaultKind::Drain {
                self.crash(node);
                self.note_host_trouble();
            }
            let reach = &mut self.network.reach[node];
            match kind {
                FaultKind::Cut => reach.cuts.retain(|&cut| cut != index),
                FaultKind::Mute => reach.mutes -= 1,
                FaultKind::Pause => reach.pauses -= 1,
                FaultKind::Crash | FaultKind::Join | FaultKind::Drain => {
                    reach.absences -= 1;
                    self.start(node);
                }
                FaultKind::Corrupt | FaultKind::Sleep => {}
                FaultKind::Halt => self.halt(Some(Duration::ZERO)),
                FaultKind::Skew(_) => self.nodes[node].clock.set_skew(self.now, 0),
            }
            // Its timers and its socket race, as they do in a process that is thawed.
            if self.rng.chance(1, 2) {
                self.settle(node);
            }
            for arrival in std::mem::take(&mut self.nodes[node].buffered) {
                self.arrive(node, arrival);
            }
            self.settle(node);
        }
        self.note_host_trouble();
    }

    /// An operator's call can be lost with a host, so a cluster's is made again while it is needed.
    pub(super) fn resume_cluster(&mut self) {
        let is_paused =
            |area: &Area<G>| area.sequencer.part.describe(Duration::ZERO).state == "paused";
        if self.area().is_some_and(is_paused) {
            self.halt(Some(Duration::ZERO));
        }
        self.steps.add(self.now + Duration::from_millis(500), Step::Resume);
    }

    fn note_host_trouble(&mut self) {
        let mut troubled = false;
        for (node, r) in
            self.nodes.iter_mut().zip(&self.network.reach).filter(|(n, _)| n.who.is_server())
        {
            let is = r.mutes + r.pauses + r.absences > 0 || !r.cuts.is_empty();
            node.troubled_until =
                if is { Duration::MAX } else { node.troubled_until.min(self.now) };
            troubled |= is;
        }
        if troubled {
            self.host_troubled_until = Duration::MAX;
        } else {
            self.host_troubled_until = self.host_troubled_until.min(self.now + HOST_RECOVERY);
        }
    }

    fn crash(&mut self, node: usize) {
        self.network.reach[node].absences += 1;
        self.network.vanish(self.now, node);
        self.nodes[node].buffered.clear();
        self.tally(node);
        let Node { relay, pod, directory, .. } = &mut self.nodes[node];
        (*relay, *pod, *directory) = (None, None, None);
        if let Some(client) = self.nodes[node].client.take() {
            client.players().iter().for_each(|&player| self.oracle.ledger.note_crash(player));
        } else if let Some(peer) = self.nodes[node].peer.take() {
            peer.players().iter().for_each(|&player| self.oracle.ledger.note_crash(player));
            self.refound();
        } else if let Some(host) = self.host.take_if(|_| node == HOST) {
            self.disk = Some(host.saved);
        }
    }

    fn halt(&mut self, wait: Option<Duration>) {
        self.host.iter_mut().for_each(|host| host.area.sequencer.post(SequencerMail::Halt(wait)));
        if let Some(node) = self.resolve(Who::Host) {
            self.nodes[node].pod.iter_mut().for_each(|pod| pod.halt(wait));
            self.settle(node);
        }
    }

    fn drain(&mut self, node: usize) {
        self.nodes[node].pod.iter_mut().for_each(|pod| pod.steward.post(StewardMail::Drain));
        self.nodes[node].relay.iter_mut().for_each(Relay::drain);
        self.settle(node);
    }

    fn corrupt(&mut self, node: usize) {
        if let Some(client) = &mut self.nodes[node].client {
            client.corrupt();
        } else if let Some(peer) = &mut self.nodes[node].peer {
            peer.lineage.corrupted = true;
            peer.session().corrupt();
        } else if let Some(host) = self.host.as_mut().filter(|_| node == HOST) {
            let result = host.area.authority.part.corrupt().and_then(|()| self.oracle.corrupt());
            self.guard(result);
        }
        self.settle(node);
    }
}
