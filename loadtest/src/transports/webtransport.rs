//! A link over WebTransport, as a page opens it.

use bytes::Bytes;
use hushnet_base::{Channel, NetEvent, limits};
use hushnet_transport::{
    DialError, Link, Outgoing, PINNED, Pipe, Reader, SharedSocket, read_message,
};
use url::Url;
use web_transport_quinn::{RecvStream, SendStream, Session};

use super::{event_of, failed};

/// Opens a link to `HOST:PORT`.
pub(super) async fn dial(
    address: String,
    config: quinn::ClientConfig,
    socket: SharedSocket,
    secret: Bytes,
) -> Result<(Link, Reader), DialError> {
    let server = tokio::net::lookup_host(&address).await?.next();
    let server = server.ok_or_else(|| failed("the name has no address"))?;
    let connecting =
        socket.endpoint_for(server)?.connect_with(config, server, PINNED).map_err(failed)?;
    let url = Url::parse(&format!("https://{address}/link")).map_err(failed)?;
    let session = Session::connect(connecting.await.map_err(failed)?, url).await.map_err(failed)?;
    let stream = session.open_bi().await.map_err(failed)?;
    let (sides, pipe, outgoing) = Pipe::open(server);
    sides.0.send(Channel::Stream, secret);
    tokio::spawn(carry(session, stream, pipe, outgoing));
    Ok(sides)
}

/// Moves messages between a session and its pipe until either ends.
async fn carry(
    session: Session,
    (mut send, mut receive): (SendStream, RecvStream),
    pipe: Pipe,
    outgoing: Outgoing,
) {
    let Outgoing { mut ordered, mut datagrams, .. } = outgoing;
    let reading = async {
        while let Ok(Some(message)) = read_message(&mut receive, limits::SERVER_MESSAGE_BYTES).await
        {
            match event_of(message) {
                Some(NetEvent::Closed(close_reason)) => return close_reason,
                Some(event) => pipe.deliver(event).await,
                None => break,
            }
        }
        Pipe::lost()
    };
    let reading_bulk = async {
        while let Ok(mut stream) = session.accept_uni().await {
            if let Ok(message) = stream.read_to_end(limits::SNAPSHOT_BYTES).await {
                pipe.deliver(NetEvent::Received(Channel::Bulk, message.into())).await;
            }
        }
    };
    let reading_datagrams = async {
        while let Ok(datagram) = session.read_datagram().await {
            pipe.deliver(NetEvent::Received(Channel::Datagram, datagram)).await;
        }
    };
    let writing = async {
        loop {
            tokio::select! {
                Some(message) = ordered.recv() => {
                    pipe.mark_dequeued(&message);
                    let length = (message.len() as u32).to_be_bytes();
                    drop(send.write_chunk([&length, &message[..]].concat().into()).await);
                }
                Some(datagram) = datagrams.recv() => drop(session.send_datagram(datagram)),
                close_reason = pipe.closed() => return close_reason,
            }
        }
    };
    let other_channels = async {
        tokio::join!(reading_bulk, reading_datagrams);
        std::future::pending().await
    };
    tokio::select! {
        close_reason = reading => pipe.end(close_reason).await,
        close_reason = writing => session.close(close_reason.code as u32, close_reason.to_text().as_bytes()),
        () = other_channels => {}
    }
}
