//! Where links come in, by whatever way they have come.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock, Weak},
};

use hushnet_proto::CloseCode;
use hushnet_sync::Closure;
use hushnet_transport::{Greeting, Listener};

use crate::{Bureau, porter::Porter};

type Serve = dyn Fn(Greeting) + Send + Sync;

/// A node's way in.
#[derive(Clone)]
pub struct Entrance {
    /// Its UDP socket.
    pub listener: Listener,
    porter: Arc<Porter>,
    bureau: Arc<Bureau>,
    serve: Arc<OnceLock<Weak<Serve>>>,
}

impl Entrance {
    pub(crate) fn new(listener: Listener, porter: Arc<Porter>, bureau: Arc<Bureau>) -> Self {
        Self { listener, porter, bureau, serve: Arc::default() }
    }

    /// It is open for as long as the result is kept.
    pub(crate) fn open(&self, serve: impl Fn(Greeting) + Send + Sync + 'static) -> Arc<Serve> {
        let serve: Arc<Serve> = Arc::new(serve);
        self.serve.get_or_init(|| Arc::downgrade(&serve));
        serve
    }

    /// Holds a connection over TCP to the node's limits, or notes why it is refused. `others` are
    /// those that are open, and `most` how many can be.
    pub fn allows(&self, from: SocketAddr, others: usize, most: usize) -> Result<(), &'static str> {
        let reason = if others >= most.min(self.listener.room()) {
            "the server has too many connections"
        } else if !self.porter.allows_handshake(from.ip().to_canonical(), true) {
            "too many handshakes"
        } else {
            return Ok(());
        };
        self.bureau.diary.note_refusal("", String::new(), from, reason);
        Err(reason)
    }

    /// Hands a link to the node's role.
    pub fn enter(&self, greeting: Greeting) {
        match self.serve.get().and_then(Weak::upgrade) {
            Some(serve) => serve(greeting),
            None => greeting
                .link
                .close(&Closure::new(CloseCode::ShuttingDown, "the server is not open")),
        }
    }
}
