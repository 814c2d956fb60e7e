//! A participant's transport part: it dials, watches for silence, and samples the host's clock.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_base::{
    Channel, CloseReason, Error, ErrorKind, HELLO_TIMEOUT, LinkId, Moment, NetAction, NetEvent,
    StateMachine, earliest, limits, printable,
};
use hushnet_proto::{
    CloseCode, Feed, Ping, Pong, ServerMessage, client_message, server_message::Kind,
};
use hushnet_protocol::{ClockSample, Lineage, Rules, admission::check_epoch, redial::Redial};
use hushnet_sim::Game;
use prost::Message;

use super::{
    ClientOutput, DeltaSyncInput, RepairInput, Route, SessionInput,
    messages::{LinksInput, WelcomeInfo},
    relay_switch::FeedPosition,
    route::ByRoute,
};

const ROUTES: [Route; 2] = [Route::Feed, Route::Host];
/// Pings per link timeout. All must be lost for a live link to look dead.
const PINGS_PER_TIMEOUT: u32 = 8;

struct LinkStatus {
    id: LinkId,
    opened: Option<Moment>,
    rules: Option<Rules>,
    heard: Moment,
    ping_at: Option<Moment>,
    /// The time between two writes of the feed.
    interval: Duration,
    /// The low half of the epoch that its welcome named, and its last round trip.
    epoch: u32,
    round_trip: Option<Duration>,
}

struct RouteState {
    wanted: bool,
    link: Option<LinkStatus>,
    redial: Redial,
}

impl RouteState {
    fn new(wanted: bool, seed: u64) -> Self {
        Self { wanted, link: None, redial: Redial::new(seed) }
    }

    /// The silence after which its link is down.
    fn timeout(&self, route: Route) -> Duration {
        match self.link.as_ref().map(|link| (link.opened, link.rules, link.interval)) {
            // An overloaded relay is late, and watchers who dial again would only add to its load.
            Some((_, Some(rules), interval)) if route == Route::Feed => {
                rules.link_timeout + interval.max(rules.flush) * 3
            }
            Some((_, Some(rules), _)) => rules.link_timeout,
            Some((Some(_), ..)) => HELLO_TIMEOUT,
            _ => self.redial.patience(HELLO_TIMEOUT),
        }
    }

    fn deadline(&self, route: Route) -> Option<Moment> {
        match &self.link {
            Some(link) => earliest([Some(link.heard + self.timeout(route)), link.ping_at]),
            None => self.wanted.then_some(self.redial.dial_at),
        }
    }

    fn has(&self, id: LinkId) -> bool {
        self.link.as_ref().is_some_and(|link| link.id == id)
    }

    fn dial<G: Game>(
        &mut self,
        now: Moment,
        route: Route,
        last_id: &mut u64,
    ) -> Option<ClientOutput<G>> {
        if self.link.is_some() || !self.wanted || now < self.redial.dial_at {
            return None;
        }
        *last_id += 1;
        let id = LinkId(*last_id);
        self.link = Some(LinkStatus {
            id,
            opened: None,
            rules: None,
            heard: now,
            ping_at: None,
            interval: Duration::ZERO,
            epoch: 0,
            round_trip: None,
        });
        Some(ClientOutput::Dial(id, route, self.redial.dial(now)))
    }
}

/// Keeps up the links that the session wants.
pub struct Links<G: Game> {
    lines: ByRoute<RouteState>,
    /// The relay that last served the feed, until it fails to.
    relay: Option<String>,
    /// The feed's next line, while its present server drains.
    successor: Option<Box<RouteState>>,
    seam: FeedPosition,
    lease_epoch: u64,
    /// That of the last welcome that was taken.
    lineage: Lineage,
    /// What the session was last told.
    audience: u32,
    seed: u64,
    ping: Ping,
    next_id: u64,
    failed: bool,
    out: VecDeque<ClientOutput<G>>,
}

impl<G: Game> Links<G> {
    /// Links that start by dialling the feed. The seed decides the jitter of later dials.
    pub fn new(seed: u64) -> Self {
        Self {
            lines: ByRoute {
                feed: RouteState::new(true, seed),
                host: RouteState::new(false, !seed),
            },
            relay: None,
            successor: None,
            seam: FeedPosition::default(),
            lease_epoch: 0,
            lineage: Lineage::default(),
            audience: 0,
            seed,
            ping: Ping::default(),
            next_id: 0,
            failed: false,
            out: VecDeque::new(),
        }
    }

