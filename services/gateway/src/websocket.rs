//! Accepts a link over a WebSocket, for a browser with no UDP.

mod pings;
mod socket;
mod stream;
mod writer;

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Extension,
    body::Body,
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use hushnet_base::{HELLO_TIMEOUT, NetEvent};
use hushnet_runtime::runtime;
use hushnet_transport::{Carrier, Link, NewLink};
use socket::WebSocket;
use stream::Stream;
use tokio::time::timeout;
use tungstenite::handshake::server::create_response_with_body;

use crate::{secret, state::Shared, visitor::Visitor};

/// WebSockets that are being told of their refusal may take this share of the limit on open ones.
const REFUSED_SHARE: usize = 16;

/// Counts one WebSocket until it is dropped.
struct CountGuard {
    shared: Arc<Shared>,
    counter: fn(&Shared) -> &AtomicUsize,
}

impl CountGuard {
    /// Also returns how many others are counted.
    fn new(shared: &Arc<Shared>, counter: fn(&Shared) -> &AtomicUsize) -> (Self, usize) {
        (Self { shared: shared.clone(), counter }, counter(shared).fetch_add(1, Relaxed))
    }
}

impl Drop for CountGuard {
    fn drop(&mut self) {
        (self.counter)(&self.shared).fetch_sub(1, Relaxed);
    }
}

pub(crate) async fn upgrade(
    State(shared): State<Arc<Shared>>,
    Extension(visitor): Extension<Visitor>,
    request: Request,
) -> Response {
    let Ok(response) = create_response_with_body(&request, Body::empty) else {
        return (StatusCode::BAD_REQUEST, "this URL takes only WebSockets").into_response();
    };
    let (guard, others) = CountGuard::new(&shared, |shared| &shared.open_websockets);
    let admitted = visitor.check_sender(shared.acceptor.access());
    let admitted = admitted
        .and_then(|()| shared.acceptor.allows(visitor.address, others, shared.max_websockets));
    let upgrading = hyper::upgrade::on(request);
    runtime().spawn(async move {
        let Some(stream) = upgrading.await.ok().and_then(Stream::of) else { return };
        if let Err(close_reason) = admitted {
            // A page cannot read the response to a handshake that fails, so it is told in a message.
            let (guard, others) = CountGuard::new(&shared, |shared| &shared.refused_websockets);
            if others <= shared.max_websockets / REFUSED_SHARE {
                WebSocket::new(stream, visitor.address, guard).close(&close_reason);
            }
        } else {
            let socket = WebSocket::new(stream, visitor.address, guard);
            drop(timeout(HELLO_TIMEOUT, open_link(socket, &shared)).await);
        }
    });
    response
}

/// Reads a browser's secret and hello, and passes the link on to the node.
async fn open_link(socket: Arc<WebSocket>, shared: &Shared) -> Option<()> {
    let next = async || match poll_fn(|cx| socket.poll_event(cx)).await {
        Ok(Some(NetEvent::Received(_, message))) => Some(message),
        other => {
            other.err().inspect(|violation| socket.close(violation));
            None
        }
    };
    let (secret, hello) = (next().await?, next().await?);
    let key = secret::key_of(&secret).inspect_err(|refusal| socket.close(refusal)).ok()?;
    let (link, reader) = Link::on(socket);
    shared.acceptor.accept_or_forward(NewLink { link, reader, key, hello });
    Some(())
}
