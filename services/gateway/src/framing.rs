//! The framing that WebSocket and WebTransport links have in common.
//!
//! A browser's first two messages are its secret and its hello.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::CloseReason;
use hushnet_proto::CloseCode;
use hushnet_protocol::key_of_secret;
use hushnet_transport::{Fingerprint, Link, NewLink, Reader};

/// How long a closed link's connection stays open, so that the browser can read the close reason.
pub(crate) const CLOSE_GRACE: Duration = Duration::from_secs(2);

/// The first byte of every WebSocket message, and of every message to the browser on a
/// WebTransport's ordered stream.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Ordered = 0,
    Datagram = 1,
    /// Starts a bulk message, with its length as four big-endian bytes. It cancels any bulk message
    /// in progress.
    Bulk = 2,
    /// The next part of the bulk message in progress.
    Fragment = 3,
    /// The close code as one byte, followed by the close reason's text.
    CloseReason = 4,
}

pub(crate) fn encode_close_reason(close_reason: &CloseReason) -> Vec<u8> {
    [&[close_reason.code as u8], close_reason.to_text().as_bytes()].concat()
}

pub(crate) fn decode_close_reason(code: u32, reason: &str) -> CloseReason {
    let code = i32::try_from(code).ok().and_then(|code| CloseCode::try_from(code).ok());
    CloseReason::from_text(code.unwrap_or_default(), reason)
}

/// Builds a [`NewLink`] whose key is derived from the browser's secret. Closes the link if the
/// secret has the wrong length.
pub(crate) fn new_link(
    (link, reader): (Link, Reader),
    secret: &[u8],
    hello: Bytes,
) -> Option<NewLink> {
    let refuse =
        |_: &_| link.close(&CloseReason::refused("a browser must start with a secret of 32 bytes"));
    let key = Fingerprint(key_of_secret(secret.try_into().inspect_err(refuse).ok()?));
    Some(NewLink { link, reader, key, hello })
}
