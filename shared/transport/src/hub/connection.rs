//! One connection of a hub. Its link reads and writes messages here, and the socket thread sends and
//! receives the packets.

use std::{
    sync::Arc,
    task::{Poll, Waker},
    time::Instant,
};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, NetEvent, limits};
use parking_lot::Mutex;
use quinn_proto::{
    ConnectionError, ConnectionHandle, Dir, Event, StreamEvent, StreamId, WriteError,
};

use super::{
    framing::{Inbound, Read, Transfer},
    ready_queue::ReadyQueue,
};
use crate::{
    BrowserSession,
    browser::{DATAGRAM_PREFIX, NO_ERROR, STREAM_PREFIX},
    browser_framing::{CLOSE_GRACE, Kind, encode_close_reason},
    quic::{BULK_BYTES, length_of},
    writer::{Queue, STREAM_PRIORITY},
};

/// Takes a link's datagrams on the socket thread.
pub(crate) type DatagramSink = Arc<dyn Fn(Bytes) + Send + Sync>;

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
    pub end: Option<ConnectionError>,
    /// Wakes the task that is waiting to read.
    pub reader: Option<Waker>,
    pub datagram_sink: Option<DatagramSink>,
    /// Set if the client is a browser.
    pub browser: Option<Box<dyn BrowserSession>>,
    /// When a browser's connection is closed, after it was sent the close reason as a message.
    close_at: Option<Instant>,
    /// The ordered stream, once the client has opened it.
    ordered: Option<Inbound>,
    /// The newest message for the ordered stream, which follows those in `queue`. It is left for
    /// the socket thread to hand to QUIC, so that only one core loads the QUIC state into its
    /// cache.
    next: Option<Bytes>,
    pub queue: Queue,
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
                Event::DatagramReceived if self.datagram_sink.is_some() => continue,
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

    pub fn poll_timeout(&mut self) -> Option<Instant> {
        self.quic.poll_timeout().into_iter().chain(self.close_at).min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.close_at.take_if(|at| *at <= now).is_some() {
            self.quic.close(now, NO_ERROR.into(), Bytes::new());
        }
        self.quic.handle_timeout(now);
    }

    /// Queues a message. Returns `false` if the ordered stream's queue is full.
    pub fn send(&mut self, channel: Channel, message: Bytes) -> bool {
        match channel {
            Channel::Datagram if self.browser.is_some() => {
                drop(self.quic.datagrams().send([DATAGRAM_PREFIX, &message].concat().into(), true))
            }
            Channel::Datagram => drop(self.quic.datagrams().send(message, true)),
            Channel::Stream => {
                if self.next.is_some() {
                    self.flush();
                }
                if self.queue.is_full() {
                    return false;
                }
                self.next = Some(message);
            }
            Channel::Bulk => {
                // A browser takes the end of the stream for the end of the message.
                let prefix = match self.browser {
                    Some(_) => Bytes::from_static(STREAM_PREFIX),
                    None => length_of(&message),
                };
                if let Some(old) = self.bulk_out.replace(Transfer::new(prefix, message).into()) {
                    old.cancel(&mut self.quic);
                }
                self.flush();
            }
        }
        true
    }

    /// Hands QUIC as much of the pending stream data as flow control allows.
    fn flush(&mut self) {
        if let Some(message) = self.next.take() {
            let kind: &[u8] = if self.browser.is_some() { &[Kind::Ordered as u8] } else { &[] };
            self.queue.push(kind, &message);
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

    /// Takes a stream as the link's ordered stream.
    pub fn set_ordered(&mut self, id: StreamId) {
        drop(self.quic.send_stream(id).set_priority(STREAM_PRIORITY));
        self.ordered = Some(Inbound::new(id));
    }

    pub fn read_ordered(&mut self) -> Result<Read, CloseReason> {
        let nothing = Read::Pending { made_progress: false };
        let Some(ordered) = &mut self.ordered else { return Ok(nothing) };
        match ordered.read(&mut self.quic, limits::CLIENT_MESSAGE_BYTES)? {
            // A browser resets its streams when it ends its session, whose reason is on its way.
            Read::Ended if self.browser.is_some() => Ok(nothing),
            read => Ok(read),
        }
    }

    pub fn read_datagram(&mut self) -> Option<Bytes> {
        let prefix = if self.browser.is_some() { DATAGRAM_PREFIX } else { &[] };
        let mut datagrams = std::iter::from_fn(|| self.quic.datagrams().recv());
        datagrams.find(|it| it.starts_with(prefix)).map(|it| it.slice(prefix.len()..))
    }

    /// Moves the datagrams that have arrived to `into`, if a sink takes them. Returns that sink.
    pub fn take_datagrams(&mut self, into: &mut Vec<Bytes>) -> Option<DatagramSink> {
        self.datagram_sink.take_if(|_| self.end.is_some());
        self.datagram_sink.as_ref()?;
        into.extend(std::iter::from_fn(|| self.read_datagram()));
        self.datagram_sink.as_ref().filter(|_| !into.is_empty()).cloned()
    }

    /// A change of the backlog that the reader has not been told of.
    pub fn poll_backlog(&mut self) -> Option<NetEvent> {
        let is_backlogged = self.queue.is_backlogged();
        let reported = std::mem::replace(&mut self.reported_backlogged, is_backlogged);
        (reported != is_backlogged).then_some(NetEvent::Backlogged(is_backlogged))
    }

    pub fn read_bulk(&mut self) -> Result<Read, CloseReason> {
        let mut has_read = false;
        loop {
            // A browser's unidirectional streams are those of HTTP/3, which must stay open.
            if self.bulk_in.is_none() && self.browser.is_none() {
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
            datagram_sink: None,
            browser: None,
            close_at: None,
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

    /// Ends the connection. With a reason, the client is told it.
    pub fn close(self: &Arc<Self>, close_reason: Option<&CloseReason>) {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        if state.end.is_some() {
            return;
        }
        state.end = Some(ConnectionError::LocallyClosed);
        match (close_reason, &state.browser) {
            (Some(close_reason), Some(_)) if state.ordered.is_some() => {
                state.flush();
                state.queue.push(&[Kind::CloseReason as u8], &encode_close_reason(close_reason));
                state.flush();
                state.close_at = Some(now + CLOSE_GRACE);
            }
            (_, Some(_)) => state.quic.close(now, NO_ERROR.into(), Bytes::new()),
            (Some(close_reason), None) => {
                let code = close_reason.code as u32;
                state.quic.close(now, code.into(), close_reason.to_text().into());
            }
            (None, None) => state.quic.close(now, 0u8.into(), Bytes::new()),
        }
        if let Some(reader) = state.reader.take() {
            reader.wake();
        }
        self.schedule(state);
    }
}
