//! How an area's parts start. A new area, one that wakes, one whose host was killed and one that is
//! handed over all start the same way.

use std::time::Duration;

use bytes::Bytes;
use hushnet_proto::{Batch, Fact};
use hushnet_sim::{AreaId, Game, GameError};

use super::{
    AreaSettings, Authority, Gate, HostClock, Office, Saved, Sequencer, SequencerMail, Snapshots,
};
use crate::{
    Moment, Part,
    codec::{Snapshot, decode_snapshot, encode_snapshot},
    relay::{Fanout, FanoutMail, Source},
};

/// What a host starts an area from.
#[derive(Clone, Debug)]
pub struct Resume {
    /// Its journal.
    pub saved: Saved,
    /// The epoch of its shard's Lease, or 0.
    pub lease_epoch: u64,
    /// The rest, if it was running on another host just now.
    pub warm: Option<Warm>,
}

/// What a standby holds beside the journal.
#[derive(Clone, Debug)]
pub struct Warm {
    /// The snapshot of the journal's last checkpoint, which spares replaying it all.
    pub(crate) checkpoint: Option<Bytes>,
    pub(crate) feed: Vec<Batch>,
    /// The time until the next tick, unless an operator has paused the area.
    pub(crate) wait: Option<Duration>,
    pub(crate) delay: Option<Duration>,
}

impl From<Saved> for Resume {
    fn from(saved: Saved) -> Self {
        Self { saved, lease_epoch: 0, warm: None }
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
}

/// Where a journal leads.
struct Replayed<G: Game> {
    authority: Authority<G>,
    feed: Vec<FanoutMail>,
    /// The last checkpoint, and the facts since.
    snapshot: Snapshot,
    since: Vec<Fact>,
}

fn replay<G: Game>(settings: &AreaSettings, resume: &Resume) -> Result<Replayed<G>, GameError> {
    let Resume { saved, warm, .. } = resume;
    saved.check::<G>(&settings.rules)?;
    let checkpoint = warm.as_ref().and_then(|warm| warm.checkpoint.as_ref());
    let world = decode_snapshot::<G>(checkpoint.unwrap_or(&saved.base.snapshot).clone())?;
    let (start, mut snapshot, mut since) = (world.tick(), encode_snapshot(&world)?, Vec::new());
    let mut authority = Authority::new(world, saved, settings);
    let past = warm.iter().flat_map(|warm| &warm.feed).filter(|batch| batch.first_tick < start);
    let mut feed: Vec<_> = past.cloned().map(FanoutMail::Batch).collect();
    feed.push(FanoutMail::Snapshot(snapshot.clone()));
    for run in saved.runs.iter().skip_while(|run| checkpoint.is_some() && run.end <= start) {
        let (batch, checkpoint) = authority.replay(run)?;
        feed.push(FanoutMail::Batch(batch));
        since.extend(run.facts.iter().cloned());
        if let Some(checkpoint) = checkpoint {
            feed.push(FanoutMail::Snapshot(checkpoint.clone()));
            (snapshot, since) = (checkpoint, Vec::new());
        }
    }
    Ok(Replayed { authority, feed, snapshot, since })
}

impl Saved {
    /// Goes on from its end as another history, because later ticks may have been released and lost.
    pub fn revive<G: Game>(self, settings: &AreaSettings) -> Result<Self, GameError> {
        Ok(replay::<G>(settings, &self.into())?.authority.revived(settings.epoch)?.into())
    }
}

impl<G: Game> Parts<G> {
    /// Replays what was saved, and goes on from its last seal at `now`, as if no time had passed.
    /// The settings must be valid.
    pub fn new(
        now: impl FnOnce() -> Moment,
        area: &AreaId,
        settings: &AreaSettings,
        resume: &Resume,
        mut relay: Fanout,
    ) -> Result<Self, GameError> {
        let Replayed { authority, feed, snapshot, since } = replay::<G>(settings, resume)?;
        let (now, world, rules, warm) = (now(), authority.world(), settings.rules, &resume.warm);
        let is_new = world.tick() == rules.first_tick && warm.is_none();
        let wait = if is_new { settings.start_in } else { Duration::ZERO };
        let revival = resume.saved.base.revival;
        let source = Source {
            rules,
            clock: HostClock::reading(rules.time_of(world.tick()), now + wait),
            birth: revival.map_or(world.post().birth, |revival| revival.birth),
            born_at: revival.map_or(rules.first_tick, |revival| revival.tick),
            epoch: settings.epoch,
            lease_epoch: resume.lease_epoch,
            host: settings.address.clone(),
            halt: (0, false),
        };
        let delay = warm.as_ref().and_then(|warm| warm.delay).map(FanoutMail::Delay);
        let opening = delay.into_iter().chain([FanoutMail::Source(source.clone())]);
        opening.chain(feed).for_each(|mail| relay.handle(now, mail));
        let (place, past) = ((area.clone(), source.clone()), (snapshot.tick, since));
        let mut sequencer = Sequencer::new(now, settings, place, (world, warm.is_some()), past);
        if let Some(Warm { wait, .. }) = warm.as_ref().filter(|w| w.wait != Some(Duration::ZERO)) {
            sequencer.handle(now, SequencerMail::Halt(*wait));
        }
        Ok(Self {
            gate: Gate::new(settings, source),
            sequencer,
            office: Office::new(G::ID, area.clone(), world.post().clone()),
            snapshots: Snapshots::new(snapshot),
            authority,
            relay,
        })
    }
}
