//! An operator's orders for an area, and their outcomes.

use std::time::Duration;

use bytes::Bytes;
use hushnet_proto::{Ballot, BallotsQuery, Base};
use hushnet_sim::Setup;

/// Identifies a new link or an operator's order until the host has answered it. The driver chooses
/// the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// What an operator asks of an area.
#[derive(Clone, Debug)]
pub enum AreaOrder {
    /// Wake the area, or create it with no setup.
    Wake,
    /// Wake the area if it exists.
    WakeExisting,
    /// Stop the area's clock until a later order starts it.
    Pause,
    /// Run the area's next tick after this wait. This also ends a pause.
    StartIn(Duration),
    /// Set the area's broadcast delay.
    Delay(Duration),
    /// Give the game this encoded command. The string is an idempotency key: unless it is empty, a
    /// later command with the same key counts as a retry.
    Command(Bytes, String),
    /// Create the area.
    Create(Creation),
    /// Read something from the area.
    Query(AreaQuery),
}

impl AreaOrder {
    /// Whether the order creates an area that does not exist yet.
    pub fn may_create(&self) -> bool {
        !matches!(self, Self::WakeExisting | Self::Query(_))
    }
}

/// What a new area is made from.
#[derive(Clone, Debug)]
pub enum Creation {
    /// The game's first state for this setup.
    Setup(Setup),
    /// An exported area.
    Import(Box<Base>),
}

/// Something that only the area's authority knows. It is answered once the ticks that the answer
/// depends on are final.
#[derive(Clone, Debug)]
pub enum AreaQuery {
    /// One page of a poll's ballots.
    Ballots(BallotsQuery),
    /// A base with the area's newest state.
    Export,
}

/// The answer to an [`AreaQuery`].
#[derive(Clone, Debug, PartialEq)]
pub enum QueryAnswer {
    /// The ballots, in the order of their voters.
    Ballots(Vec<Ballot>),
    /// The base.
    Export(Box<Base>),
}

/// The answer to an [`AreaOrder`].
#[derive(Clone, Debug, PartialEq)]
pub enum OrderOutcome {
    /// The order is carried out and durable. For a command, this holds the tick at which it
    /// applies.
    Done(Option<u64>),
    /// The answer to a query.
    Answered(QueryAnswer),
    /// Another host has the area.
    NotHosted,
    /// The order is invalid for this reason, so a retry cannot succeed.
    Invalid(String),
    /// The order failed for this reason, or it is not known whether it took effect.
    Failed(String),
}
