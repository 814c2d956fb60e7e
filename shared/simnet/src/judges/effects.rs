//! The judge of the effects that one game loop is handed: each is settled once, under an id of its
//! own, and none is left out without need.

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

/// The first ids that a client has used are remembered. One that starts to count anew meets those.
const IDS: usize = 4096;

/// An effect that has been open for this long at the end of the calm will never be settled.
const PATIENCE: Duration = Duration::from_secs(6);

/// What the anchor and the way to a server can take from the time that a client can resume in.
const MARGIN: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct EffectJudge {
    open: BTreeMap<EffectId, Duration>,
    used: BTreeSet<EffectId>,
    /// The tick of the last confirmed effect, while none has been left out by right.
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

    /// Judges a frame's skips: the servers must have lacked those ticks.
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
        // One who has not heard of a loss yet may be anywhere in the history that was lost.
        if oracle.revocations.iter().any(|lost| lost.start <= last && from < lost.end) {
            return;
        }
        let expected =
            oracle.effects.range(oracle.effects.partition_point(|(tick, _)| *tick < from)..);
        let expected =
            expected.take_while(|(tick, _)| *tick <= last).map(|(tick, effect)| (*tick, effect));
        report.effects_missettled += u64::from(!expected.eq(confirmed));
    }

    /// The next confirmed effect need not follow the last.
    pub fn excuse_a_gap(&mut self) {
        self.confirmed_to = None;
    }

    pub fn conclude(&self, time: Duration, report: &mut Report) {
        report.effects_missettled +=
            self.open.values().filter(|&&at| at + PATIENCE < time).count() as u64;
    }
}
