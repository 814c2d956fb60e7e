//! Exchanges messages with other areas. Each message in the outbox of the last released seal is
//! sent until it is acked. Incoming messages are passed to the authority.
//!
//! A message can hand over a player, who is called its traveller. If the destination cannot take
//! the player, the message bounces back to the game. That is safe only if the message cannot have
//! arrived, so for each destination the sender tracks the last message that may have.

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
    codec::{decode_bounce, decode_envelope, encode_envelope},
    redial::{FIRST_DIAL, PersistentLink},
};
use hushnet_sim::{BounceReason, Envelope, MessageState};
use prost::Message;
use tracing::{Span, info_span};

use super::{
    AreaOutput, AuthorityInput,
    messages::{AreaMessagesInput, IncomingEnvelope},
};

/// How long a hand-over waits for a destination that does not answer. A failover takes about half
/// of this.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a refused link stays open, to receive the acks for the messages that were accepted.
const REFUSED_LINK_LINGER: Duration = Duration::from_secs(1);

/// How many destinations have their host's address cached.
const MAX_CACHED_HOSTS: usize = 64;

/// Whether a destination accepts messages, according to its last reply.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DestinationStatus {
    /// The destination has not replied. If messages are waiting, this holds the time since when.
    Unknown(Option<Moment>),
    Open,
    Refused(BounceReason),
}

/// The link to one destination area, and the delivery state of the messages for it.
struct Destination {
    persistent_link: PersistentLink,
    status: DestinationStatus,
    /// The number of the last message that was sent on the current link.
    sent: u64,
    /// The number of the last message that was acked.
    acked: u64,
    /// The number of the last message that may have arrived over an earlier link, or from an
    /// earlier host of this area.
    in_doubt: u64,
    /// The bounced messages that are still in the outbox. No later message is sent until they have
    /// left it. Otherwise, if this host failed, the next host would take the ack of the later
    /// message to mean that the bounced ones had arrived too.
    bounced: BTreeSet<u64>,
    /// The trace spans of the hand-overs in progress, by message number.
    spans: BTreeMap<u64, Span>,
    /// Whether the link is closed and there is nothing to do until the outbox changes.
    is_idle: bool,
}

impl Destination {
    fn is_pending(&self, envelope: &Envelope) -> bool {
        envelope.number > self.acked && !self.bounced.contains(&envelope.number)
    }

    fn may_bounce(&self, envelope: &Envelope) -> bool {
        let may_have_arrived = envelope.number <= self.in_doubt.max(self.sent);
        self.is_pending(envelope)
            && envelope.traveller.is_some()
            && !envelope.returned
            && !may_have_arrived
    }

    fn bounce(&mut self, number: u64, reason: BounceReason) -> AreaOutput {
        self.bounced.insert(number);
        self.spans.remove(&number);
        AreaOutput::Authority(AuthorityInput::Settled(number, Some(reason)))
    }

    /// Records that the link has ended. Any message that was sent on it may or may not have
    /// arrived.
    fn on_link_lost(&mut self) {
        self.in_doubt = self.in_doubt.max(std::mem::take(&mut self.sent));
        if self.status == DestinationStatus::Open {
            self.status = DestinationStatus::Unknown(None);
        }
    }

    /// The reason to bounce the waiting hand-overs, if the destination has refused or timed out.
    fn refusal(&self, now: Moment) -> Option<BounceReason> {
        match self.status {
            DestinationStatus::Refused(reason) => Some(reason),
            DestinationStatus::Unknown(Some(since)) if now >= since + UNREACHABLE_TIMEOUT => {
                Some(BounceReason::Unavailable)
            }
            _ => None,
        }
    }
}

/// Keeps a link to each area that there are messages for, and closes it after a few idle seconds.
pub struct AreaMessages {
    game: &'static str,
    area: AreaId,
    message_state: Arc<MessageState>,
    destinations: BTreeMap<AreaId, Destination>,
    /// The host addresses of idle destinations, which save asking the directory again.
    hosts: BTreeMap<AreaId, String>,
    last_id: u64,
    out: VecDeque<AreaOutput>,
}

impl AreaMessages {
    pub(super) fn new(game: &'static str, area: AreaId, message_state: Arc<MessageState>) -> Self {
        let mut area_messages = Self {
            game,
            area,
            message_state,
            destinations: BTreeMap::new(),
            hosts: BTreeMap::new(),
            last_id: FIRST_DIAL,
            out: VecDeque::new(),
        };
        area_messages.add_destinations();
        let last =
            area_messages.message_state.outbox().back().map_or(0, |envelope| envelope.number);
        // An earlier host may have sent any message in the restored outbox.
        for destination in area_messages.destinations.values_mut() {
            destination.in_doubt = last;
        }
        area_messages
    }

