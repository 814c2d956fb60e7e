//! One connection of a hub. The link's task reads and writes messages here, and the socket thread
//! sends and receives the packets.

use std::{
    future::poll_fn,
    net::SocketAddr,
    sync::Arc,
    task::{Poll, Waker},
    time::Instant,
};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, NetEvent, limits};
use parking_lot::Mutex;
use quinn_proto::{ConnectionError, ConnectionHandle, Dir, Event, StreamEvent, WriteError};

use super::{
    framing::{Inbound, Read, Transfer},
    ready_queue::ReadyQueue,
};
use crate::{
    Fingerprint, LinkQuality,
    quic::{BULK_BYTES, close_reason_of, key_of},
    writer::{Queue, STREAM_PRIORITY},
};

pub(super) struct Connection {
    pub handle: ConnectionHandle,
    pub state: Mutex<State>,
    ready_queue: Arc<ReadyQueue<Connection>>,
}

pub(super) struct State {
    pub quic: quinn_proto::Connection,
    /// Whether the connection is in the [`ReadyQueue`].
    pub is_scheduled: bool,
    /// Whether the endpoint has forgotten the connection. Its handle may then belong to a new one.
    pub is_drained: bool,
    /// Why the connection has ended, once it has.
    end: Option<ConnectionError>,
    /// Wakes the task that is waiting to read.
    reader: Option<Waker>,
    /// The ordered stream, once the client has opened it.
    ordered: Option<Inbound>,
    /// The newest message for the ordered stream, which follows those in `queue`. It is left for
    /// the socket thread to hand to QUIC, so that only one core loads the QUIC state into its
    /// cache.
    next: Option<Bytes>,
    queue: Queue,
    /// The value of the last [`NetEvent::Backlogged`] that the reader was given.
    reported_backlogged: bool,
    bulk_in: Option<Inbound>,
    bulk_out: Option<Box<Transfer>>,
}

impl State {
    /// Handles QUIC's events and flushes pending writes. Returns the reader's waker if the reader
    /// may have something to do.
    pub fn process_events(&mut self) -> Option<Waker> {
        let mut should_wake = false;
        while let Some(event) = self.quic.poll() {
            match event {
                Event::ConnectionLost { reason } => drop(self.end.get_or_insert(reason)),
                Event::Stream(StreamEvent::Finished { .. }) => continue,
                _ => {}
            }
            should_wake = true;
        }
        if should_wake || self.next.is_some() {
            self.flush();
        }
        should_wake |= self.queue.is_backlogged() != self.reported_backlogged;
        self.reader.take_if(|_| should_wake)
    }

    /// Hands QUIC as much of the pending stream data as flow control allows.
    fn flush(&mut self) {
        if let Some(message) = self.next.take() {
            self.queue.push(&message);
        }
        if let Some(ordered) = &self.ordered {
            let mut stream = self.quic.send_stream(ordered.id);
            let _ = self.queue.flush(|bytes| match stream.write(bytes) {
                Err(WriteError::Blocked) => Poll::Pending,
                written => Poll::Ready(written.ok()),
            });
        }
        self.bulk_out.take_if(|transfer| transfer.push(&mut self.quic));
    }

    fn read_ordered(&mut self) -> Result<Read, CloseReason> {
        if self.ordered.is_none() && !self.quic.is_handshaking() {
            self.ordered = self.quic.streams().accept(Dir::Bi).map(|id| {
                drop(self.quic.send_stream(id).set_priority(STREAM_PRIORITY));
                Inbound::new(id)
            });
        }
        let Some(ordered) = &mut self.ordered else {
            return Ok(Read::Pending { made_progress: false });
        };
        ordered.read(&mut self.quic, limits::CLIENT_MESSAGE_BYTES)
    }

