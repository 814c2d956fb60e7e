//! A node's outgoing entries.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeInclusive,
};

use hushnet_base::Moment;
use hushnet_proto::{Delta, Entry, Fact, InputChange, entry, fact};
use prost::Message;

use super::packing::{Change, MAX_PLAYERS, Packer};

/// About what an input change takes in a delta besides its value.
const CHANGE_BYTES: usize = 3;
/// The most packed deltas that are kept for other neighbours.
const MAX_PACKED: usize = 1024;

pub(super) struct StoredEntry {
    entry: Entry,
    /// The index of the player, if the entry is sent packed.
    index: Option<usize>,
    /// About how many bytes the entry takes in a delta.
    pub size: usize,
    pub created: Moment,
}

/// A player who has an index.
struct IndexedPlayer {
    player: u64,
    /// A neighbour that has acked this entry knows the player's id. With `None`, none is assumed to.
    introduced_at: Option<u64>,
    /// The id of the player's last entry.
    last_entry: u64,
}

/// A node's recent entries, by id. Ids start at 1.
pub struct DeltaStore {
    pub(super) first_id: u64,
    entries: VecDeque<StoredEntry>,
    /// The entries up to this id are sent at once.
    pub(super) last_prompt: u64,
    /// The entries up to this id are also repeated soon on a lossy link. A seal is prompt and not urgent, because
    /// its copy can wait for the next seal.
    pub(super) last_urgent: u64,
    players: Vec<IndexedPlayer>,
    indexes: BTreeMap<u64, usize>,
    /// The highest `introduced_at` of any player.
    last_introduction: u64,
    /// The deltas that were packed since the last entry, so that neighbours share them. The key has
    /// the first and the last id that were asked for, and the last introduction that was acked.
    packed: BTreeMap<[u64; 3], (Delta, u64)>,
    cap: usize,
}

fn input_of(entry: &Entry) -> Option<(&Fact, &InputChange)> {
    match &entry.kind {
        Some(entry::Kind::Fact(fact @ Fact { kind: Some(fact::Kind::Input(input)), .. })) => {
            Some((fact, input))
        }
        _ => None,
    }
}

impl DeltaStore {
    /// A store that drops its oldest entry beyond `cap`.
    pub fn new(cap: usize) -> Self {
        Self {
            first_id: 1,
            entries: VecDeque::new(),
            last_prompt: 0,
            last_urgent: 0,
            players: Vec::new(),
            indexes: BTreeMap::new(),
            last_introduction: 0,
            packed: BTreeMap::new(),
            cap,
        }
    }

    /// Appends an entry under the next id. An input change is lazy until [`hurry`](Self::hurry) is
    /// called. Any other entry is sent at once, with all before it.
    pub fn push(&mut self, now: Moment, kind: entry::Kind) {
        let (id, is_seal) = (self.next_id(), matches!(kind, entry::Kind::Seal(_)));
        let entry = Entry { kind: Some(kind) };
        let input = input_of(&entry);
        if input.is_none() {
            self.last_prompt = id;
            self.last_urgent = if is_seal { self.last_urgent } else { id };
        }
        let packable = input.filter(|(fact, _)| fact.trace.is_empty());
        let index = packable.and_then(|(fact, _)| self.index_of(fact.player, id));
        let size = match packable.filter(|_| index.is_some()) {
            Some((_, input)) => input.value.len() + CHANGE_BYTES,
            None => entry.encoded_len(),
        };
        self.entries.push_back(StoredEntry { entry, index, size, created: now });
        self.packed.clear();
        self.forget_before(self.next_id().saturating_sub(self.cap as u64));
    }

    /// Makes all entries so far urgent.
    pub fn hurry(&mut self) {
        self.last_urgent = self.next_id() - 1;
        self.last_prompt = self.last_urgent;
    }

    /// The index for a player's entry. A new player takes over an index of which no entry is left,
    /// so a neighbour never needs two meanings of one index.
    fn index_of(&mut self, player: u64, entry: u64) -> Option<usize> {
        let index = match self.indexes.get(&player) {
            Some(&index) => index,
            None => {
                let free = self.players.iter().position(|it| it.last_entry < self.first_id);
                let index = free.or(Some(self.players.len()).filter(|&it| it < MAX_PLAYERS))?;
                let new = IndexedPlayer { player, introduced_at: None, last_entry: entry };
                match self.players.get_mut(index) {
                    Some(old) => drop(self.indexes.remove(&std::mem::replace(old, new).player)),
                    None => self.players.push(new),
                }
                self.indexes.insert(player, index);
                index
            }
        };
        let indexed = &mut self.players[index];
        indexed.last_entry = entry;
        let introduced_at = *indexed.introduced_at.get_or_insert(entry);
        self.last_introduction = self.last_introduction.max(introduced_at);
        Some(index)
    }

    /// Sends every player's id again, because a neighbour skips the entries that had them.
    pub(super) fn introduce_again(&mut self) {
        self.players.iter_mut().for_each(|player| player.introduced_at = None);
        self.packed.clear();
    }

    /// Packs as many of these entries as fit into one delta, for a neighbour that has acked those up
    /// to `acked`. Also returns the id of the first entry that is left out.
    pub(super) fn pack(&mut self, ids: RangeInclusive<u64>, acked: u64) -> (Delta, u64) {
        let key = [*ids.start(), *ids.end(), acked.min(self.last_introduction)];
        if let Some(known) = self.packed.get(&key) {
            return known.clone();
        }
        if self.packed.len() == MAX_PACKED {
            self.packed.clear();
        }
        let mut packer = Packer::default();
        let added = ids.take_while(|&id| {
            let stored = self.get(id).expect("the store holds every id from the oldest unacked");
            let Some((index, (fact, input))) = stored.index.zip(input_of(&stored.entry)) else {
                return packer.add_other(&stored.entry);
            };
            let is_known = self.players[index].introduced_at.is_some_and(|at| at <= acked);
            let id = (!is_known).then_some(fact.player);
            packer.add_change(Change { index, id, tick: fact.tick, input })
        });
        let end = key[0] + added.count() as u64;
        self.packed.entry(key).or_insert((packer.finish(key[0]), end)).clone()
    }

    /// The id of the next entry.
    pub fn next_id(&self) -> u64 {
        self.first_id + self.entries.len() as u64
    }

    /// Drops the entries before `id`. Call this once every neighbour has acked them.
    pub fn forget_before(&mut self, id: u64) {
        while self.first_id < id && self.entries.pop_front().is_some() {
            self.first_id += 1;
        }
    }

    /// How many entries are held.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn get(&self, id: u64) -> Option<&StoredEntry> {
        self.entries.get(usize::try_from(id.checked_sub(self.first_id)?).ok()?)
    }
}
