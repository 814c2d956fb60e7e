//! The claims of a ticket.

use hushnet_base::limits;
use serde::{Deserialize, Serialize};

/// The `aud` claim of every ticket. Requiring it rejects tokens that a backend has signed for other
/// purposes.
pub(crate) const AUDIENCE: &str = "hushnet";

/// Something that a ticket can allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Receiving an area's feed.
    Watch,
    /// Cheering and voting.
    Vote,
    /// Taking a seat, or using the lobbies. It includes watching.
    Play,
}

impl Right {
    /// Every right.
    pub const ALL: [Self; 3] = [Self::Watch, Self::Vote, Self::Play];

    /// The name of the right in a ticket's `can` claim.
    pub fn name(self) -> &'static str {
        match self {
            Self::Watch => "watch",
            Self::Vote => "vote",
            Self::Play => "play",
        }
    }
}

/// The JWT claims that hushnet reads. `aud` and `nbf` are checked during verification, but not
/// kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    /// The subject, which identifies the ticket's holder.
    pub sub: String,
    /// When the ticket expires, in seconds since the Unix epoch.
    pub exp: serde_json::Number,
    /// The areas that the ticket covers. A name that ends in `*` matches every area with that
    /// prefix.
    pub areas: Vec<String>,
    /// The names of the rights granted. Unknown names are ignored.
    pub can: Vec<String>,
    /// How many seats the holder may take at once. The default is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seats: Option<u32>,
    /// What the game is told about the holder. Every participant can read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<serde_json::Value>,
}

impl Claims {
    /// The `data` claim as JSON, or an empty string. It fails if that is too long.
    pub fn data_json(&self) -> Result<String, String> {
        let json = self.data.as_ref().map(ToString::to_string).unwrap_or_default();
        let (size, limit) = (json.len(), limits::PLAYER_DATA_BYTES);
        let too_long = || format!("the ticket's data takes {size} bytes, and the limit is {limit}");
        (size <= limit).then_some(json).ok_or_else(too_long)
    }

    /// Whether the ticket grants a right. The right to play includes the right to watch.
    pub fn allows(&self, right: Right) -> bool {
        self.can.iter().any(|name| name == right.name())
            || (right == Right::Watch && self.allows(Right::Play))
    }
}
