//! What every kind of link reports about itself.

use std::time::Duration;

/// Measurements of a link, for operators.
#[derive(Clone, Copy, Debug)]
pub struct LinkQuality {
    /// The estimated round-trip time.
    pub round_trip: Duration,
    /// Whether stream data is queuing up because the other side reads too slowly.
    pub is_backlogged: bool,
}
