//! How an area's parts start. A new area, one that wakes, one whose host was killed and one that is
//! handed over all start the same way.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hushnet_base::{AreaId, Moment, StateMachine, limits, player_id};
use hushnet_proto::{Batch, Controls, Fact};
use hushnet_protocol::{
    AreaJournal, Rules,
    codec::EncodedSnapshot,
};
use hushnet_sim::GameError;

use super::{
    AreaMessages, AreaSettings, Authority, PlayerLinks, Sequencer, SequencerInput, Snapshots,
    messages::AuthorityInput, sequencer::Inheritance,
};
use crate::{
    clock::HostClock,
    game::HostedGame,
    relay::{Fanout, FanoutInput, FeedSource},
};

/// What a host starts an area from.
#[derive(Clone, Debug)]
pub struct ResumeState {
    /// Its journal.
    pub saved: AreaJournal,
    /// What operators have set, and who waits for a seat.
    pub controls: Controls,
    /// The epoch of its shard's Lease, or 0.
    pub lease_epoch: u64,
    /// The rest, if it was running on another host just now.
    pub warm: Option<StandbyState>,
}

/// What a standby holds beside the journal.
#[derive(Clone, Debug)]
pub struct StandbyState {
    /// The snapshot of the journal's last checkpoint, which spares replaying it all.
    pub(crate) checkpoint: Option<Bytes>,
    pub(crate) feed: Vec<Batch>,
}

impl From<AreaJournal> for ResumeState {
    fn from(saved: AreaJournal) -> Self {
        Self { saved, controls: Controls::default(), lease_epoch: 0, warm: None }
    }
}

impl ResumeState {
    /// What a standby held, if its feed reaches as far back as a replay of the journal would bring it.
    fn shortcut(&self, rules: &Rules) -> Option<(&Bytes, &[Batch])> {
        let StandbyState { checkpoint, feed } = self.warm.as_ref()?;
        let needed = self.saved.end().saturating_sub(rules.ticks_in(limits::RESUMABLE));
        let reaches_back = feed.first()?.first_tick <= needed.max(self.saved.first_tick());
        Some((checkpoint.as_ref().filter(|_| reaches_back)?, feed))
    }
}

/// The parts of one area.
pub struct AreaMachines {
    /// Links, liveness and clock samples.
    pub gate: PlayerLinks,
    /// Seats, deltas and seals.
    pub sequencer: Sequencer,
    /// The game and the feed's filter.
    pub authority: Authority,
    /// Snapshot transfers.
    pub snapshots: Snapshots,
    /// Letters to and from other areas.
    pub area_messages: AreaMessages,
    /// The watchers.
    pub relay: Fanout,
}

/// Where a journal leads.
struct Replayed {
    authority: Authority,
    feed: Vec<FanoutInput>,
    /// The last checkpoint, and the facts since.
    snapshot: EncodedSnapshot,
    since: Vec<Fact>,
}

fn replay(
    game: &dyn HostedGame,
    settings: &AreaSettings,
    resume: &ResumeState,
    delay: Duration,
) -> Result<Replayed, GameError> {
    let (saved, shortcut) = (&resume.saved, resume.shortcut(&settings.rules));
    saved.check(game.id(), &settings.rules)?;
    let (message, held) = shortcut.unwrap_or((&saved.base.snapshot, &[]));
    let state = game.load(message.clone())?;
    let (start, mut snapshot, mut since) = (state.tick(), state.snapshot()?, Vec::new());
    let mut authority = Authority::new(game.id(), state, saved, settings, delay);
    let held_from = held.first().map_or(start, |batch| batch.first_tick);
    let stored = saved.base.feed.iter().filter(|batch| batch.first_tick < held_from);
    let past = stored.chain(held.iter().filter(|batch| batch.first_tick < start));
    let mut feed: Vec<_> =
        past.inspect(|batch| authority.remember(batch)).cloned().map(FanoutInput::Batch).collect();
    feed.push(FanoutInput::Snapshot(snapshot.clone()));
    for run in saved.runs.iter().skip_while(|run| shortcut.is_some() && run.end <= start) {
        let (batch, checkpoint) = authority.replay(run)?;
        feed.push(FanoutInput::Batch(batch));
        since.extend(run.facts.iter().cloned());
        if let Some(checkpoint) = checkpoint {
            feed.push(FanoutInput::Snapshot(checkpoint.clone()));
            (snapshot, since) = (checkpoint, Vec::new());
        }
    }
    Ok(Replayed { authority, feed, snapshot, since })
}

/// Continues a journal as a new history, because later ticks may have been released and then lost.
pub fn revive(
    game: &dyn HostedGame,
    saved: AreaJournal,
    settings: &AreaSettings,
) -> Result<AreaJournal, GameError> {
    let Replayed { authority, .. } = replay(game, settings, &saved.into(), Duration::ZERO)?;
    Ok(authority.revived(settings.epoch)?.into())
}

impl AreaMachines {
    /// Replays what was saved, and goes on from its last seal at `now`, as if no time had passed.
    /// The settings must be valid, and their `start_in` counts from the origin of the clock.
    pub fn new(
        game: &Arc<dyn HostedGame>,
        now: impl FnOnce() -> Moment,
        area: &AreaId,
        settings: &AreaSettings,
        resume: &ResumeState,
        mut relay: Fanout,
    ) -> Result<Self, GameError> {
        let (controls, rules) = (&resume.controls, settings.rules);
        let delay = controls.broadcast_delay_ms.map_or(relay.delay(), |ms| {
            Duration::from_millis(ms.into()).min(limits::LONGEST_DELAY)
        });
        let Replayed { mut authority, feed, snapshot, since } =
            replay(&**game, settings, resume, delay)?;
        authority.begin(settings.epoch, controls.commands.clone());
        let (now, state) = (now(), authority.state());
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
            epoch: settings.epoch,
            lease_epoch: resume.lease_epoch,
            host: settings.address.clone(),
            halt: (0, false),
        };
        let batch_of = |mail: &FanoutInput| match mail {
            FanoutInput::Batch(batch) => Some(batch.clone()),
            _ => None,
        };
        let inheritance = Inheritance {
            checkpoint: snapshot.tick,
            facts: since,
            feed: feed.iter().filter_map(batch_of).collect(),
            queue: controls.queue.iter().copied().map(player_id).collect(),
            players_are_coming: resume.warm.is_some(),
        };
        let mut sequencer =
            Sequencer::new(game.clone(), now, settings, (area.clone(), source.clone()), state, inheritance);
        let opening = [FanoutInput::Delay(delay), FanoutInput::Source(source)];
        opening.into_iter().chain(feed).for_each(|mail| relay.handle(now, mail));
        if controls.paused || !wait.is_zero() {
            sequencer.handle(now, SequencerInput::Halt((!controls.paused).then_some(wait)));
        }
        // No link is welcomed with a clock that runs, if it is to stand.
        let source = sequencer.source().clone();
        relay.handle(now, FanoutInput::Source(source.clone()));
        let halted = sequencer.halted(now);
        let area_messages = AreaMessages::new(game.id(), area.clone(), state.message_state().clone());
        authority.handle(now, AuthorityInput::Halted(halted));
        Ok(Self {
            gate: PlayerLinks::new(settings, source),
            sequencer,
            area_messages,
            snapshots: Snapshots::new(snapshot),
            authority,
            relay,
        })
    }
}
