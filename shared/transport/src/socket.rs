//! UDP sockets, and the QUIC limits that keep each connection small.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use quinn::{
    AckFrequencyConfig, Endpoint, EndpointConfig, ServerConfig, TokioRuntime, TransportConfig,
};
use socket2::{Domain, Socket, Type};

use crate::congestion::MinRateFactory;

/// The buffer size to request for a socket that many connections share. The kernel may grant less.
const SHARED_BUFFER: usize = 8 << 20;
/// QUIC's idle timeout. The protocol's own timeouts are shorter.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// A client's receive window for one stream. It allows 5 MB/s at a 100 ms round trip.
const CLIENT_WINDOW: u32 = 512 << 10;
/// A server's receive window for one stream. The heaviest traffic to a server is a relay's ballots,
/// and this allows 20,000 of them a second at a 100 ms round trip.
const SERVER_WINDOW: u32 = 32 << 10;
/// The bytes of datagrams that may wait to be sent, and to be read. On overflow the oldest are
/// dropped, since they would be stale.
const DATAGRAM_BUFFER: usize = 64 << 10;
/// Receive errors in a row after which the socket itself is taken to be failing.
const RECEIVE_ERRORS: usize = 64;

/// Calls `receive` until it succeeds or the socket is empty.
///
/// A UDP socket reports an ICMP message about an earlier packet as an error of its next receive.
/// Windows does so on every socket: 10054 for "port unreachable", and 10052 for "time exceeded". It
/// also reports an oversized packet, as 10040. Anybody can cause these, and the socket still works.
///
/// Any error other than `WouldBlock` means that many came in a row. Try again after a short pause.
pub fn skip_receive_errors<T>(mut receive: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..RECEIVE_ERRORS {
        match receive() {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {}
            outcome => return outcome,
        }
    }
    receive()
}

/// The length and the source of the next packet. Errors are skipped, for the reasons given at
/// [`skip_receive_errors`]. It is cancel safe.
pub async fn receive_from(
    socket: &tokio::net::UdpSocket,
    buffer: &mut [u8],
) -> (usize, SocketAddr) {
    loop {
        match socket.recv_from(buffer).await {
            Ok(received) => return received,
            // The pause keeps a lasting error from taking a whole core.
            Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
        }
    }
}

/// Binds a UDP socket, with large buffers if it is `shared` by many connections. Also returns the
/// size of the receive buffer that the kernel granted.
pub(crate) fn bind(address: SocketAddr, shared: bool) -> io::Result<(UdpSocket, usize)> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if shared {
        // Some systems refuse a size above their limit instead of granting the limit.
        drop(socket.set_recv_buffer_size(SHARED_BUFFER));
        drop(socket.set_send_buffer_size(SHARED_BUFFER));
    }
    if address.is_ipv6() && address.ip().is_unspecified() {
        // If the system has no dual-stack sockets, this one serves IPv6 only.
        drop(socket.set_only_v6(false));
    }
    socket.bind(&address.into())?;
    let granted = socket.recv_buffer_size()?;
    Ok((socket.into(), granted))
}

/// A quinn endpoint on a socket. It needs no [`skip_receive_errors`], because quinn's tokio socket
/// already skips all send and receive errors.
pub(crate) fn endpoint(socket: UdpSocket, server: Option<ServerConfig>) -> io::Result<Endpoint> {
    Endpoint::new(EndpointConfig::default(), server, socket, Arc::new(TokioRuntime))
}

/// The limits for a server's connections. Beside the link's stream, a browser's HTTP/3 needs a
/// bidirectional stream for its request and three unidirectional ones, and Chromium requires them
/// from the first packet. The receive window bounds the data on streams that nobody reads.
pub(crate) fn server_limits() -> Arc<TransportConfig> {
    limits(2, 3, SERVER_WINDOW).into()
}

/// The limits for a client. It accepts two bulk streams: one that is being cancelled, and the next.
pub(crate) fn client_limits(window: Option<u32>) -> Arc<TransportConfig> {
    limits(0, 2, window.unwrap_or(CLIENT_WINDOW)).into()
}

/// The limits for a mesh peer's incoming connections. They have a client's window, because a peer
/// receives the same traffic whichever side has dialled.
pub(crate) fn peer_limits() -> Arc<TransportConfig> {
    limits(1, 2, CLIENT_WINDOW).into()
}

/// Asks the other side to ack less often, so that most acks travel with its own messages. By default
/// it acks every second packet, and such acks would be most of what a player sends and receives.
fn ack_frequency() -> AckFrequencyConfig {
    let mut acks = AckFrequencyConfig::default();
    // Ten packets fill a new connection's congestion window. Quinn caps the delay at the round-trip
    // time or 25 ms, whichever is longer.
    acks.ack_eliciting_threshold(9u8.into()).max_ack_delay(Some(Duration::from_millis(75)));
    acks
}

fn limits(bidirectional: u8, unidirectional: u8, window: u32) -> TransportConfig {
    let mut config = TransportConfig::default();
    config
        .ack_frequency_config(Some(ack_frequency()))
        .congestion_controller_factory(Arc::new(MinRateFactory))
        .max_concurrent_bidi_streams(bidirectional.into())
        .max_concurrent_uni_streams(unidirectional.into())
        .stream_receive_window(window.into())
        .receive_window((window * 3).into())
        // Twice a stream's window, so that a snapshot leaves room for the feed.
        .send_window(u64::from(CLIENT_WINDOW) * 2)
        .datagram_receive_buffer_size(Some(DATAGRAM_BUFFER))
        .datagram_send_buffer_size(DATAGRAM_BUFFER)
        // With quinn's default of 333 ms, a lost first packet would cost a second.
        .initial_rtt(Duration::from_millis(100))
        // Almost every packet is small, so probing for a larger MTU is not worth its packets.
        .mtu_discovery_config(None)
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok());
    config
}

/// The local address to bind for reaching `address`: the same IP version, any port, and loopback if
/// `address` is loopback.
pub(crate) fn source_for(address: SocketAddr) -> SocketAddr {
    match (address.is_ipv4(), address.ip().is_loopback()) {
        (true, true) => (Ipv4Addr::LOCALHOST, 0).into(),
        (true, false) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        (false, true) => (Ipv6Addr::LOCALHOST, 0).into(),
        (false, false) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}
