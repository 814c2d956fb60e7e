//! A local UDP proxy that applies the link conditioner to a real connection. It delays and drops
//! whole packets, so QUIC's own loss recovery is exercised too.

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, SocketAddr},
};

use hushnet_base::Conditioner;
use tokio::{
    net::UdpSocket,
    time::{Instant, sleep_until},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{receive_from, socket::source_for};

/// How many packets may be delayed at once. Further ones are dropped, as a router would drop them.
const MAX_IN_FLIGHT: usize = 4096;
/// Larger than any packet that the transport sends.
const PACKET_BYTES: usize = 2048;

/// Forwards between `server` and the first client that writes to the returned address, until the
/// guard is dropped.
pub(crate) async fn start(
    server: SocketAddr,
    conditioner: Conditioner,
) -> io::Result<(SocketAddr, DropGuard)> {
    let front = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let back = UdpSocket::bind(source_for(server)).await?;
    let (address, stop) = (front.local_addr()?, CancellationToken::new());
    let forwarding = forward([front, back], server, conditioner);
    tokio::spawn(stop.clone().run_until_cancelled_owned(forwarding));
    Ok((address, stop.drop_guard()))
}

/// In `sockets` and `peers`, side 0 faces the client and side 1 faces the server.
async fn forward(sockets: [UdpSocket; 2], server: SocketAddr, mut conditioner: Conditioner) {
    let mut peers = [None, Some(server)];
    let mut queue = BTreeMap::<(Instant, u64), (usize, Vec<u8>)>::new();
    let [mut up, mut down] = [[0; PACKET_BYTES]; 2];
    for number in 0.. {
        let due = queue.first_key_value().map(|(&(at, _), _)| at);
        let (side, packet, source) = tokio::select! {
            (length, source) = receive_from(&sockets[0], &mut up) => (0, &up[..length], source),
            (length, source) = receive_from(&sockets[1], &mut down) => (1, &down[..length], source),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                let (_, (side, packet)) = queue.pop_first().expect("a packet is due");
                if let Some(peer) = peers[side] {
                    // A failed send counts as packet loss.
                    drop(sockets[side].send_to(&packet, peer).await);
                }
                continue;
            }
        };
        if *peers[side].get_or_insert(source) == source
            && let Some(delay) = conditioner.fate().filter(|_| queue.len() < MAX_IN_FLIGHT)
        {
            queue.insert((Instant::now() + delay, number), (1 - side, packet.to_vec()));
        }
    }
}
