//! Encodes a [`World`] as the canonical bytes that are hashed and put in snapshots.
//!
//! Format 1 is the tick, the tick rate, the random number generator, the roster, the message state
//! and the game, in postcard. Postcard writes lengths as varints, so the bytes are the same on
//! 32-bit and 64-bit machines.
//!
//! Format 2 is a marker, an [`Extension`], and then the same bytes. It is written only if the
//! extension holds anything. So the hashes in a journal of format 1 still verify.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use hushnet_base::{Rng, limits, printable};
use serde::{Deserialize, Serialize};

use crate::{
    Game, GameError, MessageState, OldState, Requests, Roster, Setup, World,
    crowd::CrowdExtension,
    decode_exact,
    encoding::{self, hash_bytes},
    migration::Surroundings,
    world::panic_message,
};

/// The newest format of an encoded state.
pub const SNAPSHOT_FORMAT: u32 = 2;

/// The start of format 2. Read as format 1, this would be a tick that is far out of range.
const MARKER: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2];

/// What format 2 adds.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Extension {
    setup_hash: u64,
    requests: Arc<Requests>,
    crowd: CrowdExtension,
}

/// What format 1 decodes to.
type Fields<G> = (u64, u32, Rng, Roster<<G as Game>::Input>, Arc<MessageState>, G);

/// The format of an encoded state.
pub fn format_of(state: &[u8]) -> u32 {
    if state.starts_with(&MARKER) { 2 } else { 1 }
}

impl Extension {
    /// Splits an encoded state into its extension and the bytes of format 1.
    fn take(state: &[u8]) -> Result<(Self, &[u8]), GameError> {
        match state.strip_prefix(&MARKER) {
            Some(rest) => postcard::take_from_bytes(rest).map_err(GameError::unreadable),
            None => Ok((Self::default(), state)),
        }
    }

    /// Builds the world that this extension belongs to.
    fn into_world<G: Game>(self, fields: Fields<G>, setup: &Setup) -> Result<World<G>, GameError> {
        let (tick, rate, rng, mut roster, message_state, game) = fields;
        if self.setup_hash != setup.hash() {
            return Err(GameError::unreadable("it belongs to another setup"));
        }
        if !roster.seats().is_sorted_by(|a, b| a.player < b.player) {
            return Err(GameError::unreadable("its players are out of order"));
        }
        if tick >= limits::TICKS {
            return Err(GameError::unreadable("its tick is out of range"));
        }
        Arc::make_mut(&mut roster.crowd).extension = self.crowd;
        Ok(World {
            tick,
            rate,
            rng,
            roster,
            message_state,
            requests: self.requests,
            game: Arc::new(game),
            setup: setup.clone(),
            is_isolated: false,
        })
    }
}

impl<G: Game> World<G> {
    /// Encodes this state.
    pub fn encode(&self) -> Result<Vec<u8>, GameError> {
        self.encode_fields().and_then(|bytes| self.extended(bytes))
    }

    /// Like [`encode`](Self::encode), but also verifies that the bytes decode to this state. Use
    /// this for bytes that are stored or sent.
    pub fn encode_verified(&self) -> Result<Vec<u8>, GameError> {
        let bytes = self.encode_fields()?;
        encoding::verify_state::<Fields<G>>(&self.fields(), &bytes)
            .map_err(|cause| GameError::unsavable(self.tick, cause))?;
        self.extended(bytes)
    }

    fn encode_fields(&self) -> Result<Vec<u8>, GameError> {
        encoding::encode(&self.fields()).map_err(|cause| GameError::unsavable(self.tick, cause))
    }

    /// Puts the marker and the extension before the bytes of format 1, unless it is empty.
    fn extended(&self, bytes: Vec<u8>) -> Result<Vec<u8>, GameError> {
        let Some(extension) = self.extension() else { return Ok(bytes) };
        let extension =
            encoding::encode(&extension).map_err(|cause| GameError::unsavable(self.tick, cause))?;
        Ok([&MARKER[..], &extension, &bytes].concat())
    }

    fn extension(&self) -> Option<Extension> {
        let extension = Extension {
            setup_hash: self.setup.hash(),
            requests: self.requests.clone(),
            crowd: self.roster.crowd().extension.clone(),
        };
        (extension != Extension::default()).then_some(extension)
    }

    /// The borrowed form of [`Fields`].
    fn fields(&self) -> impl Serialize {
        (self.tick, self.rate, &self.rng, &self.roster, &*self.message_state, &*self.game)
    }

    /// Everything that [`encode`](Self::encode) writes, but with field names, for human-readable
    /// output.
    pub fn with_field_names(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Named<'a, G, R> {
            game: &'a G,
            tick: u64,
            tick_rate: u32,
            rng: &'a Rng,
            roster: &'a R,
            post: &'a MessageState,
            #[serde(skip_serializing_if = "Option::is_none")]
            extension: Option<Extension>,
        }
        let Self { tick, rate, rng, roster, message_state, game, .. } = self;
        let (game, extension) = (&**game, self.extension());
        Named { game, tick: *tick, tick_rate: *rate, rng, roster, post: message_state, extension }
    }

    /// The hash of [`encode`](Self::encode).
    pub fn hash(&self) -> Result<u64, GameError> {
        Ok(hash_bytes(&self.encode()?))
    }

    /// The [`Setup::hash`] of the setup that an encoded state needs.
    pub fn setup_hash_of(state: &[u8]) -> Result<u64, GameError> {
        Ok(Extension::take(state)?.0.setup_hash)
    }

    /// Reads what [`encode`](Self::encode) wrote for an area with this setup.
    pub fn decode(state: &[u8], setup: &Setup) -> Result<Self, GameError> {
        let (extension, state) = Extension::take(state)?;
        let (fields, rest): (Fields<G>, _) =
            postcard::take_from_bytes(state).map_err(GameError::unreadable)?;
        if !rest.is_empty() {
            return Err(GameError::unreadable("it is longer than this game's state"));
        }
        extension.into_world(fields, setup)
    }

    /// Converts a state that the game `old_id` wrote, with [`Game::migrate`]. The players keep their
    /// seats, and hold the default input.
    pub fn migrate(
        old_id: &str,
        state: &[u8],
        setup: &Setup,
        rate: u32,
    ) -> Result<Self, GameError> {
        let fail =
            |cause: String| GameError::Unmigrated { from: printable(old_id), to: G::ID, cause };
        let (extension, state) = Extension::take(state)?;
        let ((tick, _, rng), rest): ((u64, u32, Rng), _) =
            postcard::take_from_bytes(state).map_err(GameError::unreadable)?;
        let old = OldState::new::<G::Input>(rest, setup);
        let game =
            catch_unwind(AssertUnwindSafe(|| G::migrate(old_id, &old))).map_err(|panic| {
                fail(format!("`Game::migrate` panicked: {}", panic_message(&*panic)))
            })?;
        let game = game.ok_or_else(|| match old.misfit() {
            Some(name) => fail(format!("the state is not a {name}, or its input type has changed")),
            None => fail("`Game::migrate` does not take that version".to_owned()),
        })?;
        let Surroundings { roster, message_state } = old.into_surroundings().ok_or_else(|| {
            fail("the input type has changed, so use `OldState::read_with_input`".to_owned())
        })?;
        let mut unsent = message_state.outbox().iter();
        if !unsent.all(|envelope| decode_exact::<G::Message>(&envelope.value).is_some()) {
            return Err(fail("a message to another area is not of the new type".to_owned()));
        }
        let roster = roster.with_default_inputs();
        extension.into_world((tick, rate, rng, roster, message_state, game), setup)
    }
}
