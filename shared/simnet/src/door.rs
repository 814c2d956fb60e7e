//! A simulated server's links, from their handshake until they have a part to go to.

use std::{collections::BTreeMap, time::Duration};

use hushnet_sim::AreaId;
use hushnet_sync::{
    Channel, Closure, LinkId, NetAction, NetEvent,
    admission::{Admitted, ClientId, Visit, admit, no_such_area},
};

use crate::network::{Arrival, Network};

/// The part that a link's events go to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    Gate,
    Relay,
    /// A host's office, or a relay's uplink: whichever part dials.
    Dialler,
    Steward,
}

enum Stage {
    /// A service has no client id.
    AwaitingHello(Option<ClientId>),
    In(Room),
}

/// What comes through the door.
pub(crate) enum Caller {
    Visit(LinkId, Visit),
    Dialled(Room, LinkId),
    Event(Room, LinkId, NetEvent),
}

pub(crate) struct Door {
    node: usize,
    links: BTreeMap<LinkId, Stage>,
    pub feed_bytes: u64,
}

impl Door {
    pub fn new(node: usize) -> Self {
        Self { node, links: BTreeMap::new(), feed_bytes: 0 }
    }

    pub fn count(&self) -> usize {
        self.links.len()
    }

    pub fn arrive(
        &mut self,
        time: Duration,
        arrival: Arrival,
        net: &mut Network,
    ) -> Option<Caller> {
        let (link, event) = match arrival {
            Arrival::Event(link, event) => (link, event),
            Arrival::Opened(link) => {
                let &Stage::In(room) = self.links.get(&link)? else { return None };
                return Some(Caller::Dialled(room, link));
            }
            Arrival::Accepted(link, client) => {
                self.links.insert(link, Stage::AwaitingHello(client));
                return None;
            }
        };
        let closed = matches!(event, NetEvent::Closed(_));
        let caller = match (self.links.get(&link)?, event) {
            (&Stage::In(room), event) => Some(Caller::Event(room, link, event)),
            (&Stage::AwaitingHello(client), NetEvent::Received(Channel::Stream, hello)) => {
                let visit = admit(
                    hello,
                    client.unwrap_or(ClientId::from_key_hash(&[0; 32])),
                    client.is_none(),
                );
                let visit = visit.map_err(|closure| self.refuse(time, link, closure, net)).ok()?;
                let room = match visit.purpose {
                    Admitted::Play(_) => Room::Gate,
                    Admitted::Post => Room::Dialler,
                    Admitted::Standby(_) => Room::Steward,
                    _ => Room::Relay,
                };
                self.links.insert(link, Stage::In(room));
                Some(Caller::Visit(link, visit))
            }
            (Stage::AwaitingHello(_), _) => None,
        };
        if closed {
            self.links.remove(&link);
        }
        caller
    }

    /// The same, for a server that has only one area of one game.
    pub fn arrive_for(
        &mut self,
        time: Duration,
        arrival: Arrival,
        (game, area): (&str, &AreaId),
        net: &mut Network,
    ) -> Option<Caller> {
        let caller = self.arrive(time, arrival, net)?;
        if let Caller::Visit(link, visit) = &caller {
            let has_area = visit.area == *area || matches!(visit.purpose, Admitted::Standby(_));
            let missing = || has_area.then_some(()).ok_or_else(|| no_such_area(&visit.area));
            let checked = visit.check_game(game).and_then(|()| missing());
            checked.map_err(|closure| self.refuse(time, *link, closure, net)).ok()?;
        }
        Some(caller)
    }

    /// Closes the links of all rooms that fit.
    pub fn clear(
        &mut self,
        time: Duration,
        fits: impl Fn(Room) -> bool,
        closure: &Closure,
        net: &mut Network,
    ) {
        let links =
            self.links.iter().filter(|(_, stage)| matches!(stage, Stage::In(room) if fits(*room)));
        for link in links.map(|(&link, _)| link).collect::<Vec<_>>() {
            self.refuse(time, link, closure.clone(), net);
        }
    }

    pub fn refuse(&mut self, time: Duration, link: LinkId, closure: Closure, net: &mut Network) {
        self.act(time, NetAction::Close(link, closure), net);
    }

    pub fn dial(
        &mut self,
        time: Duration,
        (room, link): (Room, LinkId),
        address: Option<String>,
        net: &mut Network,
    ) {
        self.links.insert(link, Stage::In(room));
        net.dial(time, (self.node, link), address, None);
    }

    pub fn act(&mut self, time: Duration, action: NetAction, net: &mut Network) {
        match &action {
            NetAction::Close(link, _) => {
                self.links.remove(link);
            }
            NetAction::Send(link, _, bytes) => {
                if matches!(self.links.get(link), Some(Stage::In(Room::Relay))) {
                    self.feed_bytes += bytes.len() as u64;
                }
            }
        }
        net.act(time, self.node, action);
    }
}
