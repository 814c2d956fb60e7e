//! Connects browsers to a node. It serves the page and the feed over HTTP, and accepts links by
//! WebTransport on the node's UDP port and by WebSocket on its TCP ports.
//!
//! A browser's first two messages are its secret and its hello. Each message to it on the ordered
//! stream begins with a `Kind`, so that the close reason can be sent as a message.
//! Neither transport's own close can carry all of that reason.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this crate does I/O")]

mod certificates;
mod exchange;
mod feed;
mod http;
mod page;
mod page_settings;
mod passes;
mod ports;
mod posts;
mod secret;
mod state;
mod visitor;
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
    Extension, Router,
    extract::{Request, State},
    http::{HeaderMap, Uri, header},
    middleware::{Next, from_fn},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use hushnet_admin::Port;
use hushnet_base::Error;
use hushnet_node::Node;
use hushnet_transport::{addresses_of, fingerprint_of};
pub use page::Page;
pub use ports::{BrowserSettings, PortSettings, Ports};
use serde_json::json;
use state::Shared;

use crate::{
    certificates::Certificates, passes::Passes, visitor::Visitor, webtransport::WebTransport,
};

/// The most connections on one port that have not been upgraded to WebSockets.
const MAX_HTTP_CONNECTIONS: usize = 16_384;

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
    shared: Arc<Shared>,
}

impl Gateway {
    /// Starts to accept WebTransport links. Also raises the process's limit on open files.
    pub fn open(
        node: &Node,
        event_info: EventInfo,
        page: Option<Page>,
        settings: &BrowserSettings,
    ) -> Self {
        let (acceptor, key) = (node.acceptor().clone(), node.identity().to_bytes());
        let certificates = (!settings.no_webtransport).then(|| Arc::new(Certificates::new(&key)));
        if let Some(certificates) = certificates.clone() {
            acceptor.listener.serve_browsers(WebTransport(certificates));
        }
        let event = json!({
            "game": event_info.game,
            "area": node.url().area().as_str(),
            "address": addresses_of(node.url()),
            "advertised": event_info.advertised,
            "others": event_info.others.iter().flat_map(|all| all.split(',')).collect::<Vec<_>>(),
            "cdn": settings.cdn.as_ref().map(|cdn| cdn.below("").to_string()),
            "renewal": settings.renewal_url.as_ref().map(ToString::to_string),
        });
        // WebSockets may use half of the file descriptors, and other connections three eighths. The
        // rest is left for journals and operators.
        let file_limit = rlimit::increase_nofile_limit(1 << 22).unwrap_or(1024) as usize;
        let shared = Arc::new(Shared {
            node_state: node.node_state().clone(),
            own_key: fingerprint_of(node.identity()),
            game: event_info.game,
            certificates,
            tls: node.certificate().for_tcp(&["h2", "http/1.1"]).map(Into::into),
            page,
            event,
            passes: node.minter().map(|_| Passes::new(&key, acceptor.access().pass_rotation)),
            downloads: Default::default(),
            open_websockets: AtomicUsize::new(0),
            refused_websockets: AtomicUsize::new(0),
            max_websockets: file_limit / 2,
            max_http_connections: (file_limit / 8 * 3).clamp(1, MAX_HTTP_CONNECTIONS),
            visited: AtomicBool::new(false),
            stop: node.node_state().stopping(),
            acceptor,
        });
        Self { shared }
    }

    /// Serves the page, the feed, WebSockets and `extra_routes` until the node stops. Returns the
    /// bound address.
    pub fn serve(&self, address: SocketAddr, extra_routes: Router) -> Result<SocketAddr, Error> {
        let port = Port::patient(http::runtime(), address, self.shared.max_http_connections)?;
        let mut router = Router::new()
            .route("/event.json", get(describe))
            .route("/link", get(websocket::upgrade))
            .route("/feed/pass", post(posts::pass))
            .route("/feed/voices", post(posts::voices))
            .route("/feed/{area}/{*object}", get(feed::get))
            .fallback(get(serve_page));
        if self.shared.tls.is_some() {
            router = router.layer(from_fn(redirect_to_https));
        }
        let extra_routes = extra_routes.layer(from_fn(hide_metrics));
        let router = extra_routes.fallback_service(router.with_state(self.shared.clone()));
        let address = port.address;
        let serving = http::serve(port, router, self.shared.clone());
        http::runtime().spawn(self.shared.stop.clone().run_until_cancelled_owned(serving));
        Ok(address)
    }

    /// Like [`serve`](Self::serve), on the TCP port with the same number as the node's UDP port. A
    /// cache has its origin there.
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

/// A node with a certificate speaks plain HTTP only with its own machine and its trusted proxies.
async fn redirect_to_https(
    Extension(visitor): Extension<Visitor>,
    request: Request,
    next: Next,
) -> Response {
    if visitor.is_private || visitor.is_proxied {
        return next.run(request).await;
    }
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let host = host.or(request.uri().authority().map(|it| it.as_str())).unwrap_or_default();
    Redirect::temporary(&format!("https://{host}{}", request.uri().path())).into_response()
}

/// A port on loopback serves the metrics, but not to those whom a proxy brings there.
async fn hide_metrics(
    Extension(visitor): Extension<Visitor>,
    request: Request,
    next: Next,
) -> Response {
    if request.uri().path() == "/metrics" && !visitor.address.ip().is_loopback() {
        return axum::http::StatusCode::NOT_FOUND.into_response();
    }
    next.run(request).await
}

async fn describe(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    shared.visited.store(true, Relaxed);
    let mut event = shared.event.clone();
    let hashes = shared.certificates.as_ref().map(|all| all.hashes(certificates::now()));
    event["certificates"] = hashes.unwrap_or_default().into();
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::CACHE_CONTROL, http::BRIEFLY),
        http::ANY_ORIGIN,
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
