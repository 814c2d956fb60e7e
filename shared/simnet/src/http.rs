//! Stands in for the gateway and the cache between a client's HTTP requests and a fan-out.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use hushnet_base::{Channel, ClientId, CloseReason, HttpRequest, LinkId, NetAction, NetEvent, Rng};
use hushnet_proto::{
    CloseCode, Fetch, Post, ServerMessage, client_message, hello::Purpose, server_message::Kind,
};
use hushnet_protocol::{admission::hello, segments::FeedPath};
use prost::Message;

use crate::network::Network;

/// How long the cache keeps a body that changes. nginx counts whole seconds, and so keeps it for up
/// to two.
const BRIEFLY: Duration = Duration::from_millis(1900);
/// Marks the ids of the links that carry requests.
const REQUEST_LINK: u64 = 1 << 60;

/// One cache for all clients. Half of the requests pass it by, as if they came from other places.
#[derive(Default)]
pub(crate) struct Cache {
    /// Each body by its URL, with the time at which it expires.
    bodies: BTreeMap<String, (Bytes, Duration)>,
    /// How often a URL whose body never changes has had a second body.
    pub conflicts: u64,
}

struct Request {
    /// The client's id for the request.
    id: LinkId,
    /// The URL of a GET.
    path: Option<String>,
    first_message: NetAction,
    body: Vec<u8>,
}

/// One client's open requests, by the links that carry them.
pub(crate) struct Requests {
    node: usize,
    identity: ClientId,
    /// The servers among which the cache chooses. With none, it asks the client's entry point.
    origins: Vec<String>,
    open: BTreeMap<LinkId, Request>,
    last_link: u64,
    rng: Rng,
}

fn whole() -> NetEvent {
    NetEvent::Closed(CloseReason::new(CloseCode::Done, ""))
}

impl Requests {
    pub fn new(node: usize, identity: ClientId, origins: Vec<String>, seed: u64) -> Self {
        Self {
            node,
            identity,
            origins,
            open: BTreeMap::new(),
            last_link: REQUEST_LINK,
            rng: Rng::new(seed),
        }
    }

    pub fn is_carrier(link: LinkId) -> bool {
        link.0 & REQUEST_LINK != 0
    }

    pub fn start(
        &mut self,
        time: Duration,
        game: &str,
        id: LinkId,
        request: HttpRequest,
        net: &mut Network,
    ) {
        let cached = net.cache.bodies.get(&request.path).filter(|(_, until)| time < *until);
        if let Some((body, _)) = cached.filter(|_| self.rng.chance(1, 2)) {
            for event in [NetEvent::Received(Channel::Stream, body.clone()), whole()] {
                net.report(self.node, id, event);
            }
            return;
        }
        let first_message = match (&request.body, FeedPath::parse(&request.path)) {
            (Some(body), _) => {
                let hello = Post::decode(body.clone()).ok().and_then(|post| post.hello);
                NetAction::to_server(
                    id,
                    client_message::Kind::Hello(hello.expect("a POST has a hello")),
                )
            }
            (None, path) => {
                let FeedPath { area, object, .. } = path.expect("a client makes valid URLs");
                hello(id, game, &area, Purpose::Fetch(Fetch { object: Some(object) }))
            }
        };
        let (path, origin) =
            (request.body.is_none().then_some(request.path), self.rng.pick(&self.origins).cloned());
        self.send(time, Request { id, path, first_message, body: Vec::new() }, origin, net);
    }

    fn send(
        &mut self,
        time: Duration,
        request: Request,
        address: Option<String>,
        net: &mut Network,
    ) {
        self.last_link += 1;
        let (link, identity) =
            (LinkId(self.last_link), request.path.is_none().then_some(self.identity));
        net.reuse_connection(time, (self.node, link), address, identity);
        if let NetAction::Send(_, channel, bytes) = request.first_message.clone() {
            net.act(time, self.node, NetAction::Send(link, channel, bytes));
        }
        self.open.insert(link, request);
    }

    /// Cancels the request with this id, if there is one.
    pub fn cancel(&mut self, time: Duration, id: LinkId, net: &mut Network) {
        for (link, _) in self.open.extract_if(.., |_, request| request.id == id) {
            net.act(time, self.node, NetAction::Close(link, CloseReason::new(CloseCode::Done, "")));
        }
    }

    /// Handles an event of a link that carries a request, and reports what the client's driver would.
    pub fn handle(&mut self, time: Duration, link: LinkId, event: NetEvent, net: &mut Network) {
        let Some(request) = self.open.get_mut(&link) else { return };
        let id = request.id;
        let (data, is_last, is_immutable) = match event {
            NetEvent::Received(Channel::Bulk, data) => (data, true, true),
            NetEvent::Received(_, bytes) => match ServerMessage::decode(bytes).map(|it| it.kind) {
                Ok(Some(Kind::Part(part))) => (part.data, part.is_last, part.is_immutable),
                Ok(Some(Kind::Receipts(all))) => (all.encode_to_vec().into(), true, false),
                _ => return,
            },
            NetEvent::Closed(close_reason) => {
                let request = self.open.remove(&link).expect("the request was found above");
                return match close_reason.code {
                    CloseCode::Moved if request.body.is_empty() => {
                        self.send(time, request, close_reason.address, net)
                    }
                    CloseCode::Done if request.path.is_none() => net.report(self.node, id, whole()),
                    _ => {
                        let (status, body) = close_reason.to_http();
                        net.report(
                            self.node,
                            id,
                            NetEvent::Closed(CloseReason::from_http(status, &body)),
                        );
                    }
                };
            }
            NetEvent::Backlogged(_) => return,
        };
        request.body.extend_from_slice(&data);
        net.report(self.node, id, NetEvent::Received(Channel::Stream, data));
        if is_last {
            if let Some(path) = request.path.take() {
                let until = if is_immutable { Duration::MAX } else { time + BRIEFLY };
                net.cache.store(path, std::mem::take(&mut request.body).into(), until);
            }
            net.report(self.node, id, whole());
            self.cancel(time, id, net);
        }
    }
}

impl Cache {
    fn store(&mut self, path: String, body: Bytes, until: Duration) {
        match self.bodies.get(&path) {
            Some((known, kept_until)) if *kept_until == Duration::MAX => {
                self.conflicts += u64::from(until == Duration::MAX && *known != body)
            }
            _ => drop(self.bodies.insert(path, (body, until))),
        }
    }
}
