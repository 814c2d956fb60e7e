//! A peer of a mesh: four parts, and the mail between them. Nobody hosts, and nobody seals for
//! another.
//!
//! ```text
//! network -> Links -> Exchange <-> Session <-> the game loop
//!              '<---> Repair  <----->'
//! ```

mod author;
mod chart;
mod chronicle;
mod clock;
mod exchange;
mod intake;
mod links;
mod pulse;
mod repair;
mod router;
mod session;
mod tally;
mod window;

use std::time::Duration;

pub use chronicle::Annal;
pub use exchange::{Exchange, ExchangeMail};
use hushnet_proto::{self as proto, PeerMessage, peer_message};
use hushnet_sim::{Game, World};
pub use links::{Links, LinksMail, Way};
use prost::Message;
pub use repair::{Repair, RepairMail};
pub use router::{Io, Router};
pub use session::{Session, SessionMail};

use self::clock::SharedClock;
use crate::{
    Channel, InvalidSetting, LinkId, Moment, NetAction, Rules,
    admission::{ClientId, no_such_area},
    client::{self, Error, ErrorKind},
    limits,
    rules::micros,
};

/// Mail from one of a peer's parts.
pub enum Mail<G: Game> {
    /// For the transport part.
    Links(LinksMail),
    /// For the sync part.
    Exchange(ExchangeMail),
    /// For the rollback part.
    Session(SessionMail<G>),
    /// For the recovery part.
    Repair(RepairMail),
    /// For the network: open a link to this peer, by this way or a better one.
    Dial(LinkId, ClientId, Way),
    /// For the network.
    Net(NetAction),
}

impl<G: Game> Mail<G> {
    fn send(link: LinkId, kind: peer_message::Kind) -> Self {
        let ordered = matches!(kind, peer_message::Kind::Chart(_));
        let channel = if ordered { Channel::Stream } else { Channel::Datagram };
        let message = PeerMessage { kind: Some(kind) }.encode_to_vec();
        Self::Net(NetAction::Send(link, channel, message.into()))
    }
}

/// What all peers of one mesh agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charter {
    /// Tells this mesh from all others, and seeds the game's random generator.
    pub id: u64,
    /// The timing. The prediction limit and the flush interval mean nothing here.
    pub rules: Rules,
    /// How long after its time a tick takes relayed facts. Then it is final.
    pub grace: Duration,
    /// How many may play at once.
    pub seats: usize,
    /// How long a disconnected player keeps its seat.
    pub seat_hold: Duration,
}

impl Charter {
    /// The defaults.
    pub fn new(id: u64) -> Self {
        let (grace, seat_hold) = (Duration::from_millis(300), Duration::from_secs(30));
        Self { id, rules: Rules::default(), grace, seats: 16, seat_hold }
    }

    /// Checks every range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let Rules { tick_rate, checkpoint_ticks, acceptance, .. } = self.rules;
        self.rules.validate()?;
        // The hash window must outlast any delay between two neighbours.
        let checkpoints = tick_rate / 2..=tick_rate * 10;
        InvalidSetting::check("the ticks per checkpoint", checkpoint_ticks, checkpoints)?;
        InvalidSetting::check("the grace window", self.grace, acceptance..=Duration::from_secs(2))?;
        InvalidSetting::check("the number of seats", self.seats, 1..=limits::MESH_SEATS)?;
        let holds = Duration::ZERO..=Duration::from_secs(3600);
        InvalidSetting::check("the time that a seat is held", self.seat_hold, holds)
    }
}

impl From<Charter> for proto::Charter {
    fn from(charter: Charter) -> Self {
        Self {
            id: charter.id,
            rules: Some(charter.rules.into()),
            grace_ms: charter.grace.as_millis() as u32,
            seats: charter.seats as u32,
            seat_hold_ms: charter.seat_hold.as_millis() as u32,
        }
    }
}

impl TryFrom<proto::Charter> for Charter {
    type Error = InvalidSetting;

    fn try_from(wire: proto::Charter) -> Result<Self, InvalidSetting> {
        let charter = Self {
            id: wire.id,
            rules: wire.rules.unwrap_or_default().try_into()?,
            grace: Duration::from_millis(wire.grace_ms.into()),
            seats: wire.seats as usize,
            seat_hold: Duration::from_millis(wire.seat_hold_ms.into()),
        };
        charter.validate().map(|()| charter)
    }
}

/// How a peer behaves.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Who it is, and how it plays.
    pub peer: client::Settings,
    /// What it agrees on with the others.
    pub charter: Charter,
    /// One peer makes the first state, and starts the clock after this wait. All others get both
    /// from a neighbour. After that it is a peer like any other.
    pub founds_in: Option<Duration>,
    /// Whether it also tells its neighbours the hashes of checkpoints that are not final.
    pub open_hashes: bool,
}

/// The parts of one peer.
pub struct Parts<G: Game> {
    /// Links, liveness and the clock.
    pub links: Links<G>,
    /// Deltas, acks and the graph.
    pub exchange: Exchange<G>,
    /// The timeline and the game.
    pub session: Session<G>,
    /// Hash windows, verdicts and transfers.
    pub repair: Repair<G>,
}

impl<G: Game> Parts<G> {
    /// A peer with no neighbours yet. The settings must be valid.
    pub fn new(now: Moment, settings: Settings) -> Result<Self, Error> {
        let Settings { peer, charter, founds_in, .. } = &settings;
        let Rules { first_tick, tick_rate, .. } = charter.rules;
        let first_time = charter.rules.time_of(first_tick);
        let clock = founds_in.map(|wait| SharedClock::reading(first_time - micros(wait), now));
        let mut parts = Self {
            links: Links::new(&settings, clock),
            exchange: Exchange::new(peer.client),
            repair: Repair::new(peer.client, charter.rules),
            session: Session::new(settings.clone(), clock),
        };
        if founds_in.is_some() {
            let unknown = || Error::new(ErrorKind::NoSuchArea, no_such_area(&peer.area));
            let game = G::new(&peer.area).ok_or_else(unknown)?;
            parts.session.found(now, World::new(game, first_tick, tick_rate, charter.id))?;
        }
        Ok(parts)
    }
}
