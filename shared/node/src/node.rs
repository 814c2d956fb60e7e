//! A bound socket, and the tasks around it.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::{Duration, Instant},
};

use hushnet_access::Minter;
use hushnet_base::{AreaId, CloseReason, Conditions, Error, ErrorKind, InvalidSetting};
use hushnet_host::relay::Audience;
use hushnet_proto::{CloseCode, Register};
use hushnet_runtime::{runtime, wait};
use hushnet_transport::{
    Certificate, Dialer, Identity, Listener, NewLink, SharedSocket, Url, addresses_of,
    fingerprint_of, server_identity, url_of,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    Acceptor, Access, IncomingLink, NodeRole, NodeState, admission_policy::AdmissionPolicy,
    bans::Bans, connection_table::ConnectionTable, handshake::Handshake, registration, reload,
};

/// How long [`Node::shutdown`] waits for clients to be told, and for journals to be closed.
const FAREWELL: Duration = Duration::from_secs(5);

/// Where a server listens, and whom it knows.
#[derive(Clone)]
pub struct NodeSettings {
    /// Its UDP address.
    pub listen: SocketAddr,
    /// The `HOST:PORT` by which others reach it, if that is another.
    pub advertise: Option<String>,
    /// The one by which other servers reach it, if that is yet another.
    pub internal: Option<String>,
    /// How long it may take to pass on its areas and watchers before it stops.
    pub drain_timeout: Duration,
    /// The key that all servers of one event share, or else a new one.
    pub identity: Option<Identity>,
    /// How many connections may be open.
    pub connections: usize,
    /// The `HOST:PORT` of each directory, with commas between them.
    pub directories: Option<String>,
    /// Who may come.
    pub access: Access,
    /// A certificate chain and its key, in PEM, for clients that pin no key.
    pub certificate: Option<[PathBuf; 2]>,
    /// The folder in which bans are kept.
    pub data: Option<PathBuf>,
}

impl Default for NodeSettings {
    fn default() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        let (advertise, identity, directories, access, certificate, data) = Default::default();
        Self {
            listen,
            advertise,
            internal: None,
            drain_timeout: Duration::from_secs(25),
            identity,
            connections: 65_536,
            directories,
            access,
            certificate,
            data,
        }
    }
}

/// A server's socket and tasks. Dropping it stops them.
pub struct Node {
    listener: Listener,
    identity: Identity,
    url: Url,
    local_url: Url,
    directories: Option<Url>,
    socket: SharedSocket,
    node_state: Arc<NodeState>,
    admission_policy: Arc<AdmissionPolicy>,
    acceptor: Acceptor,
    drain_timeout: Duration,
    tasks: TaskTracker,
    _stop: DropGuard,
}

