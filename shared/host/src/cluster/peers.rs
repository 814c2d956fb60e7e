//! A coordinator's links to the other hosts. Each pair of hosts has two links, one dialled by each.
//!
//! A replication message travels from the side that accepted a link to the side that dialled it,
//! because only that direction allows long messages. It is split into fragments, and the receiver's
//! acks provide flow control.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use hushnet_base::{AreaId, CloseReason, LinkId, Moment, NetAction, NetEvent, limits};
use hushnet_proto::{
    ClientMessage, CloseCode, Fragment, Pod, ReplicationAck, ReplicationMessage, ServerMessage,
    Standby, client_message, hello::Purpose, server_message,
};
use hushnet_protocol::{
    admission::hello,
    redial::{LinkAction, PersistentLink},
};
use hushnet_sim::hash_bytes;
use prost::Message;

use super::messages::CoordinatorOutput;

/// A host that has not acked for this long counts as unreachable. A lost standby delays seals by as
/// much.
pub(super) const UNREACHABLE_AFTER: Duration = Duration::from_secs(1);
/// The timeout of a silent link or an unanswered dial.
const LINK_TIMEOUT: Duration = Duration::from_secs(2);
/// The ids of the coordinator's dials start above this, apart from the ids of the areas' dials.
const FIRST_DIAL: u64 = 3 << 62;
const FRAGMENT_BYTES: usize = 64 << 10;
/// The most unacked bytes on one link. It is half of what the transport can queue.
const WINDOW: u64 = 512 << 10;
/// The most bytes that may be queued for one link, and the size of the longest replication message.
/// It has room for a base, a checkpoint and their journal.
const MAX_BACKLOG: usize = 8 * limits::SNAPSHOT_BYTES;

/// The link over which a peer is sent replication messages.
struct ReplicationLink {
    link: LinkId,
    queue: VecDeque<Bytes>,
    /// The bytes in `queue`.
    queued: usize,
    /// The bytes sent on this link. `acked` is how many of them the peer has acked.
    sent: u64,
    acked: u64,
    draining: bool,
}

struct Peer {
    pod: Pod,
    outbound: Option<ReplicationLink>,
    /// The link that this host dials, on which it receives the peer's replication messages.
    persistent_link: PersistentLink,
    /// The fragments so far of the replication message that is arriving.
    partial: BytesMut,
    /// The bytes of all fragments that the current link has brought. Acks report this number, for
    /// flow control.
    received: u64,
    /// When the peer last acked on the outbound link, or else when it became known.
    acked_at: Moment,
    /// When anything last arrived from the peer on either link, or else when it became known.
    last_received: Moment,
    draining: bool,
}

/// A complete message from a peer.
pub(super) enum PeerEvent {
    Replication(Box<ReplicationMessage>),
    Ack(ReplicationAck),
}

pub(super) struct Peers {
    game: &'static str,
    me: Pod,
    peers: BTreeMap<String, Peer>,
    last_id: u64,
    draining: bool,
    pub out: VecDeque<CoordinatorOutput>,
}

impl Peer {
    fn new(now: Moment, pod: Pod) -> Self {
        let persistent_link = PersistentLink {
            timeout: LINK_TIMEOUT,
            ..PersistentLink::new(hash_bytes(pod.id.as_bytes()))
        };
        Self {
            pod,
            outbound: None,
            persistent_link,
            partial: BytesMut::new(),
            received: 0,
            acked_at: now,
            last_received: now,
            draining: false,
        }
    }

    fn receive_fragment(&mut self, bytes: Bytes) -> Result<Option<PeerEvent>, CloseReason> {
        let kind = ServerMessage::decode(bytes).ok().and_then(|message| message.kind);
        let Some(server_message::Kind::Fragment(Fragment { data, more, draining })) = kind else {
            return Err(CloseReason::refused(
                "this link accepts only fragments of replication messages",
            ));
        };
        if self.partial.len() + data.len() > MAX_BACKLOG {
            return Err(CloseReason::refused("a replication message is too long"));
        }
        self.received += data.len() as u64;
        self.draining = draining;
        self.partial.extend_from_slice(&data);
        if more || data.is_empty() {
            return Ok(None);
        }
        let whole = ReplicationMessage::decode(std::mem::take(&mut self.partial).freeze());
        Ok(Some(PeerEvent::Replication(whole.map_err(CloseReason::refused)?.into())))
    }

