//! The handle by which peers find each other, and start a mesh.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use hushnet_base::{Error, ErrorKind, printable};
use hushnet_client::{
    ClientSettings,
    mesh::{PeerSettings, Repair, Session},
};
use hushnet_proto::{LeaveLobby, LobbyAnswer, lobby_request::Kind};
use hushnet_protocol::{admission::no_such_area, check_lobby};
use hushnet_runtime::wait;
use hushnet_sim::Game;
use hushnet_transport::{Identity, Url, addresses_of};
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use super::{
    MeshActors, MeshSettings,
    lobby_client::{LobbyClient, State},
};
use crate::{
    Peer,
    bundle_writer::BundleWriter,
    peer::{Mode, SNAPSHOT_TIMEOUT},
};

/// How long the first link to another member may take, beside the connect timeout.
const MEETING: Duration = Duration::from_secs(10);
/// How long a host has to come back to a directory that has started again.
const HOST_AWAY: Duration = Duration::from_secs(5);
/// How long the other mirrors are waited for once one has answered.
const STRAGGLERS: Duration = Duration::from_millis(300);

/// A lobby that can be joined.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listing {
    members: Vec<String>,
    started: bool,
}

impl Listing {
    /// The members' handles, the host's first. Any of them leads into the lobby.
    pub fn members(&self) -> &[String] {
        &self.members
    }

    /// Whether its game is running.
    pub fn has_started(&self) -> bool {
        self.started
    }
}

/// A name in the directories, and a place in at most one of their lobbies. It comes from
/// [`PeerBuilder::lobby`](crate::PeerBuilder::lobby), and leads to a game with no host.
///
/// Calls that need a directory block for at most the connect timeout.
pub struct Lobby<G: Game> {
    guest: Arc<LobbyClient>,
    stop: DropGuard,
    handle: String,
    settings: ClientSettings,
    open_hashes: bool,
    bundle_writer: BundleWriter,
    timeout: Duration,
    founds: bool,
    game: PhantomData<fn() -> G>,
}

fn denied(reason: &str) -> Error {
    Error::new(ErrorKind::Lobby, printable(reason))
}

