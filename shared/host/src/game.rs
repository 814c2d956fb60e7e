//! The one interface through which a server runs a game.
//!
//! Both traits are object-safe and speak in encoded facts and snapshots, so the rest of the server
//! is compiled once and not for each game. A call runs a whole stretch of ticks, so the loop over
//! the ticks is still monomorphic.

use std::{any::Any, marker::PhantomData, sync::Arc};

use bytes::Bytes;
use hushnet_base::{AreaId, Error, PlayerId};
use hushnet_proto::{Base, Fact};
use hushnet_protocol::{
    Rules,
    codec::{
        CodecError, EncodedSnapshot, decode_fact, decode_snapshot, encode_command, encode_fact,
        encode_input, encode_snapshot, state_of_snapshot,
    },
    state_json,
};
use hushnet_sim::{
    Admission, Applicant, Crowd, Facts, FeedFilter, Game, GameError, GameSettings, MessageState,
    Poll, Record, Requests, Setup, World,
};

/// A game's rules, as a server needs them.
pub trait HostedGame: Send + Sync {
    /// The game's [`Game::ID`].
    fn id(&self) -> &'static str;

    /// The game's [`Game::settings`].
    fn settings(&self) -> GameSettings;

    /// The snapshot of a new area's first state. If the game refuses the area or its setup, the
    /// error's kind is `NoSuchArea`.
    fn create(&self, area: &NewArea<'_>) -> Result<EncodedSnapshot, Error>;

    /// Restores a state from a `Snapshot` message.
    fn load(&self, snapshot: Bytes, setup: &Setup) -> Result<Box<dyn HostedState>, GameError>;

    /// Converts the state in a base that another version of the game wrote.
    fn migrate(&self, base: &Base, tick_rate: u32) -> Result<Box<dyn HostedState>, GameError>;

    /// Checks that the input or command in a client's fact is one of this game's.
    fn check_fact(&self, fact: &Fact) -> Result<(), CodecError>;

    /// The encoding of the default input.
    fn default_input(&self) -> Bytes;

    /// Encodes a command that an operator has written as JSON. The error is for the operator.
    fn parse_command(&self, json: &str) -> Result<Bytes, String>;
}

/// The state of one area's game.
pub trait HostedState: Any + Send {
    /// The next tick to run.
    fn tick(&self) -> u64;

    /// The seated players, in the order of their ids.
    fn seats(&self) -> Vec<SeatSummary>;

    /// The number of seated players. Unlike [`seats`](Self::seats), this allocates nothing.
    fn seat_count(&self) -> usize;

    /// The audience's totals.
    fn crowd(&self) -> &Arc<Crowd>;

    /// The state of the messages to and from other areas.
    fn message_state(&self) -> &Arc<MessageState>;

    /// The polls that the game has open.
    fn polls(&self) -> Result<Vec<Poll>, GameError>;

    /// The area's setup.
    fn setup(&self) -> &Setup;

    /// What the game has asked of its host.
    fn requests(&self) -> &Requests;

    /// The game's [`Game::admit`].
    fn admit(&self, who: &Applicant) -> Result<Admission, GameError>;

    /// The game's [`Game::reserved_seats`].
    fn reserved_seats(&self) -> Result<usize, GameError>;

    /// The game's [`Game::stays_awake`].
    fn stays_awake(&self) -> Result<bool, GameError>;

    /// The whole state as JSON.
    fn json(&self) -> Result<String, GameError>;

    /// Runs the ticks before `end` with these facts. `is_checkpoint` says whether `end` is one.
    fn run(
        &mut self,
        facts: &[Fact],
        end: u64,
        is_checkpoint: bool,
    ) -> Result<RunOutput, GameError>;

    /// Encodes and hashes the state.
    fn snapshot(&self) -> Result<EncodedSnapshot, GameError>;

    /// The snapshot from which to go on if later ticks were lost: see [`World::revived`].
    fn revived_snapshot(&self) -> Result<EncodedSnapshot, GameError>;

    /// Injects a fault: see [`World::corrupt`].
    fn corrupt(&mut self) -> Result<(), GameError>;
}

/// What a stretch of ticks has produced.
#[derive(Default)]
pub struct RunOutput {
    /// The facts that the feed must carry. Their ticks count from the first tick that was run.
    pub feed: Vec<Fact>,
    /// The game's reports as JSON, each with its tick.
    pub reports: Vec<(u64, String)>,
    /// The last error that a report has met, and its tick.
    pub refused_report: Option<(u64, String)>,
}

/// What the first state of an area depends on.
pub struct NewArea<'a> {
    /// The area's name.
    pub id: &'a AreaId,
    /// Its setup.
    pub setup: &'a Setup,
    /// Its tick rate and first tick.
    pub rules: Rules,
    /// The seed of the game's random generator.
    pub seed: u64,
    /// A random number that tells this area from an earlier one with the same name.
    pub creation_id: u64,
}

impl NewArea<'_> {
    /// The first state, unless the game refuses the area or its setup.
    pub fn world<G: Game>(&self) -> Result<World<G>, Error> {
        let Rules { first_tick, tick_rate, .. } = self.rules;
        let world = World::create(self.id, self.setup, (first_tick, tick_rate), self.seed)?;
        Ok(world.with_creation_id(self.creation_id))
    }
}

/// A [`Seat`](hushnet_sim::Seat) without the value of its input.
pub struct SeatSummary {
    /// The player in the seat.
    pub player: PlayerId,
    /// The tick at which the player joined.
    pub joined: u64,
    /// The sequence number of the newest input change.
    pub sequence: u64,
    /// The number of the last command applied.
    pub cursor: u64,
    /// Whether the player's link is up.
    pub connected: bool,
    /// Whether the player holds the default input.
    pub holds_default_input: bool,
}

