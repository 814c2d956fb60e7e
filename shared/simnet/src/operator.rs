//! An operator, who gives the orders for each area one at a time, and again until each is acknowledged.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use hushnet_base::AreaId;
use hushnet_host::{AreaOrder, CallId, OrderOutcome};
use hushnet_sim::Game;

use crate::judges::Judges;

/// The ids of its calls start here, above those of links.
const FIRST_CALL: u64 = 1 << 61;

/// How long it waits for an answer, and before it tries again after a failure.
const PATIENCE: Duration = Duration::from_secs(6);
const RETRY: Duration = Duration::from_millis(200);

#[derive(Default)]
struct OrderQueue {
    orders: VecDeque<AreaOrder>,
    /// The call that is under way, and the node that has it.
    call: Option<(CallId, usize)>,
    /// When the first order is next given.
    due: Duration,
}

#[derive(Default)]
pub(crate) struct Operator {
    lines: BTreeMap<AreaId, OrderQueue>,
    calls: u64,
    commands: u64,
}

impl Operator {
    pub fn plan(&mut self, area: &AreaId, order: AreaOrder) {
        self.lines.entry(area.clone()).or_default().orders.push_back(order);
    }

    pub fn new_key(&mut self) -> String {
        self.commands += 1;
        self.commands.to_string()
    }

    /// The areas that it has given orders for.
    pub fn areas(&self) -> Vec<AreaId> {
        self.lines.keys().cloned().collect()
    }

    pub fn is_done(&self) -> bool {
        self.lines.values().all(|line| line.orders.is_empty())
    }

    pub fn is_due(&self, time: Duration, area: &AreaId) -> bool {
        self.lines.get(area).is_some_and(|line| !line.orders.is_empty() && time >= line.due)
    }

    /// Makes the next call for an area, to a node.
    pub fn call<G: Game>(
        &mut self,
        time: Duration,
        (area, node): (&AreaId, usize),
        judges: &mut Judges<G>,
    ) -> (CallId, AreaOrder) {
        let line = self.lines.get_mut(area).expect("it is due");
        self.calls += 1;
        let (call, order, judges) =
            (CallId(FIRST_CALL + self.calls), line.orders[0].clone(), judges.of(area));
        (line.call, line.due) = (Some((call, node)), time + PATIENCE);
        judges.orders.note_request(&order);
        if let AreaOrder::Delay(delay) = order {
            judges.delay.note_request(delay);
        }
        (call, order)
    }

    /// A node has died, and its calls fail.
    pub fn note_crash(&mut self, time: Duration, node: usize) {
        for line in self.lines.values_mut() {
            if line.call.take_if(|(_, at)| *at == node).is_some() {
                line.due = time + RETRY;
            }
        }
    }

    /// With `repeats`, it acts as if an acknowledgement had not reached it.
    pub fn take_answer<G: Game>(
        &mut self,
        time: Duration,
        (call, outcome): (CallId, OrderOutcome),
        repeats: bool,
        judges: &mut Judges<G>,
    ) {
        let mut lines = self.lines.iter_mut();
        let Some((area, line)) =
            lines.find(|(_, line)| line.call.is_some_and(|(own, _)| own == call))
        else {
            return;
        };
        (line.call, line.due) = (None, time + RETRY);
        let (OrderOutcome::Done(tick), judges) = (outcome, judges.of(area)) else { return };
        judges.orders.note_answer(&line.orders[0], tick);
        if let AreaOrder::Delay(delay) = line.orders[0] {
            judges.delay.note_promise(time, delay);
        }
        if !(repeats && tick.is_some()) {
            line.orders.pop_front();
            line.due = time;
        }
    }
}
