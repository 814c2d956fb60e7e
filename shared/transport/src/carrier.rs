//! A link over a connection that another crate drives, as the gateway does for WebSockets.

use std::{
    net::SocketAddr,
    task::{Context, Poll},
};

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, NetEvent};

use crate::LinkQuality;

/// The connection behind a [`Link`](crate::Link). None of its methods may block.
pub trait Carrier: Send + Sync {
    /// Sends or queues a message. Returns `false` if the ordered stream's queue is full.
    fn send(&self, channel: Channel, message: Bytes) -> bool;

    /// Ends the link, and tells the other side why. It does nothing if the link has ended.
    fn close(&self, close_reason: &CloseReason);

    /// Whether neither side has ended the link.
    fn is_open(&self) -> bool;

    /// The next event, or `None` once this side has closed the link. An error means that the other
    /// side has broken the protocol.
    fn poll_event(&self, cx: &mut Context<'_>) -> Poll<Result<Option<NetEvent>, CloseReason>>;

    /// Ready once the link has ended. Messages that arrive meanwhile are kept for the next reader.
    fn poll_ended(&self, cx: &mut Context<'_>) -> Poll<()>;

    /// The address of the other side.
    fn address(&self) -> SocketAddr;

    /// The size of the messages that have been sent.
    fn bytes_sent(&self) -> u64;

    /// The link's round-trip time and backlog.
    fn quality(&self) -> LinkQuality;
}
