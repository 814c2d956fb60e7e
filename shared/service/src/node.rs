//! A bound socket, and the way from a handshake to a role.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use hushnet_actor::{runtime, wait};
use hushnet_proto::{CloseCode, Register};
use hushnet_sim::AreaId;
use hushnet_sync::{
    Closure, Conditions, InvalidSetting,
    admission::{Admitted, Visit, admit},
    client::{Error, ErrorKind},
    relay::Audience,
};
use hushnet_transport::{
    Dialer, Fingerprint, Greeting, Identity, Link, Listener, Reader, SharedSocket, Url,
    addresses_of, fingerprint_of, server_identity, url_of,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{registration, throttle::Throttle};

/// How long [`Node::shutdown`] waits for clients to be told, and for journals to be closed.
const FAREWELL: Duration = Duration::from_secs(5);

/// Where a server listens, and whom it knows.
#[derive(Clone)]
pub struct NodeSettings {
    /// Its UDP address.
    pub listen: SocketAddr,
    /// The `HOST:PORT` by which others reach it, if that is another.
    pub advertise: Option<String>,
    /// The key that all servers of one event share, or else a new one.
    pub identity: Option<Identity>,
    /// How many connections may be open.
    pub connections: usize,
    /// The `HOST:PORT` of each directory, with commas between them.
    pub directories: Option<String>,
}

impl Default for NodeSettings {
    fn default() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self { listen, advertise: None, identity: None, connections: 65_536, directories: None }
    }
}

/// A link whose hello is in order.
pub struct Visitor {
    /// What it wants.
    pub visit: Visit,
    /// The key that it has proved.
    pub key: Fingerprint,
    /// Its sending side.
    pub link: Link,
    /// Its receiving side.
    pub reader: Reader,
}

/// A server's socket and tasks. Dropping it stops them.
pub struct Node {
    listener: Listener,
    identity: Identity,
    url: Url,
    local_url: Url,
    directories: Option<Url>,
    socket: SharedSocket,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Node {
    /// Binds the address. `area` goes into its URLs.
    pub fn bind(settings: &NodeSettings, area: &AreaId) -> Result<Self, Error> {
        InvalidSetting::check("the number of connections", settings.connections, 1..=1 << 21)?;
        let identity = settings.identity.clone().unwrap_or_else(server_identity);
        let url_at = |address: &str| url_of(fingerprint_of(&identity), address, area.clone());
        let directories = settings.directories.as_deref().map(url_at).transpose()?;
        let advertised = settings.advertise.as_deref().map(url_at).transpose()?;
        if settings.advertise.as_ref().is_some_and(|address| address.contains(',')) {
            return Err(Error::new(ErrorKind::Invalid, "a server advertises one address"));
        }
        let unbound = |cause| {
            Error::new(ErrorKind::Listen, format!("cannot listen on {}: {cause}", settings.listen))
        };
        let _runtime = runtime().enter();
        let listener =
            Listener::bind(settings.listen, &identity, settings.connections).map_err(unbound)?;
        let mut address = listener.address().map_err(unbound)?;
        if address.ip().is_unspecified() {
            let loopback = Ipv4Addr::LOCALHOST.into();
            address.set_ip(if address.is_ipv4() { loopback } else { Ipv6Addr::LOCALHOST.into() });
        }
        let local_url = url_at(&address.to_string())?;
        let url = advertised.unwrap_or_else(|| local_url.clone());
        let (socket, stop, tasks) = Default::default();
        Ok(Self { listener, identity, url, local_url, directories, socket, stop, tasks })
    }

    /// Its URL for others.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Its URL for this machine, whatever address is advertised.
    pub fn local_url(&self) -> &Url {
        &self.local_url
    }

    /// Dials other services: by default at these addresses, or else at its directories, or else
    /// at itself.
    pub fn dialer(&self, addresses: Option<&str>) -> Result<Dialer, Error> {
        let url = match addresses {
            Some(all) => url_of(fingerprint_of(&self.identity), all, self.url.area().clone())?,
            None => self.directories.as_ref().unwrap_or(&self.local_url).clone(),
        };
        let (identity, socket) = (self.identity.clone(), Some(self.socket.clone()));
        Ok(Dialer { url, identity, socket, conditions: Conditions::default() })
    }

    /// Runs a task that [`shutdown`](Self::shutdown) waits for. The token tells it to end.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(CancellationToken) -> F,
    ) {
        self.tasks.spawn_on(task(self.stop.clone()), runtime());
    }

    /// Starts to take links. `take` serves each until it ends, or says why it is closed.
    pub fn open<F>(&self, take: impl Fn(Visitor) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), Closure>> + Send + 'static,
    {
        let (listener, own_key) = (self.listener.clone(), fingerprint_of(&self.identity));
        let throttle = Throttle::new();
        let greet = Arc::new(move |Greeting { link, reader, key, hello }| {
            let visit = admit(hello, key.client(), key == own_key)?;
            if matches!(visit.purpose, Admitted::Mesh(_)) {
                return Err(Closure::refused("this is a server, and no peer of a mesh"));
            }
            if key != own_key {
                throttle.pass(visit.client)?;
            }
            Ok(Box::pin(take(Visitor { visit, key, link, reader })))
        });
        self.spawn(|stop| async move {
            while let Some(Some(handshake)) = stop.run_until_cancelled(listener.accept()).await {
                let (greet, handshake) = (greet.clone(), Box::pin(handshake));
                tokio::spawn(async move {
                    let Some(greeting) = handshake.await else { return };
                    let link = greeting.link.clone();
                    if let Err(closure) = async { greet(greeting)?.await }.await {
                        tracing::debug!(%closure, "a link was turned away");
                        link.close(&closure);
                    }
                });
            }
            listener
                .close(&Closure::new(CloseCode::ShuttingDown, "the server is shutting down"))
                .await;
        });
    }

    /// Offers it to each of its directories: as the host of a shard, or else as a relay.
    pub fn register(
        &self,
        shard: Option<(u32, u32)>,
        audience: &Arc<Audience>,
    ) -> Result<(), Error> {
        let (shard, shards) = shard.unwrap_or_default();
        let offer = Register { address: addresses_of(&self.url).to_owned(), shard, shards };
        for address in self.directories.iter().flat_map(|url| addresses_of(url).split(',')) {
            let dialer = self.dialer(Some(address))?;
            self.spawn(|stop| registration::keep_up(dialer, offer.clone(), audience.clone(), stop));
        }
        Ok(())
    }

    /// Tells every client that the server is going, and blocks for up to 5 s until it has gone.
    pub fn shutdown(self) {
        let tasks = self.tasks.clone();
        drop(self);
        wait(async move { drop(tokio::time::timeout(FAREWELL, tasks.wait()).await) });
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop.cancel();
        self.tasks.close();
    }
}