    fn ack(&self, ack: ReplicationAck) -> Option<CoordinatorOutput> {
        let message = client_message::Kind::ReplicationAck(ReplicationAck {
            received_bytes: self.received,
            ..ack
        });
        Some(CoordinatorOutput::Net(NetAction::to_server(
            self.persistent_link.open_link()?,
            message,
        )))
    }
}

impl ReplicationLink {
    fn fragment(&self, data: Bytes, more: bool) -> CoordinatorOutput {
        let fragment = Fragment { data, more, draining: self.draining };
        CoordinatorOutput::Net(NetAction::to_client(
            self.link,
            server_message::Kind::Fragment(fragment),
        ))
    }

    fn flush(&mut self, out: &mut VecDeque<CoordinatorOutput>) {
        while self.sent < self.acked.saturating_add(WINDOW)
            && let Some(rest) = self.queue.front_mut()
        {
            let data = rest.split_to(rest.len().min(FRAGMENT_BYTES));
            let more = self.queue.pop_front_if(|rest| rest.is_empty()).is_none();
            self.sent += data.len() as u64;
            self.queued -= data.len();
            out.push_back(self.fragment(data, more));
        }
    }
}

fn close(link: LinkId, close_reason: CloseReason) -> CoordinatorOutput {
    CoordinatorOutput::Net(NetAction::Close(link, close_reason))
}

impl Peers {
    pub fn new(game: &'static str, me: Pod) -> Self {
        Self {
            game,
            me,
            peers: BTreeMap::new(),
            last_id: FIRST_DIAL,
            draining: false,
            out: VecDeque::new(),
        }
    }

    /// Sets the hosts to keep links to. Any other peer is dropped, unless it has dialled this host.
    pub fn set_pods(&mut self, now: Moment, mut pods: BTreeMap<&str, &Pod>) {
        pods.remove(self.me.id.as_str());
        self.peers.retain(|id, peer| {
            let kept = pods.contains_key(id.as_str()) || peer.outbound.is_some();
            let gone = |link| close(link, CloseReason::new(CloseCode::Done, "the host has left"));
            self.out.extend(peer.persistent_link.link.filter(|_| !kept).map(gone));
            kept
        });
        for (id, pod) in pods {
            if !self.peers.contains_key(id) && self.peers.len() < limits::HOSTS {
                self.peers.insert(id.to_owned(), Peer::new(now, pod.clone()));
            }
        }
    }

    /// Whether nothing has arrived from a host for `time`.
    pub fn is_silent(&self, now: Moment, id: &str, time: Duration) -> bool {
        self.peers.get(id).is_some_and(|peer| now >= peer.last_received + time)
    }

    /// Whether a host has acked recently, or has only just become known.
    pub fn is_responsive(&self, now: Moment, id: &str) -> bool {
        self.peers.get(id).is_some_and(|peer| now < peer.acked_at + UNREACHABLE_AFTER)
    }

    /// The link on which this host sends replication messages to the host `id`.
    pub fn outbound_link(&self, id: &str) -> Option<LinkId> {
        Some(self.peers.get(id)?.outbound.as_ref()?.link)
    }

    /// The link on which this host receives replication messages from the host `id`.
    pub fn inbound_link(&self, id: &str) -> Option<LinkId> {
        self.peers.get(id)?.persistent_link.open_link()
    }

    pub fn drain(&mut self) {
        self.draining = true;
        for outbound in self.peers.values_mut().flat_map(|peer| &mut peer.outbound) {
            outbound.draining = true;
        }
    }

    pub fn is_draining(&self, id: &str) -> bool {
        self.peers.get(id).is_some_and(|peer| peer.draining)
    }

    pub fn ids(&self) -> Vec<String> {
        self.peers.keys().cloned().collect()
    }

    pub fn send(&mut self, id: &str, message: &ReplicationMessage) {
        let Some(peer) = self.peers.get_mut(id) else { return };
        if let Some(outbound) = peer.outbound.take_if(|outbound| outbound.queued > MAX_BACKLOG) {
            self.out
                .push_back(close(outbound.link, CloseReason::refused("the standby is too slow")));
        } else if let Some(outbound) = &mut peer.outbound {
            let bytes = Bytes::from(message.encode_to_vec());
            outbound.queued += bytes.len();
            outbound.queue.push_back(bytes);
            outbound.flush(&mut self.out);
        }
    }

    /// Acks the last replication message from a host.
    pub fn ack(&mut self, id: &str, ack: ReplicationAck) {
        self.out.extend(self.peers.get(id).and_then(|peer| peer.ack(ack)));
    }

