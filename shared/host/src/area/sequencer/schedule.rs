//! How many ticks a run has, and when it is submitted.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_protocol::micros;

use super::{MAX_RUNS_IN_FLIGHT, Sequencer};
use crate::area::Pace;

/// How often seals are released, unless the flush interval is shorter. Each release costs a write
/// to the journal, and two packets for every player.
const SEAL_INTERVAL: Duration = Duration::from_millis(100);
/// The same for an area that nobody plays in, watches or gives orders to.
const UNATTENDED_INTERVAL: Duration = Duration::from_secs(1);
/// Runs are submitted at only this many moments of each seal interval, which are the same for all
/// areas of a host. So the areas share their wake-ups. Areas that are sealed less often use only
/// the first of these moments.
const MOMENTS_PER_INTERVAL: u32 = 4;

impl Sequencer {
    fn full_interval(&self) -> Duration {
        SEAL_INTERVAL.min(self.rules.flush)
    }

    /// How much longer than usual a tick waits for its seal, because no watcher waits for it.
    pub(super) fn extra_interval(&self) -> Duration {
        match self.pace {
            _ if self.has_watchers || self.has_envelopes => Duration::ZERO,
            Pace::Full => Duration::ZERO,
            Pace::Half => self.full_interval(),
            Pace::Unattended => {
                UNATTENDED_INTERVAL.min(self.rules.prediction / 2) - self.full_interval()
            }
        }
    }

    fn run_ticks(&self) -> u64 {
        let ticks = self.rules.ticks_in(self.full_interval() + self.extra_interval());
        if self.final_tick.is_some() { 1 } else { ticks.max(1) }
    }

    /// The end of the longest run that stops before `limit`: a whole number of seal intervals ahead,
    /// or the next checkpoint if that is sooner. `None` means that no run is complete.
    pub(super) fn run_end(&self, limit: u64) -> Option<u64> {
        let checkpoint = self.rules.checkpoint_after(self.next_run_start);
        let ticks = limit.saturating_sub(self.next_run_start) / self.run_ticks() * self.run_ticks();
        let end = if limit >= checkpoint { checkpoint } else { self.next_run_start + ticks };
        (end > self.next_run_start).then_some(end)
    }

    /// When the next run is submitted, unless it waits for a release or the area is finishing.
    pub(super) fn submit_at(&self) -> Option<Moment> {
        if self.runs_in_flight >= MAX_RUNS_IN_FLIGHT || self.final_tick.is_some() {
            return None;
        }
        let end = self.run_end(self.next_run_start + self.run_ticks())?;
        let expiry = self.rules.time_of(end - 1) + micros(self.rules.acceptance);
        let due = self.source.clock.moment_of(expiry);
        let moments = if self.extra_interval().is_zero() { MOMENTS_PER_INTERVAL } else { 1 };
        Some(round_up(due, self.full_interval() / moments))
    }
}

/// The first multiple of `step` that is not before `at`.
pub(super) fn round_up(at: Moment, step: Duration) -> Moment {
    Duration::from_nanos_u128(at.as_nanos().next_multiple_of(step.as_nanos()))
}
