//! Delivers each effect once as predicted, and once as confirmed or cancelled.

use std::collections::VecDeque;

/// Links the two deliveries of one effect. A peer never uses one twice, in any area. It means
/// nothing to other peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EffectId(u64);

/// How certain an effect is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EffectStatus {
    /// It happened in what this peer shows. Play the sound now.
    Predicted,
    /// Its tick is final. Pay the prize now.
    Confirmed,
    /// A rollback undid it, or this peer skipped its tick and cannot confirm it.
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
    /// The same in both deliveries.
    pub fn id(&self) -> EffectId {
        self.id
    }

    /// The tick that emitted it. A rollback can move an effect between its two deliveries.
    pub fn tick(&self) -> u64 {
        self.tick
    }

    /// Which delivery this is.
    pub fn status(&self) -> EffectStatus {
        self.status
    }

    /// What the game emitted.
    pub fn effect(&self) -> &E {
        &self.effect
    }
}

pub(crate) struct Ledger<E> {
    next_id: u64,
    /// Effects of earlier ticks are settled, and are not delivered again after a restore.
    settled_before: u64,
    /// Delivered as predicted, in tick order.
    predicted: VecDeque<EffectEvent<E>>,
    /// Delivered as predicted, but their tick was rolled back since.
    in_doubt: Vec<EffectEvent<E>>,
    /// Emitted since the last commit, in tick order.
    emitted: Vec<(u64, E)>,
    deliveries: VecDeque<EffectEvent<E>>,
}

impl<E: Clone + PartialEq> Ledger<E> {
    pub fn new() -> Self {
        Self {
            next_id: 0,
            settled_before: 0,
            predicted: VecDeque::new(),
            in_doubt: Vec::new(),
            emitted: Vec::new(),
            deliveries: VecDeque::new(),
        }
    }

    pub fn number_from(&mut self, first_id: u64) {
        self.next_id = first_id;
    }

    pub fn settled_before(&self) -> u64 {
        self.settled_before
    }

    /// Cancels every effect that is not settled. Those of the ticks from `tick` on are delivered anew.
    pub fn revoke(&mut self, tick: u64) {
        let open = self.predicted.drain(..).chain(self.in_doubt.drain(..));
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

    /// The ticks from `tick` on will be run again.
    pub fn rewind(&mut self, tick: u64) {
        let kept = self.predicted.partition_point(|event| event.tick < tick);
        self.in_doubt.extend(self.predicted.drain(kept..));
    }

    /// Delivers what changed, now that the ticks before `head` have run and those before
    /// `final_tick` are final.
    ///
    /// An equal effect at another tick of the same rollback is the same effect, moved. Otherwise
    /// a jump that turns out to be one tick earlier would sound twice.
    pub fn commit(&mut self, head: u64, final_tick: u64) {
        let mut emitted = std::mem::take(&mut self.emitted);
        let unmoved: Vec<_> =
            emitted.iter().map(|(tick, effect)| self.claim(effect, Some(*tick))).collect();
        for ((tick, effect), unmoved) in emitted.drain(..).zip(unmoved) {
            let known = unmoved.or_else(|| self.claim(&effect, None));
            let id = known.unwrap_or(EffectId(self.next_id));
            let event = EffectEvent { id, tick, status: EffectStatus::Predicted, effect };
            if known.is_none() {
                self.next_id += 1;
                self.deliveries.push_back(event.clone());
            }
            self.predicted.push_back(event);
        }
        self.emitted = emitted;

        let undone = self.in_doubt.extract_if(.., |event| event.tick < head);
        self.deliveries
            .extend(undone.map(|event| EffectEvent { status: EffectStatus::Cancelled, ..event }));
        while let Some(event) = self.predicted.pop_front_if(|event| event.tick < final_tick) {
            self.deliveries.push_back(EffectEvent { status: EffectStatus::Confirmed, ..event });
        }
        self.ignore_before(final_tick);
    }

    fn claim(&mut self, effect: &E, tick: Option<u64>) -> Option<EffectId> {
        let at = self.in_doubt.iter().position(|event| {
            tick.is_none_or(|tick| tick == event.tick) && event.effect == *effect
        })?;
        Some(self.in_doubt.remove(at).id)
    }

    pub fn poll(&mut self) -> Option<EffectEvent<E>> {
        self.deliveries.pop_front()
    }

    pub fn count(&self) -> usize {
        self.predicted.len() + self.in_doubt.len() + self.deliveries.len()
    }
}
