//! A peer's presence in a mesh: four actors, and the mail between them and their links.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use hushnet_actor::{Crew, Mailbox, Station, runtime};
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    Channel, Closure, LinkId, NetEvent, Rules,
    admission::ClientId,
    client::{Error, ErrorKind, Frame, Stats},
    mesh::{Io, Links, LinksMail, Mail, Parts, Repair, Router, Session, Settings, Way},
};
use hushnet_transport::{Dialled, Greeting, Lines};
use tokio_util::{sync::DropGuard, task::TaskTracker};

use super::guest::{Guest, key_of};

/// Mail that may wait for the actors: a quarter of a second from 16 busy neighbours.
const MAIL_LIMIT: usize = 1024;

struct Wiring<G: Game> {
    links: Mailbox<LinksMail>,
    router: Router<G>,
    lines: Lines,
    guest: Arc<Guest>,
}

/// Dropping it ends its links.
pub(crate) struct Meshed<G: Game> {
    pub area: AreaId,
    pub rules: Rules,
    pub session: Arc<Station<Session<G>>>,
    pub(super) crew: Crew,
    links: Arc<Station<Links<G>>>,
    pub(super) repair: Arc<Station<Repair<G>>>,
    tasks: TaskTracker,
    _stop: DropGuard,
}

impl<G: Game> Meshed<G> {
    pub(super) async fn start(
        settings: Settings,
        guest: Arc<Guest>,
        stop: DropGuard,
    ) -> Result<Self, Error> {
        let (crew, tasks) = (Crew::new(MAIL_LIMIT).await, guest.tasks.clone());
        let (area, rules) = (settings.peer.area.clone(), settings.charter.rules);
        let parts = Parts::new(crew.now(), settings)?;
        let (links, exchange, session, repair) =
            (crew.mailbox(), crew.mailbox(), crew.mailbox(), crew.mailbox());
        let router = Router {
            links: links.address(),
            exchange: exchange.address(),
            session: session.address(),
            repair: repair.address(),
        };
        let wiring = Arc::new(Wiring { links, router, lines: Lines::default(), guest });
        let router = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        let links = crew.hire(&wiring.links, parts.links, router()).await;
        crew.hire(&exchange, parts.exchange, router()).await;
        let repair = crew.hire(&repair, parts.repair, router()).await;
        let session = crew.hire_for_game(&session, parts.session, router()).await;
        crew.start();
        let token = || wiring.guest.stop.clone();
        runtime().spawn(token().run_until_cancelled_owned(wiring.clone().follow_members()));
        runtime().spawn(token().run_until_cancelled_owned(wiring.clone().listen()));
        Ok(Self { area, rules, session, crew, links, repair, tasks, _stop: stop })
    }

    pub fn check(&self) -> Result<(), Error> {
        match self.crew.failure() {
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
        stats.mesh_links_relayed = ways.iter().filter(|&&way| way == Way::Relayed).count();
        stats
    }

    /// Gives up its seats, and that news so long to get out. Returns the tasks of its links.
    pub fn leave(self, time: Duration) -> TaskTracker {
        self.session.with(Session::leave);
        thread::sleep(time);
        self.tasks
    }
}

impl<G: Game> Wiring<G> {
    fn route(self: &Arc<Self>, mail: Mail<G>) {
        match self.router.route(mail) {
            Some(Io::Net(action)) => self.lines.act(action),
            Some(Io::Dial(id, peer, worst)) => self.dial(id, peer, worst),
            None => {}
        }
    }

    fn dial(self: &Arc<Self>, id: LinkId, peer: ClientId, worst: Way) {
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
                    Dialled::Opened => LinksMail::Opened(id, way.get().copied().unwrap_or(worst)),
                    Dialled::Untrusted(reason) => {
                        LinksMail::Net(id, NetEvent::Closed(Closure::refused(reason)))
                    }
                    Dialled::Net(event) => LinksMail::Net(id, event),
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
            self.links.deliver(LinksMail::Want(members)).await;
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

    async fn admit(&self, Greeting { link, reader, key, hello }: Greeting) -> Option<()> {
        if self.guest.state.borrow().members.get(&key.client()).and_then(key_of) != Some(key) {
            link.close(&Closure::refused("this key is no member's"));
            return None;
        }
        let way = self.guest.routes.way_of(&link);
        let id = self.lines.accept(link, false)?;
        self.links.deliver(LinksMail::Accepted(id, key.client(), way)).await;
        let report = |event| self.links.deliver(LinksMail::Net(id, event));
        report(NetEvent::Received(Channel::Stream, hello)).await;
        self.lines.run(id, reader, report).await;
        Some(())
    }
}
