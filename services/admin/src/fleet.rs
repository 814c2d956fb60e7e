//! Sends orders to this node and to all nodes that have registered with it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use hushnet_base::{Channel, CloseReason, LinkId, NetAction, NetEvent, limits};
use hushnet_node::NodeState;
use hushnet_proto::{
    AreaCall, CloseCode, ListNodesRequest, Order, OrderPart, OrderReply, Orders, area_call,
    hello::Purpose, order::Kind,
};
use hushnet_protocol::admission::hello;
use hushnet_transport::{DialError, Dialer, Link, addresses_of};
use prost::Message;
use tokio::{sync::mpsc, time::timeout};
use tonic::Status;

use crate::validation;

/// How long a node has to complete the handshake.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a node has to answer. It allows for sending a snapshot, and for the 5 s that a host may
/// wait for durability.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// The size of each part of an order that is too long for one message.
const PART_BYTES: usize = limits::CLIENT_MESSAGE_BYTES - 64;
/// How many parts are sent before a reply is awaited. They must fit in the link's queue.
const PARTS_PER_REPLY: usize = 128;

/// A link on which another node takes orders.
pub(crate) struct OrderLink {
    link: Link,
    events: mpsc::Receiver<NetEvent>,
}

impl OrderLink {
    async fn open(dialer: &Dialer, address: &str) -> Result<Self, String> {
        let (link, reader) = match timeout(DIAL_TIMEOUT, dialer.dial(Some(address))).await {
            Ok(Ok(opened)) => opened,
            Ok(Err(
                DialError::Untrusted(reason) | DialError::Failed(CloseReason { reason, .. }),
            )) => {
                return Err(reason);
            }
            Err(_) => return Err(CloseReason::silent(DIAL_TIMEOUT).reason),
        };
        if let NetAction::Send(_, channel, message) =
            hello(LinkId(0), "", dialer.url.area(), Purpose::Orders(Orders {}))
        {
            link.send(channel, message);
        }
        let (sender, events) = mpsc::channel(1);
        tokio::spawn(
            async move { reader.run(|event| async { drop(sender.send(event).await) }).await },
        );
        Ok(Self { link, events })
    }

    async fn ask(&mut self, order: &Order) -> Result<OrderReply, String> {
        let whole = Bytes::from(order.encode_to_vec());
        if whole.len() <= limits::CLIENT_MESSAGE_BYTES {
            self.link.send(Channel::Stream, whole);
            return self.reply().await;
        }
        let count = whole.len().div_ceil(PART_BYTES);
        for (number, data) in (1..).zip(whole.chunks(PART_BYTES)) {
            let is_last = number == count;
            let wants_reply = !is_last && number % PARTS_PER_REPLY == 0;
            let part = OrderPart { data: whole.slice_ref(data), is_last, wants_reply };
            let part = Order { operator: String::new(), kind: Some(Kind::Part(part)) };
            self.link.send(Channel::Stream, part.encode_to_vec().into());
            if wants_reply {
                self.reply().await?;
            }
        }
        self.reply().await
    }

    async fn reply(&mut self) -> Result<OrderReply, String> {
        loop {
            match timeout(ANSWER_TIMEOUT, self.events.recv()).await.ok().flatten() {
                Some(NetEvent::Received(_, bytes)) => {
                    return OrderReply::decode(bytes).map_err(|cause| cause.to_string());
                }
                Some(NetEvent::Backlogged(_)) => {}
                Some(NetEvent::Closed(close_reason)) => return Err(close_reason.reason),
                None => return Err(CloseReason::silent(ANSWER_TIMEOUT).reason),
            }
        }
    }
}

impl Drop for OrderLink {
    fn drop(&mut self) {
        self.link.close(&CloseReason::new(CloseCode::Done, "there are no more orders"));
    }
}

/// Whether an order carries a setup or an exported area.
fn is_upload(order: &Kind) -> bool {
    use area_call::Kind::{Create, Import};
    matches!(order, Kind::AreaCall(AreaCall { kind: Some(Create(_) | Import(_)), .. }))
}

/// The nodes that one admin call reaches.
pub(crate) struct Fleet {
    /// This node is called directly and not over a link, so that a full socket cannot lock the
    /// operator out.
    node_state: Arc<NodeState>,
    dialer: Dialer,
    operator: String,
    /// The nodes, by address. A node's link is opened when it is first needed.
    links: BTreeMap<String, Option<OrderLink>>,
    /// The nodes that have not answered, each as `ADDRESS: CAUSE`.
    pub unreachable: Vec<String>,
}

