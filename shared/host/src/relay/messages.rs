//! The inputs and outputs of a relay's state machines.

use std::time::Duration;

use hushnet_base::{ClientId, LinkId, NetAction, NetEvent};
use hushnet_proto::{Batch, CrowdInput, Event, EventKind, Receipt, Voices, Watch, fetch};
use hushnet_protocol::{codec::EncodedSnapshot, redial::LinkAction};
use hushnet_sim::Setup;

use super::{FeedSource, VoteLimit};

/// What a relay's state machines send.
#[derive(Debug)]
pub enum RelayOutput {
    /// For the fan-out, from the uplink.
    Fanout(FanoutInput),
    /// For the host, by way of any upstream relays: cheers and ballots.
    CrowdInput(CrowdInput),
    /// For the host, by way of any upstream relays: the watchers here and downstream.
    Audience(u32),
    /// For the network: open a link to this address, or else to the directory.
    Dial(LinkId, Option<String>),
    /// For the network: send on a link, or close it.
    Net(NetAction),
    /// For the event log.
    LogEvent(Box<Event>),
}

impl RelayOutput {
    /// An entry for the event log, about one client.
    pub(crate) fn note(kind: EventKind, who: impl ToString, event: Event) -> Self {
        Self::LogEvent(Box::new(Event { kind: kind.into(), identity: who.to_string(), ..event }))
    }
}

impl From<LinkAction> for RelayOutput {
    fn from(action: LinkAction) -> Self {
        match action {
            LinkAction::Dial(link, address) => Self::Dial(link, address),
            LinkAction::Close(link, reason) => Self::Net(NetAction::Close(link, reason)),
        }
    }
}

/// An input of the [`Fanout`](super::Fanout).
#[derive(Debug)]
pub enum FanoutInput {
    /// A link was admitted to the feed. It belongs to the given client, or to a relay if there is
    /// none.
    Opened(LinkId, Option<ClientId>, Watch),
    /// Something happened on a watcher's or a relay's link.
    Net(LinkId, NetEvent),
    /// A player has cheered or voted, over its link to the host.
    CrowdInput(LinkId, ClientId, CrowdInput),
    /// A link was admitted that asks for one object of this game's feed over HTTP.
    Fetch(LinkId, String, fetch::Object),
    /// A link was admitted that carries one POST of this client.
    Voices(LinkId, ClientId, Voices),
    /// How the cheers and votes of a link that is about to open are limited.
    Limit(LinkId, VoteLimit),
    /// An operator has set another broadcast delay.
    Delay(Duration),
    /// The node is draining. Watchers are told to move within this time, and are divided evenly
    /// among the listed relays, if there are any.
    Drain(Duration, Vec<String>),
    /// Whether a player's link has a seat.
    Seated(LinkId, bool),
    /// A player's link has ended.
    Gone(LinkId),
    /// The feed's source, or its clock, has changed. Later batches come from this source.
    Source(FeedSource),
    /// The link to the source has ended. The next [`Source`](Self::Source) follows a new one.
    SourceLost,
    /// The area's setup has arrived.
    Setup(Setup),
    /// More ticks are sealed.
    Batch(Batch),
    /// There is a newer checkpoint.
    Snapshot(EncodedSnapshot),
    /// The host has answered ballots.
    Receipts(Vec<Receipt>),
    /// The total number of watchers, as the source reports it.
    Audience(u32),
}

/// An input of the [`Uplink`](super::Uplink).
#[derive(Debug)]
pub enum UplinkInput {
    /// The dial has succeeded.
    Dialled(LinkId),
    /// Something happened on the link, or the dial failed.
    Net(LinkId, NetEvent),
    /// Cheers and ballots for the host. They are dropped while the link is down or backlogged.
    /// Voters repeat their ballots until they get a receipt.
    CrowdInput(CrowdInput),
    /// The number of watchers on this relay and on all relays downstream of it.
    Audience(u32),
}
