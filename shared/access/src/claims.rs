//! What a ticket says.

use serde::{Deserialize, Serialize};

/// The audience of every ticket. It keeps out the tokens that a backend signs for other purposes.
pub(crate) const AUDIENCE: &str = "hushnet";

/// Something that a ticket can allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Taking the feed.
    Watch,
    /// Cheering and voting.
    Vote,
    /// Taking a seat, or using the lobbies. It includes watching.
    Play,
}

impl Right {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Watch, Self::Vote, Self::Play];

    /// Its name in a ticket.
    pub fn name(self) -> &'static str {
        match self {
            Self::Watch => "watch",
            Self::Vote => "vote",
            Self::Play => "play",
        }
    }
}

/// The claims that hushnet reads, beside `aud` and `nbf`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    /// The identity.
    pub sub: String,
    /// When it expires, in seconds since 1970.
    pub exp: serde_json::Number,
    /// Names of areas. One that ends in `*` stands for all that start so.
    pub areas: Vec<String>,
    /// Names of rights. Unknown ones are ignored.
    pub can: Vec<String>,
    /// How many seats its holder may take at once. Absent means one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seats: Option<u32>,
}

impl Claims {
    /// Whether it gives a right.
    pub fn allows(&self, right: Right) -> bool {
        self.can.iter().any(|name| name == right.name())
            || (right == Right::Watch && self.allows(Right::Play))
    }
}
