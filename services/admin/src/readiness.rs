//! Whether a node should be sent clients.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use hushnet_service::{Bureau, Node};

/// What `/readyz`, the gRPC health service and the metric `hushnet_ready` report: the node's own
/// readiness, and whether the TCP port for browsers is bound.
#[derive(Clone)]
pub struct Readiness {
    pub(crate) bureau: Arc<Bureau>,
    is_tcp_bound: Arc<AtomicBool>,
}

impl Readiness {
    /// It is not ready before [`set_tcp_bound`](Self::set_tcp_bound) is called.
    pub fn new(node: &Node) -> Self {
        Self { bureau: node.bureau().clone(), is_tcp_bound: Arc::default() }
    }

    /// Notes that browsers can connect.
    pub fn set_tcp_bound(&self) {
        self.is_tcp_bound.store(true, Relaxed);
    }

    /// Whether that has been noted.
    pub fn is_tcp_bound(&self) -> bool {
        self.is_tcp_bound.load(Relaxed)
    }

    /// Why the node is not ready, if so.
    pub(crate) fn unready(&self) -> Option<String> {
        match self.bureau.unready() {
            Some(cause) => Some(cause.to_string()),
            None if self.is_tcp_bound() => None,
            None => Some("the TCP port beside its UDP port is not bound".to_owned()),
        }
    }
}