    fn read_bulk(&mut self) -> Result<Read, CloseReason> {
        let mut has_read = false;
        loop {
            if self.bulk_in.is_none() {
                self.bulk_in = self.quic.streams().accept(Dir::Uni).map(Inbound::new);
            }
            let Some(bulk) = &mut self.bulk_in else {
                return Ok(Read::Pending { made_progress: has_read });
            };
            let read = bulk.read(&mut self.quic, BULK_BYTES)?;
            if let Read::Pending { made_progress } = read {
                return Ok(Read::Pending { made_progress: has_read || made_progress });
            }
            drop(self.quic.recv_stream(bulk.id).stop(0u8.into()));
            self.bulk_in = None;
            has_read = true;
            if let Read::Message(_) = read {
                return Ok(read);
            }
        }
    }
}

impl Connection {
    pub fn new(
        handle: ConnectionHandle,
        quic: quinn_proto::Connection,
        ready_queue: Arc<ReadyQueue<Connection>>,
    ) -> Arc<Self> {
        let state = State {
            quic,
            is_scheduled: false,
            is_drained: false,
            end: None,
            reader: None,
            ordered: None,
            next: None,
            queue: Queue::default(),
            reported_backlogged: false,
            bulk_in: None,
            bulk_out: None,
        };
        let connection = Arc::new(Self { handle, state: Mutex::new(state), ready_queue });
        connection.schedule(&mut connection.state.lock());
        connection
    }

    /// Asks the socket thread to process this connection soon. Messages that are written until then
    /// can share a packet.
    pub fn schedule(self: &Arc<Self>, state: &mut State) {
        if !state.is_drained && !std::mem::replace(&mut state.is_scheduled, true) {
            self.ready_queue.add(self.clone());
        }
    }

    pub fn close(self: &Arc<Self>, close_reason: &CloseReason) {
        self.close_with(close_reason.code as u32, close_reason.to_text().into());
    }

    fn close_with(self: &Arc<Self>, code: u32, reason: Bytes) {
        let mut state = self.state.lock();
        if state.end.is_none() {
            state.end = Some(ConnectionError::LocallyClosed);
            state.quic.close(Instant::now(), code.into(), reason);
            if let Some(reader) = state.reader.take() {
                reader.wake();
            }
            self.schedule(&mut state);
        }
    }
}

/// A link's handle to its connection. Dropping it closes the connection.
pub(crate) struct Handle(Arc<Connection>);

/// Why there is nothing more to read.
enum ReadEnd {
    /// The client has broken the protocol, and the connection still has to be closed.
    Violation(CloseReason),
    Closed,
}

