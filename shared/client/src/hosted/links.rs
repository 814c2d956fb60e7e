//! A hosted client's link management. It dials and redials, detects timeouts, and samples the
//! host's clock.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use hushnet_base::{
    Channel, CloseReason, Error, ErrorKind, HELLO_TIMEOUT, LinkId, Moment, NetAction, NetEvent,
    StateMachine, earliest, limits, printable,
};
use hushnet_proto::{
    CloseCode, Feed, Ping, Pong, ServerMessage, client_message, server_message::Kind,
};
use hushnet_protocol::{
    ClockSample, Lineage, Rules, SetupReceiver, admission::check_epoch, redial::Redial,
};
use hushnet_sim::Game;
use prost::Message;

use super::{
    ClientOutput, DeltaSyncInput, RepairInput, Route, SessionInput,
    messages::{Halt, LinksInput, WelcomeInfo},
    relay_switch::FeedPosition,
    route::ByRoute,
};

const ROUTES: [Route; 2] = [Route::Feed, Route::Host];
/// How many pings are sent per link timeout. A live link times out only if all of them are lost.
const PINGS_PER_TIMEOUT: u32 = 8;

/// One link, or a dial that has not succeeded yet.
struct LinkStatus {
    id: LinkId,
    /// When the dial succeeded.
    opened: Option<Moment>,
    /// The rules in the link's welcome, or `None` before the welcome.
    rules: Option<Rules>,
    /// When the link last showed that it is alive. The timeout counts from here.
    last_heard: Moment,
    ping_at: Option<Moment>,
    /// The time between two writes of the feed.
    interval: Duration,
    /// The low 32 bits of the clock epoch in the link's last welcome. Pongs carry the same bits.
    epoch: u32,
    /// The most recently measured round trip.
    round_trip: Option<Duration>,
}

/// One route's link, and when and where to dial it again.
struct RouteState {
    wanted: bool,
    link: Option<LinkStatus>,
    redial: Redial,
}

impl RouteState {
    fn new(wanted: bool, seed: u64) -> Self {
        Self { wanted, link: None, redial: Redial::new(seed) }
    }

    /// How long the link may stay silent before it is closed.
    fn timeout(&self, route: Route) -> Duration {
        match self.link.as_ref().map(|link| (link.opened, link.rules, link.interval)) {
            // Allow for several late writes. An overloaded relay is slow, and watchers that redial
            // would only add to its load.
            Some((_, Some(rules), interval)) if route == Route::Feed => {
                rules.link_timeout + interval.max(rules.flush) * 3
            }
            Some((_, Some(rules), _)) => rules.link_timeout,
            Some((Some(_), ..)) => HELLO_TIMEOUT,
            _ => self.redial.dial_timeout(HELLO_TIMEOUT),
        }
    }

    fn deadline(&self, route: Route) -> Option<Moment> {
        match &self.link {
            Some(link) => earliest([Some(link.last_heard + self.timeout(route)), link.ping_at]),
            None => self.wanted.then_some(self.redial.dial_at),
        }
    }

    fn has(&self, id: LinkId) -> bool {
        self.link.as_ref().is_some_and(|link| link.id == id)
    }

    /// Starts a dial, if the route is wanted, has no link, and its back-off has ended.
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
            last_heard: now,
            ping_at: None,
            interval: Duration::ZERO,
            epoch: 0,
            round_trip: None,
        });
        Some(ClientOutput::Dial(id, route, self.redial.dial(now)))
    }
}

/// Keeps a link open on each route that the session wants.
pub struct Links<G: Game> {
    routes: ByRoute<RouteState>,
    /// The relay that last served the feed. It is cleared when that relay fails or drains.
    relay: Option<String>,
    /// The replacement for the feed link, while the current relay drains.
    successor: Option<Box<RouteState>>,
    feed_position: FeedPosition,
    /// The highest Lease epoch seen. A welcome with a lower one is from a host that has been
    /// replaced.
    lease_epoch: u64,
    /// The lineage in the last welcome that was accepted.
    lineage: Lineage,
    /// The number of watchers that was last reported to the session.
    audience: u32,
    setup: SetupReceiver,
    seed: u64,
    /// What the next ping reports to the host.
    ping: Ping,
    next_id: u64,
    failed: bool,
    out: VecDeque<ClientOutput<G>>,
}

