//! A mesh peer's link management. It keeps one link to each neighbour, exchanges heartbeats, and
//! maintains the shared clock.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{
    AreaId, Channel, ClientId, CloseReason, HELLO_TIMEOUT, LinkId, Moment, NetAction, NetEvent,
    StateMachine, TokenBucket, earliest, limits, printable,
};
use hushnet_proto::{
    self as proto, Claims, CloseCode, Heartbeat, PeerMessage, hello, peer_message::Kind,
};
use hushnet_protocol::{
    admission::{self, LinkPurpose, admit},
    redial::FIRST_DIAL,
};
use hushnet_sim::Game;
use prost::Message;

use super::{
    DeltaSyncInput, PeerSettings, RepairInput, SessionInput,
    clock::SharedClock,
    heartbeat::HeartbeatState,
    messages::{LinksInput, MeshOutput, PathKind},
};

/// The time between two dials of a neighbour. Each dial also opens this side's NAT to the
/// neighbour's dials.
const DIAL_INTERVAL: Duration = Duration::from_secs(1);
/// The time between two dials after [`FAST_DIALS`] have failed, and while a relayed link is waiting
/// to be upgraded to a direct one.
const SLOW_INTERVAL: Duration = Duration::from_secs(10);
/// After this many failed dials, a neighbour has probably left. Any update of the lobby resets the
/// count.
const FAST_DIALS: u32 = 30;
/// The most candidate links to one neighbour. This allows for both sides' dials during one hello
/// timeout.
const MAX_CANDIDATES: usize = 12;
/// How many messages a link may deliver: per second, and in a burst. A peer normally sends at most
/// 250 a second, and more only after an outage.
const MESSAGE_RATE: (u32, u32) = (2000, 8000);

/// A link or a dial that has not been selected as the active link to its peer. Both peers dial, so
/// there can be several.
struct Candidate {
    peer: ClientId,
    path: PathKind,
    expires: Moment,
    /// Whether the hello has been sent or checked.
    hello_done: bool,
}

/// The link that carries the traffic to a neighbour.
struct ActiveLink {
    id: LinkId,
    path: PathKind,
    heartbeats: HeartbeatState,
    /// Whether the neighbour has sent anything on this link.
    answered: bool,
    messages: TokenBucket,
}

/// A peer that this one should have a link to.
#[derive(Default)]
struct Neighbour {
    link: Option<ActiveLink>,
    /// Whether the other machines consider the neighbour connected. This stays true while one link
    /// replaces another.
    up: bool,
    dial_at: Moment,
    /// The number of dials since the last reset.
    dials: u32,
    /// The claims that heartbeats to this neighbour carry.
    claims: Claims,
}

impl Neighbour {
    /// Goes back to dialling at the fast rate.
    fn reset_dials(&mut self, now: Moment) {
        self.dials = 0;
        self.dial_at = self.dial_at.min(now + DIAL_INTERVAL);
    }
}

/// Keeps a link open to each wanted neighbour.
pub struct Links<G: Game> {
    me: ClientId,
    mesh: u64,
    area: AreaId,
    timeout: Duration,
    clock: Option<SharedClock>,
    neighbours: BTreeMap<ClientId, Neighbour>,
    /// The neighbour at the other end of each active link.
    peers_by_link: BTreeMap<LinkId, ClientId>,
    candidates: BTreeMap<LinkId, Candidate>,
    last_id: u64,
    /// Nothing is due before this.
    due: Option<Moment>,
    out: VecDeque<MeshOutput<G>>,
}

impl<G: Game> Links<G> {
    pub(super) fn new(settings: &PeerSettings, clock: Option<SharedClock>) -> Self {
        Self {
            me: settings.peer.client,
            mesh: settings.mesh_rules.id,
            area: settings.peer.area.clone(),
            timeout: settings.mesh_rules.rules.link_timeout,
            clock,
            neighbours: BTreeMap::new(),
            peers_by_link: BTreeMap::new(),
            candidates: BTreeMap::new(),
            last_id: FIRST_DIAL,
            due: None,
            out: VecDeque::new(),
        }
    }

    /// The connected neighbours, each with its link and the kind of path.
    pub fn neighbours(&self) -> impl Iterator<Item = (ClientId, LinkId, PathKind)> {
        let up = self.neighbours.iter().filter(|(_, neighbour)| neighbour.up);
        up.filter_map(|(&peer, neighbour)| {
            neighbour.link.as_ref().map(|link| (peer, link.id, link.path))
        })
    }

