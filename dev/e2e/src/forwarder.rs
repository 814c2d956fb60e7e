//! A UDP forwarder on loopback that counts what a server sends, and can delay and lose packets.

use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, UdpSocket},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Sender, channel},
    },
    thread,
    time::{Duration, Instant},
};

use hushnet_base::{Conditioner, Conditions};
use parking_lot::Mutex;

/// When it is due, its way out, and where it goes.
type Delayed = (Instant, Vec<u8>, Arc<UdpSocket>, SocketAddr);

#[derive(Default)]
struct Shared {
    server: OnceLock<SocketAddr>,
    bytes: AtomicU64,
    spoiler: OnceLock<(Mutex<Conditioner>, Sender<Delayed>)>,
}

impl Shared {
    fn send(&self, socket: &Arc<UdpSocket>, packet: &[u8], to: SocketAddr) {
        let Some((conditioner, line)) = self.spoiler.get() else {
            return drop(socket.send_to(packet, to));
        };
        if let Some(delay) = conditioner.lock().fate() {
            drop(line.send((Instant::now() + delay, packet.to_vec(), socket.clone(), to)));
        }
    }
}

/// Its threads end soon after it is dropped.
pub(crate) struct Forwarder {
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

impl Forwarder {
    pub fn start() -> io::Result<Self> {
        let (front, shared, mut backs) = (bind()?, Arc::<Shared>::default(), HashMap::new());
        let address = front.local_addr()?;
        pump(front.clone(), &shared, move |shared, packet, client| {
            let back = backs.entry(client).or_insert_with(|| {
                let (back, front) = (bind().expect("loopback has a free port"), front.clone());
                pump(back.clone(), shared, move |shared, packet, _| {
                    shared.bytes.fetch_add(packet.len() as u64, Relaxed);
                    shared.send(&front, packet, client);
                });
                back
            });
            shared.server.get().into_iter().for_each(|&server| shared.send(back, packet, server));
        });
        Ok(Self { address, shared })
    }

    pub fn lead_to(&self, server: SocketAddr) {
        self.shared.server.get_or_init(|| server);
    }

    /// Adds a round trip, and loses a share of the packets each way.
    pub fn spoil(&self, rtt: Duration, loss: f64) {
        let (conditions, (line, delayed)) =
            (Conditions { rtt, loss, ..Conditions::default() }, channel());
        self.shared.spoiler.get_or_init(|| (Conditioner::new(conditions, 1).into(), line));
        thread::spawn(move || {
            for (due, packet, socket, to) in delayed {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                drop(socket.send_to(&packet, to));
            }
        });
    }

    /// Waits, and returns the UDP payload that the server sent meanwhile.
    pub fn bytes_per_second(&self, seconds: u64) -> f64 {
        let (since, before) = (Instant::now(), self.shared.bytes.load(Relaxed));
        thread::sleep(Duration::from_secs(seconds));
        (self.shared.bytes.load(Relaxed) - before) as f64 / since.elapsed().as_secs_f64()
    }
}
