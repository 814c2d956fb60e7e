//! A steward's links to the other hosts: one that it dials to each, and one that each dials to it.
//!
//! Dispatches go against the direction of the dial, where a link has room for long messages.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use hushnet_base::{AreaId, CloseReason, LinkId, Moment, NetAction, NetEvent, limits};
use hushnet_proto::{
    ClientMessage, CloseCode, Dispatch, Holding, Piece, Pod, ServerMessage, Standby,
    client_message, hello::Purpose, server_message,
};
use hushnet_protocol::{
    admission::hello,
    redial::{LinkAction, PersistentLink},
};
use hushnet_sim::hash_bytes;
use prost::Message;

use super::messages::CoordinatorOutput;

/// After this long a host is out of reach. A lost standby holds up seals for as long.
pub(super) const SILENCE: Duration = Duration::from_secs(1);
/// After this long a link or a dial is given up.
const PATIENCE: Duration = Duration::from_secs(2);
/// Its ids are apart from those of an area's own dials.
const FIRST_DIAL: u64 = 3 << 62;
const PIECE_BYTES: usize = 64 << 10;
/// What may be on its way over one link: half of what the transport queues.
const WINDOW: u64 = 512 << 10;
/// What may wait for one link, and the longest dispatch: a base, a checkpoint and their journal.
const BACKLOG: usize = 8 * limits::SNAPSHOT_BYTES;

/// The link over which a peer is sent dispatches.
struct ReplicationLink {
    link: LinkId,
    queue: VecDeque<Bytes>,
    queued: usize,
    sent: u64,
    taken: u64,
    draining: bool,
}

struct Peer {
    pod: Pod,
    outlet: Option<ReplicationLink>,
    persistent_link: PersistentLink,
    /// The dispatch that is coming in, and all bytes that have come on this link.
    partial: BytesMut,
    taken: u64,
    /// When it was last heard on its outlet, and on either link. Both start when it is first known.
    answered: Moment,
    heard: Moment,
    draining: bool,
}

/// What a peer has said.
pub(super) enum PeerEvent {
    Dispatch(Box<Dispatch>),
    Holding(Holding),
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
            patience: PATIENCE,
            ..PersistentLink::new(hash_bytes(pod.id.as_bytes()))
        };
        let (outlet, partial, taken) = Default::default();
        Self {
            pod,
            outlet,
            persistent_link,
            partial,
            taken,
            answered: now,
            heard: now,
            draining: false,
        }
    }

    fn take_piece(&mut self, bytes: Bytes) -> Result<Option<PeerEvent>, CloseReason> {
        let kind = ServerMessage::decode(bytes).ok().and_then(|message| message.kind);
        let Some(server_message::Kind::Piece(Piece { data, more, draining })) = kind else {
            return Err(CloseReason::refused("this link takes only pieces"));
        };
        if self.partial.len() + data.len() > BACKLOG {
            return Err(CloseReason::refused("a dispatch is too long"));
        }
        (self.taken, self.draining) = (self.taken + data.len() as u64, draining);
        self.partial.extend_from_slice(&data);
        if more || data.is_empty() {
            return Ok(None);
        }
        let whole = Dispatch::decode(std::mem::take(&mut self.partial).freeze());
        Ok(Some(PeerEvent::Dispatch(whole.map_err(CloseReason::refused)?.into())))
    }

    fn answer(&self, holding: Holding) -> Option<CoordinatorOutput> {
        let holding = client_message::Kind::Holding(Holding { taken: self.taken, ..holding });
        Some(CoordinatorOutput::Net(NetAction::to_server(
            self.persistent_link.open_link()?,
            holding,
        )))
    }
}

impl ReplicationLink {
    fn piece(&self, data: Bytes, more: bool) -> CoordinatorOutput {
        let piece = Piece { data, more, draining: self.draining };
        CoordinatorOutput::Net(NetAction::to_client(self.link, server_message::Kind::Piece(piece)))
    }

