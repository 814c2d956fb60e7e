//! A simulated operator. It sends each area's orders one at a time, and retries each until it is
//! acknowledged.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use hushnet_base::AreaId;
use hushnet_host::{AreaOrder, CallId, OrderOutcome};
use hushnet_sim::Game;

use crate::judges::Judges;

/// The operator's call ids start here, above the link ids that a host also uses as call ids.
const FIRST_CALL: u64 = 1 << 61;

/// How long the operator waits for an answer before it retries.
const CALL_TIMEOUT: Duration = Duration::from_secs(6);
/// How long the operator waits after a failure before it retries.
const RETRY: Duration = Duration::from_millis(200);

/// A call that has not been answered yet.
#[derive(Clone, Copy)]
struct PendingCall {
    id: CallId,
    node: usize,
}

#[derive(Default)]
struct OrderQueue {
    orders: VecDeque<AreaOrder>,
    call: Option<PendingCall>,
    /// When the order at the front is next sent.
    due: Duration,
}

#[derive(Default)]
pub(crate) struct Operator {
    queues: BTreeMap<AreaId, OrderQueue>,
    calls: u64,
    commands: u64,
}

impl Operator {
    pub fn enqueue(&mut self, area: &AreaId, order: AreaOrder) {
        self.queues.entry(area.clone()).or_default().orders.push_back(order);
    }

    /// Returns a new idempotency key for a command.
    pub fn new_key(&mut self) -> String {
        self.commands += 1;
        self.commands.to_string()
    }

    /// The areas for which the operator has ever had an order.
    pub fn areas(&self) -> Vec<AreaId> {
        self.queues.keys().cloned().collect()
    }

    pub fn is_done(&self) -> bool {
        self.queues.values().all(|queue| queue.orders.is_empty())
    }

    pub fn is_due(&self, time: Duration, area: &AreaId) -> bool {
        self.queues.get(area).is_some_and(|queue| !queue.orders.is_empty() && time >= queue.due)
    }

    /// Starts a call to `node` with the area's first order. The caller delivers the call.
    pub fn call<G: Game>(
        &mut self,
        time: Duration,
        (area, node): (&AreaId, usize),
        judges: &mut Judges<G>,
    ) -> (CallId, AreaOrder) {
        let queue = self.queues.get_mut(area).expect("an area with a due order has a queue");
        self.calls += 1;
        let call = CallId(FIRST_CALL + self.calls);
        let order = queue.orders[0].clone();
        let judges = judges.of(area);
        queue.call = Some(PendingCall { id: call, node });
        queue.due = time + CALL_TIMEOUT;
        judges.orders.note_request(&order);
        if let AreaOrder::Delay(delay) = order {
            judges.delay.note_request(delay);
        }
        (call, order)
    }

    /// Fails the pending calls to a node that has died.
    pub fn note_crash(&mut self, time: Duration, node: usize) {
        for queue in self.queues.values_mut() {
            if queue.call.take_if(|pending| pending.node == node).is_some() {
                queue.due = time + RETRY;
            }
        }
    }

    /// Handles the answer to a call. If `repeats` is true, an acknowledged command is sent again,
    /// as if the acknowledgement had been lost.
    pub fn take_answer<G: Game>(
        &mut self,
        time: Duration,
        (call, outcome): (CallId, OrderOutcome),
        repeats: bool,
        judges: &mut Judges<G>,
    ) {
        let mut queues = self.queues.iter_mut();
        let Some((area, queue)) =
            queues.find(|(_, queue)| queue.call.is_some_and(|pending| pending.id == call))
        else {
            return;
        };
        queue.call = None;
        queue.due = time + RETRY;
        let judges = judges.of(area);
        let OrderOutcome::Done(tick) = outcome else { return };
        judges.orders.note_answer(&queue.orders[0], tick);
        if let AreaOrder::Delay(delay) = queue.orders[0] {
            judges.delay.note_acknowledged(time, delay);
        }
        if !(repeats && tick.is_some()) {
            queue.orders.pop_front();
            queue.due = time;
        }
    }
}
