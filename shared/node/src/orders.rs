//! Carries out operators' orders on one node.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_base::{
    AreaId, Channel, ClientId, CloseReason, Denial, NetEvent, limits, operator_reason, printable,
};
use hushnet_proto::{
    AreaCall, Event, EventKind, ExpelRequest, ListAreasRequest, ListParticipantsRequest, Order,
    OrderReply, Participant, Role, area_call, order::Kind,
};
use hushnet_protocol::client_of_subject;
use hushnet_transport::{Link, Reader};
use parking_lot::Mutex;
use prost::Message;

use crate::{NodeState, connection_table::ConnectionEntry};

/// The delay before a node obeys an order to drain, so that its answer is sent first.
const DRAIN_DELAY: Duration = Duration::from_millis(300);

/// The page size for a request: `default` if `requested` is 0, and at most 1,000 otherwise.
pub fn page_size(requested: u32, default: usize) -> usize {
    if requested == 0 { default } else { requested.min(1000) as usize }
}

fn target_of(request: &ExpelRequest) -> Result<ClientId, String> {
    match (request.identity.is_empty(), request.subject.is_empty()) {
        (false, true) => ClientId::parse(&request.identity)
            .ok_or_else(|| "an identity is 16 hexadecimal digits".to_owned()),
        (true, false) => Ok(client_of_subject(&request.subject)),
        _ => Err("name either an identity or a subject".to_owned()),
    }
}

/// What a message on a link for orders must be answered with.
enum Received {
    Nothing,
    /// An empty reply, since more parts of the order follow.
    Part,
    Order(Box<Order>),
}

/// Decodes a message. `parts` holds the start of an order that is too long for one.
fn assemble(parts: &mut Vec<u8>, message: Bytes) -> Received {
    let order = Order::decode(message).unwrap_or_default();
    let Some(Kind::Part(part)) = order.kind else { return Received::Order(order.into()) };
    // An order beyond the limit is cut short, and then does not decode.
    if parts.len() <= 2 * limits::EXPORT_BYTES {
        parts.extend_from_slice(&part.data);
    }
    if part.is_last {
        let whole = Bytes::from(std::mem::take(parts));
        return Received::Order(Order::decode(whole).unwrap_or_default().into());
    }
    if part.wants_reply { Received::Part } else { Received::Nothing }
}

impl NodeState {
    /// Answers a link's orders, one after the other, until it ends.
    pub(crate) async fn serve_orders(self: Arc<Self>, link: Link, reader: Reader) {
        let parts = Mutex::new(Vec::new());
        let answer = |event| {
            let order = match event {
                NetEvent::Received(_, bytes) => assemble(&mut parts.lock(), bytes),
                _ => Received::Nothing,
            };
            let (node_state, link) = (self.clone(), link.clone());
            async move {
                let reply = match order {
                    Received::Nothing => return,
                    Received::Part => OrderReply::default(),
                    Received::Order(order) => node_state.handle_order(*order).await,
                };
                link.send(Channel::Bulk, reply.encode_to_vec().into());
            }
        };
        reader.run(answer).await;
    }

    /// Carries out one order. A failure is returned in the reply's `error`.
    pub async fn handle_order(self: Arc<Self>, order: Order) -> OrderReply {
        self.try_handle_order(order)
            .await
            .unwrap_or_else(|error| OrderReply { error, ..OrderReply::default() })
    }

    async fn try_handle_order(
        self: Arc<Self>,
        Order { operator, kind }: Order,
    ) -> Result<OrderReply, String> {
        match kind.ok_or("this node does not know that order")? {
            Kind::AreaCall(call) => self.handle_area_order(&operator, call).await,
            kind @ (Kind::ReportIds(_) | Kind::ReadReports(_) | Kind::AcknowledgeReports(_)) => {
                self.role().ok_or("the node is shutting down")?.handle_outbox_call(kind).await
            }
            // These orders iterate over every area or link, or wait for the disk.
            kind => {
                tokio::task::spawn_blocking(move || self.handle_blocking_order(&operator, kind))
                    .await
                    .map_err(|cause| cause.to_string())?
            }
        }
    }

