//! A peer's transport part: one link to each neighbour, its beats, and the shared clock.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_proto::{
    self as proto, Beat, Claims, CloseCode, PeerMessage, hello, peer_message::Kind,
};
use hushnet_sim::{AreaId, Game};
use prost::Message;

use super::{
    ExchangeMail, Mail, RepairMail, SessionMail, Settings,
    clock::SharedClock,
    pulse::{Haste, Pulse},
};
use crate::{
    Bucket, Channel, Closure, LinkId, Moment, NetAction, NetEvent, Part,
    admission::{self, Admitted, ClientId, HELLO_TIMEOUT, admit},
    codec::printable,
    dial::FIRST_DIAL,
    earliest, limits,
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

/// How a link gets to its peer. The better way comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    /// From socket to socket.
    Direct,
    /// Through a directory.
    Relayed,
}

/// Mail for [`Links`].
#[derive(Debug)]
pub enum LinksMail {
    /// The neighbours that there should be. No other peer is let in.
    Want(BTreeSet<ClientId>),
    /// A dial has succeeded.
    Opened(LinkId, Way),
    /// A link has come in from the holder of this key. Its hello follows.
    Accepted(LinkId, ClientId, Way),
    /// Something happened on a link, or a dial failed.
    Net(LinkId, NetEvent),
    /// Another part wants a neighbour's link closed. It is dialled again.
    Close(ClientId, Closure),
    /// What a neighbour is told from now on.
    Claims(ClientId, Claims, Haste),
}

/// A link that is not picked.
struct Candidate {
    peer: ClientId,
    way: Way,
    expires: Moment,
    /// Whether the hello has been sent or checked.
    greeted: bool,
}

struct Line {
    id: LinkId,
    way: Way,
    pulse: Pulse,
    /// Whether the neighbour has spoken on it.
    answered: bool,
    messages: Bucket,
}

#[derive(Default)]
struct Contact {
    line: Option<Line>,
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
    out: VecDeque<Mail<G>>,
}

