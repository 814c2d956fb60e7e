//! The virtual network. It gives each [`Channel`] the delivery guarantees that QUIC does, and no
//! more.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{Channel, ClientId, CloseReason, LinkId, NetAction, NetEvent};
use hushnet_proto::CloseCode;

use crate::{
    Conditioner, Conditions,
    http::{Cache, Requests},
    schedule::Schedule,
};

/// The payload of one packet. A longer message is split, and each piece can be lost.
const MTU: usize = 1200;
/// The time to send one packet of a long message, at 50 Mbit/s.
const PACING: Duration = Duration::from_micros(192);
/// A link closes after delivering nothing for this long, as it does in the real transport.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// A link counts as backlogged once this many stream messages are undelivered.
const BACKLOG: usize = 32;
/// The node index of a standalone host.
pub(crate) const HOST: usize = 0;

/// The active faults that affect a node's connectivity. Faults can overlap, so they are counted.
#[derive(Clone, Default)]
pub(crate) struct Connectivity {
    /// The indices of the `Cut` faults that the node is in. Two nodes reach each other only if
    /// their lists are equal.
    pub cuts: Vec<usize>,
    pub mutes: u32,
    pub pauses: u32,
    /// How many faults keep the node from running: it has crashed, or has not joined yet.
    pub absences: u32,
}

/// What the network tells a node.
pub(crate) enum Arrival {
    /// An incoming link has completed its handshake. The id is the client's, or `None` if a service
    /// has dialled.
    Accepted(LinkId, Option<ClientId>),
    /// A dial has succeeded.
    Opened(LinkId),
    Event(LinkId, NetEvent),
}

enum Body {
    Dial(Option<ClientId>),
    Accept,
    Message(Channel, Bytes),
}

/// A reliable message, or a handshake step, that is being sent.
struct Transfer {
    id: u64,
    body: Body,
    /// How many of the transfer's segments have not arrived yet.
    missing: usize,
}

/// One end of a connection, with its undelivered transfers.
struct End {
    node: usize,
    link: LinkId,
    state: State,
    ordered: VecDeque<Transfer>,
    bulk: Option<Transfer>,
    backlogged: bool,
    has_sent: bool,
}

enum State {
    Opening,
    Open,
    /// This end is closed. If it closed deliberately, it answers every packet with the reason.
    Ended(Option<CloseReason>),
}

/// One direction of a connection: the connection's id, and the index of the sending end. End 0 is
/// the one that dialled.
type Path = (u64, usize);

/// One packet's share of a transfer.
#[derive(Clone, Copy)]
struct Segment {
    transfer: u64,
    first_sent: Duration,
    tries: u32,
}

/// A scheduled step on a path: a packet that arrives, or a timer of the sender.
enum Packet {
    Datagram(Bytes),
    /// The segment is due to be sent, or sent again.
    Send(Segment),
    /// The segment arrives.
    Segment(Segment),
    Close(CloseReason),
    /// The sending end has been closed for the idle timeout, so the connection is removed.
    Forget,
}

/// A hook that takes each message and its sending node, and returns the bytes to send instead.
pub(crate) type Tamperer = Box<dyn FnMut(usize, Bytes) -> Bytes>;

/// The links between a cluster's own servers, which have their own conditions.
struct Backbone {
    /// The cluster consists of this node and all later ones.
    first_node: usize,
    conditioner: Conditioner,
    retry: Duration,
}

pub(crate) struct Network {
    pub tamperer: Option<Tamperer>,
    pub connectivity: Vec<Connectivity>,
    pub arrivals: VecDeque<(usize, Arrival)>,
    pub cache: Cache,
    conditioner: Conditioner,
    /// The wait before a lost segment is sent again. It backs off while a fault blocks the path.
    retry: Duration,
    backbone: Option<Backbone>,
    connections: BTreeMap<u64, [End; 2]>,
    paths: BTreeMap<(usize, LinkId), Path>,
    packets: Schedule<(Path, Packet)>,
    last_id: u64,
    /// Each node's name, which is its address, and the node that it dials by default.
    names: Vec<(String, usize)>,
}

fn retry_under(conditions: Conditions) -> Duration {
    conditions.rtt + conditions.jitter * 2 + Duration::from_millis(25)
}

