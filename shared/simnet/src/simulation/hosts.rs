//! Starts hosts, and dispatches their requests.

use std::time::Duration;

use hushnet_host::server::HostOutput;
use hushnet_sim::Tools;

use super::{Simulation, Step};
use crate::{
    cluster::Sender,
    host::{Server, ServerStart},
    network::HOST,
};

/// The Unix time at which every simulation starts.
const START: Duration = Duration::from_secs(1_000_000_000);

/// The longest that a job usually takes on a slow disk.
const DISK_TIME: Duration = Duration::from_millis(10);
/// Until the bots stop, one job in this many on a slow disk takes up to [`DISK_STALL`] instead.
const DISK_STALL_ODDS: u64 = 100;
const DISK_STALL: Duration = Duration::from_millis(200);

impl<G: Tools> Simulation<G> {
    pub(super) fn start_server(&mut self, index: usize, process_id: u64) {
        let node = &mut self.nodes[index];
        let wait = self.scenario.settings.start_in;
        let mut first_tick_at = START + wait;
        if index == HOST {
            self.disk.reopen();
            // A real host does not start if its disk is too full to store the start time. The
            // simulated one carries on with the default.
            first_tick_at =
                self.disk.folder.start_time(wait, START + self.now).unwrap_or(first_tick_at);
        }
        let start = ServerStart {
            process_id,
            origin: START + self.now - node.clock.read(self.now),
            first_tick_at,
        };
        node.server = Some(Server::new::<G>(index, node.who, &self.scenario, start));
    }

    /// Passes a host's pending outputs to the Leases, storage, the directory and the operator.
    /// Shuts the host down if it has finished draining.
    pub(super) fn dispatch_host_outputs(&mut self, index: usize) {
        let Some(server) = &mut self.nodes[index].server else { return };
        self.failure = self.failure.take().or(server.failure.take());
        let sender = Sender { node: index, process_id: server.process_id };
        let is_drained = server.host.machine.is_drained();
        for output in std::mem::take(&mut server.pending_outputs) {
            self.last_job += 1;
            match output {
                HostOutput::Answer(call, outcome) => self.take_answer(call, outcome),
                HostOutput::Changed => self.report_load(index),
                job if index == HOST => self.start_disk_job(job),
                job => self.send(sender, job),
            }
        }
        if is_drained && let Some(mut server) = self.nodes[index].server.take() {
            self.judges.report.feed_bytes += server.links.feed_bytes;
            self.operator.note_crash(self.now, index);
            server.shut_down(self.now, &mut self.network);
        }
    }

    fn start_disk_job(&mut self, job: HostOutput) {
        let is_slow = self.scenario.slow_disk
            && self.final_intent.is_none()
            && self.rng.chance(1, DISK_STALL_ODDS);
        let longest =
            if is_slow { DISK_STALL } else { DISK_TIME * u32::from(self.scenario.slow_disk) };
        let time = Duration::from_micros(self.rng.below(longest.as_micros() as u64));
        self.disk.jobs.insert(self.last_job, job);
        self.steps.add(self.now + time, Step::Disk(self.last_job));
    }

    pub(super) fn finish_disk_job(&mut self, number: u64) {
        if let Some((job, server)) =
            self.disk.jobs.remove(&number).zip(self.nodes[HOST].server.as_ref())
        {
            server.host.inbox.post(self.disk.execute(job));
            self.settle(HOST);
        }
    }
}
