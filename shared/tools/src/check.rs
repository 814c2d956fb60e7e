//! Plays a game in four ways at once, and compares every tick.
#![allow(clippy::disallowed_methods, reason = "a game that reads the clock is found by waiting")]

use std::{collections::VecDeque, marker::PhantomData, thread, time::Duration};

use hushnet_base::{AreaId, InvalidSetting};
use hushnet_protocol::{
    Rules,
    codec::{decode_fact, encode_fact},
};
use hushnet_sim::{FactOf, GameError, QueryProfile, Record, Tools, World};

use crate::{
    Difference,
    encodings::check_types,
    fields::differences,
    late_run::{LATEST, LateRun},
    limits,
    random_facts::{Inputs, RandomFacts},
};

/// The states that are kept for the run that comes later, and how much later it comes.
const KEPT_BYTES: usize = 64 << 20;
const WAIT: Duration = Duration::from_millis(1010);

const SECOND: &str =
    "a second instance differs. Does the game use a HashMap, a clock, a global or an address?";
const RESTORED: &str = "an instance that is restored from its snapshot differs. Does the state, an input or a command leave a field out of its serialization?";
const ROLLED_BACK: &str = "an instance that rolls back differs. Does a clone share or lose state, or does a query read more than its input?";
const LATER: &str = "an instance that runs later, on another thread, differs. Does the game use a clock or a global?";

/// Finds non-determinism in a game: `Check::<MyGame>::new().run().unwrap()` in a test.
///
/// It compares a plain run, tick by tick, with a second instance, with one that is restored from its
/// snapshot at every tick, with one that hears of everything late and rolls back, and with one that
/// runs a second later. Players join, leave and drop out, and the crowd cheers and votes. A message to
/// another area comes back. It cannot find what differs only between machines.
///
/// It also fails if a state, an input, a command or a message does not survive encoding, and if the
/// game exceeds the limit on polls, on their choices or on areas of interest.
#[must_use]
pub struct Check<G: Tools> {
    area: AreaId,
    ticks: u64,
    tick_rate: u32,
    players: usize,
    inputs: Inputs,
    seed: u64,
    game: PhantomData<fn() -> G>,
}

/// What a [`Check`] that has passed has done.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Checked {
    /// The ticks that were compared.
    pub ticks: u64,
    /// The rollbacks that late facts have forced.
    pub rollbacks: u64,
    /// Those that classic netcode would have made.
    pub raw_rollbacks: u64,
    /// The bytes of the largest snapshot.
    pub largest_snapshot: usize,
    /// Each call of `query` that has run, in the order of the source.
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

    /// The first tick that went wrong, as [`Tick::number`](hushnet_sim::Tick::number) has it. There is
    /// none if the fault is in the settings, in a type or in the first state.
    pub fn tick(&self) -> Option<u64> {
        self.tick
    }

    /// The first 50 fields that differ after that tick. There are none if the game has panicked.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }
}

/// One tick of the plain run: its facts, and the bytes of the state after it.
type Step<G> = (Vec<FactOf<G>>, Vec<u8>);

fn blame(tick: u64) -> impl Fn(GameError) -> CheckError {
    move |cause| CheckError::new(Some(tick), cause)
}

/// Fails unless `found` has these bytes. `expected` is asked for only if it has not.
fn compare<G: Tools>(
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
        .map_or_else(|| "the bytes are others".to_owned(), Difference::to_string);
    Err(CheckError { message: format!("{}, {what}: {cause}", when(tick)), tick, differences })
}

