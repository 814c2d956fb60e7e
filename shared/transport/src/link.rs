//! One QUIC connection, seen as the three channels of the protocol.

use std::{
    future::poll_fn,
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use hushnet_proto::CloseCode;
use hushnet_sync::{Channel, Closure, NetEvent, limits};
use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, Endpoint, RecvStream, SendStream};
use tokio::{io::AsyncReadExt, runtime::Handle, sync::Notify};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    socket::IDLE_TIMEOUT,
    writer::{Writer, Written},
};

/// Memory for a message grows as it arrives, from at most this, whatever length it claims.
const FIRST_ALLOCATION: usize = 64 << 10;

/// The sending side of a link. No call waits.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    connection: Connection,
    writer: Mutex<Writer>,
    queued: Notify,
    /// Cancels the bulk transfer that is under way.
    bulk: Mutex<Option<DropGuard>>,
    /// Set if this side ended the link on its own account, and its user must hear of it.
    failure: Mutex<Option<Closure>>,
    refusal: OnceLock<Box<str>>,
    is_service: AtomicBool,
    runtime: Handle,
}

/// The receiving side of a link.
pub struct Reader {
    link: Link,
    stream: RecvStream,
    limit: usize,
    /// The link's own socket, if it has one.
    pub(crate) endpoint: Option<Endpoint>,
    /// Stops the link's conditioner, if it has one.
    pub(crate) proxy: Option<DropGuard>,
}

/// `limit` is the longest message that the other side may put on the stream.
pub(crate) fn link(
    connection: Connection,
    (send, stream): (SendStream, RecvStream),
    limit: usize,
) -> (Link, Reader) {
    let link = Link(Arc::new(Shared {
        connection,
        writer: Mutex::new(Writer::new(send)),
        queued: Notify::new(),
        bulk: Mutex::new(None),
        failure: Mutex::new(None),
        refusal: OnceLock::new(),
        is_service: AtomicBool::new(false),
        runtime: Handle::current(),
    }));
    (link.clone(), Reader { link, stream, limit, endpoint: None, proxy: None })
}

impl Link {
    /// Sends a message. On a link that has ended it is dropped.
    pub fn send(&self, channel: Channel, message: Bytes) {
        match channel {
            Channel::Datagram => drop(self.0.connection.send_datagram(message)),
            Channel::Stream => match self.0.writer.lock().write(&message) {
                Written::Taken => {}
                Written::Queued => self.0.queued.notify_one(),
                Written::Overflow => self.fail(Closure::refused("the stream is not being read")),
            },
            Channel::Bulk => {
                let cancelled = CancellationToken::new();
                *self.0.bulk.lock() = Some(cancelled.clone().drop_guard());
                self.0.runtime.spawn(send_bulk(self.0.connection.clone(), message, cancelled));
            }
        }
    }

    /// Ends the link, and tells the other side why.
    pub fn close(&self, closure: &Closure) {
        if closure.code == CloseCode::Refused && self.0.connection.close_reason().is_none() {
            self.0.refusal.get_or_init(|| closure.reason.as_str().into());
        }
        if self.0.is_service.load(Relaxed) {
            return close(&self.0.connection, &closure.for_service());
        }
        close(&self.0.connection, closure);
    }

    /// Notes that the other side is a service, so that a redirect names an internal address.
    pub fn note_service(&self) {
        self.0.is_service.store(true, Relaxed);
    }

    /// Where the other side's packets come from.
    pub fn address(&self) -> SocketAddr {
        let address = self.0.connection.remote_address();
        SocketAddr::new(address.ip().to_canonical(), address.port())
    }

    /// The UDP payload sent so far, in bytes.
    pub fn bytes_sent(&self) -> u64 {
        self.0.connection.stats().udp_tx.bytes
    }

    /// Its round trip, and whether the other side takes less than it is sent.
    pub fn quality(&self) -> (Duration, bool) {
        (self.0.connection.rtt(), self.0.writer.lock().is_backlogged())
    }

