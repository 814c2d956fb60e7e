//! Lets browsers into a node: it serves the page, and takes links by WebTransport on the node's UDP
//! port and by WebSocket on its TCP ports.
//!
//! A browser's first two messages are its secret and its hello. What it is sent on its ordered
//! stream begins with a [`Kind`], because neither kind of link can say enough when it closes.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod certificates;
mod http;
mod page;
mod websocket;
mod webtransport;

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, extract::State, http::header, response::IntoResponse, routing::get};
use bytes::Bytes;
use hushnet_admin::Port;
use hushnet_proto::CloseCode;
use hushnet_service::{Entrance, Node};
use hushnet_sync::{
    Closure,
    client::{Error, key_of_secret},
};
use hushnet_transport::{Fingerprint, Greeting, Link, Reader, addresses_of};
pub use page::Page;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{certificates::Certificates, webtransport::WebTransport};

/// How long a browser gets to read why its link has ended.
const FAREWELL: Duration = Duration::from_secs(2);
/// Connections on one port that are no link yet.
const REQUESTS: usize = 1024;

/// The first byte of a WebSocket's message, and of those on a WebTransport's stream to the browser.
#[derive(Clone, Copy)]
enum Kind {
    Ordered = 0,
    Datagram = 1,
    /// The length of a bulk message, as four big-endian bytes. Any that was under way is cancelled.
    Bulk = 2,
    Piece = 3,
    /// The close code as one byte, and the closure's text.
    Closure = 4,
}

fn encode_closure(closure: &Closure) -> Vec<u8> {
    [&[closure.code as u8], closure.to_text().as_bytes()].concat()
}

fn decode_closure(code: u32, reason: &str) -> Closure {
    let code = i32::try_from(code).ok().and_then(|code| CloseCode::try_from(code).ok());
    Closure::from_text(code.unwrap_or_default(), reason)
}

fn greeting((link, reader): (Link, Reader), secret: &[u8], hello: Bytes) -> Option<Greeting> {
    let refuse =
        |_: &_| link.close(&Closure::refused("a browser must start with a secret of 32 bytes"));
    let key = Fingerprint(key_of_secret(secret.try_into().inspect_err(refuse).ok()?));
    Some(Greeting { link, reader, key, hello })
}

/// What a page is told of its event.
pub struct Poster {
    /// The game's name and version.
    pub game: &'static str,
    /// Whether the node's address is one that an operator has given. If not, browsers reach it
    /// by the name that they have loaded the page from.
    pub advertised: bool,
    /// Where they go if this node does not take them: `HOST:PORT`, with commas between several.
    pub others: Option<String>,
}

struct Shared {
    entrance: Entrance,
    certificates: Arc<Certificates>,
    page: Option<Page>,
    event: serde_json::Value,
    /// The WebSockets that are open, and how many the process has files for.
    sockets: (AtomicUsize, usize),
    visited: AtomicBool,
    stop: CancellationToken,
}

/// A node's side that faces browsers.
pub struct Gateway<'a> {
    node: &'a Node,
    shared: Arc<Shared>,
    requests: usize,
}

impl<'a> Gateway<'a> {
    /// Takes links by WebTransport from now on. It raises the process's limit on open files.
    pub fn open(node: &'a Node, poster: Poster, page: Option<Page>) -> Self {
        let (entrance, stop) = (node.entrance().clone(), node.bureau().stopping());
        let certificates = Arc::new(Certificates::new(&node.identity().to_bytes()));
        entrance.listener.serve_browsers(WebTransport(certificates.clone()));
        let event = json!({
            "game": poster.game,
            "area": node.url().area().as_str(),
            "address": addresses_of(node.url()),
            "advertised": poster.advertised,
            "others": poster.others.iter().flat_map(|all| all.split(',')).collect::<Vec<_>>(),
        });
        // Half is left for journals, operators and requests.
        let files = rlimit::increase_nofile_limit(1 << 22).unwrap_or(1024) as usize;
        let (sockets, visited) = ((AtomicUsize::new(0), files / 2), AtomicBool::new(false));
        let shared =
            Arc::new(Shared { entrance, certificates, page, event, sockets, visited, stop });
        Self { node, shared, requests: (files / 8).clamp(1, REQUESTS) }
    }

    /// Serves the page, WebSockets and any further routes until the node stops. Returns the address.
    pub fn serve(&self, address: SocketAddr, further: Router) -> Result<SocketAddr, Error> {
        let port = Port::bind(address, self.requests)?;
        let router = Router::new()
            .route("/event.json", get(describe))
            .route("/link", get(websocket::upgrade))
            .fallback(get(page::serve))
            .with_state(self.shared.clone())
            .merge(further);
        let (address, tls) = (port.address, self.node.certificate().for_tcp("http/1.1"));
        let serving = http::serve(port, router, tls.map(Into::into));
        self.node.spawn(|stop| async move { _ = stop.run_until_cancelled(serving).await });
        Ok(address)
    }

    /// Does so on the TCP port that has the number of the node's UDP port. That is where a browser
    /// looks for a node that another has named.
    pub fn serve_beside_udp(&self) -> Result<SocketAddr, Error> {
        let address = self.shared.entrance.listener.address();
        self.serve(address.expect("a bound socket has an address"), Router::new())
    }

    /// Tells whether any page has asked about the event so far.
    pub fn visited(&self) -> impl Fn() -> bool + use<> {
        let shared = self.shared.clone();
        move || shared.visited.load(Relaxed)
    }
}

async fn describe(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    shared.visited.store(true, Relaxed);
    let mut event = shared.event.clone();
    event["certificates"] = shared.certificates.hashes(certificates::now()).into();
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::CACHE_CONTROL, "no-store"),
        // A page may live on a site of its own.
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    ];
    (headers, event.to_string())
}
