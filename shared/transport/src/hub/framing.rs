//! Messages on quinn's bare streams, each behind its length.

use bytes::{Buf, Bytes};
use hushnet_base::CloseReason;
use quinn_proto::{Connection, Dir, ReadError, StreamId, WriteError};

use crate::quic::{check_length, length_of};

const LENGTH_BYTES: usize = 4;

/// What reading has led to.
pub(super) enum Read {
    Message(Bytes),
    /// The message is not whole yet. The flag says whether any of it was read just now.
    Pending(bool),
    Ended,
}

/// The receiving side of a stream.
pub(super) struct Inbound {
    pub id: StreamId,
    /// What has come of the next message. It grows as that arrives, whatever length it claims.
    partial: Vec<u8>,
}

impl Inbound {
    pub fn new(id: StreamId) -> Self {
        Self { id, partial: Vec::new() }
    }

    pub fn read(&mut self, quic: &mut Connection, limit: usize) -> Result<Read, CloseReason> {
        let mut stream = quic.recv_stream(self.id);
        let Ok(mut chunks) = stream.read(true) else { return Ok(Read::Ended) };
        let before = self.partial.len();
        loop {
            let length = self.partial.first_chunk().map(|&bytes| u32::from_be_bytes(bytes));
            let whole =
                LENGTH_BYTES + length.map_or(Ok(0), |length| check_length(length, limit))?;
            if self.partial.len() == whole {
                let message = Bytes::from(std::mem::take(&mut self.partial));
                return Ok(Read::Message(message.slice(LENGTH_BYTES..)));
            }
            match chunks.next(whole - self.partial.len()) {
                Ok(Some(chunk)) => self.partial.extend_from_slice(&chunk.bytes),
                Err(ReadError::Blocked) => return Ok(Read::Pending(self.partial.len() > before)),
                Ok(None) | Err(ReadError::Reset(_)) => return Ok(Read::Ended),
            }
        }
    }
}

/// One message on a stream of its own.
pub(super) struct Transfer {
    id: Option<StreamId>,
    rest: [Bytes; 2],
}

impl Transfer {
    pub fn new(message: Bytes) -> Self {
        Self { id: None, rest: [length_of(&message), message] }
    }

    /// Hands QUIC what it takes, and returns whether that was all.
    pub fn push(&mut self, quic: &mut Connection) -> bool {
        self.id = self.id.or_else(|| quic.streams().open(Dir::Uni));
        let Some(id) = self.id else { return false };
        let mut stream = quic.send_stream(id);
        while self.rest.iter().any(Buf::has_remaining) {
            match stream.write_chunks(&mut self.rest) {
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
