//! New links and operators' orders, from their arrival at a host to their answer.

use std::time::Duration;

use hushnet_base::{
    AreaId, CloseReason, HELLO_TIMEOUT, InvalidSetting, Moment, StateMachine, limits,
};
use hushnet_proto::CloseCode;
use hushnet_protocol::admission::{LinkPurpose, LinkRequest};

use super::{
    Host, HostOutput,
    failures::AreaRefusal,
    host::{PendingOrder, Stage, Waiter},
};
use crate::{
    area::{AreaOutput, AuthorityInput, SequencerInput},
    cluster::{Assignment, CoordinatorInput},
    orders::{AreaOrder, CallId, Creation, OrderOutcome},
    relay::FanoutInput,
};

/// How long the answer to a durable command waits for the command's tick to be released. The wait
/// lets the operator learn if the command makes the game fail.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

fn check(order: &AreaOrder) -> Result<(), InvalidSetting> {
    let up_to = |most| Duration::ZERO..=most;
    match order {
        AreaOrder::StartIn(wait) => {
            InvalidSetting::check("the wait before the start", *wait, up_to(limits::LONGEST_WAIT))
        }
        AreaOrder::Delay(delay) => {
            InvalidSetting::check("the broadcast delay", *delay, up_to(limits::LONGEST_DELAY))
        }
        AreaOrder::Command(_, key) => InvalidSetting::check(
            "the key's length in bytes",
            key.len(),
            0..=limits::COMMAND_KEY_BYTES,
        ),
        _ => Ok(()),
    }
}

impl Host {
    /// Handles a new link whose hello and ticket are valid. The link is admitted or refused within
    /// about 5 s.
    pub fn handle_link(&mut self, now: Moment, call: CallId, request: &LinkRequest) {
        let refusal = request.check_game(self.settings.coordinator.game).err();
        // A host in a cluster needs no directory, because its coordinator knows each shard's host.
        let redirect = self
            .settings
            .directory
            .as_deref()
            .filter(|_| self.is_standalone() && !self.hosts(&request.area));
        match (refusal, &request.purpose, redirect) {
            (Some(close_reason), ..) => self.out.push_back(HostOutput::Refuse(call, close_reason)),
            (_, LinkPurpose::Standby(offer), _) => {
                self.out.push_back(HostOutput::AdmitStandby(call, offer.clone()));
            }
            (_, _, Some(directory)) => {
                self.out.push_back(HostOutput::Refuse(call, CloseReason::moved(directory)))
            }
            (_, purpose, _)
                if purpose.is_for_fanout()
                    || matches!(purpose, LinkPurpose::Play(_) | LinkPurpose::Deliver) =>
            {
                let waiter = Waiter { call, order: None, deadline: now + HELLO_TIMEOUT };
                self.wait_for(now, &request.area, waiter);
                self.drain_coordinator(now);
            }
            _ => {
                let close_reason =
                    CloseReason::refused("an area's host does not serve this kind of link");
                self.out.push_back(HostOutput::Refuse(call, close_reason));
            }
        }
    }

    /// Handles an operator's order. The order is answered once it is durable, or fails after about
    /// 5 s.
    pub fn handle_order(&mut self, now: Moment, call: CallId, area: &AreaId, order: AreaOrder) {
        if !self.hosts(area) {
            self.out.push_back(HostOutput::Answer(call, OrderOutcome::NotHosted));
        } else if let Err(InvalidSetting(cause)) = check(&order) {
            self.out.push_back(HostOutput::Answer(call, OrderOutcome::Invalid(cause)));
        } else {
            self.wait_for(
                now,
                area,
                Waiter { call, order: Some(order), deadline: now + HELLO_TIMEOUT },
            );
            self.drain_coordinator(now);
        }
    }

    pub(super) fn wait_for(&mut self, now: Moment, area: &AreaId, waiter: Waiter) {
        match self.want(now, area) {
            Ok(slot) => {
                slot.waiters.push(waiter);
                self.serve_waiters(now, area);
            }
            Err(refusal) => self.refuse(waiter, &refusal),
        }
    }