impl Handle {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self(connection)
    }

    /// Queues a message. Returns `false` if the ordered stream's queue is full.
    pub fn send(&self, channel: Channel, message: Bytes) -> bool {
        let state = &mut *self.0.state.lock();
        if state.end.is_some() {
            return true;
        }
        match channel {
            Channel::Datagram => drop(state.quic.datagrams().send(message, true)),
            Channel::Stream => {
                if state.next.is_some() {
                    state.flush();
                }
                if state.queue.is_full() {
                    return false;
                }
                state.next = Some(message);
            }
            Channel::Bulk => {
                let old = state.bulk_out.replace(Box::new(Transfer::new(message)));
                if let Some(old) = old {
                    old.cancel(&mut state.quic);
                }
                state.flush();
            }
        }
        self.0.schedule(state);
        true
    }

    pub fn is_open(&self) -> bool {
        self.0.state.lock().end.is_none()
    }

    pub fn close(&self, close_reason: &CloseReason) {
        self.0.close(close_reason);
    }

    pub fn address(&self) -> SocketAddr {
        self.0.state.lock().quic.remote_address()
    }

    pub fn bytes_sent(&self) -> u64 {
        self.0.state.lock().quic.stats().udp_tx.bytes
    }

    pub fn quality(&self) -> LinkQuality {
        let state = self.0.state.lock();
        LinkQuality { round_trip: state.quic.rtt(), is_backlogged: state.queue.is_backlogged() }
    }

    /// Waits until `find` returns a value or an error, or until the connection ends.
    async fn wait_for<T>(
        &self,
        mut find: impl FnMut(&mut State) -> Result<Option<T>, CloseReason>,
    ) -> Result<T, ReadEnd> {
        // Yield now and then, so that a link that always has data does not starve other tasks.
        tokio::task::consume_budget().await;
        poll_fn(|cx| {
            let state = &mut *self.0.state.lock();
            if let Some(found) = find(state).transpose() {
                return Poll::Ready(found.map_err(ReadEnd::Violation));
            }
            state.reader = Some(cx.waker().clone());
            if state.end.is_some() { Poll::Ready(Err(ReadEnd::Closed)) } else { Poll::Pending }
        })
        .await
    }

    /// Calls `read`. If that consumed any bytes, schedules the connection, so that the client is
    /// sent its new flow control credit.
    fn read_with(
        &self,
        state: &mut State,
        read: fn(&mut State) -> Result<Read, CloseReason>,
    ) -> Result<Option<Bytes>, CloseReason> {
        let message = match read(state)? {
            Read::Ended => return Err(CloseReason::refused("the stream was ended")),
            Read::Pending { made_progress: false } => return Ok(None),
            Read::Pending { made_progress: true } => None,
            Read::Message(message) => Some(message),
        };
        self.0.schedule(state);
        Ok(message)
    }

    /// Waits for the client's first message, and returns it with the key that the client proved.
    pub async fn read_hello(&self) -> Option<(Fingerprint, Bytes)> {
        match self.wait_for(|state| self.read_with(state, State::read_ordered)).await {
            Ok(hello) => {
                Some((key_of(self.0.state.lock().quic.crypto_session().peer_identity()?)?, hello))
            }
            Err(ReadEnd::Violation(close_reason)) => {
                self.close(&close_reason);
                None
            }
            Err(ReadEnd::Closed) => None,
        }
    }

    /// Returns the next event, if there is one. The channels are polled round-robin, starting after
    /// `last_channel`, so that a busy one cannot starve the others.
    fn next_event(
        &self,
        state: &mut State,
        last_channel: &mut usize,
    ) -> Result<Option<NetEvent>, CloseReason> {
        const CHANNELS: [Channel; 3] = [Channel::Stream, Channel::Datagram, Channel::Bulk];
        if state.queue.is_backlogged() != state.reported_backlogged {
            state.reported_backlogged = !state.reported_backlogged;
            return Ok(Some(NetEvent::Backlogged(state.reported_backlogged)));
        }
        for _ in CHANNELS {
            *last_channel = (*last_channel + 1) % CHANNELS.len();
            let message = match CHANNELS[*last_channel] {
                Channel::Stream => self.read_with(state, State::read_ordered)?,
                Channel::Datagram => state.quic.datagrams().recv(),
                Channel::Bulk => self.read_with(state, State::read_bulk)?,
            };
            if let Some(message) = message {
                return Ok(Some(NetEvent::Received(CHANNELS[*last_channel], message)));
            }
        }
        Ok(None)
    }

    /// Reports events until the connection ends. Returns the close reason, or `None` if this side
    /// closed the connection.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        fail: &(dyn Fn(CloseReason) + Sync),
        report: &impl Fn(NetEvent) -> F,
    ) -> Option<CloseReason> {
        let mut last_channel = 0;
        loop {
            let event = match self.wait_for(|state| self.next_event(state, &mut last_channel)).await
            {
                Ok(event) => event,
                Err(ReadEnd::Violation(close_reason)) => break fail(close_reason),
                Err(ReadEnd::Closed) => break,
            };
            report(event).await;
        }
        let state = self.0.state.lock();
        state
            .end
            .as_ref()
            .filter(|end| **end != ConnectionError::LocallyClosed)
            .map(close_reason_of)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.close_with(0, Bytes::new());
    }
}
