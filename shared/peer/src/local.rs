//! The settings of a game with no network.

use std::{
    marker::PhantomData,
    time::{Duration, Instant},
};

use hushnet_base::{AreaId, ClientId, Error};
use hushnet_client::{ClientSettings, LocalSession};
use hushnet_protocol::Rules;
use hushnet_sim::Game;
use hushnet_transport::random_number;

use crate::{Peer, bundle_writer::BundleWriter, peer::Mode};

/// Settings for a [`Peer`] that plays on its own. They are checked by [`start`](Self::start).
///
/// It has one area, so a message to another comes back. It is also its whole audience. The game
/// stands still while no loop calls [`Peer::frame`].
#[must_use]
pub struct LocalBuilder<G: Game> {
    settings: ClientSettings,
    rules: Rules,
    game: PhantomData<fn() -> G>,
}

impl<G: Game> Peer<G> {
    /// Settings for a game on this machine alone, with no network.
    pub fn local() -> LocalBuilder<G> {
        LocalBuilder::new()
    }
}

impl<G: Game> LocalBuilder<G> {
    pub(crate) fn new() -> Self {
        let settings = ClientSettings::new(
            AreaId::default(),
            ClientId::from_key_hash(&[1; 32]),
            random_number(),
        );
        Self { settings, rules: Rules::default(), game: PhantomData }
    }

    /// The area to play. The default is `main`.
    pub fn area(mut self, area: AreaId) -> Self {
        self.settings.area = area;
        self
    }

    /// What the game is told that its players are called: up to 32 bytes.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// How many play, from 1 (the default) to 8.
    pub fn local_players(mut self, local_players: usize) -> Self {
        self.settings.local_players = local_players;
        self
    }

    /// How long a player with no intent keeps its seat. The default is 3 s.
    pub fn passive_after(mut self, passive_after: Duration) -> Self {
        self.settings.passive_after = passive_after;
        self
    }

    /// The seed of the game's random generator. The default is random.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.instance = seed;
        self
    }

    /// How many ticks make a second. The default is 60.
    pub fn tick_rate(mut self, rate: u32) -> Self {
        self.rules.set_tick_rate(rate);
        self
    }

    /// Makes the game's first state. It opens no socket and starts no thread.
    pub fn start(self) -> Result<Peer<G>, Error> {
        let solo = LocalSession::new(self.settings.clone(), self.rules)?;
        Ok(Peer::new(
            Mode::Local(Box::new(solo), Instant::now()),
            self.settings.players(),
            BundleWriter::default(),
        ))
    }
}
