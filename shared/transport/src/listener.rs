//! A listening socket, which takes each connection from its first packet to its first message.

use std::{
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::Arc,
};

use futures_util::future::BoxFuture;
use hushnet_base::{CloseReason, HELLO_TIMEOUT};
use quinn::{Endpoint, Incoming, ServerConfig, TransportConfig};
use ring::hmac;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    BrowserHandler, Certificate, Identity, SharedSocket,
    browser::BrowserSlot,
    first_message::{NewLink, read_hello},
    hub::{self, Hub},
    link::{self, Backend, Source},
    socket, tls,
};

/// The most connections that may be between their first packet and their hello.
const MAX_HANDSHAKES: usize = 4096;
/// With this many handshakes in progress, a client must first validate its address by a QUIC Retry.
const RETRY_THRESHOLD: usize = 512;
/// The most connection attempts that may wait to be accepted or refused.
const MAX_INCOMING: usize = 8192;
/// The most bytes that are buffered for all waiting connection attempts together.
const MAX_INCOMING_BYTES: u64 = 16 << 20;

/// What runs a listener's connections.
#[derive(Clone)]
enum Socket {
    Server(Arc<Hub>),
    /// A mesh peer also dials from its socket.
    Peer(Endpoint),
}

/// A bound QUIC socket.
#[derive(Clone)]
pub struct Listener {
    socket: Socket,
    /// The certificate for clients that do not pin the server's key.
    pub certificate: Certificate,
    browsers: BrowserSlot,
    handshakes: Arc<Semaphore>,
    max_links: usize,
}

impl Listener {
    /// Binds a server's socket. Connections beyond `max_links` are refused.
    ///
    /// `name` must be the same after a restart, and must differ between servers that share a key
    /// and a bind address. Otherwise one server could be made to reset another's connections (RFC
    /// 9000, section 21.11).
    pub fn bind(
        address: SocketAddr,
        identity: &Identity,
        name: &str,
        max_links: usize,
    ) -> io::Result<Self> {
        Self::with_limits(
            address,
            identity,
            max_links,
            socket::server_limits(),
            |socket, config| {
                let secret =
                    [identity.to_bytes(), format!("{} {name}", socket.local_addr()?).into()];
                let secret = hmac::Key::new(hmac::HMAC_SHA256, &secret.concat());
                Ok(Socket::Server(Hub::start(socket, config, &secret)?.into()))
            },
        )
    }

    /// Binds the one socket of a peer in a mesh.
    pub fn for_peer(
        address: SocketAddr,
        identity: &Identity,
        max_links: usize,
    ) -> io::Result<Self> {
        Self::with_limits(address, identity, max_links, socket::peer_limits(), |socket, config| {
            socket::endpoint(socket, Some(config)).map(Socket::Peer)
        })
    }

    /// A socket for outgoing links. For a mesh peer it is the listening one, because dialling from it
    /// opens NAT mappings through which other peers can reach this listener.
    pub fn socket(&self) -> SharedSocket {
        match &self.socket {
            Socket::Server(_) => SharedSocket::default(),
            Socket::Peer(endpoint) => SharedSocket::of(endpoint.clone()),
        }
    }

    fn with_limits(
        address: SocketAddr,
        identity: &Identity,
        max_links: usize,
        limits: Arc<TransportConfig>,
        start: impl FnOnce(UdpSocket, ServerConfig) -> io::Result<Socket>,
    ) -> io::Result<Self> {
        let certificate = Certificate::default();
        let browsers = BrowserSlot::default();
        let tls = tls::server(identity, certificate.clone(), browsers.clone())
            .map_err(io::Error::other)?;
        let mut config = ServerConfig::with_crypto(Arc::new(tls));
        config
            .transport_config(limits)
            .max_incoming(MAX_INCOMING)
            .incoming_buffer_size_total(MAX_INCOMING_BYTES);
        let (socket, receive_buffer) = socket::bind(address, true)?;
        tracing::info!(address = %socket.local_addr()?, receive_buffer, "listening");
        Ok(Self {
            socket: start(socket, config)?,
            certificate,
            browsers,
            handshakes: Arc::new(Semaphore::new(MAX_HANDSHAKES)),
            max_links,
        })
    }

    /// Starts to accept browsers too. Later calls are ignored.
    pub fn serve_browsers(&self, browsers: impl BrowserHandler + 'static) {
        self.browsers.get_or_init(|| Box::new(browsers));
    }

