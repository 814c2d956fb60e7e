//! Serves one feed that is produced in the same process, such as that of a recording.

use std::sync::Arc;

use hushnet_base::{AreaId, CloseReason, Moment};
use hushnet_host::relay::{Audience, Fanout, FanoutInput, RelayOutput, RelaySettings};
use hushnet_node::{IncomingLink, Node, NodeRole};
use hushnet_proto::{AreaInfo, CloseCode, NodeInfo};
use hushnet_runtime::{Driver, Mailbox, Supervisor, wait};
use hushnet_transport::LinkTable;

use crate::feed::{MAILBOX_LIMIT, serve_feed};

/// A node role that fans one local feed out to watchers and relays. It accepts no players, cheers
/// or votes.
pub struct Broadcast {
    game: &'static str,
    area: AreaId,
    supervisor: Supervisor,
    links: Arc<LinkTable>,
    mailbox: Arc<Mailbox<FanoutInput>>,
    fanout: Arc<Driver<Fanout>>,
    audience: Arc<Audience>,
}

impl Broadcast {
    /// Starts to serve the area that the node's URL names.
    pub fn open(node: &Node, game: &'static str) -> Arc<Self> {
        let area = node.url().area().clone();
        let broadcast = wait(async move {
            let supervisor = Supervisor::new(MAILBOX_LIMIT).await;
            let links = Arc::<LinkTable>::default();
            let mailbox = Arc::new(supervisor.mailbox());
            let audience = Arc::new(Audience::new(RelaySettings::default()));
            let (own_mailbox, own_links) = (mailbox.clone(), links.clone());
            let route = move |output| match output {
                RelayOutput::Net(action) => own_links.act(action),
                RelayOutput::Audience(watchers) => {
                    own_mailbox.post(FanoutInput::Audience(watchers))
                }
                _ => {}
            };
            let fanout =
                supervisor.spawn(&mailbox, Fanout::new(audience.clone(), None), route).await;
            supervisor.start();
            Arc::new(Self { game, area, supervisor, links, mailbox, fanout, audience })
        });
        node.open(broadcast.clone(), Self::serve_link);
        broadcast
    }

    /// The current time on the feed's clock.
    pub fn now(&self) -> Moment {
        self.supervisor.now()
    }

    /// Sends an input, such as the next batch, to the fan-out.
    pub fn send(&self, input: FanoutInput) {
        self.mailbox.post(input);
    }

    async fn serve_link(self: Arc<Self>, mut incoming: IncomingLink) -> Result<(), CloseReason> {
        incoming.request.rights.vote = false;
        let refuse = |code, what: &dyn std::fmt::Display| {
            Err(CloseReason::new(code, format!("this is a recording of {what}")))
        };
        match &incoming.request {
            request if request.game != self.game => refuse(CloseCode::Incompatible, &self.game),
            request if request.area != self.area => refuse(CloseCode::NoSuchArea, &self.area),
            request if request.purpose.is_for_fanout() => {
                serve_feed(&self.links, &self.mailbox, incoming).await;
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
