//! What a test does, and what it must find.

use std::time::Duration;

use hushnet_access::Minter;
use hushnet_base::{AreaId, Conditions};
use hushnet_peer::{Peer, PeerBuilder};
use hushnet_sim::Game;
use hushnet_transport::{Url, random_number};

use crate::{Figures, figures::Votes};

/// What a test does. The kinds of watcher are all among [`watchers`](Self::watchers).
#[derive(Clone)]
pub struct Plan {
    /// The server.
    pub url: Url,
    /// Signs a ticket for each client, if the server needs them.
    pub minter: Option<Minter>,
    /// Players and watchers are dealt out to these in turn.
    pub areas: Vec<AreaId>,
    /// Bots.
    pub players: usize,
    /// Further bots that keep stepping in and out.
    pub step_in: usize,
    /// The links of both.
    pub conditions: Conditions,
    /// Watchers.
    pub watchers: usize,
    /// The time over which they join, at the least.
    pub ramp: Duration,
    /// Those that run the game.
    pub simulating: usize,
    /// Those that read slowly.
    pub slow_readers: usize,
    /// Those that vote.
    pub voters: usize,
    /// Those that are replaced each second.
    pub churn: usize,
}

/// A ticket for a new subject.
pub(crate) fn fresh_ticket(minter: &Minter) -> String {
    minter.mint_all(&format!("load-{:016x}", random_number()))
}

/// A peer's settings, with a ticket if there is a minter.
pub(crate) fn builder<G: Game>(url: &Url, minter: Option<&Minter>) -> PeerBuilder<G> {
    let ticket =
        minter.map(|minter| fresh_ticket(minter).parse().expect("it has just been minted"));
    ticket.into_iter().fold(Peer::builder(url), PeerBuilder::ticket)
}

impl Plan {
    /// The names of the checks that these figures fail. Unless the run was `complete`, clients
    /// may be missing.
    pub fn failures(&self, figures: &Figures, complete: bool) -> Vec<&'static str> {
        let voted = |votes: &Votes| votes.tally_exact && votes.counted == self.voters as u64;
        let checks = [
            ("players_playing", !complete || figures.players_playing >= self.players),
            ("watchers_connected", !complete || figures.watchers_connected == self.watchers),
            ("watchers_simulating", !complete || figures.watchers_simulating == self.simulating),
            ("hash_mismatches", figures.hash_mismatches == 0),
            ("feed_gaps", figures.feed_gaps == 0),
            ("watcher_messages_after_join", figures.watcher_messages_after_join == 0),
            ("votes", !complete || figures.votes.as_ref().is_none_or(voted)),
        ];
        checks.into_iter().filter(|(_, passed)| !passed).map(|(name, _)| name).collect()
    }
}

/// Clients on one socket. Quinn reads little from a socket in one turn, so on a busy machine more
/// would wait in its buffer until their links look dead.
pub(crate) const PER_SOCKET: usize = 16;