/// Puts the game `G` behind the server's interface.
pub fn hosted<G: Game>() -> Arc<dyn HostedGame> {
    Arc::new(TypedGame::<G>(PhantomData))
}

/// The world inside a state, if that is a state of `G`. The simulator's judges read it.
pub fn world_of<G: Game>(state: &dyn HostedState) -> Option<&World<G>> {
    let state: &dyn Any = state;
    Some(&state.downcast_ref::<TypedState<G>>()?.world)
}

struct TypedGame<G>(PhantomData<fn() -> G>);

impl<G: Game> HostedGame for TypedGame<G> {
    fn id(&self) -> &'static str {
        G::ID
    }

    fn settings(&self) -> GameSettings {
        G::settings()
    }

    fn create(&self, area: &NewArea<'_>) -> Result<EncodedSnapshot, Error> {
        Ok(encode_snapshot(&area.world::<G>()?)?)
    }

    fn load(&self, snapshot: Bytes, setup: &Setup) -> Result<Box<dyn HostedState>, GameError> {
        decode_snapshot::<G>(snapshot, setup).map(TypedState::boxed)
    }

    fn migrate(&self, base: &Base, tick_rate: u32) -> Result<Box<dyn HostedState>, GameError> {
        let state = state_of_snapshot(base.snapshot.clone())?;
        let setup = Setup::from_stored(base.setup.clone());
        World::<G>::migrate(&base.game, &state, &setup, tick_rate).map(TypedState::boxed)
    }

    fn check_fact(&self, fact: &Fact) -> Result<(), CodecError> {
        decode_fact::<G>(fact).map(drop)
    }

    fn default_input(&self) -> Bytes {
        encode_input::<G>(&G::Input::default()).unwrap_or_default()
    }

    fn parse_command(&self, json: &str) -> Result<Bytes, String> {
        let command = serde_json::from_str(json).map_err(|cause| {
            let hint = ". Write it as JSON, with a name in double quotes";
            let hint = if cause.is_syntax() { hint } else { "" };
            format!("that is not a valid command of {}: {cause}{hint}", G::ID)
        })?;
        encode_command::<G>(&command).map_err(|cause| cause.to_string())
    }
}

struct TypedState<G: Game> {
    world: World<G>,
    filter: FeedFilter<G>,
    /// Kept between ticks to reuse its allocations.
    record: Record<G>,
}

impl<G: Game> TypedState<G> {
    fn boxed(world: World<G>) -> Box<dyn HostedState> {
        Box::new(Self { filter: FeedFilter::new(&world), world, record: Record::default() })
    }
}

impl<G: Game> HostedState for TypedState<G> {
    fn tick(&self) -> u64 {
        self.world.tick()
    }

    fn seats(&self) -> Vec<SeatSummary> {
        let seats = self.world.roster().seats().iter();
        let summaries = seats.map(|seat| SeatSummary {
            player: seat.player,
            joined: seat.joined,
            sequence: seat.sequence,
            cursor: seat.cursor,
            connected: seat.connected,
            holds_default_input: seat.input == G::Input::default(),
        });
        summaries.collect()
    }

    fn seat_count(&self) -> usize {
        self.world.roster().seats().len()
    }

    fn crowd(&self) -> &Arc<Crowd> {
        self.world.roster().crowd()
    }

    fn message_state(&self) -> &Arc<MessageState> {
        self.world.message_state()
    }

    fn polls(&self) -> Result<Vec<Poll>, GameError> {
        self.world.call_game(G::polls)
    }

    fn setup(&self) -> &Setup {
        self.world.setup()
    }

    fn requests(&self) -> &Requests {
        self.world.requests()
    }

    fn admit(&self, who: &Applicant) -> Result<Admission, GameError> {
        self.world.call_game(|game| game.admit(who))
    }

    fn reserved_seats(&self) -> Result<usize, GameError> {
        self.world.call_game(G::reserved_seats)
    }

    fn stays_awake(&self) -> Result<bool, GameError> {
        self.world.call_game(G::stays_awake)
    }

    fn json(&self) -> Result<String, GameError> {
        Ok(state_json(&self.world)?.to_string())
    }

    fn run(
        &mut self,
        facts: &[Fact],
        end: u64,
        is_checkpoint: bool,
    ) -> Result<RunOutput, GameError> {
        let mut decoded = Facts::<G>::default();
        for fact in facts {
            decoded.insert(fact.tick, decode_fact::<G>(fact).map_err(GameError::unreadable)?);
        }
        let first_tick = self.world.tick();
        let mut output = RunOutput::default();
        for tick in first_tick..end {
            self.world.step(decoded.at(tick), &mut self.record)?;
            let reaches_checkpoint = is_checkpoint && tick + 1 == end;
            for fact in self.filter.filter(&self.world, &mut self.record, reaches_checkpoint) {
                let encoded = encode_fact::<G>(tick - first_tick, &fact);
                output.feed.push(encoded.map_err(|cause| GameError::unsavable(tick, cause))?);
            }
            let reports = self.record.reports();
            output.reports.extend(reports.accepted.iter().map(|json| (tick, json.clone())));
            if let Some(error) = &reports.refused {
                output.refused_report = Some((tick, error.to_string()));
            }
        }
        Ok(output)
    }

    fn snapshot(&self) -> Result<EncodedSnapshot, GameError> {
        encode_snapshot(&self.world)
    }

    fn revived_snapshot(&self) -> Result<EncodedSnapshot, GameError> {
        encode_snapshot(&self.world.clone().revived())
    }

    fn corrupt(&mut self) -> Result<(), GameError> {
        self.world.corrupt()
    }
}
