//! A peer's presence in one area: four actors, and the mail between them and their links.

use std::sync::Arc;

use hushnet_actor::{Crew, Mailbox, Station, runtime};
use hushnet_proto::CloseCode;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    Closure,
    client::{
        Error, ErrorKind, ExchangeMail, Links, LinksMail, Mail, Parts, RepairMail, Session,
        SessionMail, Settings,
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
}

struct Wiring<G: Game> {
    area: AreaId,
    links: Mailbox<LinksMail>,
    exchange: Mailbox<ExchangeMail>,
    session: Mailbox<SessionMail<G>>,
    repair: Mailbox<RepairMail>,
    lines: Lines,
    kit: Arc<Kit<G>>,
}

/// Dropping it ends its links, which gives up any seat.
pub(crate) struct Member<G: Game> {
    pub crew: Crew,
    pub session: Arc<Station<Session<G>>>,
    links: Arc<Station<Links<G>>>,
    wiring: Arc<Wiring<G>>,
}

impl<G: Game> Member<G> {
    /// Spawns the four actors, which start by dialling the feed: at `relay`, if there is one.
    pub async fn start(settings: Settings, relay: Option<String>, kit: Arc<Kit<G>>) -> Self {
        let crew = Crew::new(MAIL_LIMIT).await;
        let wiring = Arc::new(Wiring {
            area: settings.area.clone(),
            links: crew.mailbox(),
            exchange: crew.mailbox(),
            session: crew.mailbox(),
            repair: crew.mailbox(),
            lines: Lines::default(),
            kit,
        });
        let router = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        let mut parts = Parts::new(settings);
        parts.links.suggest_relay(relay);
        let links = crew.hire(&wiring.links, parts.links, router()).await;
        crew.hire(&wiring.exchange, parts.exchange, router()).await;
        crew.hire(&wiring.repair, parts.repair, router()).await;
        let session = crew.hire(&wiring.session, parts.session, router()).await;
        crew.start();
        Self { crew, session, links, wiring }
    }

    pub fn relay(&self) -> Option<String> {
        self.links.read(|links| links.relay().map(str::to_owned))
    }

    pub fn area(&self) -> &AreaId {
        &self.wiring.area
    }

    /// Whether the game's state is here, or the error that has ended it.
    pub fn is_loaded(&self) -> Result<bool, Error> {
        if let Some(cause) = self.crew.failure() {
            return Err(Error::new(ErrorKind::Stopped, format!("an actor failed: {cause}")));
        }
        self.session.read(|session| session.check().map(|()| session.timeline().is_some()))
    }
}

impl<G: Game> Drop for Member<G> {
    fn drop(&mut self) {
        self.wiring.lines.end(Closure::new(CloseCode::Done, "the client has left"));
    }
}

impl<G: Game> Wiring<G> {
    fn route(self: &Arc<Self>, mail: Mail<G>) {
        self.kit.probe.iter().for_each(|probe| probe(&self.area, &mail));
        match mail {
            Mail::Links(mail) => self.links.post(mail),
            Mail::Exchange(mail) => self.exchange.post(mail),
            Mail::Session(mail) => self.session.post(mail),
            Mail::Repair(mail) => self.repair.post(mail),
            Mail::Net(action) => self.lines.act(action),
            Mail::Dial(id, _, address) => {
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
    }
}