impl<G: Game> Links<G> {
    /// Creates the machine, which starts by dialling the feed. `seed` determines the jitter of
    /// redials.
    pub fn new(seed: u64) -> Self {
        Self {
            routes: ByRoute {
                feed: RouteState::new(true, seed),
                host: RouteState::new(false, !seed),
            },
            relay: None,
            successor: None,
            feed_position: FeedPosition::default(),
            lease_epoch: 0,
            lineage: Lineage::default(),
            audience: 0,
            setup: SetupReceiver::default(),
            seed,
            ping: Ping::default(),
            next_id: 0,
            failed: false,
            out: VecDeque::new(),
        }
    }

    /// The relay that this client was redirected to. A relay serves any area, so the client can use
    /// it for other areas too.
    pub fn relay(&self) -> Option<&str> {
        self.relay.as_deref()
    }

    /// Tries this relay first, which saves a handshake with the directory.
    pub fn suggest_relay(&mut self, relay: Option<String>) {
        self.routes.feed.redial.suggest(relay);
    }

    fn find(&mut self, id: LinkId) -> Option<(Route, &mut LinkStatus)> {
        let route = ROUTES.into_iter().find(|&route| self.routes[route].has(id))?;
        Some((route, self.routes[route].link.as_mut()?))
    }

    /// Checks a welcome's lineage, so that both links stay in one incarnation of the area and two
    /// histories are never mixed. A relay may still be serving an earlier incarnation, so the
    /// host's lineage wins while the host link is up.
    fn accept_lineage(
        &mut self,
        now: Moment,
        route: Route,
        lineage: &Lineage,
    ) -> Result<(), CloseReason> {
        if self.lineage.id() == lineage.id() {
            return Ok(());
        }
        let stale = CloseReason::new(CloseCode::Stale, "the area has restarted");
        let welcomed = |route| self.routes[route].link.as_ref().filter(|link| link.rules.is_some());
        let feed = welcomed(Route::Feed).map(|link| link.id);
        let has_host = welcomed(Route::Host).is_some();
        match (route, feed) {
            (Route::Feed, _) if has_host || self.lineage.supersedes(lineage) => return Err(stale),
            (Route::Host, Some(feed)) => self.close(now, feed, stale),
            _ => {}
        }
        self.lineage = lineage.clone();
        Ok(())
    }