impl Network {
    pub fn new(names: Vec<(String, usize)>, conditions: Conditions, seed: u64) -> Self {
        Self {
            tamperer: None,
            connectivity: vec![Connectivity::default(); names.len()],
            arrivals: VecDeque::new(),
            cache: Cache::default(),
            conditioner: Conditioner::new(conditions, seed),
            retry: retry_under(conditions),
            backbone: None,
            connections: BTreeMap::new(),
            paths: BTreeMap::new(),
            packets: Schedule::new(),
            last_id: 0,
            names,
        }
    }

    /// Sets separate conditions for the links among node `first` and all later nodes.
    pub fn set_backbone(&mut self, first: usize, conditions: Conditions, seed: u64) {
        self.backbone = Some(Backbone {
            first_node: first,
            conditioner: Conditioner::new(conditions, seed),
            retry: retry_under(conditions),
        });
    }

    /// The conditioner and the retransmission wait that apply between two nodes.
    fn conditions_between(&mut self, a: usize, b: usize) -> (&mut Conditioner, Duration) {
        match self.backbone.as_mut().filter(|backbone| a.min(b) >= backbone.first_node) {
            Some(backbone) => (&mut backbone.conditioner, backbone.retry),
            None => (&mut self.conditioner, self.retry),
        }
    }

    /// Whether a packet that `from` sends to `to` gets past all active faults.
    pub fn passes(&self, from: usize, to: usize) -> bool {
        let (from, to) = (&self.connectivity[from], &self.connectivity[to]);
        from.mutes + from.pauses == 0 && from.cuts == to.cuts
    }

    pub fn dial(
        &mut self,
        now: Duration,
        (node, link): (usize, LinkId),
        address: Option<String>,
        identity: Option<ClientId>,
    ) {
        if let Some(id) = self.add_connection((node, link), address) {
            self.transfer(now, (id, 0), Body::Dial(identity));
        }
    }

    /// Opens a link with no handshake, as an HTTP request does on a connection that was kept alive.
    /// A server that is down refuses it at once.
    pub fn reuse_connection(
        &mut self,
        now: Duration,
        (node, link): (usize, LinkId),
        address: Option<String>,
        identity: Option<ClientId>,
    ) {
        let Some(id) = self.add_connection((node, link), address) else { return };
        let ends = self.ends((id, 0));
        let server = ends[1].node;
        ends.iter_mut().for_each(|end| end.state = State::Open);
        if self.connectivity[server].absences == 0 {
            return self.arrivals.push_back((server, Arrival::Accepted(LinkId(id), identity)));
        }
        let refused = CloseReason::new(CloseCode::Unspecified, "the connection was refused");
        self.act(now, server, NetAction::Close(LinkId(id), refused));
    }

    /// Tells a node of an event at once.
    pub fn report(&mut self, node: usize, link: LinkId, event: NetEvent) {
        self.arrivals.push_back((node, Arrival::Event(link, event)));
    }

    /// Adds a connection to the node with this name, and returns its id.
    fn add_connection(
        &mut self,
        (node, link): (usize, LinkId),
        address: Option<String>,
    ) -> Option<u64> {
        let named = |address| self.names.iter().position(|(name, _)| *name == address);
        let Some(server) = address.map_or(Some(self.names[node].1), named) else {
            let close_reason = CloseReason::new(CloseCode::Unspecified, "the name has no address");
            self.report(node, link, NetEvent::Closed(close_reason));
            return None;
        };
        self.last_id += 1;
        let id = self.last_id;
        let ends = [(node, link), (server, LinkId(id))].map(|(node, link)| End {
            node,
            link,
            state: State::Opening,
            ordered: VecDeque::new(),
            bulk: None,
            backlogged: false,
            has_sent: false,
        });
        self.paths.extend([((node, link), (id, 0)), ((server, LinkId(id)), (id, 1))]);
        self.connections.insert(id, ends);
        Some(id)
    }

