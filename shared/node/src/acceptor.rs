//! Where links come in, by whatever way they have come.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock, Weak},
};

use hushnet_base::CloseReason;
use hushnet_proto::CloseCode;
use hushnet_transport::{Listener, NewLink};

use crate::{NodeState, admission_policy::AdmissionPolicy};

type Serve = dyn Fn(NewLink) + Send + Sync;

/// A node's way in.
#[derive(Clone)]
pub struct Acceptor {
    /// Its UDP socket.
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

    /// It is open for as long as the result is kept.
    pub(crate) fn open(&self, serve: impl Fn(NewLink) + Send + Sync + 'static) -> Arc<Serve> {
        let serve: Arc<Serve> = Arc::new(serve);
        self.serve.get_or_init(|| Arc::downgrade(&serve));
        serve
    }

    /// Holds a connection over TCP to the node's limits, or notes why it is refused. `others` are
    /// those that are open, and `most` how many can be.
    pub fn allows(&self, from: SocketAddr, others: usize, most: usize) -> Result<(), &'static str> {
        let reason = if others >= most.min(self.listener.room()) {
            "the server has too many connections"
        } else if !self.admission_policy.allows_handshake(from.ip().to_canonical(), true) {
            "too many handshakes"
        } else {
            return Ok(());
        };
        self.node_state.event_log.note_refusal("", String::new(), from, reason);
        Err(reason)
    }

    /// Hands a link to the node's role.
    pub fn enter(&self, greeting: NewLink) {
        match self.serve.get().and_then(Weak::upgrade) {
            Some(serve) => serve(greeting),
            None => greeting
                .link
                .close(&CloseReason::new(CloseCode::ShuttingDown, "the server is not open")),
        }
    }
}
