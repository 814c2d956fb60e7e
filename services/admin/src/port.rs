//! A TCP port with a limit on its connections.
//!
//! A newcomer pushes out the connection that has been quiet for longest. Refusing it instead would
//! let idle connections lock out the operator and the health checks.

use std::{
    io,
    net::{self, SocketAddr},
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hushnet_sync::client::{Error, ErrorKind};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tonic::transport::server::{Connected, TcpConnectInfo};

const CONNECTIONS: usize = 128;

struct Socket {
    stream: TcpStream,
    active_at: Instant,
}

pub(crate) struct Connection(Arc<Mutex<Socket>>);

pub(crate) struct Port {
    pub address: SocketAddr,
    listener: TcpListener,
    open: Vec<Weak<Mutex<Socket>>>,
}

impl Port {
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        let _runtime = hushnet_actor::runtime().enter();
        let bound = net::TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            Ok(Self { address, listener: TcpListener::from_std(listener)?, open: Vec::new() })
        });
        bound.map_err(|cause| {
            Error::new(ErrorKind::Listen, format!("cannot listen on {address}: {cause}"))
        })
    }

    fn make_room(&mut self) {
        let mut open: Vec<_> = self.open.iter().filter_map(Weak::upgrade).collect();
        open.sort_by_cached_key(|socket| socket.lock().active_at);
        for quietest in open.drain(..open.len().saturating_sub(CONNECTIONS - 1)) {
            drop(SockRef::from(&quietest.lock().stream).shutdown(net::Shutdown::Both));
        }
        self.open = open.iter().map(Arc::downgrade).collect();
    }
}

impl axum::serve::Listener for Port {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            // An error means that the process is out of files, which passes.
            let Ok((stream, from)) = self.listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            drop(stream.set_nodelay(true));
            self.make_room();
            let socket = Arc::new(Mutex::new(Socket { stream, active_at: Instant::now() }));
            self.open.push(Arc::downgrade(&socket));
            return (Connection(socket), from);
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl Connection {
    fn poll<T>(&self, step: impl FnOnce(Pin<&mut TcpStream>) -> Poll<T>) -> Poll<T> {
        let socket = &mut *self.0.lock();
        let outcome = step(Pin::new(&mut socket.stream));
        if outcome.is_ready() {
            socket.active_at = Instant::now();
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

    /// A socket has no buffer of its own.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_shutdown(cx))
    }
}
