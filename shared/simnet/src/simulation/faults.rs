//! What each kind of fault does to a node.

use std::time::Duration;

use hushnet_base::AreaId;
use hushnet_host::{AreaOrder, cluster::CoordinatorInput, server::HostInput};
use hushnet_sim::Tools;
use hushnet_store::MemoryFileSystem;

use super::{Node, Simulation, Step};
use crate::{Fault, FaultKind, network::HOST};

/// The age of the backup that a `Restore` fault puts back.
const BACKUP_AGE: Duration = Duration::from_secs(3);

/// How long clients may take to reconnect after a server's fault: one dial that times out, the
/// longest back-off, and a handshake.
const HOST_RECOVERY: Duration = Duration::from_secs(9);

impl<G: Tools> Simulation<G> {
    pub(super) fn schedule_faults(&mut self) {
        for (index, fault) in self.scenario.faults.iter().enumerate() {
            let healed = self.scenario.length;
            let end = fault.length.map(|length| fault.start.saturating_add(length).min(healed));
            let (start, end) = match fault.kind {
                FaultKind::Join => (None, Some(fault.start)),
                kind if kind.is_instant() => (Some(fault.start), None),
                kind if kind.kills() || kind == FaultKind::Drain => (Some(fault.start), end),
                _ => (Some(fault.start), end.or(Some(healed))),
            };
            if fault.kind == FaultKind::Restore {
                self.steps.add(fault.start.saturating_sub(BACKUP_AGE), Step::Backup(index));
            }
            match start {
                Some(start) => self.steps.add(start, Step::FaultStarts(index)),
                None => {
                    for &who in &fault.who {
                        let node = self.scenario.node_of(who);
                        self.network.connectivity[node].absences += 1;
                        self.affected_nodes[index].push(node);
                    }
                }
            }
            if let Some(end) = end {
                self.steps.add(end, Step::FaultEnds(index));
            }
        }
        if self.scenario.faults.iter().any(|fault| fault.kind == FaultKind::Restore) {
            self.steps.add(self.scenario.length, Step::Restore);
        }
        self.update_faulty_servers();
    }

    /// The area that an order or a forced sleep goes to. If there are several areas, about half go
    /// to the scenario's own.
    fn area_of_fault(&self, index: usize) -> AreaId {
        let others = &self.scenario.other_areas;
        let pick =
            self.scenario.faults[index].start.as_millis() as usize % (2 * others.len()).max(1);
        others.get(pick).unwrap_or(&self.scenario.area).clone()
    }

    pub(super) fn start_fault(&mut self, index: usize) {
        let Fault { kind, who, .. } = self.scenario.faults[index].clone();
        let area = self.area_of_fault(index);
        match (kind, self.sample_command.clone()) {
            (FaultKind::Halt, _) => return self.order(&area, AreaOrder::Pause),
            (FaultKind::Delay(ms), _) => {
                return self.order(&area, AreaOrder::Delay(Duration::from_millis(ms.into())));
            }
            (FaultKind::Command, Some(command)) => return self.order_command(&area, &command),
            (FaultKind::Sleep, _) => return self.force_sleep(&area),
            _ => {}
        }
        for node in who.into_iter().filter_map(|who| self.resolve(who)).collect::<Vec<_>>() {
            if self.affected_nodes[index].contains(&node) {
                continue;
            }
            self.affected_nodes[index].push(node);
            let connectivity = &mut self.network.connectivity[node];
            match kind {
                FaultKind::Cut => connectivity.cuts.push(index),
                FaultKind::Mute => connectivity.mutes += 1,
                FaultKind::Pause => connectivity.pauses += 1,
                FaultKind::Crash | FaultKind::Join => self.crash(node),
                FaultKind::Corrupt => self.corrupt(node),
                FaultKind::PowerCut | FaultKind::Wipe | FaultKind::Rewind | FaultKind::Restore => {
                    self.crash(node);
                    self.damage_the_disk(index);
                }
                FaultKind::Fill => self.fill(1),
                FaultKind::Drain => self.drain(node),
                FaultKind::Halt | FaultKind::Delay(_) | FaultKind::Command | FaultKind::Sleep => {}
                FaultKind::Skew(ppm) => self.nodes[node].clock.set_skew(self.now, ppm),
            }
        }
        self.update_faulty_servers();
    }

    pub(super) fn end_fault(&mut self, index: usize) {
        let kind = self.scenario.faults[index].kind;
        self.update_faulty_servers();
        match kind {
            FaultKind::Halt => {
                self.order(&self.area_of_fault(index), AreaOrder::StartIn(Duration::ZERO))
            }
            FaultKind::Delay(_) => {
                self.order(
                    &self.area_of_fault(index),
                    AreaOrder::Delay(self.scenario.relay_settings.broadcast_delay),
                );
            }
            _ => {}
        }
        for node in self.affected_nodes[index].clone() {
            if kind == FaultKind::Drain {
                self.crash(node);
                self.update_faulty_servers();
            }
            let connectivity = &mut self.network.connectivity[node];
            match kind {
                FaultKind::Cut => connectivity.cuts.retain(|&cut| cut != index),
                FaultKind::Mute => connectivity.mutes -= 1,
                FaultKind::Pause => connectivity.pauses -= 1,
                FaultKind::Fill => self.fill(-1),
                FaultKind::Skew(_) => self.nodes[node].clock.set_skew(self.now, 0),
                // Every other fault that affects a node and has an end has kept that node down.
                _ => {
                    connectivity.absences -= 1;
                    self.start(node);
                }
            }
            // In a process that is unfrozen, either the timers or the socket may be handled first.
            if self.rng.chance(1, 2) {
                self.settle(node);
            }
            for arrival in std::mem::take(&mut self.nodes[node].buffered) {
                self.handle_arrival(node, arrival);
            }
            self.settle(node);
        }
        self.update_faulty_servers();
    }

