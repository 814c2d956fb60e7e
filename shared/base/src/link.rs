//! Links as a state machine sees them: their ids, channels, events and actions.

use std::time::Duration;

use bytes::Bytes;
use hushnet_proto::{ClientMessage, ServerMessage, client_message, server_message};
use prost::Message;

use crate::{close_reason::CloseReason, limits};

/// An output that is not addressed to another state machine. The router returns it for the driver
/// to carry out.
#[derive(Debug)]
pub enum IoRequest {
    /// Open a link to this address, or to the configured entry points if there is none.
    Dial(LinkId, Option<String>),
    /// Make an HTTP request. Only a client does this.
    Fetch(LinkId, HttpRequest),
    /// Send on a link, or close it.
    Net(NetAction),
    /// Add an event to the log that operators read.
    LogEvent(Box<hushnet_proto::Event>),
}

/// An HTTP request, which a driver treats like a link.
///
/// The driver reports the response's body piece by piece, as messages on [`Channel::Stream`]. It
/// then reports the link as closed, with the code `Done` if the body is whole, and otherwise with
/// [`CloseReason::from_http`] or a reason of its own. Closing the link cancels the request.
#[derive(Clone, Debug)]
pub struct HttpRequest {
    /// The URL, relative to the cache for a GET and to the server for a POST.
    pub path: String,
    /// The body of a POST. A request without one is a GET.
    pub body: Option<Bytes>,
}

/// Identifies one connection. A node never reuses an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// How a message travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Unreliable: the message may be lost, duplicated or reordered.
    Datagram,
    /// Reliable, and in order with the other messages on this channel.
    Stream,
    /// Reliable, on a stream of its own so that it delays no other message. A later bulk message
    /// cancels one that is still being sent.
    Bulk,
}

/// What a driver reports about a link.
#[derive(Clone, Debug)]
pub enum NetEvent {
    /// A message arrived.
    Received(Channel, Bytes),
    /// Whether the ordered stream is backed up, because the other side reads too slowly.
    Backlogged(bool),
    /// The link ended without this side having closed it.
    Closed(CloseReason),
}

/// What a state machine asks its driver to do with a link. An action on a link that has ended is
/// ignored.
#[derive(Clone, Debug)]
pub enum NetAction {
    /// Sends a message.
    Send(LinkId, Channel, Bytes),
    /// Ends the link, or the attempt to open it.
    Close(LinkId, CloseReason),
}

impl NetAction {
    /// Sends a client's message on the channel that its kind travels on.
    pub fn to_server(link: LinkId, kind: client_message::Kind) -> Self {
        use client_message::Kind::{Delta, Ping, Tunnel};
        let channel = channel(
            matches!(kind, Delta(_) | Ping(_)) || matches!(&kind, Tunnel(t) if fits_datagram(t)),
        );
        Self::Send(link, channel, ClientMessage { kind: Some(kind) }.encode_to_vec().into())
    }

    /// Sends a server's message on the channel that its kind travels on.
    pub fn to_client(link: LinkId, kind: server_message::Kind) -> Self {
        use server_message::Kind::{Delta, Pong, Tunnel};
        let channel = channel(
            matches!(kind, Delta(_) | Pong(_)) || matches!(&kind, Tunnel(t) if fits_datagram(t)),
        );
        Self::Send(link, channel, ServerMessage { kind: Some(kind) }.encode_to_vec().into())
    }
}

/// Whether a tunnelled packet fits in a datagram. A packet that holds a full delta does.
fn fits_datagram(tunnel: &hushnet_proto::Tunnel) -> bool {
    tunnel.packet.len() <= limits::DELTA_BYTES + 100
}

fn channel(may_be_lost: bool) -> Channel {
    if may_be_lost { Channel::Datagram } else { Channel::Stream }
}

/// How long a new link has to finish its handshake and say hello.
pub const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
