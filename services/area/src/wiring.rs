//! Carries an area's mail to and from its links.

use std::sync::Arc;

use hushnet_actor::{Mailbox, runtime};
use hushnet_service::{Diary, Visitor};
use hushnet_sync::{
    Io, LinkId,
    cluster::Tenure,
    host::{GateMail, LinkRole, Mail, Router},
};
use hushnet_transport::{Dialer, Dialled, Lines};

pub(crate) struct Wiring {
    pub router: Router,
    /// Any of the area's mailboxes. Links wait while the area has too much mail.
    pub backpressure: Mailbox<GateMail>,
    pub lines: Lines,
    pub diary: Arc<Diary>,
    pub tenure: Tenure,
    pub dialer: Dialer,
}

impl Wiring {
    pub fn route(self: &Arc<Self>, mail: Mail) {
        match self.router.route(mail) {
            Some(Io::Note(event)) => self.diary.note(self.tenure.area.as_str(), *event),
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
                wiring.backpressure.ready().await;
                wiring.router.dialled(id, news.into_event());
            };
            wiring.lines.dial((id, planned), &wiring.dialer, address, report).await;
        });
    }

    /// Hands a link to the area, and feeds that its events until it ends.
    pub async fn serve(&self, Visitor { visit, link, reader, .. }: Visitor) {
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
