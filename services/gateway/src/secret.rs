//! The identity of a browser, which cannot prove a key.

use hushnet_base::CloseReason;
use hushnet_protocol::key_of_secret;
use hushnet_transport::Fingerprint;

/// The key that follows from a browser's first message.
pub(crate) fn key_of(secret: &[u8]) -> Result<Fingerprint, CloseReason> {
    let wrong_length = |_| CloseReason::refused("a browser must start with a secret of 32 bytes");
    Ok(Fingerprint(key_of_secret(secret.try_into().map_err(wrong_length)?)))
}