    /// Why this side has cut it off, if it has.
    pub fn refusal(&self) -> Option<&str> {
        self.0.refusal.get().map(|reason| &**reason)
    }

    /// Ends the link, and tells both the other side and this side's reader why.
    pub fn fail(&self, closure: Closure) {
        if self.0.connection.close_reason().is_none() {
            self.close(self.0.failure.lock().get_or_insert(closure));
        }
    }
}

pub(crate) fn close(connection: &Connection, closure: &Closure) {
    connection.close((closure.code as u32).into(), closure.to_text().as_bytes());
}

async fn send_bulk(connection: Connection, message: Bytes, cancelled: CancellationToken) {
    let Some(Ok(mut stream)) = cancelled.run_until_cancelled(connection.open_uni()).await else {
        return;
    };
    let length = Bytes::copy_from_slice(&(message.len() as u32).to_be_bytes());
    let mut chunks = [length, message];
    if cancelled.run_until_cancelled(stream.write_all_chunks(&mut chunks)).await.is_none() {
        drop(stream.reset(0u8.into()));
    }
}

/// The next message, or `None` if the stream ends first.
pub(crate) async fn read_message(
    stream: &mut RecvStream,
    limit: usize,
) -> Result<Option<Bytes>, Closure> {
    let Ok(length) = stream.read_u32().await.map(|length| length as usize) else { return Ok(None) };
    if length > limit {
        return Err(Closure::refused(format!(
            "a message has {length} bytes, over the {limit} allowed"
        )));
    }
    let mut message = Vec::with_capacity(length.min(FIRST_ALLOCATION));
    while message.len() < length {
        match stream.read_chunk(length - message.len(), true).await {
            Ok(Some(chunk)) => message.extend_from_slice(&chunk.bytes),
            Ok(None) | Err(_) => return Ok(None),
        }
    }
    Ok(Some(message.into()))
}

impl Reader {
    /// Reports the link's events until it ends. While `report` waits, nothing more is read.
    pub async fn run<F: Future<Output = ()>>(mut self, report: impl Fn(NetEvent) -> F) {
        let Shared { connection, writer, queued, failure, .. } = &*self.link.0;
        let ordered = async {
            while let Some(message) = read_message(&mut self.stream, self.limit).await? {
                report(NetEvent::Received(Channel::Stream, message)).await;
            }
            Err(Closure::refused("the stream was ended"))
        };
        let datagrams = async {
            while let Ok(message) = connection.read_datagram().await {
                report(NetEvent::Received(Channel::Datagram, message)).await;
            }
            std::future::pending().await
        };
        let bulk = async {
            while let Ok(mut stream) = connection.accept_uni().await {
                // A snapshot's state is limited, and a little more comes with it.
                let limit = limits::SNAPSHOT_BYTES + 1024;
                if let Some(message) = read_message(&mut stream, limit).await? {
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
        let ended: Result<(), Closure> = tokio::select! {
            ended = ordered => ended,
            ended = datagrams => ended,
            ended = bulk => ended,
            ended = backlog => ended,
        };
        ended.err().into_iter().for_each(|closure| self.link.fail(closure));
        let closure = match connection.closed().await {
            ConnectionError::LocallyClosed => failure.lock().take(),
            error => Some(closure_of(&error)),
        };
        if let Some(closure) = closure {
            report(NetEvent::Closed(closure)).await;
        }
        // The last packet must leave before the socket does.
        if let Some(endpoint) = self.endpoint {
            endpoint.wait_idle().await;
        }
        drop(self.proxy);
    }
}

pub(crate) fn closure_of(error: &ConnectionError) -> Closure {
    match error {
        ConnectionError::ApplicationClosed(close) => {
            let code = i32::try_from(close.error_code.into_inner()).ok();
            let code = code.and_then(|code| CloseCode::try_from(code).ok()).unwrap_or_default();
            Closure::from_text(code, &String::from_utf8_lossy(&close.reason))
        }
        ConnectionError::TimedOut => Closure::silent(IDLE_TIMEOUT),
        other => Closure::new(CloseCode::Unspecified, other),
    }
}