    fn pump(&mut self, out: &mut VecDeque<CoordinatorOutput>) {
        while self.sent < self.taken.saturating_add(WINDOW)
            && let Some(rest) = self.queue.front_mut()
        {
            let data = rest.split_to(rest.len().min(PIECE_BYTES));
            let more = self.queue.pop_front_if(|rest| rest.is_empty()).is_none();
            (self.sent, self.queued) = (self.sent + data.len() as u64, self.queued - data.len());
            out.push_back(self.piece(data, more));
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

    /// Keeps links to these, and to no others than have dialled this host.
    pub fn know(&mut self, now: Moment, mut pods: BTreeMap<&str, &Pod>) {
        pods.remove(self.me.id.as_str());
        self.peers.retain(|id, peer| {
            let kept = pods.contains_key(id.as_str()) || peer.outlet.is_some();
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

    /// Whether nothing has come from a host for so long.
    pub fn is_silent(&self, now: Moment, id: &str, time: Duration) -> bool {
        self.peers.get(id).is_some_and(|peer| now >= peer.heard + time)
    }

    /// Whether a host answers what it is sent, or has only just become known.
    pub fn is_near(&self, now: Moment, id: &str) -> bool {
        self.peers.get(id).is_some_and(|peer| now < peer.answered + SILENCE)
    }

    /// The link over which a host is sent dispatches.
    pub fn outlet(&self, id: &str) -> Option<LinkId> {
        Some(self.peers.get(id)?.outlet.as_ref()?.link)
    }

    /// The link over which a host sends its own.
    pub fn inlet(&self, id: &str) -> Option<LinkId> {
        self.peers.get(id)?.persistent_link.open_link()
    }

    pub fn drain(&mut self) {
        self.draining = true;
        self.peers
            .values_mut()
            .flat_map(|peer| &mut peer.outlet)
            .for_each(|outlet| outlet.draining = true);
    }

    pub fn is_draining(&self, id: &str) -> bool {
        self.peers.get(id).is_some_and(|peer| peer.draining)
    }

    pub fn ids(&self) -> Vec<String> {
        self.peers.keys().cloned().collect()
    }

    pub fn send(&mut self, id: &str, dispatch: &Dispatch) {
        let Some(peer) = self.peers.get_mut(id) else { return };
        if let Some(outlet) = peer.outlet.take_if(|outlet| outlet.queued > BACKLOG) {
            self.out.push_back(close(outlet.link, CloseReason::refused("the standby is too slow")));
        } else if let Some(outlet) = &mut peer.outlet {
            let bytes = Bytes::from(dispatch.encode_to_vec());
            outlet.queued += bytes.len();
            outlet.queue.push_back(bytes);
            outlet.pump(&mut self.out);
        }
    }

    /// Answers a host's last dispatch.
    pub fn answer(&mut self, id: &str, holding: Holding) {
        self.out.extend(self.peers.get(id).and_then(|peer| peer.answer(holding)));
    }

    pub fn open(&mut self, now: Moment, link: LinkId, Standby { pod, host }: Standby) {
        let has_room =
            |pod: &Pod| self.peers.len() < limits::HOSTS || self.peers.contains_key(&pod.id);
        let Some(pod) = pod.filter(|pod| host == self.me.id && pod.id != host && has_room(pod))
        else {
            let close_reason = CloseReason::new(CloseCode::Stale, "this is another host");
            return self.out.push_back(close(link, close_reason));
        };
        let peer = self.peers.entry(pod.id.clone()).or_insert_with(|| Peer::new(now, pod));
        let outlet = ReplicationLink {
            link,
            queue: VecDeque::new(),
            queued: 0,
            sent: 0,
            taken: 0,
            draining: self.draining,
        };
        let stale = |old: ReplicationLink| {
            close(old.link, CloseReason::new(CloseCode::Stale, "there is a newer link"))
        };
        self.out.extend(peer.outlet.replace(outlet).map(stale));
        (peer.answered, peer.heard) = (now, now);
    }

    pub fn dialled(&mut self, now: Moment, link: LinkId) {
        let Some(peer) = self.peers.values_mut().find(|p| p.persistent_link.link == Some(link))
        else {
            return;
        };
        (peer.persistent_link.opened, peer.partial, peer.taken) = (Some(now), BytesMut::new(), 0);
        let offer = Standby { pod: Some(self.me.clone()), host: peer.pod.id.clone() };
        let hello = hello(link, self.game, &AreaId::default(), Purpose::Standby(offer));
        self.out.push_back(CoordinatorOutput::Net(hello));
    }

    /// Returns what was said, and by whom.
    pub fn receive(
        &mut self,
        now: Moment,
        link: LinkId,
        event: NetEvent,
    ) -> Option<(String, PeerEvent)> {
        let is_outlet =
            |peer: &Peer| peer.outlet.as_ref().is_some_and(|outlet| outlet.link == link);
        let peer = self
            .peers
            .values_mut()
            .find(|p| is_outlet(p) || p.persistent_link.link == Some(link))?;
        let word = match (event, peer.outlet.as_mut().filter(|outlet| outlet.link == link)) {
            (NetEvent::Backlogged(_), _) => None,
            (NetEvent::Closed(_), Some(_)) => peer.outlet.take().and(None),
            (NetEvent::Closed(close_reason), None) => {
                peer.persistent_link.lose(now, &close_reason);
                None
            }
            (NetEvent::Received(_, bytes), Some(outlet)) => {
                let kind = ClientMessage::decode(bytes).ok()?.kind?;
                let client_message::Kind::Holding(holding) = kind else { return None };
                (peer.answered, peer.heard, outlet.taken) = (now, now, holding.taken);
                outlet.pump(&mut self.out);
                Some(PeerEvent::Holding(holding))
            }
            (NetEvent::Received(_, bytes), None) => {
                (peer.heard, peer.persistent_link.heard) = (now, now);
                let word = peer.take_piece(bytes).unwrap_or_else(|close_reason| {
                    peer.persistent_link.lose(now, &close_reason);
                    self.out.push_back(close(link, close_reason));
                    None
                });
                // A whole dispatch is answered once it has been dealt with.
                self.out.extend(peer.answer(Holding::default()).filter(|_| word.is_none()));
                word
            }
        };
        Some((peer.pod.id.clone(), word?))
    }

    /// Dials, shows that links are alive, and gives up on silent ones.
    pub fn heartbeat(&mut self, now: Moment) {
        for peer in self.peers.values_mut() {
            let silent = peer.outlet.take_if(|_| now >= peer.answered + PATIENCE);
            self.out.extend(silent.map(|outlet| close(outlet.link, CloseReason::silent(PATIENCE))));
            let heartbeat = |outlet: &ReplicationLink| outlet.piece(Bytes::new(), false);
            self.out.extend(peer.outlet.as_ref().map(heartbeat));
            self.out.extend(peer.persistent_link.tend(now, &mut self.last_id).map(
                |tend| match tend {
                    LinkAction::Dial(link, _) => {
                        CoordinatorOutput::Dial(link, peer.pod.internal.clone())
                    }
                    LinkAction::Close(link, close_reason) => close(link, close_reason),
                },
            ));
        }
    }
}