    fn add_destinations(&mut self) {
        for envelope in self.message_state.outbox() {
            let destination = || {
                let mut persistent_link = PersistentLink::new(self.message_state.creation_id);
                persistent_link.redial.suggest(self.hosts.remove(&envelope.area));
                Destination {
                    persistent_link,
                    status: DestinationStatus::Unknown(None),
                    sent: 0,
                    acked: 0,
                    in_doubt: 0,
                    bounced: BTreeSet::new(),
                    spans: BTreeMap::new(),
                    is_idle: false,
                }
            };
            self.destinations.entry(envelope.area.clone()).or_insert_with(destination);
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
            return Err(CloseReason::refused("this link accepts only messages between areas"));
        };
        let creation_id = envelope.creation_id;
        let envelope = decode_envelope(&envelope).map_err(CloseReason::refused)?;
        drop(trace::child(&trace, || info_span!("arrival", area = %self.area)).entered());
        let incoming = IncomingEnvelope { link, envelope, creation_id, after };
        self.out.push_back(AreaOutput::Authority(AuthorityInput::Envelope(incoming)));
        Ok(())
    }

    /// Handles an event on a link that this area dialled. `None` means that the dial has succeeded.
    fn handle_outgoing_link(&mut self, now: Moment, link: LinkId, event: Option<NetEvent>) {
        let mut destinations = self.destinations.iter_mut();
        let Some((to, destination)) =
            destinations.find(|(_, destination)| destination.persistent_link.link == Some(link))
        else {
            return;
        };
        let envelopes = self.message_state.outbox().iter().filter(|envelope| envelope.area == *to);
        match event {
            None => {
                destination.persistent_link.opened = Some(now);
                let hello = hello(link, self.game, to, Purpose::Deliver(proto::Deliver {}));
                self.out.push_back(AreaOutput::Net(hello));
            }
            Some(NetEvent::Received(_, bytes)) => {
                destination.persistent_link.redial.on_served(now);
                match ServerMessage::decode(bytes).ok().and_then(|message| message.kind) {
                    Some(server_message::Kind::Delivered(delivered)) => {
                        destination.persistent_link.last_received =
                            destination.persistent_link.last_received.max(now);
                        for envelope in
                            envelopes.filter(|envelope| envelope.number <= delivered.number)
                        {
                            if destination.is_pending(envelope) {
                                destination.acked = envelope.number;
                                destination.spans.remove(&envelope.number);
                                let arrived = AuthorityInput::Settled(envelope.number, None);
                                self.out.push_back(AreaOutput::Authority(arrived));
                            }
                        }
                    }
                    Some(server_message::Kind::DeliveryStatus(status))
                        if status.refusal.is_some() =>
                    {
                        destination.status =
                            DestinationStatus::Refused(decode_bounce(status.refusal()));
                        destination.sent = destination.sent.min(status.last_accepted);
                        destination.persistent_link.last_received = (now + REFUSED_LINK_LINGER)
                            .saturating_sub(destination.persistent_link.timeout);
                    }
                    Some(server_message::Kind::DeliveryStatus(_)) => {
                        destination.status = DestinationStatus::Open;
                        destination.persistent_link.last_received = now;
                    }
                    _ => {}
                }
            }
            Some(NetEvent::Closed(close_reason)) => {
                destination.persistent_link.on_closed(now, &close_reason);
                destination.on_link_lost();
                match close_reason.code {
                    CloseCode::Full => {
                        destination.status = DestinationStatus::Refused(BounceReason::Full)
                    }
                    CloseCode::AreaFailed => {
                        destination.status = DestinationStatus::Refused(BounceReason::Unavailable);
                    }
                    CloseCode::NoSuchArea => {
                        for envelope in envelopes {
                            if destination.is_pending(envelope) {
                                self.out.push_back(
                                    destination.bounce(envelope.number, BounceReason::NoSuchArea),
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

    fn update_outbox(&mut self, message_state: Arc<MessageState>, forbidden: &[u64]) {
        self.message_state = message_state;
        self.add_destinations();
        let outbox = self.message_state.outbox();
        for destination in self.destinations.values_mut() {
            destination
                .bounced
                .retain(|&number| outbox.iter().any(|envelope| envelope.number == number));
        }
        for envelope in outbox.iter().filter(|envelope| forbidden.contains(&envelope.number)) {
            let destination =
                self.destinations.get_mut(&envelope.area).expect("the destination was added above");
            if destination.may_bounce(envelope) {
                self.out.push_back(destination.bounce(envelope.number, BounceReason::Forbidden));
            }
        }
    }

    /// Sends or bounces the messages for one destination, and keeps its link up while any are
    /// pending. Returns whether the destination is still needed.
    fn drive(&mut self, now: Moment, to: &AreaId, destination: &mut Destination) -> bool {
        let message_state = self.message_state.clone();
        let envelopes: Vec<_> =
            message_state.outbox().iter().filter(|envelope| envelope.area == *to).collect();
        if let Some(reason) = destination.refusal(now) {
            for envelope in &envelopes {
                if destination.may_bounce(envelope) {
                    self.out.push_back(destination.bounce(envelope.number, reason));
                }
            }
        }
        let has_work = envelopes.iter().any(|envelope| destination.is_pending(envelope));
        destination.is_idle = !has_work && now >= destination.persistent_link.deadline();
        if destination.is_idle {
            if let Some(link) = destination.persistent_link.link.take() {
                let close_reason =
                    CloseReason::new(CloseCode::Done, "there are no more messages to send");
                self.out.push_back(AreaOutput::Net(NetAction::Close(link, close_reason)));
            }
            destination.on_link_lost();
            destination.persistent_link.opened = None;
            destination.status = DestinationStatus::Unknown(None);
            let host = destination.persistent_link.redial.address();
            let host = host.filter(|_| envelopes.is_empty() && self.hosts.len() < MAX_CACHED_HOSTS);
            self.hosts.extend(host.map(|host| (to.clone(), host)));
            return !envelopes.is_empty();
        }
        if let DestinationStatus::Unknown(since) = &mut destination.status {
            *since = has_work.then(|| since.unwrap_or(now));
        }
        self.send(now, to, destination, &envelopes);
        if let Some(action) = destination.persistent_link.poll_action(now, &mut self.last_id) {
            destination.on_link_lost();
            // A refusal stays in force until the next dial.
            if destination.persistent_link.link.is_some()
                && matches!(destination.status, DestinationStatus::Refused(_))
            {
                destination.status = DestinationStatus::Unknown(Some(now));
            }
            self.out.push_back(action.into());
        }
        true
    }

    fn send(
        &mut self,
        now: Moment,
        to: &AreaId,
        destination: &mut Destination,
        envelopes: &[&Envelope],
    ) {
        let Some(link) = destination
            .persistent_link
            .open_link()
            .filter(|_| destination.status == DestinationStatus::Open)
        else {
            return;
        };
        let mut after = 0;
        for &envelope in envelopes.iter().filter(|envelope| envelope.number > destination.acked) {
            if destination.bounced.contains(&envelope.number) {
                break;
            }
            if envelope.number > destination.sent {
                // The timeout for an ack starts when the oldest unacked message is sent.
                if after == 0 {
                    destination.persistent_link.last_received = now;
                }
                destination.sent = envelope.number;
                let from_here = Envelope { area: self.area.clone(), ..envelope.clone() };
                let encoded = encode_envelope(&from_here, self.message_state.creation_id);
                let trace = envelope.traveller.map_or_else(String::new, |player| {
                    let make = || info_span!("hand-over", %player, from = %self.area, %to);
                    let span = destination.spans.entry(envelope.number);
                    trace::context_of(span.or_insert_with(|| trace::root(|| true, make)))
                });
                let delivery = client_message::Kind::Delivery(Delivery {
                    envelope: Some(encoded),
                    after,
                    trace,
                });
                self.out.push_back(AreaOutput::Net(NetAction::to_server(link, delivery)));
            }
            after = envelope.number;
        }
    }
}

impl StateMachine for AreaMessages {
    type In = AreaMessagesInput;
    type Out = AreaOutput;

    fn handle(&mut self, now: Moment, input: AreaMessagesInput) {
        match input {
            AreaMessagesInput::Outbox(message_state, forbidden) => {
                self.update_outbox(message_state, &forbidden)
            }
            AreaMessagesInput::Dialled(link) => self.handle_outgoing_link(now, link, None),
            AreaMessagesInput::Net(link, event) if link.0 > FIRST_DIAL => {
                self.handle_outgoing_link(now, link, Some(event));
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
        let mut destinations = std::mem::take(&mut self.destinations);
        destinations.retain(|to, destination| self.drive(now, to, destination));
        self.destinations = destinations;
    }

    /// [`UNREACHABLE_TIMEOUT`] needs no timer of its own, because an unreachable destination is
    /// dialled again every few seconds.
    fn poll_timeout(&self) -> Option<Moment> {
        let busy = self.destinations.values().filter(|destination| !destination.is_idle);
        busy.map(|destination| destination.persistent_link.deadline()).min()
    }

    fn poll_output(&mut self) -> Option<AreaOutput> {
        self.out.pop_front()
    }
}
