//! The hub's thread: it receives, sends and keeps time for all connections.

use std::{
    io::{ErrorKind, IoSliceMut},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use bytes::BytesMut;
use quinn::udp::{BATCH_SIZE, RecvMeta};
use quinn_proto::{DatagramEvent, EcnCodepoint, EndpointEvent, Transmit};
use tokio::sync::mpsc;

use super::{
    Shared,
    connection::{Connection, State},
    demux::Demux,
    endpoint_socket::Packet,
    timers::Timers,
};
use crate::skip_receive_errors;

/// The most that one receive may hand over, with the kernel's coalescing.
const RECEIVE_BYTES: usize = 64 << 10;
/// Batches that are received before the other work has its turn.
const RECEIVES: usize = 8;
/// What one connection may send before the others have their turn: calls, and packets in each.
const BURST: (usize, usize) = (2, 10);
/// A socket is busy while it receives this many packets in this time.
const BUSY: (usize, Duration) = (200, Duration::from_millis(100));
/// A busy socket's thread rests for this long between turns. To wake for every ack would cost
/// more than the ack does.
const NAP: Duration = Duration::from_millis(1);
/// How often, and how long, it waits for room in the socket before it gives a packet up.
const PATIENCE: (usize, Duration) = (10, Duration::from_micros(200));

pub(super) struct Driver {
    shared: Arc<Shared>,
    poll: mio::Poll,
    demux: Demux,
    others: mpsc::Sender<Packet>,
    alarms: Timers,
    buffers: [Vec<u8>; BURST.0],
    /// The packets received since a moment, and whether the time before it was busy.
    traffic: (usize, Instant, bool),
}

impl Driver {
    pub fn new(
        shared: Arc<Shared>,
        poll: mio::Poll,
        demux: Demux,
        others: mpsc::Sender<Packet>,
    ) -> Self {
        let now = Instant::now();
        let (alarms, traffic) = (Timers::new(now), (0, now, false));
        Self { shared, poll, demux, others, alarms, buffers: Default::default(), traffic }
    }

    pub fn run(mut self) {
        let (mut events, mut listed) = (mio::Events::with_capacity(4), Vec::new());
        let mut inbox = vec![0; RECEIVE_BYTES * BATCH_SIZE];
        loop {
            let is_abandoned = self.shared.ready_queue.take(&mut listed);
            let had_ready_queue = !listed.is_empty();
            for connection in listed.drain(..) {
                self.attend(&connection, |state, _| state.is_listed = false);
            }
            let is_empty = (0..RECEIVES).any(|_| self.receive(&mut inbox));
            let now = Instant::now();
            while let Some(handle) = self.alarms.pop(now) {
                let Some(connection) = self.shared.table.lock().connection(handle) else {
                    continue;
                };
                self.attend(&connection, |state, now| state.quic.handle_timeout(now));
            }
            if is_abandoned && self.shared.table.lock().endpoint.open_connections() == 0 {
                return;
            }
            if !is_empty || (had_ready_queue && self.shared.ready_queue.has_any()) {
                continue;
            }
            if self.is_busy(now) {
                thread::sleep(NAP);
            } else if self.shared.ready_queue.fall_asleep(is_abandoned) {
                let wait = self.alarms.next().saturating_duration_since(Instant::now());
                // An interruption only starts the next turn early.
                drop(self.poll.poll(&mut events, Some(wait)));
            }
        }
    }

    fn is_busy(&mut self, now: Instant) -> bool {
        if let (packets, since, _) = self.traffic
            && now >= since + BUSY.1
        {
            self.traffic = (0, now, packets >= BUSY.0 && now < since + 2 * BUSY.1);
        }
        self.traffic.2
    }

    /// Handles one batch, and returns whether the socket is empty.
    fn receive(&mut self, inbox: &mut [u8]) -> bool {
        let mut slots = inbox.chunks_mut(RECEIVE_BYTES).map(IoSliceMut::new);
        let mut slots: [_; BATCH_SIZE] =
            std::array::from_fn(|_| slots.next().expect("the inbox holds a batch"));
        let (mut metas, Shared { socket, udp, .. }) =
            ([RecvMeta::default(); BATCH_SIZE], &*self.shared);
        let receive = || socket.try_io(|| udp.recv(socket.into(), &mut slots, &mut metas));
        let count = match skip_receive_errors(receive) {
            Ok(count) => count,
            // Only after this error does the poll report the socket again.
            Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
            Err(_) => {
                thread::sleep(NAP);
                return false;
            }
        };
        self.traffic.0 += count;
        for (meta, slot) in metas.iter().zip(&slots).take(count) {
            for packet in slot[..meta.len].chunks(meta.stride.max(1)) {
                self.route(meta, packet.into());
            }
        }
        false
    }

    fn route(&mut self, meta: &RecvMeta, packet: BytesMut) {
        if !self.demux.is_native(&packet) {
            return drop(self.others.try_send((*meta, packet)));
        }
        let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let (mut table, mut buffer) = (self.shared.table.lock(), Vec::new());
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
                self.attend(&connection, |state, _| state.quic.handle_event(event));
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

    /// Does something to a connection, and then all that follows from it. No system call is made
    /// while its link would have to wait.
    fn attend(&mut self, connection: &Arc<Connection>, change: impl FnOnce(&mut State, Instant)) {
        let (mut state, now) = (connection.state.lock(), Instant::now());
        if state.is_gone {
            return;
        }
        change(&mut state, now);
        let reader = state.digest();
        let segments = self.shared.udp.max_gso_segments().min(BURST.1);
        let mut transmits = [const { None }; BURST.0];
        for (transmit, buffer) in transmits.iter_mut().zip(&mut self.buffers) {
            buffer.clear();
            *transmit = state.quic.poll_transmit(now, segments, buffer);
            if transmit.is_none() {
                break;
            }
        }
        if transmits.iter().all(Option::is_some) {
            connection.list(&mut state);
        }
        let requests: Vec<_> = std::iter::from_fn(|| state.quic.poll_endpoint_events()).collect();
        state.is_gone = requests.iter().any(EndpointEvent::is_drained);
        self.alarms.set(connection.handle, state.quic.poll_timeout().filter(|_| !state.is_gone));
        drop(state);

        reader.into_iter().for_each(std::task::Waker::wake);
        for (transmit, buffer) in transmits.iter().flatten().zip(&self.buffers) {
            self.send(transmit, buffer);
        }
        self.tell_endpoint(connection, requests);
    }

    fn send(&self, transmit: &Transmit, buffer: &[u8]) {
        for _ in 0..PATIENCE.0 {
            if self.shared.send(transmit, buffer).is_ok() {
                return;
            }
            thread::sleep(PATIENCE.1);
        }
    }

    fn tell_endpoint(&mut self, connection: &Arc<Connection>, requests: Vec<EndpointEvent>) {
        for request in requests {
            let (mut table, is_last) = (self.shared.table.lock(), request.is_drained());
            let answer = table.endpoint.handle_event(connection.handle, request);
            if is_last {
                table.connections[connection.handle.0] = None;
                return self.shared.changed.notify_waiters();
            }
            drop(table);
            if let Some(answer) = answer {
                let mut state = connection.state.lock();
                state.quic.handle_event(answer);
                connection.list(&mut state);
            }
        }
    }
}