    fn set_neighbours(&mut self, now: Moment, peers: BTreeSet<ClientId>) {
        let unwanted: Vec<_> =
            self.neighbours.keys().filter(|p| !peers.contains(p)).copied().collect();
        for peer in unwanted {
            let close_reason =
                CloseReason::new(CloseCode::Done, "the peer is no longer a neighbour");
            self.drop_candidates(peer);
            self.close(peer, close_reason);
            self.neighbours.remove(&peer);
        }
        for peer in peers.into_iter().filter(|&peer| peer != self.me).take(limits::NEIGHBOURS) {
            self.neighbours.entry(peer).or_default().reset_dials(now);
        }
    }

    fn accept(&mut self, now: Moment, id: LinkId, peer: ClientId, path: PathKind) {
        let existing = self.candidates.values().filter(|candidate| candidate.peer == peer).count();
        if self.neighbours.contains_key(&peer) && existing < MAX_CANDIDATES {
            let candidate =
                Candidate { peer, path, expires: now + HELLO_TIMEOUT, hello_done: false };
            self.candidates.insert(id, candidate);
        } else {
            self.close_link(id, CloseReason::refused("this peer is not expected"));
        }
    }

    fn close_link(&mut self, id: LinkId, close_reason: CloseReason) {
        self.candidates.remove(&id);
        self.out.push_back(MeshOutput::Net(NetAction::Close(id, close_reason)));
    }

    fn drop_candidates(&mut self, peer: ClientId) {
        let spare = self.candidates.extract_if(.., |_, candidate| candidate.peer == peer);
        self.out.extend(spare.map(|(id, _)| MeshOutput::Net(NetAction::Close(id, superseded()))));
    }

    fn check_hello(&self, peer: ClientId, message: Bytes) -> Result<(), CloseReason> {
        let admitted = admit(message, peer, false)?;
        admitted.check_game(G::ID)?;
        let same = matches!(admitted.purpose, LinkPurpose::Mesh(id) if id == self.mesh);
        same.then_some(()).ok_or_else(|| CloseReason::refused("this peer is in another game"))
    }

    /// Marks a candidate as ready. The peer with the lower id selects the link: it takes the first
    /// that is ready, unless its active link is alive and has at least as good a path.
    fn mark_ready(&mut self, now: Moment, id: LinkId) {
        let Some(candidate) = self.candidates.get_mut(&id) else { return };
        candidate.hello_done = true;
        let Candidate { peer, path, .. } = *candidate;
        if self.me < peer {
            match &self.neighbours[&peer].link {
                Some(link) if now < link.heartbeats.overdue_at() && link.path <= path => {
                    self.close_link(id, superseded())
                }
                _ => self.select(now, id, peer),
            }
        }
    }

    /// Makes a candidate the active link, and closes all other links to the peer.
    fn select(&mut self, now: Moment, id: LinkId, peer: ClientId) {
        let path = self.candidates.remove(&id).map_or(PathKind::Direct, |candidate| candidate.path);
        self.drop_candidates(peer);
        let messages = TokenBucket::new(MESSAGE_RATE.0, MESSAGE_RATE.1);
        let link = ActiveLink {
            id,
            path,
            heartbeats: HeartbeatState::new(now, self.timeout),
            answered: false,
            messages,
        };
        let neighbour =
            self.neighbours.get_mut(&peer).expect("a candidate link belongs to a known neighbour");
        if let Some(old) = neighbour.link.replace(link) {
            self.peers_by_link.remove(&old.id);
            self.close_link(old.id, superseded());
        }
        self.peers_by_link.insert(id, peer);
        self.due = Some(now);
    }

    fn receive(&mut self, now: Moment, id: LinkId, channel: Channel, bytes: Bytes) {
        // The first message on an incoming link is its hello. Any message after the hello means
        // that the other peer has selected the link.
        match self.candidates.get(&id) {
            Some(&Candidate { peer, hello_done: true, .. }) => self.select(now, id, peer),
            Some(&Candidate { peer, .. }) if channel == Channel::Stream => {
                return match self.check_hello(peer, bytes) {
                    Ok(()) => self.mark_ready(now, id),
                    Err(close_reason) => self.close_link(id, close_reason),
                };
            }
            _ => {}
        }
        if let Some(&peer) = self.peers_by_link.get(&id)
            && let Err(close_reason) = self.handle_message(now, peer, channel, bytes)
        {
            self.close(peer, close_reason);
        }
    }

