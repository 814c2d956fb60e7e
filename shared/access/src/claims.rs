//! The claims of a ticket.

use hushnet_base::limits;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The `aud` claim of a ticket, unless a [`TicketPolicy`] names another.
pub(crate) const AUDIENCE: &str = "hushnet";

/// Which signed tokens count as tickets, and what one without `areas` or `can` allows.
#[derive(Clone, Debug)]
pub struct TicketPolicy {
    /// The `aud` that a token must have. It keeps out tokens that were signed for other purposes.
    pub audience: String,
    /// The `iss` that a token must have, if any.
    pub issuer: Option<String>,
    /// The `areas` of a token that lacks the claim. If this is empty, such a token is refused.
    pub default_areas: Vec<String>,
    /// The same for `can`.
    pub default_rights: Vec<String>,
}

impl Default for TicketPolicy {
    fn default() -> Self {
        Self {
            audience: AUDIENCE.to_owned(),
            issuer: None,
            default_areas: Vec::new(),
            default_rights: Vec::new(),
        }
    }
}

impl TicketPolicy {
    /// Reads a verified token's claims, with the defaults for those that it lacks.
    pub(crate) fn complete(&self, mut claims: Map<String, Value>) -> Result<Claims, String> {
        for (name, default) in [("areas", &self.default_areas), ("can", &self.default_rights)] {
            if !claims.contains_key(name) && default.is_empty() {
                return Err(format!(
                    "the ticket has no claim `{name}`, and the server has no default for it"
                ));
            }
            claims.entry(name).or_insert_with(|| default.clone().into());
        }
        serde_json::from_value(claims.into())
            .map_err(|cause| format!("the ticket's claims are not valid: {cause}"))
    }
}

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

/// The JWT claims that hushnet reads. `aud`, `iss` and `nbf` are checked during verification, but not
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
    pub data: Option<Value>,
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
