//! The lobby API, with which peers find each other and start a mesh.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use hushnet_base::{Error, ErrorKind, printable};
use hushnet_client::{
    ClientSettings,
    mesh::{PeerSettings, Repair, Session},
};
use hushnet_proto::{LeaveLobby, LobbyAnswer, lobby_request::Kind};
use hushnet_protocol::check_lobby;
use hushnet_runtime::wait;
use hushnet_sim::{Game, Setup};
use hushnet_transport::{Identity, Url, addresses_of};
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use super::{
    MeshActors, MeshSettings, directory_link,
    lobby_client::{LobbyClient, State},
};
use crate::{
    Peer,
    bundle_writer::BundleWriter,
    peer::{Mode, SNAPSHOT_TIMEOUT},
};

/// How long the first link to another member may take, in addition to the connect timeout.
const FIRST_LINK_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a lobby's host may be missing before another member may start the game. This gives the
/// host time to reconnect to a directory that has restarted.
const HOST_GRACE: Duration = Duration::from_secs(5);
/// How long to wait for the other directories once one has answered.
const OTHER_DIRECTORIES_WAIT: Duration = Duration::from_millis(300);

/// A lobby that can be joined.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listing {
    members: Vec<String>,
    started: bool,
}

impl Listing {
    /// The members' handles, with the host's first. Any of them can be passed to [`Lobby::join`].
    pub fn members(&self) -> &[String] {
        &self.members
    }

    /// Whether the lobby's game is running.
    pub fn has_started(&self) -> bool {
        self.started
    }
}

