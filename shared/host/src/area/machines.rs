//! Builds an area's state machines from its journal. The same code starts a new area, wakes a
//! sleeping one, and takes over an area from another host.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_base::{AreaId, Moment, StateMachine, limits, player_id};
use hushnet_proto::{Batch, Controls, Fact};
use hushnet_protocol::{AreaJournal, Rules, codec::EncodedSnapshot};
use hushnet_sim::GameError;

use super::{
    AreaMessages, AreaSettings, Authority, PlayerLinks, Sequencer, SequencerInput, Snapshots,
    messages::AuthorityInput, sequencer::Recovered,
};
use crate::{
    clock::HostClock,
    game::HostedGame,
    relay::{Fanout, FanoutInput, FeedSource},
};

/// What a host starts an area from.
#[derive(Clone, Debug)]
pub struct ResumeState {
    /// The area's newest journal.
    pub journal: AreaJournal,
    /// What operators have set, and who waits for a seat.
    pub controls: Controls,
    /// The epoch of the shard's Lease, or 0 for a host outside a cluster.
    pub lease_epoch: u64,
    /// What this host held as the standby, if it is taking over an area that was running.
    pub standby: Option<StandbyState>,
}

/// What a standby holds of an area besides its journal.
#[derive(Clone, Debug)]
pub struct StandbyState {
    /// The snapshot of the journal's last checkpoint, which saves replaying the earlier runs.
    pub(crate) checkpoint: Option<Bytes>,
    pub(crate) feed: Vec<Batch>,
}

impl From<AreaJournal> for ResumeState {
    fn from(journal: AreaJournal) -> Self {
        Self { journal, controls: Controls::default(), lease_epoch: 0, standby: None }
    }
}

impl ResumeState {
    /// The standby's checkpoint and feed, if the replay can start from them. That requires the feed
    /// to reach back as far as clients may resume, or to the start of the journal.
    fn standby_checkpoint(&self, rules: &Rules) -> Option<(&Bytes, &[Batch])> {
        let StandbyState { checkpoint, feed } = self.standby.as_ref()?;
        let needed = self.journal.end().saturating_sub(rules.ticks_in(limits::RESUMABLE));
        let reaches_back = feed.first()?.first_tick <= needed.max(self.journal.first_tick());
        Some((checkpoint.as_ref().filter(|_| reaches_back)?, feed))
    }
}

/// The state machines of one area.
pub struct AreaMachines {
    /// Handles the players' links, their liveness and their pings.
    pub player_links: PlayerLinks,
    /// Assigns seats, forwards facts and seals ticks.
    pub sequencer: Sequencer,
    /// Runs the game, and produces the feed.
    pub authority: Authority,
    /// Sends snapshots to players.
    pub snapshots: Snapshots,
    /// Exchanges messages with other areas.
    pub area_messages: AreaMessages,
    /// Sends the feed to watchers and relays.
    pub relay: Fanout,
}

/// The result of replaying a journal.
pub(super) struct Replayed {
    pub authority: Authority,
    feed: Vec<FanoutInput>,
    /// The snapshot of the last checkpoint.
    snapshot: EncodedSnapshot,
    /// The facts from that checkpoint on.
    facts_since: Vec<Fact>,
}

pub(super) fn replay(
    game: &dyn HostedGame,
    area: &AreaId,
    settings: &AreaSettings,
    resume: &ResumeState,
    delay: Duration,
) -> Result<Replayed, GameError> {
    let journal = &resume.journal;
    let standby_checkpoint = resume.standby_checkpoint(&settings.rules);
    journal.check(game.id(), &settings.rules)?;
    let (message, standby_feed) = standby_checkpoint.unwrap_or((&journal.base.snapshot, &[]));
    let state = game.load(message.clone(), &journal.setup())?;
    let start = state.tick();
    let mut snapshot = state.snapshot()?;
    let mut facts_since = Vec::new();
    let mut authority = Authority::new(game.id(), area, state, journal, settings, delay);
    let standby_feed_start = standby_feed.first().map_or(start, |batch| batch.first_tick);
    let stored = journal.base.feed.iter().filter(|batch| batch.first_tick < standby_feed_start);
    let past = stored.chain(standby_feed.iter().filter(|batch| batch.first_tick < start));
    let mut feed: Vec<_> =
        past.inspect(|batch| authority.remember(batch)).cloned().map(FanoutInput::Batch).collect();
    feed.push(FanoutInput::Snapshot(snapshot.clone()));
    for run in
        journal.runs.iter().skip_while(|run| standby_checkpoint.is_some() && run.end <= start)
    {
        let (batch, checkpoint) = authority.replay(run)?;
        feed.push(FanoutInput::Batch(batch));
        facts_since.extend(run.facts.iter().cloned());
        if let Some(checkpoint) = checkpoint {
            feed.push(FanoutInput::Snapshot(checkpoint.clone()));
            snapshot = checkpoint;
            facts_since = Vec::new();
        }
    }
    Ok(Replayed { authority, feed, snapshot, facts_since })
}