    pub(super) fn refuse(&mut self, Waiter { call, order, .. }: Waiter, refusal: &AreaRefusal) {
        self.out.push_back(match order {
            Some(_) if refusal.close_reason.code == CloseCode::NoSuchArea => {
                HostOutput::Answer(call, OrderOutcome::Invalid(refusal.detail.to_string()))
            }
            Some(_) => HostOutput::Answer(call, OrderOutcome::Failed(refusal.detail.to_string())),
            None => HostOutput::Refuse(call, refusal.close_reason.clone()),
        });
    }

    pub(super) fn serve_waiters(&mut self, now: Moment, area: &AreaId) {
        let Some(slot) = self.slots.get_mut(area).filter(|slot| slot.stage == Stage::Running)
        else {
            return;
        };
        let assignment = slot.assignment.clone().expect("a running area has an assignment");
        self.out.extend(slot.poll_pace(self.pace));
        slot.links += slot.waiters.iter().filter(|waiter| waiter.order.is_none()).count();
        for Waiter { call, order, deadline } in std::mem::take(&mut slot.waiters) {
            match order {
                None => self.out.push_back(HostOutput::Admit(call, assignment.clone())),
                Some(order) => self.carry_out(now, assignment.clone(), (call, deadline), order),
            }
        }
    }

    fn carry_out(
        &mut self,
        now: Moment,
        assignment: Assignment,
        (call, deadline): (CallId, Moment),
        order: AreaOrder,
    ) {
        let unix_time = self.settings.coordinator.origin + now;
        let configured_delay_ms = self.settings.coordinator.broadcast_delay.as_millis() as u32;
        let Some(slot) = self.slot(&assignment) else { return };
        let controls = &mut slot.controls;
        let is_for_authority = matches!(order, AreaOrder::Command(..) | AreaOrder::Query(_));
        let outputs = match order {
            AreaOrder::Wake | AreaOrder::WakeExisting => {
                return self.out.push_back(HostOutput::Answer(call, OrderOutcome::Done(None)));
            }
            AreaOrder::Create(creation) => {
                let (is_same, how) = match creation {
                    Creation::Setup(it) => (it.hash() == slot.setup_hash, ", with another setup"),
                    Creation::Import(_) => (slot.created_by == Some(call), ""),
                };
                let exists = format!("the area {} exists already{how}", assignment.area);
                let outcome =
                    if is_same { OrderOutcome::Done(None) } else { OrderOutcome::Invalid(exists) };
                return self.out.push_back(HostOutput::Answer(call, outcome));
            }
            AreaOrder::Query(query) => {
                vec![AreaOutput::Authority(AuthorityInput::Query(call, query))]
            }
            AreaOrder::Pause => {
                controls.paused = true;
                vec![AreaOutput::Sequencer(SequencerInput::Halt(None))]
            }
            AreaOrder::StartIn(wait) => {
                // A start with no wait is stored as time zero. The current time would make a later
                // host wait if its clock were slightly behind.
                let at = if wait.is_zero() { Duration::ZERO } else { unix_time + wait };
                controls.paused = false;
                controls.resumes_at_ms = Some(at.as_millis() as u64);
                vec![AreaOutput::Sequencer(SequencerInput::Halt(Some(wait)))]
            }
            AreaOrder::Delay(delay) => {
                controls.broadcast_delay_ms = Some(delay.as_millis() as u32);
                controls.configured_delay_ms = configured_delay_ms;
                vec![
                    AreaOutput::Relay(FanoutInput::Delay(delay)),
                    AreaOutput::Authority(AuthorityInput::Delay(delay)),
                ]
            }
            AreaOrder::Command(value, key) => {
                vec![AreaOutput::Authority(AuthorityInput::Command(call, value, key))]
            }
        };
        slot.orders.push(PendingOrder {
            call,
            deadline,
            tick: None,
            is_durable: false,
            answer: None,
        });
        self.out.extend(
            outputs.into_iter().map(|output| HostOutput::ToArea(assignment.clone(), output)),
        );
        // A command is stored once the area has given it its tick.
        if !is_for_authority {
            self.store_controls(now, assignment, Some(call));
        }
    }

