//! An area's transport part: its players' links, their liveness, and their clock samples.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_proto::{
    ClientMessage, CloseCode, Event, EventKind, Participant, Play, Pong, Rollback, client_message,
    server_message,
};
use hushnet_sim::player_id;
use prost::Message;

use super::{AreaSettings, Mail, SequencerMail, SnapshotsMail};
use crate::{
    Closure, LinkId, Moment, NetAction, NetEvent, Part, Rules,
    admission::{ClientId, Rights},
    codec::printable,
    pacing::Bucket,
    relay::{FanoutMail, Source},
    rules::micros,
};

/// Messages per second on one link, and its burst. A client sends at most 200 in a second.
const MESSAGE_RATE: (u32, u32) = (500, 4000);
/// Rollbacks that one link may report per second, and in a burst. More are ignored.
const REPORTS: (u32, u32) = (4, 8);
/// Links beyond seats and queue, for clients that are on their way in or out.
const SPARE_LINKS: usize = 64;
/// A client's clock is implausible if it gains this share on the host's, plus a link timeout that
/// allows for any change in delay. Crystals drift a hundredth as much.
const FAST_CLOCK: f64 = 0.02;

/// Mail for [`Gate`].
#[derive(Debug)]
pub enum GateMail {
    /// A link was admitted to play.
    Opened(LinkId, ClientId, Play, Rights),
    /// Something happened on a link.
    Net(LinkId, NetEvent),
    /// The area's clock was set anew.
    Source(Source),
    /// So many watch.
    Audience(u32),
    /// The sequencer wants a link closed.
    Close(LinkId, Closure),
}

struct Link {
    client: ClientId,
    instance: u64,
    /// When the person chose to play on this device, in milliseconds since 1970.
    chosen_at_ms: u64,
    anchor: Option<u64>,
    heard: Moment,
    messages: Bucket,
    /// The client's clock and the host's at the first ping.
    first_ping: Option<(u64, Moment)>,
    fast_clock: bool,
    drift_ppm: i32,
    input_delay: u32,
    reports: Bucket,
}

/// Keeps one link per client, and passes on what is well-formed.
pub struct Gate {
    rules: Rules,
    source: Source,
    origin: Duration,
    most_links: usize,
    links: BTreeMap<LinkId, Link>,
    /// No link falls silent before this.
    check_at: Option<Moment>,
    refused: u64,
    audience: u32,
    out: VecDeque<Mail>,
}

impl Gate {
    pub(super) fn new(settings: &AreaSettings, source: Source) -> Self {
        Self {
            rules: settings.rules,
            source,
            origin: settings.origin,
            most_links: settings.seats + settings.queue + SPARE_LINKS,
            links: BTreeMap::new(),
            check_at: None,
            refused: 0,
            audience: 0,
            out: VecDeque::new(),
        }
    }

    /// How many links were closed for breaking the protocol.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// The connected clients whose clock runs implausibly fast.
    pub fn fast_clocks(&self) -> impl Iterator<Item = ClientId> {
        self.links.values().filter(|link| link.fast_clock).map(|link| link.client)
    }

    /// Fills in what it knows of a client.
    pub fn describe(&self, client: ClientId, participant: &mut Participant) {
        if let Some(link) = self.links.values().find(|link| link.client == client) {
            (participant.clock_drift_ppm, participant.fast_clock) =
                (link.drift_ppm, link.fast_clock);
            participant.input_delay = link.input_delay;
        }
    }

    fn refuse(&mut self, id: LinkId, closure: Closure) {
        self.out.push_back(Mail::Relay(FanoutMail::Gone(id)));
        self.out.push_back(Mail::Net(NetAction::Close(id, closure)));
    }

    fn open(&mut self, now: Moment, id: LinkId, client: ClientId, play: Play, rights: Rights) {
        let now_ms = (self.origin + now).as_millis() as u64;
        let chosen_at_ms = match play.chosen_at_ms {
            0 => now_ms.saturating_sub(play.chosen_ago_ms.into()).max(1),
            stamp => stamp.min(now_ms),
        };
        let by_another =
            || Closure::new(CloseCode::Replaced, "another client connected with this identity");
        let replaced = match self.links.iter().find(|(_, link)| link.client == client) {
            Some((&old_id, old)) if old.instance == play.instance => {
                Some((old_id, Closure::new(CloseCode::Stale, "this client has a newer link")))
            }
            Some((_, old)) if old.chosen_at_ms > chosen_at_ms => {
                return self.refuse(id, by_another());
            }
            Some((&old_id, _)) => Some((old_id, by_another())),
            None if self.links.len() >= self.most_links => {
                let closure =
                    Closure::full("the area takes no more players", Duration::from_secs(5));
                return self.refuse(id, closure);
            }
            None => None,
        };
        let link = Link {
            client,
            instance: play.instance,
            chosen_at_ms,
            anchor: play.anchor,
            heard: now,
            messages: Bucket::new(MESSAGE_RATE.0, MESSAGE_RATE.1),
            first_ping: None,
            fast_clock: false,
            drift_ppm: 0,
            input_delay: 0,
            reports: Bucket::new(REPORTS.0, REPORTS.1),
        };
        self.links.insert(id, link);
        self.check_at.get_or_insert(now + self.rules.link_timeout);
        self.send(id, self.source.welcome(now, chosen_at_ms));
        // The new link goes first, so that the seats move to it with no disconnect in between.
        self.out.push_back(Mail::Sequencer(SequencerMail::Opened(id, client, play, rights)));
        if let Some((old_id, closure)) = replaced {
            self.close(old_id, closure);
        }
    }

