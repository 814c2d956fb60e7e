//! A peer's rollback part. The game loop calls it directly, and when no loop does, its timeouts
//! keep the game running.

mod inputs;
mod local_facts;
mod stepping;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use hushnet_base::{Error, ErrorKind, Moment, PlayerId};
use hushnet_proto::{CheckpointSummary, Claim};
use hushnet_protocol::{AreaTime, Rules, codec::encode_input};
use hushnet_sim::{Facts, Game, GameError, Timeline, World};

use super::{
    PeerSettings,
    clock::SharedClock,
    history::{History, HistoryEvent},
    link_state::{Reach, Role},
    local_player::LocalPlayer,
    messages::{MeshOutput, TransferCause},
    validation::Transfer,
};
use crate::{
    frame::{CommandId, Frame, Stats, Status},
    input_delay::{DelayControl, InputDelay},
    pending_frame::PendingFrame,
};

/// What a peer has once it has a state.
struct RunningState<G: Game> {
    timeline: Timeline<G>,
    chronicle: History<G>,
    adopted_at: Moment,
}

/// Owns the timeline, and the local players who write to it.
pub struct Session<G: Game> {
    settings: PeerSettings,
    rules: Rules,
    clock: Option<SharedClock>,
    /// The last reading, below which none may fall.
    time: AreaTime,
    history: Option<RunningState<G>>,
    /// Facts that came too late, or before the first state. Another history may have taken them.
    missed: Facts<G>,
    /// A transfer that waits for the clock.
    offer: Option<(Box<Transfer<G>>, TransferCause)>,
    reach: Reach,
    authors: Vec<LocalPlayer<G>>,
    delay: DelayControl,
    /// What the other peers are told, and when this one last stopped being passive.
    role: Role,
    announced_at: Moment,
    /// The ticks that were due at the last step, and the tick that facts are made for.
    due: u64,
    target: u64,
    /// Since when each disconnected player's seat is held.
    held: BTreeMap<PlayerId, Moment>,
    /// The start of its simulation's age.
    born: AreaTime,
    open: Option<Claim>,
    replayed: u64,
    transfers: u64,
    /// Whether the recovery part has to be told of a change.
    changed: bool,
    stepped_at: Moment,
    keeps_history_events: bool,
    stage: PendingFrame<G>,
    failure: Option<Error>,
    out: VecDeque<MeshOutput<G>>,
}

impl<G: Game> Session<G> {
    pub(super) fn new(settings: PeerSettings, clock: Option<SharedClock>) -> Self {
        Self {
            rules: settings.mesh_rules.rules,
            clock,
            time: AreaTime::MIN,
            history: None,
            missed: Facts::default(),
            offer: None,
            reach: Reach::default(),
            authors: settings
                .peer
                .players()
                .into_iter()
                .map(|id| LocalPlayer::new(id, settings.peer.instance as u8))
                .collect(),
            delay: DelayControl::new(settings.peer.input_delay),
            role: Role::Passive,
            announced_at: Moment::ZERO,
            due: 0,
            target: 0,
            held: BTreeMap::new(),
            born: 0,
            open: None,
            replayed: 0,
            transfers: 0,
            changed: false,
            stepped_at: Moment::ZERO,
            keeps_history_events: false,
            stage: PendingFrame::default(),
            failure: None,
            out: VecDeque::new(),
            settings,
        }
    }

    pub(super) fn found(&mut self, now: Moment, world: World<G>) -> Result<(), GameError> {
        let checkpoint_summary = CheckpointSummary {
            tick: world.tick(),
            hash: world.hash()?,
            ..CheckpointSummary::default()
        };
        let (sealed, facts, trail) = (world.tick(), Facts::default(), Vec::new());
        let transfer = Transfer { world: world.alone(), checkpoint_summary, facts, sealed, trail };
        self.adopt(now, transfer, TransferCause::CatchUp)?;
        self.flush();
        Ok(())
    }