    /// Handles a message from a server. An error closes the link.
    fn receive(&mut self, now: Moment, id: LinkId, bytes: Bytes) -> Result<(), CloseReason> {
        // The successor replaces the feed link as soon as its first message arrives.
        if let Some(successor) = self.successor.take_if(|state| state.has(id)) {
            let old = std::mem::replace(&mut self.routes.feed, *successor).link;
            let close_reason = CloseReason::new(CloseCode::Done, "the watcher has moved");
            self.out
                .extend(old.map(|old| ClientOutput::Net(NetAction::Close(old.id, close_reason))));
            self.feed_position.note_switch();
        }
        let Some((route, _)) = self.find(id) else { return Ok(()) };
        let link = self.routes[route].link.as_mut().expect("the route was found by its link");
        let kind = ServerMessage::decode(bytes).ok().and_then(|message| message.kind);
        if let Some(Kind::Feed(Feed { audience, .. }) | Kind::Pong(Pong { audience, .. })) = kind
            && std::mem::replace(&mut self.audience, audience) != audience
        {
            self.out.push_back(ClientOutput::Session(SessionInput::Audience(audience)));
        }
        let output = match kind.ok_or_else(|| CloseReason::refused("a message cannot be read"))? {
            Kind::Welcome(welcome) => {
                check_epoch(&mut self.lease_epoch, &welcome)?;
                let rules = Rules::try_from(welcome.rules.unwrap_or_default());
                let rules = rules.map_err(CloseReason::refused)?;
                let lineage = Lineage::decode(welcome.lineage)?;
                self.accept_lineage(now, route, &lineage)?;
                self.setup.expect(welcome.setup_hash);
                let link = self.routes[route]
                    .link
                    .as_mut()
                    .expect("accepting a lineage closes only the other route's link");
                if link.rules.replace(rules).is_some_and(|before| before != rules) {
                    return Err(CloseReason::new(
                        CloseCode::Stale,
                        "the area's rules have changed",
                    ));
                }
                link.ping_at = (route == Route::Host).then_some(now);
                let sent = now.saturating_sub(
                    *link.round_trip.get_or_insert(now - link.opened.unwrap_or(now)),
                );
                link.epoch = welcome.epoch as u32;
                let sample = ClockSample { sent, received: now, clock: welcome.clock };

                link.last_heard = now;
                self.routes[route].redial.on_served(now);
                if route == Route::Feed {
                    // Remember the host's address, so that a first intent can dial it without going
                    // through a directory.
                    let host = (!welcome.host.is_empty()).then(|| printable(&welcome.host));
                    let here = self.routes.feed.redial.address();
                    self.relay = here.clone().filter(|_| host.is_some() && host != here);
                    self.routes.host.redial.suggest(host.or(here));
                }
                let info = WelcomeInfo {
                    rules,
                    sample,
                    lineage,
                    chosen_at_ms: welcome.chosen_at_ms,
                    epoch: welcome.epoch,
                    halt: Halt { resumes_at: welcome.resumes_at, paused: welcome.paused },
                };
                self.out
                    .push_back(ClientOutput::DeltaSync(DeltaSyncInput::Welcomed(id, route, info)));
                return Ok(());
            }
            // A datagram can overtake the welcome. It is safe to drop, because its contents will be
            // resent.
            _ if link.rules.is_none() => return Ok(()),
            // This pong was in flight while the clock was reset, so its reading is stale.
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
            Kind::SetupChunk(chunk) => {
                link.last_heard = now;
                let setup = self.setup.receive(id, chunk)?;
                self.out.extend(setup.map(|setup| ClientOutput::Repair(RepairInput::Setup(setup))));
                return Ok(());
            }
            Kind::DrainNotice(notice) if route == Route::Feed => {
                let mut state = RouteState::new(true, self.seed ^ id.0);
                state.redial.spread(now, Duration::from_millis(notice.within_ms.into()));
                state
                    .redial
                    .suggest((!notice.address.is_empty()).then(|| printable(&notice.address)));
                self.successor.get_or_insert(state.into());
                self.relay = None;
                return Ok(());
            }
            mut kind => {
                if let Kind::Feed(feed) = &mut kind {
                    let interval = Duration::from_millis(feed.interval_ms.into());
                    link.interval = interval.min(limits::LONGEST_FLUSH);
                    self.feed_position.trim(feed);
                } else if route == Route::Feed && matches!(kind, Kind::Start(_)) {
                    // The feed has skipped, so the tick from which the successor asked to resume is
                    // out of date.
                    link.last_heard = now;
                    self.feed_position = FeedPosition::default();
                    self.close_successor(
                        now,
                        CloseReason::new(CloseCode::Stale, "the feed has skipped ticks"),
                    );
                    self.out.push_back(ClientOutput::DeltaSync(DeltaSyncInput::Received(
                        id, route, kind,
                    )));
                    return Ok(());
                }
                ClientOutput::DeltaSync(DeltaSyncInput::Received(id, route, kind))
            }
        };
        link.last_heard = now;
        self.out.push_back(output);
        Ok(())
    }

    /// Closes a route's link from this side.
    fn close(&mut self, now: Moment, id: LinkId, close_reason: CloseReason) {
        if self.find(id).is_some() {
            self.out.push_back(ClientOutput::Net(NetAction::Close(id, close_reason.clone())));
            self.handle_closed(now, id, close_reason);
        }
    }

    /// Closes the successor's link, if it has one, and schedules a redial.
    fn close_successor(&mut self, now: Moment, close_reason: CloseReason) {
        let Some(state) = &mut self.successor else { return };
        if let Some(link) = state.link.take() {
            state.redial.on_closed(now, link.opened, &close_reason);
            if link.opened.is_none() {
                state.redial.stagger(self.audience);
            }
            self.out.push_back(ClientOutput::Net(NetAction::Close(link.id, close_reason)));
        }
    }