/// A peer that is registered with the directories, and is in at most one lobby. Create one with
/// [`PeerBuilder::lobby`](crate::PeerBuilder::lobby), and turn it into a game with no host by
/// calling [`play`](Self::play).
///
/// Calls that need a directory block for at most the connect timeout.
pub struct Lobby<G: Game> {
    lobby_client: Arc<LobbyClient>,
    stop: DropGuard,
    handle: String,
    settings: ClientSettings,
    open_hashes: bool,
    bundle_writer: BundleWriter,
    timeout: Duration,
    /// Whether this peer started the game, and so has to create its first state.
    starts_game: bool,
    /// The setup of the last lobby that this peer opened.
    setup: Setup,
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
        open_hashes: bool,
        bundle_writer: BundleWriter,
        limit: Duration,
    ) -> Result<Self, Error> {
        if settings.name.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "a lobby needs a name for others to find"));
        }
        wait(async move {
            let (lobby_client, hello) = LobbyClient::bind(G::ID, &url, identity, &settings).await?;
            directory_link::start_all(&lobby_client, &url, &hello);
            let stop = lobby_client.stop.clone().drop_guard();
            let handle = |state: &State| {
                state.directories.iter().find_map(|directory| directory.handle.clone())
            };
            let all_heard = |state: &State| {
                state.directories.iter().all(|d| d.handle.is_some() || d.failure.is_some())
            };
            if !lobby_client.until(limit, |state| handle(state).is_some() || all_heard(state)).await
            {
                let message = format!(
                    "cannot reach {}: no answer within {:.1} s",
                    addresses_of(&url),
                    limit.as_secs_f64()
                );
                return Err(Error::new(ErrorKind::Unreachable, message));
            }
            lobby_client.until(OTHER_DIRECTORIES_WAIT, all_heard).await;
            let handle = handle(&lobby_client.state.borrow());
            let handle = handle.ok_or_else(|| lobby_client.outage_error())?;
            Ok(Self {
                lobby_client,
                stop,
                handle,
                settings,
                open_hashes,
                bundle_writer,
                timeout: limit,
                starts_game: false,
                setup: Setup::default(),
                game: PhantomData,
            })
        })
    }

    /// The name by which others find this peer, like `ada#1234`.
    pub fn handle(&self) -> &str {
        &self.handle
    }

    /// Sends a request to all directories, and returns the first answer that is not a denial.
    fn ask(&self, request: Kind) -> Result<LobbyAnswer, Error> {
        let (lobby_client, limit) = (self.lobby_client.clone(), self.timeout);
        let answers = wait(async move {
            lobby_client.ask(request, limit, |answer| answer.denial.is_empty()).await
        })?;
        let granted = answers.iter().find(|answer| answer.denial.is_empty());
        granted.cloned().ok_or_else(|| denied(&answers[0].denial))
    }

    /// Lists this game's open lobbies that have a member whose handle begins with `start`. Each
    /// directory returns up to 32.
    pub fn find(&self, start: &str) -> Result<Vec<Listing>, Error> {
        let (lobby_client, request, limit) =
            (self.lobby_client.clone(), Kind::Find(printable(start)), self.timeout);
        let answers = wait(async move { lobby_client.ask(request, limit, |_| false).await })?;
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
        self.starts_game = false;
        self.lobby_client.state.send_modify(|state| state.move_to(Some(lobby.clone())));
        self.ask(Kind::Enter(lobby)).map(drop).inspect_err(|_| self.leave())
    }

    /// Opens a lobby for the URL's area, and leaves any other.
    pub fn host(&mut self, settings: &MeshSettings) -> Result<(), Error> {
        let area = &self.settings.area;
        G::create(area, &settings.setup).map_err(|refusal| refusal.into_error(area))?;
        self.setup = settings.setup.clone();
        self.enter(settings.lobby::<G>(&self.settings)?)
    }

    /// Joins the lobby of the peer with this handle, and leaves any other. To rejoin a running game
    /// that this identity was in at the start, pass this peer's own handle.
    pub fn join(&mut self, handle: &str) -> Result<(), Error> {
        let named = |error: Error| {
            Error::new(error.kind(), format!("cannot join {}: {error}", printable(handle)))
        };
        let answer = self.ask(Kind::Seek(printable(handle))).map_err(named)?;
        self.enter(answer.lobby.unwrap_or_default()).map_err(named)
    }

    /// Leaves the lobby, but stays registered. If this peer was the host, the member who has been
    /// there longest takes over.
    pub fn leave(&mut self) {
        self.lobby_client.state.send_modify(|state| {
            state.move_to(None);
            for directory in &state.directories {
                directory.request(0, Kind::Leave(LeaveLobby {}));
            }
        });
    }

    /// The handles of the lobby's members, including this peer's.
    pub fn members(&self) -> Vec<String> {
        let state = self.lobby_client.state.borrow();
        let mut handles: Vec<_> =
            state.members.values().map(|member| printable(&member.handle)).collect();
        handles.sort();
        handles
    }

    /// Whether this peer may [`start`](Self::start) the lobby's game.
    pub fn is_host(&self) -> bool {
        let state = self.lobby_client.state.borrow();
        let me = self.lobby_client.client();
        let host_is_gone = state.hostless_since.is_some_and(|since| since.elapsed() >= HOST_GRACE);
        state.lobby.as_ref().is_some_and(|lobby| lobby.host == me.number())
            || (host_is_gone && state.members.keys().next() == Some(&me))
    }

    /// The reason why no directory can be reached, or `None` if one can. The peer keeps trying,
    /// unless the error's kind is `Replaced` or `Denied`.
    pub fn outage(&self) -> Option<Error> {
        let is_up = self
            .lobby_client
            .state
            .borrow()
            .directories
            .iter()
            .any(|directory| directory.link.is_some());
        (!is_up).then(|| self.lobby_client.outage_error())
    }

    /// Whether the lobby's game has started, so that [`play`](Self::play) can be called.
    pub fn has_started(&self) -> bool {
        self.lobby_client.state.borrow().lobby.as_ref().is_some_and(|lobby| lobby.started)
    }

    /// Starts the game for all members. Call [`play`](Self::play) next, because the others get
    /// their first state from this peer.
    pub fn start(&mut self) -> Result<(), Error> {
        if self.has_started() {
            return Ok(());
        }
        let lobby = self.lobby_client.state.borrow().lobby.clone().filter(|_| self.is_host());
        let mut lobby =
            lobby.ok_or_else(|| denied("only the host of a lobby can start its game"))?;
        if lobby.setup_hash == 0 {
            self.setup = Setup::default();
        } else if lobby.setup_hash != self.setup.hash() {
            return Err(denied("the member who had the game's setup has left: open a new lobby"));
        }
        lobby.admitted =
            self.lobby_client.state.borrow().members.keys().map(|member| member.number()).collect();
        lobby.started = true;
        self.starts_game = true;
        self.ask(Kind::Enter(lobby)).map(drop)
    }

    /// Connects to the other members, and blocks until the game's state has arrived. The peer
    /// starts out watching. From then on, it needs a directory only for newcomers and for relayed
    /// links.
    pub fn play(self) -> Result<Peer<G>, Error> {
        let bundle_writer = self.bundle_writer.clone();
        let lobby = self.lobby_client.state.borrow().lobby.clone().filter(|lobby| lobby.started);
        let lobby = lobby.ok_or_else(|| denied("the game has not started"))?;
        let (mesh_rules, area) = check_lobby(&lobby).map_err(|cause| denied(&cause))?;
        let players = self.settings.players();
        let start_in = Duration::from_millis(lobby.start_in_ms.into());
        let peer = ClientSettings { area, ..self.settings };
        let settings = PeerSettings {
            peer,
            mesh_rules,
            starts_game_in: self.starts_game.then_some(start_in),
            setup: self.setup,
            open_hashes: self.open_hashes,
        };
        wait(async move {
            let mesh = MeshActors::start(settings, self.lobby_client, self.stop).await?;
            let loaded = |session: &Session<G>| {
                (session.timeline().is_some() || session.check().is_err()).then_some(())
            };
            let started = tokio::time::Instant::now();
            while timeout(
                self.timeout + FIRST_LINK_TIMEOUT,
                mesh.supervisor.stopped().run_until_cancelled(mesh.session.until(loaded)),
            )
            .await
            .is_err()
            {
                let cause = match () {
                    _ if mesh.stats().mesh_links == 0 => "no other member can be reached",
                    _ if !mesh.repair.read(Repair::is_awaiting_transfer) => {
                        "no member has the game's state: the lobby's host left as the game started"
                    }
                    _ if started.elapsed() > SNAPSHOT_TIMEOUT => "the game's state has not arrived",
                    _ => continue,
                };
                return Err(Error::new(ErrorKind::Unreachable, cause));
            }
            mesh.check().map(|()| Peer::new(Mode::Mesh(Box::new(mesh)), players, bundle_writer))
        })
    }
}
