//! Carries a participant's mail between its actors and its links.

use std::{collections::BTreeMap, sync::Arc};

use hushnet_actor::{Crew, Mailbox, Station, runtime};
use hushnet_proto::{CloseCode, server_message::Kind};
use hushnet_sim::Game;
use hushnet_sync::{
    Closure, LinkId, NetAction, NetEvent,
    client::{ExchangeMail, LinksMail, Mail, Parts, RepairMail, Route, Session, SessionMail},
};
use hushnet_transport::{DialError, Dialer, Identity, Link};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::FeedProbe;

enum Line {
    /// The token abandons the dial.
    Dialling(CancellationToken),
    Open(Link),
}

pub(crate) struct Wiring<G: Game> {
    links: Mailbox<LinksMail>,
    exchange: Mailbox<ExchangeMail>,
    session: Mailbox<SessionMail<G>>,
    repair: Mailbox<RepairMail>,
    dialer: Dialer,
    identity: Identity,
    probe: Option<FeedProbe>,
    /// `None` once the peer has hung up.
    lines: Mutex<Option<BTreeMap<LinkId, Line>>>,
    pub tasks: TaskTracker,
}

impl<G: Game> Wiring<G> {
    /// Spawns the four actors, which start by dialling the feed.
    pub async fn start(
        crew: &Crew,
        parts: Parts<G>,
        (dialer, identity): (Dialer, Identity),
        probe: Option<FeedProbe>,
    ) -> (Arc<Self>, Arc<Station<Session<G>>>) {
        let wiring = Arc::new(Self {
            links: crew.mailbox(),
            exchange: crew.mailbox(),
            session: crew.mailbox(),
            repair: crew.mailbox(),
            dialer,
            identity,
            probe,
            lines: Mutex::new(Some(BTreeMap::new())),
            tasks: TaskTracker::new(),
        });
        let router = || {
            let wiring = wiring.clone();
            move |mail| wiring.route(mail)
        };
        crew.hire(&wiring.links, parts.links, router()).await;
        crew.hire(&wiring.exchange, parts.exchange, router()).await;
        crew.hire(&wiring.repair, parts.repair, router()).await;
        let session = crew.hire(&wiring.session, parts.session, router()).await;
        crew.start();
        (wiring, session)
    }

    fn route(self: &Arc<Self>, mail: Mail<G>) {
        match mail {
            Mail::Links(mail) => self.links.post(mail),
            Mail::Exchange(mail) => {
                if let Some(probe) = &self.probe
                    && let ExchangeMail::Received(_, _, Kind::Feed(feed)) = &mail
                {
                    feed.batches.iter().for_each(|batch| probe(batch));
                }
                self.exchange.post(mail);
            }
            Mail::Session(mail) => self.session.post(mail),
            Mail::Repair(mail) => self.repair.post(mail),
            Mail::Dial(id, route) => {
                let abandoned = CancellationToken::new();
                if let Some(lines) = &mut *self.lines.lock() {
                    lines.insert(id, Line::Dialling(abandoned.clone()));
                    self.tasks.spawn_on(self.clone().run_link(id, route, abandoned), runtime());
                }
            }
            Mail::Net(NetAction::Send(id, channel, message)) => {
                if let Some(Line::Open(link)) = self.lines.lock().as_ref().and_then(|l| l.get(&id))
                {
                    link.send(channel, message);
                }
            }
            Mail::Net(NetAction::Close(id, closure)) => {
                self.forget(id).into_iter().for_each(|line| line.close(&closure));
            }
        }
    }

    fn forget(&self, id: LinkId) -> Option<Line> {
        self.lines.lock().as_mut()?.remove(&id)
    }

    async fn run_link(self: Arc<Self>, id: LinkId, route: Route, abandoned: CancellationToken) {
        let dial = Box::pin(self.dialer.dial((route == Route::Host).then_some(&self.identity)));
        match abandoned.run_until_cancelled(dial).await {
            Some(Ok((link, reader))) => {
                match self.lines.lock().as_mut().and_then(|lines| lines.get_mut(&id)) {
                    Some(line) => *line = Line::Open(link),
                    None => link.close(&Closure::new(CloseCode::Stale, "the dial took too long")),
                }
                self.links.post(LinksMail::Opened(id));
                reader.run(|event| self.links.deliver(LinksMail::Net(id, event))).await;
            }
            Some(Err(DialError::Untrusted(reason))) => {
                self.links.post(LinksMail::Untrusted(reason))
            }
            Some(Err(DialError::Failed(closure))) => {
                tracing::debug!(%closure, "a dial failed");
                self.links.post(LinksMail::Net(id, NetEvent::Closed(closure)));
            }
            None => {}
        }
        self.forget(id);
    }

    /// Ends all links, which gives up any seat, and opens no more.
    pub fn hang_up(&self) {
        let closure = Closure::new(CloseCode::Done, "the client has left");
        self.lines.lock().take().into_iter().flatten().for_each(|(_, line)| line.close(&closure));
        self.tasks.close();
    }
}

impl Line {
    fn close(self, closure: &Closure) {
        match self {
            Self::Dialling(abandoned) => abandoned.cancel(),
            Self::Open(link) => link.close(closure),
        }
    }
}
