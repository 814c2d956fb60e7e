//! A mesh peer's session, which runs the game. The game loop calls it directly. While no loop does,
//! the session's own timeouts keep the game running.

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
    link_state::{Reachability, Role},
    local_player::LocalPlayer,
    messages::{MeshOutput, TransferCause},
    validation::Transfer,
};
use crate::{
    Seating, Show, Situation,
    frame::{CommandId, Frame, Stats},
    input_delay::{DelayControl, InputDelay},
    pending_frame::PendingFrame,
    seat_choice::SeatChoice,
};

/// The part of a session that exists once it has a game state.
struct RunningState<G: Game> {
    timeline: Timeline<G>,
    history: History<G>,
    /// When the current history was adopted.
    adopted_at: Moment,
}

/// Owns the timeline, and the local players who write to it.
pub struct Session<G: Game> {
    settings: PeerSettings,
    rules: Rules,
    clock: Option<SharedClock>,
    /// The last reading of the clock. Later readings never fall below it.
    time: AreaTime,
    running: Option<RunningState<G>>,
    /// Facts that arrived too late, or before the first state. They are kept because a history that
    /// is adopted later may still accept them.
    missed: Facts<G>,
    /// A transfer that cannot be adopted until the shared clock is known.
    pending_transfer: Option<(Box<Transfer<G>>, TransferCause)>,
    reachability: Reachability,
    local_players: Vec<LocalPlayer<G>>,
    delay: DelayControl,
    /// The slack that was last reported to [`DeltaSync`](super::DeltaSync).
    slack: Duration,
    /// The role that is advertised to the other peers.
    role: Role,
    /// When this peer last stopped being passive.
    announced_at: Moment,
    /// The number of ticks that were due at the last step.
    due: u64,
    /// The tick that local facts are created for.
    target: u64,
    /// Since when each disconnected player's seat is held.
    held_seats: BTreeMap<PlayerId, Moment>,
    /// The area time since which this session has run without a freeze. The older session wins a
    /// tied verdict.
    running_since: AreaTime,
    /// The next checkpoint as it is predicted, if open hashes are enabled.
    open: Option<Claim>,
    /// The last checkpoint that was replayed from the one before, to check this peer's own state
    /// after a mismatch. Heartbeats carry it. It is 0 if there is none in this history.
    replayed: u64,
    /// How many transfers have been processed, whether or not they were adopted.
    transfers: u64,
    /// Whether [`Repair`](super::Repair) needs a new summary of the history.
    changed: bool,
    stepped_at: Moment,
    keeps_history_events: bool,
    pending: PendingFrame<G>,
    failure: Option<Error>,
    out: VecDeque<MeshOutput<G>>,
}

impl<G: Game> Session<G> {
    pub(super) fn new(settings: PeerSettings, clock: Option<SharedClock>) -> Self {
        Self {
            rules: settings.mesh_rules.rules,
            clock,
            time: AreaTime::MIN,
            running: None,
            missed: Facts::default(),
            pending_transfer: None,
            reachability: Reachability::default(),
            local_players: settings
                .peer
                .players()
                .into_iter()
                .map(|id| LocalPlayer::new(id, settings.peer.instance as u8))
                .collect(),
            delay: DelayControl::new(settings.peer.input_delay),
            slack: Duration::ZERO,
            role: Role::Passive,
            announced_at: Moment::ZERO,
            due: 0,
            target: 0,
            held_seats: BTreeMap::new(),
            running_since: 0,
            open: None,
            replayed: 0,
            transfers: 0,
            changed: false,
            stepped_at: Moment::ZERO,
            keeps_history_events: false,
            pending: PendingFrame::default(),
            failure: None,
            out: VecDeque::new(),
            settings,
        }
    }

    /// Starts the game from its first state. Only one peer of a mesh does this.
    pub(super) fn start_game(&mut self, now: Moment, world: World<G>) -> Result<(), GameError> {
        let summary = CheckpointSummary {
            tick: world.tick(),
            hash: world.hash()?,
            ..CheckpointSummary::default()
        };
        let sealed = world.tick();
        let transfer = Transfer {
            world: world.isolated(),
            summary,
            facts: Facts::default(),
            sealed,
            earlier_hashes: Vec::new(),
        };
        self.adopt(now, transfer, TransferCause::CatchUp)?;
        self.flush();
        Ok(())
    }

