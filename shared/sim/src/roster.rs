//! The seated players, their current inputs, and the audience's totals.
//!
//! A roster depends only on the facts, never on the game's state. So a late fact can correct the
//! rosters of past ticks without resimulating any of them.

use std::sync::Arc;

use hushnet_base::{PlayerId, player_number};
use serde::{Deserialize, Serialize};

use crate::{Crowd, Fact, FactKind, NOBODY, hash_bytes};

/// One seated player.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat<I> {
    /// The player in this seat.
    pub player: PlayerId,
    /// The tick at which the player joined. In a mesh, each return updates it.
    pub joined: u64,
    /// The held input.
    pub input: I,
    /// The sequence number of the newest input change.
    pub sequence: u64,
    /// The number of the last command applied.
    pub cursor: u64,
    /// Whether the player's link is up.
    pub connected: bool,
    /// The tick at which the input began. Only [`Game::predict`](crate::Game::predict) needs this,
    /// and watchers have a different value, so it is left out of snapshots and hashes.
    #[serde(skip)]
    pub(crate) since: u64,
}

/// The seated players, in the order of their ids.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roster<I> {
    seats: Vec<Seat<I>>,
    pub(crate) crowd: Arc<Crowd>,
    /// A digest of the player and number of every command applied so far. It makes a history that
    /// lacks a command hash differently from one that has it, even after the seat is gone and the
    /// game's state shows no trace of the command.
    commands: u64,
}

impl<I> Roster<I> {
    /// The same roster for another type of input, in which every player holds the default.
    pub(crate) fn with_default_inputs<J: Default>(self) -> Roster<J> {
        let convert = |Seat { player, joined, sequence, cursor, connected, since, .. }| Seat {
            player,
            joined,
            input: J::default(),
            sequence,
            cursor,
            connected,
            since,
        };
        let seats = self.seats.into_iter().map(convert).collect();
        Roster { seats, crowd: self.crowd, commands: self.commands }
    }
}

impl<I: Clone + Default> Roster<I> {
    pub(crate) fn new() -> Self {
        Self { seats: Vec::new(), crowd: Arc::default(), commands: 0 }
    }

    /// The audience's totals.
    pub fn crowd(&self) -> &Arc<Crowd> {
        &self.crowd
    }

    /// All seats.
    pub fn seats(&self) -> &[Seat<I>] {
        &self.seats
    }

    /// One player's seat.
    pub fn seat(&self, player: PlayerId) -> Option<&Seat<I>> {
        self.find(player).ok().map(|at| &self.seats[at])
    }

    fn find(&self, player: PlayerId) -> Result<usize, usize> {
        self.seats.binary_search_by_key(&player, |seat| seat.player)
    }

    /// Applies the facts of a tick. Fills `events` with those that took effect, except input
    /// changes.
    pub(crate) fn apply_all<C: Clone>(
        &mut self,
        tick: u64,
        facts: &[Fact<I, C>],
        events: &mut Vec<Fact<I, C>>,
    ) {
        events.clear();
        for fact in facts {
            if self.apply(tick, fact) && !fact.is_input() {
                events.push(fact.clone());
            }
        }
    }

    /// Applies one fact, and returns whether it took effect.
    pub fn apply<C>(&mut self, tick: u64, fact: &Fact<I, C>) -> bool {
        let at = match (self.find(fact.player), &fact.kind) {
            (_, FactKind::Message { .. } | FactKind::Drawn(_)) => return true,
            (_, FactKind::Crowd { change, .. }) => {
                Arc::make_mut(&mut self.crowd).apply(change);
                return true;
            }
            (_, FactKind::Command { .. }) if fact.player == NOBODY => return true,
            (_, FactKind::Tally(crowd)) => {
                self.crowd.clone_from(crowd);
                return true;
            }
            (Ok(at), _) => at,
            (Err(at), FactKind::Join { .. }) => {
                let (player, input) = (fact.player, I::default());
                let seat = Seat {
                    player,
                    joined: tick,
                    input,
                    sequence: 0,
                    cursor: 0,
                    connected: true,
                    since: tick,
                };
                self.seats.insert(at, seat);
                return true;
            }
            (Err(_), _) => return false,
        };
        let seat = &mut self.seats[at];
        match &fact.kind {
            FactKind::Return { cursor: 0 } if !seat.connected => seat.connected = true,
            &FactKind::Return { cursor: cursor @ 1.. } => {
                (seat.connected, seat.joined, seat.cursor) = (true, tick, seat.cursor.max(cursor));
            }
            FactKind::Input { sequence, value } if *sequence > seat.sequence => {
                seat.sequence = *sequence;
                if seat.connected {
                    seat.input.clone_from(value);
                    seat.since = tick;
                }
            }
            FactKind::Command { number, .. } if seat.cursor.checked_add(1) == Some(*number) => {
                seat.cursor = *number;
                let command_id = [player_number(fact.player), *number].map(u64::to_le_bytes);
                self.commands = self.commands.wrapping_add(hash_bytes(command_id.as_flattened()));
            }
            FactKind::Disconnect { joined_at }
                if seat.connected && joined_at.is_none_or(|joined_at| seat.joined <= joined_at) =>
            {
                seat.connected = false;
                seat.input = I::default();
            }
            FactKind::Leave | FactKind::Depart => drop(self.seats.remove(at)),
            _ => return false,
        }
        true
    }
}
