//! An operator's orders for an area, and their outcomes.

use std::time::Duration;

use bytes::Bytes;

/// Identifies a new link or an operator's order until the host has answered it. The driver chooses
/// the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// What an operator asks of an area.
#[derive(Clone, Debug)]
pub enum AreaOrder {
    /// Wake the area, and change nothing.
    Wake,
    /// Stop the area's clock until a later order starts it.
    Pause,
    /// Run the area's next tick after this wait. This also ends a pause.
    StartIn(Duration),
    /// Set the area's broadcast delay.
    Delay(Duration),
    /// Give the game this encoded command. The string is an idempotency key: unless it is empty, a
    /// later command with the same key counts as a retry.
    Command(Bytes, String),
}

/// The answer to an [`AreaOrder`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OrderOutcome {
    /// The order is carried out and durable. For a command, this holds the tick at which it
    /// applies.
    Done(Option<u64>),
    /// Another host has the area.
    NotHosted,
    /// The order is invalid for this reason, so a retry cannot succeed.
    Invalid(String),
    /// The order failed for this reason, or it is not known whether it took effect.
    Failed(String),
}
