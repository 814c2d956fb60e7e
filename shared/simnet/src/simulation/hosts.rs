//! How hosts start, and where their errands go.

use std::time::Duration;

use hushnet_host::server::HostOutput;
use hushnet_sim::Tools;

use super::{Simulation, Step};
use crate::{
    host::{Server, ServerStart},
    network::HOST,
};

/// The time since 1970 at the start of every simulation.
const START: Duration = Duration::from_secs(1_000_000_000);

/// What a disk that takes time usually takes, and what it takes one time in so many while faults last.
const DISK_TIME: Duration = Duration::from_millis(10);
const SLOW_DISK: (u64, Duration) = (100, Duration::from_millis(200));

impl<G: Tools> Simulation<G> {
    pub(super) fn start_server(&mut self, index: usize, life: u64) {
        let (node, wait) = (&mut self.nodes[index], self.scenario.settings.start_in);
        let mut first_tick_at = START + wait;
        if index == HOST {
            self.disk.reopen();
            // A real host does not start if its disk is too full for this.
            first_tick_at =
                self.disk.folder.start_time(wait, START + self.now).unwrap_or(first_tick_at);
        }
        let creation_id = ServerStart {
            life,
            origin: START + self.now - node.clock.read(self.now),
            first_tick_at,
        };
        node.server = Some(Server::new(index, node.who, &self.scenario, creation_id));
    }

    /// Sends off what a host has left for the Leases, storage, the directory and the operator.
    pub(super) fn run_errands(&mut self, index: usize) {
        let Some(server) = &mut self.nodes[index].server else { return };
        self.failure = self.failure.take().or(server.failure.take());
        let (sender, is_drained) = ((index, server.life), server.host.part.is_drained());
        for cluster_call in std::mem::take(&mut server.errands) {
            self.last_job += 1;
            match cluster_call {
                HostOutput::Answer(call, outcome) => self.take_answer(call, outcome),
                HostOutput::Changed => self.report_load(index),
                job if index == HOST => self.start_disk_job(job),
                job => self.send(sender, job),
            }
        }
        if is_drained && let Some(mut server) = self.nodes[index].server.take() {
            self.judges.report.feed_bytes += server.door.feed_bytes;
            self.operator.note_crash(self.now, index);
            server.shut_down(self.now, &mut self.network);
        }
    }

    fn start_disk_job(&mut self, job: HostOutput) {
        let is_slow =
            self.scenario.slow_disk && self.rest.is_none() && self.rng.chance(1, SLOW_DISK.0);
        let longest =
            if is_slow { SLOW_DISK.1 } else { DISK_TIME * u32::from(self.scenario.slow_disk) };
        let time = Duration::from_micros(self.rng.below(longest.as_micros() as u64));
        self.disk.jobs.insert(self.last_job, job);
        self.steps.add(self.now + time, Step::Disk(self.last_job));
    }

    pub(super) fn finish_disk_job(&mut self, number: u64) {
        if let Some((job, server)) =
            self.disk.jobs.remove(&number).zip(self.nodes[HOST].server.as_ref())
        {
            server.host.inbox.post(self.disk.carry_out(job));
            self.settle(HOST);
        }
    }
}
