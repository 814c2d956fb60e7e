//! The state that all of a gateway's requests share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize},
};

use hushnet_node::{Acceptor, NodeState};
use hushnet_transport::Fingerprint;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{certificates::Certificates, feed::Downloads, page::Page, passes::Passes};

pub(crate) struct Shared {
    pub acceptor: Acceptor,
    pub node_state: Arc<NodeState>,
    pub own_key: Fingerprint,
    pub game: &'static str,
    /// The certificates of WebTransport, unless that is turned off.
    pub certificates: Option<Arc<Certificates>>,
    /// The TLS settings of the TCP ports, if the node has a certificate.
    pub tls: Option<TlsAcceptor>,
    pub page: Option<Page>,
    /// The part of `/event.json` that never changes.
    pub event: serde_json::Value,
    /// Set if the event has tickets.
    pub passes: Option<Passes>,
    pub downloads: Downloads,
    pub open_websockets: AtomicUsize,
    /// The WebSockets that are being told of their refusal.
    pub refused_websockets: AtomicUsize,
    /// How many WebSockets the process has file descriptors for.
    pub max_websockets: usize,
    /// The same for the other connections of one port.
    pub max_http_connections: usize,
    /// Whether `/event.json` has been fetched.
    pub visited: AtomicBool,
    pub stop: CancellationToken,
}
