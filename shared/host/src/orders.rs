//! An operator's orders for an area, and their outcomes.

use std::time::Duration;

use bytes::Bytes;

/// Names a visit or an operator's order until the host has answered it. The driver chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// What an operator asks of an area.
#[derive(Clone, Debug)]
pub enum AreaOrder {
    /// Only that it be awake.
    Wake,
    /// Its clock stops until further notice.
    Pause,
    /// Its next tick runs after this time.
    StartIn(Duration),
    /// Its broadcast delay is this.
    Delay(Duration),
    /// The game gets this command, encoded. One with the same key, unless that is empty, is a retry.
    Command(Bytes, String),
}

/// The answer to a [`AreaOrder`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OrderOutcome {
    /// It is done and durable. A command applies at this tick.
    Done(Option<u64>),
    /// Another host has the area.
    NotHosted,
    /// The order itself is wrong, for this reason, so giving it again cannot help.
    Invalid(String),
    /// It is not done, or not known to be, for this reason.
    Failed(String),
}
