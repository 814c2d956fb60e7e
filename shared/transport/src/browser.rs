//! What a server's socket needs from the gateway in order to serve WebTransport.

use std::sync::{Arc, OnceLock};

use hushnet_base::CloseReason;
use quinn_proto::{Connection, StreamId};
use rustls::sign::CertifiedKey;

use crate::Fingerprint;

/// The ALPN protocol of HTTP/3.
pub(crate) const HTTP_3: &[u8] = b"h3";
/// The start of each datagram: the id of the session, which is always 0 (RFC 9297).
pub(crate) const DATAGRAM_PREFIX: &[u8] = &[0];
/// The start of each unidirectional stream: WebTransport's stream type, and the id of the session.
pub(crate) const STREAM_PREFIX: &[u8] = &[0x40, 0x54, 0];
/// The HTTP/3 error code for a connection that is no longer needed.
pub(crate) const NO_ERROR: u32 = 0x100;

/// Handles the QUIC connections that negotiate HTTP/3, which are those of browsers.
pub trait BrowserHandler: Send + Sync + std::fmt::Debug {
    /// The certificate to present to browsers.
    fn certificate(&self) -> Arc<CertifiedKey>;

    /// The state of a connection whose handshake has just finished.
    fn new_session(&self) -> Box<dyn BrowserSession>;

    /// The key that a browser proves with its first message.
    fn key_of(&self, secret: &[u8]) -> Result<Fingerprint, CloseReason>;
}

/// The HTTP/3 side of one connection. Its first bidirectional stream must be the session's request.
pub trait BrowserSession: Send {
    /// Sets the session up as far as possible. Returns the link's ordered stream once the browser has
    /// opened it.
    fn poll_open(&mut self, quic: &mut Connection) -> Result<Option<StreamId>, CloseReason>;

    /// Why the browser has ended the session, if it has.
    fn poll_close(&mut self, quic: &mut Connection) -> Option<CloseReason>;
}

/// Empty until the listener is told to serve browsers.
pub(crate) type BrowserSlot = Arc<OnceLock<Box<dyn BrowserHandler>>>;