    /// The relay that a directory has sent it to. A relay serves any area.
    pub fn relay(&self) -> Option<&str> {
        self.relay.as_deref()
    }

    /// Tries this relay first, which saves a handshake with the directory.
    pub fn suggest_relay(&mut self, relay: Option<String>) {
        self.lines.feed.redial.suggest(relay);
    }

    fn find(&mut self, id: LinkId) -> Option<(Route, &mut LinkStatus)> {
        let route = ROUTES.into_iter().find(|&route| self.lines[route].has(id))?;
        Some((route, self.lines[route].link.as_mut()?))
    }

    /// Keeps both links in one incarnation of the area, so that two histories are never mixed. A
    /// relay can still be serving an earlier one, so the host has the say while it has a link.
    fn take_lineage(
        &mut self,
        now: Moment,
        route: Route,
        lineage: &Lineage,
    ) -> Result<(), CloseReason> {
        if self.lineage.id() == lineage.id() {
            return Ok(());
        }
        let stale = CloseReason::new(CloseCode::Stale, "the area has started again");
        let welcomed = |route| self.lines[route].link.as_ref().filter(|link| link.rules.is_some());
        let (feed, has_host) =
            (welcomed(Route::Feed).map(|link| link.id), welcomed(Route::Host).is_some());
        match (route, feed) {
            (Route::Feed, _) if has_host || self.lineage.supersedes(lineage) => return Err(stale),
            (Route::Host, Some(feed)) => self.close(now, feed, stale),
            _ => {}
        }
        self.lineage = lineage.clone();
        Ok(())
    }

    fn receive(&mut self, now: Moment, id: LinkId, bytes: Bytes) -> Result<(), CloseReason> {
        if let Some(successor) = self.successor.take_if(|line| line.has(id)) {
            let old = std::mem::replace(&mut self.lines.feed, *successor).link;
            let close_reason = CloseReason::new(CloseCode::Done, "the watcher has moved");
            self.out
                .extend(old.map(|old| ClientOutput::Net(NetAction::Close(old.id, close_reason))));
            self.seam.note_move();
        }
        let Some((route, _)) = self.find(id) else { return Ok(()) };
        let link = self.lines[route].link.as_mut().expect("it was just found");
        let kind = ServerMessage::decode(bytes).ok().and_then(|message| message.kind);
        if let Some(Kind::Feed(Feed { audience, .. }) | Kind::Pong(Pong { audience, .. })) = kind
            && std::mem::replace(&mut self.audience, audience) != audience
        {
            self.out.push_back(ClientOutput::Session(SessionInput::Audience(audience)));
        }
        let mail = match kind.ok_or_else(|| CloseReason::refused("a message cannot be read"))? {
            Kind::Welcome(welcome) => {
                check_epoch(&mut self.lease_epoch, &welcome)?;
                let rules = Rules::try_from(welcome.rules.unwrap_or_default());
                let rules = rules.map_err(CloseReason::refused)?;
                let lineage = Lineage::decode(welcome.lineage)?;
                self.take_lineage(now, route, &lineage)?;
                let link = self.lines[route].link.as_mut().expect("only the other link is closed");
                if link.rules.replace(rules).is_some_and(|before| before != rules) {
                    return Err(CloseReason::new(CloseCode::Stale, "the rules have changed"));
                }
                link.ping_at = (route == Route::Host).then_some(now);
                let sent = now.saturating_sub(
                    *link.round_trip.get_or_insert(now - link.opened.unwrap_or(now)),
                );
                link.epoch = welcome.epoch as u32;
                let sample = ClockSample { sent, received: now, clock: welcome.clock };

                link.heard = now;
                self.lines[route].redial.note_served(now);
                if route == Route::Feed {
                    // A first intent then goes straight to the host, past any directory.
                    let host = (!welcome.host.is_empty()).then(|| printable(&welcome.host));
                    let here = self.lines.feed.redial.address();
                    self.relay = here.clone().filter(|_| host.is_some() && host != here);
                    self.lines.host.redial.suggest(host.or(here));
                }
                let greeting = WelcomeInfo {
                    rules,
                    sample,
                    lineage,
                    chosen_at_ms: welcome.chosen_at_ms,
                    epoch: welcome.epoch,
                    halt: (welcome.resumes_at, welcome.paused),
                };
                self.out.push_back(ClientOutput::Exchange(DeltaSyncInput::Welcomed(
                    id, route, greeting,
                )));
                return Ok(());
            }
            // A datagram can overtake the welcome. What it held is sent again.
            _ if link.rules.is_none() => return Ok(()),
            // It has crossed the welcome that set the clock anew.
            Kind::Pong(pong) if pong.epoch != link.epoch => return Ok(()),
            Kind::Pong(pong) => {
                let sent = Duration::from_micros(pong.sent).min(now);
                link.round_trip = Some(now - sent);
                ClientOutput::Session(SessionInput::Clock(ClockSample {
                    sent,
                    received: now,
                    clock: pong.clock,
                }))
            }
            Kind::DrainNotice(farewell) if route == Route::Feed => {
                let mut line = RouteState::new(true, self.seed ^ id.0);
                line.redial.spread(now, Duration::from_millis(farewell.within_ms.into()));
                line.redial
                    .suggest((!farewell.address.is_empty()).then(|| printable(&farewell.address)));
                self.successor.get_or_insert(line.into());
                self.relay = None;
                return Ok(());
            }
            mut kind => {
                if let Kind::Feed(feed) = &mut kind {
                    let interval = Duration::from_millis(feed.interval_ms.into());
                    link.interval = interval.min(limits::LONGEST_FLUSH);
                    self.seam.trim(feed);
                } else if route == Route::Feed && matches!(kind, Kind::Start(_)) {
                    // What the successor has asked for no longer fits.
                    link.heard = now;
                    self.seam = FeedPosition::default();
                    self.lose_successor(
                        now,
                        CloseReason::new(CloseCode::Stale, "the feed has skipped"),
                    );
                    self.out.push_back(ClientOutput::Exchange(DeltaSyncInput::Received(
                        id, route, kind,
                    )));
                    return Ok(());
                }
                ClientOutput::Exchange(DeltaSyncInput::Received(id, route, kind))
            }
        };
        link.heard = now;
        self.out.push_back(mail);
        Ok(())
    }

