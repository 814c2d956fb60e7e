//! The judge of operators' orders in one area: what has been acknowledged holds.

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
    /// The tick that its first answer named.
    tick: Option<u64>,
    /// Whether the disk that held it has been lost since.
    is_excused: bool,
}

pub(crate) struct OrderJudge {
    commands: Vec<Command>,
    /// The end of the furthest run, and of the furthest that may be released during a pause.
    ran: u64,
    paused_at: Option<u64>,
    /// The ticks that may have begun when a pause does.
    begun: u64,
    acknowledged: u64,
    broken_pauses: u64,
}

impl OrderJudge {
    pub fn new(rules: Rules) -> Self {
        let begun = rules.ticks_in(rules.prediction + Duration::from_millis(100));
        Self {
            commands: Vec::new(),
            ran: rules.first_tick,
            paused_at: None,
            begun,
            acknowledged: 0,
            broken_pauses: 0,
        }
    }

    pub fn note_request(&mut self, order: &AreaOrder) {
        match order {
            AreaOrder::StartIn(_) => self.paused_at = None,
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
            AreaOrder::Pause => self.paused_at = Some(self.ran + self.begun),
            AreaOrder::Command(_, key) => {
                let command = self.commands.iter_mut().find(|known| known.key == *key);
                let command = command.expect("it has been requested");
                let was_excused = std::mem::take(&mut command.is_excused);
                command.tick = command.tick.filter(|_| !was_excused).or(tick);
            }
            _ => {}
        }
    }

    /// The disk has been replaced by an empty or an older one.
    pub fn note_lost_disk(&mut self) {
        self.paused_at = None;
        self.excuse_commands();
    }

    /// The game that the commands so far were for is gone.
    pub fn excuse_commands(&mut self) {
        self.commands.iter_mut().for_each(|command| command.is_excused = true);
    }

    pub fn note_ran(&mut self, end: u64) {
        self.ran = self.ran.max(end);
    }

    pub fn note_release(&mut self, end: u64) {
        self.broken_pauses += u64::from(self.paused_at.take_if(|last| end > *last).is_some());
    }

    /// Each acknowledged command must be in the history once: at the tick that was named, unless
    /// ticks were revoked before that one had stayed. If a host and its standby were both lost, the
    /// commands for the revoked ticks may have gone with them.
    pub fn conclude<G: Game>(&self, oracle: &Oracle<G>, report: &mut Report) {
        let (applied, revoked) = (&oracle.operator_commands, &oracle.revocations);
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
                let ticks = lost.start..lost.end + self.begun;
                oracle.lost_at > 0 && command.tick.is_some_and(|tick| ticks.contains(&tick))
            };
            let has_moved = may_have_moved && claim(command, None);
            report.orders_lost += u64::from(!has_moved && !revoked.iter().any(was_with_both));
        }
        excused.into_iter().for_each(|command| _ = claim(command, None));
        report.orders_lost += self.broken_pauses;
        report.orders_doubled += unclaimed.len() as u64;
        report.orders_acknowledged += self.acknowledged;
    }
}