impl Fleet {
    /// Finds the event's nodes. The URL of `dialer` must have this node's address.
    pub async fn discover(
        node_state: &Arc<NodeState>,
        dialer: &Dialer,
        operator: String,
    ) -> Result<Self, Status> {
        let mut fleet = Self {
            node_state: node_state.clone(),
            dialer: dialer.clone(),
            operator,
            links: BTreeMap::new(),
            unreachable: Vec::new(),
        };
        fleet.refresh().await.map(|()| fleet)
    }

    /// Adds the nodes that have registered since the last call, and removes those that have left.
    pub async fn refresh(&mut self) -> Result<(), Status> {
        let own = addresses_of(&self.dialer.url).to_owned();
        self.links.entry(own.clone()).or_default();
        let answer = self
            .ask(|address| (address == own).then_some(Kind::Describe(ListNodesRequest {})))
            .await?
            .pop();
        let (_, OrderReply { registered_nodes, .. }) =
            answer.ok_or_else(|| Status::unavailable(self.unreachable.join("; ")))?;
        self.links.retain(|address, _| *address == own || registered_nodes.contains(address));
        for address in registered_nodes {
            self.links.entry(address).or_default();
        }
        Ok(())
    }

    pub fn addresses(&self) -> Vec<String> {
        self.links.keys().cloned().collect()
    }

    /// Sends each node the order that `order_for` returns for its address, if any, to all nodes
    /// concurrently. Fails if a node reports an error.
    pub async fn ask(
        &mut self,
        order_for: impl Fn(&str) -> Option<Kind>,
    ) -> Result<Vec<(String, OrderReply)>, Status> {
        let mut replies = self.collect(order_for).await?;
        match replies.iter().position(|(_, reply)| !reply.error.is_empty()) {
            Some(failed) => Err(validation::status_of(replies.swap_remove(failed).1)),
            None => Ok(replies),
        }
    }

    /// Gives all nodes an order that only one carries out, and returns that node's reply. Errors
    /// of the others count only if none has carried it out.
    pub async fn ask_one(&mut self, order: Kind) -> Result<Option<OrderReply>, Status> {
        // A file is sent only to the area's host.
        let mut hosts = None;
        if let Kind::AreaCall(call) = &order
            && is_upload(&order)
        {
            let kind = Some(area_call::Kind::Locate(true));
            let locate = AreaCall { area: call.area.clone(), kind, key: String::new() };
            let mut replies = self.collect(|_| Some(Kind::AreaCall(locate.clone()))).await?;
            replies.retain(|(_, reply)| reply.affected > 0);
            hosts = Some(replies.into_iter().map(|(node, _)| node).collect::<Vec<_>>());
        }
        let is_asked =
            |node: &str| hosts.as_ref().is_none_or(|hosts| hosts.iter().any(|it| it == node));
        let replies = self.collect(|node| is_asked(node).then(|| order.clone())).await?;
        let (succeeded, failed): (Vec<_>, Vec<_>) =
            replies.into_iter().map(|(_, reply)| reply).partition(|reply| reply.error.is_empty());
        let carried_out = succeeded.into_iter().find(|reply| reply.affected > 0);
        match (carried_out, failed.into_iter().next()) {
            (None, Some(failed)) => Err(validation::status_of(failed)),
            (carried_out, _) => Ok(carried_out),
        }
    }

    /// The replies of all nodes that answer, with or without an error.
    async fn collect(
        &mut self,
        order_for: impl Fn(&str) -> Option<Kind>,
    ) -> Result<Vec<(String, OrderReply)>, Status> {
        let (node_state, dialer) = (&self.node_state, &self.dialer);
        let mut asking = Vec::new();
        for (address, slot) in &mut self.links {
            let order = Order { operator: self.operator.clone(), kind: order_for(address) };
            order.kind.iter().try_for_each(validation::check)?;
            let may_be_long = order.kind.as_ref().is_some_and(is_upload);
            if order.encoded_len() > limits::CLIENT_MESSAGE_BYTES && !may_be_long {
                return Err(Status::invalid_argument("the request is too long"));
            }
            asking.extend(order.kind.is_some().then_some(async move {
                let answer = async {
                    if address == addresses_of(&dialer.url) {
                        return Ok(node_state.clone().handle_order(order).await);
                    }
                    let mut open = match slot.take() {
                        Some(open) => open,
                        None => OrderLink::open(dialer, address).await?,
                    };
                    open.ask(&order).await.inspect(|_| *slot = Some(open))
                };
                (address.clone(), answer.await)
            }));
        }
        let mut replies = Vec::new();
        for (address, answer) in join_all(asking).await {
            match answer {
                Ok(reply) => replies.push((address, reply)),
                Err(cause) => self.unreachable.push(format!("{address}: {cause}")),
            }
        }
        Ok(replies)
    }
}
