//! Runs a recording, and makes one from a list of facts.

use hushnet_base::{Error, ErrorKind};
use hushnet_proto::{self as proto, Run, Title};
use hushnet_protocol::{
    Rules,
    codec::{decode_fact, decode_snapshot, encode_fact, encode_snapshot},
};
use hushnet_sim::{FactOf, Facts, Game, GameError, QueryProfile, Record, World};
use hushnet_store::{Recorder, Recording};

use crate::{fields::differences, late_run::LateRun};

pub(crate) fn decode_facts<G: Game>(encoded: &[proto::Fact]) -> Result<Facts<G>, GameError> {
    let mut facts = Facts::default();
    for fact in encoded {
        facts.insert(fact.tick, decode_fact::<G>(fact).map_err(GameError::unreadable)?);
    }
    Ok(facts)
}

/// A state of the game that has this title.
pub(crate) fn decode_state<G: Game>(
    title: &Title,
    message: impl Into<Vec<u8>>,
) -> Result<World<G>, GameError> {
    decode_snapshot(message.into().into())
        .map(|world| if title.hostless { world.alone() } else { world })
}

/// A place in a recording. Every checkpoint that it passes is compared with the recorded hash.
pub struct Replay<'a, G: Game> {
    recording: &'a Recording,
    /// The state before the next tick.
    pub world: World<G>,
    /// How many checkpoints have matched.
    pub verified: u64,
    /// The last of them, or else the one that it has started from, and its hash.
    pub checkpoint: (u64, u64),
    runs: Box<dyn Iterator<Item = Run>>,
    /// The end of the present run, its hash and its facts.
    run: (u64, Option<u64>, Facts<G>),
    record: Record<G>,
}

impl<'a, G: Game> Replay<'a, G> {
    /// Goes to the state before a tick, from the last snapshot before that.
    pub fn at(recording: &'a Recording, tick: u64) -> Result<Self, Error> {
        let (start, end) = (recording.start(), recording.end);
        if !(start..=end).contains(&tick) {
            return Err(Error::new(
                ErrorKind::Invalid,
                format!("the recording has the ticks {start} to {end}, and not {tick}"),
            ));
        }
        let (snapshot, runs) = recording.from(tick);
        let world = decode_state::<G>(&recording.title, snapshot)?;
        let (checkpoint, run) =
            ((world.tick(), world.hash()?), (world.tick(), None, Facts::default()));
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

    /// Runs a tick, unless the recording has ended.
    fn run(&mut self) -> Result<bool, GameError> {
        if self.world.tick() >= self.run.0 {
            let Some(run) = self.runs.next() else { return Ok(false) };
            self.run = (run.end, run.hash, decode_facts(&run.facts)?);
        }
        self.world.step(self.run.2.at(self.world.tick()), &mut self.record).map(|()| true)
    }

    /// The same, and checks any checkpoint. After an error it is of no further use.
    pub fn step(&mut self) -> Result<bool, Error> {
        let (has_run, tick) = (self.run()?, self.world.tick());
        let Some(recorded) = self.run.1.filter(|_| has_run && tick == self.run.0) else {
            return Ok(has_run);
        };
        if self.world.hash()? != recorded {
            let (agreed, field) = (self.checkpoint.0, self.first_field().unwrap_or_default());
            let message = format!(
                "the replay leaves the recording between the ticks {agreed} and {tick}{field}: has the game changed, or is it not deterministic?"
            );
            return Err(Error::new(ErrorKind::Game, message));
        }
        (self.verified, self.checkpoint) = (self.verified + 1, (tick, recorded));
        Ok(true)
    }

    /// Words on what differs from the recording's next snapshot.
    fn first_field(&mut self) -> Option<String> {
        let tick = self.recording.snapshot_after(self.world.tick())?;
        while self.world.tick() < tick && self.run().ok()? {}
        let recorded = decode_state(&self.recording.title, self.recording.from(tick).0).ok()?;
        Some(format!(", and at {tick} {}", differences(&recorded, &self.world).ok()?.first()?))
    }
}

/// The profile of a game's queries, for one who hears of the rest of a recording 1 to 8 ticks late.
pub fn profile<G: Game>(mut replay: Replay<'_, G>) -> Result<Vec<QueryProfile>, Error> {
    let mut late = LateRun::new(replay.world.clone(), 1);
    while replay.step()? {
        late.step(replay.run.2.at(replay.world.tick() - 1))?;
    }
    Ok(late.timeline.queries())
}

/// Records what facts make of a state, up to a checkpoint that must have this hash.
pub fn record<G: Game>(
    mut recorder: Recorder,
    (title, rules): (Title, Rules),
    (mut world, facts): (World<G>, impl Iterator<Item = (u64, FactOf<G>)>),
    (end, hash): (u64, u64),
) -> Result<(), Error> {
    let (mut facts, mut record) = (facts.peekable(), Record::default());
    recorder.begin(
        Title { rules: Some(rules.into()), ..title },
        (world.tick(), encode_snapshot(&world)?.message),
    )?;
    while world.tick() < end {
        let mut run = Run { end: rules.checkpoint_after(world.tick()), ..Run::default() };
        for tick in world.tick()..run.end {
            let own: Vec<_> = std::iter::from_fn(|| facts.next_if(|(at, _)| *at == tick))
                .map(|(_, fact)| fact)
                .collect();
            world.step(&own, &mut record)?;
            for fact in &own {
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
