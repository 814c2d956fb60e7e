//! Carries one HTTP request to the fan-out of its area, as a link that lasts for one answer.

use std::net::SocketAddr;

use bytes::Bytes;
use hushnet_base::CloseReason;
use hushnet_node::Acceptor;
use hushnet_proto::{
    ClientMessage, CloseCode, Hello, ServerMessage, client_message, server_message::Kind,
};
use hushnet_transport::{Fingerprint, NewLink, Outgoing, Pipe};
use prost::Message;

pub(crate) enum Answer {
    Message(Kind),
    Bulk(Bytes),
}

/// An open request. Dropping it closes the link.
pub(crate) struct Exchange {
    pipe: Pipe,
    outgoing: Outgoing,
}

pub(crate) fn encode_hello(hello: Hello) -> Bytes {
    ClientMessage { kind: Some(client_message::Kind::Hello(hello)) }.encode_to_vec().into()
}

impl Exchange {
    pub fn open(acceptor: &Acceptor, from: SocketAddr, key: Fingerprint, hello: Hello) -> Self {
        let ((link, reader), pipe, outgoing) = Pipe::open(from);
        acceptor.accept_or_forward(NewLink { link, reader, key, hello: encode_hello(hello) });
        Self { pipe, outgoing }
    }

    /// The next message, or else why the link has ended.
    pub async fn next(&mut self) -> Result<Answer, CloseReason> {
        let Outgoing { ordered, bulk, .. } = &mut self.outgoing;
        tokio::select! {
            biased;
            Some(message) = ordered.recv() => {
                self.pipe.mark_dequeued(&message);
                let kind = ServerMessage::decode(message).ok().and_then(|message| message.kind);
                kind.map(Answer::Message).ok_or_else(Pipe::lost)
            }
            Ok(()) = bulk.changed() => Ok(Answer::Bulk(bulk.borrow_and_update().clone())),
            close_reason = self.pipe.closed() => Err(close_reason),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.pipe.link().fail(CloseReason::new(CloseCode::Done, "the request is over"));
    }
}
