//! A link over a WebSocket, for a browser with no UDP. All three channels share its one stream.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    extract::{
        ConnectInfo, State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::StatusCode,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream::SplitSink};
use hushnet_base::{Channel, CloseReason, HELLO_TIMEOUT, NetEvent, limits::CLIENT_MESSAGE_BYTES};
use hushnet_proto::CloseCode;
use hushnet_transport::{Outgoing, Pipe};
use parking_lot::Mutex;
use tokio::time::{Instant, interval, sleep, timeout};

use crate::{
    framing::{FAREWELL, Kind, decode_close_reason, encode_close_reason, greeting},
    state::Shared,
};

/// A snapshot goes in pieces of this size, and other messages go between them.
const PIECE_BYTES: usize = 16 << 10;
/// A browser answers a ping by itself, whatever its page does. It may miss two.
const PING: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(15);
/// A browser closes with this plus a close code.
const OWN_CODES: u16 = 4000;

/// One WebSocket in the count.
struct Counted(Arc<Shared>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.sockets.0.fetch_sub(1, Relaxed);
    }
}

pub(crate) async fn upgrade(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    request: WebSocketUpgrade,
) -> Response {
    let (others, counted) = (shared.sockets.0.fetch_add(1, Relaxed), Counted(shared.clone()));
    if let Err(reason) = shared.acceptor.allows(from, others, shared.sockets.1) {
        return (StatusCode::SERVICE_UNAVAILABLE, reason).into_response();
    }
    request
        .max_message_size(CLIENT_MESSAGE_BYTES + 1)
        .max_frame_size(CLIENT_MESSAGE_BYTES + 1)
        .read_buffer_size(1024)
        .write_buffer_size(0)
        .on_upgrade(move |socket| async move { _ = take(socket, from, &counted.0).await })
}

async fn take(mut socket: WebSocket, from: SocketAddr, shared: &Shared) -> Option<()> {
    let mut next = async || match socket.recv().await?.ok()? {
        Message::Binary(message) if !message.is_empty() => Some(message.slice(1..)),
        _ => None,
    };
    let (secret, hello) =
        timeout(HELLO_TIMEOUT, async { next().await.zip(next().await) }).await.ok()??;
    let (sides, pipe, outgoing) = Pipe::open(from);
    if let Some(greeting) = greeting(sides, &secret, hello) {
        shared.acceptor.enter(greeting);
    }

    let ((sink, mut messages), pinged_at) = (socket.split(), Mutex::new(Instant::now()));
    let reading = async {
        loop {
            let Ok(message) = timeout(SILENCE, messages.next()).await else {
                break CloseReason::silent(SILENCE);
            };
            match message {
                Some(Ok(Message::Binary(message))) if !message.is_empty() => {
                    let is_ordered = message[0] == Kind::Ordered as u8;
                    let channel = if is_ordered { Channel::Stream } else { Channel::Datagram };
                    pipe.deliver(NetEvent::Received(channel, message.slice(1..))).await;
                }
                Some(Ok(Message::Pong(_))) => pipe.note_round_trip(pinged_at.lock().elapsed()),
                Some(Ok(Message::Close(Some(last)))) => {
                    break decode_close_reason(
                        last.code.saturating_sub(OWN_CODES).into(),
                        &last.reason,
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
        sleep(FAREWELL).await;
    };
    let writing = async {
        write(sink, &pipe, outgoing, &pinged_at).await;
        std::future::pending().await
    };
    tokio::select! {
        close_reason = reading => pipe.deliver(NetEvent::Closed(close_reason)).await,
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
    let frame =
        |kind: Kind, message: &[u8]| Message::Binary([&[kind as u8], message].concat().into());
    let (mut pings, mut rest) = (interval(PING), Bytes::new());
    loop {
        let message = tokio::select! {
            biased;
            close_reason = pipe.closed() => return drop(sink.send(frame(Kind::CloseReason, &encode_close_reason(&close_reason))).await),
            _ = pings.tick() => {
                *pinged_at.lock() = Instant::now();
                Message::Ping(Bytes::new())
            }
            Some(next) = ordered.recv() => {
                pipe.note_taken(&next);
                frame(Kind::Ordered, &next)
            }
            Some(next) = datagrams.recv() => frame(Kind::Datagram, &next),
            Ok(()) = bulk.changed() => {
                rest = bulk.borrow_and_update().clone();
                frame(Kind::Bulk, &(rest.len() as u32).to_be_bytes())
            }
            () = async {}, if !rest.is_empty() => frame(Kind::Piece, &rest.split_to(rest.len().min(PIECE_BYTES))),
        };
        if sink.send(message).await.is_err() {
            return;
        }
    }
}
