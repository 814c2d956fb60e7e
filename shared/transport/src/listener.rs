//! The server's socket, and the way from a first packet to a first message.

use std::{
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::Arc,
};

use futures_util::future::BoxFuture;
use hushnet_base::{CloseReason, HELLO_TIMEOUT};
use quinn::{Endpoint, Incoming, ServerConfig, TransportConfig};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    Certificate, Identity, SharedSocket,
    first_message::{BrowserSlot, Browsers, NewLink, greet},
    hub::{self, Hub},
    link::{self, Carrier, Source},
    socket, tls,
};

/// Connections that may be between their first packet and their hello.
const HANDSHAKES: usize = 4096;
/// With more than this many under way, a client must first prove that it owns its address.
const UNPROVEN_HANDSHAKES: usize = 512;
/// First packets that wait to be looked at, and the bytes that may pile up behind them.
const WAITING: (usize, u64) = (8192, 16 << 20);

/// A bound QUIC socket.
#[derive(Clone)]
pub struct Listener {
    endpoint: Endpoint,
    /// On a server it takes the native clients, and leaves the endpoint the browsers.
    hub: Option<Arc<Hub>>,
    /// What clients that pin no key are shown.
    pub certificate: Certificate,
    browsers: BrowserSlot,
    handshakes: Arc<Semaphore>,
    most_links: usize,
}

impl Listener {
    /// Binds an address. Connections beyond `most_links` are refused.
    pub fn bind(address: SocketAddr, identity: &Identity, most_links: usize) -> io::Result<Self> {
        Self::with_limits(
            address,
            identity,
            most_links,
            socket::server_limits(),
            |socket, config| {
                Hub::start(socket, config).map(|(hub, endpoint)| (endpoint, Some(hub)))
            },
        )
    }

    /// Binds the one socket of a peer in a mesh.
    pub fn for_peer(
        address: SocketAddr,
        identity: &Identity,
        most_links: usize,
    ) -> io::Result<Self> {
        Self::with_limits(address, identity, most_links, socket::peer_limits(), |socket, config| {
            Ok((socket::endpoint(socket, Some(config))?, None))
        })
    }

    /// Its socket, for dials. What they open in a NAT then leads here.
    pub fn socket(&self) -> SharedSocket {
        SharedSocket::of(self.endpoint.clone())
    }

    fn with_limits(
        address: SocketAddr,
        identity: &Identity,
        most_links: usize,
        limits: Arc<TransportConfig>,
        start: impl FnOnce(UdpSocket, ServerConfig) -> io::Result<(Endpoint, Option<Arc<Hub>>)>,
    ) -> io::Result<Self> {
        let (certificate, browsers) = (Certificate::default(), BrowserSlot::default());
        let tls = tls::server(identity, certificate.clone(), browsers.clone())
            .map_err(io::Error::other)?;
        let mut config = ServerConfig::with_crypto(Arc::new(tls));
        config
            .transport_config(limits)
            .max_incoming(WAITING.0)
            .incoming_buffer_size_total(WAITING.1);
        let (socket, receive_buffer) = socket::bind(address, true)?;
        let (endpoint, hub) = start(socket, config)?;
        tracing::info!(address = %endpoint.local_addr()?, receive_buffer, "listening");
        Ok(Self {
            endpoint,
            hub,
            certificate,
            browsers,
            handshakes: Arc::new(Semaphore::new(HANDSHAKES)),
            most_links,
        })
    }

    /// Takes browsers too from now on. Only the first call counts.
    pub fn serve_browsers(&self, browsers: impl Browsers + 'static) {
        self.browsers.get_or_init(|| Box::new(browsers));
    }

    /// How many more connections it would take.
    pub fn room(&self) -> usize {
        let native = self.hub.as_ref().map_or(0, |hub| hub.open_connections());
        self.most_links.saturating_sub(native + self.endpoint.open_connections())
    }

    /// The address that was bound.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    /// The next client's handshake, or `None` once closed. Spawn it: awaiting it in the accept
    /// loop would let one slow client hold up all others.
    ///
    /// `allows` limits an address's handshakes. It is told whether the address is proved, so that a
    /// forger cannot use up another's share. `refused` is told of each refusal, and why.
    pub async fn accept<A: Fn(IpAddr, bool) -> bool>(
        &self,
        allows: A,
        refused: &(dyn Fn(SocketAddr, &str) + Sync),
    ) -> Option<impl Future<Output = Option<NewLink>> + use<A>> {
        loop {
            let knock = self.next_knock().await?;
            let busy = HANDSHAKES - self.handshakes.available_permits() >= UNPROVEN_HANDSHAKES;
            let (from, proved) = knock.origin();
            let allowed = allows(from.ip().to_canonical(), proved);
            if (busy || !allowed) && !proved {
                knock.retry();
            } else if allowed
                && self.room() > 0
                && let Ok(permit) = self.handshakes.clone().try_acquire_owned()
            {
                let greeting = knock.accept(self.browsers.clone());
                return Some(async move {
                    let greeting = timeout(HELLO_TIMEOUT, greeting).await;
                    drop(permit);
                    greeting.ok().flatten()
                });
            } else {
                let reason = if allowed {
                    "the server has too many connections"
                } else {
                    "too many handshakes"
                };
                refused(from, reason);
                knock.refuse();
            }
        }
    }

    async fn next_knock(&self) -> Option<IncomingConnection<'_>> {
        let other = async {
            self.endpoint.accept().await.map(|first| IncomingConnection::Other(first.into()))
        };
        let Some(hub) = &self.hub else { return other.await };
        tokio::select! {
            other = other => other,
            first = hub.next() => Some(IncomingConnection::Native(hub, first.into())),
        }
    }

    /// Ends every link, and waits until they have been told.
    pub async fn close(&self, close_reason: &CloseReason) {
        self.endpoint.close((close_reason.code as u32).into(), close_reason.to_text().as_bytes());
        if let Some(hub) = &self.hub {
            hub.close(close_reason).await;
        }
        self.endpoint.wait_idle().await;
    }
}

/// A connection's first packet.
enum IncomingConnection<'a> {
    Native(&'a Hub, Box<quinn_proto::Incoming>),
    Other(Box<Incoming>),
}

impl IncomingConnection<'_> {
    /// Its address, and whether that is proved.
    fn origin(&self) -> (SocketAddr, bool) {
        match self {
            Self::Native(_, first) => (first.remote_address(), first.remote_address_validated()),
            Self::Other(first) => (first.remote_address(), first.remote_address_validated()),
        }
    }

    fn retry(self) {
        match self {
            Self::Native(hub, first) => hub.retry(*first),
            Self::Other(first) => drop(first.retry()),
        }
    }

    fn refuse(self) {
        match self {
            Self::Native(hub, first) => hub.refuse(*first),
            Self::Other(first) => first.refuse(),
        }
    }

    fn accept(self, browsers: BrowserSlot) -> BoxFuture<'static, Option<NewLink>> {
        match self {
            Self::Native(hub, first) => Box::pin(greet_native(hub.accept(*first))),
            Self::Other(first) => Box::pin(greet(*first, browsers)),
        }
    }
}

async fn greet_native(handle: Option<hub::Handle>) -> Option<NewLink> {
    let handle = handle?;
    let (key, hello) = handle.greet().await?;
    let (link, reader) = link::link(Carrier::Hub(handle), Source::Hub);
    Some(NewLink { link, reader, key, hello })
}
