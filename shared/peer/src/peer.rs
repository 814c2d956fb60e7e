//! The handle that a game loop holds.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId};
use hushnet_client::{
    CommandId, Frame, InputDelay, LocalSession, Stats,
    hosted::{AreaClient, Session},
};
use hushnet_protocol::Ticket;
use hushnet_runtime::wait;
use hushnet_sim::Game;

use crate::{bundle_writer::BundleWriter, hosted::Hosted, mesh::MeshActors};

/// How long [`Peer::leave`] waits for its last packets to be sent.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);

/// A client of a game.
///
/// A peer is in one area at a time. It watches that area until it has an intent, and plays while it
/// has one. In hosted play it can also watch other areas. A mesh, which is started from a
/// [`Lobby`](crate::Lobby), has a single area and no cheers or votes.
///
/// Background threads keep the peer connected, and keep its game running while no loop calls
/// [`frame`](Self::frame). Dropping the peer leaves the area.
pub struct Peer<G: Game> {
    mode: Mode<G>,
    players: Vec<PlayerId>,
    bundle_writer: BundleWriter,
    /// The error of a failed [`go_to`](Self::go_to), which the next frame returns.
    move_error: Option<Error>,
}

pub(crate) enum Mode<G: Game> {
    Hosted(Box<Hosted<G>>),
    Mesh(Box<MeshActors<G>>),
    /// A local game, and the origin of its clock.
    Local(Box<LocalSession<G>>, Instant),
}

impl<G: Game> Peer<G> {
    pub(crate) fn new(mode: Mode<G>, players: Vec<PlayerId>, bundle_writer: BundleWriter) -> Self {
        Self { mode, players, bundle_writer, move_error: None }
    }

    /// The hosted client, or an error that says that this mode lacks the feature `needed`.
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

    /// This area's ticks per second.
    pub fn tick_rate(&self) -> u32 {
        let rules = match &self.mode {
            Mode::Hosted(hosted) => hosted.current().read(Session::rules).flatten(),
            Mode::Mesh(mesh) => Some(mesh.rules),
            Mode::Local(local_session, _) => Some(local_session.rules),
        };
        rules.expect("connecting waits for the rules").tick_rate
    }

    /// Runs the ticks that are due, and returns what to draw. Call this once for each rendered
    /// frame.
    ///
    /// `intent` is called for each local player, with the corrected state. Returning `Some` takes
    /// or keeps a seat. `None` means that the player is not touching the controls, and after a
    /// while gives up the seat.
    ///
    /// When the game hands the first local player over to another area, the peer follows, and its
    /// frames show the new area.
    ///
    /// An intent that is too large or invalid, or a move to an area that cannot be entered, fails
    /// only this call. Any other error is permanent.
    pub fn frame(
        &mut self,
        mut intent: impl FnMut(&G, PlayerId) -> Option<G::Input>,
    ) -> Result<Frame<G>, Error> {
        self.move_error.take().map_or(Ok(()), Err)?;
        let by_slot = |slot: usize, seen: &G| intent(seen, self.players[slot]);
        let frame = match &mut self.mode {
            Mode::Hosted(hosted) => hosted.frame(by_slot)?.expect("connecting waits for the state"),
            Mode::Mesh(mesh) => mesh.frame(by_slot)?,
            Mode::Local(local_session, origin) => local_session.frame(origin.elapsed(), by_slot)?,
        };
        Ok(self.bundle_writer.save_from(frame))
    }

    /// Asks for a seat for a local player. It then keeps the seat, or its place in the queue, even
    /// while it has no intent: until it steps out, or gets an `Event::Unseated` from the host or the game.
    pub fn step_in(&mut self, player: PlayerId) -> Result<(), Error> {
        self.choose_seat(player, true)
    }

    /// Gives up a local player's seat, or its place in the queue, at once. Its intents are ignored
    /// until it has had none for a frame, so a key that is still held does not take a seat again.
    pub fn step_out(&mut self, player: PlayerId) -> Result<(), Error> {
        self.choose_seat(player, false)
    }

