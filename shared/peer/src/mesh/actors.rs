//! Runs a mesh peer: four actors, and the I/O for their links.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use hushnet_base::{AreaId, Channel, ClientId, CloseReason, Error, ErrorKind, LinkId, NetEvent};
use hushnet_client::{
    Frame, Stats,
    mesh::{
        Links, LinksInput, MeshIoRequest, MeshMachines, MeshOutput, PathKind, PeerSettings, Repair,
        Router, Session,
    },
};
use hushnet_protocol::Rules;
use hushnet_runtime::{Driver, Mailbox, Supervisor, runtime};
use hushnet_sim::Game;
use hushnet_transport::{DialEvent, LinkTable, NewLink};
use tokio_util::{sync::DropGuard, task::TaskTracker};

use super::lobby_client::{LobbyClient, key_of};

/// How many messages may be queued for the actors: a quarter of a second from 16 busy neighbours.
const QUEUE_LIMIT: usize = 1024;

/// Routes the actors' outputs, and dials and accepts their links.
struct MeshIo<G: Game> {
    links: Mailbox<LinksInput>,
    router: Router<G>,
    link_table: LinkTable,
    lobby_client: Arc<LobbyClient>,
}

/// The running actors of a mesh peer. Dropping this closes the links.
pub(crate) struct MeshActors<G: Game> {
    pub area: AreaId,
    pub rules: Rules,
    pub session: Arc<Driver<Session<G>>>,
    pub(super) supervisor: Supervisor,
    links: Arc<Driver<Links<G>>>,
    pub(super) repair: Arc<Driver<Repair<G>>>,
    tasks: TaskTracker,
    _stop: DropGuard,
}

impl<G: Game> MeshActors<G> {
    pub(super) async fn start(
        settings: PeerSettings,
        lobby_client: Arc<LobbyClient>,
        stop: DropGuard,
    ) -> Result<Self, Error> {
        let supervisor = Supervisor::new(QUEUE_LIMIT).await;
        let tasks = lobby_client.tasks.clone();
        let area = settings.peer.area.clone();
        let rules = settings.mesh_rules.rules;
        let machines = MeshMachines::new(supervisor.now(), settings)?;
        let links = supervisor.mailbox();
        let delta_sync = supervisor.mailbox();
        let session = supervisor.mailbox();
        let repair = supervisor.mailbox();
        let router = Router {
            links: links.address(),
            delta_sync: delta_sync.address(),
            session: session.address(),
            repair: repair.address(),
        };
        let io = Arc::new(MeshIo { links, router, link_table: LinkTable::default(), lobby_client });
        let router = || {
            let io = io.clone();
            move |output| io.route(output)
        };
        let links = supervisor.spawn(&io.links, machines.links, router()).await;
        supervisor.spawn(&delta_sync, machines.delta_sync, router()).await;
        let repair = supervisor.spawn(&repair, machines.repair, router()).await;
        let session = supervisor.spawn_for_game(&session, machines.session, router()).await;
        supervisor.start();
        let token = || io.lobby_client.stop.clone();
        runtime().spawn(token().run_until_cancelled_owned(io.clone().follow_members()));
        runtime().spawn(token().run_until_cancelled_owned(io.clone().listen()));
        Ok(Self { area, rules, session, supervisor, links, repair, tasks, _stop: stop })
    }

    pub fn check(&self) -> Result<(), Error> {
        match self.supervisor.failure() {
            Some(cause) => Err(Error::new(ErrorKind::Stopped, format!("an actor failed: {cause}"))),
            None => self.session.read(Session::check),
        }
    }

    pub fn frame(
        &self,
        intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Frame<G>, Error> {
        self.check()?;
        let frame = self.session.with(|session, now| session.frame(now, intent))?;
        Ok(frame.expect("connecting to a mesh waits for the game state"))
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.session.read(Session::stats);
        let paths: Vec<_> =
            self.links.read(|links| links.neighbours().map(|(.., path)| path).collect());
        stats.mesh_links = paths.len();
        stats.mesh_links_relayed = paths.iter().filter(|&&path| path == PathKind::Relayed).count();
        stats
    }

    /// Gives up all seats, and sleeps for `time` so that the leave facts can be sent. Returns the
    /// tasks that close the links.
    pub fn leave(self, time: Duration) -> TaskTracker {
        self.session.with(Session::leave);
        thread::sleep(time);
        self.tasks
    }
}

impl<G: Game> MeshIo<G> {
    fn route(self: &Arc<Self>, output: MeshOutput<G>) {
        match self.router.route(output) {
            Some(MeshIoRequest::Net(action)) => self.link_table.act(action),
            Some(MeshIoRequest::Dial(id, peer, worst)) => self.dial(id, peer, worst),
            None => {}
        }
    }

    fn dial(self: &Arc<Self>, id: LinkId, peer: ClientId, worst: PathKind) {
        let io = self.clone();
        let planned = self.link_table.register_dial(id);
        let link = async move {
            let path = OnceLock::new();
            let dialling = async {
                let opened = Box::pin(io.lobby_client.clone().dial(peer, worst)).await;
                opened.inspect(|(link, _)| _ = path.set(io.lobby_client.routes.path_of(link)))
            };
            // A wrong key is not fatal here. A member's private address may belong to a different
            // machine on this peer's local network.
            let report = |dialled| {
                io.links.deliver(match dialled {
                    DialEvent::Opened => {
                        LinksInput::Opened(id, path.get().copied().unwrap_or(worst))
                    }
                    DialEvent::Untrusted(reason) => {
                        LinksInput::Net(id, NetEvent::Closed(CloseReason::refused(reason)))
                    }
                    DialEvent::Net(event) => LinksInput::Net(id, event),
                })
            };
            io.link_table.open((id, planned), dialling, report).await;
        };
        runtime().spawn(self.lobby_client.stop.clone().run_until_cancelled_owned(link));
    }

    /// Keeps the wanted neighbours equal to the lobby's members.
    async fn follow_members(self: Arc<Self>) {
        let mut state = self.lobby_client.state.subscribe();
        loop {
            let members: BTreeSet<_> = state.borrow_and_update().members.keys().copied().collect();
            self.lobby_client.routes.keep_only(&members);
            self.links.deliver(LinksInput::Want(members)).await;
            drop(state.changed().await);
        }
    }

    async fn listen(self: Arc<Self>) {
        while let Some(handshake) = self.lobby_client.listener.accept(|_, _| true, &|_, _| {}).await
        {
            let io = self.clone();
            let link = async move { io.admit(handshake.await?).await };
            runtime().spawn(self.lobby_client.stop.clone().run_until_cancelled_owned(link));
        }
    }

    /// Runs an incoming link, if its key belongs to a member of the lobby.
    async fn admit(&self, NewLink { link, reader, key, hello }: NewLink) -> Option<()> {
        if self.lobby_client.state.borrow().members.get(&key.client()).and_then(key_of) != Some(key)
        {
            link.close(&CloseReason::refused("this key does not belong to a member of the lobby"));
            return None;
        }
        let path = self.lobby_client.routes.path_of(&link);
        let id = self.link_table.accept(link, false)?;
        self.links.deliver(LinksInput::Accepted(id, key.client(), path)).await;
        let report = |event| self.links.deliver(LinksInput::Net(id, event));
        report(NetEvent::Received(Channel::Stream, hello)).await;
        self.link_table.run(id, reader, report).await;
        Some(())
    }
}