    /// Handles the end of a link or a dial: schedules a redial, tells the other machines, and fails
    /// the client if the reason is fatal.
    fn handle_closed(&mut self, now: Moment, id: LinkId, close_reason: CloseReason) {
        if self.successor.as_ref().is_some_and(|state| state.has(id)) {
            return self.close_successor(now, close_reason);
        }
        let Some((route, link)) = self.find(id) else { return };
        let opened = link.opened;
        if route == Route::Feed {
            self.close_successor(now, CloseReason::new(CloseCode::Done, "the link is not needed"));
            (self.successor, self.feed_position) = (None, FeedPosition::default());
        }
        let state = &mut self.routes[route];
        state.link = None;
        let redirected = state.wanted && state.redial.on_closed(now, opened, &close_reason);
        if route == Route::Feed && state.wanted && opened.is_none() {
            state.redial.stagger(self.audience);
        }
        let reason = printable(&close_reason.reason);
        let reason_if_lost = (state.wanted && !redirected).then(|| reason.clone());
        self.relay.take_if(|_| route == Route::Feed && reason_if_lost.is_some());
        self.out.push_back(ClientOutput::DeltaSync(DeltaSyncInput::Down(
            id,
            route,
            reason_if_lost,
        )));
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

    /// Asks for the next part of the setup on any welcomed link, unless one is on its way.
    fn fetch_setup(&mut self) {
        self.setup.forget(|id| !ROUTES.iter().any(|&route| self.routes[route].has(id)));
        let mut links = ROUTES.iter().filter_map(|&route| self.routes[route].link.as_ref());
        let welcomed = links.find(|link| link.rules.is_some());
        let request = welcomed.and_then(|link| self.setup.poll_request(link.id));
        self.out.extend(request.map(ClientOutput::Net));
    }

    /// Dials, closes or pings a route's link, whichever is due.
    fn maintain(&mut self, now: Moment, route: Route) {
        let state = &mut self.routes[route];
        state.wanted &= !self.failed;
        self.out.extend(state.dial(now, route, &mut self.next_id));
        let timeout = state.timeout(route);
        let Some(link) = &mut state.link else { return };
        let id = link.id;
        if !state.wanted {
            self.close(now, id, CloseReason::new(CloseCode::Done, "the link is not needed"));
        } else if now >= link.last_heard + timeout {
            self.close(now, id, CloseReason::silent(timeout));
        } else if link.ping_at.is_some_and(|ping_at| now >= ping_at) {
            // Ping twice as often in the first second, to synchronize the clock sooner.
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

    fn handle(&mut self, now: Moment, input: LinksInput) {
        match input {
            LinksInput::Want(wanted) => {
                for route in ROUTES {
                    self.routes[route].wanted = wanted[route];
                }
            }
            LinksInput::Opened(id) => {
                if let Some((route, link)) = self.find(id) {
                    (link.opened, link.last_heard) = (Some(now), now);
                    self.out.push_back(ClientOutput::DeltaSync(DeltaSyncInput::Opened(id, route)));
                } else if let Some(link) =
                    self.successor.as_mut().and_then(|state| state.link.as_mut())
                    && link.id == id
                {
                    (link.opened, link.last_heard) = (Some(now), now);
                    self.out
                        .push_back(ClientOutput::DeltaSync(DeltaSyncInput::SuccessorOpened(id)));
                }
            }
            LinksInput::Untrusted(reason) => self.fail(Error::new(ErrorKind::Untrusted, reason)),
            LinksInput::Net(id, NetEvent::Received(Channel::Bulk, bytes)) => {
                if self.find(id).is_some()
                    || self.successor.as_ref().is_some_and(|state| state.has(id))
                {
                    self.out.push_back(ClientOutput::Repair(RepairInput::Snapshot(id, bytes)));
                }
            }
            LinksInput::Net(id, NetEvent::Received(_, bytes)) => {
                if let Err(close_reason) = self.receive(now, id, bytes) {
                    self.close(now, id, close_reason);
                }
            }
            LinksInput::Net(id, NetEvent::Closed(close_reason)) => {
                self.handle_closed(now, id, close_reason)
            }
            // A client sends too little on the stream for a backlog to matter.
            LinksInput::Net(_, NetEvent::Backlogged(_)) => {}
            LinksInput::Diagnostics(input_delay, rollback) => {
                self.ping.input_delay = input_delay;
                self.ping.rollback = rollback.or(self.ping.rollback.take());
            }
            LinksInput::Anchor(anchor) => self.ping.anchor = anchor,
            LinksInput::Close(id, close_reason) => self.close(now, id, close_reason),
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        for route in ROUTES {
            self.maintain(now, route);
        }
        self.fetch_setup();
        let Some(state) = &mut self.successor else { return };
        self.out.extend(state.dial(now, Route::Feed, &mut self.next_id));
        if state.link.is_some() && state.deadline(Route::Feed).is_some_and(|at| at <= now) {
            self.close_successor(now, CloseReason::silent(HELLO_TIMEOUT));
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let successor = self.successor.as_ref().and_then(|state| state.deadline(Route::Feed));
        earliest(
            ROUTES.map(|route| self.routes[route].deadline(route)).into_iter().chain([successor]),
        )
    }

    fn poll_output(&mut self) -> Option<ClientOutput<G>> {
        self.out.pop_front()
    }
}
