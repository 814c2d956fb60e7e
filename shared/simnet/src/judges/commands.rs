//! The judge of players' commands in one area: each applies once, or its author is told.

use std::collections::BTreeMap;

use hushnet_base::PlayerId;
use hushnet_client::{CommandFailure, CommandId};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Open,
    Applied(u64),
    /// It had applied at this tick, which was then revoked.
    Revoked(u64),
}

struct Entry<C> {
    command: C,
    fate: Fate,
    /// Whether its author has crashed, or was told that it may not have applied.
    is_excused: bool,
}

pub(crate) struct Ledger<C> {
    entries: BTreeMap<CommandId, Entry<C>>,
    pub issued: u64,
    pub reported: u64,
    /// Commands that applied twice, unissued, or although their author was told that they had not.
    pub duplicated: u64,
    /// Commands whose number was used again while their author still counted on them.
    overwritten: u64,
}

impl<C: Eq> Ledger<C> {
    pub fn new() -> Self {
        Self { entries: BTreeMap::new(), issued: 0, reported: 0, duplicated: 0, overwritten: 0 }
    }

    pub fn note_issued(&mut self, id: CommandId, command: C) {
        self.issued += 1;
        let old = self.entries.insert(id, Entry { command, fate: Fate::Open, is_excused: false });
        self.overwritten +=
            u64::from(old.is_some_and(|old| old.fate == Fate::Open && !old.is_excused));
    }

    pub fn note_applied(&mut self, tick: u64, id: CommandId, command: &C) {
        match self.entries.get_mut(&id) {
            Some(entry) if entry.command == *command && !matches!(entry.fate, Fate::Applied(_)) => {
                entry.fate = Fate::Applied(tick);
            }
            _ => self.duplicated += 1,
        }
    }

    /// A host whose ticks are revoked already has applied a command, and may have shown it as final.
    pub fn note_applied_in_vain(&mut self, tick: u64, id: CommandId) {
        if let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.fate == Fate::Open) {
            entry.fate = Fate::Revoked(tick);
        }
    }

    pub fn note_failed(&mut self, id: CommandId, failure: CommandFailure) {
        self.reported += 1;
        if failure == CommandFailure::NotApplied {
            let entry = self.entries.remove(&id);
            self.duplicated += u64::from(entry.is_none_or(|e| matches!(e.fate, Fate::Applied(_))));
        } else if let Some(entry) = self.entries.get_mut(&id) {
            entry.is_excused = true;
        }
    }

    pub fn note_crash(&mut self, player: PlayerId) {
        self.entries_of(player).for_each(|entry| entry.is_excused = true);
    }

    /// The ticks from this one on are no part of the area's history any more.
    pub fn revoke(&mut self, from: u64) {
        for entry in self.entries.values_mut() {
            if let Fate::Applied(tick) = entry.fate
                && tick >= from
            {
                entry.fate = Fate::Revoked(tick);
            }
        }
    }

    /// A player has been told that the ticks from this one on are revoked.
    pub fn note_told(&mut self, player: PlayerId, from: u64) {
        for entry in self.entries_of(player) {
            entry.is_excused |= matches!(entry.fate, Fate::Revoked(tick) if tick >= from);
        }
    }

    /// Forgets the commands that applied before a tick, which nothing will revoke.
    pub fn forget_before(&mut self, before: u64) {
        self.entries.retain(|_, entry| !matches!(entry.fate, Fate::Applied(tick) if tick < before));
    }

    fn entries_of(&mut self, player: PlayerId) -> impl Iterator<Item = &mut Entry<C>> {
        self.entries.iter_mut().filter(move |(id, _)| id.player() == player).map(|(_, entry)| entry)
    }

    /// Commands that are not in the history, though their authors count on them.
    pub fn lost(&self, counts_revoked: bool) -> u64 {
        let is_lost = |entry: &&Entry<C>| match entry.fate {
            Fate::Open => !entry.is_excused,
            Fate::Revoked(_) => !entry.is_excused && counts_revoked,
            Fate::Applied(_) => false,
        };
        self.entries.values().filter(is_lost).count() as u64 + self.overwritten
    }
}