/// The bytes of a state that can be restored from them, and that exceeds no limit.
fn inspect<G: Tools>(world: &World<G>) -> Result<Vec<u8>, CheckError> {
    let tick = world.tick().checked_sub(1);
    let bytes = world.encode_verified().map_err(|cause| {
        // If the bytes decode to another state, the fields that differ show where to look.
        let copy = world.encode().and_then(|bytes| World::decode(&bytes));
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

/// The area that is meant where none is named.
pub fn first_area<G: Tools>() -> AreaId {
    G::areas().into_iter().next().unwrap_or_default()
}

impl<G: Tools> Default for Check<G> {
    fn default() -> Self {
        Self {
            area: first_area::<G>(),
            ticks: 3600,
            tick_rate: Rules::default().tick_rate,
            players: 4,
            inputs: Inputs::default(),
            seed: 1,
            game: PhantomData,
        }
    }
}

impl<G: Tools> Check<G> {
    /// A check with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The area to play. The default is the first of [`Tools::areas`].
    pub fn area(self, area: AreaId) -> Self {
        Self { area, ..self }
    }

    /// How many ticks to play. The default is 3,600.
    pub fn ticks(self, ticks: u64) -> Self {
        Self { ticks, ..self }
    }

    /// What the game is told of how many ticks make a second. The default is 60.
    pub fn tick_rate(self, tick_rate: u32) -> Self {
        Self { tick_rate, ..self }
    }

    /// How many play, up to 1,024. The default is 4.
    pub fn players(self, players: usize) -> Self {
        Self { players, ..self }
    }

    /// Where their inputs come from.
    pub fn inputs(self, inputs: Inputs) -> Self {
        Self { inputs, ..self }
    }

    /// Decides everything that is random. The default is 1.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    fn first_world(&self) -> Result<World<G>, CheckError> {
        let game = G::new(&self.area)
            .ok_or_else(|| CheckError::new(None, format!("the game has no area {}", self.area)))?;
        Ok(World::new(game, 0, self.tick_rate, self.seed).alone())
    }

    /// Runs it, which takes at least a second.
    pub fn run(self) -> Result<Checked, CheckError> {
        let mut rules = Rules::default();
        rules.set_tick_rate(self.tick_rate);
        let valid = rules
            .validate()
            .and_then(|()| InvalidSetting::check("the number of players", self.players, 0..=1024));
        valid.map_err(|cause| CheckError::new(None, cause))?;
        check_types::<G>(self.seed).map_err(|cause| CheckError::new(None, cause))?;
        let (checked, steps) = self.run_side_by_side()?;
        thread::sleep(WAIT);
        let later = thread::scope(|scope| scope.spawn(|| self.run_again(steps)).join());
        later.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| checked)
    }

    fn run_side_by_side(&self) -> Result<(Checked, Vec<Step<G>>), CheckError> {
        let (mut plain, mut second, mut restored) =
            (self.first_world()?, self.first_world()?, self.first_world()?);
        let (mut late, mut cast) = (
            LateRun::new(self.first_world()?, self.seed),
            RandomFacts::new(self.players, self.inputs, self.seed),
        );
        let (mut record, mut recent, mut steps) = (Record::default(), VecDeque::new(), Vec::new());
        let (mut total, mut largest_snapshot) = (0, 0);
        let first = inspect(&plain)?;
        compare(&first, || Ok(plain.clone()), &second, SECOND)?;
        for tick in 0..self.ticks {
            let facts = cast.facts(&plain).map_err(blame(tick))?;
            plain.step(&facts, &mut record).map_err(blame(tick))?;
            let bytes = inspect(&plain)?;
            second.step(&facts, &mut record).map_err(blame(tick))?;
            compare(&bytes, || Ok(plain.clone()), &second, SECOND)?;

            let sent = facts.iter().map(|fact| decode_fact::<G>(&encode_fact::<G>(tick, fact)?));
            let sent = sent
                .collect::<Result<Vec<_>, _>>()
                .map_err(|cause| CheckError::new(Some(tick), cause))?;
            restored = restored
                .encode()
                .and_then(|saved| World::decode(&saved))
                .map_err(blame(tick))?
                .alone();
            restored.step(&sent, &mut record).map_err(blame(tick))?;
            compare(&bytes, || Ok(plain.clone()), &restored, RESTORED)?;

            late.step(&facts).map_err(blame(tick))?;
            recent.push_back(bytes.clone());
            if tick >= LATEST {
                let expected = recent.pop_front().expect("one is added each tick");
                compare(
                    &expected,
                    || World::decode(&expected),
                    late.timeline.final_state(),
                    ROLLED_BACK,
                )?;
            }
            (total, largest_snapshot) = (total + bytes.len(), bytes.len().max(largest_snapshot));
            steps.extend((total <= KEPT_BYTES).then_some((facts, bytes)));
        }
        let (counts, queries) = (late.timeline.counts(), late.timeline.queries());
        let (rollbacks, raw_rollbacks) = (counts.rollbacks, counts.raw_rollbacks);
        Ok((
            Checked { ticks: self.ticks, rollbacks, raw_rollbacks, largest_snapshot, queries },
            steps,
        ))
    }

    fn run_again(&self, steps: Vec<Step<G>>) -> Result<(), CheckError> {
        let (mut world, mut record) = (self.first_world()?, Record::default());
        for (tick, (facts, bytes)) in (0..).zip(steps) {
            world.step(&facts, &mut record).map_err(blame(tick))?;
            compare(&bytes, || World::decode(&bytes), &world, LATER)?;
        }
        Ok(())
    }
}
