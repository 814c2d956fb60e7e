//! Links as a state machine sees them: their ids, channels, events and actions.

use std::time::Duration;

use bytes::Bytes;
use hushnet_proto::{ClientMessage, ServerMessage, client_message, server_message};
use prost::Message;

use crate::{close_reason::CloseReason, limits};

/// What a router cannot deliver to a part, and leaves to its driver.
#[derive(Debug)]
pub enum IoRequest {
    /// Open a link to this address, or else to the entry points.
    Dial(LinkId, Option<String>),
    /// Send on a link, or close it.
    Net(NetAction),
    /// Keep an event for operators.
    Note(Box<hushnet_proto::Event>),
}

/// One connection. A node never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// How a message travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// It may be lost, doubled or overtaken.
    Datagram,
    /// It arrives, in order with the others on this channel.
    Stream,
    /// It arrives whole and delays nothing else, unless a later one on this channel cancels it.
    Bulk,
}

/// What a driver reports about a link.
#[derive(Clone, Debug)]
pub enum NetEvent {
    /// A message arrived.
    Received(Channel, Bytes),
    /// Whether the ordered stream holds more than the other side is taking.
    Backlogged(bool),
    /// The link ended, and not because this side asked.
    Closed(CloseReason),
}

/// What a part asks a driver to do with a link. A link that has ended is ignored.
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
        let channel =
            channel(matches!(kind, Delta(_) | Ping(_)) || matches!(&kind, Tunnel(t) if fits(t)));
        Self::Send(link, channel, ClientMessage { kind: Some(kind) }.encode_to_vec().into())
    }

    /// Sends a server's message on the channel that its kind travels on.
    pub fn to_client(link: LinkId, kind: server_message::Kind) -> Self {
        use server_message::Kind::{Delta, Pong, Tunnel};
        let channel =
            channel(matches!(kind, Delta(_) | Pong(_)) || matches!(&kind, Tunnel(t) if fits(t)));
        Self::Send(link, channel, ServerMessage { kind: Some(kind) }.encode_to_vec().into())
    }
}

/// Whether it fits a datagram. One that holds a full delta does.
fn fits(tunnel: &hushnet_proto::Tunnel) -> bool {
    tunnel.packet.len() <= limits::DELTA_BYTES + 100
}

fn channel(may_be_lost: bool) -> Channel {
    if may_be_lost { Channel::Datagram } else { Channel::Stream }
}

/// How long a new link has to finish its handshake and say hello.
pub const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
