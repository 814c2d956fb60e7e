//! A TCP port with a limit on its connections.
//!
//! At the limit, a new connection evicts the one that has been idle for longest. Refusing the new
//! one instead would let idle connections lock out the operator and the health checks. A port for
//! the public is [patient](Port::patient), and lets new connections wait for those that are in use.

use std::{
    future::poll_fn,
    io,
    net::{self, SocketAddr},
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hushnet_base::{Error, ErrorKind};
use parking_lot::Mutex;
use socket2::{Domain, SockRef, Type};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    runtime::Handle,
    time::sleep,
};
use tonic::transport::server::{Connected, TcpConnectInfo};

/// The connection limit of a port for operators.
pub(crate) const OPERATOR_CONNECTIONS: usize = 128;
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

/// The system lowers this to its own limit, which on Linux is `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// How long a patient port lets a connection be idle. It is longer than any request is held.
const IDLE_PATIENCE: Duration = Duration::from_secs(5);
/// How long it lets a connection take nothing of a response.
const STALL_PATIENCE: Duration = Duration::from_secs(60);
/// How often a full port looks for a connection to evict.
const FULL_INTERVAL: Duration = Duration::from_millis(20);

struct Socket {
    /// This is `None` after [`Connection::release`].
    stream: Option<TcpStream>,
    /// Whether the last write had to wait for the client.
    is_sending: bool,
    /// The time of the last read or write, or `None` after [`Connection::release`].
    active_at: Option<Instant>,
}

/// One connection. It closes when its last clone is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Mutex<Socket>>);

/// A listening socket.
pub struct Port {
    /// The address that was bound.
    pub address: SocketAddr,
    max_connections: usize,
    is_patient: bool,
    listener: TcpListener,
    open: Vec<Weak<Mutex<Socket>>>,
}

fn listen(address: SocketAddr) -> io::Result<net::TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // On Windows this option would let another process take the port.
    socket.set_reuse_address(cfg!(unix))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}

impl Port {
    /// Binds an address, with a limit on its open connections.
    pub fn bind(address: SocketAddr, max_connections: usize) -> Result<Self, Error> {
        Self::bind_on(hushnet_runtime::runtime(), address, max_connections)
    }

    /// Binds a port that evicts no connection in the middle of a response. `runtime` will serve it.
    pub fn patient(
        runtime: &Handle,
        address: SocketAddr,
        max_connections: usize,
    ) -> Result<Self, Error> {
        Self::bind_on(runtime, address, max_connections)
            .map(|port| Self { is_patient: true, ..port })
    }

    fn bind_on(
        runtime: &Handle,
        address: SocketAddr,
        max_connections: usize,
    ) -> Result<Self, Error> {
        let _runtime = runtime.enter();
        let bound = listen(address).and_then(|listener| {
            let address = listener.local_addr()?;
            Ok(Self {
                address,
                max_connections,
                is_patient: false,
                listener: TcpListener::from_std(listener)?,
                open: Vec::new(),
            })
        });
        bound.map_err(|cause| {
            Error::new(ErrorKind::Listen, format!("cannot listen on {address}: {cause}"))
        })
    }

    fn may_evict(&self, socket: &Socket) -> bool {
        let patience = if socket.is_sending { STALL_PATIENCE } else { IDLE_PATIENCE };
        !self.is_patient || socket.active_at.is_some_and(|at| at.elapsed() > patience)
    }

    /// Evicts connections if the port is full. Returns whether there is room for another.
    fn make_room(&mut self) -> bool {
        if self.open.len() < self.max_connections {
            return true;
        }
        let mut open: Vec<_> = self.open.iter().filter_map(Weak::upgrade).collect();
        open.retain(|socket| socket.lock().active_at.is_some());
        open.sort_by_cached_key(|socket| socket.lock().active_at);
        // A port with a high limit evicts several connections at once, so that it does not have to
        // sort them for every new one.
        let kept = self.max_connections - self.max_connections.div_ceil(OPERATOR_CONNECTIONS);
        let excess = open.len().saturating_sub(kept);
        for idlest in open.extract_if(.., |socket| self.may_evict(&socket.lock())).take(excess) {
            if let Some(stream) = &idlest.lock().stream {
                drop(SockRef::from(stream).shutdown(net::Shutdown::Both));
            }
        }
        self.open = open.iter().map(Arc::downgrade).collect();
        self.open.len() < self.max_connections
    }
}

impl axum::serve::Listener for Port {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            // An error usually means that the process is out of file descriptors, which is
            // temporary.
            let Ok((stream, from)) = self.listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            drop(stream.set_nodelay(true));
            while !self.make_room() {
                sleep(FULL_INTERVAL).await;
            }
            let socket =
                Socket { stream: Some(stream), is_sending: false, active_at: Some(Instant::now()) };
            let socket = Arc::new(Mutex::new(socket));
            self.open.push(Arc::downgrade(&socket));
            return (Connection(socket), from);
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl Connection {
    /// Takes the socket away from its port, which then neither counts nor evicts it.
    pub fn release(&self) -> Option<net::TcpStream> {
        let socket = &mut *self.0.lock();
        socket.active_at = None;
        socket.stream.take()?.into_std().ok()
    }

    /// Waits for the client's first byte without consuming it, and returns whether it starts a TLS
    /// handshake.
    pub async fn starts_with_tls(&self) -> bool {
        let mut first = [0];
        let peek = |cx: &mut Context<'_>| {
            self.poll(|stream| stream.poll_peek(cx, &mut ReadBuf::new(&mut first)))
        };
        poll_fn(peek).await.is_ok() && first == [TLS_HANDSHAKE]
    }

    fn write_with(
        &self,
        write: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let outcome = self.poll(write);
        self.0.lock().is_sending = outcome.is_pending();
        outcome
    }

    fn poll<T>(
        &self,
        step: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let socket = &mut *self.0.lock();
        let outcome = step(Pin::new(socket.stream.as_mut().ok_or(io::ErrorKind::NotConnected)?));
        if outcome.is_ready() {
            socket.active_at = socket.active_at.map(|_| Instant::now());
        }
        outcome
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        let unknown = TcpConnectInfo { local_addr: None, remote_addr: None };
        self.0.lock().stream.as_ref().map_or(unknown, Connected::connect_info)
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_read(cx, into))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write_vectored(cx, slices))
    }

    /// With this, hyper sends a response's body from where it is, and does not copy it first.
    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Does nothing, because writes are not buffered.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_shutdown(cx))
    }
}