    /// Handles a message on a neighbour's active link. An error closes the link.
    fn handle_message(
        &mut self,
        now: Moment,
        peer: ClientId,
        channel: Channel,
        bytes: Bytes,
    ) -> Result<(), CloseReason> {
        let neighbour =
            self.neighbours.get_mut(&peer).expect("every link belongs to a known neighbour");
        let link = neighbour.link.as_mut().expect("the neighbour was found by its link");
        link.heartbeats.last_heard = now;
        if !link.messages.take(now) {
            return Err(CloseReason::refused("too many messages"));
        }
        if !std::mem::replace(&mut link.answered, true) {
            neighbour.up = true;
            self.out.push_back(MeshOutput::DeltaSync(DeltaSyncInput::Up(peer, link.id)));
            self.out.push_back(MeshOutput::Repair(RepairInput::Up(peer, link.id)));
        }
        if channel == Channel::Bulk {
            self.out.push_back(MeshOutput::Repair(RepairInput::Transfer(peer, bytes)));
            return Ok(());
        }
        match PeerMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(Kind::Heartbeat(heartbeat)) => self.handle_heartbeat(now, peer, heartbeat),
            Some(Kind::Delta(delta)) => {
                self.out.push_back(MeshOutput::DeltaSync(DeltaSyncInput::Delta(peer, delta)));
            }
            Some(Kind::LinkState(link_state)) => {
                self.out
                    .push_back(MeshOutput::DeltaSync(DeltaSyncInput::LinkState(peer, link_state)));
            }
            None => return Err(CloseReason::refused("a message cannot be read")),
        }
        Ok(())
    }

    fn handle_heartbeat(&mut self, now: Moment, peer: ClientId, heartbeat: Heartbeat) {
        let Some(link) = self.neighbours.get_mut(&peer).and_then(|c| c.link.as_mut()) else {
            return;
        };
        if !link.heartbeats.receive(now, &heartbeat) {
            return;
        }
        if let Some(delay) = heartbeat.echo.map(|echo| link.heartbeats.measure(now, echo)) {
            self.out.push_back(MeshOutput::DeltaSync(DeltaSyncInput::Measured(
                peer,
                link.heartbeats.quality,
            )));
            if let Some(theirs) = heartbeat.clock {
                let first =
                    || SharedClock::new(theirs.saturating_add(delay.time.as_micros() as i64), now);
                let clock = self.clock.get_or_insert_with(first);
                clock.add_sample(now, theirs, delay, self.peers_by_link.len());
                self.out.push_back(MeshOutput::Session(SessionInput::Clock(*clock)));
            }
        }
        self.due = earliest([self.due, Some(link.heartbeats.due())]);
        self.out.push_back(MeshOutput::Repair(RepairInput::Claims(
            peer,
            heartbeat.claims.unwrap_or_default(),
        )));
    }

    /// Closes a neighbour's active link, and tells the other machines.
    fn close(&mut self, peer: ClientId, close_reason: CloseReason) {
        let Some(neighbour) = self.neighbours.get_mut(&peer) else { return };
        let Some(link) = neighbour.link.take() else { return };
        neighbour.claims = Claims::default();
        if link.answered {
            neighbour.reset_dials(Moment::ZERO);
        }
        if std::mem::take(&mut neighbour.up) {
            self.out.push_back(MeshOutput::DeltaSync(DeltaSyncInput::Down(peer)));
            self.out.push_back(MeshOutput::Repair(RepairInput::Down(peer)));
            if close_reason.code != CloseCode::Done {
                self.out.push_back(MeshOutput::Session(SessionInput::LinkFailed(printable(
                    &close_reason.reason,
                ))));
            }
        }
        self.due = Some(Moment::ZERO);
        self.peers_by_link.remove(&link.id);
        self.close_link(link.id, close_reason);
    }

    /// Closes the links that have timed out, sends the heartbeats and dials that are due, and
    /// computes the next deadline.
    fn maintain(&mut self, now: Moment) {
        let expired = self.candidates.extract_if(.., |_, candidate| candidate.expires <= now);
        let silent =
            |(id, _)| MeshOutput::Net(NetAction::Close(id, CloseReason::silent(HELLO_TIMEOUT)));
        self.out.extend(expired.map(silent));
        let is_silent = |link: &ActiveLink| link.heartbeats.last_heard + self.timeout <= now;
        let silent = self.neighbours.iter().filter(|(_, c)| c.link.as_ref().is_some_and(is_silent));
        for peer in silent.map(|(&peer, _)| peer).collect::<Vec<_>>() {
            self.close(peer, CloseReason::silent(self.timeout));
        }
        for (&peer, neighbour) in &mut self.neighbours {
            if let Some(link) = neighbour.link.as_mut().filter(|link| link.heartbeats.due() <= now)
            {
                let clock = self.clock.map(|clock| clock.read(now));
                let heartbeat = Heartbeat {
                    clock,
                    claims: Some(neighbour.claims.clone()),
                    ..link.heartbeats.heartbeat(now)
                };
                self.out.push_back(MeshOutput::send(link.id, Kind::Heartbeat(heartbeat)));
            }
            let (path, interval) = match neighbour.link.as_ref().map(|link| link.path) {
                None if neighbour.dials < FAST_DIALS => (PathKind::Relayed, DIAL_INTERVAL),
                None => (PathKind::Relayed, SLOW_INTERVAL),
                Some(PathKind::Relayed) => (PathKind::Direct, SLOW_INTERVAL),
                Some(PathKind::Direct) => continue,
            };
            if neighbour.dial_at <= now {
                neighbour.dials = neighbour.dials.saturating_add(1);
                self.last_id += 1;
                neighbour.dial_at = now + interval;
                let candidate =
                    Candidate { peer, path, expires: now + HELLO_TIMEOUT, hello_done: false };
                self.candidates.insert(LinkId(self.last_id), candidate);
                self.out.push_back(MeshOutput::Dial(LinkId(self.last_id), peer, path));
            }
        }
        let deadline_of = |link: &ActiveLink| {
            link.heartbeats.due().min(link.heartbeats.last_heard + self.timeout)
        };
        let neighbours =
            self.neighbours.values().map(|c| c.link.as_ref().map_or(c.dial_at, deadline_of));
        self.due = neighbours.chain(self.candidates.values().map(|c| c.expires)).min();
    }
}