impl<G: Game> Links<G> {
    pub(super) fn new(settings: &Settings, clock: Option<SharedClock>) -> Self {
        Self {
            me: settings.peer.client,
            mesh: settings.charter.id,
            area: settings.peer.area.clone(),
            timeout: settings.charter.rules.link_timeout,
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
    pub fn neighbours(&self) -> impl Iterator<Item = (ClientId, LinkId, Way)> {
        let up = self.contacts.iter().filter(|(_, contact)| contact.up);
        up.filter_map(|(&peer, contact)| {
            contact.line.as_ref().map(|line| (peer, line.id, line.way))
        })
    }

    fn want(&mut self, now: Moment, peers: BTreeSet<ClientId>) {
        let unwanted: Vec<_> =
            self.contacts.keys().filter(|p| !peers.contains(p)).copied().collect();
        for peer in unwanted {
            let closure = Closure::new(CloseCode::Done, "the peer is no longer a neighbour");
            self.drop_candidates(peer);
            self.close(peer, closure);
            self.contacts.remove(&peer);
        }
        for peer in peers.into_iter().filter(|&peer| peer != self.me).take(limits::NEIGHBOURS) {
            self.contacts.entry(peer).or_default().be_eager(now);
        }
    }

    fn accept(&mut self, now: Moment, id: LinkId, peer: ClientId, way: Way) {
        let rivals = self.candidates.values().filter(|candidate| candidate.peer == peer).count();
        if self.contacts.contains_key(&peer) && rivals < CANDIDATES {
            let candidate = Candidate { peer, way, expires: now + HELLO_TIMEOUT, greeted: false };
            self.candidates.insert(id, candidate);
        } else {
            self.hang_up(id, Closure::refused("this peer is not expected"));
        }
    }

    fn hang_up(&mut self, id: LinkId, closure: Closure) {
        self.candidates.remove(&id);
        self.out.push_back(Mail::Net(NetAction::Close(id, closure)));
    }

    fn drop_candidates(&mut self, peer: ClientId) {
        let spare = self.candidates.extract_if(.., |_, candidate| candidate.peer == peer);
        self.out.extend(spare.map(|(id, _)| Mail::Net(NetAction::Close(id, superseded()))));
    }

    fn check_hello(&self, peer: ClientId, message: Bytes) -> Result<(), Closure> {
        let visit = admit(message, peer, false)?;
        visit.check_game(G::ID)?;
        let same = matches!(visit.purpose, Admitted::Mesh(id) if id == self.mesh);
        same.then_some(()).ok_or_else(|| Closure::refused("this peer is in another game"))
    }

    /// The lower id takes the first link that is ready, unless its present one is alive and as good.
    fn offer(&mut self, now: Moment, id: LinkId) {
        let Some(candidate) = self.candidates.get_mut(&id) else { return };
        candidate.greeted = true;
        let Candidate { peer, way, .. } = *candidate;
        if self.me < peer {
            match &self.contacts[&peer].line {
                Some(line) if now < line.pulse.overdue_at() && line.way <= way => {
                    self.hang_up(id, superseded())
                }
                _ => self.pick(now, id, peer),
            }
        }
    }

    fn pick(&mut self, now: Moment, id: LinkId, peer: ClientId) {
        let way = self.candidates.remove(&id).map_or(Way::Direct, |candidate| candidate.way);
        self.drop_candidates(peer);
        let messages = Bucket::new(MESSAGE_RATE.0, MESSAGE_RATE.1);
        let line =
            Line { id, way, pulse: Pulse::new(now, self.timeout), answered: false, messages };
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
                    Err(closure) => self.hang_up(id, closure),
                };
            }
            _ => {}
        }
        if let Some(&peer) = self.lines.get(&id)
            && let Err(closure) = self.read(now, peer, channel, bytes)
        {
            self.close(peer, closure);
        }
    }

    fn read(
        &mut self,
        now: Moment,
        peer: ClientId,
        on: Channel,
        bytes: Bytes,
    ) -> Result<(), Closure> {
        let contact = self.contacts.get_mut(&peer).expect("a line has its contact");
        let line = contact.line.as_mut().expect("it was found by its line");
        line.pulse.heard = now;
        if !line.messages.take(now) {
            return Err(Closure::refused("too many messages"));
        }
        if !std::mem::replace(&mut line.answered, true) {
            contact.up = true;
            self.out.push_back(Mail::Exchange(ExchangeMail::Up(peer, line.id)));
            self.out.push_back(Mail::Repair(RepairMail::Up(peer, line.id)));
        }
        if on == Channel::Bulk {
            self.out.push_back(Mail::Repair(RepairMail::Transfer(peer, bytes)));
            return Ok(());
        }
        match PeerMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(Kind::Beat(beat)) => self.hear(now, peer, beat),
            Some(Kind::Delta(delta)) => {
                self.out.push_back(Mail::Exchange(ExchangeMail::Delta(peer, delta)));
            }
            Some(Kind::Chart(chart)) => {
                self.out.push_back(Mail::Exchange(ExchangeMail::Chart(peer, chart)));
            }
            None => return Err(Closure::refused("a message cannot be read")),
        }
        Ok(())
    }

    fn hear(&mut self, now: Moment, peer: ClientId, beat: Beat) {
        let Some(line) = self.contacts.get_mut(&peer).and_then(|c| c.line.as_mut()) else { return };
        if !line.pulse.hear(now, &beat) {
            return;
        }
        if let Some((way, fresh)) = beat.echo.map(|echo| line.pulse.measure(now, echo)) {
            self.out.push_back(Mail::Exchange(ExchangeMail::Gauged(peer, line.pulse.gauge)));
            if let Some(theirs) = beat.clock {
                let first =
                    || SharedClock::reading(theirs.saturating_add(way.as_micros() as i64), now);
                let clock = self.clock.get_or_insert_with(first);
                clock.hear(now, (theirs, way, fresh), self.lines.len());
                self.out.push_back(Mail::Session(SessionMail::Clock(*clock)));
            }
        }
        self.due = earliest([self.due, Some(line.pulse.due())]);
        self.out.push_back(Mail::Repair(RepairMail::Claims(peer, beat.claims.unwrap_or_default())));
    }

    fn close(&mut self, peer: ClientId, closure: Closure) {
        let Some(contact) = self.contacts.get_mut(&peer) else { return };
        let Some(line) = contact.line.take() else { return };
        contact.claims = Claims::default();
        if line.answered {
            contact.be_eager(Moment::ZERO);
        }
        if std::mem::take(&mut contact.up) {
            self.out.push_back(Mail::Exchange(ExchangeMail::Down(peer)));
            self.out.push_back(Mail::Repair(RepairMail::Down(peer)));
            if closure.code != CloseCode::Done {
                self.out.push_back(Mail::Session(SessionMail::Lost(printable(&closure.reason))));
            }
        }
        self.due = Some(Moment::ZERO);
        self.lines.remove(&line.id);
        self.hang_up(line.id, closure);
    }

    fn tend(&mut self, now: Moment) {
        let expired = self.candidates.extract_if(.., |_, candidate| candidate.expires <= now);
        let silent = |(id, _)| Mail::Net(NetAction::Close(id, Closure::silent(HELLO_TIMEOUT)));
        self.out.extend(expired.map(silent));
        let is_silent = |line: &Line| line.pulse.heard + self.timeout <= now;
        let silent = self.contacts.iter().filter(|(_, c)| c.line.as_ref().is_some_and(is_silent));
        for peer in silent.map(|(&peer, _)| peer).collect::<Vec<_>>() {
            self.close(peer, Closure::silent(self.timeout));
        }
        for (&peer, contact) in &mut self.contacts {
            if let Some(line) = contact.line.as_mut().filter(|line| line.pulse.due() <= now) {
                let clock = self.clock.map(|clock| clock.read(now));
                let beat =
                    Beat { clock, claims: Some(contact.claims.clone()), ..line.pulse.beat(now) };
                self.out.push_back(Mail::send(line.id, Kind::Beat(beat)));
            }
            let (way, interval) = match contact.line.as_ref().map(|line| line.way) {
                None if contact.dials < EAGER_DIALS => (Way::Relayed, DIAL_INTERVAL),
                None => (Way::Relayed, SLOW_INTERVAL),
                Some(Way::Relayed) => (Way::Direct, SLOW_INTERVAL),
                Some(Way::Direct) => continue,
            };
            if contact.dial_at <= now {
                contact.dials = contact.dials.saturating_add(1);
                (self.last_id, contact.dial_at) = (self.last_id + 1, now + interval);
                let candidate =
                    Candidate { peer, way, expires: now + HELLO_TIMEOUT, greeted: false };
                self.candidates.insert(LinkId(self.last_id), candidate);
                self.out.push_back(Mail::Dial(LinkId(self.last_id), peer, way));
            }
        }
        let of_line = |line: &Line| line.pulse.due().min(line.pulse.heard + self.timeout);
        let contacts = self.contacts.values().map(|c| c.line.as_ref().map_or(c.dial_at, of_line));
        self.due = contacts.chain(self.candidates.values().map(|c| c.expires)).min();
    }
}

