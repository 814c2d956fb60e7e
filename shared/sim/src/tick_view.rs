//! Everything that a game can read from outside during one tick.

use hushnet_base::PlayerId;

use crate::{Fact, FactKind, FactOf, Game, NOBODY, Roster};

/// The inputs and events of one tick. A correction compares the old view with the new one.
pub(crate) struct TickView<'a, G: Game> {
    pub roster: &'a Roster<G::Input>,
    /// The results of [`Game::predict`], sorted by player. They override the roster's inputs.
    pub guesses: &'a [(PlayerId, G::Input)],
    /// The facts that took effect at this tick, except input changes.
    pub events: &'a [FactOf<G>],
    /// The input of a player who has no seat.
    pub default_input: &'a G::Input,
}

/// A read of something other than a player's input or the crowd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Read {
    Players,
    Joins,
    Leaves,
    Commands,
    CommandsOf(PlayerId),
    Connected(PlayerId),
    /// Messages between areas. Every tick counts as reading them, because they change the outbox
    /// and the cursors, which are part of the state.
    Messages,
    /// The winners of draws. A tick counts as reading them while any draw is open.
    Draws,
}

impl<'a, G: Game> TickView<'a, G> {
    pub fn input(&self, player: PlayerId) -> &'a G::Input {
        match self.guesses.binary_search_by_key(&player, |(guessed, _)| *guessed) {
            Ok(at) => &self.guesses[at].1,
            Err(_) => self.roster.seat(player).map_or(self.default_input, |seat| &seat.input),
        }
    }

    pub fn connected(&self, player: PlayerId) -> bool {
        self.roster.seat(player).is_some_and(|seat| seat.connected)
    }

    pub fn players(&self) -> impl ExactSizeIterator<Item = PlayerId> + use<'a, G> {
        self.roster.seats().iter().map(|seat| seat.player)
    }

    /// The events that make up the answer to `read`.
    pub fn events(&self, read: Read) -> impl Iterator<Item = &'a FactOf<G>> + use<'a, G> {
        self.events.iter().filter(move |Fact { player, kind }| match (read, kind) {
            (Read::Joins, FactKind::Join { .. })
            | (Read::Leaves, FactKind::Leave)
            | (Read::Draws, FactKind::Drawn(_))
            | (Read::Messages, FactKind::Message { .. }) => true,
            (Read::Commands, FactKind::Command { .. }) => *player != NOBODY,
            (Read::CommandsOf(issuer), FactKind::Command { .. }) => issuer == *player,
            _ => false,
        })
    }

    /// If `read` has a different answer in `other`, returns the player who causes the difference.
    pub fn answers_differently(&self, other: &Self, read: Read) -> Option<PlayerId> {
        match read {
            Read::Players => first_difference(self.players(), other.players()),
            Read::Connected(player) => {
                (self.connected(player) != other.connected(player)).then_some(player)
            }
            _ => first_difference(self.events(read), other.events(read)).map(|fact| fact.player),
        }
    }

    /// The players whose input is different in `other`.
    pub fn changed_inputs<'s>(&'s self, other: &'s Self) -> impl Iterator<Item = PlayerId> + 's {
        let only_in_other = other.players().filter(|&player| self.roster.seat(player).is_none());
        self.players()
            .chain(only_in_other)
            .filter(|&player| self.input(player) != other.input(player))
    }
}

/// Finds the first position at which two sequences differ, and returns the item there: the new one,
/// or the old one if `new` has ended.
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
