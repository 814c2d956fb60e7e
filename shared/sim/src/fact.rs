//! Facts: everything that reaches a game from outside.

use std::{collections::BTreeMap, sync::Arc};

use hushnet_base::{PlayerId, player_id, player_number};

use crate::{Crowd, Game, MessageFact};

/// Stands for the player in a fact that happens to the whole area.
pub const NOBODY: PlayerId = player_id(0);

/// Something that happens to one player, or to the area.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fact<I, C> {
    /// Whom it happens to.
    pub player: PlayerId,
    /// What happens.
    pub kind: FactKind<I, C>,
}

/// A fact of the game `G`.
pub type FactOf<G> = Fact<<G as Game>::Input, <G as Game>::Command>;

/// The kinds of fact, in the order in which they apply within a tick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FactKind<I, C> {
    /// A message comes, or is done with.
    Post {
        /// Its place among those of its tick.
        order: u64,
        /// What happens.
        fact: Box<MessageFact>,
    },
    /// The audience has new totals.
    Tally(Arc<Crowd>),
    /// The player takes a seat.
    Join {
        /// What it calls itself.
        name: String,
    },
    /// The player's link is up again.
    Return {
        /// In a mesh, where it is never 0: commands up to this number are done with.
        cursor: u64,
    },
    /// The player holds another input from now on.
    Input {
        /// The highest wins.
        sequence: u64,
        /// The whole input.
        value: I,
    },
    /// The player does something once.
    Command {
        /// It applies only right after the number before it.
        number: u64,
        /// The command.
        value: C,
        /// By how many ticks it missed the tick that it was meant for.
        late_by: u32,
    },
    /// The player's link is down. It keeps its seat and lets go of its input.
    Disconnect {
        /// In a mesh: the tick of the join or return that it ends.
        life: Option<u64>,
    },
    /// The player gives up its seat.
    Leave,
    /// The seat of a player who was handed over is freed. The game is not told: the figure may
    /// have bounced back by now.
    Depart,
}

/// What makes a fact the same fact, and its place in the total order of a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FactKey {
    rank: u8,
    player: PlayerId,
    number: u64,
}

impl FactKey {
    /// The same bytes on every machine.
    pub fn to_bytes(self) -> [u8; 17] {
        let mut bytes = [self.rank; 17];
        bytes[1..9].copy_from_slice(&player_number(self.player).to_le_bytes());
        bytes[9..].copy_from_slice(&self.number.to_le_bytes());
        bytes
    }
}

impl<I, C> Fact<I, C> {
    /// This fact's key.
    pub fn key(&self) -> FactKey {
        let (rank, number) = match self.kind {
            FactKind::Post { order, .. } => (0, order),
            FactKind::Tally(_) => (1, 0),
            FactKind::Join { .. } => (2, 0),
            FactKind::Return { cursor } => (3, cursor),
            FactKind::Input { sequence, .. } => (4, sequence),
            FactKind::Command { number, .. } => (5, number),
            FactKind::Disconnect { life } => (6, life.unwrap_or(0)),
            FactKind::Leave | FactKind::Depart => (7, 0),
        };
        FactKey { rank, player: self.player, number }
    }

    /// Whether this is an input change.
    pub fn is_input(&self) -> bool {
        matches!(self.kind, FactKind::Input { .. })
    }
}

/// A sparse history: facts by tick, and in their total order within a tick.
pub struct Facts<G: Game> {
    by_tick: BTreeMap<u64, Vec<FactOf<G>>>,
    len: usize,
}

impl<G: Game> Default for Facts<G> {
    fn default() -> Self {
        Self { by_tick: BTreeMap::new(), len: 0 }
    }
}

impl<G: Game> Facts<G> {
    /// Adds a fact, or replaces the one with its key. Returns whether anything changed.
    pub fn insert(&mut self, tick: u64, fact: FactOf<G>) -> bool {
        let facts = self.by_tick.entry(tick).or_default();
        match facts.binary_search_by_key(&fact.key(), Fact::key) {
            Ok(at) if facts[at] == fact => return false,
            Ok(at) => facts[at] = fact,
            Err(at) => {
                facts.insert(at, fact);
                self.len += 1;
            }
        }
        true
    }

    /// Takes a fact out. Returns whether it was there.
    pub fn remove(&mut self, tick: u64, key: FactKey) -> bool {
        let Some(facts) = self.by_tick.get_mut(&tick) else { return false };
        let Ok(at) = facts.binary_search_by_key(&key, Fact::key) else { return false };
        facts.remove(at);
        self.len -= 1;
        true
    }

    /// Whether a tick has the fact with this key.
    pub fn holds(&self, tick: u64, key: FactKey) -> bool {
        self.at(tick).binary_search_by_key(&key, Fact::key).is_ok()
    }

    /// The facts of one tick.
    pub fn at(&self, tick: u64) -> &[FactOf<G>] {
        self.by_tick.get(&tick).map_or(&[], Vec::as_slice)
    }

    /// The facts of this tick and all later ones.
    pub fn since(&self, tick: u64) -> impl Iterator<Item = (u64, &FactOf<G>)> {
        let ticks = self.by_tick.range(tick..);
        ticks.flat_map(|(&tick, facts)| facts.iter().map(move |fact| (tick, fact)))
    }

    /// Frees the facts before this tick.
    pub fn forget_before(&mut self, tick: u64) {
        while let Some(first) = self.by_tick.first_entry().filter(|first| *first.key() < tick) {
            self.len -= first.remove().len();
        }
    }

    /// How many facts are held.
    pub fn count(&self) -> usize {
        self.len
    }
}
