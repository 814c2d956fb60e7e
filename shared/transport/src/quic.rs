//! A link over a QUIC connection of its own.

use std::{any::Any, future::poll_fn, time::Duration};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, NetEvent, limits};
use hushnet_proto::CloseCode;
use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, Endpoint, RecvStream, SendStream};
use rustls::pki_types::CertificateDer;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    runtime::Handle,
    sync::Notify,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Fingerprint, Link, Reader,
    link::{self, Carrier, Source},
    socket::IDLE_TIMEOUT,
    writer::{Writer, Written},
};

/// Memory for a message grows as it arrives, from at most this, whatever length it claims.
const FIRST_ALLOCATION: usize = 64 << 10;
/// A snapshot's state is limited, and a little more comes with it.
pub(crate) const BULK_BYTES: usize = limits::SNAPSHOT_BYTES + 1024;

pub(crate) struct Sender {
    pub connection: Connection,
    writer: Mutex<Writer>,
    queued: Notify,
    /// Cancels the bulk transfer that is under way.
    bulk: Mutex<Option<DropGuard>>,
    runtime: Handle,
}

pub(crate) struct Receiver {
    stream: RecvStream,
    limit: usize,
    /// The link's own socket, if it has one.
    pub endpoint: Option<Endpoint>,
    /// Stops the link's conditioner, if it has one.
    _proxy: Option<DropGuard>,
}

/// `limit` is the longest message that the other side may put on the stream.
pub(crate) fn link(
    connection: Connection,
    (send, stream): (SendStream, RecvStream),
    limit: usize,
    (endpoint, _proxy): (Option<Endpoint>, Option<DropGuard>),
) -> (Link, Reader) {
    let (writer, (queued, bulk)) = (Mutex::new(Writer::new(send)), Default::default());
    link::link(
        Carrier::Quic(Box::new(Sender {
            connection,
            writer,
            queued,
            bulk,
            runtime: Handle::current(),
        })),
        Source::Quic(Box::new(Receiver { stream, limit, endpoint, _proxy })),
    )
}

impl Sender {
    /// Returns whether the stream has room.
    pub fn send(&self, channel: Channel, message: Bytes) -> bool {
        match channel {
            Channel::Datagram => drop(self.connection.send_datagram(message)),
            Channel::Stream => match self.writer.lock().write(&message) {
                Written::Taken => {}
                Written::Queued => self.queued.notify_one(),
                Written::Overflow => return false,
            },
            Channel::Bulk => {
                let cancelled = CancellationToken::new();
                *self.bulk.lock() = Some(cancelled.clone().drop_guard());
                self.runtime.spawn(send_bulk(self.connection.clone(), message, cancelled));
            }
        }
        true
    }

    pub fn quality(&self) -> (Duration, bool) {
        (self.connection.rtt(), self.writer.lock().queue.is_backlogged())
    }
}

pub(crate) fn close(connection: &Connection, close_reason: &CloseReason) {
    connection.close((close_reason.code as u32).into(), close_reason.to_text().as_bytes());
}

async fn send_bulk(connection: Connection, message: Bytes, cancelled: CancellationToken) {
    let Some(Ok(mut stream)) = cancelled.run_until_cancelled(connection.open_uni()).await else {
        return;
    };
    let mut chunks = [length_of(&message), message];
    if cancelled.run_until_cancelled(stream.write_all_chunks(&mut chunks)).await.is_none() {
        drop(stream.reset(0u8.into()));
    }
}

/// What goes before a message.
pub(crate) fn length_of(message: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&(message.len() as u32).to_be_bytes())
}

pub(crate) fn check_length(length: u32, limit: usize) -> Result<usize, CloseReason> {
    let refusal = || format!("a message has {length} bytes, over the {limit} allowed");
    Some(length as usize)
        .filter(|&length| length <= limit)
        .ok_or_else(|| CloseReason::refused(refusal()))
}

/// The key in what quinn calls a peer's identity.
pub(crate) fn key_of(identity: Box<dyn Any>) -> Option<Fingerprint> {
    Fingerprint::of(identity.downcast::<Vec<CertificateDer<'_>>>().ok()?.first()?).ok()
}

/// The next message, or `None` if the stream ends first.
pub async fn read_message(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<Option<Bytes>, CloseReason> {
    let Ok(length) = stream.read_u32().await else { return Ok(None) };
    let length = check_length(length, limit)?;
    let mut message = Vec::with_capacity(length.min(FIRST_ALLOCATION));
    while message.len() < length {
        let rest = (length - message.len()) as u64;
        if !matches!(stream.take(rest).read_buf(&mut message).await, Ok(1..)) {
            return Ok(None);
        }
    }
    Ok(Some(message.into()))
}

impl Receiver {
    /// Returns why the other side has ended the link, unless this side has.
    pub async fn run<F: Future<Output = ()>>(
        &mut self,
        Sender { connection, writer, queued, .. }: &Sender,
        link: &Link,
        report: &impl Fn(NetEvent) -> F,
    ) -> Option<CloseReason> {
        let ordered = async {
            while let Some(message) = read_message(&mut self.stream, self.limit).await? {
                report(NetEvent::Received(Channel::Stream, message)).await;
            }
            Err(CloseReason::refused("the stream was ended"))
        };
        let datagrams = async {
            while let Ok(message) = connection.read_datagram().await {
                report(NetEvent::Received(Channel::Datagram, message)).await;
            }
            std::future::pending().await
        };
        let bulk = async {
            while let Ok(mut stream) = connection.accept_uni().await {
                if let Some(message) = read_message(&mut stream, BULK_BYTES).await? {
                    report(NetEvent::Received(Channel::Bulk, message)).await;
                }
            }
            std::future::pending().await
        };
        let backlog = async {
            loop {
                queued.notified().await;
                report(NetEvent::Backlogged(true)).await;
                poll_fn(|cx| writer.lock().poll_flush(cx)).await;
                report(NetEvent::Backlogged(false)).await;
            }
        };
        let ended: Result<(), CloseReason> = tokio::select! {
            ended = ordered => ended,
            ended = datagrams => ended,
            ended = bulk => ended,
            ended = backlog => ended,
        };
        ended.err().into_iter().for_each(|close_reason| link.fail(close_reason));
        match connection.closed().await {
            ConnectionError::LocallyClosed => None,
            error => Some(close_reason_of(&error)),
        }
    }
}

pub(crate) fn close_reason_of(error: &ConnectionError) -> CloseReason {
    match error {
        ConnectionError::ApplicationClosed(close) => {
            let code = i32::try_from(close.error_code.into_inner()).ok();
            let code = code.and_then(|code| CloseCode::try_from(code).ok()).unwrap_or_default();
            CloseReason::from_text(code, &String::from_utf8_lossy(&close.reason))
        }
        ConnectionError::TimedOut => CloseReason::silent(IDLE_TIMEOUT),
        other => CloseReason::new(CloseCode::Unspecified, other),
    }
}
