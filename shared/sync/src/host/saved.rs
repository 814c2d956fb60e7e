//! What is kept of an area, and how its parts start from that. A new area, one that wakes and one
//! whose host was killed all start the same way.

use std::time::Duration;

use hushnet_proto::{Base, Run};
use hushnet_sim::{AreaId, Game, GameError, World};

use super::{
    AreaSettings, Authority, Gate, HostClock, Office, Ran, Sequencer, Snapshots, authority::base_of,
};
use crate::{
    Moment, Part, Rules,
    codec::{decode_snapshot, encode_snapshot, printable},
    relay::{Fanout, FanoutMail, Source},
};

/// A base, and every run that was journalled after it.
#[derive(Clone, Debug)]
pub struct Saved {
    /// The start.
    pub base: Base,
    /// The rest.
    pub runs: Vec<Run>,
}

impl Saved {
    /// An area at its first tick.
    pub fn new<G: Game>(rules: Rules, world: &World<G>) -> Result<Self, GameError> {
        Ok(Self {
            base: base_of::<G>(rules, &encode_snapshot(world)?, Vec::new()),
            runs: Vec::new(),
        })
    }

    /// Keeps a run.
    pub fn append(&mut self, ran: &Ran) {
        match &ran.base {
            Some(base) => *self = Self { base: base.clone(), runs: Vec::new() },
            None => self.runs.push(ran.run.clone()),
        }
    }

    /// Checks that it was written by this game, on this grid of ticks.
    fn check<G: Game>(&self, rules: &Rules) -> Result<(), GameError> {
        let kept = self.base.rules.unwrap_or_default();
        let describe = |game: &str, rate: u32, checkpoint: u32| {
            format!("{game} at {rate} ticks a second and {checkpoint} per checkpoint")
        };
        let theirs = describe(&printable(&self.base.game), kept.tick_rate, kept.checkpoint_ticks);
        let ours = describe(G::ID, rules.tick_rate, rules.checkpoint_ticks);
        let differs = || GameError::unreadable(format!("it is of {theirs}, but this is {ours}"));
        (theirs == ours).then_some(()).ok_or_else(differs)
    }
}

/// The parts of one area.
pub struct Parts<G: Game> {
    /// Links, liveness and clock samples.
    pub gate: Gate,
    /// Seats, deltas and seals.
    pub sequencer: Sequencer,
    /// The game and the feed's filter.
    pub authority: Authority<G>,
    /// Snapshot transfers.
    pub snapshots: Snapshots,
    /// Letters to and from other areas.
    pub office: Office,
    /// The watchers.
    pub relay: Fanout,
    /// The area's clock.
    pub clock: HostClock,
}

impl<G: Game> Parts<G> {
    /// Replays what was saved, and goes on from its last seal at `now`, as if no time had passed.
    /// The settings must be valid.
    pub fn new(
        now: impl FnOnce() -> Moment,
        area: &AreaId,
        settings: &AreaSettings,
        saved: &Saved,
        mut relay: Fanout,
    ) -> Result<Self, GameError> {
        let rules = settings.rules;
        saved.check::<G>(&rules)?;
        let world = decode_snapshot::<G>(saved.base.snapshot.clone())?;
        let mut snapshot = encode_snapshot(&world)?;
        let mut authority = Authority::new(world, &saved.base.ballots, settings);
        let (mut feed, mut since) = (vec![FanoutMail::Snapshot(snapshot.clone())], Vec::new());
        for run in &saved.runs {
            let (batch, checkpoint) = authority.replay(run)?;
            if batch.hash != run.hash {
                let cause =
                    format!("its replay differs at tick {}: is the game deterministic?", run.end);
                return Err(GameError::unreadable(cause));
            }
            feed.push(FanoutMail::Batch(batch));
            since.extend(run.facts.iter().cloned());
            if let Some(checkpoint) = checkpoint {
                feed.push(FanoutMail::Snapshot(checkpoint.clone()));
                (snapshot, since) = (checkpoint, Vec::new());
            }
        }
        let (now, world) = (now(), authority.world());
        let wait =
            if world.tick() == rules.first_tick { settings.start_in } else { Duration::ZERO };
        let clock = HostClock::reading(rules.time_of(world.tick()), now + wait);
        let (birth, host) = (world.post().birth, settings.address.clone());
        let source = Source { rules, clock, birth, epoch: settings.epoch, host, halt: (0, false) };
        relay.handle(now, FanoutMail::Source(source.clone()));
        feed.into_iter().for_each(|mail| relay.handle(now, mail));
        Ok(Self {
            gate: Gate::new(settings, source.clone()),
            sequencer: Sequencer::new(
                now,
                settings,
                (area.clone(), source),
                world,
                (snapshot.tick, since),
            ),
            office: Office::new(G::ID, area.clone(), world.post().clone()),
            snapshots: Snapshots::new(snapshot),
            authority,
            relay,
            clock,
        })
    }
}
