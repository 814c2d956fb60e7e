//! Queues the messages to and from the page's links, and applies any simulated latency and loss. A
//! member is the client's set of state machines for one area.

use std::collections::BTreeMap;

use hushnet_base::{
    Channel, CloseReason, Conditioner, Conditions, HttpRequest, LinkId, Moment, NetAction, NetEvent,
};
use hushnet_client::hosted::LinksInput;
use hushnet_proto::CloseCode;

use crate::call::{Action, Lane};

/// The page's number for a link, which combines the member's number with the member's link id.
pub(crate) fn number_of(member: u32, LinkId(id): LinkId) -> u64 {
    u64::from(member) << 32 | id
}

fn split(link: u64) -> (u32, LinkId) {
    ((link >> 32) as u32, LinkId(link & u64::from(u32::MAX)))
}

enum Message {
    Out(NetAction),
    In(NetEvent),
}

pub(crate) struct Net {
    pub now: Moment,
    /// The actions for the next reply.
    pub actions: Vec<Action>,
    /// The payloads of the sends among those actions.
    pub bytes: Vec<u8>,
    conditions: Conditions,
    conditioner: Conditioner,
    /// For each link, when its last ordered message is due: outgoing first, then incoming.
    links: BTreeMap<u64, [Moment; 2]>,
    /// The delayed messages with their links, by due time and then in the order of queueing.
    queue: BTreeMap<(Moment, u64), (u64, Message)>,
    queued_count: u64,
    members: u32,
}

impl Net {
    pub fn new(now: Moment) -> Self {
        Self {
            now,
            actions: Vec::new(),
            bytes: Vec::new(),
            conditions: Conditions::default(),
            conditioner: Conditioner::new(Conditions::default(), 0),
            links: BTreeMap::new(),
            queue: BTreeMap::new(),
            queued_count: 0,
            members: 0,
        }
    }

    pub fn condition(&mut self, conditions: Conditions) {
        self.conditions = conditions;
        self.conditioner = Conditioner::new(conditions, self.queued_count);
    }

    /// Allocates a number for a new member.
    pub fn add_member(&mut self) -> u32 {
        self.members += 1;
        self.members
    }

    /// Closes a member's links at once.
    pub fn remove_member(&mut self, member: u32) {
        let own: Vec<_> =
            self.links.keys().copied().filter(|&link| split(link).0 == member).collect();
        let close_reason = CloseReason::new(CloseCode::Done, "the client has left");
        for link in own {
            self.close(link, &close_reason);
        }
    }

    pub fn dial(&mut self, link: u64, address: Option<String>) {
        self.links.insert(link, [self.now; 2]);
        self.actions.push(Action::Dial { link, address });
    }

    pub fn fetch(&mut self, link: u64, HttpRequest { path, body }: HttpRequest) {
        self.links.insert(link, [self.now; 2]);
        self.actions.push(Action::Fetch {
            link,
            path,
            length: body.as_ref().map(|body| body.len()),
        });
        self.bytes.extend(body.iter().flatten());
    }

    pub fn act(&mut self, member: u32, action: NetAction) {
        let (id, is_datagram) = match &action {
            NetAction::Send(id, channel, _) => (*id, *channel == Channel::Datagram),
            NetAction::Close(id, _) => (*id, false),
        };
        self.enqueue(number_of(member, id), is_datagram, Message::Out(action));
    }

    pub fn receive(&mut self, link: u64, event: NetEvent) {
        let is_datagram = matches!(event, NetEvent::Received(Channel::Datagram, _));
        self.enqueue(link, is_datagram, Message::In(event));
    }

    /// The member that owns a link, and the input that tells it that the link has opened.
    pub fn opened(link: u64) -> (u32, LinksInput) {
        let (member, id) = split(link);
        (member, LinksInput::Opened(id))
    }

    fn enqueue(&mut self, link: u64, is_datagram: bool, queued: Message) {
        let Some(last) = self.links.get_mut(&link) else { return };
        let due = match self.conditioner.next_delay() {
            None if is_datagram => return,
            Some(delay) if is_datagram => self.now + delay,
            // A stream retransmits what was lost, and later messages wait behind it.
            delay => {
                let last = &mut last[usize::from(matches!(queued, Message::In(_)))];
                *last = (self.now + delay.unwrap_or(self.conditions.rtt * 3 / 2)).max(*last);
                *last
            }
        };
        self.queued_count += 1;
        self.queue.insert((due, self.queued_count), (link, queued));
    }

    fn close(&mut self, link: u64, close_reason: &CloseReason) {
        if self.links.remove(&link).is_some() {
            self.actions.push(Action::Close {
                link,
                code: close_reason.code as i32,
                reason: close_reason.to_text(),
            });
        }
    }

    /// Turns due outgoing messages into actions, until an incoming one is due. Returns that one
    /// with its member.
    pub fn poll(&mut self) -> Option<(u32, LinksInput)> {
        loop {
            let (link, queued) =
                self.queue.first_entry().filter(|next| next.key().0 <= self.now)?.remove();
            match queued {
                Message::Out(NetAction::Send(_, channel, message)) => {
                    let lane =
                        if channel == Channel::Datagram { Lane::Datagram } else { Lane::Ordered };
                    self.actions.push(Action::Send { link, lane, length: message.len() });
                    self.bytes.extend_from_slice(&message);
                }
                Message::Out(NetAction::Close(_, close_reason)) => self.close(link, &close_reason),
                Message::In(event) => {
                    if matches!(event, NetEvent::Closed(_)) {
                        self.links.remove(&link);
                    }
                    let (member, id) = split(link);
                    return Some((member, LinksInput::Net(id, event)));
                }
            }
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.queue.keys().next().map(|&(due, _)| due)
    }
}
