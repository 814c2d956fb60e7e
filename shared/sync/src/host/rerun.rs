//! Turns recorded runs into a feed, as the host did that first ran them.

use std::time::Duration;

use hushnet_proto::Run;
use hushnet_sim::{Game, GameError, World};

use super::{AreaSettings, Authority, HostClock, Saved};
use crate::{
    Moment, Rules,
    codec::encode_snapshot,
    relay::{FanoutMail, Source},
};

/// An area that takes no facts but those of its past.
pub struct Rerun<G: Game>(Authority<G>);

impl<G: Game> Rerun<G> {
    /// Goes on from a checkpoint at `now`, and returns the feed's first mail. The birth is random.
    pub fn new(
        world: World<G>,
        rules: Rules,
        birth: u64,
        now: Moment,
    ) -> Result<(Self, [FanoutMail; 2]), GameError> {
        let (saved, settings) =
            (Saved::new(rules, &world)?, AreaSettings { rules, ..AreaSettings::default() });
        let source = Source {
            rules,
            clock: HostClock::reading(rules.time_of(world.tick()), now),
            lineage: saved.lineage(birth),
            epoch: birth,
            lease_epoch: 0,
            host: String::new(),
            halt: (0, false),
        };
        let opening = [FanoutMail::Source(source), FanoutMail::Snapshot(encode_snapshot(&world)?)];
        Ok((Self(Authority::new(world, &saved, &settings, Duration::ZERO)), opening))
    }

    /// The feed's mail for the next run.
    pub fn run(
        &mut self,
        run: &Run,
    ) -> Result<impl Iterator<Item = FanoutMail> + use<G>, GameError> {
        let (batch, snapshot) = self.0.replay(run)?;
        Ok([FanoutMail::Batch(batch)].into_iter().chain(snapshot.map(FanoutMail::Snapshot)))
    }
}
