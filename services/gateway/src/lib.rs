//! Connects browsers to a node. It serves the page, and accepts links by WebTransport on the node's
//! UDP port and by WebSocket on its TCP ports.
//!
//! A browser's first two messages are its secret and its hello. Each message to it on the ordered
//! stream begins with a [`Kind`](framing::Kind), so that the close reason can be sent as a message.
//! Neither transport's own close can carry all of that reason.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod certificates;
mod framing;
mod http;
mod page;
mod ports;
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
pub use ports::{PortSettings, Ports};
use serde_json::json;
use state::Shared;
use tokio_rustls::TlsAcceptor;

use crate::{certificates::Certificates, webtransport::WebTransport};

/// The most connections on one port that have not been upgraded to WebSockets.
const MAX_HTTP_CONNECTIONS: usize = 1024;

/// What `/event.json` tells a page about the event.
pub struct EventInfo {
    /// The game's name and version.
    pub game: &'static str,
    /// Whether an operator has set the node's address. If not, browsers reach the node by the host
    /// name from which they loaded the page.
    pub advertised: bool,
    /// Where browsers go if this node does not accept them: one or more `HOST:PORT`, separated by
    /// commas.
    pub others: Option<String>,
}

/// The browser-facing side of a node.
pub struct Gateway {
    /// The TLS settings of its TCP ports, if the node has a certificate.
    tls: Option<TlsAcceptor>,
    shared: Arc<Shared>,
    max_http_connections: usize,
}

impl Gateway {
    /// Starts to accept WebTransport links. Also raises the process's limit on open files.
    pub fn open(node: &Node, event_info: EventInfo, page: Option<Page>) -> Self {
        let acceptor = node.acceptor().clone();
        let stop = node.node_state().stopping();
        let certificates = Arc::new(Certificates::new(&node.identity().to_bytes()));
        acceptor.listener.serve_browsers(WebTransport(certificates.clone()));
        let event = json!({
            "game": event_info.game,
            "area": node.url().area().as_str(),
            "address": addresses_of(node.url()),
            "advertised": event_info.advertised,
            "others": event_info.others.iter().flat_map(|all| all.split(',')).collect::<Vec<_>>(),
        });
        // WebSockets may use half of the file descriptors. The rest is left for journals, operators
        // and HTTP requests.
        let file_limit = rlimit::increase_nofile_limit(1 << 22).unwrap_or(1024) as usize;
        let shared = Arc::new(Shared {
            acceptor,
            certificates,
            page,
            event,
            open_websockets: AtomicUsize::new(0),
            max_websockets: file_limit / 2,
            visited: AtomicBool::new(false),
            stop,
        });
        let tls = node.certificate().for_tcp("http/1.1").map(Into::into);
        Self { tls, shared, max_http_connections: (file_limit / 8).clamp(1, MAX_HTTP_CONNECTIONS) }
    }

    /// Serves the page, WebSockets and `extra_routes` until the node stops. Returns the bound
    /// address.
    pub fn serve(&self, address: SocketAddr, extra_routes: Router) -> Result<SocketAddr, Error> {
        let port = Port::bind(address, self.max_http_connections)?;
        let router = Router::new()
            .route("/event.json", get(describe))
            .route("/link", get(websocket::upgrade))
            .fallback(get(serve_page))
            .with_state(self.shared.clone())
            .merge(extra_routes);
        let address = port.address;
        let serving = http::serve(port, router, self.tls.clone());
        hushnet_runtime::runtime()
            .spawn(self.shared.stop.clone().run_until_cancelled_owned(serving));
        Ok(address)
    }

    /// Like [`serve`](Self::serve), on the TCP port with the same number as the node's UDP port. A
    /// browser that is redirected to this node connects there.
    pub fn serve_beside_udp(&self) -> Result<SocketAddr, Error> {
        self.serve(self.udp_address(), Router::new())
    }

    pub(crate) fn udp_address(&self) -> SocketAddr {
        self.shared.acceptor.listener.address().expect("a bound socket has an address")
    }

    /// Returns a function that says whether any page has fetched `/event.json` yet.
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
        // The page may be hosted on another origin.
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    ];
    (headers, event.to_string())
}

async fn serve_page(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    request_headers: HeaderMap,
) -> Response {
    page::respond(shared.page.as_ref(), &uri, &request_headers)
}
