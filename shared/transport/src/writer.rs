//! The sending half of a link's ordered stream. Writing never waits.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, BufMut, BytesMut};
use quinn::SendStream;

/// A link whose queue is longer than this when another message comes is not reading.
pub(crate) const QUEUE_BYTES: usize = 1 << 20;

/// Writes messages, each behind its length as four big-endian bytes.
pub(crate) struct Writer {
    stream: SendStream,
    /// What QUIC has not taken yet.
    queue: BytesMut,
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
        // Ahead of bulk transfers. It fails only on a stream that has ended.
        drop(stream.set_priority(1));
        Self { stream, queue: BytesMut::new() }
    }

    pub fn write(&mut self, message: &[u8]) -> Written {
        if self.queue.len() > QUEUE_BYTES {
            return Written::Overflow;
        }
        let was_empty = self.queue.is_empty();
        self.queue.reserve(4 + message.len());
        self.queue.put_u32(message.len() as u32);
        self.queue.put_slice(message);
        // Writing here, and not in the link's task, saves a wake-up for each watcher and flush.
        if was_empty && self.poll_flush(&mut Context::from_waker(Waker::noop())).is_ready() {
            return Written::Taken;
        }
        Written::Queued
    }

    pub fn is_backlogged(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Ready when the queue is empty, or the stream has ended.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.queue.is_empty() {
            let taken = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.queue));
            self.queue.advance(taken.unwrap_or(self.queue.len()));
        }
        self.queue = BytesMut::new();
        Poll::Ready(())
    }
}
