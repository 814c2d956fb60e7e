//! The determinism check: runs a game in several ways, and compares the states after every tick.
#![allow(clippy::disallowed_methods, reason = "a game that reads the clock is found by waiting")]

use std::{collections::VecDeque, thread, time::Duration};

use hushnet_base::{AreaId, InvalidSetting};
use hushnet_protocol::{
    Rules,
    codec::{decode_fact, encode_fact},
};
use hushnet_sim::{FactOf, Game, GameError, QueryProfile, Record, Setup, Tools, World};

use crate::{
    Difference,
    encodings::check_types,
    fields::differences,
    late_run::{LateRun, MAX_DELAY_TICKS},
    limits,
    random_facts::{Inputs, NewBot, RandomFacts},
};

/// The maximum total size of the encoded states that are kept for the delayed run.
const MAX_KEPT_BYTES: usize = 64 << 20;
/// The pause before the delayed run. It is over a second, so that a clock in seconds has changed.
const RERUN_DELAY: Duration = Duration::from_millis(1010);

// The explanation for a mismatch in each kind of run.
const SECOND_DIFFERS: &str = "a second instance differs. Does the game use a HashMap, a clock, a global or an address, or a Bevy `Entity` in a field without `#[entities]`?";
const RESTORED_DIFFERS: &str = "an instance that is restored from its snapshot differs. Does the state, an input or a command leave a field out of its serialization? Does a Bevy system detect changes, or sort by `Entity`?";
const ROLLED_BACK_DIFFERS: &str = "an instance that rolls back differs. Does a clone share or lose state, or does a query read more than its input?";
const DELAYED_DIFFERS: &str = "an instance that runs later, on another thread, differs. Does the game use a clock or a global?";

/// Finds non-determinism in a game: `Check::<MyGame>::new().run().unwrap()` in a test.
///
/// The check compares a plain run, tick by tick, with four others: a second instance, an instance
/// that is restored from its snapshot at every tick, one that receives every fact late and rolls
/// back, and one that runs a second later on another thread. Players join, leave and disconnect,
/// and the crowd cheers, votes and points. Messages to other areas bounce. The check cannot find behaviour
/// that differs only between machines.
///
/// The check also fails if a state, an input, a command or a message does not survive encoding, or
/// if the game exceeds the limit on polls, on their choices, on reports or on areas of interest.
#[must_use]
pub struct Check<G: Game> {
    area: AreaId,
    setup: Setup,
    ticks: u64,
    tick_rate: u32,
    players: usize,
    inputs: Inputs,
    seed: u64,
    /// Creates one of the game's bots, if it has any.
    new_bot: Option<NewBot<G>>,
}

/// Statistics from a [`Check`] that has passed.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Checked {
    /// The number of ticks compared.
    pub ticks: u64,
    /// The number of rollbacks that late facts caused.
    pub rollbacks: u64,
    /// The number of rollbacks that classic rollback netcode would have made for the same facts.
    pub raw_rollbacks: u64,
    /// The size of the largest snapshot, in bytes.
    pub largest_snapshot: usize,
    /// The profile of each `query` call site that ran, in source order.
    pub queries: Vec<QueryProfile>,
}

/// Why a [`Check`] has failed. Its `Debug` form is its message, so that `unwrap` reads well.
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct CheckError {
    message: String,
    tick: Option<u64>,
    differences: Vec<Difference>,
}

impl std::fmt::Debug for CheckError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl CheckError {
    fn new(tick: Option<u64>, cause: impl ToString) -> Self {
        Self { message: cause.to_string(), tick, differences: Vec::new() }
    }

    /// The first tick that went wrong, numbered as in [`Tick::number`](hushnet_sim::Tick::number).
    /// `None` if the problem is in the settings, in a type or in the initial state.
    pub fn tick(&self) -> Option<u64> {
        self.tick
    }

    /// The first 50 fields that differ after that tick. Empty if the game panicked.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }
}

/// One tick of the plain run: its facts, and the bytes of the state after it.
type Step<G> = (Vec<FactOf<G>>, Vec<u8>);

fn error_at(tick: u64) -> impl Fn(GameError) -> CheckError {
    move |cause| CheckError::new(Some(tick), cause)
}

