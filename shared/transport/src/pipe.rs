//! A link whose messages some other task carries, as a browser's are.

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
    Link, Reader,
    link::{Carrier, Source, link},
    writer::QUEUE_BYTES,
};

/// With more than this waiting, a link is backlogged until nothing is.
const BACKLOG_BYTES: usize = 64 << 10;
/// Datagrams that wait to be sent. More are dropped.
const DATAGRAMS: usize = 64;
/// Messages that wait for the reader. The carrier then reads no more.
const ARRIVALS: usize = 8;

pub(crate) struct Piped {
    pub address: SocketAddr,
    pub bytes_sent: AtomicU64,
    round_trip: Mutex<Duration>,
    ordered: mpsc::UnboundedSender<Bytes>,
    /// The bytes in that queue, and whether they are a backlog.
    waiting: watch::Sender<(usize, bool)>,
    datagrams: mpsc::Sender<Bytes>,
    bulk: watch::Sender<Bytes>,
    close_reason: OnceLock<CloseReason>,
    closed: CancellationToken,
}

/// The carrier's end.
pub struct Pipe {
    link: Link,
    piped: Arc<Piped>,
    arrivals: mpsc::Sender<NetEvent>,
}

/// What the carrier is to send.
pub struct Outgoing {
    /// Tell [`Pipe::note_taken`] of each.
    pub ordered: mpsc::UnboundedReceiver<Bytes>,
    /// They may be dropped.
    pub datagrams: mpsc::Receiver<Bytes>,
    /// A change cancels the transfer that is under way.
    pub bulk: watch::Receiver<Bytes>,
}

impl Piped {
    /// Returns whether the stream has room.
    pub fn send(&self, channel: Channel, message: Bytes) -> bool {
        self.bytes_sent.fetch_add(message.len() as u64, Relaxed);
        match channel {
            Channel::Datagram => drop(self.datagrams.try_send(message)),
            Channel::Stream if self.waiting.borrow().0 > QUEUE_BYTES => return false,
            Channel::Stream => {
                self.count(message.len() as isize);
                drop(self.ordered.send(message));
            }
            Channel::Bulk => drop(self.bulk.send(message)),
        }
        true
    }

    fn count(&self, change: isize) {
        self.waiting.send_if_modified(|(bytes, backlogged)| {
            *bytes = bytes.saturating_add_signed(change);
            let is = *bytes > if *backlogged { 0 } else { BACKLOG_BYTES };
            std::mem::replace(backlogged, is) != is
        });
    }

    pub fn is_open(&self) -> bool {
        self.close_reason.get().is_none()
    }

    pub fn close(&self, close_reason: &CloseReason) {
        self.close_reason.get_or_init(|| close_reason.clone());
        self.closed.cancel();
    }

    pub fn quality(&self) -> (Duration, bool) {
        (*self.round_trip.lock(), self.waiting.borrow().1)
    }

    /// Returns why the other side has ended the link, unless this side has.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        arrivals: &mut mpsc::Receiver<NetEvent>,
        report: &impl Fn(NetEvent) -> F,
    ) -> Option<CloseReason> {
        let mut waiting = self.waiting.subscribe();
        waiting.mark_changed();
        let mut backlogged = false;
        loop {
            let event = tokio::select! {
                biased;
                () = self.closed.cancelled() => return None,
                Ok(()) = waiting.changed() => {
                    let is = waiting.borrow_and_update().1;
                    if std::mem::replace(&mut backlogged, is) == is {
                        continue;
                    }
                    NetEvent::Backlogged(is)
                }
                event = arrivals.recv() => event.unwrap_or_else(|| NetEvent::Closed(Pipe::lost())),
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
    /// A link to somebody at this address.
    pub fn open(address: SocketAddr) -> ((Link, Reader), Self, Outgoing) {
        let (ordered, datagrams) = (mpsc::unbounded_channel(), mpsc::channel(DATAGRAMS));
        let (bulk, arrivals) = (watch::channel(Bytes::new()), mpsc::channel(ARRIVALS));
        let piped = Arc::new(Piped {
            address,
            bytes_sent: AtomicU64::new(0),
            round_trip: Mutex::default(),
            ordered: ordered.0,
            waiting: watch::Sender::default(),
            datagrams: datagrams.0,
            bulk: bulk.0,
            close_reason: OnceLock::new(),
            closed: CancellationToken::new(),
        });
        let sides = link(Carrier::Piped(piped.clone()), Source::Piped(arrivals.1));
        let pipe = Self { link: sides.0.clone(), piped, arrivals: arrivals.0 };
        (sides, pipe, Outgoing { ordered: ordered.1, datagrams: datagrams.1, bulk: bulk.1 })
    }

    /// The end of a link whose other side has not said why.
    pub fn lost() -> CloseReason {
        CloseReason::new(CloseCode::Unspecified, "the connection was lost")
    }

    /// The link.
    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Hands the reader a message, or the news that the other side has gone.
    pub async fn deliver(&self, event: NetEvent) {
        drop(self.arrivals.send(event).await);
    }

    /// Notes that a message of [`Outgoing::ordered`] no longer waits.
    pub fn note_taken(&self, message: &Bytes) {
        self.piped.count(-(message.len() as isize));
    }

    /// Notes the round trip, for operators.
    pub fn note_round_trip(&self, round_trip: Duration) {
        *self.piped.round_trip.lock() = round_trip;
    }

    /// Waits until this side has closed the link or dropped its reader, and says why.
    pub async fn closed(&self) -> CloseReason {
        self.piped.closed.run_until_cancelled(self.arrivals.closed()).await;
        self.piped.close_reason.get().cloned().unwrap_or_else(Self::lost)
    }
}
