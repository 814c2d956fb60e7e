//! A hosted client's link management. It dials and redials, detects timeouts, and samples the
//! host's clock.

mod feed_source;
mod pings;
mod receiving;
mod route_state;

use std::{collections::VecDeque, ops::Range};

use feed_source::FeedSource;
use hushnet_base::{
    Channel, CloseReason, Error, ErrorKind, HELLO_TIMEOUT, LinkId, Moment, NetAction, NetEvent,
    StateMachine, earliest, printable,
};
use hushnet_proto::{CloseCode, Credential, Ping, client_message};
use hushnet_protocol::{Lineage, SetupReceiver};
use hushnet_sim::Game;
use route_state::{LinkStatus, RouteState};

use super::{
    ClientOutput, DeltaSyncInput, LinksInput, RepairInput, Route, SessionInput,
    relay_switch::FeedPosition,
    route::ByRoute,
    segments::{SegmentReader, reads_segments},
};
use crate::ClientSettings;

const ROUTES: [Route; 2] = [Route::Feed, Route::Host];

/// Keeps a link open on each route that the session wants.
pub struct Links<G: Game> {
    routes: ByRoute<RouteState>,
    /// The relay that last served the feed. It is cleared when that relay fails or drains.
    relay: Option<String>,
    /// The replacement for the feed link, while the current relay drains.
    successor: Option<Box<RouteState>>,
    feed_position: FeedPosition,
    source: FeedSource,
    /// Set while the feed link reads segments. The id is that link's.
    reader: Option<(LinkId, Box<SegmentReader>)>,
    credential: Credential,
    replay: Option<Range<u64>>,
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
    /// Creates the machine, which starts by dialling the feed.
    pub fn new(settings: &ClientSettings) -> Self {
        let seed = settings.instance;
        Self {
            routes: ByRoute {
                feed: RouteState::new(true, seed),
                host: RouteState::new(false, !seed),
            },
            relay: None,
            successor: None,
            feed_position: FeedPosition::default(),
            source: FeedSource::new(settings.feed),
            reader: None,
            credential: settings.credential.clone(),
            replay: settings.replay.clone(),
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

    fn note_opened(&mut self, now: Moment, id: LinkId) {
        if let Some((route, link)) = self.find(id) {
            (link.opened, link.last_heard) = (Some(now), now);
            self.out.push_back(ClientOutput::DeltaSync(DeltaSyncInput::Opened(id, route)));
        } else if let Some(link) = self.successor.as_mut().and_then(|state| state.link.as_mut())
            && link.id == id
        {
            (link.opened, link.last_heard) = (Some(now), now);
            self.out.push_back(ClientOutput::DeltaSync(DeltaSyncInput::SuccessorOpened(id)));
        }
    }

    /// Closes a route's link from this side.
    fn close(&mut self, now: Moment, id: LinkId, close_reason: CloseReason) {
        if self.find(id).is_some() {
            let action = NetAction::Close(id, close_reason.clone());
            self.out.extend((!reads_segments(id)).then_some(ClientOutput::Net(action)));
            self.drop_reader(id);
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
        let mut redirected = state.wanted && state.redial.on_closed(now, opened, &close_reason);
        let switches = route == Route::Feed && self.source.note_closed(&close_reason);
        if switches {
            state.redial.suggest(None);
        }
        if switches && close_reason.code == CloseCode::Full {
            (state.redial.dial_at, redirected) = (now, true);
        }
        // A cache needs no protection from an audience that arrives at once.
        if route == Route::Feed && state.wanted && opened.is_none() && !self.source.uses_segments {
            state.redial.stagger(self.audience);
        }
        let reason_if_lost = (state.wanted && !redirected).then(|| printable(&close_reason.reason));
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
        self.fail(Error::of_close(kind, &close_reason));
    }

    fn fail(&mut self, error: Error) {
        self.failed = true;
        self.out.push_back(ClientOutput::Session(SessionInput::Failed(error)));
    }

    /// Asks for the next part of the setup on any welcomed link, unless one is on its way.
    fn fetch_setup(&mut self) {
        self.setup.forget(|id| !ROUTES.iter().any(|&route| self.routes[route].has(id)));
        let mut links = ROUTES.iter().filter_map(|&route| self.routes[route].link.as_ref());
        let welcomed = links.find(|link| link.rules.is_some() && !reads_segments(link.id));
        let request = welcomed.and_then(|link| self.setup.poll_request(link.id));
        self.out.extend(request.map(ClientOutput::Net));
    }

    /// Dials, closes or pings a route's link, whichever is due.
    fn maintain(&mut self, now: Moment, route: Route) {
        let state = &mut self.routes[route];
        state.wanted &= !self.failed;
        let for_segments = route == Route::Feed && self.source.uses_segments;
        match state.dial(now, &mut self.next_id, for_segments) {
            Some((id, _)) if for_segments => self.open_reader(now, id),
            Some((id, address)) => self.out.push_back(ClientOutput::Dial(id, route, address)),
            None => {}
        }
        let state = &mut self.routes[route];
        let timeout = state.timeout(route);
        let Some(link) = &mut state.link else { return };
        let id = link.id;
        if !state.wanted {
            self.close(now, id, CloseReason::new(CloseCode::Done, "the link is not needed"));
        } else if now >= link.last_heard + timeout && !reads_segments(id) {
            self.close(now, id, CloseReason::silent(timeout));
        } else if link.pings.as_mut().is_some_and(|pings| pings.poll(now)) {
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
            LinksInput::Opened(id) => self.note_opened(now, id),
            LinksInput::Untrusted(reason) => self.fail(Error::new(ErrorKind::Untrusted, reason)),
            LinksInput::Net(id, event)
                if let Some((_, reader)) = &mut self.reader
                    && reader.has_request(id) =>
            {
                reader.handle_response(now, id, event);
            }
            LinksInput::Send(id, bytes) => {
                if let Some((_, reader)) = self.reader.as_mut().filter(|(own, _)| *own == id) {
                    reader.handle_message(now, bytes);
                }
            }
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
        self.run_reader(now);
        self.fetch_setup();
        let Some(state) = &mut self.successor else { return };
        let dial = state.dial(now, &mut self.next_id, false);
        self.out.extend(dial.map(|(id, address)| ClientOutput::Dial(id, Route::Feed, address)));
        if state.link.is_some() && state.deadline(Route::Feed).is_some_and(|at| at <= now) {
            self.close_successor(now, CloseReason::silent(HELLO_TIMEOUT));
        }
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let successor = self.successor.as_ref().and_then(|state| state.deadline(Route::Feed));
        let reader = self.reader.as_ref().and_then(|(_, reader)| reader.deadline());
        let [feed, host] = ROUTES.map(|route| self.routes[route].deadline(route));
        earliest([feed, host, successor, reader])
    }

    fn poll_output(&mut self) -> Option<ClientOutput<G>> {
        self.out.pop_front()
    }
}
