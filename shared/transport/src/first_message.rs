//! A new link and its first message.

use bytes::Bytes;
use hushnet_base::limits;
use quinn::Incoming;

use crate::{
    Fingerprint, Link, Reader,
    link::quic_link,
    quic::{self, close, key_of, read_message},
};

/// A link whose first message has arrived.
pub struct NewLink {
    /// The sending side.
    pub link: Link,
    /// The receiving side, after the first message.
    pub reader: Reader,
    /// The key that the client proved.
    pub key: Fingerprint,
    /// The first message.
    pub hello: Bytes,
}

/// Completes the handshake of a connection to a mesh peer, and reads its first message.
pub(crate) async fn read_hello(incoming: Incoming) -> Option<NewLink> {
    let connection = incoming.await.ok()?;
    let (send, mut receive) = connection.accept_bi().await.ok()?;
    let hello = read_message(&mut receive, limits::CLIENT_MESSAGE_BYTES).await;
    let hello = hello.inspect_err(|close_reason| close(&connection, close_reason)).ok()??;
    let key = key_of(connection.peer_identity()?)?;
    let (link, reader) = quic_link(quic::halves(
        connection,
        (send, receive),
        limits::CLIENT_MESSAGE_BYTES,
        (None, None),
    ));
    Some(NewLink { link, reader, key, hello })
}
