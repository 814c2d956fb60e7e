//! Replays a recording, and creates one from a list of facts.

use hushnet_base::{Error, ErrorKind};
use hushnet_proto::{self as proto, Run, Title};
use hushnet_protocol::{
    Rules,
    codec::{decode_fact, decode_snapshot, encode_fact, encode_snapshot},
};
use hushnet_sim::{FactOf, Facts, Game, GameError, QueryProfile, Record, Setup, World};
use hushnet_store::{Recorder, Recording};

use crate::{fields::differences, late_run::LateRun};

pub(crate) fn decode_facts<G: Game>(encoded: &[proto::Fact]) -> Result<Facts<G>, GameError> {
    let mut facts = Facts::default();
    for fact in encoded {
        facts.insert(fact.tick, decode_fact::<G>(fact).map_err(GameError::unreadable)?);
    }
    Ok(facts)
}

/// Decodes a snapshot message. If the title says that the game had no host, the world is isolated
/// from other areas.
pub(crate) fn decode_state<G: Game>(
    title: &Title,
    message: impl Into<Vec<u8>>,
) -> Result<World<G>, GameError> {
    decode_snapshot(message.into().into(), &Setup::from_stored(title.setup.clone()))
        .map(|world| if title.hostless { world.isolated() } else { world })
}

/// A position in a recording. Each checkpoint that the replay passes is compared with the recorded
/// hash.
pub struct Replay<'a, G: Game> {
    recording: &'a Recording,
    /// The state before the next tick.
    pub world: World<G>,
    /// How many checkpoints have matched.
    pub verified: u64,
    /// The tick and hash of the last verified checkpoint, or of the starting snapshot if none has
    /// been verified yet.
    pub checkpoint: (u64, u64),
    runs: Box<dyn Iterator<Item = Run>>,
    run: CurrentRun<G>,
    record: Record<G>,
}

/// The decoded run that is being replayed.
struct CurrentRun<G: Game> {
    /// The first tick after the run.
    end: u64,
    /// The recorded hash of the state before `end`, if that tick is a checkpoint.
    hash: Option<u64>,
    facts: Facts<G>,
}

impl<'a, G: Game> Replay<'a, G> {
    /// Seeks to the state before `tick`, by replaying from the nearest earlier snapshot.
    pub fn at(recording: &'a Recording, tick: u64) -> Result<Self, Error> {
        let (start, end) = (recording.start(), recording.end);
        if !(start..=end).contains(&tick) {
            return Err(Error::new(
                ErrorKind::Invalid,
                format!("the recording has the ticks {start} to {end}, and not {tick}"),
            ));
        }
        let (snapshot, runs) = recording.read_from(tick);
        let world = decode_state::<G>(&recording.title, snapshot)?;
        let checkpoint = (world.tick(), world.hash()?);
        let run = CurrentRun { end: world.tick(), hash: None, facts: Facts::default() };
        let mut replay = Self {
            recording,
            world,
            verified: 0,
            checkpoint,
            runs: Box::new(runs),
            run,
            record: Record::default(),
        };
        while replay.world.tick() < tick && replay.step()? {}
        Ok(replay)
    }

    /// Runs one tick without verifying it. Returns `false` at the end of the recording.
    fn run_tick(&mut self) -> Result<bool, GameError> {
        if self.world.tick() >= self.run.end {
            let Some(run) = self.runs.next() else { return Ok(false) };
            self.run =
                CurrentRun { end: run.end, hash: run.hash, facts: decode_facts(&run.facts)? };
        }
        self.world.step(self.run.facts.at(self.world.tick()), &mut self.record).map(|()| true)
    }

    /// Runs one tick, and verifies the hash if that reaches a checkpoint. Returns `false` at the
    /// end of the recording. The replay cannot continue after an error.
    pub fn step(&mut self) -> Result<bool, Error> {
        let (has_run, tick) = (self.run_tick()?, self.world.tick());
        let Some(recorded) = self.run.hash.filter(|_| has_run && tick == self.run.end) else {
            return Ok(has_run);
        };
        if self.world.hash()? != recorded {
            let (agreed, field) =
                (self.checkpoint.0, self.describe_first_difference().unwrap_or_default());
            let message = format!(
                "the replay diverges from the recording between the ticks {agreed} and {tick}{field}: has the game changed, or is it not deterministic?"
            );
            return Err(Error::new(ErrorKind::Game, message));
        }
        (self.verified, self.checkpoint) = (self.verified + 1, (tick, recorded));
        Ok(true)
    }

    /// Replays up to the recording's next snapshot, and describes the first field that differs from
    /// it, for an error message.
    fn describe_first_difference(&mut self) -> Option<String> {
        let tick = self.recording.snapshot_after(self.world.tick())?;
        while self.world.tick() < tick && self.run_tick().ok()? {}
        let recorded =
            decode_state(&self.recording.title, self.recording.read_from(tick).0).ok()?;
        Some(format!(", and at {tick} {}", differences(&recorded, &self.world).ok()?.first()?))
    }
}

/// Profiles a game's queries over the rest of a recording, as seen by a player who receives every
/// fact 1 to 8 ticks late.
pub fn profile<G: Game>(mut replay: Replay<'_, G>) -> Result<Vec<QueryProfile>, Error> {
    let mut late = LateRun::new(replay.world.clone(), 1);
    while replay.step()? {
        late.step(replay.run.facts.at(replay.world.tick() - 1))?;
    }
    Ok(late.timeline.queries())
}

/// Writes a recording by running `facts` on `world` up to the checkpoint `end`. Fails unless the
/// state there has the given `hash`.
pub fn record<G: Game>(
    mut recorder: Recorder,
    (title, rules): (Title, Rules),
    (mut world, facts): (World<G>, impl Iterator<Item = (u64, FactOf<G>)>),
    (end, hash): (u64, u64),
) -> Result<(), Error> {
    let (mut facts, mut record) = (facts.peekable(), Record::default());
    recorder.begin(
        Title { rules: Some(rules.into()), setup: world.setup().json(), ..title },
        (world.tick(), encode_snapshot(&world)?.message),
    )?;
    while world.tick() < end {
        let mut run = Run { end: rules.checkpoint_after(world.tick()), ..Run::default() };
        for tick in world.tick()..run.end {
            let tick_facts: Vec<_> = std::iter::from_fn(|| facts.next_if(|(at, _)| *at == tick))
                .map(|(_, fact)| fact)
                .collect();
            world.step(&tick_facts, &mut record)?;
            for fact in &tick_facts {
                run.facts.push(
                    encode_fact::<G>(tick, fact)
                        .map_err(|cause| GameError::unsavable(tick, cause))?,
                );
            }
        }
        let snapshot = encode_snapshot(&world)?;
        recorder.add(Run { hash: Some(snapshot.hash), ..run }, Some(snapshot.message))?;
    }
    if world.hash()? != hash {
        return Err(Error::new(
            ErrorKind::Game,
            "the last state does not follow from the facts, so the recording is not of this run",
        ));
    }
    recorder.finish()
}