impl AreaMachines {
    /// Replays the journal, and sets the area's clock to continue from the last seal as if no time
    /// had passed. `now` is called once the replay is done.
    ///
    /// The settings must be valid. Their `start_in` counts from the origin of the host's clock.
    pub fn new(
        game: &Arc<dyn HostedGame>,
        now: impl FnOnce() -> Moment,
        area: &AreaId,
        settings: &AreaSettings,
        resume: &ResumeState,
        mut relay: Fanout,
    ) -> Result<Self, GameError> {
        let controls = &resume.controls;
        let rules = settings.rules;
        let delay = controls.broadcast_delay_ms.map_or(relay.delay(), |ms| {
            Duration::from_millis(ms.into()).min(limits::LONGEST_DELAY)
        });
        let Replayed { mut authority, feed, snapshot, facts_since } =
            replay(&**game, area, settings, resume, delay)?;
        authority.begin(settings.incarnation, controls.commands.clone());
        let now = now();
        let state = authority.state();
        let resumes_at = match controls.resumes_at_ms {
            Some(ms) => Duration::from_millis(ms).saturating_sub(settings.origin),
            None if state.tick() == rules.first_tick => settings.start_in,
            None => now,
        };
        let wait = resumes_at.saturating_sub(now).min(limits::LONGEST_WAIT);
        let source = FeedSource {
            rules,
            clock: HostClock::reading(rules.time_of(state.tick()), now),
            lineage: authority.lineage.clone(),
            epoch: settings.incarnation,
            lease_epoch: resume.lease_epoch,
            host: settings.address.clone(),
            resumes_at: 0,
            is_paused: false,
            setup_hash: state.setup().hash(),
            delay: Duration::ZERO,
            idle_limit: settings.idle_limit,
            recording_end: None,
        };
        let batch_of = |input: &FanoutInput| match input {
            FanoutInput::Batch(batch) => Some(batch.clone()),
            _ => None,
        };
        let recovered = Recovered {
            checkpoint: snapshot.tick,
            facts: facts_since,
            feed: feed.iter().filter_map(batch_of).collect(),
            queue: controls.queue.iter().copied().map(player_id).collect(),
            is_takeover: resume.standby.is_some(),
            stays_awake: state.stays_awake()?,
        };
        let mut sequencer = Sequencer::new(
            game.clone(),
            now,
            settings,
            (area.clone(), source.clone()),
            state,
            recovered,
        );
        let setup = state.setup().clone();
        let opening = [
            FanoutInput::Delay(delay),
            FanoutInput::Setup(setup.clone()),
            FanoutInput::Source(source),
        ];
        for input in opening.into_iter().chain(feed) {
            relay.handle(now, input);
        }
        if controls.paused || !wait.is_zero() {
            sequencer.handle(now, SequencerInput::Halt((!controls.paused).then_some(wait)));
        }
        // The halt above changes the clock. Pass the new one on at once, so that no link is
        // welcomed with a running clock while the area is halted.
        let source = sequencer.source().clone();
        relay.handle(now, FanoutInput::Source(source.clone()));
        let halted = sequencer.halted(now);
        let area_messages =
            AreaMessages::new(game.id(), area.clone(), state.message_state().clone());
        authority.handle(now, AuthorityInput::Halted(halted));
        Ok(Self {
            player_links: PlayerLinks::new(settings, source, setup),
            sequencer,
            area_messages,
            snapshots: Snapshots::new(snapshot),
            authority,
            relay,
        })
    }
}
