//! All that a game can read from outside during one tick.

use hushnet_base::PlayerId;

use crate::{Fact, FactKind, FactOf, Game, NOBODY, Roster};

pub(crate) struct TickView<'a, G: Game> {
    pub roster: &'a Roster<G::Input>,
    /// Inputs that the game's own prediction puts in place of held ones, by player.
    pub guesses: &'a [(PlayerId, G::Input)],
    /// The facts that took effect at this tick, except input changes.
    pub events: &'a [FactOf<G>],
    /// What a player without a seat holds.
    pub hands_off: &'a G::Input,
}

/// A question that a game asked about something other than an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Read {
    Players,
    Joins,
    Leaves,
    Commands,
    CommandsOf(PlayerId),
    Connected(PlayerId),
    /// Every tick reads this, since the outbox and the cursors are part of the state.
    Post,
}

impl<'a, G: Game> TickView<'a, G> {
    pub fn input(&self, player: PlayerId) -> &'a G::Input {
        match self.guesses.binary_search_by_key(&player, |(guessed, _)| *guessed) {
            Ok(at) => &self.guesses[at].1,
            Err(_) => self.roster.seat(player).map_or(self.hands_off, |seat| &seat.input),
        }
    }

    pub fn connected(&self, player: PlayerId) -> bool {
        self.roster.seat(player).is_some_and(|seat| seat.connected)
    }

    pub fn players(&self) -> impl ExactSizeIterator<Item = PlayerId> + use<'a, G> {
        self.roster.seats().iter().map(|seat| seat.player)
    }

    /// The events that `read` looks at.
    pub fn events(&self, read: Read) -> impl Iterator<Item = &'a FactOf<G>> + use<'a, G> {
        self.events.iter().filter(move |Fact { player, kind }| match (read, kind) {
            (Read::Joins, FactKind::Join { .. })
            | (Read::Leaves, FactKind::Leave)
            | (Read::Post, FactKind::Post { .. }) => true,
            (Read::Commands, FactKind::Command { .. }) => *player != NOBODY,
            (Read::CommandsOf(author), FactKind::Command { .. }) => author == *player,
            _ => false,
        })
    }

    /// The player on whose account `read` has another answer in `other`, if it has.
    pub fn answers_differently(&self, other: &Self, read: Read) -> Option<PlayerId> {
        match read {
            Read::Players => first_difference(self.players(), other.players()),
            Read::Connected(player) => {
                (self.connected(player) != other.connected(player)).then_some(player)
            }
            _ => first_difference(self.events(read), other.events(read)).map(|fact| fact.player),
        }
    }

    /// The players who hold another input in `other`.
    pub fn changed_inputs<'s>(&'s self, other: &'s Self) -> impl Iterator<Item = PlayerId> + 's {
        let only_there = other.players().filter(|&player| self.roster.seat(player).is_none());
        self.players().chain(only_there).filter(|&player| self.input(player) != other.input(player))
    }
}

/// The first item that one sequence has and the other lacks at its place.
fn first_difference<T: PartialEq>(
    mut old: impl Iterator<Item = T>,
    mut new: impl Iterator<Item = T>,
) -> Option<T> {
    loop {
        match (old.next(), new.next()) {
            (None, None) => return None,
            (old, new) if old == new => {}
            (old, new) => return new.or(old),
        }
    }
}
