//! An area's links to other areas. It sends the outbox of the last released seal until each
//! letter is answered, and passes on the letters that come in.
//!
//! A traveller whose destination cannot take it bounces. That is safe only for a letter which
//! cannot have arrived, so each route keeps track of the last letter that may have.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{AreaId, CloseReason, LinkId, Moment, NetAction, NetEvent, StateMachine, trace};
use hushnet_proto::{
    self as proto, ClientMessage, CloseCode, Delivery, ServerMessage, client_message,
    hello::Purpose, server_message,
};
use hushnet_protocol::{
    admission::hello,
    codec::{decode_bounce, envelope_of, parcel_of},
    redial::{FIRST_DIAL, PersistentLink},
};
use hushnet_sim::{BounceReason, Envelope, MessageState};
use prost::Message;
use tracing::{Span, info_span};

use super::{
    AreaOutput, AuthorityInput,
    messages::{AreaMessagesInput, IncomingEnvelope},
};

/// How long a traveller waits for a destination that does not answer. A failover takes half of it.
const UNREACHABLE: Duration = Duration::from_secs(10);

/// How long a link that was refused stays open, for the answers to the letters that it has brought.
const REFUSED_LINK: Duration = Duration::from_secs(1);

/// Areas whose host is remembered.
const HOSTS: usize = 64;

/// What a destination has last said.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DestinationStatus {
    /// Nothing yet. Letters have waited since this moment, if any do.
    Unknown(Option<Moment>),
    Open,
    Refused(BounceReason),
}

/// The way to one destination.
struct Destination {
    persistent_link: PersistentLink,
    reception: DestinationStatus,
    /// The last letter sent on this link, and the last that is answered.
    sent: u64,
    answered: u64,
    /// The last letter that may have arrived by an earlier link, or from an earlier host.
    in_doubt: u64,
    /// The letters that go back to the game, until they have left the outbox. No later letter is
    /// sent meanwhile: if this host were lost, the next would take them to have arrived before it.
    bounced: BTreeSet<u64>,
    /// The hand-overs under way, by the number of their letter.
    spans: BTreeMap<u64, Span>,
    /// Whether it has no link and nothing to do until the outbox changes.
    is_idle: bool,
}

impl Destination {
    fn is_open(&self, parcel: &Envelope) -> bool {
        parcel.number > self.answered && !self.bounced.contains(&parcel.number)
    }

    fn may_bounce(&self, parcel: &Envelope) -> bool {
        let has_left = parcel.number <= self.in_doubt.max(self.sent);
        self.is_open(parcel) && parcel.traveller.is_some() && !parcel.returned && !has_left
    }

    fn bounce(&mut self, number: u64, reason: BounceReason) -> AreaOutput {
        self.bounced.insert(number);
        self.spans.remove(&number);
        AreaOutput::Authority(AuthorityInput::Settled(number, Some(reason)))
    }

    /// Notes that the link has ended, with all that it has carried in doubt.
    fn note_loss(&mut self) {
        self.in_doubt = self.in_doubt.max(std::mem::take(&mut self.sent));
        if self.reception == DestinationStatus::Open {
            self.reception = DestinationStatus::Unknown(None);
        }
    }

    /// Why the travellers that wait must go back, if they must.
    fn refusal(&self, now: Moment) -> Option<BounceReason> {
        match self.reception {
            DestinationStatus::Refused(reason) => Some(reason),
            DestinationStatus::Unknown(Some(since)) if now >= since + UNREACHABLE => {
                Some(BounceReason::Unavailable)
            }
            _ => None,
        }
    }
}

/// Has a link to each area that it has letters for, and closes it after a few idle seconds.
pub struct AreaMessages {
    game: &'static str,
    area: AreaId,
    post: Arc<MessageState>,
    routes: BTreeMap<AreaId, Destination>,
    /// Where the hosts of closed routes were, which saves asking the directory again.
    hosts: BTreeMap<AreaId, String>,
    last_id: u64,
    out: VecDeque<AreaOutput>,
}

impl AreaMessages {
    pub(super) fn new(game: &'static str, area: AreaId, post: Arc<MessageState>) -> Self {
        let (routes, hosts, out) = Default::default();
        let mut area_messages = Self { game, area, post, routes, hosts, last_id: FIRST_DIAL, out };
        area_messages.plan_routes();
        let last = area_messages.post.outbox().back().map_or(0, |parcel| parcel.number);
        area_messages.routes.values_mut().for_each(|route| route.in_doubt = last);
        area_messages
    }