    fn close(&mut self, now: Moment, id: LinkId, close_reason: CloseReason) {
        if self.find(id).is_some() {
            self.out.push_back(ClientOutput::Net(NetAction::Close(id, close_reason.clone())));
            self.lose(now, id, close_reason);
        }
    }

    /// Ends the successor's link, if it has one. It dials again.
    fn lose_successor(&mut self, now: Moment, close_reason: CloseReason) {
        let Some(line) = &mut self.successor else { return };
        if let Some(link) = line.link.take() {
            line.redial.lose(now, link.opened, &close_reason);
            if link.opened.is_none() {
                line.redial.take_turn(self.audience);
            }
            self.out.push_back(ClientOutput::Net(NetAction::Close(link.id, close_reason)));
        }
    }

    fn lose(&mut self, now: Moment, id: LinkId, close_reason: CloseReason) {
        if self.successor.as_ref().is_some_and(|line| line.has(id)) {
            return self.lose_successor(now, close_reason);
        }
        let Some((route, link)) = self.find(id) else { return };
        let opened = link.opened;
        if route == Route::Feed {
            self.lose_successor(now, CloseReason::new(CloseCode::Done, "the link is not needed"));
            (self.successor, self.seam) = (None, FeedPosition::default());
        }
        let line = &mut self.lines[route];
        line.link = None;
        let redirected = line.wanted && line.redial.lose(now, opened, &close_reason);
        if route == Route::Feed && line.wanted && opened.is_none() {
            line.redial.take_turn(self.audience);
        }
        let reason = printable(&close_reason.reason);
        let reason_if_lost = (line.wanted && !redirected).then(|| reason.clone());
        self.relay.take_if(|_| route == Route::Feed && reason_if_lost.is_some());
        self.out.push_back(ClientOutput::Exchange(DeltaSyncInput::Down(id, route, reason_if_lost)));
        let kind = match close_reason.code {
            CloseCode::Forbidden => {
                return self.out.push_back(ClientOutput::Session(SessionInput::Forbidden));
            }
            CloseCode::Denied => ErrorKind::Denied,
            CloseCode::Incompatible => ErrorKind::Incompatible,
            CloseCode::NoSuchArea => ErrorKind::NoSuchArea,
            CloseCode::Replaced => ErrorKind::Replaced,
            CloseCode::AreaFailed => ErrorKind::Game,
            _ => return,
        };
        self.fail(Error::new(kind, reason));
    }

