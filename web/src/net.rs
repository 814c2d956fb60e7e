//! What is on its way to and from the page's links, for as long as the conditions say.

use std::collections::BTreeMap;

use hushnet_base::{
    Channel, CloseReason, Conditioner, Conditions, LinkId, Moment, NetAction, NetEvent,
};
use hushnet_client::hosted::LinksInput;
use hushnet_proto::CloseCode;

use crate::call::{Action, Lane};

/// A link's number in the page: its member's, and its own.
pub(crate) fn number_of(member: u32, LinkId(id): LinkId) -> u64 {
    u64::from(member) << 32 | id
}

fn split(link: u64) -> (u32, LinkId) {
    ((link >> 32) as u32, LinkId(link & u64::from(u32::MAX)))
}

enum Parcel {
    Out(NetAction),
    In(NetEvent),
}

pub(crate) struct Net {
    pub now: Moment,
    /// For the reply.
    pub actions: Vec<Action>,
    pub bytes: Vec<u8>,
    conditions: Conditions,
    conditioner: Conditioner,
    /// The page's links, and when the last ordered parcel is due: out, and in.
    links: BTreeMap<u64, [Moment; 2]>,
    parcels: BTreeMap<(Moment, u64), (u64, Parcel)>,
    posted: u64,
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
            parcels: BTreeMap::new(),
            posted: 0,
            members: 0,
        }
    }

    pub fn condition(&mut self, conditions: Conditions) {
        (self.conditions, self.conditioner) =
            (conditions, Conditioner::new(conditions, self.posted));
    }

    /// A number for a new member.
    pub fn enrol(&mut self) -> u32 {
        self.members += 1;
        self.members
    }

    /// Ends a member's links at once.
    pub fn dismiss(&mut self, member: u32) {
        let own: Vec<_> =
            self.links.keys().copied().filter(|&link| split(link).0 == member).collect();
        let close_reason = CloseReason::new(CloseCode::Done, "the client has left");
        own.into_iter().for_each(|link| self.close(link, &close_reason));
    }

    pub fn dial(&mut self, link: u64, address: Option<String>) {
        self.links.insert(link, [self.now; 2]);
        self.actions.push(Action::Dial { link, address });
    }

    pub fn act(&mut self, member: u32, action: NetAction) {
        let (id, is_datagram) = match &action {
            NetAction::Send(id, channel, _) => (*id, *channel == Channel::Datagram),
            NetAction::Close(id, _) => (*id, false),
        };
        self.post(number_of(member, id), is_datagram, Parcel::Out(action));
    }

    pub fn receive(&mut self, link: u64, event: NetEvent) {
        let is_datagram = matches!(event, NetEvent::Received(Channel::Datagram, _));
        self.post(link, is_datagram, Parcel::In(event));
    }

    /// The mail for a dial that has succeeded, and its member.
    pub fn opened(link: u64) -> (u32, LinksInput) {
        let (member, id) = split(link);
        (member, LinksInput::Opened(id))
    }

    fn post(&mut self, link: u64, is_datagram: bool, parcel: Parcel) {
        let Some(last) = self.links.get_mut(&link) else { return };
        let due = match self.conditioner.fate() {
            None if is_datagram => return,
            Some(delay) if is_datagram => self.now + delay,
            // A stream sends again what was lost, and all behind that waits.
            fate => {
                let last = &mut last[usize::from(matches!(parcel, Parcel::In(_)))];
                *last = (self.now + fate.unwrap_or(self.conditions.rtt * 3 / 2)).max(*last);
                *last
            }
        };
        self.posted += 1;
        self.parcels.insert((due, self.posted), (link, parcel));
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

    /// Lets out what is due, up to the first mail for a member.
    pub fn poll(&mut self) -> Option<(u32, LinksInput)> {
        loop {
            let (link, parcel) =
                self.parcels.first_entry().filter(|next| next.key().0 <= self.now)?.remove();
            match parcel {
                Parcel::Out(NetAction::Send(_, channel, message)) => {
                    let lane =
                        if channel == Channel::Datagram { Lane::Datagram } else { Lane::Ordered };
                    self.actions.push(Action::Send { link, lane, length: message.len() });
                    self.bytes.extend_from_slice(&message);
                }
                Parcel::Out(NetAction::Close(_, close_reason)) => self.close(link, &close_reason),
                Parcel::In(event) => {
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
        self.parcels.keys().next().map(|&(due, _)| due)
    }
}