    pub(super) fn store_controls(
        &mut self,
        now: Moment,
        assignment: Assignment,
        call: Option<CallId>,
    ) {
        if let Some(controls) = self.slot(&assignment).map(|slot| slot.controls.clone()) {
            self.coordinator
                .handle(now, CoordinatorInput::Controls(assignment, controls.into(), call));
        }
    }

    fn order(&mut self, assignment: &Assignment, call: CallId) -> Option<&mut PendingOrder> {
        self.slot(assignment)?.orders.iter_mut().find(|order| order.call == call)
    }

    pub(super) fn on_scheduled(&mut self, assignment: &Assignment, call: CallId, tick: u64) {
        if let Some(order) = self.order(assignment, call) {
            order.tick = Some(tick);
        }
    }

    pub(super) fn on_durable(&mut self, now: Moment, assignment: &Assignment, call: CallId) {
        if let Some(order) = self.order(assignment, call) {
            order.is_durable = true;
            order.deadline = order.deadline.min(now + RELEASE_TIMEOUT);
            self.answer_orders(now, &assignment.area);
        }
    }

    pub(super) fn reject(&mut self, assignment: &Assignment, call: CallId, outcome: OrderOutcome) {
        let Some(slot) = self.slot(assignment) else { return };
        if slot.orders.extract_if(.., |order| order.call == call).next().is_some() {
            self.out.push_back(HostOutput::Answer(call, outcome));
        }
    }

    /// Answers the orders that are done, and those that have run out of time.
    pub(super) fn answer_orders(&mut self, now: Moment, area: &AreaId) {
        let Some(slot) = self.slots.get_mut(area) else { return };
        let has_run = |tick: u64| tick < slot.released || slot.controls.paused;
        let is_due = |order: &mut PendingOrder| {
            now >= order.deadline
                || (order.is_durable && order.tick.is_none_or(has_run))
                || order.answer.as_ref().is_some_and(|(tick, _)| *tick <= slot.released)
        };
        for PendingOrder { call, tick, is_durable, answer, .. } in
            slot.orders.extract_if(.., is_due)
        {
            let outcome = match answer {
                Some((tick, answer)) if tick <= slot.released => OrderOutcome::Answered(answer),
                _ if is_durable => OrderOutcome::Done(tick),
                _ => OrderOutcome::Failed(in_doubt("storage has not answered in time")),
            };
            self.out.push_back(HostOutput::Answer(call, outcome));
        }
    }

    /// Answers a pending order whose area has stopped.
    pub(super) fn abandon(&mut self, order: PendingOrder, refusal: &AreaRefusal) {
        let outcome = match refusal.close_reason.code {
            CloseCode::AreaFailed => OrderOutcome::Failed(refusal.detail.to_string()),
            _ if order.is_durable => OrderOutcome::Done(order.tick),
            _ => OrderOutcome::Failed(in_doubt(&refusal.detail)),
        };
        self.out.push_back(HostOutput::Answer(order.call, outcome));
    }

    pub(super) fn expire_calls(&mut self, now: Moment) {
        let has_calls = self.slots.iter().filter(|(_, s)| s.waiters.len() + s.orders.len() > 0);
        for area in has_calls.map(|(area, _)| area.clone()).collect::<Vec<_>>() {
            self.answer_orders(now, &area);
            let waiters =
                &mut self.slots.get_mut(&area).expect("the area was listed from the slots").waiters;
            for waiter in waiters.extract_if(.., |w| now >= w.deadline).collect::<Vec<_>>() {
                self.refuse(waiter, &CloseReason::hostless(&area).into());
            }
        }
    }
}

fn in_doubt(cause: &str) -> String {
    format!(
        "{cause}, so the order may or may not have taken effect: repeat it, and for a command use the same key"
    )
}
