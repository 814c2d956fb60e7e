//! Buffers effects, events and statistics until the game loop asks for its next frame.

use std::{
    collections::{BTreeSet, VecDeque},
    mem::discriminant,
    time::Duration,
};

use hushnet_base::{AreaId, Moment, PlayerId};
use hushnet_proto::Bundle;
use hushnet_protocol::{AreaTime, Rules, micros};
use hushnet_sim::{EffectEvent, EffectId, EffectStatus, Game, Reported, Timeline};

use super::{Event, Frame, Situation, Stats};

/// A game loop that has not asked for a frame for this long is stalled, and its players have no
/// intent.
pub(crate) const LOOP_STALLED: Duration = Duration::from_millis(250);
/// How often a session steps the game itself while no game loop does.
pub(crate) const IDLE_STEP: Duration = Duration::from_millis(50);
/// The most ticks that one call catches up on, so that no call takes long.
pub(crate) const STEP_BUDGET: u64 = 1024;
/// How many events are kept for a game loop that does not collect them.
const EVENTS_CAP: usize = 256;
/// How many effect deliveries are kept for a game loop that does not collect them.
const EFFECTS_CAP: usize = 4096;
/// How many reports are kept for a game loop that does not collect them. The oldest are dropped.
const REPORTS_CAP: usize = 1024;

/// What a game loop must still be told about an area that it has left: the confirmations and
/// cancellations of effects that it saw predicted, and the commands that failed.
pub(crate) struct Outcomes<G: Game> {
    pub effects: Vec<EffectEvent<G::Effect>>,
    pub events: Vec<Event<G>>,
}

/// Everything that has accumulated for the next frame.
pub(crate) struct PendingFrame<G: Game> {
    /// When the game loop last asked for a frame, if it ever has.
    pub last_frame_at: Option<Moment>,
    pub events: Vec<Event<G>>,
    /// The statistics that the session counts. [`stats`](Self::stats) adds the timeline's.
    pub counts: Stats,
    pub audience: u32,
    /// The bundle of the first desync since the last frame.
    pub bundle: Option<Box<Bundle>>,
    /// The number of rollbacks and recoveries as of the last frame.
    corrections: u64,
    effects: VecDeque<EffectEvent<G::Effect>>,
    reports: Vec<Reported>,
    /// The effects that the game loop has received as predicted, but not yet as confirmed or
    /// cancelled.
    seen_predicted: BTreeSet<EffectId>,
}

impl<G: Game> Default for PendingFrame<G> {
    fn default() -> Self {
        Self {
            last_frame_at: None,
            events: Vec::new(),
            counts: Stats::default(),
            audience: 0,
            bundle: None,
            corrections: 0,
            effects: VecDeque::new(),
            reports: Vec::new(),
            seen_predicted: BTreeSet::new(),
        }
    }
}

impl<G: Game> PendingFrame<G> {
    /// Whether the game loop has asked for a frame recently.
    pub fn loop_is_live(&self, now: Moment) -> bool {
        self.last_frame_at.is_some_and(|last_frame_at| now < last_frame_at + LOOP_STALLED)
    }

    /// Takes the effects and the reports that a timeline has produced.
    pub fn collect(&mut self, timeline: &mut Timeline<G>) {
        self.reports.extend(timeline.take_reports());
        self.reports.drain(..self.reports.len().saturating_sub(REPORTS_CAP));
        self.effects.extend(std::iter::from_fn(|| timeline.poll_effect()));
        let excess = self.effects.len().saturating_sub(EFFECTS_CAP + self.seen_predicted.len());
        if self.last_frame_at.is_none() {
            // A peer that has never had a game loop has no use for settled effects.
            self.drop_settled(usize::MAX);
        } else if excess > 0 {
            // Drop more than necessary, so that this scan runs rarely.
            self.counts.effects_dropped += self.drop_settled(excess + EFFECTS_CAP / 16);
        }
    }