impl Node {
    /// Binds the address. `area` goes into its URLs.
    pub fn bind(settings: &NodeSettings, area: &AreaId) -> Result<Self, Error> {
        InvalidSetting::check("the number of connections", settings.connections, 1..=1 << 21)?;
        settings.access.validate(settings.listen)?;
        let identity = settings.identity.clone().unwrap_or_else(server_identity);
        let url_at = |address: &str| url_of(fingerprint_of(&identity), address, area.clone());
        let directories = settings.directories.as_deref().map(url_at).transpose()?;
        let advertised = settings.advertise.as_deref().map(url_at).transpose()?;
        settings.internal.as_deref().map(url_at).transpose()?;
        if settings.advertise.iter().chain(&settings.internal).any(|address| address.contains(','))
        {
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
        let (socket, stop, tasks): (_, CancellationToken, _) = Default::default();
        let _stop = stop.clone().drop_guard();
        if let Some(files) = settings.certificate.clone() {
            let certificate = listener.certificate.clone();
            reload::follow(files, stop.clone(), move |files| {
                certificate.load(&files[0], &files[1])
            })?;
        }
        let admission_policy =
            Arc::new(AdmissionPolicy::new(settings.access.clone(), stop.clone())?);
        let node_state = Arc::new(NodeState {
            event_log: Arc::default(),
            address: addresses_of(&url).to_owned(),
            internal: settings.internal.as_deref().unwrap_or(addresses_of(&url)).to_owned(),
            shards: Default::default(),
            successors: Default::default(),
            awaits_tcp: Default::default(),
            dismissed: CancellationToken::new(),
            draining: CancellationToken::new(),
            roll: ConnectionTable::default(),
            bans: Bans::open(settings.data.as_ref().map(|data| data.join("bans")))?,
            duty: OnceLock::new(),
            listings: directories.is_some().then(AtomicUsize::default),
            stop,
            started: Instant::now(),
        });
        let acceptor =
            Acceptor::new(listener.clone(), admission_policy.clone(), node_state.clone());
        Ok(Self {
            acceptor,
            listener,
            identity,
            url,
            local_url,
            directories,
            socket,
            node_state,
            admission_policy,
            drain_timeout: settings.drain_timeout,
            tasks,
            _stop,
        })
    }

    /// What it knows of itself.
    pub fn node_state(&self) -> &Arc<NodeState> {
        &self.node_state
    }

    /// Its signed certificate, which may be empty.
    pub fn certificate(&self) -> &Certificate {
        &self.listener.certificate
    }

    /// The key that all servers of its event share.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Its way in, for links that come by other ways than its own.
    pub fn acceptor(&self) -> &Acceptor {
        &self.acceptor
    }

    /// Signs tickets that this node alone takes, if it needs any.
    pub fn minter(&self) -> Option<&Minter> {
        self.admission_policy.minter.as_ref()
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
        self.tasks.spawn_on(task(self.node_state.stop.clone()), runtime());
    }

    /// Starts to take links. `take` serves each until it ends, or says why it is closed.
    pub fn open<D: NodeRole, F>(&self, duty: Arc<D>, take: fn(Arc<D>, IncomingLink) -> F)
    where
        F: Future<Output = Result<(), CloseReason>> + Send + 'static,
    {
        self.node_state.duty.get_or_init(|| Arc::<D>::downgrade(&duty));
        let (listener, admission_policy) = (self.listener.clone(), self.admission_policy.clone());
        let door = Arc::new(Handshake::new(
            fingerprint_of(&self.identity),
            self.node_state.clone(),
            admission_policy.clone(),
        ));
        let serve = move |greeting: NewLink| {
            let (door, duty) = (door.clone(), duty.clone());
            let (stay, visitor) = door.greet(greeting);
            let serving = visitor.map(|visitor| visitor.map(|v| Box::pin(take(duty, v))));
            tokio::spawn(async move {
                let outcome = match serving {
                    Ok(Some(serving)) => serving.await,
                    other => other.map(drop),
                };
                door.see_off(stay, outcome);
            });
        };
        let (acceptor, event_log) = (self.acceptor.clone(), self.node_state.event_log.clone());
        let open = acceptor.open(serve);
        self.spawn(|stop| async move {
            let refused =
                |from, reason: &str| event_log.note_refusal("", String::new(), from, reason);
            let allows = move |address, proved| admission_policy.allows_handshake(address, proved);
            while let Some(Some(handshake)) =
                stop.run_until_cancelled(listener.accept(allows.clone(), &refused)).await
            {
                let acceptor = acceptor.clone();
                tokio::spawn(
                    async move { handshake.await.map(|greeting| acceptor.enter(greeting)) },
                );
            }
            drop(open);
            listener
                .close(&CloseReason::new(CloseCode::ShuttingDown, "the server is shutting down"))
                .await;
        });
    }

    /// Offers it to each of its directories: as a relay if there are no shards, or else as a host,
    /// which may be that of one fixed shard.
    pub fn register(
        &self,
        (shard, shards): (Option<u32>, u32),
        audience: &Arc<Audience>,
    ) -> Result<(), Error> {
        let offer = Register {
            address: self.node_state.address.clone(),
            internal: self.node_state.internal.clone(),
            shard,
            shards,
            checks_tickets: self.minter().is_some(),
        };
        for address in self.directories.iter().flat_map(|url| addresses_of(url).split(',')) {
            let dialer = self.dialer(Some(address))?;
            self.spawn(|stop| {
                registration::keep_up(
                    dialer,
                    offer.clone(),
                    audience.clone(),
                    self.node_state.clone(),
                    stop,
                )
            });
        }
        Ok(())
    }

    /// Drains it, tells every client that is left that it is going, and blocks until it has gone:
    /// for up to the drain timeout and 5 s.
    pub fn shutdown(self) {
        self.node_state.draining.cancel();
        self.node_state.shards.send_modify(|_| {});
        if let Some((duty, time)) = self.node_state.duty().zip(Some(self.drain_timeout))
            && wait(async move { tokio::time::timeout(time, duty.drain(time)).await }).is_err()
        {
            tracing::warn!(?time, "the drain has run out of time");
        }
        let tasks = self.tasks.clone();
        drop(self);
        tasks.close();
        wait(async move { drop(tokio::time::timeout(FAREWELL, tasks.wait()).await) });
    }
}
