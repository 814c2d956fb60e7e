//! One area on a relay: two actors, and the mail between them and their links.

use std::sync::Arc;

use hushnet_base::{AreaId, CloseReason, IoRequest, LinkId};
use hushnet_host::relay::{self, Fanout, FanoutInput, RelayOutput, Router, Uplink};
use hushnet_node::{EventLog, IncomingLink};
use hushnet_proto::AreaInfo;
use hushnet_runtime::{Driver, Mailbox, Supervisor, runtime};
use hushnet_transport::{Dialer, Dialled, LinkTable};

/// Mail that may wait for a feed's actors.
pub(crate) const MAIL_LIMIT: usize = 2048;

/// Hands a watcher or a relay to a fan-out, and feeds that its events until it ends.
pub(crate) async fn serve_feed(
    lines: &LinkTable,
    fanout: &Mailbox<FanoutInput>,
    visitor: IncomingLink,
) {
    if let Some(id) = lines.accept(visitor.link, true) {
        fanout.ready().await;
        relay::open(&fanout.address(), id, visitor.visit);
        lines.run(id, visitor.reader, |event| fanout.deliver(FanoutInput::Net(id, event))).await;
    }
}

pub(crate) struct FeedIo {
    pub lines: LinkTable,
    pub fanout: Mailbox<FanoutInput>,
    router: Router,
    dialer: Dialer,
    area: AreaId,
    event_log: Arc<EventLog>,
}

pub(crate) struct Feed {
    pub wiring: Arc<FeedIo>,
    supervisor: Supervisor,
    uplink: Arc<Driver<Uplink>>,
    fanout: Arc<Driver<Fanout>>,
}

impl Feed {
    pub async fn start(
        uplink: Uplink,
        fanout: Fanout,
        dialer: Dialer,
        (area, event_log): (AreaId, Arc<EventLog>),
    ) -> Self {
        let supervisor = Supervisor::new(MAIL_LIMIT).await;
        let (lines, own, above) =
            (LinkTable::default(), supervisor.mailbox(), supervisor.mailbox());
        let router = Router { fanout: own.address(), uplink: above.address() };
        let wiring = Arc::new(FeedIo { lines, fanout: own, router, dialer, area, event_log });
        let (down, up) = (wiring.clone(), wiring.clone());
        let fanout = supervisor.spawn(&wiring.fanout, fanout, move |mail| down.route(mail)).await;
        let uplink = supervisor.spawn(&above, uplink, move |mail| up.route(mail)).await;
        supervisor.start();
        Self { wiring, supervisor, uplink, fanout }
    }

    pub fn describe(&self) -> AreaInfo {
        let mut area = AreaInfo { name: self.wiring.area.to_string(), ..AreaInfo::default() };
        self.fanout.read(|fanout| fanout.describe(&mut area));
        area
    }

    /// Waits until the host refuses this area for good, or an actor fails.
    pub async fn refusal(&self) -> CloseReason {
        let refused = self.uplink.until(|uplink| uplink.refusal().cloned());
        self.supervisor.stopped().run_until_cancelled(refused).await.unwrap_or_else(|| {
            tracing::error!(failure = self.supervisor.failure(), "a feed has stopped");
            CloseReason::new(hushnet_proto::CloseCode::Unavailable, "the relay's feed has stopped")
        })
    }
}

impl FeedIo {
    fn route(self: &Arc<Self>, mail: RelayOutput) {
        match self.router.route(mail) {
            Some(IoRequest::Note(event)) => self.event_log.note(self.area.as_str(), *event),
            Some(IoRequest::Net(action)) => self.lines.act(action),
            Some(IoRequest::Dial(id, address)) => self.dial(id, address),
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
