//! Runs an area's game. It executes only ticks that accept no more facts, so it never rolls back.
//!
//! The authority also creates the facts that depend on the game's state: the arrivals and
//! settlements of messages between areas, and the tallies. They apply at the first tick of the next
//! run.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use hushnet_base::{Moment, StateMachine, player_number};
use hushnet_proto::{Base, Batch, Fact, Incarnation, OperatorCommand, Run};
use hushnet_protocol::{
    AreaJournal, Lineage, Rules, base_of,
    codec::{EncodedSnapshot, encode_message_fact, encode_tally},
};
use hushnet_sim::{GameError, NOBODY, OPEN_POLLS};

use super::{
    AreaEvent, AreaOutput, AreaSettings, RecentFeed,
    ballots::Ballots,
    inbox::Inbox,
    messages::{AuthorityInput, ExecutedRun},
    operator_commands::OperatorCommands,
};
use crate::{game::HostedState, relay::FanoutInput};

/// The least time between two tallies.
const TALLY_INTERVAL: Duration = Duration::from_millis(100);

/// Owns the area's authoritative state.
pub struct Authority {
    game_id: &'static str,
    rules: Rules,
    seats: usize,
    state: Box<dyn HostedState>,
    inbox: Inbox,
    commands: OperatorCommands,
    ballots: Ballots,
    /// The earliest tick of the next tally.
    tally_at: u64,
    /// The earliest tick at which the journal gets a new base.
    base_at: u64,
    base_ticks: u64,
    pub(super) lineage: Lineage,
    /// The id of this incarnation, until a run has carried it into the journal.
    unrecorded_incarnation: Option<u64>,
    /// The recent feed, which the next base stores.
    recent: RecentFeed,
    /// The broadcast delay, which determines how much of the feed must be kept.
    delay: Duration,
    has_warned_of_polls: bool,
    snapshots_encoded: u64,
    failed: bool,
    out: VecDeque<AreaOutput>,
}

impl Authority {
    /// `state` is the state at one of the journal's checkpoints.
    pub(super) fn new(
        game_id: &'static str,
        state: Box<dyn HostedState>,
        journal: &AreaJournal,
        settings: &AreaSettings,
        delay: Duration,
    ) -> Self {
        let mut ballots = Ballots::default();
        let base_ticks = settings.rules.ticks_in(settings.base_interval);
        let past = journal.runs.iter().filter(|run| run.end <= state.tick());
        let counted = journal.base.ballots.iter().chain(past.flat_map(|run| &run.ballots));
        for ballot in counted {
            ballots.record(ballot);
        }
        Self {
            rules: settings.rules,
            seats: settings.seats,
            game_id,
            inbox: Inbox::default(),
            commands: OperatorCommands(Vec::new()),
            ballots,
            tally_at: 0,
            base_at: journal.first_tick().saturating_add(base_ticks),
            base_ticks,
            lineage: journal.lineage(state.message_state().creation_id),
            unrecorded_incarnation: None,
            recent: RecentFeed::default(),
            delay,
            has_warned_of_polls: false,
            snapshots_encoded: 0,
            failed: false,
            out: VecDeque::new(),
            state,
        }
    }

    /// The state after the last run.
    pub fn state(&self) -> &dyn HostedState {
        &*self.state
    }

    /// Starts the incarnation `id` at the current tick, and restores the operators' stored
    /// commands.
    pub(super) fn begin(&mut self, id: u64, commands: Vec<OperatorCommand>) {
        self.lineage.push(Incarnation { id, first_tick: self.state.tick(), revived: false });
        self.unrecorded_incarnation = Some(id);
        self.commands = OperatorCommands(commands);
    }

    /// Adds a batch to the recent feed.
    pub(super) fn remember(&mut self, batch: &Batch) {
        self.recent.push(batch.clone(), self.rules.tick_rate, self.delay);
    }

    /// How many snapshots the authority has encoded.
    pub fn snapshots_encoded(&self) -> u64 {
        self.snapshots_encoded
    }

    /// Injects a fault: see [`HostedState::corrupt`].
    pub fn corrupt(&mut self) -> Result<(), GameError> {
        self.state.corrupt()
    }

    /// A base that continues from the current state as a new history, under the incarnation `id`.
    pub(super) fn revived(mut self, id: u64) -> Result<Base, GameError> {
        let snapshot = self.state.revived_snapshot()?;
        self.lineage.push(Incarnation { id, first_tick: snapshot.tick, revived: true });
        Ok(Base { feed: Vec::new(), ..self.base(&snapshot) })
    }

    fn base(&self, snapshot: &EncodedSnapshot) -> Base {
        let ballots = self.ballots.all();
        let lineage = self.lineage.encode();
        Base {
            ballots,
            lineage,
            feed: self.recent.to_vec(),
            ..base_of(self.game_id, self.rules, snapshot)
        }
    }

    fn check_polls(&mut self) -> Result<(), GameError> {
        let open = self.state.polls()?.len();
        if open > OPEN_POLLS && !std::mem::replace(&mut self.has_warned_of_polls, true) {
            let tick = self.state.tick();
            tracing::warn!(
                tick,
                "the game has {open} open polls, and only the first {OPEN_POLLS} take votes"
            );
        }
        Ok(())
    }

