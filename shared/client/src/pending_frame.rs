//! What waits for a game loop, hosted or in a mesh: effects, events and counts.

use std::{
    collections::{BTreeSet, VecDeque},
    mem::discriminant,
    time::Duration,
};

use hushnet_base::{AreaId, Moment, PlayerId};
use hushnet_proto::Bundle;
use hushnet_protocol::{AreaTime, Rules, micros};
use hushnet_sim::{EffectEvent, EffectId, EffectStatus, Game, Timeline};

use super::{Event, Frame, Stats, Status};

/// A game loop that has not called for this long has let go of the controls.
pub(crate) const LOOP_STALLED: Duration = Duration::from_millis(250);
/// How often a game is stepped while no loop does it.
pub(crate) const IDLE_STEP: Duration = Duration::from_millis(50);
/// The most ticks that one call catches up on, so that no call takes long.
pub(crate) const STEP_BUDGET: u64 = 1024;
/// Events and effect deliveries kept for a game loop that does not collect them.
const EVENTS_CAP: usize = 256;
const EFFECTS_CAP: usize = 4096;

/// What settles the effects and the commands that a game loop knows of.
pub(crate) struct Outcomes<G: Game> {
    pub effects: Vec<EffectEvent<G::Effect>>,
    pub events: Vec<Event<G>>,
}

pub(crate) struct PendingFrame<G: Game> {
    pub framed_at: Option<Moment>,
    pub events: Vec<Event<G>>,
    pub counts: Stats,
    pub audience: u32,
    /// That of the first desync since the last frame.
    pub bundle: Option<Box<Bundle>>,
    /// The rollbacks and recoveries that had been made at the last frame.
    corrections: u64,
    effects: VecDeque<EffectEvent<G::Effect>>,
    /// The effects that the game loop has had as predicted, and not yet as settled.
    shown: BTreeSet<EffectId>,
}

impl<G: Game> Default for PendingFrame<G> {
    fn default() -> Self {
        Self {
            framed_at: None,
            events: Vec::new(),
            counts: Stats::default(),
            audience: 0,
            bundle: None,
            corrections: 0,
            effects: VecDeque::new(),
            shown: BTreeSet::new(),
        }
    }
}

impl<G: Game> PendingFrame<G> {
    pub fn loop_is_live(&self, now: Moment) -> bool {
        self.framed_at.is_some_and(|framed_at| now < framed_at + LOOP_STALLED)
    }

    /// Takes the effects that a timeline has produced.
    pub fn collect(&mut self, timeline: &mut Timeline<G>) {
        self.effects.extend(std::iter::from_fn(|| timeline.poll_effect()));
        let excess = self.effects.len().saturating_sub(EFFECTS_CAP + self.shown.len());
        if self.framed_at.is_none() {
            // A peer that has never had a game loop has nobody to keep settled effects for.
            self.drop_settled(usize::MAX);
        } else if excess > 0 {
            // Dropping more than is needed makes this a rare job.
            self.counts.effects_dropped += self.drop_settled(excess + EFFECTS_CAP / 16);
        }
    }

    /// Drops both deliveries of the oldest settled effects, and returns how many deliveries that
    /// were. The game loop thus never gets one without the other.
    fn drop_settled(&mut self, most: usize) -> u64 {
        let settled = self.effects.iter().filter(|event| event.status() != EffectStatus::Predicted);
        let unseen = settled.map(EffectEvent::id).filter(|id| !self.shown.contains(id));
        let (dropped, before): (BTreeSet<_>, _) = (unseen.take(most).collect(), self.effects.len());
        self.effects.retain(|event| !dropped.contains(&event.id()));
        (before - self.effects.len()) as u64
    }

