//! Delivers each effect once as predicted, and once as confirmed or cancelled.

use std::collections::VecDeque;

/// Identifies an effect across its two deliveries.
///
/// A peer never reuses an id, even in another area. Ids are local, and mean nothing to other peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EffectId(u64);

/// How certain an effect is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EffectStatus {
    /// The effect has happened in the state that this peer shows, but may still be undone. This is
    /// the time to play a sound.
    Predicted,
    /// The effect's tick is final. This is the time to show what cannot be undone, such as a win.
    Confirmed,
    /// A rollback has undone the effect, or this peer has skipped its tick and cannot confirm it.
    Cancelled,
}

/// One delivery of an effect.
#[derive(Clone, Debug)]
pub struct EffectEvent<E> {
    id: EffectId,
    tick: u64,
    status: EffectStatus,
    effect: E,
}

impl<E> EffectEvent<E> {
    /// The effect's id, which is the same in both deliveries.
    pub fn id(&self) -> EffectId {
        self.id
    }

    /// The tick that emitted the effect. A rollback can move an effect to another tick between its
    /// two deliveries.
    pub fn tick(&self) -> u64 {
        self.tick
    }

    /// Whether this delivery predicts, confirms or cancels the effect.
    pub fn status(&self) -> EffectStatus {
        self.status
    }

    /// What the game emitted.
    pub fn effect(&self) -> &E {
        &self.effect
    }
}

/// Tracks a timeline's effects from their emission until they are confirmed or cancelled.
pub(crate) struct EffectTracker<E> {
    next_id: u64,
    /// Effects of ticks before this one are confirmed, cancelled or ignored. They are not delivered
    /// again after a restore.
    settled_before: u64,
    /// Effects that were delivered as predicted and are not yet final, in tick order.
    predicted: VecDeque<EffectEvent<E>>,
    /// Effects that were delivered as predicted, and whose tick has since been rolled back. Each is
    /// cancelled unless the resimulation emits it again.
    rolled_back: Vec<EffectEvent<E>>,
    /// Effects emitted since the last commit, each with its tick, in tick order.
    emitted: Vec<(u64, E)>,
    /// Events that wait for [`poll`](Self::poll).
    deliveries: VecDeque<EffectEvent<E>>,
}

impl<E: Clone + PartialEq> EffectTracker<E> {
    pub fn new() -> Self {
        Self {
            next_id: 0,
            settled_before: 0,
            predicted: VecDeque::new(),
            rolled_back: Vec::new(),
            emitted: Vec::new(),
            deliveries: VecDeque::new(),
        }
    }

    pub fn set_next_id(&mut self, first_id: u64) {
        self.next_id = first_id;
    }

    pub fn settled_before(&self) -> u64 {
        self.settled_before
    }

    /// Cancels every unsettled effect, and lets the ticks from `tick` on deliver their effects
    /// again.
    pub fn revoke(&mut self, tick: u64) {
        let open = self.predicted.drain(..).chain(self.rolled_back.drain(..));
        self.deliveries
            .extend(open.map(|event| EffectEvent { status: EffectStatus::Cancelled, ..event }));
        self.settled_before = self.settled_before.min(tick);
    }

    pub fn ignore_before(&mut self, tick: u64) {
        self.settled_before = self.settled_before.max(tick);
    }

    pub fn emit(&mut self, tick: u64, effects: &mut Vec<E>) {
        if tick >= self.settled_before {
            self.emitted.extend(effects.drain(..).map(|effect| (tick, effect)));
        }
    }

    /// Notes that the ticks from `tick` on were rolled back and will run again.
    pub fn rewind(&mut self, tick: u64) {
        let kept = self.predicted.partition_point(|event| event.tick < tick);
        self.rolled_back.extend(self.predicted.drain(kept..));
    }

    /// Queues the deliveries that are due. The ticks before `head` have run, and the ticks before
    /// `final_tick` are final.
    ///
    /// If a rollback emits an equal effect at another tick, that counts as the same effect, moved.
    /// Otherwise a jump that turns out to be one tick earlier would sound twice.
    pub fn commit(&mut self, head: u64, final_tick: u64) {
        let mut emitted = std::mem::take(&mut self.emitted);
        // Match effects at their old tick first, so that a moved effect cannot take their ids.
        let unmoved: Vec<_> = emitted
            .iter()
            .map(|(tick, effect)| self.take_rolled_back(effect, Some(*tick)))
            .collect();
        for ((tick, effect), unmoved) in emitted.drain(..).zip(unmoved) {
            let known = unmoved.or_else(|| self.take_rolled_back(&effect, None));
            let id = known.unwrap_or(EffectId(self.next_id));
            let event = EffectEvent { id, tick, status: EffectStatus::Predicted, effect };
            if known.is_none() {
                self.next_id += 1;
                self.deliveries.push_back(event.clone());
            }
            self.predicted.push_back(event);
        }
        self.emitted = emitted;

        let undone = self.rolled_back.extract_if(.., |event| event.tick < head);
        self.deliveries
            .extend(undone.map(|event| EffectEvent { status: EffectStatus::Cancelled, ..event }));
        while let Some(event) = self.predicted.pop_front_if(|event| event.tick < final_tick) {
            self.deliveries.push_back(EffectEvent { status: EffectStatus::Confirmed, ..event });
        }
        self.ignore_before(final_tick);
    }

    /// Removes an equal rolled-back effect and returns its id. With a `tick`, only an effect of
    /// that tick matches.
    fn take_rolled_back(&mut self, effect: &E, tick: Option<u64>) -> Option<EffectId> {
        let at = self.rolled_back.iter().position(|event| {
            tick.is_none_or(|tick| tick == event.tick) && event.effect == *effect
        })?;
        Some(self.rolled_back.remove(at).id)
    }

    pub fn poll(&mut self) -> Option<EffectEvent<E>> {
        self.deliveries.pop_front()
    }

    pub fn count(&self) -> usize {
        self.predicted.len() + self.rolled_back.len() + self.deliveries.len()
    }
}
