//! The links of both libraries: a forwarder on loopback that delays packets and counts their bytes.
//!
//! Every address has an alias. What B sends to A's alias reaches A from B's alias, so whoever is
//! given one alias learns only aliases, and a whole mesh runs through here.

use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, UdpSocket},
    sync::{
        Arc,
        mpsc::{Sender, channel},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use hushnet_transport::{Url, addresses_of};
use parking_lot::Mutex;

/// IPv4 and UDP.
const HEADER_BYTES: u64 = 28;
/// How soon an alias's thread notices the end.
const PATIENCE: Duration = Duration::from_millis(200);

/// When it is due, its way out, and where it goes.
type Delayed = (Instant, Vec<u8>, Arc<UdpSocket>, SocketAddr);

struct Path {
    alias: Arc<UdpSocket>,
    bytes_sent: u64,
}

pub(crate) struct Forwarder {
    one_way: Duration,
    lines: Mutex<HashMap<SocketAddr, Path>>,
    delayed: Sender<Delayed>,
}

/// A socket on loopback with large buffers.
pub(crate) fn bind() -> io::Result<UdpSocket> {
    let socket = socket2::Socket::from(UdpSocket::bind("127.0.0.1:0")?);
    socket.set_recv_buffer_size(8 << 20)?;
    socket.set_send_buffer_size(8 << 20)?;
    Ok(socket.into())
}

impl Forwarder {
    pub fn new(round_trip: Duration) -> Arc<Self> {
        let (delayed, due) = channel::<Delayed>();
        thread::spawn(move || {
            for (at, packet, socket, to) in due {
                thread::sleep(at.saturating_duration_since(Instant::now()));
                drop(socket.send_to(&packet, to));
            }
        });
        Arc::new(Self { one_way: round_trip / 2, lines: Mutex::default(), delayed })
    }

    pub fn alias(self: &Arc<Self>, real: SocketAddr) -> io::Result<SocketAddr> {
        self.note(real, 0)?.local_addr()
    }

    /// The URL that leads to a server through here, and the server's own address.
    pub fn reroute(self: &Arc<Self>, url: &Url) -> Result<(Url, SocketAddr)> {
        let real = addresses_of(url);
        let alias = self.alias(real.parse()?)?.to_string();
        Ok((url.to_string().replace(real, &alias).parse()?, real.parse()?))
    }

    /// Adds to what an address has sent, and returns its alias.
    fn note(self: &Arc<Self>, real: SocketAddr, bytes: u64) -> io::Result<Arc<UdpSocket>> {
        let mut lines = self.lines.lock();
        if let Some(line) = lines.get_mut(&real) {
            line.bytes_sent += bytes;
            return Ok(line.alias.clone());
        }
        let (alias, board) = (Arc::new(bind()?), Arc::downgrade(self));
        alias.set_read_timeout(Some(PATIENCE))?;
        lines.insert(real, Path { alias: alias.clone(), bytes_sent: bytes });
        let (socket, mut packet) = (alias.clone(), [0; 2048]);
        thread::spawn(move || {
            while let (received, Some(board)) = (socket.recv_from(&mut packet), board.upgrade()) {
                if let Ok((length, source)) = received
                    && let Ok(way_out) = board.note(source, length as u64 + HEADER_BYTES)
                {
                    let due = Instant::now() + board.one_way;
                    drop(board.delayed.send((due, packet[..length].to_vec(), way_out, real)));
                }
            }
        });
        Ok(alias)
    }

    /// What all but one address have sent so far, with headers.
    pub fn bytes(&self, except: Option<SocketAddr>) -> f64 {
        let lines = self.lines.lock();
        let counted = lines.iter().filter(|(real, _)| Some(**real) != except);
        counted.map(|(_, line)| line.bytes_sent as f64).sum()
    }
}