    /// Applies corrections, asks for each local player's intent given the corrected state, and runs
    /// the ticks that are due. Returns `None` until there is a state.
    pub fn frame(
        &mut self,
        now: Moment,
        mut intent: impl FnMut(usize, &G) -> Option<G::Input>,
    ) -> Result<Option<Frame<G>>, Error> {
        self.run_guarded(|session| {
            session
                .running
                .as_mut()
                .map_or(Ok(None), |running| running.timeline.correct())
                .map(drop)
        });
        self.check()?;
        let Some(RunningState { timeline, .. }) = &self.running else { return Ok(None) };
        for (slot, local) in self.local_players.iter_mut().enumerate() {
            let intent = intent(slot, timeline.present().game());
            if let Some(changed) = intent.as_ref().filter(|_| intent != local.intent) {
                encode_input::<G>(changed)?;
            }
            local.set_intent(now, intent);
        }
        self.pending.last_frame_at = Some(now);
        self.run_guarded(|session| session.step(now));
        self.check()?;
        let situation = self.situation(now);
        let area = &self.settings.peer.area;
        let frame = |running: &RunningState<G>| {
            self.pending.frame(&running.timeline, area, &self.rules, self.time, situation)
        };
        Ok(self.running.as_ref().map(frame))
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
        let tick = self.fact_tick(due);
        let Some(local) = self.local_players.get_mut(slot) else {
            return Err(Error::new(ErrorKind::Invalid, format!("there is no local player {slot}")));
        };
        let id = local.command(now, tick, command)?;
        self.create_facts(now, tick);
        self.flush();
        Ok(id)
    }

    /// Gives up all seats now.
    pub fn leave(&mut self, now: Moment) {
        self.run_guarded(|session| session.step(now));
        let tick = self.fact_tick(self.due);
        self.leave_seats(tick);
    }

    /// Changes the input delay. It grows at once, and shrinks by a tick every other tick.
    pub fn set_input_delay(&mut self, delay: InputDelay) -> Result<(), Error> {
        delay.validate()?;
        self.delay.set(delay);
        Ok(())
    }

    /// Returns the error that has ended this peer, if any.
    pub fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// The timeline, once there is a state.
    pub fn timeline(&self) -> Option<&Timeline<G>> {
        self.running.as_ref().map(|running| &running.timeline)
    }

    /// Takes the changes to the final history since the last call. Recording starts with the first
    /// call, which must come before the first step.
    pub fn history_events(&mut self) -> Vec<HistoryEvent<G>> {
        self.keeps_history_events = true;
        let Some(RunningState { history, .. }) = &mut self.running else { return Vec::new() };
        let kept = history.events.replace(Vec::new());
        kept.unwrap_or_else(|| vec![HistoryEvent::Adopted(history.last().world.clone())])
    }

    /// The statistics so far.
    pub fn stats(&self) -> Stats {
        let stats = self.pending.stats(self.timeline());
        Stats { input_delay: self.delay.ticks(), round_trip: self.reachability.round_trip, ..stats }
    }

    /// The number of states, facts, commands, effects and events held, as a measure of memory use.
    pub fn footprint(&self) -> usize {
        let running = self
            .running
            .as_ref()
            .map_or(0, |running| running.timeline.footprint() + running.history.footprint());
        let local_players: usize = self.local_players.iter().map(LocalPlayer::footprint).sum();
        running
            + local_players
            + self.missed.count()
            + self.held_seats.len()
            + self.pending.footprint()
    }

    /// Injects a fault: see [`World::corrupt`].
    pub fn corrupt(&mut self) {
        self.run_guarded(|session| {
            session.running.as_mut().map_or(Ok(()), |running| running.timeline.corrupt())
        });
    }

    /// Runs `work`, which calls game code, unless the session has already failed. An error fails
    /// the session permanently. Then flushes the outputs.
    fn run_guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<(), GameError>) {
        if self.failure.is_none() {
            self.failure = work(self).err().map(Error::from);
        }
        self.flush();
    }

    fn read_clock(&mut self, now: Moment) -> Option<AreaTime> {
        self.time = self.time.max(self.clock?.read(now));
        Some(self.time)
    }

    /// Whether a local player has a seat, now or in the final state. The states of such a peer are
    /// *backed*, which lets them win a verdict.
    fn has_seat(&self) -> bool {
        let is_final = |player| {
            self.timeline().is_some_and(|t| t.final_state().roster().seat(player).is_some())
        };
        self.local_players.iter().any(|local| local.seated || is_final(local.player))
    }

    fn situation(&self, now: Moment) -> Situation {
        let wait = self.rules.time_of(self.rules.first_tick).saturating_sub(self.time);
        let staying = || self.local_players.iter().filter(|local| !local.choice.is_out());
        let seat = match () {
            _ if staying().any(|local| local.seated) => Seating::Seated { idle_limit: None },
            _ if staying().any(|local| local.wants_seat(now)) => Seating::Joining,
            _ => Seating::Watching,
        };
        let show = match seat {
            _ if wait > 0 => Show::Starting { starts_in: Duration::from_micros(wait as u64) },
            Seating::Watching if self.reachability.peers.len() <= 1 => Show::Reconnecting,
            _ => Show::Live,
        };
        Situation::hostless(show, seat)
    }

    /// Asks for a seat for a local player, or gives its seat up, from the next frame on.
    pub fn choose_seat(&mut self, slot: usize, wants_seat: bool) {
        self.local_players[slot].choice = SeatChoice::of(wants_seat);
    }
}
