//! Carries an area's setup from a server to a client or a relay.
//!
//! The receiver asks for a few chunks at a time. So a large setup never fills the link's queue, the
//! feed can pass between the chunks, and a new link continues where the last one ended.

use bytes::{Bytes, BytesMut};
use hushnet_base::{CloseReason, LinkId, NetAction, limits};
use hushnet_proto::{SetupChunk, SetupRequest, client_message, server_message};
use hushnet_sim::Setup;

/// The size of one chunk. Each chunk shows that the link is alive, so even a slow link must carry
/// one well within its timeout.
const CHUNK_BYTES: usize = 16 << 10;
/// How much one request is answered with.
const WINDOW_BYTES: usize = 16 * CHUNK_BYTES;

/// The server's side, for one link.
#[derive(Clone, Copy, Debug, Default)]
pub struct SetupSender {
    /// The least offset that the next request may have.
    next: u32,
    /// The offset of the request that is not answered yet.
    requested: Option<u32>,
}

impl SetupSender {
    /// Accepts a request, unless the link has already asked for those bytes.
    pub fn request(&mut self, SetupRequest { offset }: SetupRequest) -> Result<(), CloseReason> {
        if offset < self.next || offset as usize >= limits::SETUP_BYTES {
            return Err(CloseReason::refused("a request for the setup is out of order"));
        }
        self.next = offset + WINDOW_BYTES as u32;
        self.requested = Some(offset);
        Ok(())
    }

    /// The chunks that answer the open request, if there is one.
    pub fn answer(&mut self, link: LinkId, setup: &Setup) -> Vec<NetAction> {
        let Some(start) = self.requested.take() else { return Vec::new() };
        let json = setup.json();
        let end = json.len().min(start as usize + WINDOW_BYTES);
        let chunk = |offset: usize| {
            let data = json.slice(offset..end.min(offset + CHUNK_BYTES));
            let chunk = SetupChunk { offset: offset as u32, length: json.len() as u32, data };
            NetAction::to_client(link, server_message::Kind::SetupChunk(chunk))
        };
        (start as usize..end).step_by(CHUNK_BYTES).map(chunk).collect()
    }
}

/// The receiver's side, across all its links to one area.
#[derive(Debug, Default)]
pub struct SetupReceiver {
    /// The hash of the setup that the area has.
    wanted: u64,
    /// The hash of the setup that has arrived.
    arrived: u64,
    received: BytesMut,
    /// The link of the open request, and the offset at which its answer ends.
    request: Option<(LinkId, usize)>,
}

impl SetupReceiver {
    /// Notes the hash in a welcome.
    pub fn expect(&mut self, hash: u64) {
        if hash != self.wanted {
            *self = Self { wanted: hash, ..Self::default() };
        }
    }

    /// Drops the open request if its link has ended.
    pub fn forget(&mut self, has_ended: impl FnOnce(LinkId) -> bool) {
        self.request.take_if(|(asked, _)| has_ended(*asked));
    }

    /// The hash of the area's setup, if that has not arrived.
    pub fn missing(&self) -> Option<u64> {
        (self.arrived != self.wanted).then_some(self.wanted)
    }

    /// The request to send on a welcomed link, unless one is open or the setup is complete.
    pub fn poll_request(&mut self, link: LinkId) -> Option<NetAction> {
        if self.arrived == self.wanted || self.request.is_some() {
            return None;
        }
        self.request = Some((link, self.received.len() + WINDOW_BYTES));
        let request = SetupRequest { offset: self.received.len() as u32 };
        Some(NetAction::to_server(link, client_message::Kind::SetupRequest(request)))
    }

    /// Adds a chunk. Returns the setup if this was its last one.
    pub fn receive(
        &mut self,
        link: LinkId,
        chunk: SetupChunk,
    ) -> Result<Option<Setup>, CloseReason> {
        let Some((_, end)) = self.request.filter(|(asked, _)| *asked == link) else {
            return Ok(None);
        };
        let length = chunk.length as usize;
        if chunk.offset as usize != self.received.len()
            || self.received.len() + chunk.data.len() > length.min(limits::SETUP_BYTES)
        {
            self.received.clear();
            return Err(CloseReason::refused("a chunk of the setup is out of place"));
        }
        self.received.extend_from_slice(&chunk.data);
        if self.received.len() >= end.min(length) {
            self.request = None;
        }
        if self.received.len() < length {
            return Ok(None);
        }
        let json = std::mem::take(&mut self.received).freeze();
        self.receive_whole(json).map(Some)
    }

    /// Accepts the whole setup.
    pub fn receive_whole(&mut self, json: Bytes) -> Result<Setup, CloseReason> {
        let setup = Setup::from_stored(json);
        self.received = BytesMut::new();
        self.arrived = setup.hash();
        let damaged = || CloseReason::refused("the setup does not match its hash");
        (self.arrived == self.wanted).then_some(setup).ok_or_else(damaged)
    }
}
