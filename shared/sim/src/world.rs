//! A state that moves forward one tick at a time, and its snapshot.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, Location, catch_unwind},
    sync::Arc,
};

use hushnet_base::{PlayerId, Rng};

use crate::{
    Crowd, FactKind, FactOf, Game, GameError, MessageState, Roster, Tick,
    encoding::{self, hash_bytes},
    query_log::QueryLog,
    tick_view::{Read, TickView},
};

/// The version of the layout of [`World::encode`]: tick, tick rate, random number generator,
/// roster, message state and game, in postcard. Postcard writes lengths as varints, so the bytes
/// are the same on 32-bit and 64-bit machines.
pub const SNAPSHOT_FORMAT: u32 = 1;

/// What a snapshot decodes to, in the order of [`SNAPSHOT_FORMAT`].
type Fields<G> = (u64, u32, Rng, Roster<<G as Game>::Input>, Arc<MessageState>, G);

/// Everything that the next tick depends on, apart from its facts.
///
/// Cloning is cheap: a clone shares the game's state until either copy runs a tick.
#[derive(Clone)]
pub struct World<G: Game> {
    tick: u64,
    rate: u32,
    rng: Rng,
    pub(crate) roster: Roster<G::Input>,
    message_state: Arc<MessageState>,
    game: Arc<G>,
    /// See [`isolated`](Self::isolated). This is a setting, and is not part of the snapshot.
    is_isolated: bool,
}

/// The guesses, events, queries and effects of one tick. Reusing a record saves its allocations.
pub struct Record<G: Game> {
    pub(crate) guesses: Vec<(PlayerId, G::Input)>,
    pub(crate) events: Vec<FactOf<G>>,
    pub(crate) log: QueryLog<G::Input>,
    pub(crate) crowd_log: QueryLog<Crowd>,
    pub(crate) effects: Vec<G::Effect>,
}

impl<G: Game> Default for Record<G> {
    fn default() -> Self {
        Self {
            guesses: Vec::new(),
            events: Vec::new(),
            log: QueryLog::new(),
            crowd_log: QueryLog::new(),
            effects: Vec::new(),
        }
    }
}

impl<G: Game> Record<G> {
    /// The facts that took effect, except input changes.
    pub fn events(&self) -> &[FactOf<G>] {
        &self.events
    }

    /// The effects that the game emitted.
    pub fn effects(&self) -> &[G::Effect] {
        &self.effects
    }
}

impl<G: Game> World<G> {
    /// A world with no players, whose first tick is `tick`.
    pub fn new(game: G, tick: u64, rate: u32, seed: u64) -> Self {
        let (rng, roster) = (Rng::new(seed), Roster::new());
        Self {
            tick,
            rate,
            rng,
            roster,
            message_state: Arc::default(),
            game: Arc::new(game),
            is_isolated: false,
        }
    }

    /// Sets the [`MessageState::creation_id`].
    pub fn with_creation_id(mut self, creation_id: u64) -> Self {
        Arc::make_mut(&mut self.message_state).creation_id = creation_id;
        self
    }

    /// Prepares the world to continue after the ticks that followed it were lost. Other areas may
    /// have received messages from those ticks, so their sequence numbers are skipped.
    pub fn revived(mut self) -> Self {
        Arc::make_mut(&mut self.message_state).skip_numbers();
        self
    }

    /// Marks the world as having no other areas, so that each message bounces at the next tick.
    pub fn isolated(self) -> Self {
        Self { is_isolated: true, ..self }
    }

    /// The state of the messages to and from other areas.
    pub fn message_state(&self) -> &Arc<MessageState> {
        &self.message_state
    }

    /// Calls game code outside a tick. A panic is caught, and reported as one of the next tick.
    pub fn call_game<T>(&self, question: impl FnOnce(&G) -> T) -> Result<T, GameError> {
        catch_unwind(AssertUnwindSafe(|| question(&self.game))).map_err(|panic| {
            GameError::Panicked { tick: self.tick, message: panic_message(&*panic) }
        })
    }

    /// The next tick to run.
    pub fn tick(&self) -> u64 {
        self.tick
    }

    /// The game's state.
    pub fn game(&self) -> &Arc<G> {
        &self.game
    }

    /// The seated players.
    pub fn roster(&self) -> &Roster<G::Input> {
        &self.roster
    }

    /// Runs the next tick. `facts` must be sorted by [`Fact::key`](crate::Fact::key).
    ///
    /// After an error, the world's state is undefined.
    pub fn step(&mut self, facts: &[FactOf<G>], record: &mut Record<G>) -> Result<(), GameError> {
        self.roster.apply_all(self.tick, facts, &mut record.events);
        record.guesses.clear();
        self.run(record)
    }

