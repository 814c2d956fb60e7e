//! Checks that each player command in one area applies once, or that its author is told that it
//! failed.

use std::collections::BTreeMap;

use hushnet_base::PlayerId;
use hushnet_client::{CommandFailure, CommandId};

#[derive(Clone, Copy, PartialEq, Eq)]
enum CommandState {
    Open,
    /// The command applied at this tick.
    Applied(u64),
    /// The command applied at this tick, which was later revoked.
    Revoked(u64),
}

struct Entry<C> {
    command: C,
    state: CommandState,
    /// Whether the command's author has crashed, or was told that it may not have applied.
    is_excused: bool,
}

pub(crate) struct CommandJudge<C> {
    entries: BTreeMap<CommandId, Entry<C>>,
    pub issued: u64,
    pub reported: u64,
    /// Commands that applied twice, applied without being issued, or applied although their author
    /// was told that they had not.
    pub duplicated: u64,
    /// Commands whose id was used again while they were still pending.
    overwritten: u64,
}

impl<C: Eq> CommandJudge<C> {
    pub fn new() -> Self {
        Self { entries: BTreeMap::new(), issued: 0, reported: 0, duplicated: 0, overwritten: 0 }
    }

    pub fn note_issued(&mut self, id: CommandId, command: C) {
        self.issued += 1;
        let old = self
            .entries
            .insert(id, Entry { command, state: CommandState::Open, is_excused: false });
        self.overwritten +=
            u64::from(old.is_some_and(|old| old.state == CommandState::Open && !old.is_excused));
    }

    pub fn note_applied(&mut self, tick: u64, id: CommandId, command: &C) {
        match self.entries.get_mut(&id) {
            Some(entry)
                if entry.command == *command
                    && !matches!(entry.state, CommandState::Applied(_)) =>
            {
                entry.state = CommandState::Applied(tick);
            }
            _ => self.duplicated += 1,
        }
    }

    /// Notes a command that was applied by a host whose ticks have already been revoked. That host
    /// may still have sent the command to clients as final.
    pub fn note_applied_in_revoked_tick(&mut self, tick: u64, id: CommandId) {
        if let Some(entry) =
            self.entries.get_mut(&id).filter(|entry| entry.state == CommandState::Open)
        {
            entry.state = CommandState::Revoked(tick);
        }
    }

    pub fn note_failed(&mut self, id: CommandId, failure: CommandFailure) {
        self.reported += 1;
        if failure == CommandFailure::NotApplied {
            let entry = self.entries.remove(&id);
            self.duplicated +=
                u64::from(entry.is_none_or(|e| matches!(e.state, CommandState::Applied(_))));
        } else if let Some(entry) = self.entries.get_mut(&id) {
            entry.is_excused = true;
        }
    }

    pub fn note_crash(&mut self, player: PlayerId) {
        for entry in self.entries_of(player) {
            entry.is_excused = true;
        }
    }

    /// Notes that the ticks from `from` on are no longer part of the area's history.
    pub fn revoke(&mut self, from: u64) {
        for entry in self.entries.values_mut() {
            if let CommandState::Applied(tick) = entry.state
                && tick >= from
            {
                entry.state = CommandState::Revoked(tick);
            }
        }
    }

    /// Notes that a player has been told that the ticks from `from` on are revoked.
    pub fn note_revocation_reported(&mut self, player: PlayerId, from: u64) {
        for entry in self.entries_of(player) {
            entry.is_excused |= matches!(entry.state, CommandState::Revoked(tick) if tick >= from);
        }
    }

    /// Forgets the commands that applied before a tick. The tick must be too old to be revoked.
    pub fn forget_before(&mut self, before: u64) {
        self.entries.retain(
            |_, entry| !matches!(entry.state, CommandState::Applied(tick) if tick < before),
        );
    }

    fn entries_of(&mut self, player: PlayerId) -> impl Iterator<Item = &mut Entry<C>> {
        self.entries.iter_mut().filter(move |(id, _)| id.player() == player).map(|(_, entry)| entry)
    }

    /// Counts the commands that are missing from the history although their authors were never
    /// told.
    pub fn lost(&self, counts_revoked: bool) -> u64 {
        let is_lost = |entry: &&Entry<C>| match entry.state {
            CommandState::Open => !entry.is_excused,
            CommandState::Revoked(_) => !entry.is_excused && counts_revoked,
            CommandState::Applied(_) => false,
        };
        self.entries.values().filter(is_lost).count() as u64 + self.overwritten
    }
}