    pub fn act(&mut self, now: Duration, node: usize, action: NetAction) {
        let (NetAction::Send(link, ..) | NetAction::Close(link, _)) = action;
        let Some(&path) = self.paths.get(&(node, link)) else { return };
        let has_sent = std::mem::replace(&mut self.ends(path)[path.1].has_sent, true);
        match action {
            NetAction::Send(_, Channel::Datagram, bytes) => {
                assert!(
                    bytes.len() <= MTU,
                    "a datagram of {} bytes does not fit in a packet",
                    bytes.len()
                );
                let bytes = self.tamper(node, bytes);
                self.transmit(now, path, Packet::Datagram(bytes));
            }
            NetAction::Send(_, channel, bytes) => {
                let bytes = self.tamper(node, bytes);
                self.transfer(now, path, Body::Message(channel, bytes));
            }
            NetAction::Close(_, close_reason) => {
                // A close that answers a hello replaces the hello's ack. If it is lost, the hello
                // is sent again and is answered again, so such a close gets three tries.
                // The end of an HTTP response is sent over TCP, which keeps trying.
                let tries = match path.1 {
                    1 if Requests::is_carrier(self.ends(path)[0].link) => 16,
                    1 if !has_sent => 3,
                    _ => 1,
                };
                (0..tries).any(|n| {
                    self.transmit(now + self.retry * n, path, Packet::Close(close_reason.clone()))
                });
                self.end(now, path, Some(close_reason));
            }
        }
    }

    fn tamper(&mut self, node: usize, bytes: Bytes) -> Bytes {
        match &mut self.tamperer {
            Some(tamperer) => tamperer(node, bytes),
            None => bytes,
        }
    }

    /// Ends all of a node's links without notifying the other ends.
    pub fn drop_links(&mut self, now: Duration, node: usize) {
        let links = self.paths.range((node, LinkId(0))..(node + 1, LinkId(0)));
        for path in links.map(|(_, &path)| path).collect::<Vec<_>>() {
            self.end(now, path, None);
        }
    }

    pub fn next_at(&self) -> Option<Duration> {
        self.packets.next_at()
    }

    /// Processes the next scheduled packet.
    pub fn step(&mut self, now: Duration) {
        let Some((path @ (id, from), packet)) = self.packets.pop() else { return };
        let Some(ends) = self.connections.get(&id) else { return };
        let receiver = &ends[1 - from];
        let back = (id, 1 - from);
        let connectivity = &self.connectivity[receiver.node];
        let (node, link) = (receiver.node, receiver.link);
        let awake = connectivity.pauses + connectivity.absences == 0;
        match (packet, &receiver.state) {
            (Packet::Send(segment), _) => self.send(now, path, segment),
            (Packet::Forget, _) => {
                self.close_and_notify(now, back, CloseReason::silent(IDLE_TIMEOUT));
                self.connections.remove(&id);
            }
            (Packet::Close(close_reason), _) => self.close_and_notify(now, back, close_reason),
            (_, State::Ended(Some(close_reason))) if awake => {
                self.transmit(now, back, Packet::Close(close_reason.clone()));
            }
            (Packet::Datagram(bytes), State::Open) => {
                let event = NetEvent::Received(Channel::Datagram, bytes);
                self.arrivals.push_back((node, Arrival::Event(link, event)));
            }
            (Packet::Segment(segment), State::Opening | State::Open) if awake => {
                self.receive(now, path, segment);
            }
            (Packet::Segment(segment), _) => self.retry(now, path, segment),
            (Packet::Datagram(_), _) => {}
        }
    }

    fn ends(&mut self, (id, _): Path) -> &mut [End; 2] {
        self.connections.get_mut(&id).expect("a path in use has a connection")
    }

    /// Sends one packet. Returns whether it will arrive.
    fn transmit(&mut self, now: Duration, path: Path, packet: Packet) -> bool {
        let ends = self.ends(path);
        let (from, to) = (ends[path.1].node, ends[1 - path.1].node);
        let delay =
            self.conditions_between(from, to).0.next_delay().filter(|_| self.passes(from, to));
        delay.map(|delay| self.packets.add(now + delay, (path, packet))).is_some()
    }

