//! The hub's socket thread. It receives packets, sends packets and runs timers for all connections.

use std::{
    io::{ErrorKind, IoSliceMut},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};
use quinn::udp::{BATCH_SIZE, RecvMeta};
use quinn_proto::{DatagramEvent, EcnCodepoint, EndpointEvent, Transmit};

use super::{
    Shared,
    connection::{Connection, State},
    timers::Timers,
};
use crate::skip_receive_errors;

/// The most bytes that one receive can return, when the kernel coalesces packets (GRO).
const RECEIVE_BYTES: usize = 64 << 10;
/// How many batches of packets are received before timers and sends get their turn.
const BATCHES_PER_TURN: usize = 8;
/// How many send calls one connection may make before the others get their turn.
const SENDS_PER_TURN: usize = 2;
/// The most packets in one send call (GSO).
const SEGMENTS_PER_SEND: usize = 10;
/// The socket counts as busy while it receives this many packets per [`BUSY_WINDOW`]. The thread then
/// sleeps between turns instead of polling, because waking up costs more than handling a packet.
const BUSY_PACKETS: u32 = 100;
const BUSY_WINDOW: Duration = Duration::from_millis(100);
/// Each sleep lasts for about this many packets, within these limits.
const PACKETS_PER_SLEEP: u32 = 32;
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(3);
/// How many times a packet is offered to a full send buffer before it is dropped.
const SEND_ATTEMPTS: usize = 10;
const SEND_RETRY_DELAY: Duration = Duration::from_micros(200);

/// Measures the rate of received packets, in windows of at least [`BUSY_WINDOW`].
struct Traffic {
    window_start: Instant,
    /// The packets received since `window_start`.
    packets: u32,
    /// The sleep between turns, if the previous window was busy.
    sleep: Option<Duration>,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    poll: mio::Poll,
    timers: Timers,
    buffers: [Vec<u8>; SENDS_PER_TURN],
    datagrams: Vec<Bytes>,
    traffic: Traffic,
}

impl Driver {
    pub fn new(shared: Arc<Shared>, poll: mio::Poll) -> Self {
        let now = Instant::now();
        let timers = Timers::new(now);
        let traffic = Traffic { window_start: now, packets: 0, sleep: None };
        Self { shared, poll, timers, buffers: Default::default(), datagrams: Vec::new(), traffic }
    }

    pub fn run(mut self) {
        let mut events = mio::Events::with_capacity(4);
        let mut ready = Vec::new();
        let mut receive_buffer = vec![0; RECEIVE_BYTES * BATCH_SIZE];
        loop {
            let is_empty = (0..BATCHES_PER_TURN).any(|_| self.receive(&mut receive_buffer));
            let now = Instant::now();
            while let Some(handle) = self.timers.pop(now) {
                let Some(connection) = self.shared.table.lock().connection(handle) else {
                    continue;
                };
                self.drive(&connection, State::handle_timeout);
            }
            let is_hub_dropped = self.shared.ready_queue.take(&mut ready);
            let mut has_more = !is_empty;
            for connection in ready.drain(..) {
                has_more |= self.drive(&connection, |state, _| state.is_scheduled = false);
            }
            if is_hub_dropped && self.shared.table.lock().endpoint.open_connections() == 0 {
                return;
            }
            if has_more {
                continue;
            }
            if let Some(sleep) = self.sleep_if_busy(now) {
                thread::sleep(sleep);
            } else if self.shared.ready_queue.try_sleep(is_hub_dropped) {
                let wait = self.timers.next().saturating_duration_since(Instant::now());
                // An interruption only starts the next turn early.
                drop(self.poll.poll(&mut events, Some(wait)));
            }
        }
    }

