//! One area on a relay: two actors, and the mail between them and their links.

use std::sync::Arc;

use hushnet_actor::{Crew, Mailbox, Station, runtime};
use hushnet_proto::AreaInfo;
use hushnet_service::{Diary, Visitor};
use hushnet_sim::AreaId;
use hushnet_sync::{
    Closure, Io, LinkId,
    host::Mail,
    relay::{self, Fanout, FanoutMail, Router, Uplink},
};
use hushnet_transport::{Dialer, Dialled, Lines};

/// Mail that may wait for a feed's actors.
pub(crate) const MAIL_LIMIT: usize = 2048;

/// Hands a watcher or a relay to a fan-out, and feeds that its events until it ends.
pub(crate) async fn serve_feed(lines: &Lines, fanout: &Mailbox<FanoutMail>, visitor: Visitor) {
    if let Some(id) = lines.accept(visitor.link, true) {
        fanout.ready().await;
        relay::open(&fanout.address(), id, visitor.visit);
        lines.run(id, visitor.reader, |event| fanout.deliver(FanoutMail::Net(id, event))).await;
    }
}

pub(crate) struct Wiring {
    pub lines: Lines,
    pub fanout: Mailbox<FanoutMail>,
    router: Router,
    dialer: Dialer,
    area: AreaId,
    diary: Arc<Diary>,
}

pub(crate) struct Feed {
    pub wiring: Arc<Wiring>,
    crew: Crew,
    uplink: Arc<Station<Uplink>>,
    fanout: Arc<Station<Fanout>>,
}

impl Feed {
    pub async fn start(
        uplink: Uplink,
        fanout: Fanout,
        dialer: Dialer,
        (area, diary): (AreaId, Arc<Diary>),
    ) -> Self {
        let crew = Crew::new(MAIL_LIMIT).await;
        let (lines, own, above) = (Lines::default(), crew.mailbox(), crew.mailbox());
        let router = Router { fanout: own.address(), uplink: above.address() };
        let wiring = Arc::new(Wiring { lines, fanout: own, router, dialer, area, diary });
        let (down, up) = (wiring.clone(), wiring.clone());
        let fanout = crew.hire(&wiring.fanout, fanout, move |mail| down.route(mail)).await;
        let uplink = crew.hire(&above, uplink, move |mail| up.route(mail)).await;
        crew.start();
        Self { wiring, crew, uplink, fanout }
    }

    pub fn describe(&self) -> AreaInfo {
        let mut area = AreaInfo { name: self.wiring.area.to_string(), ..AreaInfo::default() };
        self.fanout.read(|fanout| fanout.describe(&mut area));
        area
    }

    /// Waits until the host refuses this area for good, or an actor fails.
    pub async fn refusal(&self) -> Closure {
        let refused = self.uplink.until(|uplink| uplink.refusal().cloned());
        self.crew.stopped().run_until_cancelled(refused).await.unwrap_or_else(|| {
            tracing::error!(failure = self.crew.failure(), "a feed has stopped");
            Closure::new(hushnet_proto::CloseCode::Unavailable, "the relay's feed has stopped")
        })
    }
}

impl Wiring {
    fn route(self: &Arc<Self>, mail: Mail) {
        match self.router.route(mail) {
            Some(Io::Note(event)) => self.diary.note(self.area.as_str(), *event),
            Some(Io::Net(action)) => self.lines.act(action),
            Some(Io::Dial(id, address)) => self.dial(id, address),
            None => {}
        }
    }

    fn dial(self: &Arc<Self>, id: LinkId, address: Option<String>) {
        let (wiring, planned) = (self.clone(), self.lines.plan(id));
        runtime().spawn(async move {
            let wiring = &wiring;
            let report = |news: Dialled| async move {
                wiring.fanout.ready().await;
                wiring.router.dialled(id, news.into_event());
            };
            wiring.lines.dial((id, planned), &wiring.dialer, address, report).await;
        });
    }
}
