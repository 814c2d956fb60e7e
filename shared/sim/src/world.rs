//! A state that moves forward one tick at a time.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, Location, catch_unwind},
    sync::Arc,
};

use hushnet_base::{AreaId, Error, ErrorKind, PlayerId, Rng};

use crate::{
    Crowd, Drawn, FactKind, FactOf, Game, GameError, MessageState, Requests, Roster, Setup, Tick,
    TickReports,
    query_log::QueryLog,
    tick_view::{Read, TickView},
};

/// Everything that the next tick depends on, apart from its facts.
///
/// Cloning is cheap: a clone shares the game's state until either copy runs a tick.
#[derive(Clone)]
pub struct World<G: Game> {
    pub(crate) tick: u64,
    pub(crate) rate: u32,
    pub(crate) rng: Rng,
    pub(crate) roster: Roster<G::Input>,
    pub(crate) message_state: Arc<MessageState>,
    pub(crate) requests: Arc<Requests>,
    pub(crate) game: Arc<G>,
    /// A snapshot holds only the setup's hash.
    pub(crate) setup: Setup,
    /// See [`isolated`](Self::isolated). This is a setting, and is not part of the snapshot.
    pub(crate) is_isolated: bool,
}

/// The guesses, events, queries and effects of one tick. Reusing a record saves its allocations.
pub struct Record<G: Game> {
    pub(crate) guesses: Vec<(PlayerId, G::Input)>,
    pub(crate) events: Vec<FactOf<G>>,
    pub(crate) log: QueryLog<G::Input>,
    pub(crate) crowd_log: QueryLog<Crowd>,
    pub(crate) effects: Vec<G::Effect>,
    pub(crate) reports: TickReports,
}

impl<G: Game> Default for Record<G> {
    fn default() -> Self {
        Self {
            guesses: Vec::new(),
            events: Vec::new(),
            log: QueryLog::default(),
            crowd_log: QueryLog::default(),
            effects: Vec::new(),
            reports: TickReports::default(),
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

    /// What the game reported.
    pub fn reports(&self) -> &TickReports {
        &self.reports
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
            requests: Arc::default(),
            game: Arc::new(game),
            setup: Setup::default(),
            is_isolated: false,
        }
    }

    /// The first state of an area. It fails if the game refuses the area or the setup, or panics.
    pub fn create(
        area: &AreaId,
        setup: &Setup,
        (tick, rate): (u64, u32),
        seed: u64,
    ) -> Result<Self, Error> {
        let game = catch_unwind(AssertUnwindSafe(|| G::create(area, setup))).map_err(|panic| {
            let cause =
                format!("the game panicked as it created {area}: {}", panic_message(&*panic));
            Error::new(ErrorKind::NoSuchArea, cause)
        })?;
        let game = game.map_err(|refusal| refusal.into_error(area))?;
        Ok(Self { setup: setup.clone(), ..Self::new(game, tick, rate, seed) })
    }

    /// The area's setup.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// What the game has asked of its host, and is still waiting for.
    pub fn requests(&self) -> &Requests {
        &self.requests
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
        let Record { guesses, events, log, crowd_log, effects, reports } = record;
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
        *reports = TickReports::default();
        let drawn = self.close_requests(events, log);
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
            inbox: &inbox,
            effects,
            setup: &self.setup,
            requests: &mut self.requests,
            drawn: &drawn,
            reports,
        };
        catch_unwind(AssertUnwindSafe(|| Arc::make_mut(&mut self.game).tick(&mut cx))).map_err(
            |panic| GameError::Panicked { tick: self.tick, message: panic_message(&*panic) },
        )?;
        self.tick += 1;
        Ok(())
    }

    /// Removes the requests that this tick's facts have answered, and returns the finished draws.
    fn close_requests(&mut self, events: &[FactOf<G>], log: &mut QueryLog<G::Input>) -> Vec<Drawn> {
        if !self.requests.unseats.is_empty() {
            log.record_read(Location::caller(), Read::Players);
            let has_seat = |player: &PlayerId| self.roster.seat(*player).is_some();
            Arc::make_mut(&mut self.requests).unseats.retain(|player, _| has_seat(player));
        }
        let mut finished = Vec::new();
        if !self.requests.draws.is_empty() {
            log.record_read(Location::caller(), Read::Draws);
            Arc::make_mut(&mut self.requests).draws.retain(|draw| {
                let answer = events.iter().find_map(|event| match &event.kind {
                    FactKind::Drawn(drawn) if drawn.id() == draw.id => Some(drawn.clone()),
                    _ => None,
                });
                // Nobody in a mesh answers a draw, so it ends after a second with no winners.
                let has_expired =
                    self.is_isolated && self.tick >= draw.tick.saturating_add(self.rate.into());
                let answer =
                    answer.or_else(|| has_expired.then(|| Drawn::new(draw.id, Vec::new())));
                answer.map(|drawn| finished.push(drawn)).is_none()
            });
        }
        finished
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

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let literal = panic.downcast_ref::<&str>().copied();
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    literal.or(formatted).unwrap_or("no message").to_owned()
}
