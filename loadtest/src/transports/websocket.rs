//! A link over a WebSocket, as a page opens it.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use hushnet_base::{Channel, NetEvent, limits};
use hushnet_transport::{
    DialError, Link, Outgoing, Pipe, Reader,
    browser_framing::{CLOSE_CODE_BASE, Kind},
    web_client,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{
        Message,
        protocol::{CloseFrame, WebSocketConfig},
    },
};
use url::{Position, Url};

use super::{event_of, failed};

/// Opens a link to an `http` or `https` URL.
pub(super) async fn dial(url: Url, secret: Bytes) -> Result<(Link, Reader), DialError> {
    open(url.clone(), secret).await.map_err(|error| match error {
        DialError::Failed(close_reason) => failed(format!("{url}: {}", close_reason.reason)),
        untrusted => untrusted,
    })
}

async fn open(url: Url, secret: Bytes) -> Result<(Link, Reader), DialError> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let stream =
        TcpStream::connect((host, url.port_or_known_default().unwrap_or_default())).await?;
    stream.set_nodelay(true)?;
    let (sides, pipe, outgoing) = Pipe::open(stream.peer_addr()?);
    sides.0.send(Channel::Stream, secret);
    if url.scheme() == "https" {
        let name = ServerName::try_from(host.to_owned()).map_err(failed)?;
        let stream = TlsConnector::from(Arc::new(web_client())).connect(name, stream).await?;
        tokio::spawn(carry(upgrade(&url, stream).await?, pipe, outgoing));
    } else {
        tokio::spawn(carry(upgrade(&url, stream).await?, pipe, outgoing));
    }
    Ok(sides)
}

async fn upgrade<S: AsyncRead + AsyncWrite + Unpin>(
    url: &Url,
    stream: S,
) -> Result<WebSocketStream<S>, DialError> {
    let config = WebSocketConfig::default().read_buffer_size(1024).write_buffer_size(0);
    let request = format!("ws{}", &url[Position::AfterScheme..]);
    Ok(client_async_with_config(request, stream, Some(config)).await.map_err(failed)?.0)
}

/// Moves messages between a WebSocket and its pipe until either ends.
async fn carry<S: AsyncRead + AsyncWrite + Unpin>(
    socket: WebSocketStream<S>,
    pipe: Pipe,
    outgoing: Outgoing,
) {
    let (mut sink, mut messages) = socket.split();
    let Outgoing { mut ordered, mut datagrams, .. } = outgoing;
    let reading = async {
        let (mut bulk, mut bulk_length) = (BytesMut::new(), 0);
        while let Some(Ok(message)) = messages.next().await {
            let Message::Binary(message) = message else { continue };
            match (event_of(message.clone()), &*message) {
                (Some(NetEvent::Closed(close_reason)), _) => return close_reason,
                (Some(event), _) => pipe.deliver(event).await,
                (None, &[kind, a, b, c, d]) if kind == Kind::Bulk as u8 => {
                    (bulk, bulk_length) =
                        (BytesMut::new(), u32::from_be_bytes([a, b, c, d]) as usize);
                }
                (None, [_, fragment @ ..]) if bulk.len() < limits::SNAPSHOT_BYTES => {
                    bulk.extend_from_slice(fragment);
                    if bulk.len() == bulk_length {
                        pipe.deliver(NetEvent::Received(
                            Channel::Bulk,
                            std::mem::take(&mut bulk).freeze(),
                        ))
                        .await;
                    }
                }
                _ => break,
            }
        }
        Pipe::lost()
    };
    let writing = async {
        loop {
            let (kind, message) = tokio::select! {
                close_reason = pipe.closed() => {
                    let code = (CLOSE_CODE_BASE + close_reason.code as u16).into();
                    return drop(sink.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await);
                }
                Some(message) = ordered.recv() => {
                    pipe.mark_dequeued(&message);
                    (Kind::Ordered, message)
                }
                Some(message) = datagrams.recv() => (Kind::Datagram, message),
            };
            // After an error, the reading side reports the end.
            drop(sink.send(Message::Binary([&[kind as u8], &message[..]].concat().into())).await);
        }
    };
    tokio::select! {
        close_reason = reading => pipe.end(close_reason).await,
        () = writing => {}
    }
}
