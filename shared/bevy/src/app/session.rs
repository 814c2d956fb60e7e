//! The resources that hold an app's peer and its players' intents.

use std::{collections::BTreeMap, sync::Arc};

use bevy_ecs::prelude::*;
use bevy_state::prelude::*;
use hushnet::{Connecting, Error, Frame, Game, Peer, PlayerId, Stats, Status};
use parking_lot::Mutex;

/// How the app takes part. Most variants are those of [`Status`], and [`Session::frame`] has their details.
#[derive(States, Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PeerState {
    /// There is no [`Session`].
    #[default]
    Offline,
    /// The game's state has not arrived yet.
    Connecting,
    /// The area is counting down.
    Starting,
    /// An operator has paused the area.
    Paused,
    /// The peer has no seat, and wants none.
    Watching,
    /// A seat is on its way.
    Joining,
    /// The peer waits in the queue for a seat.
    Queued,
    /// The peer has a seat.
    Playing,
    /// The link is up, but no new tick arrives.
    WaitingForHost,
    /// The link is down, and the peer is dialling again.
    Reconnecting,
    /// The recording is over.
    Ended,
    /// The peer has stopped for good, and [`Session::error`] says why. Its last picture stays.
    Failed,
}

/// The input that each local player wants to hold. It stays until it is set again.
///
/// An input takes or keeps a seat. `None` means that the player is not touching the controls, and
/// gives up the seat after a while.
#[derive(Resource, Clone)]
pub struct Intent<G: Game>(BTreeMap<usize, G::Input>);

impl<G: Game> Default for Intent<G> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<G: Game> Intent<G> {
    /// Sets the intent of the first local player.
    pub fn set(&mut self, input: Option<G::Input>) {
        self.set_for(0, input);
    }

    /// Sets the intent of the local player at this index of [`Peer::players`].
    pub fn set_for(&mut self, index: usize, input: Option<G::Input>) {
        match input {
            Some(input) => self.0.insert(index, input),
            None => self.0.remove(&index),
        };
    }
}

enum Link<G: Game> {
    Connecting(Connecting<G>),
    /// A resource must be `Sync`, and a peer is not.
    Running(Mutex<Peer<G>>),
    Failed(Error),
}

/// The app's peer. Insert one to play or watch, and remove it to leave.
///
/// Make it `from` a local, hosted or mesh [`Peer`], or from a [`Connecting`] so that no frame blocks.
#[derive(Resource)]
pub struct Session<G: Game> {
    /// This is `None` only while the session is dropped.
    link: Option<Link<G>>,
    frame: Option<Arc<Frame<G>>>,
}

impl<G: Game> From<Peer<G>> for Session<G> {
    fn from(peer: Peer<G>) -> Self {
        Self { link: Some(Link::Running(peer.into())), frame: None }
    }
}

impl<G: Game> From<Connecting<G>> for Session<G> {
    fn from(connecting: Connecting<G>) -> Self {
        Self { link: Some(Link::Connecting(connecting)), frame: None }
    }
}

impl<G: Game> Session<G> {
    /// The peer, once it has connected and until it fails. Use it to issue commands, cheer or vote,
    /// and leave [`Peer::frame`] to the plugin.
    pub fn peer_mut(&mut self) -> Option<&mut Peer<G>> {
        if let Some(Link::Running(peer)) = &mut self.link { Some(peer.get_mut()) } else { None }
    }

    fn read<T>(&self, read: impl FnOnce(&Peer<G>) -> T) -> Option<T> {
        if let Some(Link::Running(peer)) = &self.link { Some(read(&peer.lock())) } else { None }
    }

    /// Whether this is one of the local players.
    pub fn is_local(&self, player: PlayerId) -> bool {
        self.read(|peer| peer.players().contains(&player)).unwrap_or(false)
    }

    /// The peer's statistics, while there is a peer.
    pub fn stats(&self) -> Option<Stats> {
        self.read(Peer::stats)
    }

    /// The newest frame, with the crowd, the polls and the setup.
    pub fn frame(&self) -> Option<&Frame<G>> {
        self.frame.as_deref()
    }

    /// Why the peer has stopped, if it has.
    pub fn error(&self) -> Option<&Error> {
        if let Some(Link::Failed(error)) = &self.link { Some(error) } else { None }
    }

    /// Runs the ticks that are due. Returns a new frame if there is a peer.
    pub(super) fn advance(&mut self, intent: &Intent<G>) -> Result<Option<Arc<Frame<G>>>, Error> {
        if let Some(Link::Connecting(connecting)) = &mut self.link
            && let Some(peer) = connecting.try_finish().map_err(|error| self.fail(error))?
        {
            self.link = Some(Link::Running(peer.into()));
        }
        let Some(peer) = self.peer_mut() else { return Ok(None) };
        let players = peer.players().to_vec();
        let intent_of =
            |player| intent.0.get(&players.iter().position(|&it| it == player)?).cloned();
        match peer.frame(|_, player| intent_of(player)) {
            Ok(frame) => Ok(Some(self.frame.insert(Arc::new(frame)).clone())),
            Err(error) if peer.health().is_ok() => Err(error),
            Err(error) => Err(self.fail(error)),
        }
    }

    fn fail(&mut self, error: Error) -> Error {
        self.link = Some(Link::Failed(error.clone()));
        error
    }

    pub(super) fn state(&self) -> PeerState {
        match self.frame().map(Frame::status) {
            _ if self.error().is_some() => PeerState::Failed,
            None => PeerState::Connecting,
            Some(Status::Starting { .. }) => PeerState::Starting,
            Some(Status::Paused) => PeerState::Paused,
            Some(Status::Joining) => PeerState::Joining,
            Some(Status::Queued { .. }) => PeerState::Queued,
            Some(Status::Playing) => PeerState::Playing,
            Some(Status::Stalled | Status::WaitingForHost) => PeerState::WaitingForHost,
            Some(Status::Reconnecting) => PeerState::Reconnecting,
            Some(Status::Ended) => PeerState::Ended,
            Some(_) => PeerState::Watching,
        }
    }
}

/// Tells the others that the peer leaves, which takes up to half a second.
impl<G: Game> Drop for Session<G> {
    fn drop(&mut self) {
        if let Some(Link::Running(peer)) = self.link.take() {
            peer.into_inner().leave();
        }
    }
}
