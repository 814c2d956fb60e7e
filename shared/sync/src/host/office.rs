//! An area's links to other areas. It sends the outbox of the last released seal until each
//! letter is answered, and passes on the letters that come in.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use hushnet_proto::{
    self as proto, ClientMessage, CloseCode, Delivery, ServerMessage, client_message,
    hello::Purpose, server_message,
};
use hushnet_sim::{AreaId, Parcel, Post};
use prost::Message;
use tracing::{Span, info_span};

use super::{AuthorityMail, Mail, inbox::Incoming};
use crate::{
    Closure, LinkId, Moment, NetAction, NetEvent, Part,
    admission::hello,
    codec::{letter_of, parcel_of},
    dial::{FIRST_DIAL, Tether},
    trace,
};

/// Areas whose host is remembered.
const HOSTS: usize = 64;

/// Mail for [`Office`].
#[derive(Debug)]
pub enum OfficeMail {
    /// The post of a released seal.
    Outbox(Arc<Post>),
    /// A dial has succeeded.
    Dialled(LinkId),
    /// Something happened on a link in either direction, or a dial failed.
    Net(LinkId, NetEvent),
    /// The authority wants a link closed.
    Close(LinkId, Closure),
}

/// The way to one destination.
struct Route {
    tether: Tether,
    /// The last letter sent on this link, and the last that is answered.
    sent: u64,
    answered: u64,
    /// The hand-overs under way, by the number of their letter.
    spans: BTreeMap<u64, Span>,
}

/// Has a link to each area that it has letters for, and closes it after a few idle seconds.
pub struct Office {
    game: &'static str,
    area: AreaId,
    post: Arc<Post>,
    routes: BTreeMap<AreaId, Route>,
    /// Where the hosts of closed routes were, which saves asking the directory again.
    hosts: BTreeMap<AreaId, String>,
    last_id: u64,
    out: VecDeque<Mail>,
}

impl Office {
    pub(super) fn new(game: &'static str, area: AreaId, post: Arc<Post>) -> Self {
        let (routes, hosts, out) = Default::default();
        let mut office = Self { game, area, post, routes, hosts, last_id: FIRST_DIAL, out };
        office.plan_routes();
        office
    }

    fn plan_routes(&mut self) {
        for parcel in self.post.outbox() {
            let route = || {
                let mut tether = Tether::new(self.post.birth);
                tether.redial.suggest(self.hosts.remove(&parcel.area));
                Route { tether, sent: 0, answered: 0, spans: BTreeMap::new() }
            };
            self.routes.entry(parcel.area.clone()).or_insert_with(route);
        }
    }

    fn receive(&mut self, link: LinkId, bytes: Bytes) -> Result<(), Closure> {
        let kind = ClientMessage::decode(bytes).ok().and_then(|message| message.kind);
        let Some(client_message::Kind::Delivery(Delivery { letter: Some(letter), after, trace })) =
            kind
        else {
            return Err(Closure::refused("this link takes only letters"));
        };
        let parcel = parcel_of(&letter).map_err(Closure::refused)?;
        drop(trace::child(&trace, || info_span!("arrival", area = %self.area)).entered());
        let letter = Incoming { link, parcel, birth: letter.birth, after };
        self.out.push_back(Mail::Authority(AuthorityMail::Letter(letter)));
        Ok(())
    }

    fn handle_route(&mut self, now: Moment, link: LinkId, event: Option<NetEvent>) {
        let mut routes = self.routes.iter_mut();
        let Some((to, route)) = routes.find(|(_, route)| route.tether.link == Some(link)) else {
            return;
        };
        let (upto, undeliverable) = match event {
            None => {
                (route.tether.opened, route.sent) = (Some(now), 0);
                let hello = hello(link, self.game, to, Purpose::Post(proto::Post {}));
                return self.out.push_back(Mail::Net(hello));
            }
            Some(NetEvent::Received(_, bytes)) => {
                let kind = ServerMessage::decode(bytes).ok().and_then(|message| message.kind);
                let Some(server_message::Kind::Delivered(delivered)) = kind else { return };
                route.tether.heard = now;
                route.tether.redial.note_served(now);
                (delivered.number, false)
            }
            Some(NetEvent::Closed(closure)) => {
                route.tether.lose(now, &closure);
                (if closure.code == CloseCode::NoSuchArea { u64::MAX } else { 0 }, true)
            }
            Some(NetEvent::Backlogged(_)) => return,
        };
        let numbers = self.post.outbox().iter().filter(|p| p.area == *to).map(|p| p.number);
        for number in numbers.filter(|&number| number <= upto) {
            if number > route.answered {
                route.answered = number;
                route.spans.remove(&number);
                self.out.push_back(Mail::Authority(AuthorityMail::Settled(number, undeliverable)));
            }
        }
    }
}

impl Part for Office {
    type In = OfficeMail;
    type Out = Mail;

    fn handle(&mut self, now: Moment, mail: OfficeMail) {
        match mail {
            OfficeMail::Outbox(post) => {
                self.post = post;
                self.plan_routes();
            }
            OfficeMail::Dialled(link) => self.handle_route(now, link, None),
            OfficeMail::Net(link, event) if link.0 > FIRST_DIAL => {
                self.handle_route(now, link, Some(event));
            }
            OfficeMail::Net(link, NetEvent::Received(_, bytes)) => {
                let refusal = self.receive(link, bytes).err();
                self.out.extend(refusal.map(|closure| Mail::Net(NetAction::Close(link, closure))));
            }
            OfficeMail::Net(..) => {}
            OfficeMail::Close(link, closure) => {
                self.out.push_back(Mail::Net(NetAction::Close(link, closure)));
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.routes.retain(|to, route| {
            let parcels = self.post.outbox().iter().filter(|p| p.area == *to);
            let parcels: Vec<_> = parcels.filter(|p| p.number > route.answered).collect();
            if parcels.is_empty() && now >= route.tether.deadline() {
                let idle =
                    |link| NetAction::Close(link, Closure::new(CloseCode::Done, "no letters"));
                self.out.extend(route.tether.link.map(idle).map(Mail::Net));
                let host = route.tether.redial.address().filter(|_| self.hosts.len() < HOSTS);
                self.hosts.extend(host.map(|host| (to.clone(), host)));
                return false;
            }
            let mut after = 0;
            for (&parcel, link) in parcels.iter().zip(route.tether.open_link().into_iter().cycle())
            {
                if parcel.number > route.sent {
                    // The wait for an answer starts with the first letter that needs one.
                    route.tether.heard = if after == 0 { now } else { route.tether.heard };
                    route.sent = parcel.number;
                    let from_here = Parcel { area: self.area.clone(), ..parcel.clone() };
                    let letter = Some(letter_of(&from_here, self.post.birth));
                    let trace = parcel.traveller.map_or_else(String::new, |player| {
                        let make = || info_span!("hand-over", %player, from = %self.area, %to);
                        trace::context_of(
                            route
                                .spans
                                .entry(parcel.number)
                                .or_insert_with(|| trace::root(|| true, make)),
                        )
                    });
                    let delivery =
                        client_message::Kind::Delivery(Delivery { letter, after, trace });
                    self.out.push_back(Mail::Net(NetAction::to_server(link, delivery)));
                }
                after = parcel.number;
            }
            self.out.extend(route.tether.tend(now, &mut self.last_id).map(Mail::from));
            true
        });
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.routes.values().map(|route| route.tether.deadline()).min()
    }

    fn poll_output(&mut self) -> Option<Mail> {
        self.out.pop_front()
    }
}