    fn plan_routes(&mut self) {
        for parcel in self.post.outbox() {
            let route = || {
                let mut persistent_link = PersistentLink::new(self.post.creation_id);
                persistent_link.redial.suggest(self.hosts.remove(&parcel.area));
                Destination {
                    persistent_link,
                    reception: DestinationStatus::Unknown(None),
                    sent: 0,
                    answered: 0,
                    in_doubt: 0,
                    bounced: BTreeSet::new(),
                    spans: BTreeMap::new(),
                    is_idle: false,
                }
            };
            self.routes.entry(parcel.area.clone()).or_insert_with(route);
        }
    }

    fn receive(&mut self, link: LinkId, bytes: Bytes) -> Result<(), CloseReason> {
        let kind = ClientMessage::decode(bytes).ok().and_then(|message| message.kind);
        let Some(client_message::Kind::Delivery(Delivery {
            envelope: Some(envelope),
            after,
            trace,
        })) = kind
        else {
            return Err(CloseReason::refused("this link takes only letters"));
        };
        let parcel = parcel_of(&envelope).map_err(CloseReason::refused)?;
        drop(trace::child(&trace, || info_span!("arrival", area = %self.area)).entered());
        let envelope = IncomingEnvelope { link, parcel, creation_id: envelope.creation_id, after };
        self.out.push_back(AreaOutput::Authority(AuthorityInput::Envelope(envelope)));
        Ok(())
    }

    fn handle_route(&mut self, now: Moment, link: LinkId, event: Option<NetEvent>) {
        let mut routes = self.routes.iter_mut();
        let Some((to, route)) = routes.find(|(_, route)| route.persistent_link.link == Some(link))
        else {
            return;
        };
        let parcels = self.post.outbox().iter().filter(|parcel| parcel.area == *to);
        match event {
            None => {
                route.persistent_link.opened = Some(now);
                let hello = hello(link, self.game, to, Purpose::Post(proto::Post {}));
                self.out.push_back(AreaOutput::Net(hello));
            }
            Some(NetEvent::Received(_, bytes)) => {
                route.persistent_link.redial.note_served(now);
                match ServerMessage::decode(bytes).ok().and_then(|message| message.kind) {
                    Some(server_message::Kind::Delivered(delivered)) => {
                        route.persistent_link.heard = route.persistent_link.heard.max(now);
                        for parcel in parcels.filter(|parcel| parcel.number <= delivered.number) {
                            if route.is_open(parcel) {
                                route.answered = parcel.number;
                                route.spans.remove(&parcel.number);
                                let arrived = AuthorityInput::Settled(parcel.number, None);
                                self.out.push_back(AreaOutput::Authority(arrived));
                            }
                        }
                    }
                    Some(server_message::Kind::Reception(news)) if news.refusal.is_some() => {
                        route.reception = DestinationStatus::Refused(decode_bounce(news.refusal()));
                        route.sent = route.sent.min(news.taken);
                        route.persistent_link.heard =
                            (now + REFUSED_LINK).saturating_sub(route.persistent_link.patience);
                    }
                    Some(server_message::Kind::Reception(_)) => {
                        (route.reception, route.persistent_link.heard) =
                            (DestinationStatus::Open, now);
                    }
                    _ => {}
                }
            }
            Some(NetEvent::Closed(close_reason)) => {
                route.persistent_link.lose(now, &close_reason);
                route.note_loss();
                match close_reason.code {
                    CloseCode::Full => {
                        route.reception = DestinationStatus::Refused(BounceReason::Full)
                    }
                    CloseCode::AreaFailed => {
                        route.reception = DestinationStatus::Refused(BounceReason::Unavailable);
                    }
                    CloseCode::NoSuchArea => {
                        for parcel in parcels {
                            if route.is_open(parcel) {
                                self.out.push_back(
                                    route.bounce(parcel.number, BounceReason::NoSuchArea),
                                );
                            }
                        }
                    }
                    _ => {}
                }
            }
            Some(NetEvent::Backlogged(_)) => {}
        }
    }

    fn take_outbox(&mut self, post: Arc<MessageState>, forbidden: &[u64]) {
        self.post = post;
        self.plan_routes();
        let outbox = self.post.outbox();
        for route in self.routes.values_mut() {
            route.bounced.retain(|&number| outbox.iter().any(|parcel| parcel.number == number));
        }
        for parcel in outbox.iter().filter(|parcel| forbidden.contains(&parcel.number)) {
            let route = self.routes.get_mut(&parcel.area).expect("its route was just planned");
            if route.may_bounce(parcel) {
                self.out.push_back(route.bounce(parcel.number, BounceReason::Forbidden));
            }
        }
    }

