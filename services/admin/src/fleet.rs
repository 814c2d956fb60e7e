//! Sends orders to this node and to all nodes that have registered with it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use hushnet_base::{Channel, CloseReason, LinkId, NetAction, NetEvent, limits};
use hushnet_node::NodeState;
use hushnet_proto::{
    CloseCode, ListNodesRequest, Order, Orders, Report, hello::Purpose, order::Kind,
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

    async fn ask(&mut self, order: &Order) -> Result<Report, String> {
        self.link.send(Channel::Stream, order.encode_to_vec().into());
        loop {
            match timeout(ANSWER_TIMEOUT, self.events.recv()).await.ok().flatten() {
                Some(NetEvent::Received(_, bytes)) => {
                    return Report::decode(bytes).map_err(|cause| cause.to_string());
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
        let (_, Report { registered_nodes, .. }) =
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
    ) -> Result<Vec<(String, Report)>, Status> {
        let mut reports = self.collect(order_for).await?;
        match reports.iter().position(|(_, report)| !report.error.is_empty()) {
            Some(failed) => Err(validation::status_of(reports.swap_remove(failed).1)),
            None => Ok(reports),
        }
    }

    /// Gives all nodes an order that only one carries out, and returns that node's report. Errors
    /// of the others count only if none has carried it out.
    pub async fn ask_one(&mut self, order: Kind) -> Result<Option<Report>, Status> {
        let reports = self.collect(|_| Some(order.clone())).await?;
        let (succeeded, failed): (Vec<_>, Vec<_>) = reports
            .into_iter()
            .map(|(_, report)| report)
            .partition(|report| report.error.is_empty());
        let carried_out = succeeded.into_iter().find(|report| report.affected > 0);
        match (carried_out, failed.into_iter().next()) {
            (None, Some(failed)) => Err(validation::status_of(failed)),
            (carried_out, _) => Ok(carried_out),
        }
    }

    /// The reports of all nodes that answer, with or without an error.
    async fn collect(
        &mut self,
        order_for: impl Fn(&str) -> Option<Kind>,
    ) -> Result<Vec<(String, Report)>, Status> {
        let (node_state, dialer) = (&self.node_state, &self.dialer);
        let mut asking = Vec::new();
        for (address, slot) in &mut self.links {
            let order = Order { operator: self.operator.clone(), kind: order_for(address) };
            order.kind.iter().try_for_each(validation::check)?;
            if order.encoded_len() > limits::CLIENT_MESSAGE_BYTES {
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
        let mut reports = Vec::new();
        for (address, answer) in join_all(asking).await {
            match answer {
                Ok(report) => reports.push((address, report)),
                Err(cause) => self.unreachable.push(format!("{address}: {cause}")),
            }
        }
        Ok(reports)
    }
}
