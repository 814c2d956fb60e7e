//! The network that both libraries run on: a forwarder on loopback that delays packets and counts
//! their bytes.

use std::{
    io,
    net::{SocketAddr, UdpSocket},
    sync::LazyLock,
    time::Duration,
};

use anyhow::Result;
use hushnet_base::Conditions;
use hushnet_transport::{Forwarder, Url, addresses_of};
use tokio::runtime::{Builder, Runtime};

/// The size of the IPv4 and UDP headers.
const HEADER_BYTES: u64 = 28;

/// The forwarder has a thread of its own, so that it is not counted as part of either library.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.expect("the system can start threads")
});

/// A socket on loopback with large buffers.
pub(crate) fn bind() -> io::Result<UdpSocket> {
    let socket = socket2::Socket::from(UdpSocket::bind("127.0.0.1:0")?);
    socket.set_recv_buffer_size(8 << 20)?;
    socket.set_send_buffer_size(8 << 20)?;
    Ok(socket.into())
}

pub(crate) struct Network(Forwarder);

impl Network {
    pub fn new(round_trip: Duration) -> Self {
        let conditions = Conditions { rtt: round_trip, ..Conditions::default() };
        Self(Forwarder::start(RUNTIME.handle(), conditions, usize::MAX))
    }

    /// The address at which `real` is reached through this network.
    pub fn alias(&self, real: SocketAddr) -> io::Result<SocketAddr> {
        self.0.alias(real)
    }

    /// The URL that leads to a server through this network, and the server's own address.
    pub fn reroute(&self, url: &Url) -> Result<(Url, SocketAddr)> {
        let real = addresses_of(url);
        let alias = self.alias(real.parse()?)?.to_string();
        Ok((url.to_string().replace(real, &alias).parse()?, real.parse()?))
    }

    /// The packets that have been sent so far.
    pub fn packets(&self) -> f64 {
        self.0.traffic().into_values().map(|sent| sent.packets as f64).sum()
    }

    /// The bytes that all addresses but `except` have sent so far, with headers.
    pub fn bytes(&self, except: Option<SocketAddr>) -> f64 {
        let counted = self.0.traffic().into_iter().filter(|&(real, _)| Some(real) != except);
        counted.map(|(_, sent)| (sent.bytes + sent.packets * HEADER_BYTES) as f64).sum()
    }
}
