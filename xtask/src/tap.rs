//! A UDP forwarder on loopback that counts what a server sends.

use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, UdpSocket},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

#[derive(Default)]
struct Shared {
    server: OnceLock<SocketAddr>,
    bytes: AtomicU64,
}

/// Its threads end soon after it is dropped.
pub(crate) struct Tap {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

fn bind() -> io::Result<Arc<UdpSocket>> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.set_read_timeout(Some(Duration::from_millis(200)))?;
    Ok(Arc::new(socket))
}

/// Hands each packet to `forward` for as long as the tap lives.
fn pump(
    socket: Arc<UdpSocket>,
    shared: &Arc<Shared>,
    mut forward: impl FnMut(&Arc<Shared>, &[u8], SocketAddr) + Send + 'static,
) {
    let (shared, mut packet) = (Arc::downgrade(shared), [0; 2048]);
    thread::spawn(move || {
        while shared.strong_count() > 0 {
            if let (Ok((length, source)), Some(shared)) =
                (socket.recv_from(&mut packet), shared.upgrade())
            {
                forward(&shared, &packet[..length], source);
            }
        }
    });
}

impl Tap {
    pub fn start() -> io::Result<Self> {
        let (front, shared, mut backs) = (bind()?, Arc::<Shared>::default(), HashMap::new());
        let address = front.local_addr()?;
        pump(front.clone(), &shared, move |shared, packet, client| {
            let back = backs.entry(client).or_insert_with(|| {
                let (back, front) = (bind().expect("loopback has a free port"), front.clone());
                pump(back.clone(), shared, move |shared, packet, _| {
                    shared.bytes.fetch_add(packet.len() as u64, Relaxed);
                    drop(front.send_to(packet, client));
                });
                back
            });
            drop(shared.server.get().map(|server| back.send_to(packet, server)));
        });
        Ok(Self { address, shared })
    }

    pub fn lead_to(&self, server: SocketAddr) {
        self.shared.server.get_or_init(|| server);
    }

    /// Waits, and returns the UDP payload that the server sent meanwhile.
    pub fn bytes_per_second(&self, seconds: u64) -> f64 {
        let (since, before) = (Instant::now(), self.shared.bytes.load(Relaxed));
        thread::sleep(Duration::from_secs(seconds));
        (self.shared.bytes.load(Relaxed) - before) as f64 / since.elapsed().as_secs_f64()
    }
}