impl<G: Game> Lobby<G> {
    pub(crate) fn connect(
        url: Url,
        identity: Identity,
        settings: ClientSettings,
        (open_hashes, bundle_writer): (bool, BundleWriter),
        limit: Duration,
    ) -> Result<Self, Error> {
        if settings.name.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "a lobby needs a name for others to find"));
        }
        wait(async move {
            let guest = LobbyClient::start::<G>(&url, identity, &settings).await?;
            let stop = guest.stop.clone().drop_guard();
            let handle =
                |state: &State| state.mirrors.iter().find_map(|mirror| mirror.handle.clone());
            let all_heard = |state: &State| {
                state.mirrors.iter().all(|m| m.handle.is_some() || m.failure.is_some())
            };
            if !guest.until(limit, |state| handle(state).is_some() || all_heard(state)).await {
                let silence = format!(
                    "cannot reach {}: no answer within {:.1} s",
                    addresses_of(&url),
                    limit.as_secs_f64()
                );
                return Err(Error::new(ErrorKind::Unreachable, silence));
            }
            guest.until(STRAGGLERS, all_heard).await;
            let handle = handle(&guest.state.borrow());
            let handle = handle.ok_or_else(|| guest.silence())?;
            Ok(Self {
                guest,
                stop,
                handle,
                settings,
                open_hashes,
                bundle_writer,
                timeout: limit,
                founds: false,
                game: PhantomData,
            })
        })
    }

    /// The name by which others find this peer, like `ada#1234`.
    pub fn handle(&self) -> &str {
        &self.handle
    }

    /// Returns the first answer that is no denial.
    fn ask(&self, request: Kind) -> Result<LobbyAnswer, Error> {
        let (guest, limit) = (self.guest.clone(), self.timeout);
        let answers =
            wait(
                async move { guest.ask(request, limit, |answer| answer.denial.is_empty()).await },
            )?;
        let granted = answers.iter().find(|answer| answer.denial.is_empty());
        granted.cloned().ok_or_else(|| denied(&answers[0].denial))
    }

    /// The open lobbies of this game with a member whose handle starts with a text: up to 32 from
    /// each directory.
    pub fn find(&self, start: &str) -> Result<Vec<Listing>, Error> {
        let (guest, request, limit) =
            (self.guest.clone(), Kind::Find(printable(start)), self.timeout);
        let answers = wait(async move { guest.ask(request, limit, |_| false).await })?;
        let listings = answers
            .into_iter()
            .flat_map(|answer| answer.listings)
            .filter(|l| !l.members.is_empty());
        let listings = listings.map(|listing| Listing {
            members: listing.members.iter().map(|member| printable(member)).collect(),
            started: listing.started,
        });
        let mut listings: Vec<_> = listings.collect();
        listings.sort();
        listings.dedup_by(|a, b| a.members[0] == b.members[0]);
        Ok(listings)
    }

    fn enter(&mut self, lobby: hushnet_proto::Lobby) -> Result<(), Error> {
        check_lobby(&lobby).map_err(|cause| denied(&cause))?;
        self.founds = false;
        self.guest.state.send_modify(|state| state.move_to(Some(lobby.clone())));
        self.ask(Kind::Enter(lobby)).map(drop).inspect_err(|_| self.leave())
    }

    /// Opens a lobby for the URL's area, and leaves any other.
    pub fn host(&mut self, settings: &MeshSettings) -> Result<(), Error> {
        let unknown = || Error::new(ErrorKind::NoSuchArea, no_such_area(&self.settings.area));
        G::new(&self.settings.area).ok_or_else(unknown)?;
        self.enter(settings.lobby(&self.settings)?)
    }

    /// Joins the lobby that the peer with this handle is in, and leaves any other. Its own
    /// handle leads back into a running game that this identity was in at the start.
    pub fn join(&mut self, handle: &str) -> Result<(), Error> {
        let named = |error: Error| {
            Error::new(error.kind(), format!("cannot join {}: {error}", printable(handle)))
        };
        let answer = self.ask(Kind::Seek(printable(handle))).map_err(named)?;
        self.enter(answer.lobby.unwrap_or_default()).map_err(named)
    }

    /// Leaves its lobby, and keeps its name. If it was the host, the longest-standing member is now.
    pub fn leave(&mut self) {
        self.guest.state.send_modify(|state| {
            state.move_to(None);
            state.mirrors.iter().for_each(|mirror| mirror.request(0, Kind::Leave(LeaveLobby {})));
        });
    }

    /// The handles of its lobby's members, with its own.
    pub fn members(&self) -> Vec<String> {
        let state = self.guest.state.borrow();
        let mut handles: Vec<_> =
            state.members.values().map(|member| printable(&member.handle)).collect();
        handles.sort();
        handles
    }

    /// Whether it may [`start`](Self::start) its lobby's game.
    pub fn is_host(&self) -> bool {
        let (state, me) = (self.guest.state.borrow(), self.guest.client());
        let deserted = state.hostless_since.is_some_and(|since| since.elapsed() >= HOST_AWAY);
        state.lobby.as_ref().is_some_and(|lobby| lobby.host == me.number())
            || (deserted && state.members.keys().next() == Some(&me))
    }

    /// Why no directory can be reached, while none can. It keeps trying, unless the kind is `Replaced` or `Denied`.
    pub fn outage(&self) -> Option<Error> {
        let is_up = self.guest.state.borrow().mirrors.iter().any(|mirror| mirror.link.is_some());
        (!is_up).then(|| self.guest.silence())
    }

    /// Whether its lobby's game has started, so that [`play`](Self::play) can be called.
    pub fn has_started(&self) -> bool {
        self.guest.state.borrow().lobby.as_ref().is_some_and(|lobby| lobby.started)
    }

    /// Starts the game for all members. Call [`play`](Self::play) next: they get their first state
    /// from this peer.
    pub fn start(&mut self) -> Result<(), Error> {
        if self.has_started() {
            return Ok(());
        }
        let lobby = self.guest.state.borrow().lobby.clone().filter(|_| self.is_host());
        let mut lobby =
            lobby.ok_or_else(|| denied("only the host of a lobby can start its game"))?;
        lobby.admitted =
            self.guest.state.borrow().members.keys().map(|member| member.number()).collect();
        (lobby.started, self.founds) = (true, true);
        self.ask(Kind::Enter(lobby)).map(drop)
    }

    /// Connects to the other members, and blocks until the game's state is here. The peer starts out
    /// watching. From now on it needs a directory only for newcomers and for relayed links.
    pub fn play(self) -> Result<Peer<G>, Error> {
        let bundle_writer = self.bundle_writer.clone();
        let lobby = self.guest.state.borrow().lobby.clone().filter(|lobby| lobby.started);
        let lobby = lobby.ok_or_else(|| denied("the game has not started"))?;
        let (mesh_rules, area) = check_lobby(&lobby).map_err(|cause| denied(&cause))?;
        let (players, founds_in) =
            (self.settings.players(), Duration::from_millis(lobby.start_in_ms.into()));
        let peer = ClientSettings { area, ..self.settings };
        let settings = PeerSettings {
            peer,
            mesh_rules,
            founds_in: self.founds.then_some(founds_in),
            open_hashes: self.open_hashes,
        };
        wait(async move {
            let mesh = MeshActors::start(settings, self.guest, self.stop).await?;
            let loaded = |session: &Session<G>| {
                (session.timeline().is_some() || session.check().is_err()).then_some(())
            };
            let started = tokio::time::Instant::now();
            while timeout(
                self.timeout + MEETING,
                mesh.supervisor.stopped().run_until_cancelled(mesh.session.until(loaded)),
            )
            .await
            .is_err()
            {
                let cause = match () {
                    _ if mesh.stats().mesh_links == 0 => "no other member can be reached",
                    _ if !mesh.repair.read(Repair::is_asking) => {
                        "no member has the game: its host has gone at the start"
                    }
                    _ if started.elapsed() > SNAPSHOT_TIMEOUT => "the game's state does not arrive",
                    _ => continue,
                };
                return Err(Error::new(ErrorKind::Unreachable, cause));
            }
            mesh.check().map(|()| Peer::new(Mode::Mesh(Box::new(mesh)), players, bundle_writer))
        })
    }
}
