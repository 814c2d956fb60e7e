//! A participant in a hosted area: four parts, and the mail between them.
//!
//! ```text
//! network -> Links -> Exchange <-> Session <-> the game loop
//!              '----> Repair  <-----'
//! ```
//!
//! A participant has up to two links. The feed link makes it a watcher. Its first intent opens
//! the host link, and once it has a seat there the feed link is closed.

mod author;
mod checks;
pub(crate) mod delay;
mod error;
pub(crate) mod evidence;
mod exchange;
mod follower;
mod frame;
mod links;
mod motion;
mod moving;
mod playout;
mod repair;
mod roamer;
mod router;
mod session;
mod solo;
pub(crate) mod stage;
mod ticket;
mod voice;

use std::time::Duration;

pub use delay::InputDelay;
pub use error::{Error, ErrorKind};
pub use exchange::{Exchange, ExchangeMail};
pub use follower::Update;
pub use frame::{
    CommandFailure, CommandId, Event, Frame, LeaveReason, Stats, Status, VoteOutcome, offer_bundle,
};
use hushnet_sim::{AreaId, Game, PlayerId};
pub use links::{Greeting, Links, LinksMail};
pub use motion::{Curve, Motion};
pub use repair::{Repair, RepairMail, Verdict};
pub use roamer::{Member, Roamer};
pub use router::{Inline, Router};
pub use session::{Session, SessionMail};
pub use solo::Solo;
pub use ticket::{Ticket, client_of_subject, holder_of, key_of_secret};
pub use voice::Voice;

use crate::{InvalidSetting, LinkId, NetAction, admission::ClientId, codec::check_name, limits};

/// What a link is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Watching: sealed, filtered facts on the ordered stream.
    Feed,
    /// Playing: all facts, both ways, as datagrams.
    Host,
}

/// One value for each [`Route`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByRoute<T> {
    feed: T,
    host: T,
}

impl<T> std::ops::Index<Route> for ByRoute<T> {
    type Output = T;

    fn index(&self, route: Route) -> &T {
        if route == Route::Feed { &self.feed } else { &self.host }
    }
}

impl<T> std::ops::IndexMut<Route> for ByRoute<T> {
    fn index_mut(&mut self, route: Route) -> &mut T {
        if route == Route::Feed { &mut self.feed } else { &mut self.host }
    }
}

/// Mail from one of a participant's parts.
pub enum Mail<G: Game> {
    /// For the transport part.
    Links(LinksMail),
    /// For the sync part.
    Exchange(ExchangeMail),
    /// For the rollback part.
    Session(SessionMail<G>),
    /// For the recovery part.
    Repair(RepairMail),
    /// For the network: open a link to this address, or else to those in the URL.
    Dial(LinkId, Route, Option<String>),
    /// For the network.
    Net(NetAction),
}

/// How a participant behaves.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The area that it takes part in.
    pub area: AreaId,
    /// Who it is.
    pub client: ClientId,
    /// What it shows to be let in, or nothing.
    pub ticket: String,
    /// A random number, new in each process.
    pub instance: u64,
    /// What its players are called.
    pub name: String,
    /// How many players share this connection.
    pub local_players: usize,
    /// How many ticks ahead its intents apply.
    pub input_delay: InputDelay,
    /// How long a player with no intent keeps its seat.
    pub passive_after: Duration,
    /// Whether it makes a bundle of each desync, in hosted play.
    pub keeps_evidence: bool,
    /// How many areas the peer has entered or watched before this one. It keeps their effects' ids apart.
    pub areas_before: u64,
}

impl Settings {
    /// The default of [`passive_after`](Self::passive_after).
    pub const PASSIVE_AFTER: Duration = Duration::from_secs(3);

    /// The defaults, for one local player.
    pub fn new(area: AreaId, client: ClientId, instance: u64) -> Self {
        Self {
            area,
            client,
            ticket: String::new(),
            instance,
            name: String::new(),
            local_players: 1,
            input_delay: InputDelay::default(),
            passive_after: Self::PASSIVE_AFTER,
            keeps_evidence: false,
            areas_before: 0,
        }
    }

    /// Checks every setting's range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        check_name(&self.name).map_err(|cause| InvalidSetting(cause.to_string()))?;
        let players = 1..=limits::LOCAL_PLAYERS;
        InvalidSetting::check("the number of local players", self.local_players, players)?;
        let times = Duration::from_secs(1)..=Duration::from_secs(86_400);
        InvalidSetting::check("the time before going passive", self.passive_after, times)?;
        self.input_delay.validate()
    }

    /// The id of its first effect.
    fn first_effect(&self) -> u64 {
        self.areas_before << 40
    }

    /// The local players, by slot.
    pub fn players(&self) -> Vec<PlayerId> {
        self.client.players().take(self.local_players).collect()
    }
}

/// The parts of one participant.
pub struct Parts<G: Game> {
    /// Links, liveness and clock samples.
    pub links: Links<G>,
    /// Deltas and acks.
    pub exchange: Exchange<G>,
    /// The timeline and the game.
    pub session: Session<G>,
    /// Verdicts and snapshots.
    pub repair: Repair<G>,
}

impl<G: Game> Parts<G> {
    /// A participant that starts out watching. The settings must be valid.
    pub fn new(settings: Settings) -> Self {
        Self {
            links: Links::new(settings.instance),
            exchange: Exchange::new(),
            session: Session::new(settings),
            repair: Repair::new(),
        }
    }
}
