//! Turns recorded runs into the same feed that the original host produced.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::{AreaId, Moment};
use hushnet_proto::Run;
use hushnet_protocol::{AreaJournal, Rules, base_of};
use hushnet_sim::{GameError, Setup};

use super::{AreaSettings, Authority};
use crate::{
    clock::HostClock,
    game::HostedGame,
    relay::{FanoutInput, FeedSource},
};

/// An area that replays recorded runs, and accepts no new facts.
pub struct RecordingFeed(Authority);

impl RecordingFeed {
    /// Starts from a checkpoint's snapshot at `now`. Also returns the first inputs for the fan-out.
    /// `end` is the tick after the recording's last.
    /// `creation_id` should be random, because clients use it to tell one playback from another.
    pub fn new(
        game: &dyn HostedGame,
        (snapshot, setup): (Bytes, &Setup),
        (rules, end): (Rules, u64),
        creation_id: u64,
        now: Moment,
    ) -> Result<(Self, [FanoutInput; 3]), GameError> {
        let state = game.load(snapshot, setup)?;
        let snapshot = state.snapshot()?;
        let journal = AreaJournal::from(base_of(game.id(), rules, &snapshot, setup));
        let settings = AreaSettings { rules, ..AreaSettings::default() };
        let source = FeedSource {
            rules,
            clock: HostClock::reading(rules.time_of(state.tick()), now),
            lineage: journal.lineage(creation_id),
            epoch: creation_id,
            lease_epoch: 0,
            host: String::new(),
            resumes_at: 0,
            is_paused: false,
            setup_hash: setup.hash(),
            delay: Duration::ZERO,
            idle_limit: Duration::ZERO,
            recording_end: Some(end),
        };
        let opening = [
            FanoutInput::Setup(setup.clone()),
            FanoutInput::Source(source),
            FanoutInput::Snapshot(snapshot),
        ];
        let area = AreaId::default();
        Ok((
            Self(Authority::new(game.id(), &area, state, &journal, &settings, Duration::ZERO)),
            opening,
        ))
    }

    /// The next tick to run.
    pub fn tick(&self) -> u64 {
        self.0.state().tick()
    }

    /// Executes the next run, and returns the resulting inputs for the fan-out.
    pub fn run(
        &mut self,
        run: &Run,
    ) -> Result<impl Iterator<Item = FanoutInput> + use<>, GameError> {
        let (batch, snapshot) = self.0.replay(run)?;
        Ok([FanoutInput::Batch(batch)].into_iter().chain(snapshot.map(FanoutInput::Snapshot)))
    }
}
