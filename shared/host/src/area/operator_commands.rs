//! Schedules operators' commands. Each command gets its tick at once, so that it can be stored and
//! acknowledged before that tick runs. In a paused area the tick may not run for a long time.

use std::ops::Range;

use bytes::Bytes;
use hushnet_base::limits;
use hushnet_proto::{self as proto, OperatorCommand, fact::Kind};

use crate::orders::OrderOutcome;

/// The latest commands, in the order of their ticks.
pub(super) struct OperatorCommands(pub Vec<OperatorCommand>);

impl OperatorCommands {
    /// Schedules a command and returns its tick. A retry with a known key returns the original
    /// tick. `next_tick` is the first tick that has not run.
    pub fn schedule(
        &mut self,
        next_tick: u64,
        key: String,
        value: Bytes,
    ) -> Result<u64, OrderOutcome> {
        if let Some(earlier) = self.0.iter().find(|known| !key.is_empty() && known.key == key) {
            let reused =
                || OrderOutcome::Invalid("that key has been used for another command".to_owned());
            return (earlier.value == value).then_some(earlier.tick).ok_or_else(reused);
        }
        let waiting = self.0.iter().filter(|command| command.tick >= next_tick).count();
        if waiting >= limits::PENDING_COMMANDS {
            return Err(OrderOutcome::Failed(format!(
                "{waiting} commands are already waiting for the area's next tick"
            )));
        }
        let tick = self.0.last().map_or(next_tick, |last| last.tick.max(next_tick));
        self.0.push(OperatorCommand { tick, value, key });
        self.0.drain(..self.0.len().saturating_sub(limits::OPERATOR_COMMANDS));
        Ok(tick)
    }

    /// The facts for the commands that are scheduled within `ticks`.
    pub fn facts(&self, ticks: Range<u64>) -> impl Iterator<Item = proto::Fact> {
        let due = self.0.iter().filter(move |command| ticks.contains(&command.tick));
        (0..).zip(due).map(|(number, OperatorCommand { tick, value, .. })| {
            let command = proto::Command { number, value: value.clone(), late_by: 0 };
            proto::Fact { tick: *tick, kind: Some(Kind::Command(command)), ..Default::default() }
        })
    }
}