    fn choose_seat(&mut self, player: PlayerId, wants_seat: bool) -> Result<(), Error> {
        let slot = self.slot_of(player)?;
        match &mut self.mode {
            Mode::Hosted(hosted) => hosted.choose_seat(slot, wants_seat),
            Mode::Mesh(mesh) => {
                mesh.session.with(|session, _| session.choose_seat(slot, wants_seat))
            }
            Mode::Local(local_session, _) => local_session.choose_seat(slot, wants_seat),
        }
        Ok(())
    }

    /// The slot of a local player, unless the peer has ended.
    fn slot_of(&self, player: PlayerId) -> Result<usize, Error> {
        self.health()?;
        self.players.iter().position(|&local| local == player).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format!("{player} is not a player of this peer"))
        })
    }

    /// The area that the peer is in.
    pub fn area(&self) -> &AreaId {
        match &self.mode {
            Mode::Hosted(hosted) => hosted.area(),
            Mode::Mesh(mesh) => &mesh.area,
            Mode::Local(local_session, _) => local_session.area(),
        }
    }

    /// Moves to another area without a hand-over, so the player arrives there as a newcomer. Frames
    /// show the old area until the new one's state has arrived. A local game starts that area from
    /// its first state.
    pub fn go_to(&mut self, area: AreaId) {
        let is_there = area == *self.area();
        self.move_error = match &mut self.mode {
            Mode::Hosted(hosted) => return hosted.go_to(area),
            _ if is_there => None,
            Mode::Mesh(_) => Some(Error::new(
                ErrorKind::NoSuchArea,
                format!("a mesh cannot move to another area, such as {area}"),
            )),
            Mode::Local(local_session, _) => {
                local_session.start_in_area(area).map(|other| **local_session = other).err()
            }
        };
    }

    /// Watches up to eight areas, in addition to those that [`Game::interest`] returns. After an
    /// initial burst, the peer starts to watch at most four new areas a second. It stops watching
    /// an area one second after the area was last wanted.
    pub fn set_interest(&mut self, areas: impl IntoIterator<Item = AreaId>) -> Result<(), Error> {
        self.hosted("other areas")?.set_interest(areas)
    }

    /// For each watched area, a frame or the reason why it cannot be watched. Areas that are still
    /// loading are left out.
    pub fn neighbours(&mut self) -> Vec<Result<Frame<G>, Error>> {
        let frames = self.hosted("other areas").map(Hosted::neighbours).unwrap_or_default();
        frames
            .into_iter()
            .map(|frame| frame.map(|frame| self.bundle_writer.save_from(frame)))
            .collect()
    }

    /// Starts to fetch up to five minutes of this area's past, in place of any earlier replay. The
    /// live game goes on meanwhile. The peer needs a `web_address` or a `cdn`, from the feature `http`.
    ///
    /// If the server no longer has the first of these ticks, the replay starts later.
    pub fn start_replay(&mut self, ticks: Range<u64>) -> Result<(), Error> {
        self.hosted("replays")?.start_replay(ticks)
    }

    /// Advances the replay, and returns what to draw. `speed` is from 0 to 16, and 0.25 is slow
    /// motion. The replay stays on its last tick until it is stopped.
    ///
    /// Returns `None` while the replay is loading, or if there is none. An error ends the replay,
    /// and leaves the peer usable.
    pub fn replay_frame(&mut self, speed: f32) -> Result<Option<Frame<G>>, Error> {
        self.hosted("replays")?.replay_frame(speed)
    }

    /// Ends the replay, if there is one.
    pub fn stop_replay(&mut self) {
        if let Mode::Hosted(hosted) = &mut self.mode {
            hosted.stop_replay();
        }
    }

    /// Sends a cheer, whose `kind` is from 0 to 7. Cheering needs no seat. A cheer is lost if no
    /// link is up.
    pub fn cheer(&mut self, kind: u8) -> Result<(), Error> {
        if let Mode::Local(local_session, _) = &mut self.mode {
            return local_session.cheer(kind);
        }
        self.hosted("crowd")?.with_current_session(|session, now| session.cheer(now, kind))
    }

    /// Votes in one of [`Game::polls`]. Voting needs no seat. An identity's first vote counts, or
    /// its last one if the poll is revocable. The receipt arrives as an `Event::Voted`.
    pub fn vote(&mut self, poll: u64, choice: u8) -> Result<(), Error> {
        if let Mode::Local(local_session, _) = &mut self.mode {
            return local_session.vote(poll, choice);
        }
        self.hosted("crowd")?.with_current_session(|session, now| session.vote(now, poll, choice))
    }

    /// Points at a position, from 0 at the top left to 1 at the bottom right. Pointing needs no
    /// seat. The newest position is sent twice a second, and counts for 5 s, so call this in every
    /// frame for as long as the user points.
    pub fn point(&mut self, x: f32, y: f32) -> Result<(), Error> {
        if let Mode::Local(local_session, _) = &mut self.mode {
            local_session.point(x, y);
            return Ok(());
        }
        self.hosted("crowd")?.with_current_session(|session, now| session.point(now, x, y))
    }

    /// Issues a command for a local player who has a seat. It applies exactly once and in order,
    /// or comes back as an `Event::CommandFailed`.
    pub fn command(&mut self, player: PlayerId, command: G::Command) -> Result<CommandId, Error> {
        let slot = self.slot_of(player)?;
        match &mut self.mode {
            Mode::Local(local_session, _) => local_session.command(slot, command),
            Mode::Hosted(hosted) => {
                hosted.with_current_session(|s, now| s.command(now, slot, command))
            }
            Mode::Mesh(mesh) => mesh.session.with(|s, now| s.command(now, slot, command)),
        }
    }

    /// Changes the input delay, without losing or duplicating any input. A local game has no input
    /// delay, and ignores this.
    pub fn set_input_delay(&mut self, delay: InputDelay) -> Result<(), Error> {
        match &mut self.mode {
            Mode::Hosted(hosted) => hosted.set_input_delay(delay),
            Mode::Mesh(mesh) => mesh.session.with(|session, _| session.set_input_delay(delay)),
            Mode::Local(..) => Ok(()),
        }
    }

    /// Replaces the ticket with a newer one that has the same subject. Call this before the
    /// old one expires, or the peer ends with the error `Denied`.
    pub fn set_ticket(&mut self, ticket: &Ticket) -> Result<(), Error> {
        self.hosted("tickets")?.set_ticket(ticket)
    }

    /// The peer's statistics so far.
    pub fn stats(&self) -> Stats {
        match &self.mode {
            Mode::Hosted(hosted) => hosted.stats(),
            Mode::Mesh(mesh) => mesh.stats(),
            Mode::Local(local_session, _) => local_session.stats(),
        }
    }

    /// Returns the error that has ended this peer, if any.
    pub fn health(&self) -> Result<(), Error> {
        match &self.mode {
            Mode::Hosted(hosted) => hosted.current().is_loaded().map(drop),
            Mode::Mesh(mesh) => mesh.check(),
            Mode::Local(local_session, _) => local_session.check(),
        }
    }

    /// Leaves the area. Blocks for up to half a second, so that the others are notified even if the
    /// process exits right afterwards. In a mesh, a peer that is dropped without this call counts
    /// as disconnected. Latency that was added with `condition_link` lengthens the wait.
    pub fn leave(self) {
        let mut limit = LEAVE_TIMEOUT / 2;
        let tasks = match self.mode {
            Mode::Hosted(hosted) => {
                let resources = &hosted.current().resources;
                limit += resources.connector.dialer.conditions.longest_delay();
                resources.tasks.clone()
            }
            Mode::Mesh(mesh) => mesh.leave(limit),
            Mode::Local(..) => return,
        };
        tasks.close();
        wait(async move { drop(tokio::time::timeout(limit, tasks.wait()).await) });
    }
}

/// Corrupts a hosted peer's own state, to test desync recovery.
pub fn corrupt<G: Game>(peer: &mut Peer<G>) -> Result<(), Error> {
    peer.hosted("desync drills")
        .map(|hosted| hosted.with_current_session(|session, _| session.corrupt()))
}

/// How long the first snapshot may take once the server has answered: the longest broadcast delay,
/// and the largest snapshot at 1 MB/s.
pub(crate) const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(364);
