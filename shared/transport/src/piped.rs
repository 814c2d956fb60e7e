//! The send queues of a link whose messages another task moves to the network.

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
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::{LinkQuality, writer::QUEUE_BYTES};

/// A link becomes backlogged when more than this is queued, and stays so until the queue is empty.
const BACKLOG_BYTES: usize = 64 << 10;
/// How many datagrams may wait to be sent. Further ones are dropped.
const QUEUED_DATAGRAMS: usize = 64;

/// The state of the ordered stream's send queue.
#[derive(Default)]
struct Backlog {
    bytes: usize,
    is_backlogged: bool,
}

/// The state that a [`Link`](crate::Link) shares with its [`Pipe`](crate::Pipe).
pub(crate) struct Piped {
    pub address: SocketAddr,
    pub bytes_sent: AtomicU64,
    ordered: mpsc::UnboundedSender<Bytes>,
    /// Notifies its receivers only when `is_backlogged` changes.
    backlog: watch::Sender<Backlog>,
    datagrams: mpsc::Sender<Bytes>,
    bulk: watch::Sender<Bytes>,
    /// The events for the reader. They are kept here, so that a link can get another reader.
    incoming: tokio::sync::Mutex<mpsc::Receiver<NetEvent>>,
    pub close_reason: OnceLock<CloseReason>,
    pub closed: CancellationToken,
}

/// The messages that the network task has to send.
pub struct Outgoing {
    /// Messages for the ordered stream. Call [`Pipe::mark_dequeued`](crate::Pipe::mark_dequeued) for each.
    pub ordered: mpsc::UnboundedReceiver<Bytes>,
    /// Datagrams, which may be dropped.
    pub datagrams: mpsc::Receiver<Bytes>,
    /// The latest bulk message. A new one cancels the transfer in progress.
    pub bulk: watch::Receiver<Bytes>,
}

impl Piped {
    pub fn new(address: SocketAddr, incoming: mpsc::Receiver<NetEvent>) -> (Arc<Self>, Outgoing) {
        let (ordered_sender, ordered) = mpsc::unbounded_channel();
        let (datagram_sender, datagrams) = mpsc::channel(QUEUED_DATAGRAMS);
        let (bulk_sender, bulk) = watch::channel(Bytes::new());
        let piped = Arc::new(Self {
            address,
            bytes_sent: AtomicU64::new(0),
            ordered: ordered_sender,
            backlog: watch::Sender::default(),
            datagrams: datagram_sender,
            bulk: bulk_sender,
            incoming: incoming.into(),
            close_reason: OnceLock::new(),
            closed: CancellationToken::new(),
        });
        (piped, Outgoing { ordered, datagrams, bulk })
    }

    /// The close reason for a connection that ended without giving one.
    pub fn lost() -> CloseReason {
        CloseReason::new(CloseCode::Unspecified, "the connection was lost")
    }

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

    pub fn add_queued_bytes(&self, change: isize) {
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
            round_trip: Duration::ZERO,
            is_backlogged: self.backlog.borrow().is_backlogged,
        }
    }

    /// Reports events until the link ends. Returns the close reason, or `None` if this side closed
    /// the link.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        report: &impl Fn(NetEvent) -> F,
    ) -> Option<CloseReason> {
        let mut incoming = self.incoming.lock().await;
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
                event = incoming.recv() => event.unwrap_or_else(|| NetEvent::Closed(Self::lost())),
            };
            if let NetEvent::Closed(close_reason) = event {
                self.close(&close_reason);
                return Some(close_reason);
            }
            report(event).await;
        }
    }
}
