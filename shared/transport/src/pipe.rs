//! A link backed by in-memory channels. Another task moves its messages, as the gateway does for an
//! HTTP request, and the load tester for a browser's transports.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_base::{CloseReason, NetEvent};
use tokio::sync::mpsc;

use crate::{
    Link, Outgoing, Reader,
    link::{Backend, Source, link},
    piped::Piped,
};

/// How many received events may wait for the reader. Beyond that, [`Pipe::deliver`] waits.
const QUEUED_EVENTS: usize = 8;
/// How long a reader has to take the last events of a link that has ended.
const READER_TIMEOUT: Duration = Duration::from_secs(1);

/// The network task's end of a piped link.
pub struct Pipe {
    link: Link,
    piped: Arc<Piped>,
    incoming: mpsc::Sender<NetEvent>,
}

impl Pipe {
    /// Creates a link to a client at `address`, with the network task's end of it.
    pub fn open(address: SocketAddr) -> ((Link, Reader), Self, Outgoing) {
        let (incoming_sender, incoming) = mpsc::channel(QUEUED_EVENTS);
        let (piped, outgoing) = Piped::new(address, incoming);
        let sides = link(Backend::Piped(piped.clone()), Source::Backend);
        let pipe = Self { link: sides.0.clone(), piped, incoming: incoming_sender };
        (sides, pipe, outgoing)
    }

    /// The close reason for a connection that ended without giving one.
    pub fn lost() -> CloseReason {
        Piped::lost()
    }

    /// The link that this pipe belongs to.
    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Passes a received message to the reader. Waits while the reader is behind.
    pub async fn deliver(&self, event: NetEvent) {
        self.piped.closed.run_until_cancelled(self.incoming.send(event)).await;
    }

    /// Reports that the other side has ended the link, after the messages that came before.
    pub async fn end(&self, close_reason: CloseReason) {
        let delivery = async {
            self.deliver(NetEvent::Closed(close_reason.clone())).await;
            self.closed().await
        };
        // A link that waits for its admission, or for another node, has no reader.
        if tokio::time::timeout(READER_TIMEOUT, delivery).await.is_err() {
            self.link.fail(close_reason);
        }
    }

    /// Subtracts a message that was taken from [`Outgoing::ordered`] from the link's backlog.
    pub fn mark_dequeued(&self, message: &Bytes) {
        self.piped.add_queued_bytes(-(message.len() as isize));
    }

    /// Waits until the link is closed, and returns the reason.
    pub async fn closed(&self) -> CloseReason {
        self.piped.closed.cancelled().await;
        self.piped.close_reason.get().cloned().unwrap_or_else(Self::lost)
    }
}
