//! Pauses and countdowns, and recovery from a stall. All of them work by setting the clock back.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_sim::BounceReason;

use super::{MAX_RUNS_IN_FLIGHT, Sequencer};
use crate::{
    area::messages::{AreaEvent, AreaOutput, PlayerLinksInput},
    clock::HostClock,
    relay::FanoutInput,
};

/// How far the clock is set back for a pause that has no planned end.
const INDEFINITE_PAUSE: Duration = Duration::from_secs(365 * 86_400);

/// The number of sweeps, 100 ms apart, after which a run is overdue. Counting sweeps instead of
/// time keeps a process that was frozen from blaming its game.
const OVERDUE_SWEEPS: u32 = 100;

impl Sequencer {
    /// Why the area is halted, or `None` if it is running.
    pub(in crate::area) fn halted(&self, now: Moment) -> Option<BounceReason> {
        if self.source.is_paused {
            Some(BounceReason::Paused)
        } else if self.source.clock.read(now) < self.source.resumes_at {
            Some(BounceReason::Starting)
        } else {
            None
        }
    }

    /// Halts the area for `wait`, or indefinitely. The clock is set back by the wait, so that it
    /// reaches its current reading again when the wait ends.
    pub(super) fn halt(&mut self, now: Moment, wait: Option<Duration>) {
        if self.halted(now).is_none()
            && self.source.clock.read(now) > self.rules.time_of(self.next_run_start)
        {
            self.min_present = self.window(now).present;
        }
        let source = &mut self.source;
        let until = source
            .clock
            .read(now)
            .max(source.resumes_at)
            .max(self.rules.time_of(self.counts.sealed));
        source.clock = HostClock::reading(until, now + wait.unwrap_or(INDEFINITE_PAUSE));
        source.resumes_at = until;
        source.is_paused = wait.is_none();
        self.announce_clock();
        self.report_changes(now);
    }

    /// Sets the clock back to where the area stopped, if the process, storage or the game has
    /// stalled for longer than players can predict. Otherwise all the missed ticks would run at
    /// once, with no input from the players.
    pub(super) fn recover_from_stall(&mut self, now: Moment) {
        let can_submit = self.runs_in_flight < MAX_RUNS_IN_FLIGHT && self.final_tick.is_none();
        if can_submit
            && self.first_unexpired(now)
                > self.next_run_start + self.rules.ticks_in(self.rules.prediction)
        {
            let time = self.rules.time_of(self.next_run_start);
            let lost_ms = (self.source.clock.read(now) - time) / 1000;
            tracing::warn!(area = %self.area, lost_ms, "the area stalled, and continues from where it stopped");
            self.source.clock = HostClock::reading(time, now);
            self.source.resumes_at = self.source.resumes_at.min(time);
            self.announce_clock();
        }
    }

    fn announce_clock(&mut self) {
        self.source.epoch = self.source.epoch.wrapping_add(1);
        self.out.push_back(AreaOutput::PlayerLinks(PlayerLinksInput::Source(self.source.clone())));
        self.out.push_back(AreaOutput::Relay(FanoutInput::Source(self.source.clone())));
    }

    /// Reports a run that has been in flight for too long. Only the host can tell whether the game
    /// or storage is holding it up.
    pub(super) fn check_overdue(&mut self) {
        self.sweeps_waited += u32::from(self.runs_in_flight > 0);
        if self.sweeps_waited >= OVERDUE_SWEEPS {
            self.sweeps_waited = 0;
            self.out.push_back(AreaOutput::Host(AreaEvent::Overdue(self.counts.sealed)));
        }
    }
}
