//! One open WebSocket.
//!
//! Whoever sends a message also writes it to the socket. A task is started only while the socket
//! takes no more. Pings go out with the messages, so a watcher has no timer either.

use std::{
    collections::VecDeque,
    future::{pending, poll_fn},
    io,
    net::SocketAddr,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker, ready},
    time::Instant,
};

use bytes::{Bytes, BytesMut};
use hushnet_base::{
    Channel, CloseReason, NetEvent, TokenBucket,
    limits::{CLIENT_MESSAGE_BYTES, WATCHER_MESSAGES},
};
use hushnet_proto::CloseCode;
use hushnet_runtime::runtime;
use hushnet_transport::{
    Carrier, LinkQuality, Pipe,
    browser_framing::{
        CLOSE_CODE_BASE, CLOSE_GRACE, Kind, decode_close_reason, encode_close_reason,
    },
};
use parking_lot::Mutex;
use tokio::time::timeout;
use tungstenite::{
    Error, Message,
    error::ProtocolError,
    protocol::{Role, WebSocketConfig, WebSocketContext},
};

use super::{CountGuard, pings::Pings, stream::Stream, writer::Writer};

/// The size of one read. A watcher sends next to nothing, and each keeps a buffer of this size.
const READ_BYTES: usize = 128;
/// How many messages are kept for a link that has no reader yet.
const UNREAD_MESSAGES: usize = 8;

pub(super) struct WebSocket {
    this: Weak<Self>,
    address: SocketAddr,
    state: Mutex<State>,
}

struct State {
    /// This is `None` once the connection is closed.
    stream: Option<Stream>,
    guard: Option<CountGuard>,
    writer: Writer,
    /// Wakes the task that waits for room in the socket, while there is one.
    flusher: Option<Waker>,
    pings: Pings,
    opened_at: Instant,
    /// Limits the client's pings and pongs.
    ping_limit: TokenBucket,
    bytes_sent: u64,
    is_open: bool,
    reported_backlogged: bool,
    /// Wakes the task that waits for the next event.
    reader: Option<Waker>,
    unread: VecDeque<NetEvent>,
    /// Parses the frames that arrive.
    frames: Box<WebSocketContext>,
}

/// Presents the stream to tungstenite, which reads it without waiting and writes only to the queue.
struct Frames<'a, 'b> {
    stream: &'a mut Stream,
    cx: &'a mut Context<'b>,
    queue: &'a mut BytesMut,
}

impl io::Read for Frames<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(self.cx, buffer)
    }
}

impl io::Write for Frames<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.queue.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl State {
    fn wake_reader(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn poll_flush(&mut self, cx: Option<&mut Context<'_>>) -> Poll<()> {
        let Some(stream) = &mut self.stream else { return Poll::Ready(()) };
        let flushed = self.writer.poll_flush(cx, stream);
        self.wake_for_backlog();
        flushed
    }

    /// Whether the reader has yet to hear that a backlog has begun or ended.
    fn has_backlog_changed(&self) -> bool {
        self.writer.is_backlogged != self.reported_backlogged
    }

    fn wake_for_backlog(&mut self) {
        if self.has_backlog_changed() {
            self.wake_reader();
        }
    }

    /// Closes the connection at once.
    fn disconnect(&mut self) {
        (self.stream, self.guard, self.writer, self.is_open) =
            (None, None, Writer::default(), false);
        self.flusher.take().into_iter().for_each(Waker::wake);
        self.wake_reader();
    }

    /// Closes the connection, and leaves the reason for the reader.
    fn lose(&mut self, close_reason: CloseReason) {
        self.unread.extend(self.is_open.then_some(NetEvent::Closed(close_reason)));
        self.disconnect();
    }

    /// The next message, or `None` if the connection has ended. A ping or a close is answered.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Message>, CloseReason>> {
        let Some(stream) = &mut self.stream else { return Poll::Ready(Ok(None)) };
        let mut stream = Frames { stream, cx, queue: &mut self.writer.queue };
        Poll::Ready(match self.frames.read(&mut stream) {
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                return Poll::Pending;
            }
            Err(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => Ok(None),
            Err(error @ (Error::Capacity(_) | Error::Protocol(_) | Error::Utf8(_))) => {
                Err(CloseReason::refused(error))
            }
            Ok(message @ (Message::Ping(_) | Message::Close(_))) => {
                drop(self.frames.flush(&mut stream));
                // What the socket does not take now goes with the next message.
                _ = self.poll_flush(None);
                Ok(Some(message))
            }
            message => Ok(message.ok()),
        })
    }

    /// Reads one frame, and adds what it means to `unread`.
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), CloseReason>> {
        self.reader = Some(cx.waker().clone());
        match ready!(self.poll_frame(cx))? {
            Some(Message::Ping(_) | Message::Pong(_))
                if !self.ping_limit.take(self.opened_at.elapsed()) =>
            {
                return Poll::Ready(Err(CloseReason::refused("too many pings")));
            }
            Some(Message::Ping(_)) => {}
            Some(Message::Binary(message)) if !message.is_empty() => {
                let is_ordered = message[0] == Kind::Ordered as u8;
                let channel = if is_ordered { Channel::Stream } else { Channel::Datagram };
                let message = Bytes::copy_from_slice(&message[1..]);
                self.unread.push_back(NetEvent::Received(channel, message));
            }
            Some(Message::Pong(_)) => self.pings.note_pong(Instant::now()),
            Some(Message::Close(Some(frame))) => {
                let code = u16::from(frame.code).saturating_sub(CLOSE_CODE_BASE);
                self.lose(decode_close_reason(code.into(), &frame.reason));
            }
            Some(Message::Close(None)) | None => self.lose(Pipe::lost()),
            Some(_) => return Poll::Ready(Err(CloseReason::refused("a message cannot be read"))),
        }
        Poll::Ready(Ok(()))
    }
}

