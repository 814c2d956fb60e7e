//! The framing that WebSocket and WebTransport links have in common.
//!
//! A browser's first two messages are its secret and its hello.

use std::time::Duration;

use hushnet_base::CloseReason;
use hushnet_proto::CloseCode;

/// A page closes its WebSocket with this plus a [`CloseCode`]. Codes from 4000 are for
/// applications.
pub const CLOSE_CODE_BASE: u16 = 4000;

/// How long a closed link's connection stays open, so that the browser can read the close reason.
pub const CLOSE_GRACE: Duration = Duration::from_secs(2);

/// The first byte of every WebSocket message, and of every message to the browser on a
/// WebTransport's ordered stream.
#[derive(Clone, Copy)]
pub enum Kind {
    /// A message of the ordered stream.
    Ordered = 0,
    /// A datagram.
    Datagram = 1,
    /// Starts a bulk message, with its length as four big-endian bytes. It cancels any bulk message
    /// in progress.
    Bulk = 2,
    /// The next part of the bulk message in progress.
    Fragment = 3,
    /// The close code as one byte, followed by the close reason's text.
    CloseReason = 4,
}

/// The rest of a message of the kind [`Kind::CloseReason`].
pub fn encode_close_reason(close_reason: &CloseReason) -> Vec<u8> {
    [&[close_reason.code as u8], close_reason.to_text().as_bytes()].concat()
}

/// The close reason with this code and text.
pub fn decode_close_reason(code: u32, reason: &str) -> CloseReason {
    let code = i32::try_from(code).ok().and_then(|code| CloseCode::try_from(code).ok());
    CloseReason::from_text(code.unwrap_or_default(), reason)
}
