//! Turns recorded runs into a feed, as the host did that first ran them.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::Moment;
use hushnet_proto::Run;
use hushnet_protocol::{AreaJournal, Rules, base_of};
use hushnet_sim::GameError;

use super::{AreaSettings, Authority};
use crate::{
    clock::HostClock,
    game::HostedGame,
    relay::{FanoutInput, FeedSource},
};

/// An area that takes no facts but those of its past.
pub struct RecordingFeed(Authority);

impl RecordingFeed {
    /// Goes on from a checkpoint at `now`, and returns the feed's first mail. The birth is random.
    pub fn new(
        game: &dyn HostedGame,
        snapshot: Bytes,
        rules: Rules,
        creation_id: u64,
        now: Moment,
    ) -> Result<(Self, [FanoutInput; 2]), GameError> {
        let state = game.load(snapshot)?;
        let snapshot = state.snapshot()?;
        let saved = AreaJournal::from(base_of(game.id(), rules, &snapshot));
        let settings = AreaSettings { rules, ..AreaSettings::default() };
        let source = FeedSource {
            rules,
            clock: HostClock::reading(rules.time_of(state.tick()), now),
            lineage: saved.lineage(creation_id),
            epoch: creation_id,
            lease_epoch: 0,
            host: String::new(),
            halt: (0, false),
        };
        let opening =
            [FanoutInput::Source(source), FanoutInput::Snapshot(snapshot)];
        Ok((Self(Authority::new(game.id(), state, &saved, &settings, Duration::ZERO)), opening))
    }

    /// The next tick to run.
    pub fn tick(&self) -> u64 {
        self.0.state().tick()
    }

    /// The feed's mail for the next run.
    pub fn run(
        &mut self,
        run: &Run,
    ) -> Result<impl Iterator<Item = FanoutInput> + use<>, GameError> {
        let (batch, snapshot) = self.0.replay(run)?;
        Ok([FanoutInput::Batch(batch)].into_iter().chain(snapshot.map(FanoutInput::Snapshot)))
    }
}
