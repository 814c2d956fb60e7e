//! The handle that a game loop holds.

use std::{sync::Arc, time::Duration};

use hushnet_actor::{Crew, Station, wait};
use hushnet_sim::{Game, PlayerId};
use hushnet_sync::client::{CommandId, Error, ErrorKind, Frame, InputDelay, Session, Stats};
use hushnet_transport::Url;

use crate::{PeerBuilder, wiring::Wiring};

/// How long [`Peer::leave`] waits for its last packet to get out.
const FAREWELL: Duration = Duration::from_millis(500);

/// One participant in an area. It watches until it has an intent, and plays while it has one.
///
/// Background threads keep it connected, reconnect it, and keep its game running when no loop
/// calls [`frame`](Self::frame). Dropping it leaves the area.
pub struct Peer<G: Game> {
    pub(crate) crew: Crew,
    wiring: Arc<Wiring<G>>,
    session: Arc<Station<Session<G>>>,
    players: Vec<PlayerId>,
}

impl<G: Game> Peer<G> {
    pub(crate) fn new(
        crew: Crew,
        wiring: Arc<Wiring<G>>,
        session: Arc<Station<Session<G>>>,
        players: Vec<PlayerId>,
    ) -> Self {
        Self { crew, wiring, session, players }
    }

    /// Connects with the default settings, and blocks until the game's state is here.
    pub fn connect(url: &Url) -> Result<Self, Error> {
        Self::builder(url).connect()
    }

    /// Settings for a peer that will join this URL.
    pub fn builder(url: &Url) -> PeerBuilder<G> {
        PeerBuilder::new(url.clone())
    }

    /// The id that the first local player has in the game, whenever it has a seat.
    pub fn player(&self) -> PlayerId {
        self.players[0]
    }

    /// The ids of all local players.
    pub fn players(&self) -> &[PlayerId] {
        &self.players
    }

    /// How many ticks make a second in this area.
    pub fn tick_rate(&self) -> u32 {
        let rules = self.session.read(Session::rules);
        rules.expect("connecting waits for the rules").tick_rate
    }

    /// Runs the ticks that are due, and says what to show. Call it once for each picture.
    ///
    /// `intent` is asked for each local player, and is shown the corrected state. `Some` takes or
    /// keeps a seat. `None` is hands off, and after a while gives the seat up.
    ///
    /// An intent that is too large fails this call alone. Any other error is final.
    pub fn frame(
        &mut self,
        mut intent: impl FnMut(&G, PlayerId) -> Option<G::Input>,
    ) -> Result<Frame<G>, Error> {
        self.check()?;
        let by_slot = |slot: usize, seen: &G| intent(seen, self.players[slot]);
        let frame = self.session.with(|session, now| session.frame(now, by_slot))?;
        Ok(frame.expect("connecting waits for the first state"))
    }

    /// Issues a command for a local player who has a seat. It applies exactly once and in order,
    /// or comes back as an `Event::CommandFailed`.
    pub fn command(&mut self, player: PlayerId, command: G::Command) -> Result<CommandId, Error> {
        self.check()?;
        let slot = self.players.iter().position(|&local| local == player).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format!("{player} is not a player of this peer"))
        })?;
        self.session.with(|session, now| session.command(now, slot, command))
    }

    /// Changes the input delay. No input is lost or doubled by the change.
    pub fn set_input_delay(&mut self, delay: InputDelay) -> Result<(), Error> {
        self.session.with(|session, _| session.set_input_delay(delay))
    }

    /// What this peer has done so far.
    pub fn stats(&self) -> Stats {
        self.session.read(Session::stats)
    }

    /// The error that has ended this peer, if one has.
    pub fn check(&self) -> Result<(), Error> {
        match self.crew.failure() {
            Some(cause) => Err(Error::new(ErrorKind::Stopped, format!("an actor failed: {cause}"))),
            None => self.session.read(Session::check),
        }
    }

    /// Leaves the area, and blocks for up to half a second so that the server hears of it even if
    /// the process ends next.
    pub fn leave(self) {
        let tasks = self.wiring.tasks.clone();
        drop(self);
        wait(async move { drop(tokio::time::timeout(FAREWELL, tasks.wait()).await) });
    }
}

impl<G: Game> Drop for Peer<G> {
    fn drop(&mut self) {
        self.wiring.hang_up();
    }
}
