//! The judge of P4's commands: each applies once, or its author is told.

use std::collections::BTreeMap;

use hushnet_sim::PlayerId;
use hushnet_sync::client::{CommandFailure, CommandId};

enum Fate {
    /// Its author counts on it.
    Owed,
    /// Its author has crashed, or was told that its fate is unknown.
    Excused,
}

pub(crate) struct Ledger<C> {
    open: BTreeMap<CommandId, (C, Fate)>,
    pub issued: u64,
    pub reported: u64,
    /// Commands that applied twice, unissued, or although their author was told that they had not.
    pub duplicated: u64,
    /// Commands whose number was used again while their author still counted on them.
    overwritten: u64,
}

impl<C: Eq> Ledger<C> {
    pub fn new() -> Self {
        Self { open: BTreeMap::new(), issued: 0, reported: 0, duplicated: 0, overwritten: 0 }
    }

    pub fn note_issued(&mut self, id: CommandId, command: C) {
        self.issued += 1;
        let old = self.open.insert(id, (command, Fate::Owed));
        self.overwritten += u64::from(matches!(old, Some((_, Fate::Owed))));
    }

    pub fn note_applied(&mut self, id: CommandId, command: &C) {
        let issued = self.open.remove(&id).is_some_and(|(issued, _)| issued == *command);
        self.duplicated += u64::from(!issued);
    }

    pub fn note_failed(&mut self, id: CommandId, failure: CommandFailure) {
        self.reported += 1;
        if failure == CommandFailure::NotApplied {
            self.duplicated += u64::from(self.open.remove(&id).is_none());
        } else if let Some((_, fate)) = self.open.get_mut(&id) {
            *fate = Fate::Excused;
        }
    }

    pub fn note_crash(&mut self, player: PlayerId) {
        let own = self.open.iter_mut().filter(|(id, _)| id.player() == player);
        own.for_each(|(_, (_, fate))| *fate = Fate::Excused);
    }

    pub fn lost(&self) -> u64 {
        let owed = self.open.values().filter(|(_, fate)| matches!(fate, Fate::Owed));
        owed.count() as u64 + self.overwritten
    }
}
