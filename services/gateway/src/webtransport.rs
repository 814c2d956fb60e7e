//! A link over WebTransport. It has the same stream, datagrams and bulk streams as a native one.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hushnet_base::{Channel, NetEvent, limits::CLIENT_MESSAGE_BYTES};
use hushnet_transport::{
    BrowserHandler, NewLink, Outgoing, Pipe,
    browser_framing::{Kind, decode_close_reason, encode_close_reason},
    read_message,
};
use quinn::Connection;
use rustls::sign::CertifiedKey;
use tokio::{sync::watch, time::sleep};
use web_transport_quinn::{
    RecvStream, Request, SendStream, Session, SessionError, WebTransportError,
};

use crate::{
    certificates::{Certificates, now},
    framing::{CLOSE_GRACE, new_link},
};

#[derive(Debug)]
pub(crate) struct WebTransport(pub Arc<Certificates>);

impl BrowserHandler for WebTransport {
    fn certificate(&self) -> Arc<CertifiedKey> {
        self.0.certificate(now())
    }

    fn read_hello(&self, connection: Connection) -> BoxFuture<'static, Option<NewLink>> {
        Box::pin(async move {
            let session = Request::accept(connection).await.ok()?.ok().await.ok()?;
            let (send, mut receive) = session.accept_bi().await.ok()?;
            let secret = read_message(&mut receive, CLIENT_MESSAGE_BYTES).await.ok()??;
            let hello = read_message(&mut receive, CLIENT_MESSAGE_BYTES).await.ok()??;
            let (sides, pipe, outgoing) = Pipe::open(session.remote_address());
            tokio::spawn(forward(session, (send, receive), pipe, outgoing));
            new_link(sides, &secret, hello)
        })
    }
}

/// Moves messages between a session and its pipe until the session ends.
async fn forward(
    session: Session,
    (mut send, mut receive): (SendStream, RecvStream),
    pipe: Pipe,
    Outgoing { mut ordered, mut datagrams, bulk }: Outgoing,
) {
    drop(send.set_priority(1));
    let writing = async {
        loop {
            let next = tokio::select! {
                biased;
                close_reason = pipe.closed() => {
                    let encoded = encode_close_reason(&close_reason);
                    break write(&mut send, Kind::CloseReason, &encoded).await;
                }
                Some(next) = ordered.recv() => next,
            };
            pipe.mark_dequeued(&next);
            pipe.set_round_trip(session.rtt());
            write(&mut send, Kind::Ordered, &next).await;
        }
    };
    let reading = async {
        loop {
            match read_message(&mut receive, CLIENT_MESSAGE_BYTES).await {
                Ok(Some(message)) => {
                    pipe.deliver(NetEvent::Received(Channel::Stream, message)).await
                }
                Ok(None) => break,
                Err(close_reason) => break pipe.link().fail(close_reason),
            }
        }
    };
    let sending_datagrams = async {
        while let Some(datagram) = datagrams.recv().await {
            drop(session.send_datagram(datagram));
        }
    };
    let receiving_datagrams = async {
        while let Ok(datagram) = session.read_datagram().await {
            pipe.deliver(NetEvent::Received(Channel::Datagram, datagram)).await;
        }
    };
    let forwarding = async {
        tokio::join!(
            writing,
            reading,
            sending_datagrams,
            receiving_datagrams,
            send_bulk(&session, bulk)
        );
        std::future::pending().await
    };
    let grace_expired = async {
        pipe.closed().await;
        sleep(CLOSE_GRACE).await;
    };
    tokio::select! {
        () = forwarding => {}
        () = grace_expired => session.close(0, b""),
        error = session.closed() => {
            let close_reason = match error {
                SessionError::WebTransportError(WebTransportError::Closed(code, reason)) => {
                    decode_close_reason(code, &reason)
                }
                _ => Pipe::lost(),
            };
            pipe.end(close_reason).await;
        }
    }
}

/// Writes one message to the ordered stream. An error is ignored: it means that the session is
/// ending, which [`forward`] detects by itself.
async fn write(stream: &mut SendStream, kind: Kind, message: &[u8]) {
    let length = (message.len() as u32 + 1).to_be_bytes();
    drop(stream.write_chunk([&length[..], &[kind as u8], message].concat().into()).await);
}

/// Sends each bulk message on a stream of its own, whose end marks the end of the message. A newer
/// message resets the stream of an unfinished one.
async fn send_bulk(session: &Session, mut bulk: watch::Receiver<Bytes>) {
    while bulk.changed().await.is_ok() {
        let Ok(mut stream) = session.open_uni().await else { return };
        let message = bulk.borrow_and_update().clone();
        tokio::select! {
            _ = stream.write_chunk(message) => drop(stream.finish()),
            Ok(()) = bulk.changed() => {
                drop(stream.reset(0));
                bulk.mark_changed();
            }
        }
    }
}
