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
    port::{CONNECTIONS, Port},
};

/// What a port serves beside the two probes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    /// Only what anybody may see.
    Public,
    /// The metrics too.
    All,
}

/// Their routes.
pub fn routes(node: &Node, pages: Pages) -> Router {
    let mut router =
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    if pages == Pages::All {
        router = router.route("/metrics", get(scrape));
    }
    router.with_state(node.node_state().clone())
}

/// Serves all three on a port of their own, until the node stops. Returns the address.
pub fn serve_metrics(node: &Node, address: SocketAddr) -> Result<SocketAddr, Error> {
    let port = Port::bind(address, CONNECTIONS)?;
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
    // A scrape visits every area, so however many come, one runs at a time.
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let text =
        tokio::task::spawn_blocking(move || (metrics::render(&node_state), drop(turn)).0).await;
    let text = text.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
