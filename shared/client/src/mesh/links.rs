//! A peer's transport part: one link to each neighbour, its beats, and the shared clock.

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

/// The time between two dials. Each also opens this side's NAT to the neighbour's dials.
const DIAL_INTERVAL: Duration = Duration::from_secs(1);
/// The same after [`EAGER_DIALS`], and while a link is relayed and only a direct one is sought.
const SLOW_INTERVAL: Duration = Duration::from_secs(10);
/// After so many in vain a neighbour has probably left. News of the lobby starts the count again.
const EAGER_DIALS: u32 = 30;
/// Links to one neighbour that are not picked yet: both sides' dials of one hello timeout.
const CANDIDATES: usize = 12;
/// Messages per second on one link, and in a burst. A peer sends at most 250 in a quiet second,
/// and more only after an outage.
const MESSAGE_RATE: (u32, u32) = (2000, 8000);

/// A link that is not picked.
struct Candidate {
    peer: ClientId,
    way: PathKind,
    expires: Moment,
    /// Whether the hello has been sent or checked.
    greeted: bool,
}

struct ActiveLink {
    id: LinkId,
    way: PathKind,
    heartbeat_state: HeartbeatState,
    /// Whether the neighbour has spoken on it.
    answered: bool,
    messages: TokenBucket,
}

#[derive(Default)]
struct Contact {
    line: Option<ActiveLink>,
    /// Whether the other parts count on it. This outlasts a change of link.
    up: bool,
    dial_at: Moment,
    dials: u32,
    claims: Claims,
}

impl Contact {
    fn be_eager(&mut self, now: Moment) {
        (self.dials, self.dial_at) = (0, self.dial_at.min(now + DIAL_INTERVAL));
    }
}

