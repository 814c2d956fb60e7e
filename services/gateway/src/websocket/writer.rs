//! The sending half of a WebSocket. All three channels of a link share its one stream.

use std::{
    io,
    task::{Context, Poll},
};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use hushnet_base::Channel;
use hushnet_transport::{QUEUE_BYTES, browser_framing::Kind};
use tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Control, Data, OpCode},
};

use super::stream::Stream;

/// A bulk message is sent in pieces of this size, so that other messages can go between them.
const FRAGMENT_BYTES: usize = 16 << 10;
/// A link becomes backlogged when more than this is queued, and stays so until the queue is empty.
/// Its datagrams are dropped meanwhile.
const BACKLOG_BYTES: usize = 64 << 10;

/// The frames that the socket has not taken yet. It holds no memory while there are none.
#[derive(Default)]
pub(super) struct Writer {
    pub queue: BytesMut,
    /// The rest of the bulk message in progress.
    bulk: Bytes,
    pub is_backlogged: bool,
}

impl Writer {
    /// Queues a message. Returns `false` if the ordered stream's queue is full.
    pub fn push(&mut self, channel: Channel, message: Bytes) -> bool {
        self.is_backlogged |= self.queue.len() > BACKLOG_BYTES;
        match channel {
            Channel::Datagram if self.is_backlogged => {}
            Channel::Datagram => self.push_binary(Kind::Datagram, &message),
            _ if self.queue.len() > QUEUE_BYTES => return false,
            Channel::Stream => self.push_binary(Kind::Ordered, &message),
            Channel::Bulk => {
                self.push_binary(Kind::Bulk, &(message.len() as u32).to_be_bytes());
                self.bulk = message;
            }
        }
        true
    }

    pub fn push_binary(&mut self, kind: Kind, message: &[u8]) {
        self.push_header(OpCode::Data(Data::Binary), 1 + message.len());
        self.queue.put_u8(kind as u8);
        self.queue.put_slice(message);
    }

    pub fn push_ping(&mut self) {
        self.push_header(OpCode::Control(Control::Ping), 0);
    }

    fn push_header(&mut self, opcode: OpCode, length: usize) {
        let header = FrameHeader { opcode, ..FrameHeader::default() };
        self.queue.reserve(header.len(length as u64) + length);
        header
            .format(length as u64, &mut (&mut self.queue).writer())
            .expect("memory takes any bytes");
    }

    /// Drops the bulk message in progress.
    pub fn cancel_bulk(&mut self) {
        self.bulk = Bytes::new();
    }

    /// Ready when the socket has taken everything. After an error all is dropped, and the reader
    /// finds that the connection has ended.
    pub fn poll_flush(
        &mut self,
        mut cx: Option<&mut Context<'_>>,
        stream: &mut Stream,
    ) -> Poll<()> {
        loop {
            if self.queue.is_empty() && !self.bulk.is_empty() {
                self.is_backlogged = false;
                let fragment = self.bulk.split_to(self.bulk.len().min(FRAGMENT_BYTES));
                self.push_binary(Kind::Fragment, &fragment);
            }
            match stream.write(cx.as_deref_mut(), &self.queue) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
                Ok(0) | Err(_) => {
                    *self = Self::default();
                    return Poll::Ready(());
                }
                Ok(written) => self.queue.advance(written),
            }
        }
    }
}