    /// Takes in corrections, asks each local player's intent on the corrected state, and runs
    /// the ticks that are due. There is no frame before the first state.
    pub fn frame(
        &mut self,
        now: Moment,
        mut intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Option<Frame<G>>, Error> {
        self.guard(|session| {
            session.history.as_mut().map_or(Ok(None), |h| h.timeline.correct()).map(drop)
        });
        self.check()?;
        let Some(RunningState { timeline, .. }) = &self.history else { return Ok(None) };
        for (slot, author) in self.authors.iter_mut().enumerate() {
            let intent = intent(slot, timeline.present().game());
            if let Some(changed) = intent.as_ref().filter(|_| intent != author.intent) {
                encode_input::<G>(changed)?;
            }
            author.set_intent(now, intent);
        }
        self.stage.framed_at = Some(now);
        self.guard(|session| session.step(now));
        self.check()?;
        let (status, area) = (self.status(now), &self.settings.peer.area);
        let shown = |h: &RunningState<G>| {
            self.stage.frame(&h.timeline, area, &self.rules, self.time, status)
        };
        Ok(self.history.as_ref().map(shown))
    }

    /// Issues a local player's command, for the next tick plus the input delay.
    pub fn command(
        &mut self,
        now: Moment,
        slot: usize,
        command: G::Command,
    ) -> Result<CommandId, Error> {
        self.check()?;
        let due = self.read_clock(now).map_or(0, |time| self.rules.ticks_due(time));
        let tick = self.aim(due);
        let Some(author) = self.authors.get_mut(slot) else {
            return Err(Error::new(ErrorKind::Invalid, format!("there is no local player {slot}")));
        };
        let id = author.command(now, tick, command)?;
        self.author(now, tick);
        self.flush();
        Ok(id)
    }

    /// Gives up all seats now.
    pub fn leave(&mut self, now: Moment) {
        self.guard(|session| session.step(now));
        let tick = self.aim(self.due);
        self.resign(tick);
    }

    /// Changes the input delay. It grows at once, and shrinks by a tick every other tick.
    pub fn set_input_delay(&mut self, delay: InputDelay) -> Result<(), Error> {
        delay.validate()?;
        self.delay.set(delay);
        Ok(())
    }

    /// The error that ended this peer, if one has.
    pub fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// The timeline, once there is a state.
    pub fn timeline(&self) -> Option<&Timeline<G>> {
        self.history.as_ref().map(|history| &history.timeline)
    }

    /// What has become of the final history since the last call. The first call starts to keep
    /// them, and must come before the first step.
    pub fn history_events(&mut self) -> Vec<HistoryEvent<G>> {
        self.keeps_history_events = true;
        let Some(RunningState { chronicle, .. }) = &mut self.history else { return Vec::new() };
        let kept = chronicle.history_events.replace(Vec::new());
        kept.unwrap_or_else(|| vec![HistoryEvent::Adopted(chronicle.last().0.clone())])
    }

    /// What this peer has done so far.
    pub fn stats(&self) -> Stats {
        let stats = self.stage.stats(self.timeline());
        Stats { input_delay: self.delay.ticks(), round_trip: self.reach.round_trip, ..stats }
    }

    /// How many states, facts, commands, effects and events are held.
    pub fn footprint(&self) -> usize {
        let history =
            self.history.as_ref().map_or(0, |h| h.timeline.footprint() + h.chronicle.footprint());
        let authors: usize = self.authors.iter().map(LocalPlayer::footprint).sum();
        history + authors + self.missed.count() + self.held.len() + self.stage.footprint()
    }

    /// Injects a fault: see [`World::corrupt`].
    pub fn corrupt(&mut self) {
        self.guard(|session| session.history.as_mut().map_or(Ok(()), |h| h.timeline.corrupt()));
    }

    /// Runs game code, keeps its error for good, and passes on what came of it.
    fn guard(&mut self, work: impl FnOnce(&mut Self) -> Result<(), GameError>) {
        if self.failure.is_none() {
            self.failure = work(self).err().map(Error::from);
        }
        self.flush();
    }

    fn read_clock(&mut self, now: Moment) -> Option<AreaTime> {
        self.time = self.time.max(self.clock?.read(now));
        Some(self.time)
    }

    /// Whether it counts in verdicts.
    fn has_seat(&self) -> bool {
        let is_final = |player| {
            self.timeline().is_some_and(|t| t.final_state().roster().seat(player).is_some())
        };
        self.authors.iter().any(|author| author.seated || is_final(author.player))
    }

    fn status(&self, now: Moment) -> Status {
        let wait = self.rules.time_of(self.rules.first_tick).saturating_sub(self.time);
        match () {
            _ if wait > 0 => Status::Starting { starts_in: Duration::from_micros(wait as u64) },
            _ if self.authors.iter().any(|author| author.seated) => Status::Playing,
            _ if self.authors.iter().any(|author| author.wants_seat(now)) => Status::Joining,
            _ if self.reach.peers.len() > 1 => Status::Watching,
            _ => Status::Reconnecting,
        }
    }
}
