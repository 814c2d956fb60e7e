//! A client's settings.

use std::{ops::Range, time::Duration};

use hushnet_base::{AreaId, ClientId, InvalidSetting, PlayerId, limits};
use hushnet_proto::Credential;
use hushnet_protocol::codec::check_name;

use crate::input_delay::InputDelay;

/// How a hosted client gets the feed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FeedChoice {
    /// Over a link. The client's driver need not make HTTP requests.
    #[default]
    Link,
    /// As segments over HTTP.
    Segments,
    /// Over a link, and as segments if there is no room for one or it keeps failing.
    PreferLink,
    /// As segments, and over a link if they keep failing.
    PreferSegments,
}

/// The settings that hosted, mesh and local clients share.
#[derive(Clone, Debug)]
pub struct ClientSettings {
    /// The area to join.
    pub area: AreaId,
    /// The client's id.
    pub client: ClientId,
    /// The ticket to present to servers, or an empty string.
    pub ticket: String,
    /// A random number that differs in each process. A host uses it to tell a reconnect from a
    /// second client with the same identity.
    pub instance: u64,
    /// The name of the client's players.
    pub name: String,
    /// How many players share this connection.
    pub local_players: usize,
    /// How many ticks after its frame an intent applies.
    pub input_delay: InputDelay,
    /// How long a player with no intent keeps its seat.
    pub passive_after: Duration,
    /// Whether a hosted client builds a bundle of evidence for each desync.
    pub keeps_evidence: bool,
    /// How many areas the peer has entered or watched before this one. This keeps the effect ids of
    /// different areas from colliding.
    pub areas_before: u64,
    /// How the feed is received.
    pub feed: FeedChoice,
    /// Proves the client's identity in its POSTs.
    pub credential: Credential,
    /// If this is set, the client shows these ticks of the past, and not the live game.
    pub replay: Option<Range<u64>>,
}

impl ClientSettings {
    /// The default of [`passive_after`](Self::passive_after).
    pub const PASSIVE_AFTER: Duration = Duration::from_secs(3);

    /// The defaults, for one local player.
    pub fn new(area: AreaId, client: ClientId, instance: u64) -> Self {
        Self {
            area,
            client,
            ticket: String::new(),
            instance,
            name: String::new(),
            local_players: 1,
            input_delay: InputDelay::default(),
            passive_after: Self::PASSIVE_AFTER,
            keeps_evidence: false,
            areas_before: 0,
            feed: FeedChoice::Link,
            credential: Credential::default(),
            replay: None,
        }
    }

    /// Checks that each setting is in its range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        check_name(&self.name).map_err(|cause| InvalidSetting(cause.to_string()))?;
        let players = 1..=limits::LOCAL_PLAYERS;
        InvalidSetting::check("the number of local players", self.local_players, players)?;
        let times = Duration::from_secs(1)..=Duration::from_secs(86_400);
        InvalidSetting::check("the time before going passive", self.passive_after, times)?;
        self.input_delay.validate()
    }

    /// The id of the first effect in this area.
    pub(crate) fn first_effect(&self) -> u64 {
        self.areas_before << 40
    }

    /// The local players, by slot.
    pub fn players(&self) -> Vec<PlayerId> {
        self.client.players().take(self.local_players).collect()
    }
}
