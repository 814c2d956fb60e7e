//! Turns recorded runs into a feed, as the host did that first ran them.

use std::time::Duration;

use hushnet_base::Moment;
use hushnet_proto::Run;
use hushnet_protocol::{AreaJournal, Rules, codec::encode_snapshot};
use hushnet_sim::{Game, GameError, World};

use super::{AreaSettings, Authority};
use crate::{
    clock::HostClock,
    relay::{FanoutInput, FeedSource},
};

/// An area that takes no facts but those of its past.
pub struct RecordingFeed<G: Game>(Authority<G>);

impl<G: Game> RecordingFeed<G> {
    /// Goes on from a checkpoint at `now`, and returns the feed's first mail. The birth is random.
    pub fn new(
        world: World<G>,
        rules: Rules,
        creation_id: u64,
        now: Moment,
    ) -> Result<(Self, [FanoutInput; 2]), GameError> {
        let (saved, settings) =
            (AreaJournal::new(rules, &world)?, AreaSettings { rules, ..AreaSettings::default() });
        let source = FeedSource {
            rules,
            clock: HostClock::reading(rules.time_of(world.tick()), now),
            lineage: saved.lineage(creation_id),
            epoch: creation_id,
            lease_epoch: 0,
            host: String::new(),
            halt: (0, false),
        };
        let opening =
            [FanoutInput::Source(source), FanoutInput::Snapshot(encode_snapshot(&world)?)];
        Ok((Self(Authority::new(world, &saved, &settings, Duration::ZERO)), opening))
    }

    /// The feed's mail for the next run.
    pub fn run(
        &mut self,
        run: &Run,
    ) -> Result<impl Iterator<Item = FanoutInput> + use<G>, GameError> {
        let (batch, snapshot) = self.0.replay(run)?;
        Ok([FanoutInput::Batch(batch)].into_iter().chain(snapshot.map(FanoutInput::Snapshot)))
    }
}
