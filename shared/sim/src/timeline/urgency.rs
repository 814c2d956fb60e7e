//! Decides whether a local player's input changes must reach the other players at once.

use super::Timeline;
use crate::{FactKind, Game};

impl<G: Game> Timeline<G> {
    /// Whether the local players' input changes so far are urgent. Call this after each step. Once
    /// it has returned `true`, they count as sent.
    ///
    /// A lazy change may take `lazy_ticks` to arrive, so another player may hold any input that was
    /// held in that time, back to the last urgent one. The changes are urgent if a query of the newest
    /// tick can tell one of those from the newest input, or from the guess that is made of it.
    pub fn take_urgency(&mut self, lazy_ticks: usize) -> bool {
        let head = self.head();
        let Some(newest) = self.frames.len().checked_sub(1) else {
            return self.note_urgent();
        };
        let mut log = std::mem::take(&mut self.frames[newest].record.log);
        let is_urgent = self.local_players.iter().any(|&player| {
            let worlds = (self.frames.len().saturating_sub(lazy_ticks)..=self.frames.len())
                .filter_map(|at| self.before(at).roster.seat(player));
            let held = worlds.map(|seat| (seat.sequence, seat.since, &seat.input));
            let own = self.facts.since(head).filter(|(_, fact)| fact.player == player);
            let delayed = own.filter_map(|(tick, fact)| match &fact.kind {
                FactKind::Input { sequence, value } => Some((*sequence, tick, value)),
                _ => None,
            });
            let mut inputs: Vec<_> = held.chain(delayed).collect();
            inputs.dedup_by_key(|(sequence, ..)| *sequence);
            let Some((sequence, _, input)) = inputs.pop() else { return false };
            // Sequence numbers start again with each seat.
            let sent = self.last_urgent.get(&player).filter(|&&sent| sent <= sequence);
            inputs.iter().filter(|(old, ..)| Some(old) >= sent).any(|&(_, since, old)| {
                let guess = G::predict(old, (head - 1).saturating_sub(since));
                log.find_changed_answer(player, guess.as_ref().unwrap_or(old), input).is_some()
            })
        });
        self.frames[newest].record.log = log;
        is_urgent && self.note_urgent()
    }

    /// Counts each local player's newest input change as urgent. Returns whether any was not yet.
    fn note_urgent(&mut self) -> bool {
        let mut has_changed = false;
        for &player in &self.local_players {
            let own = self.facts.since(self.head()).filter(|(_, fact)| fact.player == player);
            let delayed = own.filter_map(|(_, fact)| match fact.kind {
                FactKind::Input { sequence, .. } => Some(sequence),
                _ => None,
            });
            let held = self.present().roster.seat(player).map(|seat| seat.sequence);
            let sequence = delayed.last().or(held).unwrap_or(0);
            has_changed |= self.last_urgent.insert(player, sequence).unwrap_or(0) != sequence;
        }
        has_changed
    }
}
