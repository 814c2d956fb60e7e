//! One of a hub's connections. Its link writes and reads here, and the thread does the rest.

use std::{
    future::poll_fn,
    net::SocketAddr,
    sync::Arc,
    task::{Poll, Waker},
    time::{Duration, Instant},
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
    Fingerprint, Link,
    quic::{BULK_BYTES, close_reason_of, key_of},
    writer::{Queue, STREAM_PRIORITY},
};

pub(super) struct Connection {
    pub handle: ConnectionHandle,
    pub state: Mutex<State>,
    ready_queue: Arc<ReadyQueue>,
}

pub(super) struct State {
    pub quic: quinn_proto::Connection,
    /// Whether it is among the chores.
    pub is_listed: bool,
    /// Whether the endpoint has forgotten it, and may have given its handle to another.
    pub is_gone: bool,
    end: Option<ConnectionError>,
    reader: Option<Waker>,
    ordered: Option<Inbound>,
    /// A message for the ordered stream, after those of the queue. The thread hands it to QUIC,
    /// so that only one core has to fetch the connection from memory.
    next: Option<Bytes>,
    queue: Queue,
    /// What the reader was last told of the queue.
    said_backlogged: bool,
    bulk_in: Option<Inbound>,
    bulk_out: Option<Box<Transfer>>,
}

impl State {
    /// Acts on what QUIC reports, and returns the reader if there is news for it.
    pub fn digest(&mut self) -> Option<Waker> {
        let mut news = false;
        while let Some(event) = self.quic.poll() {
            match event {
                Event::ConnectionLost { reason } => drop(self.end.get_or_insert(reason)),
                Event::Stream(StreamEvent::Finished { .. }) => continue,
                _ => {}
            }
            news = true;
        }
        if news || self.next.is_some() {
            self.flush();
        }
        news |= self.queue.is_backlogged() != self.said_backlogged;
        self.reader.take_if(|_| news)
    }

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
        let Some(ordered) = &mut self.ordered else { return Ok(Read::Pending(false)) };
        ordered.read(&mut self.quic, limits::CLIENT_MESSAGE_BYTES)
    }

    fn read_bulk(&mut self) -> Result<Read, CloseReason> {
        let mut has_read = false;
        loop {
            if self.bulk_in.is_none() {
                self.bulk_in = self.quic.streams().accept(Dir::Uni).map(Inbound::new);
            }
            let Some(bulk) = &mut self.bulk_in else { return Ok(Read::Pending(has_read)) };
            let read = bulk.read(&mut self.quic, BULK_BYTES)?;
            if let Read::Pending(more) = read {
                return Ok(Read::Pending(has_read || more));
            }
            drop(self.quic.recv_stream(bulk.id).stop(0u8.into()));
            (self.bulk_in, has_read) = (None, true);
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
        ready_queue: Arc<ReadyQueue>,
    ) -> Arc<Self> {
        let state = State {
            quic,
            is_listed: false,
            is_gone: false,
            end: None,
            reader: None,
            ordered: None,
            next: None,
            queue: Queue::default(),
            said_backlogged: false,
            bulk_in: None,
            bulk_out: None,
        };
        let connection = Arc::new(Self { handle, state: Mutex::new(state), ready_queue });
        connection.list(&mut connection.state.lock());
        connection
    }

    /// Has the thread look at it soon. What is written until then shares a packet.
    pub fn list(self: &Arc<Self>, state: &mut State) {
        if !state.is_gone && !std::mem::replace(&mut state.is_listed, true) {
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
            state.reader.take().into_iter().for_each(Waker::wake);
            self.list(&mut state);
        }
    }
}

/// A link's hold on its connection, which ends when this is dropped.
pub(crate) struct Handle(Arc<Connection>);

/// Why a reader gets no more.
enum End {
    Broken(CloseReason),
    Closed,
}

impl Handle {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self(connection)
    }

    /// Returns whether the stream has room.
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
                old.inspect(|old| old.cancel(&mut state.quic));
                state.flush();
            }
        }
        self.0.list(state);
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

    pub fn quality(&self) -> (Duration, bool) {
        let state = self.0.state.lock();
        (state.quic.rtt(), state.queue.is_backlogged())
    }

    /// Waits until `find` finds something, or for the end.
    async fn wait_for<T>(
        &self,
        mut find: impl FnMut(&mut State) -> Result<Option<T>, CloseReason>,
    ) -> Result<T, End> {
        // A link that always has more must leave the runtime's other tasks their turns.
        tokio::task::consume_budget().await;
        poll_fn(|cx| {
            let state = &mut *self.0.state.lock();
            if let Some(found) = find(state).transpose() {
                return Poll::Ready(found.map_err(End::Broken));
            }
            state.reader = Some(cx.waker().clone());
            if state.end.is_some() { Poll::Ready(Err(End::Closed)) } else { Poll::Pending }
        })
        .await
    }

    /// Reading makes room, of which the other side has to hear.
    fn take(
        &self,
        state: &mut State,
        read: fn(&mut State) -> Result<Read, CloseReason>,
    ) -> Result<Option<Bytes>, CloseReason> {
        let message = match read(state)? {
            Read::Ended => return Err(CloseReason::refused("the stream was ended")),
            Read::Pending(false) => return Ok(None),
            Read::Pending(true) => None,
            Read::Message(message) => Some(message),
        };
        self.0.list(state);
        Ok(message)
    }

    /// The key that the client has proved, and its first message.
    pub async fn greet(&self) -> Option<(Fingerprint, Bytes)> {
        match self.wait_for(|state| self.take(state, State::read_ordered)).await {
            Ok(hello) => {
                Some((key_of(self.0.state.lock().quic.crypto_session().peer_identity()?)?, hello))
            }
            Err(End::Broken(close_reason)) => {
                self.close(&close_reason);
                None
            }
            Err(End::Closed) => None,
        }
    }

    /// The channels take turns, starting after `last`, so that none holds up another.
    fn next_event(
        &self,
        state: &mut State,
        last: &mut usize,
    ) -> Result<Option<NetEvent>, CloseReason> {
        const CHANNELS: [Channel; 3] = [Channel::Stream, Channel::Datagram, Channel::Bulk];
        if state.queue.is_backlogged() != state.said_backlogged {
            state.said_backlogged = !state.said_backlogged;
            return Ok(Some(NetEvent::Backlogged(state.said_backlogged)));
        }
        for _ in CHANNELS {
            *last = (*last + 1) % CHANNELS.len();
            let message = match CHANNELS[*last] {
                Channel::Stream => self.take(state, State::read_ordered)?,
                Channel::Datagram => state.quic.datagrams().recv(),
                Channel::Bulk => self.take(state, State::read_bulk)?,
            };
            if let Some(message) = message {
                return Ok(Some(NetEvent::Received(CHANNELS[*last], message)));
            }
        }
        Ok(None)
    }

    /// Returns why the other side has ended the link, unless this side has.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        link: &Link,
        report: &impl Fn(NetEvent) -> F,
    ) -> Option<CloseReason> {
        let mut last = 0;
        loop {
            let event = match self.wait_for(|state| self.next_event(state, &mut last)).await {
                Ok(event) => event,
                Err(End::Broken(close_reason)) => break link.fail(close_reason),
                Err(End::Closed) => break,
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
