//! A peer's presence in one hosted area: four actors, and the mail between them and their links.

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
use hushnet_transport::{Dialer, Dialled, LinkTable};
use tokio_util::task::TaskTracker;

/// Mail that may wait for a member's actors: about a second of a busy area's datagrams.
const MAIL_LIMIT: usize = 256;

/// What all members of one peer have in common.
pub(crate) struct PeerResources<G: Game> {
    pub dialer: Dialer,
    pub probe: Option<Probe<G>>,
    pub tasks: TaskTracker,
    pub origin: Instant,
}

pub(crate) type Hosted<G> = MultiAreaClient<G, Presence<G>>;

pub(crate) struct Presence<G: Game> {
    /// Empty for the moment that they take to start.
    actors: Arc<OnceLock<Actors<G>>>,
    pub kit: Arc<PeerResources<G>>,
}

impl<G: Game> From<Actors<G>> for Presence<G> {
    fn from(actors: Actors<G>) -> Self {
        Self { kit: actors.wiring.kit.clone(), actors: Arc::new(actors.into()) }
    }
}

impl<G: Game> AreaClient<G> for Presence<G> {
    fn start_another(&self, settings: ClientSettings) -> Self {
        let relay = |own: &Actors<G>| own.links.read(|links| links.relay().map(str::to_owned));
        let starting = Actors::start(settings, self.actors.get().and_then(relay), self.kit.clone());
        let actors = Arc::new(OnceLock::new());
        let started = actors.clone();
        runtime().spawn(async move { drop(started.set(starting.await)) });
        Self { actors, kit: self.kit.clone() }
    }

    fn now(&self) -> Moment {
        self.kit.origin.elapsed()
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

struct ClientIo<G: Game> {
    area: AreaId,
    links: Mailbox<LinksInput>,
    router: Router<G>,
    lines: LinkTable,
    kit: Arc<PeerResources<G>>,
}

/// Dropping it ends its links, which gives up any seat.
pub(crate) struct Actors<G: Game> {
    pub supervisor: Supervisor,
    pub session: Arc<Driver<Session<G>>>,
    links: Arc<Driver<Links<G>>>,
    wiring: Arc<ClientIo<G>>,
}

impl<G: Game> Actors<G> {
    /// Spawns the four actors, which start by dialling the feed: at `relay`, if there is one.
    pub async fn start(
        settings: ClientSettings,
        relay: Option<String>,
        kit: Arc<PeerResources<G>>,
    ) -> Self {
        let supervisor = Supervisor::new(MAIL_LIMIT).await;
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
        let (area, lines) = (settings.area.clone(), LinkTable::default());
        let wiring = Arc::new(ClientIo { area, links, router, lines, kit });
        let router = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        let mut parts = ClientMachines::new(settings);
        parts.links.suggest_relay(relay);
        let links = supervisor.spawn(&wiring.links, parts.links, router()).await;
        supervisor.spawn(&exchange, parts.exchange, router()).await;
        supervisor.spawn(&repair, parts.repair, router()).await;
        let session = supervisor.spawn_for_game(&session, parts.session, router()).await;
        supervisor.start();
        Self { supervisor, session, links, wiring }
    }

    pub fn check(&self) -> Result<(), Error> {
        let failed = |cause| Error::new(ErrorKind::Stopped, format!("an actor failed: {cause}"));
        self.supervisor.failure().map(failed).map_or(Ok(()), Err)
    }
}

impl<G: Game> Drop for Actors<G> {
    fn drop(&mut self) {
        self.wiring.lines.end(CloseReason::new(CloseCode::Done, "the client has left"));
    }
}

impl<G: Game> ClientIo<G> {
    fn route(self: &Arc<Self>, mail: ClientOutput<G>) {
        self.kit.probe.iter().for_each(|probe| probe(&self.area, &mail));
        match self.router.route(mail) {
            Some(IoRequest::Net(action)) => self.lines.act(action),
            Some(IoRequest::Dial(id, address)) => self.dial(id, address),
            Some(IoRequest::Note(_)) | None => {}
        }
    }

    fn dial(self: &Arc<Self>, id: LinkId, address: Option<String>) {
        let (wiring, planned) = (self.clone(), self.lines.plan(id));
        let link = async move {
            let report = |news| {
                let mail = ClientOutput::Links(match news {
                    Dialled::Opened => LinksInput::Opened(id),
                    Dialled::Untrusted(reason) => LinksInput::Untrusted(reason),
                    Dialled::Net(event) => LinksInput::Net(id, event),
                });
                wiring.kit.probe.iter().for_each(|probe| probe(&wiring.area, &mail));
                let ClientOutput::Links(mail) = mail else { unreachable!("it was just wrapped") };
                wiring.links.deliver(mail)
            };
            wiring.lines.dial((id, planned), &wiring.kit.dialer, address, report).await;
        };
        self.kit.tasks.spawn_on(link, runtime());
    }
}

/// Is shown all mail of a peer's parts, with its area.
pub type Probe<G> = Arc<dyn Fn(&AreaId, &ClientOutput<G>) + Send + Sync>;
