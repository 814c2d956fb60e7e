//! The sending half of a link's ordered stream. Writing never waits.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, BufMut, BytesMut};
use quinn::SendStream;

/// A link whose queue is longer than this when another message comes is not reading.
pub(crate) const QUEUE_BYTES: usize = 1 << 20;
/// Ahead of bulk transfers.
pub(crate) const STREAM_PRIORITY: i32 = 1;

/// The messages that QUIC has not taken yet, each behind its length as four big-endian bytes.
#[derive(Default)]
pub(crate) struct Queue(BytesMut);

impl Queue {
    pub fn is_full(&self) -> bool {
        self.0.len() > QUEUE_BYTES
    }

    pub fn push(&mut self, message: &[u8]) {
        self.0.reserve(4 + message.len());
        self.0.put_u32(message.len() as u32);
        self.0.put_slice(message);
    }

    pub fn is_backlogged(&self) -> bool {
        !self.0.is_empty()
    }

    /// `write` says how much it has taken, or `None` if the stream has ended.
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

/// What became of a message.
pub(crate) enum Written {
    Taken,
    /// It waits for [`Writer::poll_flush`].
    Queued,
    Overflow,
}

impl Writer {
    pub fn new(stream: SendStream) -> Self {
        // It fails only on a stream that has ended.
        drop(stream.set_priority(STREAM_PRIORITY));
        Self { stream, queue: Queue::default() }
    }

    pub fn write(&mut self, message: &[u8]) -> Written {
        let was_empty = !self.queue.is_backlogged();
        if self.queue.is_full() {
            return Written::Overflow;
        }
        self.queue.push(message);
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
