//! The handle that a game loop holds.

use std::time::{Duration, Instant};

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId};
use hushnet_client::{
    CommandId, Frame, InputDelay, LocalSession, Stats,
    hosted::{AreaClient, Session},
};
use hushnet_protocol::Ticket;
use hushnet_runtime::wait;
use hushnet_sim::Game;

use crate::{bundle_writer::BundleWriter, hosted::Hosted, mesh::MeshActors};

/// How long [`Peer::leave`] waits for its last packet to get out.
const FAREWELL: Duration = Duration::from_millis(500);

/// One participant. It is in one area, where it watches until it has an intent and plays while it
/// has one. It can watch other hosted areas too. A mesh, which a [`Lobby`](crate::Lobby) leads to,
/// is one area with no crowd.
///
/// Background threads keep it connected, reconnect it, and keep its game running when no loop
/// calls [`frame`](Self::frame). Dropping it leaves the area.
pub struct Peer<G: Game> {
    mode: Mode<G>,
    players: Vec<PlayerId>,
    bundle_writer: BundleWriter,
    /// An area that it was told to go to, and cannot.
    astray: Option<Error>,
}

pub(crate) enum Mode<G: Game> {
    Hosted(Box<Hosted<G>>),
    Mesh(Box<MeshActors<G>>),
    /// With the start of its clock.
    Local(Box<LocalSession<G>>, Instant),
}

impl<G: Game> Peer<G> {
    pub(crate) fn new(mode: Mode<G>, players: Vec<PlayerId>, bundle_writer: BundleWriter) -> Self {
        Self { mode, players, bundle_writer, astray: None }
    }

    fn hosted(&mut self, needed: &str) -> Result<&mut Hosted<G>, Error> {
        match &mut self.mode {
            Mode::Hosted(hosted) => Ok(hosted),
            Mode::Mesh(..) => {
                Err(Error::new(ErrorKind::Invalid, format!("a mesh has no {needed}")))
            }
            Mode::Local(..) => {
                Err(Error::new(ErrorKind::Invalid, format!("a local game has no {needed}")))
            }
        }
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
        let rules = match &self.mode {
            Mode::Hosted(hosted) => hosted.home().read(Session::rules).flatten(),
            Mode::Mesh(mesh) => Some(mesh.rules),
            Mode::Local(solo, _) => Some(solo.rules),
        };
        rules.expect("connecting waits for the rules").tick_rate
    }

    /// Runs the ticks that are due, and says what to show. Call it once for each picture.
    ///
    /// `intent` is asked for each local player, and is shown the corrected state. `Some` takes or
    /// keeps a seat. `None` is hands off, and after a while gives the seat up.
    ///
    /// When the game hands the first local player over, the peer follows, and its frames show the
    /// new area.
    ///
    /// An intent that is too large, or a move to an area that cannot be had, fails this call alone.
    /// Any other error is final.
    pub fn frame(
        &mut self,
        mut intent: impl FnMut(&G, PlayerId) -> Option<G::Input>,
    ) -> Result<Frame<G>, Error> {
        self.astray.take().map_or(Ok(()), Err)?;
        let by_slot = |slot: usize, seen: &G| intent(seen, self.players[slot]);
        let frame = match &mut self.mode {
            Mode::Hosted(hosted) => hosted.frame(by_slot)?.expect("connecting waits for the state"),
            Mode::Mesh(mesh) => mesh.frame(by_slot)?,
            Mode::Local(solo, origin) => solo.frame(origin.elapsed(), by_slot)?,
        };
        Ok(self.bundle_writer.take(frame))
    }

    /// The area that it is in.
    pub fn area(&self) -> &AreaId {
        match &self.mode {
            Mode::Hosted(hosted) => hosted.area(),
            Mode::Mesh(mesh) => &mesh.area,
            Mode::Local(solo, _) => solo.area(),
        }
    }

    /// Moves to another area by its own choice, as a stranger there. Frames show the old area
    /// until the new one's state is here. A local game starts that area anew.
    pub fn go_to(&mut self, area: AreaId) {
        let is_there = area == *self.area();
        self.astray = match &mut self.mode {
            Mode::Hosted(hosted) => return hosted.go_to(area),
            _ if is_there => None,
            Mode::Mesh(_) => {
                Some(Error::new(ErrorKind::NoSuchArea, format!("a mesh has no way to {area}")))
            }
            Mode::Local(solo, _) => solo.elsewhere(area).map(|other| **solo = other).err(),
        };
    }

