//! The virtual network. It keeps the promises of [`Channel`] as QUIC does, and no others.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{Channel, ClientId, CloseReason, LinkId, NetAction, NetEvent};
use hushnet_proto::CloseCode;

use crate::{Conditioner, Conditions, schedule::Schedule};

/// The payload of one packet. A longer message is split, and each piece can be lost.
const MTU: usize = 1200;
/// The time that one packet of a long message takes to send: 50 Mbit/s.
const PACING: Duration = Duration::from_micros(192);
/// A link that gets nothing through for this long ends, as it does in the real transport.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Undelivered stream messages at which a link counts as backlogged.
const BACKLOG: usize = 32;
/// The host's node.
pub(crate) const HOST: usize = 0;

/// How faults have left a node's connectivity.
#[derive(Clone, Default)]
pub(crate) struct Reach {
    /// The cuts that it is inside. Two nodes reach each other if these are equal.
    pub cuts: Vec<usize>,
    pub mutes: u32,
    pub pauses: u32,
    pub absences: u32,
}

/// What the network tells a node.
pub(crate) enum Arrival {
    /// A node has shaken hands, and proved to be this client, or else a service.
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

struct Transfer {
    id: u64,
    body: Body,
    missing: usize,
}

/// One end of a connection, with what it is sending.
struct End {
    node: usize,
    link: LinkId,
    state: State,
    ordered: VecDeque<Transfer>,
    bulk: Option<Transfer>,
    backlogged: bool,
    has_spoken: bool,
}

enum State {
    Opening,
    Open,
    /// It answers every packet with its closure, if it lived to have one.
    Ended(Option<CloseReason>),
}

/// A connection, and the index of the end that sends.
type Path = (u64, usize);

#[derive(Clone, Copy)]
struct Segment {
    transfer: u64,
    first_sent: Duration,
    tries: u32,
}

enum Packet {
    Datagram(Bytes),
    Send(Segment),
    Segment(Segment),
    Close(CloseReason),
    /// The sender has been gone for the idle timeout.
    Forget,
}

/// Is shown each message and the node that sends it, and returns what is sent in its place.
pub(crate) type Tamperer = Box<dyn FnMut(usize, Bytes) -> Bytes>;

pub(crate) struct Network {
    pub tamperer: Option<Tamperer>,
    pub reach: Vec<Reach>,
    pub arrivals: VecDeque<(usize, Arrival)>,
    conditioner: Conditioner,
    /// The wait before a lost segment goes again. It doubles with each loss.
    retry: Duration,
    /// The first node of a cluster, and the same two for the links within that.
    backbone: Option<(usize, Conditioner, Duration)>,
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
            reach: vec![Reach::default(); names.len()],
            arrivals: VecDeque::new(),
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

    /// Gives the links between the nodes from `first` on conditions of their own.
    pub fn set_backbone(&mut self, first: usize, conditions: Conditions, seed: u64) {
        self.backbone = Some((first, Conditioner::new(conditions, seed), retry_under(conditions)));
    }

    fn way(&mut self, a: usize, b: usize) -> (&mut Conditioner, Duration) {
        match self.backbone.as_mut().filter(|(first, ..)| a.min(b) >= *first) {
            Some((_, conditioner, retry)) => (conditioner, *retry),
            None => (&mut self.conditioner, self.retry),
        }
    }

    /// Whether no fault stops what one node sends to another on its way.
    pub fn passes(&self, from: usize, to: usize) -> bool {
        let (from, to) = (&self.reach[from], &self.reach[to]);
        from.mutes + from.pauses == 0 && from.cuts == to.cuts
    }

    pub fn dial(
        &mut self,
        now: Duration,
        (node, link): (usize, LinkId),
        address: Option<String>,
        identity: Option<ClientId>,
    ) {
        let named = |address| self.names.iter().position(|(name, _)| *name == address);
        let Some(server) = address.map_or(Some(self.names[node].1), named) else {
            let close_reason = CloseReason::new(CloseCode::Unspecified, "the name has no address");
            return self
                .arrivals
                .push_back((node, Arrival::Event(link, NetEvent::Closed(close_reason))));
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
            has_spoken: false,
        });
        self.paths.extend([((node, link), (id, 0)), ((server, LinkId(id)), (id, 1))]);
        self.connections.insert(id, ends);
        self.transfer(now, (id, 0), Body::Dial(identity));
    }

