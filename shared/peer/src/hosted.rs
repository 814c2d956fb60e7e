//! A peer's presence in one hosted area: four actors, and the mail between them and their links.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use hushnet_actor::{Crew, Mailbox, Station, runtime};
use hushnet_proto::CloseCode;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    Closure, Io, LinkId, Moment,
    client::{
        Error, ErrorKind, Links, LinksMail, Mail, Member, Parts, Roamer, Router, Session, Settings,
    },
};
use hushnet_transport::{Dialer, Dialled, Lines};
use tokio_util::task::TaskTracker;

use crate::Probe;

/// Mail that may wait for a member's actors: about a second of a busy area's datagrams.
const MAIL_LIMIT: usize = 256;

/// What all members of one peer have in common.
pub(crate) struct Kit<G: Game> {
    pub dialer: Dialer,
    pub probe: Option<Probe<G>>,
    pub tasks: TaskTracker,
    pub origin: Instant,
}

pub(crate) type Hosted<G> = Roamer<G, Presence<G>>;

pub(crate) struct Presence<G: Game> {
    /// Empty for the moment that they take to start.
    actors: Arc<OnceLock<Actors<G>>>,
    pub kit: Arc<Kit<G>>,
}

impl<G: Game> From<Actors<G>> for Presence<G> {
    fn from(actors: Actors<G>) -> Self {
        Self { kit: actors.wiring.kit.clone(), actors: Arc::new(actors.into()) }
    }
}

impl<G: Game> Member<G> for Presence<G> {
    fn start_another(&self, settings: Settings) -> Self {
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

struct Wiring<G: Game> {
    area: AreaId,
    links: Mailbox<LinksMail>,
    router: Router<G>,
    lines: Lines,
    kit: Arc<Kit<G>>,
}

/// Dropping it ends its links, which gives up any seat.
pub(crate) struct Actors<G: Game> {
    pub crew: Crew,
    pub session: Arc<Station<Session<G>>>,
    links: Arc<Station<Links<G>>>,
    wiring: Arc<Wiring<G>>,
}

impl<G: Game> Actors<G> {
    /// Spawns the four actors, which start by dialling the feed: at `relay`, if there is one.
    pub async fn start(settings: Settings, relay: Option<String>, kit: Arc<Kit<G>>) -> Self {
        let crew = Crew::new(MAIL_LIMIT).await;
        let (links, exchange, session, repair) =
            (crew.mailbox(), crew.mailbox(), crew.mailbox(), crew.mailbox());
        let router = Router {
            links: links.address(),
            exchange: exchange.address(),
            session: session.address(),
            repair: repair.address(),
        };
        let (area, lines) = (settings.area.clone(), Lines::default());
        let wiring = Arc::new(Wiring { area, links, router, lines, kit });
        let router = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        let mut parts = Parts::new(settings);
        parts.links.suggest_relay(relay);
        let links = crew.hire(&wiring.links, parts.links, router()).await;
        crew.hire(&exchange, parts.exchange, router()).await;
        crew.hire(&repair, parts.repair, router()).await;
        let session = crew.hire_for_game(&session, parts.session, router()).await;
        crew.start();
        Self { crew, session, links, wiring }
    }

    pub fn check(&self) -> Result<(), Error> {
        let failed = |cause| Error::new(ErrorKind::Stopped, format!("an actor failed: {cause}"));
        self.crew.failure().map(failed).map_or(Ok(()), Err)
    }
}

impl<G: Game> Drop for Actors<G> {
    fn drop(&mut self) {
        self.wiring.lines.end(Closure::new(CloseCode::Done, "the client has left"));
    }
}

impl<G: Game> Wiring<G> {
    fn route(self: &Arc<Self>, mail: Mail<G>) {
        self.kit.probe.iter().for_each(|probe| probe(&self.area, &mail));
        match self.router.route(mail) {
            Some(Io::Net(action)) => self.lines.act(action),
            Some(Io::Dial(id, address)) => self.dial(id, address),
            Some(Io::Note(_)) | None => {}
        }
    }

    fn dial(self: &Arc<Self>, id: LinkId, address: Option<String>) {
        let (wiring, planned) = (self.clone(), self.lines.plan(id));
        let link = async move {
            let report = |news| {
                let mail = Mail::Links(match news {
                    Dialled::Opened => LinksMail::Opened(id),
                    Dialled::Untrusted(reason) => LinksMail::Untrusted(reason),
                    Dialled::Net(event) => LinksMail::Net(id, event),
                });
                wiring.kit.probe.iter().for_each(|probe| probe(&wiring.area, &mail));
                let Mail::Links(mail) = mail else { unreachable!("it was just wrapped") };
                wiring.links.deliver(mail)
            };
            wiring.lines.dial((id, planned), &wiring.kit.dialer, address, report).await;
        };
        self.kit.tasks.spawn_on(link, runtime());
    }
}
