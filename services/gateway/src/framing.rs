//! The messages that both kinds of browser link use.
//!
//! A browser's first two messages are its secret and its hello.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::CloseReason;
use hushnet_proto::CloseCode;
use hushnet_protocol::key_of_secret;
use hushnet_transport::{Fingerprint, Link, NewLink, Reader};

/// How long a browser gets to read why its link has ended.
pub(crate) const FAREWELL: Duration = Duration::from_secs(2);

/// The first byte of a WebSocket's message, and of those on a WebTransport's stream to the browser.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Ordered = 0,
    Datagram = 1,
    /// The length of a bulk message, as four big-endian bytes. Any that was under way is cancelled.
    Bulk = 2,
    Piece = 3,
    /// The close code as one byte, and the closure's text.
    CloseReason = 4,
}

pub(crate) fn encode_close_reason(close_reason: &CloseReason) -> Vec<u8> {
    [&[close_reason.code as u8], close_reason.to_text().as_bytes()].concat()
}

pub(crate) fn decode_close_reason(code: u32, reason: &str) -> CloseReason {
    let code = i32::try_from(code).ok().and_then(|code| CloseCode::try_from(code).ok());
    CloseReason::from_text(code.unwrap_or_default(), reason)
}

pub(crate) fn greeting(
    (link, reader): (Link, Reader),
    secret: &[u8],
    hello: Bytes,
) -> Option<NewLink> {
    let refuse =
        |_: &_| link.close(&CloseReason::refused("a browser must start with a secret of 32 bytes"));
    let key = Fingerprint(key_of_secret(secret.try_into().inspect_err(refuse).ok()?));
    Some(NewLink { link, reader, key, hello })
}
