//! The contract between a state machine and whatever drives it.

use std::{fmt, time::Duration};

use bytes::Bytes;
use hushnet_proto::{ClientMessage, CloseCode, ServerMessage, client_message, server_message};
use hushnet_sim::AreaId;
use prost::Message;

use crate::{codec::printable, limits};

/// Its jitter up to doubles this, which is then what a failover takes a player beyond the takeover.
const RETRY_WHEN_HOSTLESS: Duration = Duration::from_millis(250);

/// A reading of the driver's monotonic clock, from any origin.
pub type Moment = Duration;

/// A state machine. After every `handle` call the driver drains [`poll_output`](Part::poll_output)
/// and asks [`poll_timeout`](Part::poll_timeout) again.
///
/// Mail from one part to another must arrive in order. Nothing else is assumed about timing.
pub trait Part: Send + 'static {
    /// What it is sent.
    type In: Send + 'static;
    /// What it sends.
    type Out;

    /// Takes one piece of mail.
    fn handle(&mut self, now: Moment, mail: Self::In);

    /// Does what is due. Calling it early is harmless.
    fn handle_timeout(&mut self, now: Moment) {
        let _ = now;
    }

    /// When something is next due.
    fn poll_timeout(&self) -> Option<Moment> {
        None
    }

    /// The next piece of outgoing mail.
    fn poll_output(&mut self) -> Option<Self::Out>;
}

/// Takes mail for one part: into an actor's mailbox, or into a queue on the same thread.
pub type Address<M> = Box<dyn Fn(M) + Send + Sync>;

/// What a router cannot deliver to a part, and leaves to its driver.
#[derive(Debug)]
pub enum Io {
    /// Open a link to this address, or else to the entry points.
    Dial(LinkId, Option<String>),
    /// Send on a link, or close it.
    Net(NetAction),
    /// Keep an event for operators.
    Note(Box<hushnet_proto::Event>),
}

/// The first of some deadlines.
pub fn earliest(deadlines: impl IntoIterator<Item = Option<Moment>>) -> Option<Moment> {
    deadlines.into_iter().flatten().min()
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

/// Why a link ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Closure {
    /// The kind of cause.
    pub code: CloseCode,
    /// The cause, for people.
    pub reason: String,
    /// Where the other side should go instead.
    pub address: Option<String>,
    /// Where it should go if it is a service.
    pub internal: Option<String>,
    /// How long it should stay away.
    pub retry: Option<Duration>,
}

impl Closure {
    /// A closure with this cause.
    pub fn new(code: CloseCode, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string(), address: None, internal: None, retry: None }
    }

    /// Another node serves this.
    pub fn moved(address: &str) -> Self {
        let reason = format!("this is served at {address}");
        Self { address: Some(address.to_owned()), ..Self::new(CloseCode::Moved, reason) }
    }

    /// Another node serves this, which services reach at an address of its own.
    pub fn moved_to(address: &str, internal: &str) -> Self {
        Self { internal: Some(internal.to_owned()), ..Self::moved(address) }
    }

    /// No node serves this at the moment, as in the middle of a failover.
    pub fn hostless(area: &AreaId) -> Self {
        let reason = format!("no host has the area {area} now");
        Self { retry: Some(RETRY_WHEN_HOSTLESS), ..Self::new(CloseCode::Unavailable, reason) }
    }

    /// The same as a service is told it.
    pub fn for_service(&self) -> Self {
        Self { address: self.internal.clone().or(self.address.clone()), ..self.clone() }
    }

    /// There is no room now.
    pub fn full(cause: &str, retry: Duration) -> Self {
        let reason = format!("{cause}: try again in {} s", retry.as_secs());
        Self { retry: Some(retry), ..Self::new(CloseCode::Full, reason) }
    }

    /// Whether dialling again cannot help.
    pub fn is_fatal(&self) -> bool {
        use CloseCode::{AreaFailed, Denied, Incompatible, NoSuchArea, Replaced};
        matches!(self.code, Incompatible | NoSuchArea | Replaced | AreaFailed | Denied)
    }

    /// The text of a close frame.
    pub fn to_text(&self) -> String {
        let address = self.address.iter().map(|address| format!("go={address}"));
        let retry = self.retry.map(|retry| format!("retry-ms={}", retry.as_millis()));
        let lines = [printable(&self.reason)].into_iter().chain(address).chain(retry);
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Reads the text of a close frame.
    pub fn from_text(code: CloseCode, text: &str) -> Self {
        let field = |name: &str| text.lines().skip(1).find_map(|line| line.strip_prefix(name));
        Self {
            code,
            reason: printable(text.lines().next().unwrap_or_default()),
            address: field("go=").map(printable),
            internal: None,
            retry: field("retry-ms=").and_then(|ms| ms.parse().ok()).map(Duration::from_millis),
        }
    }

    /// The other side broke the protocol.
    pub fn refused(reason: impl ToString) -> Self {
        Self::new(CloseCode::Refused, reason)
    }

    /// The other side has been silent for too long.
    pub fn silent(time: Duration) -> Self {
        Self::new(CloseCode::TimedOut, format!("no answer for {:.1} s", time.as_secs_f64()))
    }
}

impl fmt::Display for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

/// What a driver reports about a link.
#[derive(Clone, Debug)]
pub enum NetEvent {
    /// A message arrived.
    Received(Channel, Bytes),
    /// Whether the ordered stream holds more than the other side is taking.
    Backlogged(bool),
    /// The link ended, and not because this side asked.
    Closed(Closure),
}

/// What a part asks a driver to do with a link. A link that has ended is ignored.
#[derive(Clone, Debug)]
pub enum NetAction {
    /// Sends a message.
    Send(LinkId, Channel, Bytes),
    /// Ends the link, or the attempt to open it.
    Close(LinkId, Closure),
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
