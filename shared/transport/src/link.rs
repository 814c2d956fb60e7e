//! One connection, seen as the three channels of the protocol.

use std::{
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, NetEvent};
use hushnet_proto::CloseCode;
use parking_lot::Mutex;
use tokio::sync::mpsc::Receiver;

use crate::{hub, pipe::Piped, quic};

/// The sending side of a link. No call waits.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    carrier: Carrier,
    /// Set if this side ended the link on its own account, and its user must hear of it.
    failure: Mutex<Option<CloseReason>>,
    refusal: OnceLock<Box<str>>,
    is_service: AtomicBool,
}

pub(crate) enum Carrier {
    Quic(Box<quic::Sender>),
    Hub(hub::Handle),
    Piped(Arc<Piped>),
}

/// The receiving side of a link.
pub struct Reader {
    link: Link,
    source: Source,
}

pub(crate) enum Source {
    Quic(Box<quic::Receiver>),
    Hub,
    Piped(Receiver<NetEvent>),
}

/// The two must be of one kind.
pub(crate) fn link(carrier: Carrier, source: Source) -> (Link, Reader) {
    let (failure, refusal, is_service) = Default::default();
    let link = Link(Arc::new(Shared { carrier, failure, refusal, is_service }));
    (link.clone(), Reader { link, source })
}

impl Link {
    /// Sends a message. On a link that has ended it is dropped.
    pub fn send(&self, channel: Channel, message: Bytes) {
        let has_room = match &self.0.carrier {
            Carrier::Quic(quic) => quic.send(channel, message),
            Carrier::Hub(hub) => hub.send(channel, message),
            Carrier::Piped(piped) => piped.send(channel, message),
        };
        if !has_room {
            self.fail(CloseReason::refused("the stream is not being read"));
        }
    }

    fn is_open(&self) -> bool {
        match &self.0.carrier {
            Carrier::Quic(quic) => quic.connection.close_reason().is_none(),
            Carrier::Hub(hub) => hub.is_open(),
            Carrier::Piped(piped) => piped.is_open(),
        }
    }

    /// Ends the link, and tells the other side why.
    pub fn close(&self, close_reason: &CloseReason) {
        if close_reason.code == CloseCode::Refused && self.is_open() {
            self.0.refusal.get_or_init(|| close_reason.reason.as_str().into());
        }
        let for_service = self.0.is_service.load(Relaxed).then(|| close_reason.for_service());
        let native = for_service.as_ref().unwrap_or(close_reason);
        match &self.0.carrier {
            Carrier::Quic(quic) => quic::close(&quic.connection, native),
            Carrier::Hub(hub) => hub.close(native),
            Carrier::Piped(piped) => piped.close(close_reason),
        }
    }

    /// Notes that the other side is a service, so that a redirect names an internal address.
    pub fn note_service(&self) {
        self.0.is_service.store(true, Relaxed);
    }

    /// Where the other side's packets come from.
    pub fn address(&self) -> SocketAddr {
        let address = match &self.0.carrier {
            Carrier::Quic(quic) => quic.connection.remote_address(),
            Carrier::Hub(hub) => hub.address(),
            Carrier::Piped(piped) => piped.address,
        };
        SocketAddr::new(address.ip().to_canonical(), address.port())
    }

    /// The UDP payload sent so far, in bytes. For a browser, only its messages count.
    pub fn bytes_sent(&self) -> u64 {
        match &self.0.carrier {
            Carrier::Quic(quic) => quic.connection.stats().udp_tx.bytes,
            Carrier::Hub(hub) => hub.bytes_sent(),
            Carrier::Piped(piped) => piped.bytes_sent.load(Relaxed),
        }
    }

    /// Its round trip, and whether the other side takes less than it is sent.
    pub fn quality(&self) -> (Duration, bool) {
        match &self.0.carrier {
            Carrier::Quic(quic) => quic.quality(),
            Carrier::Hub(hub) => hub.quality(),
            Carrier::Piped(piped) => piped.quality(),
        }
    }

    /// Why this side has cut it off, if it has.
    pub fn refusal(&self) -> Option<&str> {
        self.0.refusal.get().map(|reason| &**reason)
    }

    /// Ends the link, and tells both the other side and this side's reader why.
    pub fn fail(&self, close_reason: CloseReason) {
        if self.is_open() {
            self.close(self.0.failure.lock().get_or_insert(close_reason));
        }
    }
}

impl Reader {
    /// Reports the link's events until it ends. While `report` waits, nothing more is read.
    pub async fn run<F: Future<Output = ()>>(mut self, report: impl Fn(NetEvent) -> F) {
        let theirs = match (&self.link.0.carrier, &mut self.source) {
            (Carrier::Quic(quic), Source::Quic(from)) => {
                Box::pin(from.run(quic, &self.link, &report)).await
            }
            (Carrier::Hub(hub), Source::Hub) => hub.run(&self.link, &report).await,
            (Carrier::Piped(piped), Source::Piped(from)) => {
                Box::pin(piped.run(from, &report)).await
            }
            _ => unreachable!("a link's two sides are of one kind"),
        };
        if let Some(close_reason) = theirs.or_else(|| self.link.0.failure.lock().take()) {
            report(NetEvent::Closed(close_reason)).await;
        }
        // The last packet must leave before the socket does.
        if let Source::Quic(from) = &self.source
            && let Some(endpoint) = &from.endpoint
        {
            Box::pin(endpoint.wait_idle()).await;
        }
    }
}
