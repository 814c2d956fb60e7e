//! Opens links to a server.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::future::select_ok;
use hushnet_base::{CloseReason, Conditions, limits};
use hushnet_proto::CloseCode;
use parking_lot::Mutex;
use quinn::{ClientConfig, Endpoint};

use crate::{
    Forwarder, Identity, Link, Reader, Url, addresses_of,
    link::quic_link,
    quic::{close_reason_of, halves},
    socket::{self, source_for},
    tls::{self, Pin},
    url::ADDRESSES,
};

/// How many of a host name's addresses are dialled in parallel.
const MAX_RESOLVED_ADDRESSES: usize = 4;

/// The delay between the dials to successive addresses of a URL.
const STAGGER: Duration = Duration::from_millis(300);

/// Why a dial failed.
#[derive(Debug)]
pub enum DialError {
    /// The server's key or certificate is not one that the URL trusts. Dialling again cannot help.
    Untrusted(String),
    /// Any other failure. A later dial may succeed.
    Failed(CloseReason),
}

impl From<io::Error> for DialError {
    fn from(cause: io::Error) -> Self {
        Self::Failed(CloseReason::new(CloseCode::Unspecified, cause))
    }
}

/// A UDP socket that many links share, so that a process with many links needs few file
/// descriptors. It is bound on first use: once for each combination of IP version and loopback or
/// not.
#[derive(Clone, Debug, Default)]
pub struct SharedSocket {
    /// The endpoints that have been bound so far, by the local address that was requested.
    bound: Arc<Mutex<BTreeMap<SocketAddr, Endpoint>>>,
    /// An existing endpoint. If it is set, it is used for every destination.
    fixed: Option<Endpoint>,
    /// Overrides the stream receive window, in bytes.
    window: Option<u32>,
}

impl SharedSocket {
    /// A socket whose links have a stream receive window of `window` bytes. With a small window, a
    /// server soon notices a link that is not being read.
    pub fn with_receive_window(window: u32) -> Self {
        Self { window: Some(window), ..Self::default() }
    }

    pub(crate) fn of(endpoint: Endpoint) -> Self {
        Self { fixed: Some(endpoint), ..Self::default() }
    }

    /// The endpoint from which to dial `address`.
    pub fn endpoint_for(&self, address: SocketAddr) -> io::Result<Endpoint> {
        if let Some(fixed) = &self.fixed {
            return Ok(fixed.clone());
        }
        Ok(match self.bound.lock().entry(source_for(address)) {
            Entry::Occupied(bound) => bound.get().clone(),
            Entry::Vacant(free) => free
                .insert(socket::endpoint(socket::bind(source_for(address), true)?.0, None)?)
                .clone(),
        })
    }
}

/// The settings with which a client opens links to a server.
#[derive(Clone, Debug)]
pub struct Dialer {
    /// The server's addresses, and the key to expect.
    pub url: Url,
    /// The key that the client proves in the TLS handshake.
    pub identity: Identity,
    /// The socket to dial from. With `None`, each link binds a new socket, so a redial also works
    /// after the machine has changed networks.
    pub socket: Option<SharedSocket>,
    /// Latency, jitter and loss to add.
    pub conditions: Conditions,
}

impl Dialer {
    /// Opens a link to `address`, or else to the URL's. If there are several, with commas between
    /// them, it keeps the first that answers.
    pub async fn dial(&self, address: Option<&str>) -> Result<(Link, Reader), DialError> {
        let names = address.unwrap_or(addresses_of(&self.url)).split(',').take(ADDRESSES);
        let attempts = (0..).zip(names).map(|(index, name)| {
            Box::pin(async move {
                if index > 0 {
                    tokio::time::sleep(STAGGER * index).await;
                }
                self.dial_name(name).await
            })
        });
        select_ok(attempts).await.map(|(opened, _)| opened)
    }

    async fn dial_name(&self, name: &str) -> Result<(Link, Reader), DialError> {
        let pin = Arc::new(Pin { expected: self.url.fingerprint, rejection: OnceLock::new() });
        let tls = tls::client(pin.clone(), &self.identity).map_err(io::Error::other)?;
        let mut config = ClientConfig::new(Arc::new(tls));
        config.transport_config(socket::client_limits(self.socket.as_ref().and_then(|s| s.window)));
        let addresses = tokio::net::lookup_host(name).await?.take(MAX_RESOLVED_ADDRESSES);
        let attempts: Vec<_> =
            addresses.map(|address| Box::pin(self.attempt(address, &config, &pin))).collect();
        if attempts.is_empty() {
            return Err(io::Error::other("the name has no address").into());
        }
        select_ok(attempts).await.map(|(opened, _)| opened)
    }

    async fn attempt(
        &self,
        address: SocketAddr,
        config: &ClientConfig,
        pin: &Pin,
    ) -> Result<(Link, Reader), DialError> {
        let server = address;
        let (address, forwarder) = if self.conditions.is_perfect() {
            (address, None)
        } else {
            // The two addresses are the server's and this link's.
            let forwarder =
                Forwarder::start(&tokio::runtime::Handle::current(), self.conditions, 2);
            (forwarder.alias(server)?, Some(forwarder))
        };
        let endpoint = match &self.socket {
            Some(shared) => shared.endpoint_for(address)?,
            None => socket::endpoint(socket::bind(source_for(address), false)?.0, None)?,
        };
        let connecting = endpoint.connect_with(config.clone(), address, self.url.server_name());
        let failed = |error| match pin.rejection.get() {
            Some(rejection) => DialError::Untrusted(format!("the server at {server} {rejection}")),
            None => DialError::Failed(close_reason_of(&error)),
        };
        let connection = connecting.map_err(io::Error::other)?.await.map_err(failed)?;
        let stream = connection.open_bi().await.map_err(failed)?;
        let owned = (self.socket.is_none().then_some(endpoint), forwarder);
        Ok(quic_link(halves(connection, stream, limits::SERVER_MESSAGE_BYTES, owned)))
    }
}
