//! Connects an area's state machines to its links and to the event log.

use std::sync::Arc;

use hushnet_base::{Channel, IoRequest, LinkId, NetEvent};
use hushnet_host::{
    area::{AreaOutput, LinkRole, PlayerLinksInput, Router},
    cluster::Assignment,
};
use hushnet_node::{EventLog, IncomingLink};
use hushnet_runtime::{Mailbox, runtime};
use hushnet_transport::{DialEvent, Dialer, LinkTable};

pub(crate) struct AreaIo {
    pub router: Router,
    /// One of the area's mailboxes, which all share one limit. Links wait on it while too many
    /// inputs are queued.
    pub backpressure: Mailbox<PlayerLinksInput>,
    pub links: LinkTable,
    pub event_log: Arc<EventLog>,
    pub assignment: Assignment,
    pub dialer: Dialer,
}

impl AreaIo {
    pub fn route(self: &Arc<Self>, output: AreaOutput) {
        match self.router.route(output) {
            Some(IoRequest::LogEvent(event)) => {
                self.event_log.record(self.assignment.area.as_str(), *event)
            }
            Some(IoRequest::Net(action)) => self.links.act(action),
            Some(IoRequest::Dial(id, address)) => self.dial(id, address),
            Some(IoRequest::Fetch(..)) | None => {}
        }
    }

    fn dial(self: &Arc<Self>, id: LinkId, address: Option<String>) {
        let io = self.clone();
        let planned = self.links.register_dial(id);
        runtime().spawn(async move {
            let io = &io;
            let report = |dialled: DialEvent| async move {
                io.backpressure.ready().await;
                io.router.dialled(id, dialled.into_event());
            };
            io.links.dial((id, planned), &io.dialer, address, report).await;
        });
    }

    /// Hands a link to the area, and delivers the link's events until it ends.
    pub async fn serve(
        self: &Arc<Self>,
        IncomingLink { request, link, mut reader, .. }: IncomingLink,
    ) {
        let role = LinkRole::of(&request);
        let Some(id) = self.links.accept(link, role == LinkRole::Feed) else { return };
        self.backpressure.ready().await;
        self.router.open(id, request);
        if role == LinkRole::Player {
            let io = self.clone();
            // The socket thread cannot wait, so it drops a datagram as a full buffer would.
            reader.divert_datagrams(move |message| {
                if io.backpressure.has_room() {
                    io.router.receive(role, id, NetEvent::Received(Channel::Datagram, message));
                }
            });
        }
        let report = |event| async move {
            self.backpressure.ready().await;
            self.router.receive(role, id, event);
        };
        self.links.run(id, reader, report).await;
    }
}
