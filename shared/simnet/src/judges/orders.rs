//! Checks that each acknowledged operator order in one area takes effect and lasts.

use std::{ops::Range, time::Duration};

use bytes::Bytes;
use hushnet_host::AreaOrder;
use hushnet_protocol::Rules;
use hushnet_sim::Game;

use super::Oracle;
use crate::Report;

struct Command {
    key: String,
    value: Bytes,
    /// The tick that the command's first acknowledgement named.
    tick: Option<u64>,
    /// Whether a fault has since destroyed the stored command, or the game that it was for.
    is_excused: bool,
}

pub(crate) struct OrderJudge {
    commands: Vec<Command>,
    /// The end of the furthest run that has been executed.
    ran: u64,
    /// During a pause, the furthest tick that may still be released.
    last_allowed_tick: Option<u64>,
    /// How many ticks may already have begun when a pause starts.
    pause_slack: u64,
    acknowledged: u64,
    broken_pauses: u64,
}

impl OrderJudge {
    pub fn new(rules: Rules) -> Self {
        let pause_slack = rules.ticks_in(rules.prediction + Duration::from_millis(100));
        Self {
            commands: Vec::new(),
            ran: rules.first_tick,
            last_allowed_tick: None,
            pause_slack,
            acknowledged: 0,
            broken_pauses: 0,
        }
    }

    pub fn note_request(&mut self, order: &AreaOrder) {
        match order {
            AreaOrder::StartIn(_) => self.last_allowed_tick = None,
            AreaOrder::Command(value, key)
                if self.commands.iter().all(|known| known.key != *key) =>
            {
                let (key, value) = (key.clone(), value.clone());
                self.commands.push(Command { key, value, tick: None, is_excused: false });
            }
            _ => {}
        }
    }

    pub fn note_answer(&mut self, order: &AreaOrder, tick: Option<u64>) {
        self.acknowledged += 1;
        match order {
            AreaOrder::Pause => self.last_allowed_tick = Some(self.ran + self.pause_slack),
            AreaOrder::Command(_, key) => {
                let command = self.commands.iter_mut().find(|known| known.key == *key);
                let command = command.expect("the command was requested before it was answered");
                let was_excused = std::mem::take(&mut command.is_excused);
                command.tick = command.tick.filter(|_| !was_excused).or(tick);
            }
            _ => {}
        }
    }

    /// Notes that the disk has been replaced by an empty or an older one.
    pub fn note_lost_disk(&mut self) {
        self.last_allowed_tick = None;
        self.excuse_commands();
    }

    /// Stops requiring the commands so far, because the game that they were for is gone.
    pub fn excuse_commands(&mut self) {
        for command in &mut self.commands {
            command.is_excused = true;
        }
    }

    pub fn note_ran(&mut self, end: u64) {
        self.ran = self.ran.max(end);
    }

    pub fn note_release(&mut self, end: u64) {
        self.broken_pauses +=
            u64::from(self.last_allowed_tick.take_if(|last| end > *last).is_some());
    }

    /// Checks that each acknowledged command is in the history exactly once, at the tick that its
    /// acknowledgement named.
    ///
    /// A command may move to another tick if a revocation began at or before its own. It may be
    /// missing if its tick was revoked because a host and its standby were both lost.
    pub fn conclude<G: Game>(&self, oracle: &Oracle<G>, report: &mut Report) {
        let applied = &oracle.operator_commands;
        let revoked = &oracle.revocations;
        let mut unclaimed = applied.to_vec();
        let mut claim = |command: &Command, tick: Option<u64>| {
            let fits = |(at, value): &(u64, Bytes)| {
                *value == command.value && tick.is_none_or(|tick| tick == *at)
            };
            unclaimed.iter().position(fits).map(|at| unclaimed.remove(at)).is_some()
        };
        let (owed, excused): (Vec<_>, Vec<_>) =
            self.commands.iter().partition(|command| command.tick.is_some() && !command.is_excused);
        let misplaced: Vec<_> =
            owed.into_iter().filter(|command| !claim(command, command.tick)).collect();
        for command in misplaced {
            let may_have_moved = revoked.iter().any(|lost| Some(lost.start) <= command.tick);
            let was_with_both = |lost: &Range<u64>| {
                let ticks = lost.start..lost.end + self.pause_slack;
                oracle.lost_at > 0 && command.tick.is_some_and(|tick| ticks.contains(&tick))
            };
            let has_moved = may_have_moved && claim(command, None);
            report.orders_lost += u64::from(!has_moved && !revoked.iter().any(was_with_both));
        }
        for command in excused {
            claim(command, None);
        }
        report.orders_lost += self.broken_pauses;
        report.orders_doubled += unclaimed.len() as u64;
        report.orders_acknowledged += self.acknowledged;
    }
}