    /// How many more connections the listener can accept.
    pub fn free_slots(&self) -> usize {
        self.max_links.saturating_sub(match &self.socket {
            Socket::Server(hub) => hub.open_connections(),
            Socket::Peer(endpoint) => endpoint.open_connections(),
        })
    }

    /// The address that was bound.
    pub fn address(&self) -> io::Result<SocketAddr> {
        match &self.socket {
            Socket::Server(hub) => hub.address(),
            Socket::Peer(endpoint) => endpoint.local_addr(),
        }
    }

    /// Waits for the next client, and returns a future that completes its handshake. Returns `None`
    /// once the listener is closed. Spawn that future: awaiting it in the accept loop would let one
    /// slow client hold up all others.
    ///
    /// `allows` rate-limits the handshakes of an address. Its second argument says whether the
    /// address is validated, so that spoofed packets cannot use up the real owner's allowance.
    /// `refused` is called with the address and the reason of each refusal.
    pub async fn accept<A: Fn(IpAddr, bool) -> bool>(
        &self,
        allows: A,
        refused: &(dyn Fn(SocketAddr, &str) + Sync),
    ) -> Option<impl Future<Output = Option<NewLink>> + use<A>> {
        loop {
            let incoming = self.next_incoming().await?;
            let busy = MAX_HANDSHAKES - self.handshakes.available_permits() >= RETRY_THRESHOLD;
            let (from, is_validated) = incoming.origin();
            let allowed = allows(from.ip().to_canonical(), is_validated);
            if (busy || !allowed) && !is_validated {
                incoming.retry();
            } else if allowed
                && self.free_slots() > 0
                && let Ok(permit) = self.handshakes.clone().try_acquire_owned()
            {
                let new_link = incoming.accept(self.browsers.clone());
                return Some(async move {
                    let new_link = timeout(HELLO_TIMEOUT, new_link).await;
                    drop(permit);
                    new_link.ok().flatten()
                });
            } else {
                let reason = if allowed {
                    "the server has too many connections"
                } else {
                    "too many handshakes"
                };
                refused(from, reason);
                incoming.refuse();
            }
        }
    }

    async fn next_incoming(&self) -> Option<IncomingConnection<'_>> {
        Some(match &self.socket {
            Socket::Server(hub) => IncomingConnection::Server(hub, hub.next().await.into()),
            Socket::Peer(endpoint) => IncomingConnection::Peer(endpoint.accept().await?.into()),
        })
    }

    /// Closes every link, and waits until all connections have drained.
    pub async fn close(&self, close_reason: &CloseReason) {
        match &self.socket {
            Socket::Server(hub) => hub.close(close_reason).await,
            Socket::Peer(endpoint) => {
                let code = close_reason.code as u32;
                endpoint.close(code.into(), close_reason.to_text().as_bytes());
                endpoint.wait_idle().await;
            }
        }
    }
}

/// A connection attempt.
enum IncomingConnection<'a> {
    Server(&'a Hub, Box<quinn_proto::Incoming>),
    Peer(Box<Incoming>),
}

impl IncomingConnection<'_> {
    /// The client's address, and whether that address is validated.
    fn origin(&self) -> (SocketAddr, bool) {
        match self {
            Self::Server(_, incoming) => {
                (incoming.remote_address(), incoming.remote_address_validated())
            }
            Self::Peer(incoming) => {
                (incoming.remote_address(), incoming.remote_address_validated())
            }
        }
    }

    fn retry(self) {
        match self {
            Self::Server(hub, incoming) => hub.retry(*incoming),
            Self::Peer(incoming) => drop(incoming.retry()),
        }
    }

    fn refuse(self) {
        match self {
            Self::Server(hub, incoming) => hub.refuse(*incoming),
            Self::Peer(incoming) => incoming.refuse(),
        }
    }

    fn accept(self, browsers: BrowserSlot) -> BoxFuture<'static, Option<NewLink>> {
        match self {
            Self::Server(hub, incoming) => {
                Box::pin(read_client_hello(hub.accept(*incoming), browsers))
            }
            Self::Peer(incoming) => Box::pin(read_hello(*incoming)),
        }
    }
}

async fn read_client_hello(handle: Option<hub::Handle>, browsers: BrowserSlot) -> Option<NewLink> {
    let handle = handle?;
    let (key, hello) = handle.read_hello(&browsers).await?;
    let (link, reader) = link::link(Backend::Hub(handle), Source::Backend);
    Some(NewLink { link, reader, key, hello })
}