    /// Sends or bounces what waits for one destination, and keeps its link up while any does.
    /// Returns whether the route is still needed.
    fn tend(&mut self, now: Moment, to: &AreaId, route: &mut Destination) -> bool {
        let post = self.post.clone();
        let parcels: Vec<_> = post.outbox().iter().filter(|parcel| parcel.area == *to).collect();
        if let Some(reason) = route.refusal(now) {
            for parcel in &parcels {
                if route.may_bounce(parcel) {
                    self.out.push_back(route.bounce(parcel.number, reason));
                }
            }
        }
        let has_work = parcels.iter().any(|parcel| route.is_open(parcel));
        route.is_idle = !has_work && now >= route.persistent_link.deadline();
        if route.is_idle {
            if let Some(link) = route.persistent_link.link.take() {
                let close_reason = CloseReason::new(CloseCode::Done, "no letters");
                self.out.push_back(AreaOutput::Net(NetAction::Close(link, close_reason)));
            }
            route.note_loss();
            (route.persistent_link.opened, route.reception) =
                (None, DestinationStatus::Unknown(None));
            let host = route.persistent_link.redial.address();
            let host = host.filter(|_| parcels.is_empty() && self.hosts.len() < HOSTS);
            self.hosts.extend(host.map(|host| (to.clone(), host)));
            return !parcels.is_empty();
        }
        if let DestinationStatus::Unknown(since) = &mut route.reception {
            *since = has_work.then(|| since.unwrap_or(now));
        }
        self.send(now, to, route, &parcels);
        if let Some(tend) = route.persistent_link.tend(now, &mut self.last_id) {
            route.note_loss();
            // A refusal holds until the next dial.
            if route.persistent_link.link.is_some()
                && matches!(route.reception, DestinationStatus::Refused(_))
            {
                route.reception = DestinationStatus::Unknown(Some(now));
            }
            self.out.push_back(tend.into());
        }
        true
    }

    fn send(&mut self, now: Moment, to: &AreaId, route: &mut Destination, parcels: &[&Envelope]) {
        let Some(link) = route
            .persistent_link
            .open_link()
            .filter(|_| route.reception == DestinationStatus::Open)
        else {
            return;
        };
        let mut after = 0;
        for &parcel in parcels.iter().filter(|parcel| parcel.number > route.answered) {
            if route.bounced.contains(&parcel.number) {
                break;
            }
            if parcel.number > route.sent {
                // The wait for an answer starts with the first letter that needs one.
                route.persistent_link.heard =
                    if after == 0 { now } else { route.persistent_link.heard };
                route.sent = parcel.number;
                let from_here = Envelope { area: self.area.clone(), ..parcel.clone() };
                let envelope = Some(envelope_of(&from_here, self.post.creation_id));
                let trace = parcel.traveller.map_or_else(String::new, |player| {
                    let make = || info_span!("hand-over", %player, from = %self.area, %to);
                    let span = route.spans.entry(parcel.number);
                    trace::context_of(span.or_insert_with(|| trace::root(|| true, make)))
                });
                let delivery = client_message::Kind::Delivery(Delivery { envelope, after, trace });
                self.out.push_back(AreaOutput::Net(NetAction::to_server(link, delivery)));
            }
            after = parcel.number;
        }
    }
}

impl StateMachine for AreaMessages {
    type In = AreaMessagesInput;
    type Out = AreaOutput;

    fn handle(&mut self, now: Moment, mail: AreaMessagesInput) {
        match mail {
            AreaMessagesInput::Outbox(post, forbidden) => self.take_outbox(post, &forbidden),
            AreaMessagesInput::Dialled(link) => self.handle_route(now, link, None),
            AreaMessagesInput::Net(link, event) if link.0 > FIRST_DIAL => {
                self.handle_route(now, link, Some(event));
            }
            AreaMessagesInput::Net(link, NetEvent::Received(_, bytes)) => {
                if let Err(close_reason) = self.receive(link, bytes) {
                    self.handle(now, AreaMessagesInput::Close(link, close_reason));
                }
            }
            AreaMessagesInput::Net(link, NetEvent::Closed(_)) => {
                self.out.push_back(AreaOutput::Authority(AuthorityInput::Closed(link)));
            }
            AreaMessagesInput::Net(_, NetEvent::Backlogged(_)) => {}
            AreaMessagesInput::Close(link, close_reason) => {
                self.out.push_back(AreaOutput::Net(NetAction::Close(link, close_reason)));
                self.out.push_back(AreaOutput::Authority(AuthorityInput::Closed(link)));
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        let mut routes = std::mem::take(&mut self.routes);
        routes.retain(|to, route| self.tend(now, to, route));
        self.routes = routes;
    }

    /// A traveller's wait needs no timer of its own, since its route dials again every few seconds.
    fn poll_timeout(&self) -> Option<Moment> {
        let busy = self.routes.values().filter(|route| !route.is_idle);
        busy.map(|route| route.persistent_link.deadline()).min()
    }

    fn poll_output(&mut self) -> Option<AreaOutput> {
        self.out.pop_front()
    }
}
