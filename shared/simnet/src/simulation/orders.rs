//! Schedules the operator, and delivers its orders to hosts.

use std::time::Duration;

use hushnet_base::AreaId;
use hushnet_host::{AreaOrder, CallId, OrderOutcome, directory::shard_of};
use hushnet_protocol::codec::encode_command;
use hushnet_sim::Tools;

use super::{Simulation, Step};
use crate::network::HOST;

/// How often an operator with pending orders checks whether one is due.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// One acknowledgement of a command in this many does not reach the operator.
const REPEAT_ODDS: u64 = 3;

impl<G: Tools> Simulation<G> {
    /// Queues an operator order behind the area's earlier ones. The order is retried until it is
    /// acknowledged.
    pub fn order(&mut self, area: &AreaId, order: AreaOrder) {
        self.operator.enqueue(area, order);
        self.give_orders();
        if !std::mem::replace(&mut self.is_operating, true) {
            self.steps.add(self.now + POLL_INTERVAL, Step::Operate);
        }
    }

    /// Queues an operator command with a new idempotency key, as [`order`](Self::order) does.
    pub fn order_command(&mut self, area: &AreaId, command: &G::Command) {
        let value = encode_command::<G>(command).expect("a command of the game can be encoded");
        let key = self.operator.new_key();
        self.order(area, AreaOrder::Command(value, key));
    }

    /// Whether all the operator's orders have been acknowledged.
    pub fn orders_are_done(&self) -> bool {
        self.operator.is_done()
    }

    pub(super) fn operate(&mut self) {
        self.give_orders();
        self.is_operating = !self.operator.is_done();
        if self.is_operating {
            self.steps.add(self.now + POLL_INTERVAL, Step::Operate);
        }
    }

    /// The node that hosts an area, as far as the Leases know.
    pub(super) fn node_with(&self, area: &AreaId) -> Option<usize> {
        if self.cluster.is_none() {
            return Some(HOST);
        }
        self.node_of_pod(&self.lease_of(shard_of(area, self.scenario.shards))?.host)
    }

    fn give_orders(&mut self) {
        for area in self.operator.areas() {
            let Some(index) =
                self.node_with(&area).filter(|_| self.operator.is_due(self.now, &area))
            else {
                continue;
            };
            let node = &mut self.nodes[index];
            let is_frozen = self.network.connectivity[index].pauses > 0;
            let Some(server) = node.server.as_mut().filter(|_| !is_frozen) else { continue };
            let (call, order) = self.operator.call(self.now, (&area, index), &mut self.judges);
            server.host.machine.handle_order(node.clock.read(self.now), call, &area, order);
            self.settle(index);
        }
    }

    pub(super) fn take_answer(&mut self, call: CallId, outcome: OrderOutcome) {
        let repeats = self.final_intent.is_none() && self.rng.chance(1, REPEAT_ODDS);
        self.operator.take_answer(self.now, (call, outcome), repeats, &mut self.judges);
    }

    /// Ends all pauses and delays, because a restored backup can bring back one that had ended.
    pub(super) fn end_pauses_and_delays(&mut self) {
        for area in self.operator.areas() {
            self.order(&area, AreaOrder::StartIn(Duration::ZERO));
            self.order(&area, AreaOrder::Delay(self.scenario.relay_settings.broadcast_delay));
        }
    }
}
