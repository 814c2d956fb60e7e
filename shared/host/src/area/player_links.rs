//! The players' links to an area: rate limits, timeouts and replies to pings.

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
use hushnet_protocol::{Rules, SetupSender, admission::Rights, micros};
use hushnet_sim::Setup;
use prost::Message;

use super::{AreaOutput, AreaSettings, PlayerLinksInput, SequencerInput, SnapshotsInput};
use crate::relay::{FanoutInput, FeedSource};

/// The rate per second and the burst of messages on one link. A stock client sends at most 200 a
/// second.
const MESSAGE_RATE: (u32, u32) = (500, 4000);
/// The rate per second and the burst of rollback reports on one link. Further reports are ignored.
const ROLLBACK_REPORT_RATE: (u32, u32) = (4, 8);
/// How many links are allowed beyond the seats and the queue, for clients that are joining or
/// leaving.
const SPARE_LINKS: usize = 64;
/// A client's clock is flagged if it gains more than this fraction on the host's clock, plus one
/// link timeout to allow for changes in latency. Quartz clocks drift a hundredth as much.
const MAX_CLOCK_GAIN: f64 = 0.02;

struct PlayerLink {
    client: ClientId,
    /// Identifies the client's process, which tells a reconnect from a second device.
    instance: u64,
    /// When the person chose to play on this device, in Unix milliseconds. Of two devices with one
    /// identity, the later choice wins.
    chosen_at_ms: u64,
    anchor: Option<u64>,
    received_at: Moment,
    message_limit: TokenBucket,
    /// The client's clock and the host's at the first ping.
    first_ping: Option<(u64, Moment)>,
    fast_clock: bool,
    drift_ppm: i32,
    input_delay: u32,
    report_limit: TokenBucket,
    setup_sender: SetupSender,
}

/// Keeps one link for each client, and passes valid messages on to the other state machines.
pub struct PlayerLinks {
    rules: Rules,
    source: FeedSource,
    setup: Setup,
    origin: Duration,
    max_links: usize,
    links: BTreeMap<LinkId, PlayerLink>,
    /// The earliest time at which any link can time out.
    check_at: Option<Moment>,
    refused: u64,
    audience: u32,
    out: VecDeque<AreaOutput>,
}

impl PlayerLinks {
    pub(super) fn new(settings: &AreaSettings, source: FeedSource, setup: Setup) -> Self {
        Self {
            rules: settings.rules,
            source,
            setup,
            origin: settings.origin,
            max_links: settings.seats + settings.queue + SPARE_LINKS,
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

    /// Fills in a client's clock drift and input delay.
    pub fn describe(&self, client: ClientId, participant: &mut Participant) {
        if let Some(link) = self.links.values().find(|link| link.client == client) {
            participant.clock_drift_ppm = link.drift_ppm;
            participant.fast_clock = link.fast_clock;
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
            None if self.links.len() >= self.max_links => {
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
            received_at: now,
            message_limit: TokenBucket::new(MESSAGE_RATE.0, MESSAGE_RATE.1),
            first_ping: None,
            fast_clock: false,
            drift_ppm: 0,
            input_delay: 0,
            report_limit: TokenBucket::new(ROLLBACK_REPORT_RATE.0, ROLLBACK_REPORT_RATE.1),
            setup_sender: SetupSender::default(),
        };
        self.links.insert(id, link);
        self.check_at.get_or_insert(now + self.rules.link_timeout);
        self.send(id, self.source.welcome(now, chosen_at_ms));
        // The sequencer hears of the new link before the old one closes, so that the seats move
        // over without a disconnect.
        self.out.push_back(AreaOutput::Sequencer(SequencerInput::Opened(id, client, play, rights)));
        if let Some((old_id, close_reason)) = replaced {
            self.close(old_id, close_reason);
        }
    }

    fn receive(&mut self, now: Moment, id: LinkId, bytes: Bytes) -> Result<(), CloseReason> {
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        if !link.message_limit.take(now) {
            return Err(CloseReason::refused("too many messages"));
        }
        link.received_at = now;
        match ClientMessage::decode(bytes).ok().and_then(|message| message.kind) {
            Some(client_message::Kind::Delta(delta)) => {
                self.out.push_back(AreaOutput::Sequencer(SequencerInput::Delta(id, delta)));
            }
            Some(client_message::Kind::Ping(ping)) => {
                let (first_sent, first_received) = *link.first_ping.get_or_insert((ping.sent, now));
                let client_elapsed = Duration::from_micros(ping.sent.saturating_sub(first_sent));
                let host_elapsed = micros(now - first_received) as f64;
                let plausible =
                    host_elapsed * (1.0 + MAX_CLOCK_GAIN) + micros(self.rules.link_timeout) as f64;
                link.fast_clock |= client_elapsed.as_micros() as f64 > plausible;
                // During the first five seconds, jitter would be mistaken for drift.
                link.drift_ppm = if host_elapsed > 5e6 {
                    ((micros(client_elapsed) as f64 / host_elapsed - 1.0) * 1e6) as i32
                } else {
                    0
                };
                link.input_delay = ping.input_delay;
                if let Some(anchor) = ping.anchor.filter(|_| ping.anchor != link.anchor) {
                    link.anchor = ping.anchor;
                    self.out.push_back(AreaOutput::Sequencer(SequencerInput::Anchor(id, anchor)));
                }
                if let Some(Rollback { tick, depth, player, query }) =
                    ping.rollback.filter(|_| link.report_limit.take(now))
                {
                    let cause = player_id(player).to_string();
                    let query = printable(&query);
                    let event = Event { tick, depth, cause, query, ..Event::default() };
                    self.out.push_back(AreaOutput::note(EventKind::Rollback, link.client, event));
                }
                let clock = self.source.clock.read(now);
                let epoch = self.source.epoch as u32;
                let pong = Pong { sent: ping.sent, clock, epoch, audience: self.audience };
                self.send(id, server_message::Kind::Pong(pong));
            }
            Some(client_message::Kind::StartRequest(request)) => {
                let input = SequencerInput::StartRequest(id, request.anchor);
                self.out.push_back(AreaOutput::Sequencer(input));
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
            Some(client_message::Kind::SetupRequest(request)) => {
                link.setup_sender.request(request)?;
                self.out.extend(
                    link.setup_sender.answer(id, &self.setup).into_iter().map(AreaOutput::Net),
                );
            }
            Some(client_message::Kind::Hello(_)) => {
                return Err(CloseReason::refused("a link may send only one hello"));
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

    fn handle(&mut self, now: Moment, input: PlayerLinksInput) {
        match input {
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
            // A player's stream carries little data, and the transport limits how much it buffers.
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
        let silent = self.links.iter().filter(|(_, link)| link.received_at + timeout <= now);
        for id in silent.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.close(id, CloseReason::silent(timeout));
        }
        self.check_at = self.links.values().map(|link| link.received_at + timeout).min();
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.check_at
    }

    fn poll_output(&mut self) -> Option<AreaOutput> {
        self.out.pop_front()
    }
}
