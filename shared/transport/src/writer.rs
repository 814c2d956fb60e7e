//! The sending half of a link's ordered stream. Writing never waits.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, BufMut, BytesMut};
use quinn::SendStream;

/// If more than this is queued when another message is sent, the other side is taken to have
/// stopped reading, and the link fails.
pub const QUEUE_BYTES: usize = 1 << 20;
/// The ordered stream's priority, which is above that of bulk transfers.
pub(crate) const STREAM_PRIORITY: i32 = 1;

/// The messages that QUIC has not taken yet, each prefixed with its length as four big-endian
/// bytes.
#[derive(Default)]
pub(crate) struct Queue(BytesMut);

impl Queue {
    pub fn is_full(&self) -> bool {
        self.0.len() > QUEUE_BYTES
    }

    /// Appends one message, which consists of `prefix` and `message`.
    pub fn push(&mut self, prefix: &[u8], message: &[u8]) {
        let length = prefix.len() + message.len();
        self.0.reserve(4 + length);
        self.0.put_u32(length as u32);
        self.0.put_slice(prefix);
        self.0.put_slice(message);
    }

    pub fn is_backlogged(&self) -> bool {
        !self.0.is_empty()
    }

    /// Passes queued bytes to `write` until it is pending or the queue is empty. `write` returns
    /// how many bytes it took, or `None` if the stream has ended, which discards the queue.
    pub fn flush(&mut self, mut write: impl FnMut(&[u8]) -> Poll<Option<usize>>) -> Poll<()> {
        while !self.0.is_empty() {
            let taken = ready!(write(&self.0));
            self.0.advance(taken.unwrap_or(self.0.len()));
        }
        self.0 = BytesMut::new();
        Poll::Ready(())
    }
}

/// A queue in front of one of quinn's streams.
pub(crate) struct Writer {
    stream: SendStream,
    pub queue: Queue,
}

/// The result of [`Writer::write`].
pub(crate) enum Written {
    /// QUIC has taken the whole message.
    Taken,
    /// The message waits for [`Writer::poll_flush`].
    Queued,
    /// The queue is full, and the message was dropped.
    Overflow,
}

impl Writer {
    pub fn new(stream: SendStream) -> Self {
        // This fails only on a stream that has ended.
        drop(stream.set_priority(STREAM_PRIORITY));
        Self { stream, queue: Queue::default() }
    }

    pub fn write(&mut self, message: &[u8]) -> Written {
        let was_empty = !self.queue.is_backlogged();
        if self.queue.is_full() {
            return Written::Overflow;
        }
        self.queue.push(&[], message);
        // Writing here, and not in the link's task, saves a wake-up for each message.
        if was_empty && self.poll_flush(&mut Context::from_waker(Waker::noop())).is_ready() {
            return Written::Taken;
        }
        Written::Queued
    }

    /// Ready when the queue is empty, or the stream has ended.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.queue.flush(|bytes| Pin::new(&mut self.stream).poll_write(cx, bytes).map(Result::ok))
    }
}
