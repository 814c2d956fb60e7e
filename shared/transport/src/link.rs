//! One connection, seen as the three channels of the protocol.

use std::{
    future::poll_fn,
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures_util::{FutureExt, future::OptionFuture};
use hushnet_base::{Channel, CloseReason, NetEvent};
use hushnet_proto::CloseCode;
use parking_lot::Mutex;

use crate::{Carrier, LinkQuality, hub, piped::Piped, quic};

/// The sending side of a link. None of its methods blocks.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    backend: Backend,
    /// Set by [`Link::fail`], for the reader to report.
    failure: Mutex<Option<CloseReason>>,
    /// See [`Link::refusal`].
    refusal: OnceLock<Box<str>>,
    is_service: AtomicBool,
    /// See [`Link::forward_for`].
    forwarded_for: OnceLock<SocketAddr>,
}

/// The implementation behind a [`Link`].
pub(crate) enum Backend {
    Quic(Box<quic::Sender>),
    Hub(hub::Handle),
    Piped(Arc<Piped>),
    Carried(Arc<dyn Carrier>),
}

/// The receiving side of a link.
pub struct Reader {
    link: Link,
    source: Source,
    interceptor: Option<Interceptor>,
}

/// See [`Reader::intercept`].
type Interceptor = Box<dyn Fn(&Bytes) -> bool + Send + Sync>;

/// The implementation behind a [`Reader`].
pub(crate) enum Source {
    Quic(Box<quic::Receiver>),
    /// The backend also does the reading.
    Backend,
}

/// Builds the two sides of a link. A QUIC backend needs a QUIC source.
pub(crate) fn link(backend: Backend, source: Source) -> (Link, Reader) {
    let link = Link(Arc::new(Shared {
        backend,
        failure: Mutex::new(None),
        refusal: OnceLock::new(),
        is_service: AtomicBool::new(false),
        forwarded_for: OnceLock::new(),
    }));
    (link.clone(), Reader { link, source, interceptor: None })
}

/// Builds the two sides of a link on a connection that quinn drives.
pub(crate) fn quic_link((sender, receiver): (quic::Sender, quic::Receiver)) -> (Link, Reader) {
    link(Backend::Quic(Box::new(sender)), Source::Quic(Box::new(receiver)))
}

impl Link {
    /// Builds the two sides of a link on a carrier.
    pub fn on(carrier: Arc<dyn Carrier>) -> (Self, Reader) {
        link(Backend::Carried(carrier), Source::Backend)
    }

    /// Sends a message, or drops it if the link has ended. If the ordered stream's queue is full,
    /// the link [fails](Self::fail).
    pub fn send(&self, channel: Channel, message: Bytes) {
        let has_room = match &self.0.backend {
            Backend::Quic(quic) => quic.send(channel, message),
            Backend::Hub(hub) => hub.send(channel, message),
            Backend::Piped(piped) => piped.send(channel, message),
            Backend::Carried(carrier) => carrier.send(channel, message),
        };
        if !has_room {
            self.fail(CloseReason::refused("the stream is not being read"));
        }
    }

    fn is_open(&self) -> bool {
        match &self.0.backend {
            Backend::Quic(quic) => quic.connection.close_reason().is_none(),
            Backend::Hub(hub) => hub.is_open(),
            Backend::Piped(piped) => piped.is_open(),
            Backend::Carried(carrier) => carrier.is_open(),
        }
    }

    /// Ends the link, and tells the other side why.
    pub fn close(&self, close_reason: &CloseReason) {
        if close_reason.code == CloseCode::Refused && self.is_open() {
            self.0.refusal.get_or_init(|| close_reason.reason.as_str().into());
        }
        let for_service = self.0.is_service.load(Relaxed).then(|| close_reason.for_service());
        let native = for_service.as_ref().unwrap_or(close_reason);
        match &self.0.backend {
            Backend::Quic(quic) => quic::close(&quic.connection, native),
            Backend::Hub(hub) => hub.close(native),
            Backend::Piped(piped) => piped.close(close_reason),
            Backend::Carried(carrier) => carrier.close(close_reason),
        }
    }

    /// Marks the other side as one of the event's servers, so that redirects give it internal
    /// addresses.
    pub fn mark_as_service(&self) {
        self.0.is_service.store(true, Relaxed);
    }

    /// Records that the other side passes on the messages of a client at this address.
    pub fn forward_for(&self, address: SocketAddr) {
        self.0.forwarded_for.get_or_init(|| address);
    }

    /// Another reader for a link that has come over TCP, to use once the first has been dropped.
    pub fn new_reader(&self) -> Option<Reader> {
        let is_tcp = matches!(self.0.backend, Backend::Piped(_) | Backend::Carried(_));
        is_tcp.then(|| Reader { link: self.clone(), source: Source::Backend, interceptor: None })
    }

