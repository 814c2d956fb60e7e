//! The operator's turns.

use std::time::Duration;

use hushnet_base::AreaId;
use hushnet_host::{AreaOrder, CallId, OrderOutcome, directory::shard_of};
use hushnet_protocol::codec::encode_command;
use hushnet_sim::Tools;

use super::{Simulation, Step};
use crate::network::HOST;

/// How often an operator with orders left tries to give the next.
const TURN: Duration = Duration::from_millis(50);

/// One acknowledgement of a command in this many does not reach the operator.
const REPEAT_ODDS: u64 = 3;

impl<G: Tools> Simulation<G> {
    /// Has the operator give an order after its others for that area, and again until it is acknowledged.
    pub fn order(&mut self, area: &AreaId, order: AreaOrder) {
        self.operator.plan(area, order);
        self.give_orders();
        if !std::mem::replace(&mut self.is_operating, true) {
            self.steps.add(self.now + TURN, Step::Operate);
        }
    }

    /// The same for a command, with a new key.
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
            self.steps.add(self.now + TURN, Step::Operate);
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
            let (node, is_frozen) = (&mut self.nodes[index], self.network.reach[index].pauses > 0);
            let Some(server) = node.server.as_mut().filter(|_| !is_frozen) else { continue };
            let (call, order) = self.operator.call(self.now, (&area, index), &mut self.judges);
            server.host.part.steer(node.clock.read(self.now), call, &area, order);
            self.settle(index);
        }
    }

    pub(super) fn take_answer(&mut self, call: CallId, outcome: OrderOutcome) {
        let repeats = self.rest.is_none() && self.rng.chance(1, REPEAT_ODDS);
        self.operator.take_answer(self.now, (call, outcome), repeats, &mut self.judges);
    }

    /// A backup can bring back a pause or a delay that the operator had ended.
    pub(super) fn take_back_orders(&mut self) {
        for area in self.operator.areas() {
            self.order(&area, AreaOrder::StartIn(Duration::ZERO));
            self.order(&area, AreaOrder::Delay(self.scenario.serving.broadcast_delay));
        }
    }
}
