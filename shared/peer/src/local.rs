//! The settings of a game with no network.

use std::{
    marker::PhantomData,
    time::{Duration, Instant},
};

use hushnet_base::{AreaId, ClientId, Error};
use hushnet_client::{ClientSettings, LocalSession};
use hushnet_protocol::Rules;
use hushnet_sim::{Game, Setup};
use hushnet_transport::random_number;

use crate::{Peer, bundle_writer::BundleWriter, peer::Mode};

/// Settings for a [`Peer`] that plays with no network. They are checked by [`start`](Self::start).
///
/// Only one area runs, so messages to other areas bounce. The peer is the whole audience for cheers
/// and votes. The game is paused while no loop calls [`Peer::frame`].
#[must_use]
pub struct LocalBuilder<G: Game> {
    settings: ClientSettings,
    rules: Rules,
    setup: Setup,
    game: PhantomData<fn() -> G>,
}

impl<G: Game> Peer<G> {
    /// Creates a builder for a game on this machine alone, with no network.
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
        Self { settings, rules: G::settings().into(), setup: Setup::default(), game: PhantomData }
    }

    /// The area to play. The default is `main`.
    pub fn area(mut self, area: AreaId) -> Self {
        self.settings.area = area;
        self
    }

    /// The setup that the area is created with. By default there is none.
    pub fn setup(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    /// Sets the name that the game sees for the players, of up to 32 bytes.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// The number of players, from 1 (the default) to 8.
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

    /// Ticks per second. The default is the game's.
    pub fn tick_rate(mut self, rate: u32) -> Self {
        self.rules.set_tick_rate(rate);
        self
    }

    /// Creates the game's first state. This opens no socket and starts no thread.
    pub fn start(self) -> Result<Peer<G>, Error> {
        let session = LocalSession::new(self.settings.clone(), self.rules, &self.setup)?;
        Ok(Peer::new(
            Mode::Local(Box::new(session), Instant::now()),
            self.settings.players(),
            BundleWriter::default(),
        ))
    }
}
