//! A simulated server's link table, which handles hellos and tracks the owner of each link.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{
    AreaId, Channel, ClientId, CloseReason, IoRequest, LinkId, NetAction, NetEvent,
};
use hushnet_host::area::LinkRole;
use hushnet_proto::CloseCode;
use hushnet_protocol::admission::{LinkPurpose, LinkRequest, Rights, admit};
use hushnet_sim::Game;

use crate::{
    judges::{Judges, Recipient},
    network::{Arrival, Network},
};

/// The network's ids for a server's own dials start here, above those of the links that it accepts.
const FIRST_DIAL: u64 = 1 << 62;

/// Identifies the area, relay feed or coordinator that owns a link. Each owner numbers its own
/// dials, so their link ids can collide.
pub(crate) type Owner = u64;

enum Stage {
    /// The link has sent no hello yet. The id is the client's, or `None` for a service.
    AwaitingHello(Option<ClientId>),
    /// The link waits to be admitted or refused. Its events are buffered until then.
    AwaitingAdmission(Box<LinkRequest>, Vec<NetEvent>),
    Accepted(Accepted),
    /// An outgoing link, with the id by which its owner knows it.
    Dialled(Owner, LinkId),
}

struct Accepted {
    owner: Owner,
    role: LinkRole,
    area: AreaId,
    /// The delay judge's view of the link. Only a client's link has one.
    recipient: Option<Recipient>,
}

/// What the link table reports to its server.
pub(crate) enum LinkEvent {
    /// An incoming link has sent a valid hello, and waits to be admitted or refused.
    Request(LinkId, LinkRequest),
    /// An event on an admitted link.
    Event(Owner, LinkRole, LinkId, NetEvent),
    /// An event on an outgoing link. `None` means that the dial has succeeded.
    Dialled(Owner, LinkId, Option<NetEvent>),
}

/// The parts of the simulation that a node uses while it runs.
pub(crate) struct Environment<'a, G: Game> {
    /// The true time.
    pub time: Duration,
    pub net: &'a mut Network,
    pub judges: &'a mut Judges<G>,
}

pub(crate) struct ServerLinks {
    node: usize,
    /// What every client's ticket allows.
    rights: Rights,
    links: BTreeMap<LinkId, Stage>,
    /// The network's id for each outgoing link, by its owner and the owner's id for it.
    dials: BTreeMap<(Owner, LinkId), LinkId>,
    last_dial: u64,
    /// The owner of each accepted link that has ended. The server drains this list.
    pub departures: Vec<Owner>,
    pub feed_bytes: u64,
}

impl ServerLinks {
    pub fn new(node: usize, rights: Rights) -> Self {
        let (links, dials, departures) = Default::default();
        Self { node, rights, links, dials, last_dial: FIRST_DIAL, departures, feed_bytes: 0 }
    }

    pub fn count(&self) -> usize {
        self.links.len()
    }

    pub fn handle_arrival(
        &mut self,
        time: Duration,
        arrival: Arrival,
        net: &mut Network,
    ) -> Option<LinkEvent> {
        let (link, event) = match arrival {
            Arrival::Event(link, event) => (link, event),
            Arrival::Opened(link) => {
                let &Stage::Dialled(owner, id) = self.links.get(&link)? else { return None };
                return Some(LinkEvent::Dialled(owner, id, None));
            }
            Arrival::Accepted(link, client) => {
                self.links.insert(link, Stage::AwaitingHello(client));
                return None;
            }
        };
        let is_closed = matches!(event, NetEvent::Closed(_));
        let link_event = match (self.links.get_mut(&link)?, event) {
            (Stage::Accepted(accepted), event) => {
                Some(LinkEvent::Event(accepted.owner, accepted.role, link, event))
            }
            (&mut Stage::Dialled(owner, id), event) => {
                Some(LinkEvent::Dialled(owner, id, Some(event)))
            }
            (Stage::AwaitingAdmission(_, events), event) => {
                events.push(event);
                return None;
            }
            (&mut Stage::AwaitingHello(client), NetEvent::Received(Channel::Stream, hello)) => {
                let request = self.check_hello(hello, client);
                let request = request
                    .map_err(|close_reason| self.close(time, link, close_reason, net))
                    .ok()?;
                self.links
                    .insert(link, Stage::AwaitingAdmission(request.clone().into(), Vec::new()));
                Some(LinkEvent::Request(link, request))
            }
            (Stage::AwaitingHello(_), _) => None,
        };
        if is_closed {
            self.forget(link);
        }
        link_event
    }