fn superseded() -> CloseReason {
    CloseReason::new(CloseCode::Stale, "another link already connects these peers")
}

impl<G: Game> StateMachine for Links<G> {
    type In = LinksInput;
    type Out = MeshOutput<G>;

    fn handle(&mut self, now: Moment, input: LinksInput) {
        // Handle timeouts first. After a freeze, messages that have waited in the socket must not
        // revive a link that has timed out.
        self.handle_timeout(now);
        match input {
            LinksInput::Want(peers) => {
                self.set_neighbours(now, peers);
                self.due = Some(now);
            }
            LinksInput::Opened(id, path) => {
                self.candidates.entry(id).and_modify(|candidate| candidate.path = path);
                let purpose = hello::Purpose::Mesh(proto::Mesh { id: self.mesh });
                self.out.push_back(MeshOutput::Net(admission::hello(
                    id,
                    G::ID,
                    &self.area,
                    purpose,
                )));
                self.mark_ready(now, id);
            }
            LinksInput::Accepted(id, peer, path) => self.accept(now, id, peer, path),
            LinksInput::Net(id, NetEvent::Received(channel, bytes)) => {
                self.receive(now, id, channel, bytes)
            }
            LinksInput::Net(id, NetEvent::Closed(close_reason)) => {
                self.candidates.remove(&id);
                if let Some(&peer) = self.peers_by_link.get(&id) {
                    self.close(peer, close_reason);
                }
            }
            // The stream carries only link-state updates, and the transport limits its backlog.
            LinksInput::Net(_, NetEvent::Backlogged(_)) => {}
            LinksInput::Close(peer, close_reason) => self.close(peer, close_reason),
            LinksInput::Claims(peer, claims, urgency) => {
                if let Some(Neighbour { link: Some(link), claims: current, .. }) =
                    self.neighbours.get_mut(&peer)
                {
                    *current = claims;
                    link.heartbeats.expedite(urgency);
                    self.due = earliest([self.due, Some(link.heartbeats.due())]);
                }
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        if self.due.is_some_and(|due| due <= now) {
            self.maintain(now);
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.due
    }

    fn poll_output(&mut self) -> Option<MeshOutput<G>> {
        self.out.pop_front()
    }
}