    /// Waits until a link that has come over TCP has ended.
    pub async fn ended(&self) {
        match &self.0.backend {
            Backend::Piped(piped) => piped.closed.cancelled().await,
            Backend::Carried(carrier) => poll_fn(|cx| carrier.poll_ended(cx)).await,
            Backend::Quic(_) | Backend::Hub(_) => {}
        }
    }

    /// The address of the other side, or of the client that it forwards for.
    pub fn address(&self) -> SocketAddr {
        let address = match &self.0.backend {
            _ if let Some(&address) = self.0.forwarded_for.get() => address,
            Backend::Quic(quic) => quic.connection.remote_address(),
            Backend::Hub(hub) => hub.address(),
            Backend::Piped(piped) => piped.address,
            Backend::Carried(carrier) => carrier.address(),
        };
        SocketAddr::new(address.ip().to_canonical(), address.port())
    }

    /// The UDP payload sent so far, in bytes. Over TCP, only the messages count.
    pub fn bytes_sent(&self) -> u64 {
        match &self.0.backend {
            Backend::Quic(quic) => quic.connection.stats().udp_tx.bytes,
            Backend::Hub(hub) => hub.bytes_sent(),
            Backend::Piped(piped) => piped.bytes_sent.load(Relaxed),
            Backend::Carried(carrier) => carrier.bytes_sent(),
        }
    }

    /// The link's round-trip time and backlog.
    pub fn quality(&self) -> LinkQuality {
        match &self.0.backend {
            Backend::Quic(quic) => quic.quality(),
            Backend::Hub(hub) => hub.quality(),
            Backend::Piped(piped) => piped.quality(),
            Backend::Carried(carrier) => carrier.quality(),
        }
    }

    /// The reason, if this side has closed the link with [`CloseCode::Refused`].
    pub fn refusal(&self) -> Option<&str> {
        self.0.refusal.get().map(|reason| &**reason)
    }

    /// Like [`close`](Self::close), but this side's reader also reports the reason.
    pub fn fail(&self, close_reason: CloseReason) {
        if self.is_open() {
            self.close(self.0.failure.lock().get_or_insert(close_reason));
        }
    }
}

impl Reader {
    /// Shows each message of the ordered stream to `take` first. A message for which it returns
    /// `true` is not reported.
    pub fn intercept(&mut self, take: impl Fn(&Bytes) -> bool + Send + Sync + 'static) {
        self.interceptor = Some(Box::new(take));
    }

    /// If a server's socket thread receives the link's datagrams, it passes them straight to `take`,
    /// which must not block. Those are not reported.
    pub fn divert_datagrams(&mut self, take: impl Fn(Bytes) + Send + Sync + 'static) {
        if let Backend::Hub(hub) = &self.link.0.backend {
            hub.divert_datagrams(Arc::new(take));
        }
    }

    /// Passes the link's events to `report` until the link ends. Nothing is read while `report` is
    /// pending, which applies backpressure.
    pub async fn run<F: Future<Output = ()>>(mut self, report: impl Fn(NetEvent) -> F) {
        let fail = |close_reason| self.link.fail(close_reason);
        let report = |event| {
            let is_taken = matches!((&event, &self.interceptor),
                (NetEvent::Received(Channel::Stream, message), Some(take)) if take(message));
            OptionFuture::from((!is_taken).then(|| report(event))).map(drop)
        };
        let remote_reason = match (&self.link.0.backend, &mut self.source) {
            (Backend::Quic(quic), Source::Quic(receiver)) => {
                Box::pin(receiver.run(quic, &fail, &report)).await
            }
            (Backend::Quic(_), Source::Backend) => unreachable!("a QUIC link has a QUIC source"),
            (Backend::Hub(hub), _) => hub.run(&fail, &report).await,
            (Backend::Piped(piped), _) => Box::pin(piped.run(&report)).await,
            (Backend::Carried(carrier), _) => loop {
                let event = match poll_fn(|cx| carrier.poll_event(cx)).await {
                    Ok(Some(NetEvent::Closed(close_reason))) => break Some(close_reason),
                    Ok(Some(event)) => event,
                    Ok(None) => break None,
                    Err(violation) => {
                        fail(violation);
                        break None;
                    }
                };
                report(event).await;
            },
        };
        if let Some(close_reason) = remote_reason.or_else(|| self.link.0.failure.lock().take()) {
            report(NetEvent::Closed(close_reason)).await;
        }
        if let Source::Quic(receiver) = &self.source {
            Box::pin(receiver.linger()).await;
        }
    }
}
