//! Puts a forwarder in front of one server, to count what the server sends or to worsen its links.

use std::{
    io,
    net::{SocketAddr, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use hushnet_base::Conditions;
use hushnet_runtime::runtime;
use hushnet_transport::Forwarder;

/// The address of a future [`Tap`], which the server can advertise from its start.
pub(crate) struct TapAddress {
    pub address: SocketAddr,
    socket: UdpSocket,
}

/// Forwards to the server until it is dropped.
pub(crate) struct Tap {
    pub address: SocketAddr,
    server: SocketAddr,
    forwarder: Forwarder,
}

impl TapAddress {
    pub fn bind() -> io::Result<Self> {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    pub fn forward_to(self, server: SocketAddr, conditions: Conditions) -> io::Result<Tap> {
        let forwarder = Forwarder::start(runtime(), conditions, usize::MAX);
        let address = forwarder.alias_on(self.socket, server)?;
        Ok(Tap { address, server, forwarder })
    }
}

impl Tap {
    /// The UDP payload that the server has sent so far.
    pub fn bytes(&self) -> u64 {
        self.forwarder.traffic()[&self.server].bytes
    }

    /// Waits, and returns the rate of the UDP payload that the server sent meanwhile.
    pub fn bytes_per_second(&self, seconds: u64) -> f64 {
        let (since, before) = (Instant::now(), self.bytes());
        thread::sleep(Duration::from_secs(seconds));
        (self.bytes() - before) as f64 / since.elapsed().as_secs_f64()
    }
}
