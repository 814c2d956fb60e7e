//! What waits for a game loop, hosted or in a mesh: effects, events and counts.

use std::{collections::VecDeque, time::Duration};

use hushnet_proto::Bundle;
use hushnet_sim::{AreaId, EffectEvent, Game, Timeline};

use super::{Event, Frame, Stats, Status};
use crate::{AreaTime, Moment, Rules, rules::micros};

/// A game loop that has not called for this long has let go of the controls.
pub(crate) const LOOP_STALLED: Duration = Duration::from_millis(250);
/// How often a game is stepped while no loop does it.
pub(crate) const IDLE_STEP: Duration = Duration::from_millis(50);
/// The most ticks that one call catches up on, so that no call takes long.
pub(crate) const STEP_BUDGET: u64 = 1024;
/// Events and effect deliveries kept for a game loop that does not collect them.
const EVENTS_CAP: usize = 256;
const EFFECTS_CAP: usize = 4096;

pub(crate) struct Stage<G: Game> {
    pub framed_at: Option<Moment>,
    pub events: Vec<Event<G>>,
    pub counts: Stats,
    pub audience: u32,
    /// That of the first desync since the last frame.
    pub bundle: Option<Box<Bundle>>,
    /// The rollbacks and recoveries that had been made at the last frame.
    corrections: u64,
    effects: VecDeque<EffectEvent<G::Effect>>,
}

impl<G: Game> Default for Stage<G> {
    fn default() -> Self {
        Self {
            framed_at: None,
            events: Vec::new(),
            counts: Stats::default(),
            audience: 0,
            bundle: None,
            corrections: 0,
            effects: VecDeque::new(),
        }
    }
}

impl<G: Game> Stage<G> {
    pub fn loop_is_live(&self, now: Moment) -> bool {
        self.framed_at.is_some_and(|framed_at| now < framed_at + LOOP_STALLED)
    }

    /// Takes the effects that a timeline has produced.
    pub fn collect(&mut self, timeline: &mut Timeline<G>) {
        // A peer that has never had a game loop has nobody to keep effects for.
        let effects = std::iter::from_fn(|| timeline.poll_effect());
        self.effects.extend(effects.filter(|_| self.framed_at.is_some()));
        let excess = self.effects.len().saturating_sub(EFFECTS_CAP);
        self.effects.drain(..excess);
        self.counts.effects_dropped += excess as u64;
    }

    /// Failed commands are never dropped. Their number is bounded by the commands that are kept.
    pub fn trim(&mut self) {
        let mut room = EVENTS_CAP;
        self.events.retain(|event| {
            room = room.saturating_sub(1);
            room > 0 || matches!(event, Event::CommandFailed { .. })
        });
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
