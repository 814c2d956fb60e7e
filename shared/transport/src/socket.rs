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

/// What is asked of the kernel for a socket that many connections share. It may grant less.
const SHARED_BUFFER: usize = 8 << 20;
/// A connection that hears nothing for this long ends. The protocol's own timeouts come sooner.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// A client's window for one stream: 5 MB/s at a 100 ms round trip.
const CLIENT_WINDOW: u32 = 512 << 10;
/// A server's window. The most that is written to one is a relay's ballots: 20,000 a second at a
/// 100 ms round trip.
const SERVER_WINDOW: u32 = 32 << 10;
/// Datagrams that wait to be sent or read. Older ones would be stale, and are dropped.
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

/// A bound socket, and the size of the receive buffer that it was granted.
pub(crate) fn bind(address: SocketAddr, shared: bool) -> io::Result<(UdpSocket, usize)> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if shared {
        // Some systems refuse a size above their limit instead of granting the limit.
        drop(socket.set_recv_buffer_size(SHARED_BUFFER));
        drop(socket.set_send_buffer_size(SHARED_BUFFER));
    }
    if address.is_ipv6() && address.ip().is_unspecified() {
        // Where IPv4 cannot share the socket, it serves IPv6 alone.
        drop(socket.set_only_v6(false));
    }
    socket.bind(&address.into())?;
    let granted = socket.recv_buffer_size()?;
    Ok((socket.into(), granted))
}

/// Quinn's tokio socket skips all errors of receiving and sending by itself.
pub(crate) fn endpoint(socket: UdpSocket, server: Option<ServerConfig>) -> io::Result<Endpoint> {
    Endpoint::new(EndpointConfig::default(), server, socket, Arc::new(TokioRuntime))
}

/// A native client needs one stream. A browser's HTTP/3 takes one more for its request and three of its
/// own, and Chromium wants those from the first packet. What nobody reads stays within the window.
pub(crate) fn server_limits() -> Arc<TransportConfig> {
    limits(2, 3, SERVER_WINDOW).into()
}

/// The same for a client that is known to be native, and is asked for fewer acks. By default it
/// would ack every second packet, which is most of what a player sends.
pub(crate) fn native_limits() -> Arc<TransportConfig> {
    let (mut config, mut acks) = (limits(1, 2, SERVER_WINDOW), AckFrequencyConfig::default());
    // Ten packets fill a new connection's window. Quinn waits for a round trip at most, or 25 ms.
    acks.ack_eliciting_threshold(9u8.into()).max_ack_delay(Some(Duration::from_millis(50)));
    config.ack_frequency_config(Some(acks));
    config.into()
}

/// A client takes two bulk streams: one that is being cancelled, and the next.
pub(crate) fn client_limits(window: Option<u32>) -> Arc<TransportConfig> {
    limits(0, 2, window.unwrap_or(CLIENT_WINDOW)).into()
}

/// A peer of a mesh is sent the same whichever side has dialled.
pub(crate) fn peer_limits() -> Arc<TransportConfig> {
    limits(1, 2, CLIENT_WINDOW).into()
}

fn limits(bidirectional: u8, unidirectional: u8, window: u32) -> TransportConfig {
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(bidirectional.into())
        .max_concurrent_uni_streams(unidirectional.into())
        .stream_receive_window(window.into())
        .receive_window((window * 3).into())
        // Twice a stream's window, so that a snapshot leaves room for the feed.
        .send_window(u64::from(CLIENT_WINDOW) * 2)
        .datagram_receive_buffer_size(Some(DATAGRAM_BUFFER))
        .datagram_send_buffer_size(DATAGRAM_BUFFER)
        // Quinn's guess of 333 ms makes a lost first packet cost a second.
        .initial_rtt(Duration::from_millis(100))
        // Almost every packet is small, so probing for larger ones is waste.
        .mtu_discovery_config(None)
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok());
    config
}

/// A free local port that can reach an address, and is on loopback if that is.
pub(crate) fn source_for(address: SocketAddr) -> SocketAddr {
    match (address.is_ipv4(), address.ip().is_loopback()) {
        (true, true) => (Ipv4Addr::LOCALHOST, 0).into(),
        (true, false) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        (false, true) => (Ipv6Addr::LOCALHOST, 0).into(),
        (false, false) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}
