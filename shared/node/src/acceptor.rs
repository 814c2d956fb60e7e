//! The entry point for new links, whichever transport they have arrived by.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use hushnet_base::CloseReason;
use hushnet_proto::CloseCode;
use hushnet_protocol::admission::LinkRequest;
use hushnet_transport::{Listener, NewLink};

use crate::{Access, NodeState, admission_policy::AdmissionPolicy};

/// How long a browser waits after a refusal for one of the node's limits.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Serves a new link. The flag says whether the node follows redirects for it.
type Serve = dyn Fn(NewLink, bool) + Send + Sync;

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
    pub(crate) fn open(&self, serve: impl Fn(NewLink, bool) + Send + Sync + 'static) -> Arc<Serve> {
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
    ) -> Result<(), CloseReason> {
        let reason = if open_connections >= max_connections.min(self.listener.free_slots()) {
            "the server has too many connections"
        } else if !self.admission_policy.allows_handshake(from.ip().to_canonical(), true) {
            "too many handshakes"
        } else {
            return Ok(());
        };
        self.node_state.event_log.record_refusal("", String::new(), from, reason);
        Err(CloseReason::full(reason, RETRY_DELAY))
    }

    /// The node's access settings.
    pub fn access(&self) -> &Access {
        &self.admission_policy.access
    }

    /// Checks a request's ticket and ban, and logs a refusal as an event.
    pub fn check_watcher(&self, request: LinkRequest, from: SocketAddr) -> Result<(), CloseReason> {
        let area = request.area.clone();
        self.admission_policy.check_watcher(request, &self.node_state).inspect_err(|refusal| {
            self.node_state.event_log.record_refusal(
                area.as_str(),
                String::new(),
                from,
                &refusal.reason,
            );
        })
    }

    /// Passes a link on to admission and then to the node's role. Closes the link if the node is
    /// not open.
    pub(crate) fn accept(&self, new_link: NewLink) {
        self.pass_on(new_link, false);
    }

    /// The same for a link that has come over TCP. If another node serves what it asks for, this node
    /// forwards it there, and sends no redirect.
    pub fn accept_or_forward(&self, new_link: NewLink) {
        self.pass_on(new_link, true);
    }

    fn pass_on(&self, new_link: NewLink, forwards: bool) {
        match self.serve.get().and_then(Weak::upgrade) {
            Some(serve) => serve(new_link, forwards),
            None => new_link
                .link
                .close(&CloseReason::new(CloseCode::ShuttingDown, "the server is not open")),
        }
    }
}
