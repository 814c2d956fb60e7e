//! Serves one feed that comes from its own process, such as a recording's.

use std::sync::Arc;

use hushnet_actor::{Crew, Mailbox, Station, wait};
use hushnet_proto::{AreaInfo, CloseCode, NodeInfo};
use hushnet_service::{Duty, Node, Visitor};
use hushnet_sim::AreaId;
use hushnet_sync::{
    Closure, Moment,
    admission::Admitted,
    host::Mail,
    relay::{Audience, Fanout, FanoutMail, RelaySettings},
};
use hushnet_transport::Lines;

use crate::feed::{MAIL_LIMIT, serve_feed};

/// It takes watchers and relays, and no players, cheers or votes.
pub struct Broadcast {
    game: &'static str,
    area: AreaId,
    crew: Crew,
    lines: Arc<Lines>,
    mailbox: Arc<Mailbox<FanoutMail>>,
    fanout: Arc<Station<Fanout>>,
    audience: Arc<Audience>,
}

impl Broadcast {
    /// Opens a node for the area in its URL.
    pub fn open(node: &Node, game: &'static str) -> Arc<Self> {
        let area = node.url().area().clone();
        let broadcast = wait(async move {
            let (crew, lines) = (Crew::new(MAIL_LIMIT).await, Arc::<Lines>::default());
            let (mailbox, audience) =
                (Arc::new(crew.mailbox()), Arc::new(Audience::new(RelaySettings::default())));
            let (own, down) = (mailbox.clone(), lines.clone());
            let route = move |mail| match mail {
                Mail::Net(action) => down.act(action),
                Mail::Audience(watchers) => own.post(FanoutMail::Audience(watchers)),
                _ => {}
            };
            let fanout = crew.hire(&mailbox, Fanout::new(audience.clone(), None), route).await;
            crew.start();
            Arc::new(Self { game, area, crew, lines, mailbox, fanout, audience })
        });
        node.open(broadcast.clone(), Self::take);
        broadcast
    }

    /// The clock of its feed.
    pub fn now(&self) -> Moment {
        self.crew.now()
    }

    /// Adds to its feed.
    pub fn post(&self, mail: FanoutMail) {
        self.mailbox.post(mail);
    }

    async fn take(self: Arc<Self>, mut visitor: Visitor) -> Result<(), Closure> {
        visitor.visit.rights.vote = false;
        let refuse = |code, what: &dyn std::fmt::Display| {
            Err(Closure::new(code, format!("this is a recording of {what}")))
        };
        match &visitor.visit {
            visit if visit.game != self.game => refuse(CloseCode::Incompatible, &self.game),
            visit if visit.area != self.area => refuse(CloseCode::NoSuchArea, &self.area),
            visit if matches!(visit.purpose, Admitted::Watch(_) | Admitted::Relay(_)) => {
                serve_feed(&self.lines, &self.mailbox, visitor).await;
                Ok(())
            }
            _ => refuse(CloseCode::Forbidden, &"a game that is over"),
        }
    }
}

impl Duty for Broadcast {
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