    fn handle_blocking_order(&self, operator: &str, kind: Kind) -> Result<OrderReply, String> {
        let mut reply = OrderReply::default();
        match kind {
            Kind::Describe(_) => {
                reply.node = Some(self.describe());
                reply.registered_nodes =
                    self.role().map(|role| role.registered_nodes()).unwrap_or_default();
            }
            Kind::Areas(ListAreasRequest { prefix, page_size: size, page_token }) => {
                reply.areas = self.areas();
                reply.areas.retain(|area| area.name.starts_with(&prefix) && area.name > page_token);
                reply.areas.sort_by(|a, b| a.name.cmp(&b.name));
                // One extra area tells the caller that there is another page.
                reply.areas.truncate(page_size(size, 100) + 1);
            }
            Kind::Participants(request) => {
                (reply.participants, reply.cursor) = self.participants(&request)
            }
            Kind::Events(order) => {
                let filter = order.filter.unwrap_or_default();
                if !filter.identity.is_empty() && ClientId::parse(&filter.identity).is_none() {
                    return Err("an identity is 16 hexadecimal digits: look it up by name in the list of participants".to_owned());
                }
                (reply.events, reply.cursor) =
                    self.event_log.search(&filter, order.after, page_size(filter.limit, 50));
                reply.events.iter_mut().for_each(|event| event.node.clone_from(&self.address));
            }
            Kind::Kick(request) => {
                reply.affected =
                    self.disconnect(operator, Denial::Kicked, target_of(&request)?, &request.reason)
            }
            Kind::Ban(request) => {
                let client = target_of(&request)?;
                // The ban takes effect even if it cannot be stored, so disconnect before failing.
                let stored = self.bans.set(client, true, request.reason.clone());
                reply.affected = self.disconnect(operator, Denial::Banned, client, &request.reason);
                self.role().inspect(|role| role.unseat_banned());
                stored?;
            }
            Kind::Unban(request) => {
                let client = target_of(&request)?;
                reply.affected = self.bans.set(client, false, String::new())?.into();
                self.record_action(operator, "", client.to_string(), "unbanned");
            }
            Kind::Drain(request) if request.node == self.address => {
                self.record_action(operator, "", String::new(), "drained");
                let drain_requested = self.drain_requested.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(DRAIN_DELAY).await;
                    drain_requested.cancel();
                });
                reply.affected = 1;
            }
            Kind::Drain(_) => {}
            _ => return Err("this node does not know that order".to_owned()),
        }
        Ok(reply)
    }

    fn record_action(&self, operator: &str, area: &str, identity: String, what: &str) {
        let detail = printable(&format!("{what}, by {operator}"));
        self.event_log.record(
            area,
            Event { kind: EventKind::Action.into(), identity, detail, ..Event::default() },
        );
    }

    /// Closes all of a client's links, and returns how many there were.
    fn disconnect(
        &self,
        operator: &str,
        denial: fn(String) -> Denial,
        client: ClientId,
        reason: &str,
    ) -> u32 {
        let denial = denial(operator_reason(reason));
        let (verb, is_ban) = (denial.parts().0, matches!(denial, Denial::Banned(_)));
        let what = if reason.is_empty() { verb.to_owned() } else { format!("{verb}: {reason}") };
        let close_reason = CloseReason::expelled(denial);
        let links = self.connections.after(0).filter(|(_, entry)| entry.client == client);
        let closed = links.map(|(_, entry)| entry.link.fail(close_reason.clone())).count() as u32;
        if closed > 0 || is_ban {
            self.record_action(operator, "", client.to_string(), &what);
        }
        closed
    }

    async fn handle_area_order(
        &self,
        operator: &str,
        AreaCall { area, kind, key }: AreaCall,
    ) -> Result<OrderReply, String> {
        let id = area.parse::<AreaId>().map_err(|cause| cause.to_string())?;
        let kind = kind.ok_or("this node does not know that order")?;
        let what = match &kind {
            area_call::Kind::Pause(_) => "paused".to_owned(),
            area_call::Kind::StartInMs(wait) => format!("set to run in {} s", wait.div_ceil(1000)),
            area_call::Kind::Command(json) => format!("command {json}"),
            area_call::Kind::BroadcastDelayMs(delay) => {
                format!("broadcast delay set to {delay} ms")
            }
            area_call::Kind::Snapshot(_) => "snapshot downloaded".to_owned(),
            area_call::Kind::Create(_) => "created".to_owned(),
            area_call::Kind::Import(_) => "imported".to_owned(),
            area_call::Kind::Export(_) => "exported".to_owned(),
            area_call::Kind::Ballots(page) => format!("ballots of poll {} listed", page.poll),
            area_call::Kind::State(_) | area_call::Kind::Locate(_) => String::new(),
        };
        let reply =
            self.role().ok_or("the node is shutting down")?.handle_area_call(id, kind, key).await?;
        if reply.affected > 0 && !what.is_empty() {
            self.record_action(operator, &area, String::new(), &what);
        }
        Ok(reply)
    }

    fn participant(&self, entry: &ConnectionEntry) -> Participant {
        let quality = entry.link.quality();
        let mut participant = Participant {
            identity: entry.client.to_string(),
            subject: entry.subject.to_string(),
            name: entry.name.to_string(),
            role: entry.role.into(),
            area: entry.area.to_string(),
            node: self.address.clone(),
            address: entry.link.address().to_string(),
            connected_seconds: entry.since.elapsed().as_secs() as u32,
            rtt_ms: quality.round_trip.as_millis() as u32,
            lagging: quality.is_backlogged,
            ..Participant::default()
        };
        if let Some(role) = self.role().filter(|_| entry.role == Role::Player) {
            role.describe_player(&entry.area, entry.client, &mut participant);
        }
        participant
    }

    /// One page of participants, and the cursor for the next page, which is 0 if there is none.
    fn participants(&self, request: &ListParticipantsRequest) -> (Vec<Participant>, u64) {
        let who = request.who.as_str();
        let size = page_size(request.page_size, 100);
        let client = ClientId::parse(who);
        let entries =
            self.connections.after(request.page_token.parse().unwrap_or(0)).filter(|(_, entry)| {
                (request.area.is_empty() || entry.area.as_str() == request.area)
                    && [Role::Unspecified, entry.role].contains(&request.role())
                    && (["", &*entry.subject, &*entry.name].contains(&who)
                        || client == Some(entry.client))
            });
        let described = entries.map(|(serial, entry)| (serial, self.participant(&entry)));
        let found = described.filter(|(_, p)| {
            (p.lagging || !request.lagging) && (p.fast_clock || !request.fast_clock)
        });
        let (serials, page): (Vec<_>, _) = found.take(size).unzip();
        (page, if serials.len() == size { serials[size - 1] } else { 0 })
    }
}
