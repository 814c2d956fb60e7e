//! Lets browsers into a node: it serves the page, and takes links by WebTransport on the node's UDP
//! port and by WebSocket on its TCP ports.
//!
//! A browser's first two messages are its secret and its hello. What it is sent on its ordered
//! stream begins with a [`Kind`], because neither kind of link can say enough when it closes.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod certificates;
mod framing;
mod http;
mod page;
mod state;
mod websocket;
mod webtransport;

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, Uri, header},
    response::{IntoResponse, Response},
    routing::get,
};
use hushnet_admin::Port;
use hushnet_base::Error;
use hushnet_node::Node;
use hushnet_transport::addresses_of;
pub use page::Page;
use serde_json::json;
use state::Shared;

use crate::{certificates::Certificates, webtransport::WebTransport};

/// Connections on one port that are no link yet.
const REQUESTS: usize = 1024;

/// What a page is told of its event.
pub struct EventInfo {
    /// The game's name and version.
    pub game: &'static str,
    /// Whether the node's address is one that an operator has given. If not, browsers reach it
    /// by the name that they have loaded the page from.
    pub advertised: bool,
    /// Where they go if this node does not take them: `HOST:PORT`, with commas between several.
    pub others: Option<String>,
}

/// A node's side that faces browsers.
pub struct Gateway<'a> {
    node: &'a Node,
    shared: Arc<Shared>,
    requests: usize,
}

impl<'a> Gateway<'a> {
    /// Takes links by WebTransport from now on. It raises the process's limit on open files.
    pub fn open(node: &'a Node, event_info: EventInfo, page: Option<Page>) -> Self {
        let (acceptor, stop) = (node.acceptor().clone(), node.node_state().stopping());
        let certificates = Arc::new(Certificates::new(&node.identity().to_bytes()));
        acceptor.listener.serve_browsers(WebTransport(certificates.clone()));
        let event = json!({
            "game": event_info.game,
            "area": node.url().area().as_str(),
            "address": addresses_of(node.url()),
            "advertised": event_info.advertised,
            "others": event_info.others.iter().flat_map(|all| all.split(',')).collect::<Vec<_>>(),
        });
        // Half is left for journals, operators and requests.
        let files = rlimit::increase_nofile_limit(1 << 22).unwrap_or(1024) as usize;
        let (sockets, visited) = ((AtomicUsize::new(0), files / 2), AtomicBool::new(false));
        let shared =
            Arc::new(Shared { acceptor, certificates, page, event, sockets, visited, stop });
        Self { node, shared, requests: (files / 8).clamp(1, REQUESTS) }
    }

    /// Serves the page, WebSockets and any further routes until the node stops. Returns the address.
    pub fn serve(&self, address: SocketAddr, further: Router) -> Result<SocketAddr, Error> {
        let port = Port::bind(address, self.requests)?;
        let router = Router::new()
            .route("/event.json", get(describe))
            .route("/link", get(websocket::upgrade))
            .fallback(get(serve_page))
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
        let address = self.shared.acceptor.listener.address();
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

async fn serve_page(State(shared): State<Arc<Shared>>, uri: Uri, asked: HeaderMap) -> Response {
    page::respond(shared.page.as_ref(), &uri, &asked)
}
