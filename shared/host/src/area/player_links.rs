//! An area's transport part: its players' links, their liveness, and their clock samples.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{
    ClientId, CloseReason, LinkId, Moment, NetAction, NetEvent, StateMachine, TokenBucket,
    player_id, printable,
};
use hushnet_proto::{
    ClientMessage, CloseCode, Event, EventKind, Participant, Play, Pong, Rollback, client_message,
    server_message,
};
use hushnet_protocol::{Rules, admission::Rights, micros};
use prost::Message;

use super::{AreaOutput, AreaSettings, SequencerInput, SnapshotsInput, messages::PlayerLinksInput};
use crate::relay::{FanoutInput, FeedSource};

/// Messages per second on one link, and its burst. A client sends at most 200 in a second.
const MESSAGE_RATE: (u32, u32) = (500, 4000);
/// Rollbacks that one link may report per second, and in a burst. More are ignored.
const REPORTS: (u32, u32) = (4, 8);
/// Links beyond seats and queue, for clients that are on their way in or out.
const SPARE_LINKS: usize = 64;
/// A client's clock is implausible if it gains this share on the host's, plus a link timeout that
/// allows for any change in delay. Crystals drift a hundredth as much.
const FAST_CLOCK: f64 = 0.02;

struct PlayerLink {
    client: ClientId,
    instance: u64,
    /// When the person chose to play on this device, in milliseconds since 1970.
    chosen_at_ms: u64,
    anchor: Option<u64>,
    heard: Moment,
    messages: TokenBucket,
    /// The client's clock and the host's at the first ping.
    first_ping: Option<(u64, Moment)>,
    fast_clock: bool,
    drift_ppm: i32,
    input_delay: u32,
    reports: TokenBucket,
}

/// Keeps one link per client, and passes on what is well-formed.
pub struct PlayerLinks {
    rules: Rules,
    source: FeedSource,
    origin: Duration,
    most_links: usize,
    links: BTreeMap<LinkId, PlayerLink>,
    /// No link falls silent before this.
    check_at: Option<Moment>,
    refused: u64,
    audience: u32,
    out: VecDeque<AreaOutput>,
}

