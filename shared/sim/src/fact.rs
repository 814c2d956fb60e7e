//! Facts: everything that reaches a game from outside.

use std::{collections::BTreeMap, sync::Arc};

use hushnet_base::{PlayerId, player_id, player_number};

use crate::{Crowd, CrowdChange, Drawn, Game, MessageFact};

/// The placeholder player of a fact that concerns the whole area, such as a tally or an operator's
/// command.
pub const NOBODY: PlayerId = player_id(0);

/// Something that happens to one player, or to the area.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fact<I, C> {
    /// The player concerned, or [`NOBODY`].
    pub player: PlayerId,
    /// What happens.
    pub kind: FactKind<I, C>,
}

/// A fact of the game `G`.
pub type FactOf<G> = Fact<<G as Game>::Input, <G as Game>::Command>;

/// The kinds of fact, in the order in which they apply within a tick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FactKind<I, C> {
    /// A message arrives from another area, or one of this area's own is settled.
    Message {
        /// The position of this fact among the message facts of its tick.
        order: u64,
        /// What happens.
        fact: Box<MessageFact>,
    },
    /// Replaces all totals of the audience. Only files of format 1 hold this fact.
    Tally(Arc<Crowd>),
    /// One of the audience's totals changes.
    Crowd {
        /// The position of this fact among the changes of its tick.
        order: u32,
        /// What changes.
        change: Arc<CrowdChange>,
    },
    /// The player takes a seat.
    Join {
        /// The player's display name.
        name: String,
        /// The `data` claim of the player's ticket as JSON, or an empty string.
        data: Box<str>,
    },
    /// The player's link is up again.
    Return {
        /// Always 0 in a hosted area. In a mesh it is never 0, and the player's commands up to this
        /// number count as applied or abandoned.
        cursor: u64,
    },
    /// The player's input changes, and is held until the next change.
    Input {
        /// The sequence number of the change. The highest number wins.
        sequence: u64,
        /// The complete new input, not a difference from the previous one.
        value: I,
    },
    /// The player does something once.
    Command {
        /// The sequence number. A command applies only if the previous number was the last one
        /// applied.
        number: u64,
        /// The command.
        value: C,
        /// How many ticks after its intended tick the command applies.
        late_by: u32,
    },
    /// The player's link is down. The player keeps its seat, and its input resets to the default.
    Disconnect {
        /// In a mesh, the tick of the join or return that this disconnect ends. The disconnect is
        /// ignored if the player has joined or returned since.
        joined_at: Option<u64>,
    },
    /// The player gives up its seat.
    Leave,
    /// Frees the seat of a player who was handed over. The game is not told, because the player's
    /// character may have bounced back in the meantime.
    Depart,
    /// The host has drawn the winners that the game asked for.
    Drawn(Drawn),
}

impl<I, C> FactKind<I, C> {
    /// The join of a player who has no ticket data.
    pub fn join(name: impl Into<String>) -> Self {
        Self::Join { name: name.into(), data: Box::default() }
    }
}

/// Identifies a fact within its tick, and sorts the facts of a tick into the order in which they
/// apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FactKey {
    /// The position of the fact's kind in [`FactKind`].
    rank: u8,
    player: PlayerId,
    number: u64,
}

impl FactKey {
    /// Encodes the key, with the same result on every machine.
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
            FactKind::Message { order, .. } => (0, order),
            FactKind::Tally(_) => (1, 0),
            FactKind::Crowd { order, .. } => (1, 1 + u64::from(order)),
            FactKind::Join { .. } => (2, 0),
            FactKind::Return { cursor } => (3, cursor),
            FactKind::Input { sequence, .. } => (4, sequence),
            FactKind::Command { number, .. } => (5, number),
            FactKind::Disconnect { joined_at } => (6, joined_at.unwrap_or(0)),
            FactKind::Leave | FactKind::Depart => (7, 0),
            FactKind::Drawn(ref drawn) => (8, drawn.id()),
        };
        FactKey { rank, player: self.player, number }
    }

    /// Whether this is an input change.
    pub fn is_input(&self) -> bool {
        matches!(self.kind, FactKind::Input { .. })
    }
}

/// A sparse history of facts, grouped by tick and sorted by [`FactKey`] within each tick.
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

    /// Removes a fact. Returns whether the fact was present.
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

    /// Drops the facts of all ticks before this one.
    pub fn forget_before(&mut self, tick: u64) {
        while let Some(first) = self.by_tick.first_entry().filter(|first| *first.key() < tick) {
            self.len -= first.remove().len();
        }
    }

    /// The number of facts stored.
    pub fn count(&self) -> usize {
        self.len
    }
}