    fn check_hello(
        &self,
        hello: bytes::Bytes,
        client: Option<ClientId>,
    ) -> Result<LinkRequest, CloseReason> {
        let mut request =
            admit(hello, client.unwrap_or(ClientId::from_number(0)), client.is_none())?;
        if client.is_some() {
            request.rights = self.rights.clone();
        }
        let denied = || CloseReason::new(CloseCode::Denied, "the ticket is not for this area");
        request.rights.covers(&request.area).then_some(request).ok_or_else(denied)
    }

    /// Assigns a waiting link to an owner. Returns the link's request and its buffered events.
    pub fn admit(&mut self, link: LinkId, owner: Owner) -> (LinkRequest, Vec<NetEvent>) {
        let Some(Stage::AwaitingAdmission(request, events)) = self.links.remove(&link) else {
            unreachable!("a link is admitted once, and only after its hello");
        };
        let is_client =
            request.purpose.is_of_audience() || matches!(request.purpose, LinkPurpose::Play(_));
        let (role, area, recipient) =
            (LinkRole::of(&request), request.area.clone(), is_client.then(Recipient::default));
        self.links.insert(link, Stage::Accepted(Accepted { owner, role, area, recipient }));
        if events.iter().any(|event| matches!(event, NetEvent::Closed(_))) {
            self.forget(link);
        }
        (*request, events)
    }

    fn forget(&mut self, link: LinkId) {
        match self.links.remove(&link) {
            Some(Stage::Accepted(accepted)) => self.departures.push(accepted.owner),
            Some(Stage::Dialled(owner, id)) => drop(self.dials.remove(&(owner, id))),
            _ => {}
        }
    }

    pub fn close(
        &mut self,
        time: Duration,
        link: LinkId,
        close_reason: CloseReason,
        net: &mut Network,
    ) {
        self.forget(link);
        net.act(time, self.node, NetAction::Close(link, close_reason));
    }

    /// Closes all links of one owner, or every link if `owner` is `None`.
    pub fn clear(
        &mut self,
        time: Duration,
        owner: Option<Owner>,
        close_reason: &CloseReason,
        net: &mut Network,
    ) {
        let links = self.links.iter().filter(|(_, stage)| match stage {
            Stage::Accepted(Accepted { owner: its, .. }) | Stage::Dialled(its, _) => {
                owner.is_none_or(|owner| owner == *its)
            }
            _ => owner.is_none(),
        });
        for link in links.map(|(&link, _)| link).collect::<Vec<_>>() {
            self.close(time, link, close_reason.clone(), net);
        }
    }

    /// Performs an I/O request of one owner's state machines.
    pub fn execute<G: Game>(&mut self, owner: Owner, io: IoRequest, env: &mut Environment<'_, G>) {
        let Environment { time, net, judges } = env;
        let action = match io {
            IoRequest::Dial(id, address) => {
                self.last_dial += 1;
                let link = LinkId(self.last_dial);
                self.links.insert(link, Stage::Dialled(owner, id));
                self.dials.insert((owner, id), link);
                return net.dial(*time, (self.node, link), address, None);
            }
            IoRequest::Net(action) => action,
            IoRequest::Fetch(..) => unreachable!("only a client makes HTTP requests"),
            IoRequest::LogEvent(event) => return judges.report.note_event(&event),
        };
        let (NetAction::Send(id, ..) | NetAction::Close(id, _)) = action;
        let own =
            (id.0 < FIRST_DIAL).then_some(id).or_else(|| self.dials.get(&(owner, id)).copied());
        match (own, action) {
            (None, _) => {}
            (Some(link), NetAction::Close(_, close_reason)) => {
                self.close(*time, link, close_reason, net)
            }
            (Some(link), NetAction::Send(_, channel, bytes)) => {
                if let Some(Stage::Accepted(Accepted { role, area, recipient, .. })) =
                    self.links.get_mut(&link)
                {
                    let is_feed = *role == LinkRole::Feed && owner != 0;
                    self.feed_bytes += if is_feed { bytes.len() as u64 } else { 0 };
                    if let Some(recipient) = recipient.as_mut().filter(|_| judges.watches_messages)
                    {
                        judges.of(area).delay.inspect(*time, recipient, channel, &bytes);
                    }
                }
                net.act(*time, self.node, NetAction::Send(link, channel, bytes));
            }
        }
    }
}
