//! New links and operators' orders, from their arrival at a host to their answer.

use std::time::Duration;

use hushnet_proto::CloseCode;
use hushnet_sim::AreaId;

use super::{CallId, Host, Outcome, Output, Steer, failures::Refusal, host::Stage};
use crate::{
    Closure, InvalidSetting, Moment, Part,
    admission::{Admitted, HELLO_TIMEOUT, Visit},
    cluster::{StewardMail, Tenure},
    host::{AuthorityMail, Mail, SequencerMail},
    limits,
    relay::FanoutMail,
};

/// How long a durable command's answer waits for its tick to be released. If the command makes the
/// game fail, its operator is then told so.
const TICK_PATIENCE: Duration = Duration::from_secs(1);

/// A visit, or else an order, that waits for its area to run.
pub(super) struct Waiter {
    call: CallId,
    order: Option<Steer>,
    deadline: Moment,
}

/// An order that its area has been given.
pub(super) struct OpenOrder {
    call: CallId,
    deadline: Moment,
    /// The tick of a command.
    tick: Option<u64>,
    is_durable: bool,
}

fn check(order: &Steer) -> Result<(), InvalidSetting> {
    let up_to = |most| Duration::ZERO..=most;
    match order {
        Steer::StartIn(wait) => {
            InvalidSetting::check("the wait before the start", *wait, up_to(limits::LONGEST_WAIT))
        }
        Steer::Delay(delay) => {
            InvalidSetting::check("the broadcast delay", *delay, up_to(limits::LONGEST_DELAY))
        }
        Steer::Command(_, key) => InvalidSetting::check(
            "the key's length in bytes",
            key.len(),
            0..=limits::COMMAND_KEY_BYTES,
        ),
        Steer::Wake | Steer::Pause => Ok(()),
    }
}

impl Host {
    /// Takes a link whose hello and ticket are in order. It is admitted or refused within 5 s.
    pub fn visit(&mut self, now: Moment, call: CallId, visit: &Visit) {
        let refusal = visit.check_game(self.settings.steward.game).err();
        // In a cluster the steward knows the host.
        let elsewhere = self
            .settings
            .directory
            .as_deref()
            .filter(|_| self.is_alone() && !self.hosts(&visit.area));
        match (refusal, &visit.purpose, elsewhere) {
            (Some(closure), ..) => self.out.push_back(Output::Refuse(call, closure)),
            (_, Admitted::Standby(offer), _) => {
                self.out.push_back(Output::AdmitStandby(call, offer.clone()));
            }
            (_, _, Some(directory)) => {
                self.out.push_back(Output::Refuse(call, Closure::moved(directory)))
            }
            (
                _,
                Admitted::Watch(_) | Admitted::Relay(_) | Admitted::Play(_) | Admitted::Post,
                _,
            ) => {
                let waiter = Waiter { call, order: None, deadline: now + HELLO_TIMEOUT };
                self.wait_for(now, &visit.area, waiter);
                self.obey_steward(now);
            }
            _ => {
                let closure = Closure::refused("an area's host does not serve this");
                self.out.push_back(Output::Refuse(call, closure));
            }
        }
    }

