//! A link over a `quinn::Connection`, which quinn's own tasks drive.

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
    Fingerprint, Forwarder, LinkQuality,
    socket::IDLE_TIMEOUT,
    writer::{Writer, Written},
};

/// How long to wait before dialling a server that has sent a stateless reset.
const RETRY_AFTER_RESET: Duration = Duration::from_millis(50);
/// The most that is allocated for a message up front. The buffer then grows as data arrives, so a
/// false length prefix cannot force a large allocation.
const FIRST_ALLOCATION: usize = 64 << 10;
/// The longest bulk message: the largest game state, plus room for the fields around it.
pub(crate) const BULK_BYTES: usize = limits::SNAPSHOT_BYTES + 1024;

pub(crate) struct Sender {
    pub connection: Connection,
    writer: Mutex<Writer>,
    /// Notified when a message could not be written at once.
    queued: Notify,
    /// Dropping this guard cancels the bulk transfer in progress.
    bulk: Mutex<Option<DropGuard>>,
    runtime: Handle,
}

pub(crate) struct Receiver {
    stream: RecvStream,
    limit: usize,
    /// The link's own socket, if it has one.
    endpoint: Option<Endpoint>,
    /// What adds latency and loss to the link, if anything does.
    forwarder: Option<Forwarder>,
}

/// Builds the two halves of a link. `limit` is the longest message that the other side may send on the ordered
/// stream. The reader keeps the endpoint and the forwarder alive, if the link has its own.
pub(crate) fn halves(
    connection: Connection,
    (send, stream): (SendStream, RecvStream),
    limit: usize,
    (endpoint, forwarder): (Option<Endpoint>, Option<Forwarder>),
) -> (Sender, Receiver) {
    let writer = Mutex::new(Writer::new(send));
    let queued = Notify::new();
    let bulk = Mutex::new(None);
    let sender = Sender { connection, writer, queued, bulk, runtime: Handle::current() };
    (sender, Receiver { stream, limit, endpoint, forwarder })
}

impl Sender {
    /// Sends or queues a message. Returns `false` if the ordered stream's queue is full.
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

    pub fn quality(&self) -> LinkQuality {
        LinkQuality {
            round_trip: self.connection.rtt(),
            is_backlogged: self.writer.lock().queue.is_backlogged(),
        }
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

/// A message's length prefix: four big-endian bytes.
pub(crate) fn length_of(message: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&(message.len() as u32).to_be_bytes())
}

pub(crate) fn check_length(length: u32, limit: usize) -> Result<usize, CloseReason> {
    let refusal = || format!("a message has {length} bytes, over the {limit} allowed");
    Some(length as usize)
        .filter(|&length| length <= limit)
        .ok_or_else(|| CloseReason::refused(refusal()))
}

/// The fingerprint of the key in the result of quinn's `peer_identity`.
pub(crate) fn key_of(identity: Box<dyn Any>) -> Option<Fingerprint> {
    Fingerprint::of(identity.downcast::<Vec<CertificateDer<'_>>>().ok()?.first()?).ok()
}

/// Reads one length-prefixed message. Returns `None` if the stream ends first, and fails if the
/// message is longer than `limit` bytes.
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
    /// Keeps the link's own socket or forwarder open until the close frame has been sent.
    pub async fn linger(&self) {
        match (&self.endpoint, &self.forwarder) {
            (Some(endpoint), _) => endpoint.wait_idle().await,
            (None, Some(forwarder)) => forwarder.flush().await,
            (None, None) => {}
        }
    }

    /// Reports events until the connection ends. Returns the close reason, or `None` if this side
    /// closed the connection.
    pub async fn run<F: Future<Output = ()>>(
        &mut self,
        Sender { connection, writer, queued, .. }: &Sender,
        fail: &(dyn Fn(CloseReason) + Sync),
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
        if let Err(close_reason) = ended {
            fail(close_reason);
        }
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
        // A reset proves that the other side is up, so there is no need to back off.
        ConnectionError::Reset => CloseReason {
            retry: Some(RETRY_AFTER_RESET),
            ..CloseReason::new(
                CloseCode::Unspecified,
                "the other side has restarted, or has dropped the link",
            )
        },
        other => CloseReason::new(CloseCode::Unspecified, other),
    }
}