/// Keeps up a link to each neighbour that is wanted.
pub struct Links<G: Game> {
    me: ClientId,
    mesh: u64,
    area: AreaId,
    timeout: Duration,
    clock: Option<SharedClock>,
    contacts: BTreeMap<ClientId, Contact>,
    lines: BTreeMap<LinkId, ClientId>,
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
            contacts: BTreeMap::new(),
            lines: BTreeMap::new(),
            candidates: BTreeMap::new(),
            last_id: FIRST_DIAL,
            due: None,
            out: VecDeque::new(),
        }
    }

    /// The neighbours that answer now, each with its link and its way.
    pub fn neighbours(&self) -> impl Iterator<Item = (ClientId, LinkId, PathKind)> {
        let up = self.contacts.iter().filter(|(_, contact)| contact.up);
        up.filter_map(|(&peer, contact)| {
            contact.line.as_ref().map(|line| (peer, line.id, line.way))
        })
    }

    fn want(&mut self, now: Moment, peers: BTreeSet<ClientId>) {
        let unwanted: Vec<_> =
            self.contacts.keys().filter(|p| !peers.contains(p)).copied().collect();
        for peer in unwanted {
            let close_reason =
                CloseReason::new(CloseCode::Done, "the peer is no longer a neighbour");
            self.drop_candidates(peer);
            self.close(peer, close_reason);
            self.contacts.remove(&peer);
        }
        for peer in peers.into_iter().filter(|&peer| peer != self.me).take(limits::NEIGHBOURS) {
            self.contacts.entry(peer).or_default().be_eager(now);
        }
    }

    fn accept(&mut self, now: Moment, id: LinkId, peer: ClientId, way: PathKind) {
        let rivals = self.candidates.values().filter(|candidate| candidate.peer == peer).count();
        if self.contacts.contains_key(&peer) && rivals < CANDIDATES {
            let candidate = Candidate { peer, way, expires: now + HELLO_TIMEOUT, greeted: false };
            self.candidates.insert(id, candidate);
        } else {
            self.hang_up(id, CloseReason::refused("this peer is not expected"));
        }
    }

    fn hang_up(&mut self, id: LinkId, close_reason: CloseReason) {
        self.candidates.remove(&id);
        self.out.push_back(MeshOutput::Net(NetAction::Close(id, close_reason)));
    }

    fn drop_candidates(&mut self, peer: ClientId) {
        let spare = self.candidates.extract_if(.., |_, candidate| candidate.peer == peer);
        self.out.extend(spare.map(|(id, _)| MeshOutput::Net(NetAction::Close(id, superseded()))));
    }

    fn check_hello(&self, peer: ClientId, message: Bytes) -> Result<(), CloseReason> {
        let visit = admit(message, peer, false)?;
        visit.check_game(G::ID)?;
        let same = matches!(visit.purpose, LinkPurpose::Mesh(id) if id == self.mesh);
        same.then_some(()).ok_or_else(|| CloseReason::refused("this peer is in another game"))
    }

    /// The lower id takes the first link that is ready, unless its present one is alive and as good.
    fn offer(&mut self, now: Moment, id: LinkId) {
        let Some(candidate) = self.candidates.get_mut(&id) else { return };
        candidate.greeted = true;
        let Candidate { peer, way, .. } = *candidate;
        if self.me < peer {
            match &self.contacts[&peer].line {
                Some(line) if now < line.heartbeat_state.overdue_at() && line.way <= way => {
                    self.hang_up(id, superseded())
                }
                _ => self.pick(now, id, peer),
            }
        }
    }

    fn pick(&mut self, now: Moment, id: LinkId, peer: ClientId) {
        let way = self.candidates.remove(&id).map_or(PathKind::Direct, |candidate| candidate.way);
        self.drop_candidates(peer);
        let messages = TokenBucket::new(MESSAGE_RATE.0, MESSAGE_RATE.1);
        let line = ActiveLink {
            id,
            way,
            heartbeat_state: HeartbeatState::new(now, self.timeout),
            answered: false,
            messages,
        };
        let contact = self.contacts.get_mut(&peer).expect("a candidate has its contact");
        if let Some(old) = contact.line.replace(line) {
            self.lines.remove(&old.id);
            self.hang_up(old.id, superseded());
        }
        self.lines.insert(id, peer);
        self.due = Some(now);
    }

    fn receive(&mut self, now: Moment, id: LinkId, channel: Channel, bytes: Bytes) {
        match self.candidates.get(&id) {
            Some(&Candidate { peer, greeted: true, .. }) => self.pick(now, id, peer),
            Some(&Candidate { peer, .. }) if channel == Channel::Stream => {
                return match self.check_hello(peer, bytes) {
                    Ok(()) => self.offer(now, id),
                    Err(close_reason) => self.hang_up(id, close_reason),
                };
            }
            _ => {}
        }
        if let Some(&peer) = self.lines.get(&id)
            && let Err(close_reason) = self.read(now, peer, channel, bytes)
        {
            self.close(peer, close_reason);
        }
    }

    fn read(
        &mut self,
        now: Moment,
        peer: ClientId,
        on: Channel,
        bytes: Bytes,
    ) -> Result<(), CloseReason> {
        let contact = self.contacts.get_mut(&peer).expect("a line has its contact");
        let line = contact.line.as_mut().expect("it was found by its line");
        line.heartbeat_state.heard = now;
        if !line.messages.take(now) {
            return Err(CloseReason::refused("too many messages"));
        }
        if !std::mem::replace(&mut line.answered, true) {
            contact.up = true;
            self.out.push_back(MeshOutput::Exchange(DeltaSyncInput::Up(peer, line.id)));
            self.out.push_back(MeshOutput::Repair(RepairInput::Up(peer, line.id)));
        }
        if on == Channel::Bulk {
            self.out.push_back(MeshOutput::Repair(RepairInput::Transfer(peer, bytes)));
            return Ok(());
        }
        match PeerMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(Kind::Heartbeat(heartbeat)) => self.hear(now, peer, heartbeat),
            Some(Kind::Delta(delta)) => {
                self.out.push_back(MeshOutput::Exchange(DeltaSyncInput::Delta(peer, delta)));
            }
            Some(Kind::LinkState(link_state)) => {
                self.out
                    .push_back(MeshOutput::Exchange(DeltaSyncInput::LinkState(peer, link_state)));
            }
            None => return Err(CloseReason::refused("a message cannot be read")),
        }
        Ok(())
    }

    fn hear(&mut self, now: Moment, peer: ClientId, heartbeat: Heartbeat) {
        let Some(line) = self.contacts.get_mut(&peer).and_then(|c| c.line.as_mut()) else { return };
        if !line.heartbeat_state.hear(now, &heartbeat) {
            return;
        }
        if let Some((way, fresh)) =
            heartbeat.echo.map(|echo| line.heartbeat_state.measure(now, echo))
        {
            self.out.push_back(MeshOutput::Exchange(DeltaSyncInput::Gauged(
                peer,
                line.heartbeat_state.gauge,
            )));
            if let Some(theirs) = heartbeat.clock {
                let first =
                    || SharedClock::reading(theirs.saturating_add(way.as_micros() as i64), now);
                let clock = self.clock.get_or_insert_with(first);
                clock.hear(now, (theirs, way, fresh), self.lines.len());
                self.out.push_back(MeshOutput::Session(SessionInput::Clock(*clock)));
            }
        }
        self.due = earliest([self.due, Some(line.heartbeat_state.due())]);
        self.out.push_back(MeshOutput::Repair(RepairInput::Claims(
            peer,
            heartbeat.claims.unwrap_or_default(),
        )));
    }

    fn close(&mut self, peer: ClientId, close_reason: CloseReason) {
        let Some(contact) = self.contacts.get_mut(&peer) else { return };
        let Some(line) = contact.line.take() else { return };
        contact.claims = Claims::default();
        if line.answered {
            contact.be_eager(Moment::ZERO);
        }
        if std::mem::take(&mut contact.up) {
            self.out.push_back(MeshOutput::Exchange(DeltaSyncInput::Down(peer)));
            self.out.push_back(MeshOutput::Repair(RepairInput::Down(peer)));
            if close_reason.code != CloseCode::Done {
                self.out.push_back(MeshOutput::Session(SessionInput::Lost(printable(
                    &close_reason.reason,
                ))));
            }
        }
        self.due = Some(Moment::ZERO);
        self.lines.remove(&line.id);
        self.hang_up(line.id, close_reason);
    }

    fn tend(&mut self, now: Moment) {
        let expired = self.candidates.extract_if(.., |_, candidate| candidate.expires <= now);
        let silent =
            |(id, _)| MeshOutput::Net(NetAction::Close(id, CloseReason::silent(HELLO_TIMEOUT)));
        self.out.extend(expired.map(silent));
        let is_silent = |line: &ActiveLink| line.heartbeat_state.heard + self.timeout <= now;
        let silent = self.contacts.iter().filter(|(_, c)| c.line.as_ref().is_some_and(is_silent));
        for peer in silent.map(|(&peer, _)| peer).collect::<Vec<_>>() {
            self.close(peer, CloseReason::silent(self.timeout));
        }
        for (&peer, contact) in &mut self.contacts {
            if let Some(line) =
                contact.line.as_mut().filter(|line| line.heartbeat_state.due() <= now)
            {
                let clock = self.clock.map(|clock| clock.read(now));
                let heartbeat = Heartbeat {
                    clock,
                    claims: Some(contact.claims.clone()),
                    ..line.heartbeat_state.heartbeat(now)
                };
                self.out.push_back(MeshOutput::send(line.id, Kind::Heartbeat(heartbeat)));
            }
            let (way, interval) = match contact.line.as_ref().map(|line| line.way) {
                None if contact.dials < EAGER_DIALS => (PathKind::Relayed, DIAL_INTERVAL),
                None => (PathKind::Relayed, SLOW_INTERVAL),
                Some(PathKind::Relayed) => (PathKind::Direct, SLOW_INTERVAL),
                Some(PathKind::Direct) => continue,
            };
            if contact.dial_at <= now {
                contact.dials = contact.dials.saturating_add(1);
                (self.last_id, contact.dial_at) = (self.last_id + 1, now + interval);
                let candidate =
                    Candidate { peer, way, expires: now + HELLO_TIMEOUT, greeted: false };
                self.candidates.insert(LinkId(self.last_id), candidate);
                self.out.push_back(MeshOutput::Dial(LinkId(self.last_id), peer, way));
            }
        }
        let of_line = |line: &ActiveLink| {
            line.heartbeat_state.due().min(line.heartbeat_state.heard + self.timeout)
        };
        let contacts = self.contacts.values().map(|c| c.line.as_ref().map_or(c.dial_at, of_line));
        self.due = contacts.chain(self.candidates.values().map(|c| c.expires)).min();
    }
}

