//! When an area's clock stops, and when it is set back.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_sim::BounceReason;

use super::{RUNS_IN_FLIGHT, Sequencer};
use crate::{
    area::messages::{AreaEvent, AreaOutput, PlayerLinksInput},
    clock::HostClock,
    relay::FanoutInput,
};

/// How far a pause sets the clock back.
const PAUSE: Duration = Duration::from_secs(365 * 86_400);

/// The rounds of tidying, of 100 ms each, after which a run is overdue. Rounds are counted and not
/// time, so that a process which was frozen does not blame its game.
const OVERDUE_ROUNDS: u32 = 100;

impl Sequencer {
    /// Why no tick runs now, if so.
    pub(in crate::area) fn halted(&self, now: Moment) -> Option<BounceReason> {
        match self.source.halt {
            (_, true) => Some(BounceReason::Paused),
            (until, _) if self.source.clock.read(now) < until => Some(BounceReason::Starting),
            _ => None,
        }
    }

    /// Sets the clock back by the wait, so that it takes up again where it stands.
    pub(super) fn halt(&mut self, now: Moment, wait: Option<Duration>) {
        if self.halted(now).is_none() && self.source.clock.read(now) > self.rules.time_of(self.cut)
        {
            self.least_present = self.window(now).present;
        }
        let source = &mut self.source;
        let until =
            source.clock.read(now).max(source.halt.0).max(self.rules.time_of(self.counts.sealed));
        source.clock = HostClock::reading(until, now + wait.unwrap_or(PAUSE));
        source.halt = (until, wait.is_none());
        self.announce_clock();
        self.tell_changes(now);
    }

    /// Goes on where it stopped, once the process, its storage or its game has held it up for longer
    /// than players can predict. Otherwise it would run all the missed ticks at once, with nobody
    /// at the controls.
    pub(super) fn make_up_for_a_stall(&mut self, now: Moment) {
        let can_go_on = self.runs_in_flight < RUNS_IN_FLIGHT && self.last_cut.is_none();
        if can_go_on && self.unexpired(now) > self.cut + self.rules.ticks_in(self.rules.prediction)
        {
            let time = self.rules.time_of(self.cut);
            let lost_ms = (self.source.clock.read(now) - time) / 1000;
            tracing::warn!(area = %self.area, lost_ms, "the area was held up, and goes on where it stopped");
            self.source.clock = HostClock::reading(time, now);
            self.source.halt.0 = self.source.halt.0.min(time);
            self.announce_clock();
        }
    }

    fn announce_clock(&mut self) {
        self.source.epoch = self.source.epoch.wrapping_add(1);
        self.out.push_back(AreaOutput::Gate(PlayerLinksInput::Source(self.source.clone())));
        self.out.push_back(AreaOutput::Relay(FanoutInput::Source(self.source.clone())));
    }

    /// Tells the host of a run that takes too long. Only the host knows whether the game has it, or storage.
    pub(super) fn watch_the_game(&mut self) {
        self.rounds_waited += u32::from(self.runs_in_flight > 0);
        if self.rounds_waited >= OVERDUE_ROUNDS {
            self.rounds_waited = 0;
            self.out.push_back(AreaOutput::Host(AreaEvent::Overdue(self.counts.sealed)));
        }
    }
}
