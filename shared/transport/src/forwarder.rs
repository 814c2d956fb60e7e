//! A UDP forwarder that delays, drops and counts packets. It works below QUIC, so QUIC's own loss
//! recovery is exercised too.
//!
//! Each address that the forwarder knows has an *alias*, which is one of the forwarder's sockets.
//! A packet that B sends to A's alias reaches A from B's alias. So a peer that is given one alias
//! only ever learns aliases, and even a whole mesh stays behind the forwarder.

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use hushnet_base::{Conditioner, Conditions};
use parking_lot::Mutex;
use tokio::{
    net::UdpSocket,
    runtime::Handle,
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    random_number,
    socket::{self, receive_from, source_for},
};

/// How many packets may be delayed at once. Further ones are dropped, as a router would drop them.
const MAX_IN_FLIGHT: usize = 4096;
/// Larger than any packet that the transport sends.
const PACKET_BYTES: usize = 2048;
/// The time allowed for a busy process to hand a packet to the forwarder.
const ARRIVAL_TIME: Duration = Duration::from_secs(1);

/// What one address has sent through a [`Forwarder`], including packets that were then dropped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// The number of packets.
    pub packets: u64,
    /// Their UDP payload.
    pub bytes: u64,
}

/// Forwards packets between aliases until it is dropped.
pub struct Forwarder {
    shared: Arc<Shared>,
    longest_delay: Duration,
    _stop: DropGuard,
}

struct Shared {
    runtime: Handle,
    stop: CancellationToken,
    max_addresses: usize,
    state: Mutex<State>,
    /// Wakes the task that sends delayed packets.
    queued: Notify,
}

struct State {
    aliases: BTreeMap<SocketAddr, Alias>,
    conditioner: Conditioner,
    /// Keyed by the time to send, and then by the order of arrival.
    delayed: BTreeMap<(Instant, u64), Packet>,
    arrivals: u64,
}

struct Alias {
    socket: Arc<UdpSocket>,
    sent: Traffic,
}

struct Packet {
    payload: Vec<u8>,
    socket: Arc<UdpSocket>,
    destination: SocketAddr,
}

impl Forwarder {
    /// Starts a forwarder on `runtime`. Once it knows `max_addresses`, it ignores new senders.
    pub fn start(runtime: &Handle, conditions: Conditions, max_addresses: usize) -> Self {
        let state = State {
            aliases: BTreeMap::new(),
            conditioner: Conditioner::new(conditions, random_number()),
            delayed: BTreeMap::new(),
            arrivals: 0,
        };
        let shared = Arc::new(Shared {
            runtime: runtime.clone(),
            stop: CancellationToken::new(),
            max_addresses,
            state: Mutex::new(state),
            queued: Notify::new(),
        });
        shared.spawn(shared.clone().send_delayed());
        let longest_delay = conditions.longest_delay();
        Self { longest_delay, _stop: shared.stop.clone().drop_guard(), shared }
    }

    /// Gives a new address an alias on loopback, and returns the alias.
    pub fn alias(&self, real: SocketAddr) -> io::Result<SocketAddr> {
        self.alias_on(socket::bind((Ipv4Addr::LOCALHOST, 0).into(), true)?.0, real)
    }

    /// Makes `socket` the alias of a new address, and returns the alias. This is for a server that
    /// must be told its alias before it has an address of its own.
    pub fn alias_on(
        &self,
        socket: std::net::UdpSocket,
        real: SocketAddr,
    ) -> io::Result<SocketAddr> {
        let alias = socket.local_addr()?;
        self.shared.add_alias(&mut self.shared.state.lock(), socket, real)?;
        Ok(alias)
    }

    /// Waits until the packets that are being sent to it now have passed.
    pub(crate) async fn flush(&self) {
        tokio::time::sleep(ARRIVAL_TIME + self.longest_delay).await;
    }

    /// What each address has sent so far.
    pub fn traffic(&self) -> BTreeMap<SocketAddr, Traffic> {
        self.shared.state.lock().aliases.iter().map(|(&real, alias)| (real, alias.sent)).collect()
    }
}

impl Shared {
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    fn add_alias(
        self: &Arc<Self>,
        state: &mut State,
        socket: std::net::UdpSocket,
        real: SocketAddr,
    ) -> io::Result<()> {
        let _in_runtime = self.runtime.enter();
        socket.set_nonblocking(true)?;
        let socket = Arc::new(UdpSocket::from_std(socket)?);
        state.aliases.insert(real, Alias { socket: socket.clone(), sent: Traffic::default() });
        let shared = self.clone();
        self.spawn(async move {
            let mut buffer = [0; PACKET_BYTES];
            loop {
                let (length, source) = receive_from(&socket, &mut buffer).await;
                if let Some(packet) = shared.route(source, real, &buffer[..length]) {
                    packet.send().await;
                }
            }
        });
        Ok(())
    }

    /// Drops a packet, queues it, or returns it if it is to be sent at once.
    fn route(
        self: &Arc<Self>,
        source: SocketAddr,
        destination: SocketAddr,
        payload: &[u8],
    ) -> Option<Packet> {
        let state = &mut *self.state.lock();
        if !state.aliases.contains_key(&source) && state.aliases.len() < self.max_addresses {
            let (socket, _) = socket::bind(source_for(destination), true).ok()?;
            self.add_alias(state, socket, source).ok()?;
        }
        let alias = state.aliases.get_mut(&source)?;
        alias.sent.packets += 1;
        alias.sent.bytes += payload.len() as u64;
        let delay = state.conditioner.next_delay()?;
        let packet =
            Packet { payload: payload.to_vec(), socket: alias.socket.clone(), destination };
        if delay.is_zero() {
            return Some(packet);
        }
        if state.delayed.len() < MAX_IN_FLIGHT {
            state.arrivals += 1;
            state.delayed.insert((Instant::now() + delay, state.arrivals), packet);
            self.queued.notify_one();
        }
        None
    }

    async fn send_delayed(self: Arc<Self>) {
        loop {
            let next = self.state.lock().delayed.first_key_value().map(|(&key, _)| key);
            match next {
                Some(key @ (due, _)) if due <= Instant::now() => {
                    let packet = self.state.lock().delayed.remove(&key);
                    packet.expect("only this task removes packets").send().await;
                }
                Some((due, _)) => drop(timeout_at(due, self.queued.notified()).await),
                None => self.queued.notified().await,
            }
        }
    }
}

impl Packet {
    /// A failed send counts as packet loss.
    async fn send(self) {
        drop(self.socket.send_to(&self.payload, self.destination).await);
    }
}
