//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use hushnet_base::Error;
use hushnet_node::{Node, NodeState};
use tokio::sync::Mutex;

use crate::{
    metrics,
    port::{OPERATOR_CONNECTIONS, Port},
};

/// Which routes a port serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    /// Only the two health probes, which anybody may see.
    Public,
    /// The health probes and the metrics.
    All,
}

/// The routes for the health probes, and for the metrics if `pages` includes them.
pub fn routes(node: &Node, pages: Pages) -> Router {
    let mut router =
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    if pages == Pages::All {
        router = router.route("/metrics", get(scrape));
    }
    router.with_state(node.node_state().clone())
}

/// Serves the metrics and the health probes on a port of their own, until the node stops. Returns
/// the bound address.
pub fn serve_metrics(node: &Node, address: SocketAddr) -> Result<SocketAddr, Error> {
    let port = Port::bind(address, OPERATOR_CONNECTIONS)?;
    let address = port.address;
    let serving = axum::serve(port, routes(node, Pages::All)).into_future();
    node.spawn(|stop| async move { drop(stop.run_until_cancelled(serving).await) });
    Ok(address)
}

async fn ready(State(node_state): State<Arc<NodeState>>) -> impl IntoResponse {
    match node_state.unready() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}

async fn scrape(State(node_state): State<Arc<NodeState>>) -> impl IntoResponse {
    // A scrape iterates over every area, so only one runs at a time.
    static SCRAPE_LOCK: Mutex<()> = Mutex::const_new(());
    let guard = SCRAPE_LOCK.lock().await;
    let text =
        tokio::task::spawn_blocking(move || (metrics::render(&node_state), drop(guard)).0).await;
    let text = text.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