    fn receive(&mut self, now: Moment, id: LinkId, bytes: Bytes) -> Result<(), Closure> {
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        if !link.messages.take(now) {
            return Err(Closure::refused("too many messages"));
        }
        link.heard = now;
        match ClientMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(client_message::Kind::Delta(delta)) => {
                self.out.push_back(Mail::Sequencer(SequencerMail::Delta(id, delta)));
            }
            Some(client_message::Kind::Ping(ping)) => {
                let (first_sent, first_heard) = *link.first_ping.get_or_insert((ping.sent, now));
                let theirs = Duration::from_micros(ping.sent.saturating_sub(first_sent));
                let ours = micros(now - first_heard) as f64;
                let plausible = ours * (1.0 + FAST_CLOCK) + micros(self.rules.link_timeout) as f64;
                link.fast_clock |= theirs.as_micros() as f64 > plausible;
                // Over the first seconds, jitter would pass for drift.
                link.drift_ppm = if ours > 5e6 {
                    ((micros(theirs) as f64 / ours - 1.0) * 1e6) as i32
                } else {
                    0
                };
                link.input_delay = ping.input_delay;
                if let Some(anchor) = ping.anchor.filter(|_| ping.anchor != link.anchor) {
                    link.anchor = ping.anchor;
                    self.out.push_back(Mail::Sequencer(SequencerMail::Anchor(id, anchor)));
                }
                if let Some(Rollback { tick, depth, player, query }) =
                    ping.rollback.filter(|_| link.reports.take(now))
                {
                    let (cause, query) = (player_id(player).to_string(), printable(&query));
                    let event = Event { tick, depth, cause, query, ..Event::default() };
                    self.out.push_back(Mail::note(EventKind::Rollback, link.client, event));
                }
                let (clock, epoch) = (self.source.clock.read(now), self.source.epoch as u32);
                let pong = Pong { sent: ping.sent, clock, epoch, audience: self.audience };
                self.send(id, server_message::Kind::Pong(pong));
            }
            Some(client_message::Kind::Mismatch(mismatch)) => {
                self.out.push_back(Mail::Snapshots(SnapshotsMail::Mismatch(
                    id,
                    link.client,
                    mismatch,
                )));
            }
            Some(client_message::Kind::Voices(voices)) => {
                self.out.push_back(Mail::Relay(FanoutMail::Voices(id, link.client, voices)));
            }
            Some(client_message::Kind::Hello(_)) => return Err(Closure::refused("a second hello")),
            _ => return Err(Closure::refused("a message cannot be read")),
        }
        Ok(())
    }

    fn send(&mut self, id: LinkId, kind: server_message::Kind) {
        self.out.push_back(Mail::Net(NetAction::to_client(id, kind)));
    }

    fn close(&mut self, id: LinkId, closure: Closure) {
        if self.forget(id) {
            self.refused += u64::from(closure.code == CloseCode::Refused);
            self.out.push_back(Mail::Net(NetAction::Close(id, closure)));
        }
    }

    fn forget(&mut self, id: LinkId) -> bool {
        let known = self.links.remove(&id).is_some();
        if known {
            self.out.push_back(Mail::Sequencer(SequencerMail::Gone(id)));
            self.out.push_back(Mail::Snapshots(SnapshotsMail::Gone(id)));
            self.out.push_back(Mail::Relay(FanoutMail::Gone(id)));
        }
        known
    }
}

impl Part for Gate {
    type In = GateMail;
    type Out = Mail;

    fn handle(&mut self, now: Moment, mail: GateMail) {
        match mail {
            GateMail::Opened(id, client, play, rights) => self.open(now, id, client, play, rights),
            GateMail::Net(id, NetEvent::Received(_, bytes)) => {
                if let Err(closure) = self.receive(now, id, bytes) {
                    self.close(id, closure);
                }
            }
            GateMail::Net(id, NetEvent::Closed(closure)) => {
                if matches!(closure.code, CloseCode::Done | CloseCode::Denied) {
                    self.out.push_back(Mail::Sequencer(SequencerMail::Quit(id)));
                }
                self.refused += u64::from(self.forget(id) && closure.code == CloseCode::Refused);
            }
            // A player's stream carries little, and the transport caps what it holds.
            GateMail::Net(_, NetEvent::Backlogged(_)) => {}
            GateMail::Source(source) => {
                self.out.extend(self.links.iter().map(|(&id, link)| {
                    Mail::Net(NetAction::to_client(id, source.welcome(now, link.chosen_at_ms)))
                }));
                self.source = source;
            }
            GateMail::Audience(audience) => self.audience = audience,
            GateMail::Close(id, closure) => self.close(id, closure),
        }
    }

    fn handle_timeout(&mut self, now: Moment) {
        let timeout = self.rules.link_timeout;
        let silent = self.links.iter().filter(|(_, link)| link.heard + timeout <= now);
        for id in silent.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.close(id, Closure::silent(timeout));
        }
        self.check_at = self.links.values().map(|link| link.heard + timeout).min();
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.check_at
    }

    fn poll_output(&mut self) -> Option<Mail> {
        self.out.pop_front()
    }
}