    /// Watches these areas, at most eight, beside those that [`Game::interest`] names. It starts on
    /// four new ones a second, and lets go of one a second after it was last wanted.
    pub fn set_interest(&mut self, areas: impl IntoIterator<Item = AreaId>) -> Result<(), Error> {
        self.hosted("other areas")?.set_interest(areas)
    }

    /// A frame of each other area whose state is here, or the reason why it cannot be watched.
    pub fn neighbours(&mut self) -> Vec<Result<Frame<G>, Error>> {
        let frames = self.hosted("other areas").map(Hosted::neighbours).unwrap_or_default();
        frames.into_iter().map(|frame| frame.map(|frame| self.bundle_writer.take(frame))).collect()
    }

    /// Cheers, with a kind from 0 to 7. It needs no seat, and is lost while no link is up.
    pub fn cheer(&mut self, kind: u8) -> Result<(), Error> {
        if let Mode::Local(solo, _) = &mut self.mode {
            return solo.cheer(kind);
        }
        self.hosted("crowd")?.at_home(|session, now| session.cheer(now, kind))
    }

    /// Votes in one of [`Game::polls`]. It needs no seat, and only an identity's first vote counts.
    /// The receipt comes as an `Event::Voted`.
    pub fn vote(&mut self, poll: u64, choice: u8) -> Result<(), Error> {
        if let Mode::Local(solo, _) = &mut self.mode {
            return solo.vote(poll, choice);
        }
        self.hosted("crowd")?.at_home(|session, now| session.vote(now, poll, choice))
    }

    /// Issues a command for a local player who has a seat. It applies exactly once and in order,
    /// or comes back as an `Event::CommandFailed`.
    pub fn command(&mut self, player: PlayerId, command: G::Command) -> Result<CommandId, Error> {
        self.health()?;
        let slot = self.players.iter().position(|&local| local == player).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format!("{player} is not a player of this peer"))
        })?;
        match &mut self.mode {
            Mode::Local(solo, _) => solo.command(slot, command),
            Mode::Hosted(hosted) => hosted.at_home(|s, now| s.command(now, slot, command)),
            Mode::Mesh(mesh) => mesh.session.with(|s, now| s.command(now, slot, command)),
        }
    }

    /// Changes the input delay. No input is lost or doubled by the change. A local game has none.
    pub fn set_input_delay(&mut self, delay: InputDelay) -> Result<(), Error> {
        match &mut self.mode {
            Mode::Hosted(hosted) => hosted.set_input_delay(delay),
            Mode::Mesh(mesh) => mesh.session.with(|session, _| session.set_input_delay(delay)),
            Mode::Local(..) => Ok(()),
        }
    }

    /// Shows a newer ticket, with the same subject, from now on. A ticket is checked whenever a link
    /// opens, so renew it before it expires.
    pub fn set_ticket(&mut self, ticket: &Ticket) -> Result<(), Error> {
        self.hosted("tickets")?.set_ticket(ticket)
    }

    /// What this peer has done so far.
    pub fn stats(&self) -> Stats {
        match &self.mode {
            Mode::Hosted(hosted) => hosted.stats(),
            Mode::Mesh(mesh) => mesh.stats(),
            Mode::Local(solo, _) => solo.stats(),
        }
    }

    /// The error that has ended this peer, if one has.
    pub fn health(&self) -> Result<(), Error> {
        match &self.mode {
            Mode::Hosted(hosted) => hosted.home().is_loaded().map(drop),
            Mode::Mesh(mesh) => mesh.check(),
            Mode::Local(solo, _) => solo.check(),
        }
    }

    /// Leaves the area, and blocks for up to half a second so that the others hear of it even if
    /// the process ends next. In a mesh, a peer that is only dropped counts as disconnected.
    pub fn leave(self) {
        let tasks = match self.mode {
            Mode::Hosted(hosted) => hosted.home().kit.tasks.clone(),
            Mode::Mesh(mesh) => mesh.leave(FAREWELL / 2),
            Mode::Local(..) => return,
        };
        tasks.close();
        wait(async move { drop(tokio::time::timeout(FAREWELL / 2, tasks.wait()).await) });
    }
}

/// Damages a hosted peer's own state, for a drill.
pub fn corrupt<G: Game>(peer: &mut Peer<G>) -> Result<(), Error> {
    peer.hosted("drills").map(|hosted| hosted.at_home(|session, _| session.corrupt()))
}

/// How long the first snapshot may take once the server has answered: the longest broadcast delay,
/// and the largest snapshot at 1 MB/s.
pub(crate) const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(364);
