//! What WebSocket and WebTransport links have in common on the server.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::CloseReason;
use hushnet_protocol::key_of_secret;
use hushnet_transport::{Fingerprint, Link, NewLink, Reader};

/// How long a closed link's connection stays open, so that the browser can read the close reason.
pub(crate) const CLOSE_GRACE: Duration = Duration::from_secs(2);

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
