//! Length-prefixed messages on `quinn_proto` streams.

use bytes::{Buf, Bytes};
use hushnet_base::CloseReason;
use quinn_proto::{Connection, Dir, ReadError, StreamId, WriteError};

use crate::quic::check_length;

const LENGTH_BYTES: usize = 4;

/// The result of trying to read one message.
pub(super) enum Read {
    Message(Bytes),
    /// The message is not complete yet. `made_progress` says whether this read consumed any bytes.
    Pending {
        made_progress: bool,
    },
    /// The stream was finished or reset.
    Ended,
}

/// The receiving side of a stream.
pub(super) struct Inbound {
    pub id: StreamId,
    /// The bytes of the next frame that have arrived. The buffer grows only as data arrives, so a
    /// false length prefix cannot force a large allocation.
    partial: Vec<u8>,
}

impl Inbound {
    pub fn new(id: StreamId) -> Self {
        Self { id, partial: Vec::new() }
    }

    /// Reads the next message. Fails if it is longer than `limit` bytes.
    pub fn read(&mut self, quic: &mut Connection, limit: usize) -> Result<Read, CloseReason> {
        let mut stream = quic.recv_stream(self.id);
        let Ok(mut chunks) = stream.read(true) else { return Ok(Read::Ended) };
        let before = self.partial.len();
        loop {
            let length = self.partial.first_chunk().map(|&bytes| u32::from_be_bytes(bytes));
            let frame_length =
                LENGTH_BYTES + length.map_or(Ok(0), |length| check_length(length, limit))?;
            if self.partial.len() == frame_length {
                let message = Bytes::from(std::mem::take(&mut self.partial));
                return Ok(Read::Message(message.slice(LENGTH_BYTES..)));
            }
            match chunks.next(frame_length - self.partial.len()) {
                Ok(Some(chunk)) => self.partial.extend_from_slice(&chunk.bytes),
                Err(ReadError::Blocked) => {
                    return Ok(Read::Pending { made_progress: self.partial.len() > before });
                }
                Ok(None) | Err(ReadError::Reset(_)) => return Ok(Read::Ended),
            }
        }
    }
}

/// An outgoing bulk message, which has a unidirectional stream of its own.
pub(super) struct Transfer {
    /// `None` until the stream could be opened.
    id: Option<StreamId>,
    /// What QUIC has not yet taken of the prefix and of the message.
    unsent: [Bytes; 2],
}

impl Transfer {
    pub fn new(prefix: Bytes, message: Bytes) -> Self {
        Self { id: None, unsent: [prefix, message] }
    }

    /// Writes as much as flow control allows. Returns `true` once the transfer has been written in
    /// full or has failed.
    pub fn push(&mut self, quic: &mut Connection) -> bool {
        self.id = self.id.or_else(|| quic.streams().open(Dir::Uni));
        let Some(id) = self.id else { return false };
        let mut stream = quic.send_stream(id);
        while self.unsent.iter().any(Buf::has_remaining) {
            match stream.write_chunks(&mut self.unsent) {
                Ok(_) => {}
                Err(WriteError::Blocked) => return false,
                Err(_) => {
                    self.cancel(quic);
                    return true;
                }
            }
        }
        if stream.finish().is_err() {
            self.cancel(quic);
        }
        true
    }

    pub fn cancel(&self, quic: &mut Connection) {
        if let Some(id) = self.id {
            drop(quic.send_stream(id).reset(0u8.into()));
        }
    }
}
