//! The entry point for new links, whichever transport they have arrived by.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock, Weak},
};

use hushnet_base::CloseReason;
use hushnet_proto::CloseCode;
use hushnet_transport::{Listener, NewLink};

use crate::{NodeState, admission_policy::AdmissionPolicy};

type Serve = dyn Fn(NewLink) + Send + Sync;

/// Passes new links to a node. The gateway uses it for links that arrive over TCP.
#[derive(Clone)]
pub struct Acceptor {
    /// The node's UDP socket.
    pub listener: Listener,
    admission_policy: Arc<AdmissionPolicy>,
    node_state: Arc<NodeState>,
    serve: Arc<OnceLock<Weak<Serve>>>,
}

impl Acceptor {
    pub(crate) fn new(
        listener: Listener,
        admission_policy: Arc<AdmissionPolicy>,
        node_state: Arc<NodeState>,
    ) -> Self {
        Self { listener, admission_policy, node_state, serve: Arc::default() }
    }

    /// Starts to pass new links to `serve`. Dropping the returned value stops that.
    pub(crate) fn open(&self, serve: impl Fn(NewLink) + Send + Sync + 'static) -> Arc<Serve> {
        let serve: Arc<Serve> = Arc::new(serve);
        self.serve.get_or_init(|| Arc::downgrade(&serve));
        serve
    }

    /// Checks a new TCP connection against the node's limits, and logs a refusal as an event.
    /// `open_connections` is how many others the caller has open, and `max_connections` is the
    /// caller's own limit.
    pub fn allows(
        &self,
        from: SocketAddr,
        open_connections: usize,
        max_connections: usize,
    ) -> Result<(), &'static str> {
        let reason = if open_connections >= max_connections.min(self.listener.free_slots()) {
            "the server has too many connections"
        } else if !self.admission_policy.allows_handshake(from.ip().to_canonical(), true) {
            "too many handshakes"
        } else {
            return Ok(());
        };
        self.node_state.event_log.record_refusal("", String::new(), from, reason);
        Err(reason)
    }

    /// Passes a link on to admission and then to the node's role. Closes the link if the node is
    /// not open.
    pub fn accept(&self, new_link: NewLink) {
        match self.serve.get().and_then(Weak::upgrade) {
            Some(serve) => serve(new_link),
            None => new_link
                .link
                .close(&CloseReason::new(CloseCode::ShuttingDown, "the server is not open")),
        }
    }
}
