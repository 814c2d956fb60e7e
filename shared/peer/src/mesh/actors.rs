//! A peer's presence in a mesh: four actors, and the mail between them and their links.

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
use hushnet_transport::{Dialled, LinkTable, NewLink};
use tokio_util::{sync::DropGuard, task::TaskTracker};

use super::lobby_client::{LobbyClient, key_of};

/// Mail that may wait for the actors: a quarter of a second from 16 busy neighbours.
const MAIL_LIMIT: usize = 1024;

struct MeshIo<G: Game> {
    links: Mailbox<LinksInput>,
    router: Router<G>,
    lines: LinkTable,
    guest: Arc<LobbyClient>,
}

/// Dropping it ends its links.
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
        guest: Arc<LobbyClient>,
        stop: DropGuard,
    ) -> Result<Self, Error> {
        let (supervisor, tasks) = (Supervisor::new(MAIL_LIMIT).await, guest.tasks.clone());
        let (area, rules) = (settings.peer.area.clone(), settings.mesh_rules.rules);
        let parts = MeshMachines::new(supervisor.now(), settings)?;
        let (links, exchange, session, repair) = (
            supervisor.mailbox(),
            supervisor.mailbox(),
            supervisor.mailbox(),
            supervisor.mailbox(),
        );
        let router = Router {
            links: links.address(),
            exchange: exchange.address(),
            session: session.address(),
            repair: repair.address(),
        };
        let wiring = Arc::new(MeshIo { links, router, lines: LinkTable::default(), guest });
        let router = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        let links = supervisor.spawn(&wiring.links, parts.links, router()).await;
        supervisor.spawn(&exchange, parts.exchange, router()).await;
        let repair = supervisor.spawn(&repair, parts.repair, router()).await;
        let session = supervisor.spawn_for_game(&session, parts.session, router()).await;
        supervisor.start();
        let token = || wiring.guest.stop.clone();
        runtime().spawn(token().run_until_cancelled_owned(wiring.clone().follow_members()));
        runtime().spawn(token().run_until_cancelled_owned(wiring.clone().listen()));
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
        Ok(frame.expect("a mesh is entered only with its state"))
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.session.read(Session::stats);
        let ways: Vec<_> =
            self.links.read(|links| links.neighbours().map(|(.., way)| way).collect());
        stats.mesh_links = ways.len();
        stats.mesh_links_relayed = ways.iter().filter(|&&way| way == PathKind::Relayed).count();
        stats
    }

    /// Gives up its seats, and that news so long to get out. Returns the tasks of its links.
    pub fn leave(self, time: Duration) -> TaskTracker {
        self.session.with(Session::leave);
        thread::sleep(time);
        self.tasks
    }
}

impl<G: Game> MeshIo<G> {
    fn route(self: &Arc<Self>, mail: MeshOutput<G>) {
        match self.router.route(mail) {
            Some(MeshIoRequest::Net(action)) => self.lines.act(action),
            Some(MeshIoRequest::Dial(id, peer, worst)) => self.dial(id, peer, worst),
            None => {}
        }
    }

    fn dial(self: &Arc<Self>, id: LinkId, peer: ClientId, worst: PathKind) {
        let (wiring, planned) = (self.clone(), self.lines.plan(id));
        let link = async move {
            let way = OnceLock::new();
            let dialling = async {
                let opened = Box::pin(wiring.guest.clone().dial(peer, worst)).await;
                opened.inspect(|(link, _)| _ = way.set(wiring.guest.routes.way_of(link)))
            };
            // Another key at one of its addresses is only another machine on some local network.
            let report = |news| {
                wiring.links.deliver(match news {
                    Dialled::Opened => LinksInput::Opened(id, way.get().copied().unwrap_or(worst)),
                    Dialled::Untrusted(reason) => {
                        LinksInput::Net(id, NetEvent::Closed(CloseReason::refused(reason)))
                    }
                    Dialled::Net(event) => LinksInput::Net(id, event),
                })
            };
            wiring.lines.open((id, planned), dialling, report).await;
        };
        runtime().spawn(self.guest.stop.clone().run_until_cancelled_owned(link));
    }

    async fn follow_members(self: Arc<Self>) {
        let mut state = self.guest.state.subscribe();
        loop {
            let members: BTreeSet<_> = state.borrow_and_update().members.keys().copied().collect();
            self.guest.routes.keep_only(&members);
            self.links.deliver(LinksInput::Want(members)).await;
            drop(state.changed().await);
        }
    }

    async fn listen(self: Arc<Self>) {
        while let Some(handshake) = self.guest.listener.accept(|_, _| true, &|_, _| {}).await {
            let wiring = self.clone();
            let link = async move { wiring.admit(handshake.await?).await };
            runtime().spawn(self.guest.stop.clone().run_until_cancelled_owned(link));
        }
    }

    async fn admit(&self, NewLink { link, reader, key, hello }: NewLink) -> Option<()> {
        if self.guest.state.borrow().members.get(&key.client()).and_then(key_of) != Some(key) {
            link.close(&CloseReason::refused("this key is no member's"));
            return None;
        }
        let way = self.guest.routes.way_of(&link);
        let id = self.lines.accept(link, false)?;
        self.links.deliver(LinksInput::Accepted(id, key.client(), way)).await;
        let report = |event| self.links.deliver(LinksInput::Net(id, event));
        report(NetEvent::Received(Channel::Stream, hello)).await;
        self.lines.run(id, reader, report).await;
        Some(())
    }
}