    fn sleep_if_busy(&mut self, now: Instant) -> Option<Duration> {
        let Traffic { window_start, packets, .. } = self.traffic;
        if now >= window_start + BUSY_WINDOW {
            let is_busy = packets >= BUSY_PACKETS && now < window_start + 2 * BUSY_WINDOW;
            let sleep = is_busy.then(|| BUSY_WINDOW * PACKETS_PER_SLEEP / packets);
            let sleep = sleep.map(|sleep| sleep.clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
            self.traffic = Traffic { window_start: now, packets: 0, sleep };
        }
        self.traffic.sleep
    }

    /// Receives and routes one batch of packets. Returns `true` if the socket had none.
    fn receive(&mut self, receive_buffer: &mut [u8]) -> bool {
        let mut slots = receive_buffer.chunks_mut(RECEIVE_BYTES).map(IoSliceMut::new);
        let mut slots: [_; BATCH_SIZE] =
            std::array::from_fn(|_| slots.next().expect("the inbox holds a batch"));
        let mut metas = [RecvMeta::default(); BATCH_SIZE];
        let Shared { socket, udp, .. } = &*self.shared;
        let receive = || socket.try_io(|| udp.recv(socket.into(), &mut slots, &mut metas));
        let count = match skip_receive_errors(receive) {
            Ok(count) => count,
            // The poll is edge-triggered, so it reports the socket again only after this error.
            Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
            Err(_) => {
                thread::sleep(SHORTEST_SLEEP);
                return false;
            }
        };
        self.traffic.packets = self.traffic.packets.saturating_add(count as u32);
        for (meta, slot) in metas.iter().zip(&slots).take(count) {
            for packet in slot[..meta.len].chunks(meta.stride.max(1)) {
                self.route(meta, packet.into());
            }
        }
        false
    }

    fn route(&mut self, meta: &RecvMeta, packet: BytesMut) {
        let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let mut table = self.shared.table.lock();
        let mut buffer = Vec::new();
        match table.endpoint.handle(
            Instant::now(),
            meta.addr,
            meta.dst_ip,
            ecn,
            packet,
            &mut buffer,
        ) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                let Some(connection) = table.connection(handle) else { return };
                drop(table);
                self.drive(&connection, |state, _| state.quic.handle_event(event));
            }
            Some(DatagramEvent::NewConnection(incoming)) if table.is_closed => {
                self.shared.respond(&table.endpoint.refuse(incoming, &mut buffer), &buffer);
            }
            Some(DatagramEvent::NewConnection(incoming)) => {
                table.waiting.push_back(incoming);
                self.shared.changed.notify_waiters();
            }
            Some(DatagramEvent::Response(transmit)) => self.shared.respond(&transmit, &buffer),
            None => {}
        }
    }

    /// Applies `change` to a connection, then handles the resulting events, packets and timer.
    /// Packets are sent after the connection's lock is released, so that its link never waits for a
    /// send. Returns whether the connection may have more to send.
    fn drive(
        &mut self,
        connection: &Arc<Connection>,
        change: impl FnOnce(&mut State, Instant),
    ) -> bool {
        let mut state = connection.state.lock();
        let now = Instant::now();
        if state.is_drained {
            return false;
        }
        change(&mut state, now);
        let reader = state.process_events();
        let sink = state.take_datagrams(&mut self.datagrams);
        let segments = self.shared.udp.max_gso_segments().min(SEGMENTS_PER_SEND);
        let mut transmits = [const { None }; SENDS_PER_TURN];
        for (transmit, buffer) in transmits.iter_mut().zip(&mut self.buffers) {
            buffer.clear();
            *transmit = state.quic.poll_transmit(now, segments, buffer);
            if transmit.is_none() {
                break;
            }
        }
        let has_more = transmits.iter().all(Option::is_some);
        if has_more {
            connection.schedule(&mut state);
        }
        let events: Vec<_> = std::iter::from_fn(|| state.quic.poll_endpoint_events()).collect();
        state.is_drained = events.iter().any(EndpointEvent::is_drained);
        self.timers.set(connection.handle, state.poll_timeout().filter(|_| !state.is_drained));
        drop(state);

        if let Some(reader) = reader {
            reader.wake();
        }
        for (transmit, buffer) in transmits.iter().flatten().zip(&self.buffers) {
            self.send(transmit, buffer);
        }
        if let Some(sink) = sink {
            self.datagrams.drain(..).for_each(&*sink);
        }
        self.forward_endpoint_events(connection, events);
        has_more
    }

    fn send(&self, transmit: &Transmit, buffer: &[u8]) {
        for _ in 0..SEND_ATTEMPTS {
            if self.shared.send(transmit, buffer).is_ok() {
                return;
            }
            thread::sleep(SEND_RETRY_DELAY);
        }
    }

    fn forward_endpoint_events(
        &mut self,
        connection: &Arc<Connection>,
        events: Vec<EndpointEvent>,
    ) {
        for event in events {
            let mut table = self.shared.table.lock();
            let is_last = event.is_drained();
            let answer = table.endpoint.handle_event(connection.handle, event);
            if is_last {
                table.connections[connection.handle.0] = None;
                return self.shared.changed.notify_waiters();
            }
            drop(table);
            if let Some(answer) = answer {
                let mut state = connection.state.lock();
                state.quic.handle_event(answer);
                connection.schedule(&mut state);
            }
        }
    }
}
