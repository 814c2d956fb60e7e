//! Carries an area's mail to and from its links.

use std::sync::Arc;

use hushnet_base::{IoRequest, LinkId};
use hushnet_host::{
    area::{AreaOutput, LinkRole, PlayerLinksInput, Router},
    cluster::Assignment,
};
use hushnet_node::{EventLog, IncomingLink};
use hushnet_runtime::{Mailbox, runtime};
use hushnet_transport::{Dialer, Dialled, LinkTable};

pub(crate) struct AreaIo {
    pub router: Router,
    /// Any of the area's mailboxes. Links wait while the area has too much mail.
    pub backpressure: Mailbox<PlayerLinksInput>,
    pub lines: LinkTable,
    pub event_log: Arc<EventLog>,
    pub assignment: Assignment,
    pub dialer: Dialer,
}

impl AreaIo {
    pub fn route(self: &Arc<Self>, mail: AreaOutput) {
        match self.router.route(mail) {
            Some(IoRequest::Note(event)) => {
                self.event_log.note(self.assignment.area.as_str(), *event)
            }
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
                wiring.backpressure.ready().await;
                wiring.router.dialled(id, news.into_event());
            };
            wiring.lines.dial((id, planned), &wiring.dialer, address, report).await;
        });
    }

    /// Hands a link to the area, and feeds that its events until it ends.
    pub async fn serve(&self, IncomingLink { visit, link, reader, .. }: IncomingLink) {
        let role = LinkRole::of(&visit);
        let Some(id) = self.lines.accept(link, role == LinkRole::Feed) else { return };
        self.backpressure.ready().await;
        self.router.open(id, visit);
        let report = |event| async move {
            self.backpressure.ready().await;
            self.router.receive(role, id, event);
        };
        self.lines.run(id, reader, report).await;
    }
}