impl PlayerLinks {
    pub(super) fn new(settings: &AreaSettings, source: FeedSource) -> Self {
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

    fn refuse(&mut self, id: LinkId, close_reason: CloseReason) {
        self.out.push_back(AreaOutput::Relay(FanoutInput::Gone(id)));
        self.out.push_back(AreaOutput::Net(NetAction::Close(id, close_reason)));
    }

    fn open(&mut self, now: Moment, id: LinkId, client: ClientId, play: Play, rights: Rights) {
        let now_ms = (self.origin + now).as_millis() as u64;
        let chosen_at_ms = match play.chosen_at_ms {
            0 => now_ms.saturating_sub(play.chosen_ago_ms.into()).max(1),
            stamp => stamp.min(now_ms),
        };
        let by_another =
            || CloseReason::new(CloseCode::Replaced, "another client connected with this identity");
        let replaced = match self.links.iter().find(|(_, link)| link.client == client) {
            Some((&old_id, old)) if old.instance == play.instance => {
                Some((old_id, CloseReason::new(CloseCode::Stale, "this client has a newer link")))
            }
            Some((_, old)) if old.chosen_at_ms > chosen_at_ms => {
                return self.refuse(id, by_another());
            }
            Some((&old_id, _)) => Some((old_id, by_another())),
            None if self.links.len() >= self.most_links => {
                let close_reason =
                    CloseReason::full("the area takes no more players", Duration::from_secs(5));
                return self.refuse(id, close_reason);
            }
            None => None,
        };
        let link = PlayerLink {
            client,
            instance: play.instance,
            chosen_at_ms,
            anchor: play.anchor,
            heard: now,
            messages: TokenBucket::new(MESSAGE_RATE.0, MESSAGE_RATE.1),
            first_ping: None,
            fast_clock: false,
            drift_ppm: 0,
            input_delay: 0,
            reports: TokenBucket::new(REPORTS.0, REPORTS.1),
        };
        self.links.insert(id, link);
        self.check_at.get_or_insert(now + self.rules.link_timeout);
        self.send(id, self.source.welcome(now, chosen_at_ms));
        // The new link goes first, so that the seats move to it with no disconnect in between.
        self.out.push_back(AreaOutput::Sequencer(SequencerInput::Opened(id, client, play, rights)));
        if let Some((old_id, close_reason)) = replaced {
            self.close(old_id, close_reason);
        }
    }

    fn receive(&mut self, now: Moment, id: LinkId, bytes: Bytes) -> Result<(), CloseReason> {
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        if !link.messages.take(now) {
            return Err(CloseReason::refused("too many messages"));
        }
        link.heard = now;
        match ClientMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(client_message::Kind::Delta(delta)) => {
                self.out.push_back(AreaOutput::Sequencer(SequencerInput::Delta(id, delta)));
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
                    self.out.push_back(AreaOutput::Sequencer(SequencerInput::Anchor(id, anchor)));
                }
                if let Some(Rollback { tick, depth, player, query }) =
                    ping.rollback.filter(|_| link.reports.take(now))
                {
                    let (cause, query) = (player_id(player).to_string(), printable(&query));
                    let event = Event { tick, depth, cause, query, ..Event::default() };
                    self.out.push_back(AreaOutput::note(EventKind::Rollback, link.client, event));
                }
                let (clock, epoch) = (self.source.clock.read(now), self.source.epoch as u32);
                let pong = Pong { sent: ping.sent, clock, epoch, audience: self.audience };
                self.send(id, server_message::Kind::Pong(pong));
            }
            Some(client_message::Kind::Mismatch(mismatch)) => {
                self.out.push_back(AreaOutput::Snapshots(SnapshotsInput::Mismatch(
                    id,
                    link.client,
                    mismatch,
                )));
            }
            Some(client_message::Kind::CrowdInput(crowd_input)) => {
                self.out.push_back(AreaOutput::Relay(FanoutInput::CrowdInput(
                    id,
                    link.client,
                    crowd_input,
                )));
            }
            Some(client_message::Kind::Hello(_)) => {
                return Err(CloseReason::refused("a second hello"));
            }
            _ => return Err(CloseReason::refused("a message cannot be read")),
        }
        Ok(())
    }

    fn send(&mut self, id: LinkId, kind: server_message::Kind) {
        self.out.push_back(AreaOutput::Net(NetAction::to_client(id, kind)));
    }

    fn close(&mut self, id: LinkId, close_reason: CloseReason) {
        if self.forget(id) {
            self.refused += u64::from(close_reason.code == CloseCode::Refused);
            self.out.push_back(AreaOutput::Net(NetAction::Close(id, close_reason)));
        }
    }

    fn forget(&mut self, id: LinkId) -> bool {
        let known = self.links.remove(&id).is_some();
        if known {
            self.out.push_back(AreaOutput::Sequencer(SequencerInput::Gone(id)));
            self.out.push_back(AreaOutput::Snapshots(SnapshotsInput::Gone(id)));
            self.out.push_back(AreaOutput::Relay(FanoutInput::Gone(id)));
        }
        known
    }
}

impl StateMachine for PlayerLinks {
    type In = PlayerLinksInput;
    type Out = AreaOutput;

    fn handle(&mut self, now: Moment, mail: PlayerLinksInput) {
        match mail {
            PlayerLinksInput::Opened(id, client, play, rights) => {
                self.open(now, id, client, play, rights)
            }
            PlayerLinksInput::Net(id, NetEvent::Received(_, bytes)) => {
                if let Err(close_reason) = self.receive(now, id, bytes) {
                    self.close(id, close_reason);
                }
            }
            PlayerLinksInput::Net(id, NetEvent::Closed(close_reason)) => {
                if matches!(close_reason.code, CloseCode::Done | CloseCode::Denied) {
                    self.out.push_back(AreaOutput::Sequencer(SequencerInput::Quit(id)));
                }
                self.refused +=
                    u64::from(self.forget(id) && close_reason.code == CloseCode::Refused);
            }
            // A player's stream carries little, and the transport caps what it holds.
            PlayerLinksInput::Net(_, NetEvent::Backlogged(_)) => {}
            PlayerLinksInput::Source(source) => {
                self.out.extend(self.links.iter().map(|(&id, link)| {
                    AreaOutput::Net(NetAction::to_client(
                        id,
                        source.welcome(now, link.chosen_at_ms),
                    ))
                }));
                self.source = source;
            }
            PlayerLinksInput::Audience(audience) => self.audience = audience,
            PlayerLinksInput::Close(id, close_reason) => self.close(id, close_reason),
        }
    }

    fn handle_timeout(&mut self, now: Moment) {
        let timeout = self.rules.link_timeout;
        let silent = self.links.iter().filter(|(_, link)| link.heard + timeout <= now);
        for id in silent.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.close(id, CloseReason::silent(timeout));
        }
        self.check_at = self.links.values().map(|link| link.heard + timeout).min();
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.check_at
    }

    fn poll_output(&mut self) -> Option<AreaOutput> {
        self.out.pop_front()
    }
}
