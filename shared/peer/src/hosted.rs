//! Runs a client of one hosted area: four actors, and the I/O for their links.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use hushnet_base::{AreaId, CloseReason, Error, ErrorKind, IoRequest, LinkId, Moment};
use hushnet_client::{
    ClientSettings,
    hosted::{
        AreaClient, ClientMachines, ClientOutput, Links, LinksInput, MultiAreaClient, Router,
        Session,
    },
};
use hushnet_proto::CloseCode;
use hushnet_runtime::{Driver, Mailbox, Supervisor, runtime};
use hushnet_sim::Game;
use hushnet_transport::{DialEvent, LinkTable};
use tokio_util::task::TaskTracker;

use crate::{Connector, Destination};

/// How many messages may be queued for one area's actors: about a second of a busy area's
/// datagrams.
const QUEUE_LIMIT: usize = 256;

/// What the clients of all of a peer's areas share.
pub(crate) struct PeerResources<G: Game> {
    pub connector: Connector,
    pub probe: Option<Probe<G>>,
    /// The tasks of the links, which [`Peer::leave`](crate::Peer::leave) waits for.
    pub tasks: TaskTracker,
    /// The origin of the clock that all areas share.
    pub origin: Instant,
}

pub(crate) type Hosted<G> = MultiAreaClient<G, AreaHandle<G>>;

/// The client of one area.
pub(crate) struct AreaHandle<G: Game> {
    /// Empty until the actors have started.
    actors: Arc<OnceLock<Actors<G>>>,
    pub resources: Arc<PeerResources<G>>,
}

impl<G: Game> From<Actors<G>> for AreaHandle<G> {
    fn from(actors: Actors<G>) -> Self {
        Self { resources: actors.io.resources.clone(), actors: Arc::new(actors.into()) }
    }
}

impl<G: Game> AreaClient<G> for AreaHandle<G> {
    fn start_another(&self, settings: ClientSettings) -> Self {
        let relay = |own: &Actors<G>| own.links.read(|links| links.relay().map(str::to_owned));
        let starting =
            Actors::start(settings, self.actors.get().and_then(relay), self.resources.clone());
        let actors = Arc::new(OnceLock::new());
        let started = actors.clone();
        runtime().spawn(async move { drop(started.set(starting.await)) });
        Self { actors, resources: self.resources.clone() }
    }

    fn now(&self) -> Moment {
        self.resources.origin.elapsed()
    }

    fn with<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> Option<T> {
        self.actors.get().map(|actors| actors.session.with(call))
    }

    fn read<T>(&self, read: impl FnOnce(&Session<G>) -> T) -> Option<T> {
        self.actors.get().map(|actors| actors.session.read(read))
    }

    fn check(&self) -> Result<(), Error> {
        self.actors.get().map_or(Ok(()), Actors::check)
    }
}

/// Routes the actors' outputs, and carries out those that are for the network.
struct ClientIo<G: Game> {
    area: AreaId,
    links: Mailbox<LinksInput>,
    router: Router<G>,
    link_table: LinkTable,
    resources: Arc<PeerResources<G>>,
}

/// The running actors of one area. Dropping this closes the links, which gives up any seat.
pub(crate) struct Actors<G: Game> {
    pub supervisor: Supervisor,
    pub session: Arc<Driver<Session<G>>>,
    links: Arc<Driver<Links<G>>>,
    io: Arc<ClientIo<G>>,
}

impl<G: Game> Actors<G> {
    /// Spawns the four actors. They start by dialling the feed, at `relay` if one is given.
    pub async fn start(
        settings: ClientSettings,
        relay: Option<String>,
        resources: Arc<PeerResources<G>>,
    ) -> Self {
        let supervisor = Supervisor::new(QUEUE_LIMIT).await;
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
        let area = settings.area.clone();
        let link_table = LinkTable::default();
        let io = Arc::new(ClientIo { area, links, router, link_table, resources });
        let router = || {
            let io = io.clone();
            move |message| io.route(message)
        };
        let mut machines = ClientMachines::new(settings);
        machines.links.suggest_relay(relay);
        let links = supervisor.spawn(&io.links, machines.links, router()).await;
        supervisor.spawn(&delta_sync, machines.delta_sync, router()).await;
        supervisor.spawn(&repair, machines.repair, router()).await;
        let session = supervisor.spawn_for_game(&session, machines.session, router()).await;
        supervisor.start();
        Self { supervisor, session, links, io }
    }

    pub fn check(&self) -> Result<(), Error> {
        let failed = |cause| Error::new(ErrorKind::Stopped, format!("an actor failed: {cause}"));
        self.supervisor.failure().map(failed).map_or(Ok(()), Err)
    }
}

impl<G: Game> Drop for Actors<G> {
    fn drop(&mut self) {
        self.io.link_table.close_all(CloseReason::new(CloseCode::Done, "the client has left"));
    }
}

impl<G: Game> ClientIo<G> {
    fn route(self: &Arc<Self>, message: ClientOutput<G>) {
        if let Some(probe) = &self.resources.probe {
            probe(&self.area, &message);
        }
        match self.router.route(message) {
            Some(IoRequest::Net(action)) => self.link_table.act(action),
            Some(IoRequest::Dial(id, address)) => self.connect(id, Destination::Address(address)),
            Some(IoRequest::Fetch(id, request)) => self.connect(id, Destination::Http(request)),
            Some(IoRequest::LogEvent(_)) | None => {}
        }
    }

    fn connect(self: &Arc<Self>, id: LinkId, destination: Destination) {
        let io = self.clone();
        let planned = self.link_table.register_dial(id);
        let link = async move {
            let report = |dialled| {
                let message = ClientOutput::Links(match dialled {
                    DialEvent::Opened => LinksInput::Opened(id),
                    DialEvent::Untrusted(reason) => LinksInput::Untrusted(reason),
                    DialEvent::Net(event) => LinksInput::Net(id, event),
                });
                if let Some(probe) = &io.resources.probe {
                    probe(&io.area, &message);
                }
                let ClientOutput::Links(message) = message else {
                    unreachable!("the message was wrapped in this variant above")
                };
                io.links.deliver(message)
            };
            io.resources.connector.run(&io.link_table, (id, planned), destination, report).await;
        };
        self.resources.tasks.spawn_on(link, runtime());
    }
}

/// A callback that sees every message to or from a peer's state machines, with the area that it
/// belongs to.
pub type Probe<G> = Arc<dyn Fn(&AreaId, &ClientOutput<G>) + Send + Sync>;