    /// Takes an operator's order. It is answered once it is durable, or else after 5 s.
    pub fn steer(&mut self, now: Moment, call: CallId, area: &AreaId, order: Steer) {
        if !self.hosts(area) {
            self.out.push_back(Output::Answer(call, Outcome::NotHosted));
        } else if let Err(InvalidSetting(cause)) = check(&order) {
            self.out.push_back(Output::Answer(call, Outcome::Invalid(cause)));
        } else {
            self.wait_for(
                now,
                area,
                Waiter { call, order: Some(order), deadline: now + HELLO_TIMEOUT },
            );
            self.obey_steward(now);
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

    pub(super) fn refuse(&mut self, Waiter { call, order, .. }: Waiter, refusal: &Refusal) {
        self.out.push_back(match order {
            Some(_) if refusal.closure.code == CloseCode::NoSuchArea => {
                Output::Answer(call, Outcome::Invalid(refusal.detail.clone()))
            }
            Some(_) => Output::Answer(call, Outcome::Failed(refusal.detail.clone())),
            None => Output::Refuse(call, refusal.closure.clone()),
        });
    }

    pub(super) fn serve_waiters(&mut self, now: Moment, area: &AreaId) {
        let Some(slot) = self.slots.get_mut(area).filter(|slot| slot.stage == Stage::Running)
        else {
            return;
        };
        let tenure = slot.tenure.clone().expect("an area that runs has been entered");
        slot.visitors += slot.waiters.iter().filter(|waiter| waiter.order.is_none()).count();
        for Waiter { call, order, deadline } in std::mem::take(&mut slot.waiters) {
            match order {
                None => self.out.push_back(Output::Admit(call, tenure.clone())),
                Some(order) => self.carry_out(now, tenure.clone(), (call, deadline), order),
            }
        }
    }

    fn carry_out(
        &mut self,
        now: Moment,
        tenure: Tenure,
        (call, deadline): (CallId, Moment),
        order: Steer,
    ) {
        let since_1970 = self.settings.steward.origin + now;
        let configured_delay_ms = self.settings.steward.broadcast_delay.as_millis() as u32;
        let Some(slot) = self.slot(&tenure) else { return };
        let (controls, is_command) = (&mut slot.controls, matches!(order, Steer::Command(..)));
        let mail = match order {
            Steer::Wake => return self.out.push_back(Output::Answer(call, Outcome::Done(None))),
            Steer::Pause => {
                controls.paused = true;
                vec![Mail::Sequencer(SequencerMail::Halt(None))]
            }
            Steer::StartIn(wait) => {
                // A plain resume must not wait on a host whose clock is a little behind.
                let at = if wait.is_zero() { Duration::ZERO } else { since_1970 + wait };
                (controls.paused, controls.resumes_at_ms) = (false, Some(at.as_millis() as u64));
                vec![Mail::Sequencer(SequencerMail::Halt(Some(wait)))]
            }
            Steer::Delay(delay) => {
                controls.broadcast_delay_ms = Some(delay.as_millis() as u32);
                controls.configured_delay_ms = configured_delay_ms;
                vec![
                    Mail::Relay(FanoutMail::Delay(delay)),
                    Mail::Authority(AuthorityMail::Delay(delay)),
                ]
            }
            Steer::Command(value, key) => {
                vec![Mail::Authority(AuthorityMail::Command(call, value, key))]
            }
        };
        slot.orders.push(OpenOrder { call, deadline, tick: None, is_durable: false });
        self.out.extend(mail.into_iter().map(|mail| Output::Post(tenure.clone(), mail)));
        // A command is stored once the area has given it its tick.
        if !is_command {
            self.store_controls(now, tenure, Some(call));
        }
    }

    pub(super) fn store_controls(&mut self, now: Moment, tenure: Tenure, call: Option<CallId>) {
        if let Some(controls) = self.slot(&tenure).map(|slot| slot.controls.clone()) {
            self.steward.handle(now, StewardMail::Controls(tenure, controls.into(), call));
        }
    }

    fn order(&mut self, tenure: &Tenure, call: CallId) -> Option<&mut OpenOrder> {
        self.slot(tenure)?.orders.iter_mut().find(|order| order.call == call)
    }

    pub(super) fn note_scheduled(&mut self, tenure: &Tenure, call: CallId, tick: u64) {
        if let Some(order) = self.order(tenure, call) {
            order.tick = Some(tick);
        }
    }

    pub(super) fn note_durable(&mut self, now: Moment, tenure: &Tenure, call: CallId) {
        if let Some(order) = self.order(tenure, call) {
            (order.is_durable, order.deadline) = (true, order.deadline.min(now + TICK_PATIENCE));
            self.answer_orders(now, &tenure.area);
        }
    }

    pub(super) fn reject(&mut self, tenure: &Tenure, call: CallId, outcome: Outcome) {
        let Some(slot) = self.slot(tenure) else { return };
        if slot.orders.extract_if(.., |order| order.call == call).next().is_some() {
            self.out.push_back(Output::Answer(call, outcome));
        }
    }

    /// Answers the orders that are done, and those that have run out of time.
    pub(super) fn answer_orders(&mut self, now: Moment, area: &AreaId) {
        let Some(slot) = self.slots.get_mut(area) else { return };
        let has_run = |tick: u64| tick < slot.released || slot.controls.paused;
        let is_due = |order: &mut OpenOrder| {
            now >= order.deadline || (order.is_durable && order.tick.is_none_or(has_run))
        };
        for OpenOrder { call, tick, is_durable, .. } in slot.orders.extract_if(.., is_due) {
            let late = || Outcome::Failed(in_doubt("storage has not answered in time"));
            let outcome = if is_durable { Outcome::Done(tick) } else { late() };
            self.out.push_back(Output::Answer(call, outcome));
        }
    }

    /// Answers an order whose area has ended.
    pub(super) fn abandon(&mut self, order: OpenOrder, refusal: &Refusal) {
        let outcome = match refusal.closure.code {
            CloseCode::AreaFailed => Outcome::Failed(refusal.detail.clone()),
            _ if order.is_durable => Outcome::Done(order.tick),
            _ => Outcome::Failed(in_doubt(&refusal.detail)),
        };
        self.out.push_back(Output::Answer(order.call, outcome));
    }

    pub(super) fn expire_calls(&mut self, now: Moment) {
        let has_calls = self.slots.iter().filter(|(_, s)| s.waiters.len() + s.orders.len() > 0);
        for area in has_calls.map(|(area, _)| area.clone()).collect::<Vec<_>>() {
            self.answer_orders(now, &area);
            let waiters = &mut self.slots.get_mut(&area).expect("it was just found").waiters;
            for waiter in waiters.extract_if(.., |w| now >= w.deadline).collect::<Vec<_>>() {
                self.refuse(waiter, &Closure::hostless(&area).into());
            }
        }
    }
}

fn in_doubt(cause: &str) -> String {
    format!("{cause}, so the order may or may not hold: give it again, a command with the same key")
}