    /// Drops up to `most` of the oldest settled effects that the game loop has not seen, and
    /// returns the number of deliveries dropped. A prediction and its settlement are dropped
    /// together, so the game loop never gets one without the other.
    fn drop_settled(&mut self, most: usize) -> u64 {
        let settled = self.effects.iter().filter(|event| event.status() != EffectStatus::Predicted);
        let unseen = settled.map(EffectEvent::id).filter(|id| !self.seen_predicted.contains(id));
        let dropped: BTreeSet<_> = unseen.take(most).collect();
        let before = self.effects.len();
        self.effects.retain(|event| !dropped.contains(&event.id()));
        (before - self.effects.len()) as u64
    }

    /// Limits the number of buffered events.
    ///
    /// The newest events are all kept. Of the older ones, only the last of each kind for each
    /// player is kept, and a `Revoked` or `Skipped` event grows to cover the ticks of those that it
    /// replaces. Results of commands and votes are never dropped, because the game's own calls
    /// limit their number.
    pub fn trim_events(&mut self) {
        if self.events.len() <= EVENTS_CAP {
            return;
        }
        let newest = self.events.split_off(self.events.len() - EVENTS_CAP / 2);
        let mut kept = Vec::<Event<G>>::new();
        for mut event in self.events.drain(..) {
            let kind = |event: &Event<G>| (discriminant(event), player_of(event));
            let is_result = matches!(event, Event::CommandFailed { .. } | Event::Voted { .. });
            let same_kind = if is_result {
                None
            } else {
                kept.iter().position(|old| kind(old) == kind(&event))
            };
            if let Some(
                Event::Revoked { from: old_from, to: old_to }
                | Event::Skipped { from: old_from, to: old_to },
            ) = same_kind.map(|at| kept.remove(at))
                && let Event::Revoked { from, to } | Event::Skipped { from, to } = &mut event
            {
                (*from, *to) = (old_from.min(*from), old_to.max(*to));
            }
            kept.push(event);
        }
        self.events = kept;
        self.events.extend(newest);
    }

    /// Removes and returns the failed commands, and the settlements of the effects that the game
    /// loop has seen predicted.
    pub fn take_outcomes(&mut self) -> Outcomes<G> {
        let mut effects = Vec::new();
        if !self.seen_predicted.is_empty() {
            self.effects.retain(|event| {
                let settles = self.seen_predicted.remove(&event.id());
                effects.extend(settles.then(|| event.clone()));
                !settles
            });
        }
        let failed =
            self.events.extract_if(.., |event| matches!(event, Event::CommandFailed { .. }));
        Outcomes { effects, events: failed.collect() }
    }

    /// Builds the frame for the area time `time`, and moves everything that is buffered into it.
    pub fn frame(
        &mut self,
        timeline: &Timeline<G>,
        area: &AreaId,
        rules: &Rules,
        time: AreaTime,
        situation: Situation,
    ) -> Frame<G> {
        let into_tick = time.saturating_sub(rules.time_of(timeline.head().saturating_sub(1)));
        let corrections = timeline.counts().rollbacks + self.counts.recoveries;
        if let Some(title) = self.bundle.as_mut().and_then(|bundle| bundle.title.as_mut()) {
            (title.area, title.rules) = (area.to_string(), Some((*rules).into()));
        }
        for event in &self.effects {
            if event.status() == EffectStatus::Predicted {
                self.seen_predicted.insert(event.id());
            } else {
                self.seen_predicted.remove(&event.id());
            }
        }
        Frame {
            bundle: self.bundle.take(),
            corrected: std::mem::replace(&mut self.corrections, corrections) != corrections,
            audience: self.audience,
            previous: timeline.previous().clone(),
            state: timeline.present().game().clone(),
            area: area.clone(),
            setup: timeline.present().setup().clone(),
            crowd: timeline.present().roster().crowd().clone(),
            ticks: timeline.head(),
            blend: (into_tick as f32 / micros(rules.period()) as f32).clamp(0.0, 1.0),
            situation,
            tick_rate: rules.tick_rate,
            effects: self.effects.drain(..).collect(),
            events: std::mem::take(&mut self.events),
            reports: std::mem::take(&mut self.reports),
        }
    }

    /// The statistics so far, including those of the timeline.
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

    /// The number of effects and events held, as a measure of memory use.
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