    fn fail(&mut self, error: Error) {
        self.failed = true;
        self.out.push_back(ClientOutput::Session(SessionInput::Failed(error)));
    }

    fn tend(&mut self, now: Moment, route: Route) {
        let line = &mut self.lines[route];
        line.wanted &= !self.failed;
        self.out.extend(line.dial(now, route, &mut self.next_id));
        let timeout = line.timeout(route);
        let Some(link) = &mut line.link else { return };
        let id = link.id;
        if !line.wanted {
            self.close(now, id, CloseReason::new(CloseCode::Done, "the link is not needed"));
        } else if now >= link.heard + timeout {
            self.close(now, id, CloseReason::silent(timeout));
        } else if link.ping_at.is_some_and(|ping_at| now >= ping_at) {
            // The first second's pings come faster, to find the clock sooner.
            let young = link.opened.is_some_and(|opened| now < opened + Duration::from_secs(1));
            link.ping_at = Some(now + timeout / PINGS_PER_TIMEOUT / if young { 2 } else { 1 });
            let ping = client_message::Kind::Ping(Ping {
                sent: now.as_micros() as u64,
                rollback: self.ping.rollback.take(),
                ..self.ping
            });
            self.out.push_back(ClientOutput::Net(NetAction::to_server(id, ping)));
        }
    }
}

impl<G: Game> StateMachine for Links<G> {
    type In = LinksInput;
    type Out = ClientOutput<G>;

    fn handle(&mut self, now: Moment, mail: LinksInput) {
        match mail {
            LinksInput::Want(wanted) => {
                ROUTES.into_iter().for_each(|route| self.lines[route].wanted = wanted[route]);
            }
            LinksInput::Opened(id) => {
                if let Some((route, link)) = self.find(id) {
                    (link.opened, link.heard) = (Some(now), now);
                    self.out.push_back(ClientOutput::Exchange(DeltaSyncInput::Opened(id, route)));
                } else if let Some(link) = self.successor.as_mut().and_then(|l| l.link.as_mut())
                    && link.id == id
                {
                    (link.opened, link.heard) = (Some(now), now);
                    self.out.push_back(ClientOutput::Exchange(DeltaSyncInput::Approached(id)));
                }
            }
            LinksInput::Untrusted(reason) => self.fail(Error::new(ErrorKind::Untrusted, reason)),
            LinksInput::Net(id, NetEvent::Received(Channel::Bulk, bytes)) => {
                if self.find(id).is_some() || self.successor.as_ref().is_some_and(|l| l.has(id)) {
                    self.out.push_back(ClientOutput::Repair(RepairInput::Snapshot(id, bytes)));
                }
            }
            LinksInput::Net(id, NetEvent::Received(_, bytes)) => {
                if let Err(close_reason) = self.receive(now, id, bytes) {
                    self.close(now, id, close_reason);
                }
            }
            LinksInput::Net(id, NetEvent::Closed(close_reason)) => self.lose(now, id, close_reason),
            // A client writes only its hello and rare reports to the stream.
            LinksInput::Net(_, NetEvent::Backlogged(_)) => {}
            LinksInput::Vitals(input_delay, rollback) => {
                self.ping.input_delay = input_delay;
                self.ping.rollback = rollback.or(self.ping.rollback.take());
            }
            LinksInput::Anchor(anchor) => self.ping.anchor = anchor,
            LinksInput::Close(id, close_reason) => self.close(now, id, close_reason),
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        ROUTES.into_iter().for_each(|route| self.tend(now, route));
        let Some(line) = &mut self.successor else { return };
        self.out.extend(line.dial(now, Route::Feed, &mut self.next_id));
        if line.link.is_some() && line.deadline(Route::Feed).is_some_and(|at| at <= now) {
            self.lose_successor(now, CloseReason::silent(HELLO_TIMEOUT));
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let successor = self.successor.as_ref().and_then(|line| line.deadline(Route::Feed));
        earliest(
            ROUTES.map(|route| self.lines[route].deadline(route)).into_iter().chain([successor]),
        )
    }

    fn poll_output(&mut self) -> Option<ClientOutput<G>> {
        self.out.pop_front()
    }
}
