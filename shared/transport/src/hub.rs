//! A server's socket, and the thread that runs all of its connections.
//!
//! Quinn gives each connection a task, a channel, a timer and a send buffer. For a silent watcher
//! those cost as much as QUIC itself, so a server drives quinn's state machines directly.

mod connection;
mod driver;
mod framing;
mod handle;
mod ready_queue;
mod timers;

use std::{
    collections::VecDeque,
    io,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::Instant,
};

use connection::Connection;
use driver::Driver;
pub(crate) use handle::Handle;
use hushnet_base::CloseReason;
use parking_lot::Mutex;
use quinn::{EndpointConfig, ServerConfig, udp};
use quinn_proto::{ConnectionHandle, HashedConnectionIdGenerator, Incoming, Transmit};
use ready_queue::ReadyQueue;
use ring::hmac;
use tokio::sync::Notify;

/// The owner's handle to the socket thread. After the handle is dropped, the thread exits as soon
/// as its last connection has ended.
pub(crate) struct Hub(Arc<Shared>);

/// The state that the socket thread shares with the handle.
struct Shared {
    socket: mio::net::UdpSocket,
    udp: udp::UdpSocketState,
    table: Mutex<Table>,
    ready_queue: Arc<ReadyQueue<Connection>>,
    /// Notified when a client's first packet arrives, and when a connection has ended.
    changed: Notify,
}

struct Table {
    endpoint: quinn_proto::Endpoint,
    /// The open connections, indexed by [`ConnectionHandle`].
    connections: Vec<Option<Arc<Connection>>>,
    /// Connection attempts that have not been accepted or refused yet. The endpoint limits their
    /// number.
    waiting: VecDeque<Incoming>,
    is_closed: bool,
}

impl Table {
    fn connection(&self, handle: ConnectionHandle) -> Option<Arc<Connection>> {
        self.connections.get(handle.0)?.clone()
    }
}

impl Shared {
    /// Sends a packet that belongs to no connection, such as a retry or a refusal. If the send
    /// buffer is full the packet is dropped, and the client's retransmission gets a new answer.
    fn respond(&self, transmit: &Transmit, buffer: &[u8]) {
        drop(self.send(transmit, buffer));
    }

    /// Sends packets. Fails only if the socket's send buffer is full.
    fn send(&self, transmit: &Transmit, buffer: &[u8]) -> io::Result<()> {
        let transmit = udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| udp::EcnCodepoint::from_bits(ecn as u8)),
            contents: &buffer[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        self.udp.send((&self.socket).into(), &transmit)
    }
}

/// Derives the keys for connection ids and reset tokens from `secret`. A server that restarts with
/// the same secret recognizes the ids of its old connections, and answers their packets with a
/// stateless reset (RFC 9000, section 10.3). So its players redial at once, and do not wait for a
/// timeout.
fn endpoint_config(secret: &hmac::Key) -> EndpointConfig {
    let derive = |purpose: &str| hmac::sign(secret, purpose.as_bytes());
    let ids = derive("ids");
    let ids = u64::from_le_bytes(*ids.as_ref().first_chunk().expect("a tag has 32 bytes"));
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, derive("resets").as_ref());
    let mut config = EndpointConfig::new(Arc::new(reset_key));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)));
    config
}

impl Hub {
    /// Starts the socket thread.
    pub fn start(socket: UdpSocket, config: ServerConfig, secret: &hmac::Key) -> io::Result<Self> {
        let udp = udp::UdpSocketState::new((&socket).into())?;
        let poll = mio::Poll::new()?;
        let mut socket = mio::net::UdpSocket::from_std(socket);
        poll.registry().register(&mut socket, mio::Token(0), mio::Interest::READABLE)?;
        let ready_queue =
            Arc::new(ReadyQueue::new(mio::Waker::new(poll.registry(), mio::Token(1))?));
        let keys = endpoint_config(secret).into();
        let endpoint = quinn_proto::Endpoint::new(keys, Some(config.into()), false, None);
        let table = Mutex::new(Table {
            endpoint,
            connections: Vec::new(),
            waiting: VecDeque::new(),
            is_closed: false,
        });
        let shared = Arc::new(Shared { socket, udp, table, ready_queue, changed: Notify::new() });
        let driver = Driver::new(shared.clone(), poll);
        // What takes a link's datagrams on that thread may set timers and start tasks.
        let runtime = tokio::runtime::Handle::current();
        std::thread::Builder::new().name("hushnet-socket".into()).spawn(move || {
            let _runtime = runtime.enter();
            driver.run();
        })?;
        Ok(Self(shared))
    }

    pub fn open_connections(&self) -> usize {
        self.0.table.lock().endpoint.open_connections()
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.socket.local_addr()
    }

    /// Waits until `find` returns a value. It is called again after each change to the table.
    async fn wait_for<T>(&self, mut find: impl FnMut(&mut Table) -> Option<T>) -> T {
        loop {
            let changed = self.0.changed.notified();
            if let Some(found) = find(&mut self.0.table.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// Waits for the next connection attempt. Pass it to `accept`, `retry` or `refuse`.
    pub async fn next(&self) -> Incoming {
        // Yield now and then, so that a burst of handshakes does not starve other tasks.
        tokio::task::consume_budget().await;
        self.wait_for(|table| table.waiting.pop_front()).await
    }

    pub fn accept(&self, incoming: Incoming) -> Option<Handle> {
        let mut table = self.0.table.lock();
        let mut buffer = Vec::new();
        if table.is_closed {
            self.0.respond(&table.endpoint.refuse(incoming, &mut buffer), &buffer);
            return None;
        }
        match table.endpoint.accept(incoming, Instant::now(), &mut buffer, None) {
            Ok((handle, quic)) => {
                let connection = Connection::new(handle, quic, self.0.ready_queue.clone());
                let length = table.connections.len().max(handle.0 + 1);
                table.connections.resize(length, None);
                table.connections[handle.0] = Some(connection.clone());
                Some(Handle::new(connection))
            }
            Err(error) => {
                if let Some(response) = &error.response {
                    self.0.respond(response, &buffer);
                }
                None
            }
        }
    }

    /// Sends a QUIC Retry, which makes the client prove that it owns its address.
    pub fn retry(&self, incoming: Incoming) {
        let mut table = self.0.table.lock();
        let mut buffer = Vec::new();
        match table.endpoint.retry(incoming, &mut buffer) {
            Ok(transmit) => self.0.respond(&transmit, &buffer),
            Err(error) => table.endpoint.ignore(error.into_incoming()),
        }
    }

    pub fn refuse(&self, incoming: Incoming) {
        let mut buffer = Vec::new();
        let transmit = self.0.table.lock().endpoint.refuse(incoming, &mut buffer);
        self.0.respond(&transmit, &buffer);
    }

    /// Closes every connection, refuses new ones, and waits until all have drained.
    pub async fn close(&self, close_reason: &CloseReason) {
        let (connections, waiting) = {
            let mut table = self.0.table.lock();
            table.is_closed = true;
            (table.connections.clone(), std::mem::take(&mut table.waiting))
        };
        for incoming in waiting {
            self.refuse(incoming);
        }
        for connection in connections.into_iter().flatten() {
            connection.close(Some(close_reason));
        }
        self.wait_for(|table| (table.endpoint.open_connections() == 0).then_some(())).await;
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.0.ready_queue.mark_hub_dropped();
    }
}