    pub fn act(&mut self, now: Duration, node: usize, action: NetAction) {
        let (NetAction::Send(link, ..) | NetAction::Close(link, _)) = action;
        let Some(&path) = self.paths.get(&(node, link)) else { return };
        let has_spoken = std::mem::replace(&mut self.ends(path)[path.1].has_spoken, true);
        match action {
            NetAction::Send(_, Channel::Datagram, bytes) => {
                assert!(bytes.len() <= MTU, "a datagram of {} bytes fits no packet", bytes.len());
                let bytes = self.tamper(node, bytes);
                self.launch(now, path, Packet::Datagram(bytes));
            }
            NetAction::Send(_, channel, bytes) => {
                let bytes = self.tamper(node, bytes);
                self.transfer(now, path, Body::Message(channel, bytes));
            }
            NetAction::Close(_, close_reason) => {
                // One that answers a hello takes the place of its ack, so the hello comes again.
                let tries = if path.1 == 1 && !has_spoken { 3 } else { 1 };
                (0..tries).any(|n| {
                    self.launch(now + self.retry * n, path, Packet::Close(close_reason.clone()))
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

    /// Ends all of a node's links without a word.
    pub fn vanish(&mut self, now: Duration, node: usize) {
        let links = self.paths.range((node, LinkId(0))..(node + 1, LinkId(0)));
        for path in links.map(|(_, &path)| path).collect::<Vec<_>>() {
            self.end(now, path, None);
        }
    }

    pub fn next_at(&self) -> Option<Duration> {
        self.packets.next_at()
    }

    /// Moves the next packet on.
    pub fn step(&mut self, now: Duration) {
        let Some((path @ (id, from), packet)) = self.packets.pop() else { return };
        let Some(ends) = self.connections.get(&id) else { return };
        let (receiver, back) = (&ends[1 - from], (id, 1 - from));
        let reach = &self.reach[receiver.node];
        let (node, link, awake) =
            (receiver.node, receiver.link, reach.pauses + reach.absences == 0);
        match (packet, &receiver.state) {
            (Packet::Send(segment), _) => self.send(now, path, segment),
            (Packet::Forget, _) => {
                self.lose(now, back, CloseReason::silent(IDLE_TIMEOUT));
                self.connections.remove(&id);
            }
            (Packet::Close(close_reason), _) => self.lose(now, back, close_reason),
            (_, State::Ended(Some(close_reason))) if awake => {
                self.launch(now, back, Packet::Close(close_reason.clone()));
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
        self.connections.get_mut(&id).expect("a path in use has its connection")
    }

    /// Puts a packet on the wire, and says whether it will arrive.
    fn launch(&mut self, now: Duration, path: Path, packet: Packet) -> bool {
        let ends = self.ends(path);
        let (from, to) = (ends[path.1].node, ends[1 - path.1].node);
        let delay = self.way(from, to).0.fate().filter(|_| self.passes(from, to));
        delay.map(|delay| self.packets.add(now + delay, (path, packet))).is_some()
    }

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
            self.lose(now, path, CloseReason::silent(IDLE_TIMEOUT));
        } else if !self.launch(now, path, Packet::Segment(segment)) {
            self.retry(now, path, segment);
        }
    }

    fn retry(&mut self, now: Duration, path: Path, segment: Segment) {
        let ends = self.ends(path);
        let (from, to) = (ends[path.1].node, ends[1 - path.1].node);
        let (retry, from, to) = (self.way(from, to).1, &self.reach[from], &self.reach[to]);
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

    /// Ends one end, and tells its node.
    fn lose(&mut self, now: Duration, path: Path, close_reason: CloseReason) {
        let end = &self.ends(path)[path.1];
        if !matches!(end.state, State::Ended(_)) {
            let arrival = (end.node, Arrival::Event(end.link, NetEvent::Closed(close_reason)));
            self.arrivals.push_back(arrival);
            self.end(now, path, None);
        }
    }

    fn end(&mut self, now: Duration, path: Path, close_reason: Option<CloseReason>) {
        let end = &mut self.ends(path)[path.1];
        (end.state, end.bulk) = (State::Ended(close_reason), None);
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