/// Fails unless `found` encodes to `bytes`. `expected` is called only on a mismatch, to list the
/// fields that differ.
fn compare<G: Game>(
    bytes: &[u8],
    expected: impl FnOnce() -> Result<World<G>, GameError>,
    found: &World<G>,
    cause: &str,
) -> Result<(), CheckError> {
    let tick = found.tick().checked_sub(1);
    let failed = |cause| CheckError::new(tick, cause);
    if found.encode().map_err(failed)? == bytes {
        return Ok(());
    }
    let differences =
        expected().and_then(|expected| differences(&expected, found)).map_err(failed)?;
    let what = differences
        .first()
        .map_or_else(|| "the encoded bytes differ".to_owned(), Difference::to_string);
    Err(CheckError { message: format!("{}, {what}: {cause}", when(tick)), tick, differences })
}

/// Encodes a state, and fails if the state does not survive decoding or exceeds a limit.
fn encode_checked<G: Game>(world: &World<G>) -> Result<Vec<u8>, CheckError> {
    let tick = world.tick().checked_sub(1);
    let bytes = world.encode_verified().map_err(|cause| {
        // If the bytes decode to another state, the fields that differ show where to look.
        let copy = world.encode().and_then(|bytes| World::decode(&bytes, world.setup()));
        let differences = copy.and_then(|copy| differences(world, &copy)).unwrap_or_default();
        CheckError { differences, ..CheckError::new(tick, cause) }
    })?;
    let exceeded = limits::exceeded(world).map_err(|cause| CheckError::new(tick, cause))?;
    if !exceeded.is_empty() {
        return Err(CheckError::new(tick, format!("{}, {}", when(tick), exceeded.join("; "))));
    }
    Ok(bytes)
}

fn when(tick: Option<u64>) -> String {
    tick.map_or_else(|| "in the first state".to_owned(), |tick| format!("after tick {tick}"))
}

/// The area to use when none is named: the first of [`Tools::areas`].
pub fn first_area<G: Tools>() -> AreaId {
    G::areas().into_iter().next().unwrap_or_default()
}

impl<G: Tools> Default for Check<G> {
    fn default() -> Self {
        let (area, setup) = (first_area::<G>(), G::example_setup());
        Self { area, setup, new_bot: Some(G::bot), ..Self::without_tools() }
    }
}

impl<G: Tools> Check<G> {
    /// A check with the default settings, and with the game's bots, first area and example setup.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<G: Game> Check<G> {
    /// A check for a game that does not implement [`Tools`]. It plays the area `main` with no setup,
    /// and generates all inputs.
    pub fn without_tools() -> Self {
        Self {
            area: AreaId::default(),
            setup: Setup::default(),
            ticks: 3600,
            tick_rate: G::settings().tick_rate,
            players: 4,
            inputs: Inputs::default(),
            seed: 1,
            new_bot: None,
        }
    }

    /// The setup that the area is created with.
    pub fn setup(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    /// The area to play. The default is the first of [`Tools::areas`].
    pub fn area(self, area: AreaId) -> Self {
        Self { area, ..self }
    }

    /// How many ticks to play. The default is 3,600.
    pub fn ticks(self, ticks: u64) -> Self {
        Self { ticks, ..self }
    }

    /// The ticks per second that the game is told. It does not slow the check down. The default is
    /// the game's.
    pub fn tick_rate(self, tick_rate: u32) -> Self {
        Self { tick_rate, ..self }
    }

    /// The number of players, up to 1,024. The default is 4.
    pub fn players(self, players: usize) -> Self {
        Self { players, ..self }
    }

    /// Where the players' inputs come from. The default is [`Inputs::Both`].
    pub fn inputs(self, inputs: Inputs) -> Self {
        Self { inputs, ..self }
    }

    /// The seed for all randomness in the check. The default is 1.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    fn first_world(&self) -> Result<World<G>, CheckError> {
        let world = World::create(&self.area, &self.setup, (0, self.tick_rate), self.seed);
        world.map(World::isolated).map_err(|cause| CheckError::new(None, cause))
    }