    /// Splits a reliable message into segments, and schedules them to be sent.
    fn transfer(&mut self, now: Duration, path: Path, body: Body) {
        self.last_id += 1;
        let length = if let Body::Message(_, bytes) = &body { bytes.len() } else { 0 };
        let transfer = Transfer { id: self.last_id, body, missing: length.div_ceil(MTU).max(1) };
        for index in 0..transfer.missing as u32 {
            let segment = Segment { transfer: transfer.id, first_sent: now, tries: 0 };
            self.packets.add(now + PACING * index, (path, Packet::Send(segment)));
        }
        let end = &mut self.ends(path)[path.1];
        match transfer.body {
            Body::Message(Channel::Bulk, _) => end.bulk = Some(transfer),
            _ => end.ordered.push_back(transfer),
        }
        self.note_backlog(path);
    }

    fn send(&mut self, now: Duration, path: Path, segment: Segment) {
        if self.ends(path)[path.1].find(segment).is_none() {
            return;
        }
        if segment.tries > 0 && now >= segment.first_sent + IDLE_TIMEOUT {
            self.close_and_notify(now, path, CloseReason::silent(IDLE_TIMEOUT));
        } else if !self.transmit(now, path, Packet::Segment(segment)) {
            self.retry(now, path, segment);
        }
    }

    fn retry(&mut self, now: Duration, path: Path, segment: Segment) {
        let ends = self.ends(path);
        let (from, to) = (ends[path.1].node, ends[1 - path.1].node);
        let retry = self.conditions_between(from, to).1;
        let (from, to) = (&self.connectivity[from], &self.connectivity[to]);
        // QUIC backs off only while nothing at all gets through.
        let broken = from.mutes + from.pauses + to.pauses + to.absences > 0 || from.cuts != to.cuts;
        let wait = retry * if broken { 1 << segment.tries.min(4) } else { 1 };
        let segment = Segment { tries: segment.tries + 1, ..segment };
        self.packets.add(now + wait, (path, Packet::Send(segment)));
    }

    fn receive(&mut self, now: Duration, path @ (id, from): Path, segment: Segment) {
        let sender = &mut self.ends(path)[from];
        let Some(transfer) = sender.find(segment) else { return };
        transfer.missing -= 1;
        let mut whole = Vec::from_iter(sender.bulk.take_if(|bulk| bulk.missing == 0));
        while let Some(transfer) = sender.ordered.pop_front_if(|transfer| transfer.missing == 0) {
            whole.push(transfer);
        }
        for Transfer { body, .. } in whole {
            let receiver = &mut self.ends(path)[1 - from];
            receiver.state = State::Open;
            let (node, link) = (receiver.node, receiver.link);
            let arrival = match body {
                Body::Dial(identity) => {
                    self.transfer(now, (id, 1 - from), Body::Accept);
                    Arrival::Accepted(link, identity)
                }
                Body::Accept => Arrival::Opened(link),
                Body::Message(on, bytes) => Arrival::Event(link, NetEvent::Received(on, bytes)),
            };
            self.arrivals.push_back((node, arrival));
        }
        self.note_backlog(path);
    }

    fn note_backlog(&mut self, path: Path) {
        let end = &mut self.ends(path)[path.1];
        let backlogged = end.ordered.len() >= if end.backlogged { 1 } else { BACKLOG };
        if std::mem::replace(&mut end.backlogged, backlogged) != backlogged {
            let arrival = (end.node, Arrival::Event(end.link, NetEvent::Backlogged(backlogged)));
            self.arrivals.push_back(arrival);
        }
    }

    /// Closes the sending end of `path`, and reports that to its node.
    fn close_and_notify(&mut self, now: Duration, path: Path, close_reason: CloseReason) {
        let end = &self.ends(path)[path.1];
        if !matches!(end.state, State::Ended(_)) {
            let arrival = (end.node, Arrival::Event(end.link, NetEvent::Closed(close_reason)));
            self.arrivals.push_back(arrival);
            self.end(now, path, None);
        }
    }

    fn end(&mut self, now: Duration, path: Path, close_reason: Option<CloseReason>) {
        let end = &mut self.ends(path)[path.1];
        end.state = State::Ended(close_reason);
        end.bulk = None;
        end.ordered.clear();
        let key = (end.node, end.link);
        self.paths.remove(&key);
        self.packets.add(now + IDLE_TIMEOUT, (path, Packet::Forget));
    }
}

impl End {
    fn find(&mut self, segment: Segment) -> Option<&mut Transfer> {
        self.ordered.iter_mut().chain(&mut self.bulk).find(|t| t.id == segment.transfer)
    }
}
