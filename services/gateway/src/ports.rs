//! Opens a node's TCP ports: for browsers, for the admin API, and for metrics.

use std::{net::SocketAddr, time::Duration};

use hushnet_admin::{Pages, Tokens, routes, serve_grpc, serve_metrics};
use hushnet_base::Error;
use hushnet_http::WebUrl;
use hushnet_node::Node;

use crate::{EventInfo, Gateway, Page};

/// How often a TCP port that is in use is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// What pages are told about how to connect.
#[derive(Clone, Debug, Default)]
pub struct BrowserSettings {
    /// The cache from which pages fetch the feed.
    pub cdn: Option<WebUrl>,
    /// Where a page gets its next ticket.
    pub renewal_url: Option<WebUrl>,
    /// Whether browsers cannot reach the node's UDP port, and so should not try.
    pub no_webtransport: bool,
}

/// Which TCP ports a node opens.
#[derive(Default)]
pub struct PortSettings {
    /// The address of the admin API.
    pub admin: Option<SocketAddr>,
    /// The tokens of the admin API.
    pub tokens: Tokens,
    /// An address for the page and the health checks.
    pub http: Option<SocketAddr>,
    /// An address for the metrics and the health checks.
    pub metrics: Option<SocketAddr>,
    /// The page for browsers.
    pub page: Option<Page>,
    /// Whether browsers are served even with no page and no `http` address, for a page that is
    /// hosted elsewhere.
    pub serves_browsers: bool,
    /// How they connect.
    pub browsers: BrowserSettings,
}

/// The addresses that were bound.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ports {
    /// The admin API.
    pub admin: Option<SocketAddr>,
    /// The page and the health checks.
    pub http: Option<SocketAddr>,
    /// The metrics and the health checks.
    pub metrics: Option<SocketAddr>,
    /// Where the page is best reached, if there is one.
    pub page: Option<SocketAddr>,
}

impl PortSettings {
    /// Serves the ports until the node stops. The node is not ready before they are all open.
    pub fn open(self, node: &Node, event_info: EventInfo) -> Result<Ports, Error> {
        let node_state = node.node_state().clone();
        node_state.set_awaits_tcp(true);
        let admin = self.admin.map(|at| serve_grpc(node, at, self.tokens.clone())).transpose()?;
        let metrics = self.metrics.map(|at| serve_metrics(node, at)).transpose()?;
        let has_page = self.page.is_some();
        if !(self.serves_browsers || has_page || self.http.is_some() || self.browsers.cdn.is_some())
        {
            node_state.set_awaits_tcp(false);
            return Ok(Ports { admin, metrics, http: None, page: None });
        }
        let gateway = Gateway::open(node, event_info, self.page, &self.browsers);
        let serve_http = |at| gateway.serve(at, routes(node, pages_at(at, metrics.is_some())));
        let http = self.http.map(serve_http).transpose()?;
        let beside_udp = match http.filter(|http| http.port() == gateway.udp_address().port()) {
            Some(http) => Ok(http),
            None => gateway.serve_beside_udp(),
        };
        match &beside_udp {
            Ok(_) => node_state.set_awaits_tcp(false),
            // This is not fatal. The node serves its UDP clients meanwhile.
            Err(error) => {
                tracing::warn!(%error, "the node is not ready until its TCP port is free");
                let retry = async move {
                    let address = bind_when_free(&gateway).await;
                    node_state.set_awaits_tcp(false);
                    tracing::info!(%address, "the TCP port is bound now");
                };
                node.spawn(|stop| async move { _ = stop.run_until_cancelled(retry).await });
            }
        }
        Ok(Ports { admin, http, metrics, page: http.or(beside_udp.ok()).filter(|_| has_page) })
    }
}

async fn bind_when_free(gateway: &Gateway) -> SocketAddr {
    loop {
        tokio::time::sleep(RETRY_INTERVAL).await;
        if let Ok(address) = gateway.serve_beside_udp() {
            return address;
        }
    }
}

/// Which endpoints the `http` address serves beside the page. An address other than loopback is
/// public, so it does not serve metrics.
fn pages_at(address: SocketAddr, has_metrics_port: bool) -> Pages {
    if has_metrics_port {
        Pages::Public
    } else if address.ip().is_loopback() {
        Pages::All
    } else {
        tracing::info!("--http is not on loopback, so only --metrics would serve /metrics");
        Pages::Public
    }
}