    /// Runs the check, which takes at least a second.
    pub fn run(self) -> Result<Checked, CheckError> {
        let mut rules = Rules::default();
        rules.set_tick_rate(self.tick_rate);
        let valid = rules
            .validate()
            .and_then(|()| InvalidSetting::check("the number of players", self.players, 0..=1024));
        valid.map_err(|cause| CheckError::new(None, cause))?;
        check_types::<G>(self.seed).map_err(|cause| CheckError::new(None, cause))?;
        let (checked, steps) = self.run_side_by_side()?;
        thread::sleep(RERUN_DELAY);
        let later = thread::scope(|scope| scope.spawn(|| self.run_delayed(steps)).join());
        later.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| checked)
    }

    /// Runs all instances except the delayed one in lockstep. Also returns the steps that the
    /// delayed run repeats.
    fn run_side_by_side(&self) -> Result<(Checked, Vec<Step<G>>), CheckError> {
        let (mut plain, mut second, mut restored) =
            (self.first_world()?, self.first_world()?, self.first_world()?);
        let (mut late, mut random_facts) = (
            LateRun::new(self.first_world()?, self.seed),
            RandomFacts::new(self.players, (self.inputs, self.new_bot), self.seed),
        );
        let (mut record, mut recent, mut steps) = (Record::default(), VecDeque::new(), Vec::new());
        let (mut total_bytes, mut largest_snapshot) = (0, 0);
        let first = encode_checked(&plain)?;
        compare(&first, || Ok(plain.clone()), &second, SECOND_DIFFERS)?;
        for tick in 0..self.ticks {
            let facts = random_facts.facts(&plain).map_err(error_at(tick))?;
            plain.step(&facts, &mut record).map_err(error_at(tick))?;
            if let Some(refused) = &record.reports().refused {
                return Err(CheckError::new(Some(tick), format!("at tick {tick}, {refused}")));
            }
            let bytes = encode_checked(&plain)?;
            second.step(&facts, &mut record).map_err(error_at(tick))?;
            compare(&bytes, || Ok(plain.clone()), &second, SECOND_DIFFERS)?;

            let sent = facts.iter().map(|fact| decode_fact::<G>(&encode_fact::<G>(tick, fact)?));
            let sent = sent
                .collect::<Result<Vec<_>, _>>()
                .map_err(|cause| CheckError::new(Some(tick), cause))?;
            restored = restored
                .encode()
                .and_then(|snapshot| World::decode(&snapshot, &self.setup))
                .map_err(error_at(tick))?
                .isolated();
            restored.step(&sent, &mut record).map_err(error_at(tick))?;
            compare(&bytes, || Ok(plain.clone()), &restored, RESTORED_DIFFERS)?;

            late.step(&facts).map_err(error_at(tick))?;
            recent.push_back(bytes.clone());
            if tick >= MAX_DELAY_TICKS {
                let expected = recent.pop_front().expect("a state is added at every tick");
                compare(
                    &expected,
                    || World::decode(&expected, &self.setup),
                    late.timeline.final_state(),
                    ROLLED_BACK_DIFFERS,
                )?;
            }
            (total_bytes, largest_snapshot) =
                (total_bytes + bytes.len(), bytes.len().max(largest_snapshot));
            steps.extend((total_bytes <= MAX_KEPT_BYTES).then_some((facts, bytes)));
        }
        let (counts, queries) = (late.timeline.counts(), late.timeline.queries());
        let (rollbacks, raw_rollbacks) = (counts.rollbacks, counts.raw_rollbacks);
        Ok((
            Checked { ticks: self.ticks, rollbacks, raw_rollbacks, largest_snapshot, queries },
            steps,
        ))
    }

    /// The delayed run: repeats the plain run's steps, and compares each state.
    fn run_delayed(&self, steps: Vec<Step<G>>) -> Result<(), CheckError> {
        let (mut world, mut record) = (self.first_world()?, Record::default());
        for (tick, (facts, bytes)) in (0..).zip(steps) {
            world.step(&facts, &mut record).map_err(error_at(tick))?;
            compare(&bytes, || World::decode(&bytes, &self.setup), &world, DELAYED_DIFFERS)?;
        }
        Ok(())
    }
}