impl WebSocket {
    /// `unread` is what has been read of the first frames.
    pub fn new(
        (stream, unread): (Stream, Bytes),
        address: SocketAddr,
        guard: CountGuard,
    ) -> Arc<Self> {
        let config = WebSocketConfig::default()
            .max_message_size(Some(CLIENT_MESSAGE_BYTES + 1))
            .max_frame_size(Some(CLIENT_MESSAGE_BYTES + 1))
            .read_buffer_size(READ_BYTES)
            .write_buffer_size(0);
        let state = Mutex::new(State {
            stream: Some(stream),
            guard: Some(guard),
            writer: Writer::default(),
            flusher: None,
            pings: Pings::default(),
            opened_at: Instant::now(),
            ping_limit: TokenBucket::new(WATCHER_MESSAGES.0, WATCHER_MESSAGES.1),
            bytes_sent: 0,
            is_open: true,
            reported_backlogged: false,
            reader: None,
            unread: VecDeque::new(),
            frames: WebSocketContext::from_partially_read(
                unread.to_vec(),
                Role::Server,
                Some(config),
            )
            .into(),
        });
        Arc::new_cyclic(|this| Self { this: this.clone(), address, state })
    }

    fn this(&self) -> Arc<Self> {
        self.this.upgrade().expect("the caller has a reference")
    }

    /// Writes what is queued, and leaves to a task whatever the socket does not take.
    fn flush(&self, state: &mut State) {
        if state.flusher.is_some() || state.poll_flush(None).is_ready() {
            return;
        }
        state.flusher = Some(Waker::noop().clone());
        let socket = self.this();
        runtime().spawn(poll_fn(move |cx| {
            let state = &mut *socket.state.lock();
            let flushed = state.poll_flush(Some(cx));
            state.flusher = flushed.is_pending().then(|| cx.waker().clone());
            flushed
        }));
    }

    /// Sends a close reason, and waits for the page to close. Closing first could reset the
    /// connection before the page has read the reason.
    fn close_locked(&self, state: &mut State, close_reason: &CloseReason) {
        if !std::mem::take(&mut state.is_open) {
            return;
        }
        state.unread.clear();
        state.wake_reader();
        state.writer.cancel_bulk();
        state.writer.push_binary(Kind::CloseReason, &encode_close_reason(close_reason));
        self.flush(state);
        let socket = self.this();
        runtime().spawn(async move {
            let next = || poll_fn(|cx| socket.state.lock().poll_frame(cx));
            let reading = async {
                loop {
                    match next().await {
                        Ok(Some(Message::Binary(_) | Message::Pong(_))) => {}
                        Ok(Some(Message::Close(_)) | None) => break,
                        // Whatever else the client sends is left unread.
                        _ => pending().await,
                    }
                }
            };
            drop(timeout(CLOSE_GRACE, reading).await);
            socket.state.lock().disconnect();
        });
    }
}

impl Carrier for WebSocket {
    fn send(&self, channel: Channel, message: Bytes) -> bool {
        let state = &mut *self.state.lock();
        let is_ping_due = state.pings.poll(Instant::now()).unwrap_or_else(|silence| {
            state.lose(silence);
            false
        });
        if state.is_open && state.guard.as_ref().is_some_and(|it| it.shared.stop.is_cancelled()) {
            let stopping = CloseReason::new(CloseCode::ShuttingDown, "the server is shutting down");
            self.close_locked(state, &stopping);
            state.unread.push_back(NetEvent::Closed(stopping));
        }
        if !state.is_open {
            return true;
        }
        if is_ping_due {
            state.writer.push_ping();
        }
        state.bytes_sent += message.len() as u64;
        let has_room = state.writer.push(channel, message);
        self.flush(state);
        state.wake_for_backlog();
        has_room
    }

    fn close(&self, close_reason: &CloseReason) {
        self.close_locked(&mut self.state.lock(), close_reason);
    }

    fn is_open(&self) -> bool {
        self.state.lock().is_open
    }

    fn poll_event(&self, cx: &mut Context<'_>) -> Poll<Result<Option<NetEvent>, CloseReason>> {
        let state = &mut *self.state.lock();
        if state.is_open && state.has_backlog_changed() {
            state.reported_backlogged = state.writer.is_backlogged;
            return Poll::Ready(Ok(Some(NetEvent::Backlogged(state.reported_backlogged))));
        }
        while state.is_open && state.unread.is_empty() {
            ready!(state.poll_read(cx))?;
        }
        let event = state.unread.pop_front();
        state.unread.shrink_to_fit();
        Poll::Ready(Ok(event))
    }

    fn poll_ended(&self, cx: &mut Context<'_>) -> Poll<()> {
        let state = &mut *self.state.lock();
        while state.is_open {
            if state.unread.len() == UNREAD_MESSAGES {
                state.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
            if let Err(violation) = ready!(state.poll_read(cx)) {
                self.close_locked(state, &violation);
            }
        }
        Poll::Ready(())
    }

    fn address(&self) -> SocketAddr {
        self.address
    }

    fn bytes_sent(&self) -> u64 {
        self.state.lock().bytes_sent
    }

    fn quality(&self) -> LinkQuality {
        let state = self.state.lock();
        LinkQuality {
            round_trip: state.pings.round_trip,
            is_backlogged: state.writer.is_backlogged,
        }
    }
}
