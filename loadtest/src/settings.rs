//! A load test's settings, and the checks that its figures must pass.

use std::time::Duration;

use hushnet_access::Minter;
use hushnet_base::{AreaId, Conditions};
use hushnet_http::WebUrl;
use hushnet_peer::{Peer, PeerBuilder};
use hushnet_sim::Game;
use hushnet_transport::{Url, random_number};

use crate::{Figures, Transport, figures::Votes};

/// The settings of a load test. Simulating watchers, slow readers and voters are all counted in
/// [`watchers`](Self::watchers).
#[derive(Clone)]
pub struct LoadSettings {
    /// The server's join URL.
    pub url: Url,
    /// Signs a ticket for each client, if the server needs them.
    pub minter: Option<Minter>,
    /// The transports that the watchers take in turn. There must be at least one.
    pub transports: Vec<Transport>,
    /// The URL of the event's page, if it is not the TCP port beside the join URL's.
    pub web_address: Option<WebUrl>,
    /// The cache from which segments are fetched, if there is one.
    pub cdn: Option<WebUrl>,
    /// The areas to which players and watchers are assigned, round-robin.
    pub areas: Vec<AreaId>,
    /// The number of bots that play.
    pub players: usize,
    /// The number of extra bots that keep switching between watching and playing.
    pub step_in: usize,
    /// The network conditions of all bots' links.
    pub conditions: Conditions,
    /// The total number of watchers.
    pub watchers: usize,
    /// The shortest time over which the watchers join.
    pub ramp: Duration,
    /// How many watchers run the game and compare hashes.
    pub simulating: usize,
    /// How many watchers read slowly.
    pub slow_readers: usize,
    /// How many watchers vote.
    pub voters: usize,
    /// The poll that they vote in, or `None` for the next that opens.
    pub poll: Option<u64>,
    /// How many watchers keep moving a pointer.
    pub pointers: usize,
    /// How many watchers are replaced each second.
    pub churn: usize,
}

/// A ticket for a new subject.
pub(crate) fn fresh_ticket(minter: &Minter) -> String {
    minter.mint_all(&format!("load-{:016x}", random_number()))
}

/// A peer builder, with a new ticket if there is a minter.
pub(crate) fn builder<G: Game>(url: &Url, minter: Option<&Minter>) -> PeerBuilder<G> {
    let ticket = minter.map(|minter| {
        fresh_ticket(minter).parse().expect("a ticket that was just minted is valid")
    });
    match ticket {
        Some(ticket) => Peer::builder(url).ticket(ticket),
        None => Peer::builder(url),
    }
}

impl LoadSettings {
    /// A test with no clients yet, on the URL's area.
    pub fn new(url: Url) -> Self {
        Self {
            minter: None,
            transports: vec![Transport::Quic],
            web_address: None,
            cdn: None,
            areas: vec![url.area().clone()],
            players: 0,
            step_in: 0,
            conditions: Conditions::default(),
            watchers: 0,
            ramp: Duration::ZERO,
            simulating: 0,
            slow_readers: 0,
            voters: 0,
            poll: None,
            pointers: 0,
            churn: 0,
            url,
        }
    }

    /// The names of the checks that these figures fail. Missing clients and votes count as failures
    /// only if the run was `complete`.
    pub fn failures(&self, figures: &Figures, complete: bool) -> Vec<String> {
        let mut failures = Vec::new();
        let mut check = |name: &str, found: u64, needed: u64, has_passed: bool| {
            if !has_passed {
                failures.push(format!("{name} ({found}, and not {needed})"));
            }
        };
        let counts = [
            ("players_playing", figures.players_playing, self.players),
            ("watchers_connected", figures.watchers_connected, self.watchers),
            ("watchers_simulating", figures.watchers_simulating, self.simulating),
        ];
        for (name, found, needed) in counts {
            check(name, found as u64, needed as u64, !complete || found == needed);
        }
        let faults = [
            ("hash_mismatches", figures.hash_mismatches),
            ("feed_gaps", figures.feed_gaps),
            ("watcher_messages_after_join", figures.watcher_messages_after_join),
        ];
        for (name, found) in faults {
            check(name, found, 0, found == 0);
        }
        if let Some(Votes { counted, tally_exact, .. }) =
            figures.votes.as_ref().filter(|_| complete)
        {
            check("votes", *counted, self.voters as u64, *counted == self.voters as u64);
            if *counted == self.voters as u64 && !tally_exact {
                failures.push(format!("votes (the game's tally differs from the {counted} cast)"));
            }
        }
        failures
    }
}

/// How many clients share one socket. Quinn reads only a little from a socket per turn. With more
/// clients, packets on a busy machine would wait in the buffer until their links look dead.
pub(crate) const PER_SOCKET: usize = 16;
