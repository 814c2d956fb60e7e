//! Opens links to a server.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::future::select_ok;
use hushnet_base::{CloseReason, Conditioner, Conditions, limits};
use hushnet_proto::CloseCode;
use parking_lot::Mutex;
use quinn::{ClientConfig, Endpoint};

use crate::{
    Identity, Link, Reader, Url, addresses_of, hub, proxy,
    quic::{close_reason_of, link},
    random_number,
    socket::{self, source_for},
    tls::{self, Pin},
};

/// A name's addresses are raced, up to this many.
const ADDRESSES: usize = 4;

/// The head start that each of a URL's addresses has on the next.
const STAGGER: Duration = Duration::from_millis(300);

/// Why a dial failed.
#[derive(Debug)]
pub enum DialError {
    /// The server has another key than the URL names. Dialling again cannot help.
    Untrusted(String),
    /// Anything else.
    Failed(CloseReason),
}

impl From<io::Error> for DialError {
    fn from(cause: io::Error) -> Self {
        Self::Failed(CloseReason::new(CloseCode::Unspecified, cause))
    }
}

/// A socket for many links, so that an audience in one process needs few files. It is bound when
/// first needed, once for each kind of destination.
#[derive(Clone, Debug, Default)]
pub struct SharedSocket {
    bound: Arc<Mutex<BTreeMap<SocketAddr, Endpoint>>>,
    /// It serves all destinations.
    given: Option<Endpoint>,
    window: Option<u32>,
}

impl SharedSocket {
    /// Its links hold only so many unread bytes, so a server soon notices one that is not read.
    pub fn narrow(window: u32) -> Self {
        Self { window: Some(window), ..Self::default() }
    }

    pub(crate) fn of(endpoint: Endpoint) -> Self {
        Self { given: Some(endpoint), ..Self::default() }
    }

    fn reaching(&self, address: SocketAddr) -> io::Result<Endpoint> {
        if let Some(given) = &self.given {
            return Ok(given.clone());
        }
        Ok(match self.bound.lock().entry(source_for(address)) {
            Entry::Occupied(bound) => bound.get().clone(),
            Entry::Vacant(free) => free
                .insert(socket::endpoint(socket::bind(source_for(address), true)?.0, None)?)
                .clone(),
        })
    }
}

/// How one client reaches one server.
#[derive(Clone, Debug)]
pub struct Dialer {
    /// The server.
    pub url: Url,
    /// Who dials.
    pub identity: Identity,
    /// Without it each link gets a new socket, which also finds the way after a change of network.
    pub socket: Option<SharedSocket>,
    /// Latency, jitter and loss to add.
    pub conditions: Conditions,
}

impl Dialer {
    /// Opens a link to an address, or else to the first of the URL's that answers.
    pub async fn dial(&self, address: Option<&str>) -> Result<(Link, Reader), DialError> {
        let names =
            address.map_or_else(|| addresses_of(&self.url).split(',').collect(), |name| vec![name]);
        let attempts = (0..).zip(names).map(|(place, name)| {
            Box::pin(async move {
                if place > 0 {
                    tokio::time::sleep(STAGGER * place).await;
                }
                self.dial_name(name).await
            })
        });
        select_ok(attempts).await.map(|(opened, _)| opened)
    }

    async fn dial_name(&self, name: &str) -> Result<(Link, Reader), DialError> {
        let pin = Arc::new(Pin { expected: self.url.fingerprint, objection: OnceLock::new() });
        let tls = tls::client(pin.clone(), &self.identity).map_err(io::Error::other)?;
        let mut config = ClientConfig::new(Arc::new(tls));
        config.transport_config(socket::client_limits(self.socket.as_ref().and_then(|s| s.window)));
        config.initial_dst_cid_provider(Arc::new(hub::first_id));
        let addresses = tokio::net::lookup_host(name).await?.take(ADDRESSES);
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
        let (address, proxy) = if self.conditions.is_perfect() {
            (address, None)
        } else {
            let conditioner = Conditioner::new(self.conditions, random_number());
            let (front, guard) = proxy::start(address, conditioner).await?;
            (front, Some(guard))
        };
        let endpoint = match &self.socket {
            Some(shared) => shared.reaching(address)?,
            None => socket::endpoint(socket::bind(source_for(address), false)?.0, None)?,
        };
        let connecting = endpoint.connect_with(config.clone(), address, self.url.server_name());
        let failed = |error| match pin.objection.get() {
            Some(objection) => DialError::Untrusted(format!("the server at {server} {objection}")),
            None => DialError::Failed(close_reason_of(&error)),
        };
        let connection = connecting.map_err(io::Error::other)?.await.map_err(failed)?;
        let stream = connection.open_bi().await.map_err(failed)?;
        let own = (self.socket.is_none().then_some(endpoint), proxy);
        Ok(link(connection, stream, limits::SERVER_MESSAGE_BYTES, own))
    }
}
