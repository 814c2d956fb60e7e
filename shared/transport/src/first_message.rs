//! A new link and its first message, from a native client or a browser.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hushnet_base::limits;
use quinn::{Connection, Incoming, crypto::rustls::HandshakeData};
use rustls::sign::CertifiedKey;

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

/// Handles the QUIC connections that negotiate HTTP/3, which are those of browsers.
pub trait BrowserHandler: Send + Sync + std::fmt::Debug {
    /// The certificate to present to browsers.
    fn certificate(&self) -> Arc<CertifiedKey>;

    /// Sets up the browser's session and reads its first message. Returns `None` if that fails.
    fn read_hello(&self, connection: Connection) -> BoxFuture<'static, Option<NewLink>>;
}

/// Empty until the listener is told to serve browsers.
pub(crate) type BrowserSlot = Arc<OnceLock<Box<dyn BrowserHandler>>>;

/// Completes the handshake of a connection on quinn's own endpoint, and reads its first message.
pub(crate) async fn read_hello(incoming: Incoming, browsers: BrowserSlot) -> Option<NewLink> {
    let connection = incoming.await.ok()?;
    let handshake = connection.handshake_data()?.downcast::<HandshakeData>().ok()?;
    if handshake.protocol.as_deref() == Some(HTTP_3) {
        return browsers.get()?.read_hello(connection).await;
    }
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

/// The ALPN protocol of HTTP/3.
pub(crate) const HTTP_3: &[u8] = b"h3";