fn superseded() -> CloseReason {
    CloseReason::new(CloseCode::Stale, "the peers have another link")
}

impl<G: Game> StateMachine for Links<G> {
    type In = LinksInput;
    type Out = MeshOutput<G>;

    fn handle(&mut self, now: Moment, mail: LinksInput) {
        // After a freeze, what has waited in the socket must not revive a link.
        self.handle_timeout(now);
        match mail {
            LinksInput::Want(peers) => {
                self.want(now, peers);
                self.due = Some(now);
            }
            LinksInput::Opened(id, way) => {
                self.candidates.entry(id).and_modify(|candidate| candidate.way = way);
                let purpose = hello::Purpose::Mesh(proto::Mesh { id: self.mesh });
                self.out.push_back(MeshOutput::Net(admission::hello(
                    id,
                    G::ID,
                    &self.area,
                    purpose,
                )));
                self.offer(now, id);
            }
            LinksInput::Accepted(id, peer, way) => self.accept(now, id, peer, way),
            LinksInput::Net(id, NetEvent::Received(on, bytes)) => self.receive(now, id, on, bytes),
            LinksInput::Net(id, NetEvent::Closed(close_reason)) => {
                self.candidates.remove(&id);
                self.lines
                    .get(&id)
                    .copied()
                    .into_iter()
                    .for_each(|p| self.close(p, close_reason.clone()));
            }
            // The stream carries only charts, and the transport caps what it holds.
            LinksInput::Net(_, NetEvent::Backlogged(_)) => {}
            LinksInput::Close(peer, close_reason) => self.close(peer, close_reason),
            LinksInput::Claims(peer, claims, haste) => {
                if let Some(Contact { line: Some(line), claims: told, .. }) =
                    self.contacts.get_mut(&peer)
                {
                    *told = claims;
                    line.heartbeat_state.hurry(haste);
                    self.due = earliest([self.due, Some(line.heartbeat_state.due())]);
                }
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        if self.due.is_some_and(|due| due <= now) {
            self.tend(now);
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.due
    }

    fn poll_output(&mut self) -> Option<MeshOutput<G>> {
        self.out.pop_front()
    }
}
