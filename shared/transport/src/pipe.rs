//! A link backed by in-memory channels. Another task moves its messages to and from the network, as
//! the gateway does for browsers.

use std::{
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, NetEvent};
use hushnet_proto::CloseCode;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    Link, LinkQuality, Reader,
    link::{Backend, Source, link},
    writer::QUEUE_BYTES,
};

/// A link becomes backlogged when more than this is queued, and stays so until the queue is empty.
const BACKLOG_BYTES: usize = 64 << 10;
/// How many datagrams may wait to be sent. Further ones are dropped.
const QUEUED_DATAGRAMS: usize = 64;
/// How many received events may wait for the reader. Beyond that, [`Pipe::deliver`] waits.
const QUEUED_EVENTS: usize = 8;

/// The state of the ordered stream's send queue.
#[derive(Default)]
struct Backlog {
    bytes: usize,
    is_backlogged: bool,
}

/// The state that a [`Link`] shares with its [`Pipe`].
pub(crate) struct Piped {
    pub address: SocketAddr,
    pub bytes_sent: AtomicU64,
    round_trip: Mutex<Duration>,
    ordered: mpsc::UnboundedSender<Bytes>,
    /// Notifies its receivers only when `is_backlogged` changes.
    backlog: watch::Sender<Backlog>,
    datagrams: mpsc::Sender<Bytes>,
    bulk: watch::Sender<Bytes>,
    close_reason: OnceLock<CloseReason>,
    closed: CancellationToken,
}

/// The network task's end of a piped link.
pub struct Pipe {
    link: Link,
    piped: Arc<Piped>,
    incoming: mpsc::Sender<NetEvent>,
}

/// The messages that the network task has to send.
pub struct Outgoing {
    /// Messages for the ordered stream. Call [`Pipe::mark_dequeued`] for each.
    pub ordered: mpsc::UnboundedReceiver<Bytes>,
    /// Datagrams, which may be dropped.
    pub datagrams: mpsc::Receiver<Bytes>,
    /// The latest bulk message. A new one cancels the transfer in progress.
    pub bulk: watch::Receiver<Bytes>,
}

impl Piped {
    /// Queues a message. Returns `false` if the ordered stream's queue is full.
    pub fn send(&self, channel: Channel, message: Bytes) -> bool {
        self.bytes_sent.fetch_add(message.len() as u64, Relaxed);
        match channel {
            Channel::Datagram => drop(self.datagrams.try_send(message)),
            Channel::Stream if self.backlog.borrow().bytes > QUEUE_BYTES => return false,
            Channel::Stream => {
                self.add_queued_bytes(message.len() as isize);
                drop(self.ordered.send(message));
            }
            Channel::Bulk => drop(self.bulk.send(message)),
        }
        true
    }

    fn add_queued_bytes(&self, change: isize) {
        self.backlog.send_if_modified(|backlog| {
            backlog.bytes = backlog.bytes.saturating_add_signed(change);
            let threshold = if backlog.is_backlogged { 0 } else { BACKLOG_BYTES };
            let is_backlogged = backlog.bytes > threshold;
            std::mem::replace(&mut backlog.is_backlogged, is_backlogged) != is_backlogged
        });
    }

    pub fn is_open(&self) -> bool {
        self.close_reason.get().is_none()
    }

    pub fn close(&self, close_reason: &CloseReason) {
        self.close_reason.get_or_init(|| close_reason.clone());
        self.closed.cancel();
    }

    pub fn quality(&self) -> LinkQuality {
        LinkQuality {
            round_trip: *self.round_trip.lock(),
            is_backlogged: self.backlog.borrow().is_backlogged,
        }
    }

    /// Reports events until the link ends. Returns the close reason, or `None` if this side closed
    /// the link.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        incoming: &mut mpsc::Receiver<NetEvent>,
        report: &impl Fn(NetEvent) -> F,
    ) -> Option<CloseReason> {
        let mut backlog = self.backlog.subscribe();
        backlog.mark_changed();
        let mut reported_backlogged = false;
        loop {
            let event = tokio::select! {
                biased;
                () = self.closed.cancelled() => return None,
                Ok(()) = backlog.changed() => {
                    let is_backlogged = backlog.borrow_and_update().is_backlogged;
                    if std::mem::replace(&mut reported_backlogged, is_backlogged) == is_backlogged {
                        continue;
                    }
                    NetEvent::Backlogged(is_backlogged)
                }
                event = incoming.recv() => event.unwrap_or_else(|| NetEvent::Closed(Pipe::lost())),
            };
            if let NetEvent::Closed(close_reason) = event {
                self.close(&close_reason);
                return Some(close_reason);
            }
            report(event).await;
        }
    }
}

impl Pipe {
    /// Creates a link to a client at `address`, with the network task's end of it.
    pub fn open(address: SocketAddr) -> ((Link, Reader), Self, Outgoing) {
        let (ordered_sender, ordered) = mpsc::unbounded_channel();
        let (datagram_sender, datagrams) = mpsc::channel(QUEUED_DATAGRAMS);
        let (bulk_sender, bulk) = watch::channel(Bytes::new());
        let (incoming_sender, incoming) = mpsc::channel(QUEUED_EVENTS);
        let piped = Arc::new(Piped {
            address,
            bytes_sent: AtomicU64::new(0),
            round_trip: Mutex::default(),
            ordered: ordered_sender,
            backlog: watch::Sender::default(),
            datagrams: datagram_sender,
            bulk: bulk_sender,
            close_reason: OnceLock::new(),
            closed: CancellationToken::new(),
        });
        let sides = link(Backend::Piped(piped.clone()), Source::Piped(incoming));
        let pipe = Self { link: sides.0.clone(), piped, incoming: incoming_sender };
        (sides, pipe, Outgoing { ordered, datagrams, bulk })
    }

    /// The close reason for a connection that ended without giving one.
    pub fn lost() -> CloseReason {
        CloseReason::new(CloseCode::Unspecified, "the connection was lost")
    }

    /// The link that this pipe belongs to.
    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Passes a received message or a close event to the reader. Waits while the reader is behind.
    pub async fn deliver(&self, event: NetEvent) {
        drop(self.incoming.send(event).await);
    }

    /// Subtracts a message that was taken from [`Outgoing::ordered`] from the link's backlog.
    pub fn mark_dequeued(&self, message: &Bytes) {
        self.piped.add_queued_bytes(-(message.len() as isize));
    }

    /// Sets the round-trip time that [`Link::quality`] reports.
    pub fn set_round_trip(&self, round_trip: Duration) {
        *self.piped.round_trip.lock() = round_trip;
    }

    /// Waits until the link is closed or its reader is dropped, and returns the reason.
    pub async fn closed(&self) -> CloseReason {
        self.piped.closed.run_until_cancelled(self.incoming.closed()).await;
        self.piped.close_reason.get().cloned().unwrap_or_else(Self::lost)
    }
}
