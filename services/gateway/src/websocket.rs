//! A link over a WebSocket, for a browser with no UDP. All three channels share its one stream.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    Extension,
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream::SplitSink};
use hushnet_admin::Connection;
use hushnet_base::{Channel, CloseReason, HELLO_TIMEOUT, NetEvent, limits::CLIENT_MESSAGE_BYTES};
use hushnet_proto::CloseCode;
use hushnet_runtime::runtime;
use hushnet_transport::{
    Outgoing, Pipe,
    browser_framing::{CLOSE_CODE_BASE, Kind, decode_close_reason, encode_close_reason},
};
use parking_lot::Mutex;
use tokio::time::{Instant, interval, sleep, timeout};

use crate::{
    framing::{self, CLOSE_GRACE},
    state::Shared,
    visitor::Visitor,
};

/// A bulk message is sent in pieces of this size, so that other messages can go between them.
const FRAGMENT_BYTES: usize = 16 << 10;
/// A browser answers pings by itself, whatever its page is doing. It may miss two before
/// [`IDLE_TIMEOUT`] ends the link.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// Decrements the count of open WebSockets when it is dropped.
struct CountGuard(Arc<Shared>);

impl Drop for CountGuard {
    fn drop(&mut self) {
        self.0.open_websockets.fetch_sub(1, Relaxed);
    }
}

pub(crate) async fn upgrade(
    State(shared): State<Arc<Shared>>,
    Extension(visitor): Extension<Visitor>,
    Extension(connection): Extension<Connection>,
    request: WebSocketUpgrade,
) -> Response {
    let others = shared.open_websockets.fetch_add(1, Relaxed);
    let guard = CountGuard(shared.clone());
    let admitted = visitor.check_sender(shared.acceptor.access());
    let admitted = admitted
        .and_then(|()| shared.acceptor.allows(visitor.address, others, shared.max_websockets));
    let serve = move |socket| async move {
        match admitted {
            Ok(()) => {
                connection.release();
                runtime().spawn(async move { serve_link(socket, visitor.address, &guard.0).await });
            }
            // A page cannot read the response to a handshake that fails, so it is told in a message.
            Err(close_reason) => {
                drop(guard);
                drop(timeout(CLOSE_GRACE, refuse(socket, close_reason)).await);
            }
        }
    };
    request
        .max_message_size(CLIENT_MESSAGE_BYTES + 1)
        .max_frame_size(CLIENT_MESSAGE_BYTES + 1)
        .read_buffer_size(1024)
        .write_buffer_size(0)
        .on_upgrade(serve)
}

fn frame(kind: Kind, message: &[u8]) -> Message {
    Message::Binary([&[kind as u8], message].concat().into())
}

/// Sends a close reason, and waits for the page to close. Closing first could reset the connection
/// before the page has read the reason.
async fn refuse(mut socket: WebSocket, close_reason: CloseReason) {
    drop(socket.send(frame(Kind::CloseReason, &encode_close_reason(&close_reason))).await);
    while let Some(Ok(_)) = socket.recv().await {}
}

async fn serve_link(mut socket: WebSocket, from: SocketAddr, shared: &Shared) -> Option<()> {
    let mut next = async || match socket.recv().await?.ok()? {
        Message::Binary(message) if !message.is_empty() => Some(message.slice(1..)),
        _ => None,
    };
    let (secret, hello) =
        timeout(HELLO_TIMEOUT, async { next().await.zip(next().await) }).await.ok()??;
    let (sides, pipe, outgoing) = Pipe::open(from);
    if let Some(new_link) = framing::new_link(sides, &secret, hello) {
        shared.acceptor.accept_or_forward(new_link);
    }

    let (sink, mut messages) = socket.split();
    let pinged_at = Mutex::new(Instant::now());
    let reading = async {
        loop {
            let Ok(message) = timeout(IDLE_TIMEOUT, messages.next()).await else {
                break CloseReason::silent(IDLE_TIMEOUT);
            };
            match message {
                Some(Ok(Message::Binary(message))) if !message.is_empty() => {
                    let is_ordered = message[0] == Kind::Ordered as u8;
                    let channel = if is_ordered { Channel::Stream } else { Channel::Datagram };
                    pipe.deliver(NetEvent::Received(channel, message.slice(1..))).await;
                }
                Some(Ok(Message::Pong(_))) => pipe.set_round_trip(pinged_at.lock().elapsed()),
                Some(Ok(Message::Close(Some(frame)))) => {
                    break decode_close_reason(
                        frame.code.saturating_sub(CLOSE_CODE_BASE).into(),
                        &frame.reason,
                    );
                }
                Some(Ok(Message::Close(None)) | Err(_)) | None => break Pipe::lost(),
                Some(Ok(_)) => pipe.link().fail(CloseReason::refused("a message cannot be read")),
            }
        }
    };
    let ending = async {
        if shared.stop.run_until_cancelled(pipe.closed()).await.is_none() {
            pipe.link()
                .fail(CloseReason::new(CloseCode::ShuttingDown, "the server is shutting down"));
        }
        sleep(CLOSE_GRACE).await;
    };
    let writing = async {
        write(sink, &pipe, outgoing, &pinged_at).await;
        std::future::pending().await
    };
    tokio::select! {
        close_reason = reading => pipe.end(close_reason).await,
        () = ending => {}
        () = writing => {}
    }
    Some(())
}

async fn write(
    mut sink: SplitSink<WebSocket, Message>,
    pipe: &Pipe,
    Outgoing { mut ordered, mut datagrams, mut bulk }: Outgoing,
    pinged_at: &Mutex<Instant>,
) {
    let mut pings = interval(PING_INTERVAL);
    let mut unsent_bulk = Bytes::new();
    loop {
        let message = tokio::select! {
            biased;
            close_reason = pipe.closed() => {
                let last = frame(Kind::CloseReason, &encode_close_reason(&close_reason));
                return drop(sink.send(last).await);
            }
            _ = pings.tick() => {
                *pinged_at.lock() = Instant::now();
                Message::Ping(Bytes::new())
            }
            Some(next) = ordered.recv() => {
                pipe.mark_dequeued(&next);
                frame(Kind::Ordered, &next)
            }
            Some(next) = datagrams.recv() => frame(Kind::Datagram, &next),
            Ok(()) = bulk.changed() => {
                unsent_bulk = bulk.borrow_and_update().clone();
                frame(Kind::Bulk, &(unsent_bulk.len() as u32).to_be_bytes())
            }
            () = async {}, if !unsent_bulk.is_empty() => {
                frame(Kind::Fragment, &unsent_bulk.split_to(unsent_bulk.len().min(FRAGMENT_BYTES)))
            }
        };
        if sink.send(message).await.is_err() {
            return;
        }
    }
}
