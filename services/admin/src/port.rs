//! A TCP port with a limit on its connections.
//!
//! At the limit, a new connection evicts the one that has been idle for longest. Refusing the new
//! one instead would let idle connections lock out the operator and the health checks.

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
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tonic::transport::server::{Connected, TcpConnectInfo};

/// The connection limit of a port for operators.
pub(crate) const OPERATOR_CONNECTIONS: usize = 128;
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

struct Socket {
    stream: TcpStream,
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
    listener: TcpListener,
    open: Vec<Weak<Mutex<Socket>>>,
}

impl Port {
    /// Binds an address, with a limit on its open connections.
    pub fn bind(address: SocketAddr, max_connections: usize) -> Result<Self, Error> {
        let _runtime = hushnet_runtime::runtime().enter();
        let bound = net::TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            Ok(Self {
                address,
                max_connections,
                listener: TcpListener::from_std(listener)?,
                open: Vec::new(),
            })
        });
        bound.map_err(|cause| {
            Error::new(ErrorKind::Listen, format!("cannot listen on {address}: {cause}"))
        })
    }

    fn evict_if_full(&mut self) {
        if self.open.len() < self.max_connections {
            return;
        }
        let mut open: Vec<_> = self.open.iter().filter_map(Weak::upgrade).collect();
        open.retain(|socket| socket.lock().active_at.is_some());
        open.sort_by_cached_key(|socket| socket.lock().active_at);
        // A port with a high limit evicts several connections at once, so that it does not have to
        // sort them for every new one.
        let kept = self.max_connections - self.max_connections.div_ceil(OPERATOR_CONNECTIONS);
        for idlest in open.drain(..open.len().saturating_sub(kept)) {
            drop(SockRef::from(&idlest.lock().stream).shutdown(net::Shutdown::Both));
        }
        self.open = open.iter().map(Arc::downgrade).collect();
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
            self.evict_if_full();
            let socket = Arc::new(Mutex::new(Socket { stream, active_at: Some(Instant::now()) }));
            self.open.push(Arc::downgrade(&socket));
            return (Connection(socket), from);
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl Connection {
    /// Exempts the connection from its port's limit and from eviction. Call this when another limit
    /// has taken over.
    pub fn release(self) {
        self.0.lock().active_at = None;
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

    fn poll<T>(&self, step: impl FnOnce(Pin<&mut TcpStream>) -> Poll<T>) -> Poll<T> {
        let socket = &mut *self.0.lock();
        let outcome = step(Pin::new(&mut socket.stream));
        if outcome.is_ready() {
            socket.active_at = socket.active_at.map(|_| Instant::now());
        }
        outcome
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.0.lock().stream.connect_info()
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
        self.poll(|stream| stream.poll_write(cx, bytes))
    }

    /// Does nothing, because writes are not buffered.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_shutdown(cx))
    }
}
