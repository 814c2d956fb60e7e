//! One area on a relay: the uplink and fan-out actors, and the routing between them and their
//! links.

use std::sync::Arc;

use hushnet_base::{AreaId, CloseReason, IoRequest, LinkId};
use hushnet_host::relay::{self, Fanout, FanoutInput, RelayOutput, Router, Uplink};
use hushnet_node::{EventLog, IncomingLink};
use hushnet_proto::AreaInfo;
use hushnet_runtime::{Driver, Mailbox, Supervisor, runtime};
use hushnet_transport::{DialEvent, Dialer, LinkTable};

/// How many messages may wait for a feed's actors before its links stop reading.
pub(crate) const MAILBOX_LIMIT: usize = 2048;

/// Attaches a watcher or a downstream relay to a fan-out, and forwards the link's events until it
/// ends.
pub(crate) async fn serve_feed(
    links: &LinkTable,
    fanout: &Mailbox<FanoutInput>,
    incoming: IncomingLink,
) {
    if let Some(id) = links.accept(incoming.link, true) {
        fanout.ready().await;
        relay::open(&fanout.address(), id, incoming.request);
        links.run(id, incoming.reader, |event| fanout.deliver(FanoutInput::Net(id, event))).await;
    }
}

/// Carries out the I/O that a feed's actors ask for.
pub(crate) struct FeedIo {
    pub links: LinkTable,
    pub fanout: Mailbox<FanoutInput>,
    router: Router,
    dialer: Dialer,
    area: AreaId,
    event_log: Arc<EventLog>,
}

pub(crate) struct Feed {
    pub io: Arc<FeedIo>,
    supervisor: Supervisor,
    uplink: Arc<Driver<Uplink>>,
    fanout: Arc<Driver<Fanout>>,
}

impl Feed {
    pub async fn start(
        uplink: Uplink,
        fanout: Fanout,
        dialer: Dialer,
        area: AreaId,
        event_log: Arc<EventLog>,
    ) -> Self {
        let supervisor = Supervisor::new(MAILBOX_LIMIT).await;
        let links = LinkTable::default();
        let fanout_mailbox = supervisor.mailbox();
        let uplink_mailbox = supervisor.mailbox();
        let router = Router { fanout: fanout_mailbox.address(), uplink: uplink_mailbox.address() };
        let io =
            Arc::new(FeedIo { links, fanout: fanout_mailbox, router, dialer, area, event_log });
        let (fanout_io, uplink_io) = (io.clone(), io.clone());
        let fanout =
            supervisor.spawn(&io.fanout, fanout, move |output| fanout_io.route(output)).await;
        let uplink =
            supervisor.spawn(&uplink_mailbox, uplink, move |output| uplink_io.route(output)).await;
        supervisor.start();
        Self { io, supervisor, uplink, fanout }
    }

    pub fn describe(&self) -> AreaInfo {
        let mut area = AreaInfo { name: self.io.area.to_string(), ..AreaInfo::default() };
        self.fanout.read(|fanout| fanout.describe(&mut area));
        area
    }

    /// Whether any link or recent HTTP request wants the feed.
    pub fn is_wanted(&self) -> bool {
        let is_requested = |fanout: &Fanout| fanout.is_requested(self.supervisor.now());
        self.io.links.has_accepted_links() || self.fanout.read(is_requested)
    }

    /// Waits until the host refuses this area permanently, or an actor fails.
    pub async fn refusal(&self) -> CloseReason {
        let refused = self.uplink.until(|uplink| uplink.refusal().cloned());
        self.supervisor.stopped().run_until_cancelled(refused).await.unwrap_or_else(|| {
            tracing::error!(failure = self.supervisor.failure(), "a feed has stopped");
            CloseReason::new(hushnet_proto::CloseCode::Unavailable, "the relay's feed has stopped")
        })
    }
}

impl FeedIo {
    fn route(self: &Arc<Self>, output: RelayOutput) {
        match self.router.route(output) {
            Some(IoRequest::LogEvent(event)) => self.event_log.record(self.area.as_str(), *event),
            Some(IoRequest::Net(action)) => self.links.act(action),
            Some(IoRequest::Dial(id, address)) => self.dial(id, address),
            Some(IoRequest::Fetch(..)) | None => {}
        }
    }

    fn dial(self: &Arc<Self>, id: LinkId, address: Option<String>) {
        let io = self.clone();
        let cancel = self.links.register_dial(id);
        runtime().spawn(async move {
            let io = &io;
            let report = |event: DialEvent| async move {
                io.fanout.ready().await;
                io.router.dialled(id, event.into_event());
            };
            io.links.dial((id, cancel), &io.dialer, address, report).await;
        });
    }
}
