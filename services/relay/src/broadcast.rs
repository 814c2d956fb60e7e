//! Serves one feed that comes from its own process, such as a recording's.

use std::sync::Arc;

use hushnet_base::{AreaId, CloseReason, Moment};
use hushnet_host::relay::{Audience, Fanout, FanoutInput, RelayOutput, RelaySettings};
use hushnet_node::{IncomingLink, Node, NodeRole};
use hushnet_proto::{AreaInfo, CloseCode, NodeInfo};
use hushnet_protocol::admission::LinkPurpose;
use hushnet_runtime::{Driver, Mailbox, Supervisor, wait};
use hushnet_transport::LinkTable;

use crate::feed::{MAIL_LIMIT, serve_feed};

/// It takes watchers and relays, and no players, cheers or votes.
pub struct Broadcast {
    game: &'static str,
    area: AreaId,
    supervisor: Supervisor,
    lines: Arc<LinkTable>,
    mailbox: Arc<Mailbox<FanoutInput>>,
    fanout: Arc<Driver<Fanout>>,
    audience: Arc<Audience>,
}

impl Broadcast {
    /// Opens a node for the area in its URL.
    pub fn open(node: &Node, game: &'static str) -> Arc<Self> {
        let area = node.url().area().clone();
        let broadcast = wait(async move {
            let (supervisor, lines) =
                (Supervisor::new(MAIL_LIMIT).await, Arc::<LinkTable>::default());
            let (mailbox, audience) =
                (Arc::new(supervisor.mailbox()), Arc::new(Audience::new(RelaySettings::default())));
            let (own, down) = (mailbox.clone(), lines.clone());
            let route = move |mail| match mail {
                RelayOutput::Net(action) => down.act(action),
                RelayOutput::Audience(watchers) => own.post(FanoutInput::Audience(watchers)),
                _ => {}
            };
            let fanout =
                supervisor.spawn(&mailbox, Fanout::new(audience.clone(), None), route).await;
            supervisor.start();
            Arc::new(Self { game, area, supervisor, lines, mailbox, fanout, audience })
        });
        node.open(broadcast.clone(), Self::take);
        broadcast
    }

    /// The clock of its feed.
    pub fn now(&self) -> Moment {
        self.supervisor.now()
    }

    /// Adds to its feed.
    pub fn post(&self, mail: FanoutInput) {
        self.mailbox.post(mail);
    }

    async fn take(self: Arc<Self>, mut visitor: IncomingLink) -> Result<(), CloseReason> {
        visitor.visit.rights.vote = false;
        let refuse = |code, what: &dyn std::fmt::Display| {
            Err(CloseReason::new(code, format!("this is a recording of {what}")))
        };
        match &visitor.visit {
            visit if visit.game != self.game => refuse(CloseCode::Incompatible, &self.game),
            visit if visit.area != self.area => refuse(CloseCode::NoSuchArea, &self.area),
            visit if matches!(visit.purpose, LinkPurpose::Watch(_) | LinkPurpose::Relay(_)) => {
                serve_feed(&self.lines, &self.mailbox, visitor).await;
                Ok(())
            }
            _ => refuse(CloseCode::Forbidden, &"a game that is over"),
        }
    }
}

impl NodeRole for Broadcast {
    fn describe(&self) -> NodeInfo {
        let (watchers, capacity) = self.audience.load();
        NodeInfo {
            role: "relay".to_owned(),
            areas: 1,
            watchers: watchers as u32,
            watcher_capacity: capacity as u32,
            ..NodeInfo::default()
        }
    }

    fn areas(&self) -> Vec<AreaInfo> {
        let mut area = AreaInfo { name: self.area.to_string(), ..AreaInfo::default() };
        self.fanout.read(|fanout| fanout.describe(&mut area));
        vec![area]
    }
}