fn superseded() -> Closure {
    Closure::new(CloseCode::Stale, "the peers have another link")
}

impl<G: Game> Part for Links<G> {
    type In = LinksMail;
    type Out = Mail<G>;

    fn handle(&mut self, now: Moment, mail: LinksMail) {
        // After a freeze, what has waited in the socket must not revive a link.
        self.handle_timeout(now);
        match mail {
            LinksMail::Want(peers) => {
                self.want(now, peers);
                self.due = Some(now);
            }
            LinksMail::Opened(id, way) => {
                self.candidates.entry(id).and_modify(|candidate| candidate.way = way);
                let purpose = hello::Purpose::Mesh(proto::Mesh { id: self.mesh });
                self.out.push_back(Mail::Net(admission::hello(id, G::ID, &self.area, purpose)));
                self.offer(now, id);
            }
            LinksMail::Accepted(id, peer, way) => self.accept(now, id, peer, way),
            LinksMail::Net(id, NetEvent::Received(on, bytes)) => self.receive(now, id, on, bytes),
            LinksMail::Net(id, NetEvent::Closed(closure)) => {
                self.candidates.remove(&id);
                self.lines
                    .get(&id)
                    .copied()
                    .into_iter()
                    .for_each(|p| self.close(p, closure.clone()));
            }
            // The stream carries only charts, and the transport caps what it holds.
            LinksMail::Net(_, NetEvent::Backlogged(_)) => {}
            LinksMail::Close(peer, closure) => self.close(peer, closure),
            LinksMail::Claims(peer, claims, haste) => {
                if let Some(Contact { line: Some(line), claims: told, .. }) =
                    self.contacts.get_mut(&peer)
                {
                    *told = claims;
                    line.pulse.hurry(haste);
                    self.due = earliest([self.due, Some(line.pulse.due())]);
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

    fn poll_output(&mut self) -> Option<Mail<G>> {
        self.out.pop_front()
    }
}