    /// Executes a run from the journal, and checks that it produces the recorded hash.
    pub(super) fn replay(
        &mut self,
        run: &Run,
    ) -> Result<(Batch, Option<EncodedSnapshot>), GameError> {
        for ballot in &run.ballots {
            self.ballots.record(ballot);
        }
        let (batch, snapshot) = self.step(run)?;
        if batch.hash != run.hash {
            let cause =
                format!("its replay differs at tick {}: is the game deterministic?", run.end);
            return Err(GameError::unreadable(cause));
        }
        Ok((batch, snapshot))
    }

    /// Adds the authority's own facts to a new run, and executes it.
    fn run(&mut self, mut run: Run) -> Result<ExecutedRun, GameError> {
        let tick = self.state.tick();
        let message_state = self.state.message_state().clone();
        let free_seats = self.seats.saturating_sub(self.state.seat_count());
        let (facts, mut replies) = self.inbox.take_facts(&message_state, free_seats);
        let numbered = (0..).zip(facts);
        let mut kinds: Vec<_> = numbered.map(|(order, f)| encode_message_fact(order, &f)).collect();
        if tick >= self.tally_at && self.ballots.has_pending() {
            self.tally_at = tick + self.rules.ticks_in(TALLY_INTERVAL);
            let crowd = self.state.crowd();
            let count = self.ballots.count(crowd, &self.state.polls()?);
            kinds.extend((count.crowd != **crowd).then(|| encode_tally(&count.crowd)));
            run.ballots = count.counted;
            replies.push(AreaOutput::Relay(FanoutInput::Receipts(count.receipts)));
        }
        let player = player_number(NOBODY);
        let fact_of = |kind| Fact { tick, player, kind: Some(kind), trace: String::new() };
        let mut authored: Vec<_> = kinds.into_iter().map(fact_of).collect();
        authored.extend(self.commands.facts(tick..run.end));
        run.facts.extend(authored.iter().cloned());

        let (batch, snapshot) = self.step(&run)?;
        run.hash = batch.hash;
        run.incarnation = self.unrecorded_incarnation.take();
        if snapshot.is_some() {
            self.check_polls()?;
        }
        let base = snapshot.as_ref().filter(|_| run.end >= self.base_at).map(|snapshot| {
            self.base_at = run.end + self.base_ticks;
            self.base(snapshot)
        });
        let message_state = (!Arc::ptr_eq(&message_state, self.state.message_state()))
            .then(|| self.state.message_state().clone());
        Ok(ExecutedRun { run, base, authored, batch, snapshot, message_state, replies })
    }

    fn step(&mut self, run: &Run) -> Result<(Batch, Option<EncodedSnapshot>), GameError> {
        let first_tick = self.state.tick();
        let checkpoint = self.rules.checkpoint_after(first_tick);
        if !(first_tick + 1..=checkpoint).contains(&run.end) {
            let cause = format!("tick {first_tick} is followed by a run that ends at {}", run.end);
            return Err(GameError::unreadable(cause));
        }
        let feed_facts = self.state.run(&run.facts, run.end, run.end == checkpoint)?;
        self.ballots.retain_polls_of(self.state.crowd());
        let snapshot = (run.end == checkpoint).then(|| self.state.snapshot()).transpose()?;
        self.snapshots_encoded += u64::from(snapshot.is_some());
        let ticks = (run.end - first_tick) as u32;
        let hash = snapshot.as_ref().map(|snapshot| snapshot.hash);
        let batch = Batch { first_tick, ticks, facts: feed_facts, hash, trace: String::new() };
        self.remember(&batch);
        Ok((batch, snapshot))
    }
}

impl StateMachine for Authority {
    type In = AuthorityInput;
    type Out = AreaOutput;

    fn handle(&mut self, _: Moment, input: AuthorityInput) {
        match input {
            _ if self.failed => {}
            AuthorityInput::Run(run) => {
                let result = self.run(run);
                self.failed = result.is_err();
                self.out.push_back(AreaOutput::Host(match result {
                    Ok(executed) => AreaEvent::Executed(executed.into()),
                    Err(error) => AreaEvent::Failed(error.to_string()),
                }));
            }
            AuthorityInput::CrowdInput(crowd_input) => self.ballots.add_pending(crowd_input),
            AuthorityInput::Command(call, value, key) => {
                let event = match self.commands.schedule(self.state.tick(), key, value) {
                    Ok(tick) => AreaEvent::Scheduled(call, tick, self.commands.0.clone()),
                    Err(outcome) => AreaEvent::Rejected(call, outcome),
                };
                self.out.push_back(AreaOutput::Host(event));
            }
            AuthorityInput::Delay(delay) => self.delay = delay,
            AuthorityInput::Halted(reason) => self.out.extend(self.inbox.halt(reason)),
            AuthorityInput::Opened(link) => self.out.push_back(self.inbox.add_link(link)),
            AuthorityInput::Closed(link) => self.inbox.remove_link(link),
            AuthorityInput::Envelope(envelope) => self.out.extend(self.inbox.receive(envelope)),
            AuthorityInput::Settled(number, bounce) => self.inbox.settle(number, bounce),
        }
    }

    fn poll_output(&mut self) -> Option<AreaOutput> {
        self.out.pop_front()
    }
}