    /// Runs one tick of the game with the record's events and guesses. The caller has already
    /// applied the tick's facts to the roster.
    pub(crate) fn run(&mut self, record: &mut Record<G>) -> Result<(), GameError> {
        let Record { guesses, events, log, crowd_log, effects } = record;
        log.clear();
        crowd_log.clear();
        log.record_read(Location::caller(), Read::Messages);
        let inbox = events.iter().filter_map(|event| match &event.kind {
            FactKind::Message { fact, .. } => Arc::make_mut(&mut self.message_state).apply(fact),
            _ => None,
        });
        let mut inbox: Vec<_> = inbox.collect();
        if self.is_isolated && !self.message_state.outbox().is_empty() {
            inbox = Arc::make_mut(&mut self.message_state).bounce_all();
        }
        // Fail on a message that does not decode. Skipping it would lose it without anyone
        // noticing.
        if let Some(envelope) = inbox
            .iter()
            .map(|delivery| &delivery.envelope)
            .find(|p| postcard::from_bytes::<G::Message>(&p.value).is_err())
        {
            return Err(GameError::ForeignMessage { tick: self.tick, area: envelope.area.clone() });
        }
        effects.clear();
        let default_input = &G::Input::default();
        let view = TickView { roster: &self.roster, guesses, events, default_input };
        let mut cx = Tick {
            number: self.tick,
            rate: self.rate,
            view,
            rng: &mut self.rng,
            log,
            crowd_log,
            message_state: &mut self.message_state,
            inbox,
            effects,
        };
        catch_unwind(AssertUnwindSafe(|| Arc::make_mut(&mut self.game).tick(&mut cx))).map_err(
            |panic| GameError::Panicked { tick: self.tick, message: panic_message(&*panic) },
        )?;
        self.tick += 1;
        Ok(())
    }

    /// Encodes this state as the canonical bytes that are hashed and put in snapshots.
    pub fn encode(&self) -> Result<Vec<u8>, GameError> {
        encoding::encode(&self.fields()).map_err(|cause| GameError::unsavable(self.tick, cause))
    }

    /// Like [`encode`](Self::encode), but also verifies that the bytes decode to this state. Use
    /// this for bytes that are stored or sent.
    pub fn encode_verified(&self) -> Result<Vec<u8>, GameError> {
        let bytes = self.encode()?;
        encoding::verify_state::<Fields<G>>(&self.fields(), &bytes)
            .map_err(|cause| GameError::unsavable(self.tick, cause))?;
        Ok(bytes)
    }

    /// The borrowed form of [`Fields`].
    fn fields(&self) -> impl serde::Serialize {
        (self.tick, self.rate, &self.rng, &self.roster, &*self.message_state, &*self.game)
    }

    /// Everything that [`encode`](Self::encode) writes, but with field names, for human-readable
    /// output.
    pub fn with_field_names(&self) -> impl serde::Serialize {
        #[derive(serde::Serialize)]
        struct Named<'a, G, R> {
            game: &'a G,
            tick: u64,
            tick_rate: u32,
            rng: &'a Rng,
            roster: &'a R,
            post: &'a MessageState,
        }
        let Self { tick, rate, rng, roster, message_state, game, .. } = self;
        Named { game: &**game, tick: *tick, tick_rate: *rate, rng, roster, post: message_state }
    }

    /// The hash of [`encode`](Self::encode).
    pub fn hash(&self) -> Result<u64, GameError> {
        Ok(hash_bytes(&self.encode()?))
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(state: &[u8]) -> Result<Self, GameError> {
        let ((tick, rate, rng, roster, message_state, game), rest): (Fields<G>, _) =
            postcard::take_from_bytes(state).map_err(GameError::unreadable)?;
        if !rest.is_empty() {
            return Err(GameError::unreadable("it is longer than this game's state"));
        }
        if !roster.seats().is_sorted_by(|a, b| a.player < b.player) {
            return Err(GameError::unreadable("its players are out of order"));
        }
        Ok(Self {
            tick,
            rate,
            rng,
            roster,
            message_state,
            game: Arc::new(game),
            is_isolated: false,
        })
    }

    /// Corrupts the state, to test desync recovery: the game runs one extra tick, and one random
    /// number is skipped. This works on any game, and always changes the hash.
    pub fn corrupt(&mut self) -> Result<(), GameError> {
        self.run(&mut Record::default())?;
        self.tick -= 1;
        self.rng.bits();
        Ok(())
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let literal = panic.downcast_ref::<&str>().copied();
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    literal.or(formatted).unwrap_or("no message").to_owned()
}
