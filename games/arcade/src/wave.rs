//! What the audience votes on.

use hushnet::Fixed;
use serde::{Deserialize, Serialize};

/// The length of a wave: half a minute.
pub(crate) const WAVE_TICKS: u64 = 1800;
/// The choices of each poll.
pub(crate) const WAVES: [(Wave, &str); 3] =
    [(Wave::Swarm, "swarm"), (Wave::Sprint, "sprinters"), (Wave::Coins, "coins")];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Wave {
    /// Nobody has voted.
    #[default]
    Calm,
    Swarm,
    Sprint,
    /// A coin falls every second.
    Coins,
}

impl Wave {
    /// How many crawlers there may be.
    pub fn crawlers(self) -> usize {
        if self == Self::Swarm { 14 } else { 6 }
    }

    pub fn spawn_ticks(self) -> u64 {
        if self == Self::Swarm { 50 } else { 150 }
    }

    pub fn speed(self) -> Fixed {
        if self == Self::Sprint {
            const { Fixed::lit("0.09") }
        } else {
            const { Fixed::lit("0.045") }
        }
    }
}
