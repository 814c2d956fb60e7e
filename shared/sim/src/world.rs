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

/// The layout of [`World::encode`]: tick, tick rate, generator, roster, post and game, in postcard.
/// Postcard writes lengths as varints, so the bytes are the same on 32 and 64 bits.
pub const SNAPSHOT_FORMAT: u32 = 1;

/// What a snapshot decodes to, in the order of [`SNAPSHOT_FORMAT`].
type Fields<G> = (u64, u32, Rng, Roster<<G as Game>::Input>, Arc<MessageState>, G);

/// Everything that the next tick depends on, apart from its facts.
///
/// A clone shares the game until one of the two runs a tick.
#[derive(Clone)]
pub struct World<G: Game> {
    tick: u64,
    rate: u32,
    rng: Rng,
    pub(crate) roster: Roster<G::Input>,
    post: Arc<MessageState>,
    game: Arc<G>,
    /// See [`alone`](Self::alone). It is a setting, and no part of the snapshot.
    alone: bool,
}

/// What a tick was shown, asked and emitted. Reusing one saves its allocations.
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
        Self { tick, rate, rng, roster, post: Arc::default(), game: Arc::new(game), alone: false }
    }

    /// The same world with another [`MessageState::creation_id`].
    pub fn born(mut self, creation_id: u64) -> Self {
        Arc::make_mut(&mut self.post).creation_id = creation_id;
        self
    }

    /// The same world after its later ticks were lost. Other areas may have had letters from those,
    /// so their numbers are not used again.
    pub fn revived(mut self) -> Self {
        Arc::make_mut(&mut self.post).skip_numbers();
        self
    }

    /// The same world with no other area beside it: each message bounces at the next tick.
    pub fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// Its dealings with other areas.
    pub fn post(&self) -> &Arc<MessageState> {
        &self.post
    }

    /// Calls the game outside a tick. A panic there counts against the next tick.
    pub fn ask<T>(&self, question: impl FnOnce(&G) -> T) -> Result<T, GameError> {
        catch_unwind(AssertUnwindSafe(|| question(&self.game)))
            .map_err(|panic| GameError::Panicked { tick: self.tick, message: describe(&*panic) })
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

    /// Runs the next tick on its facts, which are in their total order.
    ///
    /// After an error the world is in no defined state.
    pub fn step(&mut self, facts: &[FactOf<G>], record: &mut Record<G>) -> Result<(), GameError> {
        self.roster.apply_all(self.tick, facts, &mut record.events);
        record.guesses.clear();
        self.run(record)
    }

    /// Runs the game on the roster as it stands, and on the record's events and guesses.
    pub(crate) fn run(&mut self, record: &mut Record<G>) -> Result<(), GameError> {
        let Record { guesses, events, log, crowd_log, effects } = record;
        log.clear();
        crowd_log.clear();
        log.read(Location::caller(), Read::Post);
        let inbox = events.iter().filter_map(|event| match &event.kind {
            FactKind::Post { fact, .. } => Arc::make_mut(&mut self.post).apply(fact),
            _ => None,
        });
        let mut inbox: Vec<_> = inbox.collect();
        if self.alone && !self.post.outbox().is_empty() {
            inbox = Arc::make_mut(&mut self.post).bounce_all();
        }
        // Dropping it would lose it in silence.
        if let Some(parcel) = inbox
            .iter()
            .map(|delivery| &delivery.parcel)
            .find(|p| postcard::from_bytes::<G::Message>(&p.value).is_err())
        {
            return Err(GameError::ForeignMessage { tick: self.tick, area: parcel.area.clone() });
        }
        effects.clear();
        let hands_off = &G::Input::default();
        let scene = TickView { roster: &self.roster, guesses, events, hands_off };
        let mut cx = Tick {
            number: self.tick,
            rate: self.rate,
            scene,
            rng: &mut self.rng,
            log,
            crowd_log,
            post: &mut self.post,
            inbox,
            effects,
        };
        catch_unwind(AssertUnwindSafe(|| Arc::make_mut(&mut self.game).tick(&mut cx)))
            .map_err(|panic| GameError::Panicked { tick: self.tick, message: describe(&*panic) })?;
        self.tick += 1;
        Ok(())
    }

    /// The canonical bytes of this state.
    pub fn encode(&self) -> Result<Vec<u8>, GameError> {
        encoding::encode(&self.fields()).map_err(|cause| GameError::unsavable(self.tick, cause))
    }

    /// The same bytes as [`encode`](Self::encode), once it is verified that they decode to this
    /// state. Use it for bytes that are stored or sent.
    pub fn encode_verified(&self) -> Result<Vec<u8>, GameError> {
        let bytes = self.encode()?;
        encoding::verify_state::<Fields<G>>(&self.fields(), &bytes)
            .map_err(|cause| GameError::unsavable(self.tick, cause))?;
        Ok(bytes)
    }

    /// The borrowed form of [`Fields`].
    fn fields(&self) -> impl serde::Serialize {
        (self.tick, self.rate, &self.rng, &self.roster, &*self.post, &*self.game)
    }

    /// All that [`encode`](Self::encode) has, by name, for people.
    pub fn named(&self) -> impl serde::Serialize {
        #[derive(serde::Serialize)]
        struct Named<'a, G, R> {
            game: &'a G,
            tick: u64,
            tick_rate: u32,
            rng: &'a Rng,
            roster: &'a R,
            post: &'a MessageState,
        }
        let Self { tick, rate, rng, roster, post, game, .. } = self;
        Named { game: &**game, tick: *tick, tick_rate: *rate, rng, roster, post }
    }

    /// The hash of [`encode`](Self::encode).
    pub fn hash(&self) -> Result<u64, GameError> {
        Ok(hash_bytes(&self.encode()?))
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(state: &[u8]) -> Result<Self, GameError> {
        let ((tick, rate, rng, roster, post, game), rest): (Fields<G>, _) =
            postcard::take_from_bytes(state).map_err(GameError::unreadable)?;
        if !rest.is_empty() {
            return Err(GameError::unreadable("it is longer than this game's state"));
        }
        if !roster.seats().is_sorted_by(|a, b| a.player < b.player) {
            return Err(GameError::unreadable("its players are out of order"));
        }
        Ok(Self { tick, rate, rng, roster, post, game: Arc::new(game), alone: false })
    }

    /// Alters the state as a fault would: the game runs one tick too many, and a random number
    /// is lost. This works on any game, and always changes the hash.
    pub fn corrupt(&mut self) -> Result<(), GameError> {
        self.run(&mut Record::default())?;
        self.tick -= 1;
        self.rng.bits();
        Ok(())
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let literal = panic.downcast_ref::<&str>().copied();
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    literal.or(formatted).unwrap_or("no message").to_owned()
}
