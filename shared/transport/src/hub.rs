//! A server's socket, and the thread that runs all of its native connections.
//!
//! Quinn gives each connection a task, a channel, a timer and a send buffer. For a silent watcher
//! those cost as much as QUIC itself, so a server drives quinn's state machines directly.

mod connection;
mod demux;
mod driver;
mod endpoint_socket;
mod framing;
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
pub(crate) use connection::Handle;
use demux::Demux;
pub(crate) use demux::initial_connection_id;
use driver::Driver;
use endpoint_socket::EndpointSocket;
use hushnet_base::CloseReason;
use parking_lot::Mutex;
use quinn::{ServerConfig, TokioRuntime, udp};
use quinn_proto::{ConnectionHandle, Incoming, Transmit};
use ready_queue::ReadyQueue;
use tokio::sync::Notify;

use crate::socket::native_limits;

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
        self.send_udp(&udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| udp::EcnCodepoint::from_bits(ecn as u8)),
            contents: &buffer[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        })
    }

    fn send_udp(&self, transmit: &udp::Transmit<'_>) -> io::Result<()> {
        self.udp.send((&self.socket).into(), transmit)
    }
}

impl Hub {
    /// Starts the socket thread. Also returns a quinn endpoint on the same socket, which receives
    /// every packet that is not a native client's, because WebTransport needs a
    /// `quinn::Connection`.
    pub fn start(
        socket: UdpSocket,
        config: ServerConfig,
        secret: &ring::hmac::Key,
    ) -> io::Result<(Arc<Self>, quinn::Endpoint)> {
        let udp = udp::UdpSocketState::new((&socket).into())?;
        let poll = mio::Poll::new()?;
        let mut socket = mio::net::UdpSocket::from_std(socket);
        poll.registry().register(&mut socket, mio::Token(0), mio::Interest::READABLE)?;
        let ready_queue =
            Arc::new(ReadyQueue::new(mio::Waker::new(poll.registry(), mio::Token(1))?));
        let (demux, native, other) = Demux::new(secret);
        let mut native_config = config.clone();
        native_config.transport_config(native_limits());
        let endpoint =
            quinn_proto::Endpoint::new(native.into(), Some(native_config.into()), false, None);
        let table = Mutex::new(Table {
            endpoint,
            connections: Vec::new(),
            waiting: VecDeque::new(),
            is_closed: false,
        });
        let shared = Arc::new(Shared { socket, udp, table, ready_queue, changed: Notify::new() });
        let hub = Arc::new(Self(shared.clone()));
        let (endpoint_socket, quinn_packets) = EndpointSocket::new(hub.clone());
        let runtime = Arc::new(TokioRuntime);
        let endpoint = quinn::Endpoint::new_with_abstract_socket(
            other,
            Some(config),
            endpoint_socket,
            runtime,
        )?;
        let driver = Driver::new(shared, poll, demux, quinn_packets);
        std::thread::Builder::new().name("hushnet-socket".into()).spawn(|| driver.run())?;
        Ok((hub, endpoint))
    }

    pub fn open_connections(&self) -> usize {
        self.0.table.lock().endpoint.open_connections()
    }

    fn address(&self) -> io::Result<SocketAddr> {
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
            connection.close(close_reason);
        }
        self.wait_for(|table| (table.endpoint.open_connections() == 0).then_some(())).await;
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.0.ready_queue.mark_hub_dropped();
    }
}