    /// Bounds the events that wait. Beyond the newest ones, it keeps the last of each kind for each
    /// player, and joins all revoked and all skipped ticks into that one. The answers to the game's
    /// own commands and votes all stay, since its calls bound their number.
    pub fn trim(&mut self) {
        if self.events.len() <= EVENTS_CAP {
            return;
        }
        let newest = self.events.split_off(self.events.len() - EVENTS_CAP / 2);
        let mut kept = Vec::<Event<G>>::new();
        for mut event in self.events.drain(..) {
            let kind = |event: &Event<G>| (discriminant(event), player_of(event));
            let is_answer = matches!(event, Event::CommandFailed { .. } | Event::Voted { .. });
            let twin = (!is_answer).then(|| kept.iter().position(|old| kind(old) == kind(&event)));
            if let Some(
                Event::Revoked { from: old_from, to: old_to }
                | Event::Skipped { from: old_from, to: old_to },
            ) = twin.flatten().map(|at| kept.remove(at))
                && let Event::Revoked { from, to } | Event::Skipped { from, to } = &mut event
            {
                (*from, *to) = (old_from.min(*from), old_to.max(*to));
            }
            kept.push(event);
        }
        self.events = kept;
        self.events.extend(newest);
    }

    /// Takes out the failed commands, and the settlements of effects that the game loop has had.
    pub fn take_outcomes(&mut self) -> Outcomes<G> {
        let mut effects = Vec::new();
        if !self.shown.is_empty() {
            self.effects.retain(|event| {
                let settles = self.shown.remove(&event.id());
                effects.extend(settles.then(|| event.clone()));
                !settles
            });
        }
        let failed =
            self.events.extract_if(.., |event| matches!(event, Event::CommandFailed { .. }));
        Outcomes { effects, events: failed.collect() }
    }

    /// Hands over all that has waited, with the picture for an area time.
    pub fn frame(
        &mut self,
        timeline: &Timeline<G>,
        area: &AreaId,
        rules: &Rules,
        time: AreaTime,
        status: Status,
    ) -> Frame<G> {
        let into_tick = time.saturating_sub(rules.time_of(timeline.head().saturating_sub(1)));
        let corrections = timeline.counts().rollbacks + self.counts.recoveries;
        if let Some(title) = self.bundle.as_mut().and_then(|bundle| bundle.title.as_mut()) {
            (title.area, title.rules) = (area.to_string(), Some((*rules).into()));
        }
        for event in &self.effects {
            if event.status() == EffectStatus::Predicted {
                self.shown.insert(event.id());
            } else {
                self.shown.remove(&event.id());
            }
        }
        Frame {
            bundle: self.bundle.take(),
            corrected: std::mem::replace(&mut self.corrections, corrections) != corrections,
            audience: self.audience,
            previous: timeline.previous().clone(),
            state: timeline.present().game().clone(),
            area: area.clone(),
            crowd: timeline.present().roster().crowd().clone(),
            ticks: timeline.head(),
            blend: (into_tick as f32 / micros(rules.period()) as f32).clamp(0.0, 1.0),
            status,
            effects: self.effects.drain(..).collect(),
            events: std::mem::take(&mut self.events),
        }
    }

    pub fn stats(&self, timeline: Option<&Timeline<G>>) -> Stats {
        let counts = timeline.map(Timeline::counts).unwrap_or_default();
        Stats {
            rollbacks: counts.rollbacks,
            raw_rollbacks: counts.raw_rollbacks,
            resimulated_ticks: counts.resimulated_ticks,
            final_tick: timeline.map_or(0, |timeline| timeline.final_state().tick()),
            players: timeline.map_or(0, |timeline| timeline.final_state().roster().seats().len()),
            ..self.counts
        }
    }

    pub fn footprint(&self) -> usize {
        self.effects.len() + self.events.len()
    }
}

fn player_of<G: Game>(event: &Event<G>) -> Option<PlayerId> {
    match *event {
        Event::Seated { player }
        | Event::Unseated { player, .. }
        | Event::Moved { player, .. }
        | Event::Late { player, .. } => Some(player),
        _ => None,
    }
}
