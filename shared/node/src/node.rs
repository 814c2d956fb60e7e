//! A node: one server process's socket, and the tasks that serve it.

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
    bans::Bans, connection_table::ConnectionTable, forwarding::Forwardable, handshake::Handshake,
    registration, reload,
};

/// How long [`Node::shutdown`] waits for clients to be told, and for journals to be closed.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// The settings that every kind of server has.
#[derive(Clone)]
pub struct NodeSettings {
    /// The UDP address to listen on.
    pub listen: SocketAddr,
    /// The `HOST:PORT` at which clients reach the node, if it differs from `listen`.
    pub advertise: Option<String>,
    /// The `HOST:PORT` at which other servers reach the node, if it differs from that for clients.
    pub internal: Option<String>,
    /// How long the node may take to hand over its areas and watchers before it stops.
    pub drain_timeout: Duration,
    /// The key that all servers of one event share. With `None`, a new one is generated.
    pub identity: Option<Identity>,
    /// How many connections may be open.
    pub connections: usize,
    /// The `HOST:PORT` of each directory, separated by commas.
    pub directories: Option<String>,
    /// Which clients are admitted.
    pub access: Access,
    /// The paths of a certificate chain and of its key, in PEM, for clients that pin no key.
    pub certificate: Option<[PathBuf; 2]>,
    /// The folder in which bans are kept.
    pub data: Option<PathBuf>,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            advertise: None,
            internal: None,
            drain_timeout: Duration::from_secs(25),
            identity: None,
            connections: 65_536,
            directories: None,
            access: Access::default(),
            certificate: None,
            data: None,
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
    /// Validates the settings and binds the socket. `area` is the area that the node's URLs name.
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
            return Err(Error::new(ErrorKind::Invalid, "a server can advertise only one address"));
        }
        let bind_failure = |cause| {
            Error::new(ErrorKind::Listen, format!("cannot listen on {}: {cause}", settings.listen))
        };
        let _runtime = runtime().enter();
        let name = [&settings.advertise, &settings.internal].map(|a| a.as_deref().unwrap_or(""));
        let listener =
            Listener::bind(settings.listen, &identity, &name.join(" "), settings.connections)
                .map_err(bind_failure)?;
        let mut address = listener.address().map_err(bind_failure)?;
        if address.ip().is_unspecified() {
            let loopback = Ipv4Addr::LOCALHOST.into();
            address.set_ip(if address.is_ipv4() { loopback } else { Ipv6Addr::LOCALHOST.into() });
        }
        let local_url = url_at(&address.to_string())?;
        let url = advertised.unwrap_or_else(|| local_url.clone());
        let socket = SharedSocket::default();
        let stop = CancellationToken::new();
        let tasks = TaskTracker::new();
        let _stop = stop.clone().drop_guard();
        if let Some(files) = settings.certificate.clone() {
            let certificate = listener.certificate.clone();
            reload::load_and_watch(files, stop.clone(), move |files| {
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
            feed_requests: Default::default(),
            drain_requested: CancellationToken::new(),
            draining: CancellationToken::new(),
            connections: ConnectionTable::default(),
            bans: Bans::open(settings.data.as_ref().map(|data| data.join("bans")))?,
            role: OnceLock::new(),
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

    /// The state that the node's tasks share.
    pub fn node_state(&self) -> &Arc<NodeState> {
        &self.node_state
    }

    /// The node's CA-signed certificate, which is empty if none was given.
    pub fn certificate(&self) -> &Certificate {
        &self.listener.certificate
    }

    /// The key that all servers of the event share.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The entry point for links that do not arrive on the node's UDP socket.
    pub fn acceptor(&self) -> &Acceptor {
        &self.acceptor
    }

    /// Signs tickets that only this node accepts. It is `None` if the node requires no tickets.
    pub fn minter(&self) -> Option<&Minter> {
        self.admission_policy.minter.as_ref()
    }

    /// The join URL with the advertised address.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The join URL for clients on this machine, whatever address is advertised.
    pub fn local_url(&self) -> &Url {
        &self.local_url
    }

    /// A dialer for links to the event's other servers. Its URL has `addresses` if they are given,
    /// or else the node's directories, or else the node's own address.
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

    /// Starts to accept links. `handler` serves each admitted link until it ends, or returns the
    /// reason with which to close it.
    pub fn open<D: NodeRole, F>(&self, role: Arc<D>, handler: fn(Arc<D>, IncomingLink) -> F)
    where
        F: Future<Output = Result<(), CloseReason>> + Send + 'static,
    {
        self.node_state.role.get_or_init(|| Arc::<D>::downgrade(&role));
        let (listener, admission_policy) = (self.listener.clone(), self.admission_policy.clone());
        let handshake_handler = Arc::new(Handshake::new(
            fingerprint_of(&self.identity),
            self.node_state.clone(),
            admission_policy.clone(),
        ));
        let dialer = Arc::new(self.dialer(None).expect("the node's own addresses are valid"));
        let serve = move |new_link: NewLink, forwards: bool| {
            let (handshake_handler, role) = (handshake_handler.clone(), role.clone());
            let forwardable = forwards.then(|| {
                let NewLink { link, key, hello, .. } = &new_link;
                Box::new((
                    Forwardable { link: link.clone(), key: *key, hello: hello.clone() },
                    dialer.clone(),
                ))
            });
            let _runtime = runtime().enter();
            let (mut record, incoming) = handshake_handler.begin(new_link);
            let serving =
                incoming.map(|incoming| incoming.map(|link| Box::pin(handler(role, link))));
            tokio::spawn(async move {
                let mut outcome = match serving {
                    Ok(Some(serving)) => serving.await,
                    other => other.map(drop),
                };
                if let (Err(redirect), Some(forwardable)) = (&outcome, forwardable)
                    && redirect.code == CloseCode::Moved
                {
                    // The node that serves the link also counts it, and enforces its ticket.
                    handshake_handler.release(&mut record);
                    let (link, dialer) = *forwardable;
                    Box::pin(link.forward(&dialer, redirect.clone())).await;
                    outcome = Ok(());
                }
                handshake_handler.finish(record, outcome);
            });
        };
        if self.minter().is_some() {
            let enforcing = AdmissionPolicy::enforce_expiry(self.node_state.clone());
            self.spawn(|stop| async move { _ = stop.run_until_cancelled(enforcing).await });
        }
        let (acceptor, event_log) = (self.acceptor.clone(), self.node_state.event_log.clone());
        let open = acceptor.open(serve);
        self.spawn(|stop| async move {
            let refused =
                |from, reason: &str| event_log.record_refusal("", String::new(), from, reason);
            let allows = move |address, is_validated| {
                admission_policy.allows_handshake(address, is_validated)
            };
            while let Some(Some(handshake)) =
                stop.run_until_cancelled(listener.accept(allows.clone(), &refused)).await
            {
                let acceptor = acceptor.clone();
                tokio::spawn(
                    async move { handshake.await.map(|new_link| acceptor.accept(new_link)) },
                );
            }
            drop(open);
            listener
                .close(&CloseReason::new(CloseCode::ShuttingDown, "the server is shutting down"))
                .await;
        });
    }

    /// Keeps the node registered with each of its directories. It registers as a relay if `shards`
    /// is 0, and otherwise as an area host. `shard` is set for a host that has one fixed shard.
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
                registration::stay_registered(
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

    /// Drains the node, closes the remaining links, and waits for its tasks. Blocks for at most the
    /// drain timeout plus 5 s.
    pub fn shutdown(self) {
        self.node_state.draining.cancel();
        // Wake the registration tasks, so that the directories learn of the drain at once.
        self.node_state.shards.send_modify(|_| {});
        if let Some((role, time)) = self.node_state.role().zip(Some(self.drain_timeout))
            && wait(async move { tokio::time::timeout(time, role.drain(time)).await }).is_err()
        {
            tracing::warn!(?time, "the drain has run out of time");
        }
        let tasks = self.tasks.clone();
        drop(self);
        tasks.close();
        wait(async move { drop(tokio::time::timeout(SHUTDOWN_TIMEOUT, tasks.wait()).await) });
    }
}