    pub fn open(&mut self, now: Moment, link: LinkId, Standby { pod, host }: Standby) {
        let has_room =
            |pod: &Pod| self.peers.len() < limits::HOSTS || self.peers.contains_key(&pod.id);
        let Some(pod) = pod.filter(|pod| host == self.me.id && pod.id != host && has_room(pod))
        else {
            let close_reason =
                CloseReason::new(CloseCode::Stale, "this is not the host that was dialled");
            return self.out.push_back(close(link, close_reason));
        };
        let peer = self.peers.entry(pod.id.clone()).or_insert_with(|| Peer::new(now, pod));
        let outbound = ReplicationLink {
            link,
            queue: VecDeque::new(),
            queued: 0,
            sent: 0,
            acked: 0,
            draining: self.draining,
        };
        let stale = |old: ReplicationLink| {
            close(old.link, CloseReason::new(CloseCode::Stale, "there is a newer link"))
        };
        self.out.extend(peer.outbound.replace(outbound).map(stale));
        peer.acked_at = now;
        peer.last_received = now;
    }

    pub fn dialled(&mut self, now: Moment, link: LinkId) {
        let Some(peer) = self.peers.values_mut().find(|p| p.persistent_link.link == Some(link))
        else {
            return;
        };
        peer.persistent_link.opened = Some(now);
        peer.partial = BytesMut::new();
        peer.received = 0;
        let offer = Standby { pod: Some(self.me.clone()), host: peer.pod.id.clone() };
        let hello = hello(link, self.game, &AreaId::default(), Purpose::Standby(offer));
        self.out.push_back(CoordinatorOutput::Net(hello));
    }

    /// Handles an event on a link. If it completes a message, returns the sender's id and the
    /// message.
    pub fn receive(
        &mut self,
        now: Moment,
        link: LinkId,
        event: NetEvent,
    ) -> Option<(String, PeerEvent)> {
        let is_outbound =
            |peer: &Peer| peer.outbound.as_ref().is_some_and(|outbound| outbound.link == link);
        let peer = self
            .peers
            .values_mut()
            .find(|p| is_outbound(p) || p.persistent_link.link == Some(link))?;
        let peer_event =
            match (event, peer.outbound.as_mut().filter(|outbound| outbound.link == link)) {
                (NetEvent::Backlogged(_), _) => None,
                (NetEvent::Closed(_), Some(_)) => {
                    peer.outbound = None;
                    None
                }
                (NetEvent::Closed(close_reason), None) => {
                    peer.persistent_link.on_closed(now, &close_reason);
                    None
                }
                (NetEvent::Received(_, bytes), Some(outbound)) => {
                    let kind = ClientMessage::decode(bytes).ok()?.kind?;
                    let client_message::Kind::ReplicationAck(ack) = kind else { return None };
                    peer.acked_at = now;
                    peer.last_received = now;
                    outbound.acked = ack.received_bytes;
                    outbound.flush(&mut self.out);
                    Some(PeerEvent::Ack(ack))
                }
                (NetEvent::Received(_, bytes), None) => {
                    peer.last_received = now;
                    peer.persistent_link.last_received = now;
                    let peer_event = peer.receive_fragment(bytes).unwrap_or_else(|close_reason| {
                        peer.persistent_link.on_closed(now, &close_reason);
                        self.out.push_back(close(link, close_reason));
                        None
                    });
                    // A complete message is acked once the coordinator has applied it.
                    self.out.extend(
                        peer.ack(ReplicationAck::default()).filter(|_| peer_event.is_none()),
                    );
                    peer_event
                }
            };
        Some((peer.pod.id.clone(), peer_event?))
    }

    /// Dials the peers, sends heartbeats, and closes silent links.
    pub fn heartbeat(&mut self, now: Moment) {
        for peer in self.peers.values_mut() {
            let silent = peer.outbound.take_if(|_| now >= peer.acked_at + LINK_TIMEOUT);
            self.out.extend(
                silent.map(|outbound| close(outbound.link, CloseReason::silent(LINK_TIMEOUT))),
            );
            let heartbeat = |outbound: &ReplicationLink| outbound.fragment(Bytes::new(), false);
            self.out.extend(peer.outbound.as_ref().map(heartbeat));
            self.out.extend(peer.persistent_link.poll_action(now, &mut self.last_id).map(
                |action| match action {
                    LinkAction::Dial(link, _) => {
                        CoordinatorOutput::Dial(link, peer.pod.internal.clone())
                    }
                    LinkAction::Close(link, close_reason) => close(link, close_reason),
                },
            ));
        }
    }
}
