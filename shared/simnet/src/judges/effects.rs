//! Checks the effects that one game loop receives: each has a unique id and is confirmed or
//! cancelled once, and none is skipped unnecessarily.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hushnet_base::limits;
use hushnet_client::{Event, Frame};
use hushnet_protocol::Rules;
use hushnet_sim::{EffectId, EffectStatus, Game};

use super::Oracle;
use crate::Report;

/// How many of a client's first effect ids are remembered. A client that wrongly restarts its
/// numbering would reuse these.
const IDS: usize = 256;

/// An effect that has been pending for this long when the run ends counts as never settled.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(6);

/// How much of [`limits::RESUMABLE`] may be used up by the age of a client's anchor and by reaching
/// a server.
const MARGIN: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct EffectJudge {
    /// The predicted effects that are not settled yet, and when each appeared.
    open: BTreeMap<EffectId, Duration>,
    used: BTreeSet<EffectId>,
    /// The tick of the last confirmed effect, or `None` after a legitimate gap.
    confirmed_to: Option<u64>,
}

impl EffectJudge {
    pub fn note_frame<G: Game>(&mut self, time: Duration, frame: &Frame<G>, report: &mut Report) {
        for event in frame.effects() {
            let is_right = if event.status() == EffectStatus::Predicted {
                let is_new = !self.used.contains(&event.id());
                self.used.extend((self.used.len() < IDS).then_some(event.id()));
                self.open.insert(event.id(), time).is_none() && is_new
            } else {
                report.effects_settled += 1;
                self.open.remove(&event.id()).is_some()
            };
            report.effects_missettled += u64::from(!is_right);
        }
    }

    /// Counts the skips in a frame that were needless, because the servers still had the ticks.
    pub fn judge_skips<G: Game>(
        frame: &Frame<G>,
        oracle: &Oracle<G>,
        rules: &Rules,
        report: &mut Report,
    ) {
        for event in frame.events() {
            let &Event::Skipped { from, .. } = event else { continue };
            let is_too_old =
                from + rules.ticks_in(limits::RESUMABLE - MARGIN) < oracle.world.tick();
            let is_lost = oracle.revocations.iter().any(|lost| from <= lost.start);
            report.needless_skips += u64::from(!is_too_old && !is_lost);
        }
    }

    /// Compares a frame's confirmed effects with those of the plain replay.
    pub fn compare<G: Game>(&mut self, frame: &Frame<G>, oracle: &Oracle<G>, report: &mut Report) {
        let confirmed = frame.effects().iter().filter(|e| e.status() == EffectStatus::Confirmed);
        let confirmed: Vec<_> = confirmed.map(|event| (event.tick(), event.effect())).collect();
        let jumps =
            |event: &Event<G>| matches!(event, Event::Skipped { .. } | Event::Revoked { .. });
        if frame.events().iter().any(jumps) {
            self.confirmed_to = None;
            return;
        }
        let (Some(&(first, _)), Some(&(last, _))) = (confirmed.first(), confirmed.last()) else {
            return;
        };
        let from = self.confirmed_to.replace(last).map_or(first, |tick| tick + 1);
        // A client that has not heard of a revocation yet may still be in the revoked history.
        if oracle.revocations.iter().any(|lost| lost.start <= last && from < lost.end) {
            return;
        }
        let expected =
            oracle.effects.range(oracle.effects.partition_point(|(tick, _)| *tick < from)..);
        let expected =
            expected.take_while(|(tick, _)| *tick <= last).map(|(tick, effect)| (*tick, effect));
        report.effects_missettled += u64::from(!expected.eq(confirmed));
    }

    /// Allows a gap between the last confirmed effect and the next.
    pub fn allow_gap(&mut self) {
        self.confirmed_to = None;
    }

    pub fn conclude(&self, time: Duration, report: &mut Report) {
        report.effects_missettled +=
            self.open.values().filter(|&&at| at + SETTLE_TIMEOUT < time).count() as u64;
    }
}