    /// Updates the times until which each server, and the servers as a whole, count as faulty.
    fn update_faulty_servers(&mut self) {
        let mut any_fault = self.disk.fills > 0;
        let nodes = self.nodes.iter_mut().zip(&self.network.connectivity);
        for (node, connectivity) in nodes.filter(|(node, _)| node.who.is_server()) {
            let has_fault = connectivity.mutes + connectivity.pauses + connectivity.absences > 0
                || !connectivity.cuts.is_empty();
            node.faulty_until =
                if has_fault { Duration::MAX } else { node.faulty_until.min(self.now) };
            any_fault |= has_fault;
        }
        if any_fault {
            self.servers_faulty_until = Duration::MAX;
        } else {
            self.servers_faulty_until = self.servers_faulty_until.min(self.now + HOST_RECOVERY);
        }
    }

    fn crash(&mut self, node: usize) {
        self.network.connectivity[node].absences += 1;
        self.network.drop_links(self.now, node);
        self.nodes[node].buffered.clear();
        self.add_node_stats(node);
        let Node { relay, server, directory, client, peer, .. } = &mut self.nodes[node];
        (*relay, *server, *directory) = (None, None, None);
        let of_client = client.take().map(|client| client.players().to_vec());
        let of_peer = peer.take().map(|peer| peer.players().to_vec());
        for &player in of_client.iter().chain(&of_peer).flatten() {
            for area in self.judges.areas.values_mut() {
                area.oracle.command_judge.note_crash(player);
            }
        }
        self.operator.note_crash(self.now, node);
        if of_peer.is_some() {
            self.found_again_if_lost();
        } else if node == HOST {
            self.disk.interrupt(&mut self.rng);
        }
    }

    fn damage_the_disk(&mut self, fault: usize) {
        let area = &self.scenario.area;
        let files = match self.scenario.faults[fault].kind {
            FaultKind::PowerCut => {
                return match self.disk.last_synced.take() {
                    Some(files) => self.disk.replace(files),
                    None => self.disk.files.cut_power(&mut self.rng),
                };
            }
            FaultKind::Rewind => {
                self.disk.backups.clear();
                self.disk
                    .folder
                    .remove_newest_journal(area)
                    .expect("the simulated disk does not fail here");
                let judges = self.judges.of(area);
                judges.oracle.is_damaged = true;
                if self.disk.folder.load(area).is_ok_and(|loaded| loaded.journal.is_none()) {
                    judges.orders.excuse_commands();
                }
                return;
            }
            FaultKind::Restore => self.disk.backups.remove(&fault),
            _ => Some(MemoryFileSystem::default()),
        };
        // The backup is gone if another fault has rewound or replaced the disk since it was taken.
        let Some(files) = files else { return };
        self.disk.replace(files);
        for judges in self.judges.areas.values_mut() {
            judges.oracle.is_damaged = true;
            judges.orders.note_lost_disk();
            judges.delay.note_request(self.scenario.relay_settings.broadcast_delay);
        }
    }

    fn fill(&mut self, change: i32) {
        self.disk.fills = self.disk.fills.saturating_add_signed(change);
        self.disk.files.set_full(self.disk.fills > 0);
    }

    fn force_sleep(&mut self, area: &AreaId) {
        let Some(index) = self.node_with(area) else { return };
        let node = &mut self.nodes[index];
        if let Some(server) =
            node.server.as_mut().filter(|_| self.network.connectivity[index].pauses == 0)
        {
            server.host.machine.force_sleep(node.clock.read(self.now), area);
            self.servers_faulty_until = self.servers_faulty_until.max(self.now + HOST_RECOVERY);
            self.settle(index);
        }
    }

    fn drain(&mut self, node: usize) {
        if let Some(server) = &self.nodes[node].server {
            server.host.inbox.post(HostInput::Coordinator(CoordinatorInput::Drain));
        }
        if let Some(relay) = &mut self.nodes[node].relay {
            relay.drain();
        }
        self.settle(node);
    }

    fn corrupt(&mut self, node: usize) {
        let Node { client, peer, server, .. } = &mut self.nodes[node];
        let mut areas = server.iter_mut().flat_map(|server| server.areas.values_mut());
        if let Some(client) = client {
            client.corrupt();
        } else if let Some(peer) = peer {
            peer.history_judge.corrupted = true;
            peer.session().corrupt();
        } else if let Some(area) = areas.find(|area| area.assignment.area == self.scenario.area) {
            let authority = &mut area.authority.machine;
            self.judges.of(&self.scenario.area).oracle.corrupt(authority.state().tick());
            self.failure = self.failure.take().or(authority.corrupt().err().map(Into::into));
        }
        self.settle(node);
    }
}
