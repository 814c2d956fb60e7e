//! What the server commands need from a game. They take it as a value instead of a type parameter,
//! so that they are compiled only once.

use std::sync::Arc;

use hushnet_access::Minter;
use hushnet_base::{AreaId, Error};
use hushnet_host::game::{HostedGame, hosted};
use hushnet_loadtest::Bots;
use hushnet_sim::{Setup, Tools};
use hushnet_transport::{Identity, Url};

pub(crate) struct ServerGame {
    pub rules: Arc<dyn HostedGame>,
    /// The area that is hosted if `--area` names none.
    pub first_area: AreaId,
    /// The setup for bots to play on, if `--setup` gives none.
    pub example_setup: fn() -> Setup,
    /// Creates an empty group of bots, which get their tickets from the minter.
    pub new_bots: fn(Option<Minter>) -> Box<dyn BotGroup>,
}

impl ServerGame {
    pub fn of<G: Tools>() -> Self {
        Self {
            rules: hosted::<G>(),
            first_area: hushnet_tools::first_area::<G>(),
            example_setup: G::example_setup,
            new_bots: |minter| Box::new(Bots::<G>::new(minter)),
        }
    }
}

/// Bots that play until the group is dropped.
pub(crate) trait BotGroup {
    fn add(&mut self, url: &Url, identity: Identity) -> Result<(), Error>;
}

impl<G: Tools> BotGroup for Bots<G> {
    fn add(&mut self, url: &Url, identity: Identity) -> Result<(), Error> {
        self.add_as(url, identity)
    }
}
