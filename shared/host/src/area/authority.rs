//! An area's rollback part. It runs sealed ticks only, so it never has to roll back.
//!
//! It also authors the facts that depend on the state: which letters are new, and which polls are
//! open. They apply at the first tick of the next run.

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

/// Owns the area's one true state.
pub struct Authority {
    game_id: &'static str,
    rules: Rules,
    seats: usize,
    state: Box<dyn HostedState>,
    inbox: Inbox,
    commands: OperatorCommands,
    ballots: Ballots,
    /// The first ticks at which the next tally and the next base may come.
    tally_at: u64,
    base_at: u64,
    base_ticks: u64,
    pub(super) lineage: Lineage,
    /// The id of this incarnation, until a run has carried it into the journal.
    unrecorded: Option<u64>,
    /// What the next base keeps of the feed, and the broadcast delay that decides how much.
    recent: RecentFeed,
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
        saved: &AreaJournal,
        settings: &AreaSettings,
        delay: Duration,
    ) -> Self {
        let (mut ballots, base_ticks) =
            (Ballots::default(), settings.rules.ticks_in(settings.base_interval));
        let past = saved.runs.iter().filter(|run| run.end <= state.tick());
        let counted = saved.base.ballots.iter().chain(past.flat_map(|run| &run.ballots));
        counted.for_each(|ballot| ballots.enter(ballot));
        Self {
            rules: settings.rules,
            seats: settings.seats,
            game_id,
            inbox: Inbox::default(),
            commands: OperatorCommands(Vec::new()),
            ballots,
            tally_at: 0,
            base_at: saved.first_tick().saturating_add(base_ticks),
            base_ticks,
            lineage: saved.lineage(state.message_state().creation_id),
            unrecorded: None,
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

    /// Makes the ticks from here on those of a new incarnation, with the commands that are stored.
    pub(super) fn begin(&mut self, id: u64, commands: Vec<OperatorCommand>) {
        self.lineage.push(Incarnation { id, first_tick: self.state.tick(), revived: false });
        (self.unrecorded, self.commands) = (Some(id), OperatorCommands(commands));
    }

    /// Adds a batch to what the next base keeps of the feed.
    pub(super) fn remember(&mut self, batch: &Batch) {
        self.recent.push(batch.clone(), self.rules.tick_rate, self.delay);
    }

    /// How many snapshots it has encoded.
    pub fn snapshots_encoded(&self) -> u64 {
        self.snapshots_encoded
    }

    /// Injects a fault: see [`HostedState::corrupt`].
    pub fn corrupt(&mut self) -> Result<(), GameError> {
        self.state.corrupt()
    }

    /// A base that goes on from its state as another history.
    pub(super) fn revived(mut self, id: u64) -> Result<Base, GameError> {
        let snapshot = self.state.revived_snapshot()?;
        self.lineage.push(Incarnation { id, first_tick: snapshot.tick, revived: true });
        Ok(Base { feed: Vec::new(), ..self.base(&snapshot) })
    }

    fn base(&self, snapshot: &EncodedSnapshot) -> Base {
        let (ballots, lineage) = (self.ballots.all(), self.lineage.encode());
        Base { ballots, lineage, feed: self.recent.to_vec(), ..base_of(self.game_id, self.rules, snapshot) }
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

    /// Runs ticks from the journal again.
    pub(super) fn replay(
        &mut self,
        run: &Run,
    ) -> Result<(Batch, Option<EncodedSnapshot>), GameError> {
        run.ballots.iter().for_each(|ballot| self.ballots.enter(ballot));
        let (batch, snapshot) = self.step(run)?;
        if batch.hash != run.hash {
            let cause =
                format!("its replay differs at tick {}: is the game deterministic?", run.end);
            return Err(GameError::unreadable(cause));
        }
        Ok((batch, snapshot))
    }

    fn run(&mut self, mut run: Run) -> Result<ExecutedRun, GameError> {
        let (tick, post) = (self.state.tick(), self.state.message_state().clone());
        let free_seats = self.seats.saturating_sub(self.state.seats().len());
        let (facts, mut replies) = self.inbox.open(&post, free_seats);
        let numbered = (0..).zip(facts);
        let mut kinds: Vec<_> =
            numbered.map(|(order, f)| encode_message_fact(order, &f)).collect();
        if tick >= self.tally_at && self.ballots.has_news() {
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
        (run.hash, run.incarnation) = (batch.hash, self.unrecorded.take());
        if snapshot.is_some() {
            self.check_polls()?;
        }
        let base = snapshot.as_ref().filter(|_| run.end >= self.base_at).map(|snapshot| {
            self.base_at = run.end + self.base_ticks;
            self.base(snapshot)
        });
        let post = (!Arc::ptr_eq(&post, self.state.message_state())).then(|| self.state.message_state().clone());
        Ok(ExecutedRun { run, base, authored, batch, snapshot, post, replies })
    }

    fn step(&mut self, run: &Run) -> Result<(Batch, Option<EncodedSnapshot>), GameError> {
        let first_tick = self.state.tick();
        let checkpoint = self.rules.checkpoint_after(first_tick);
        if !(first_tick + 1..=checkpoint).contains(&run.end) {
            let cause = format!("tick {first_tick} is followed by a run that ends at {}", run.end);
            return Err(GameError::unreadable(cause));
        }
        let fed = self.state.run(&run.facts, run.end, run.end == checkpoint)?;
        self.ballots.keep_those_of(self.state.crowd());
        let snapshot = (run.end == checkpoint).then(|| self.state.snapshot()).transpose()?;
        self.snapshots_encoded += u64::from(snapshot.is_some());
        let (ticks, hash) = ((run.end - first_tick) as u32, snapshot.as_ref().map(|s| s.hash));
        let batch = Batch { first_tick, ticks, facts: fed, hash, trace: String::new() };
        self.remember(&batch);
        Ok((batch, snapshot))
    }
}

impl StateMachine for Authority {
    type In = AuthorityInput;
    type Out = AreaOutput;

    fn handle(&mut self, _: Moment, mail: AuthorityInput) {
        match mail {
            _ if self.failed => {}
            AuthorityInput::Run(run) => {
                let result = self.run(run);
                self.failed = result.is_err();
                self.out.push_back(AreaOutput::Host(match result {
                    Ok(ran) => AreaEvent::Ran(ran.into()),
                    Err(error) => AreaEvent::Failed(error.to_string()),
                }));
            }
            AuthorityInput::CrowdInput(crowd_input) => self.ballots.hear(crowd_input),
            AuthorityInput::Command(call, value, key) => {
                let news = match self.commands.schedule(self.state.tick(), key, value) {
                    Ok(tick) => AreaEvent::Scheduled(call, tick, self.commands.0.clone()),
                    Err(outcome) => AreaEvent::Rejected(call, outcome),
                };
                self.out.push_back(AreaOutput::Host(news));
            }
            AuthorityInput::Delay(delay) => self.delay = delay,
            AuthorityInput::Halted(reason) => self.out.extend(self.inbox.halt(reason)),
            AuthorityInput::Opened(link) => self.out.push_back(self.inbox.greet(link)),
            AuthorityInput::Closed(link) => self.inbox.forget(link),
            AuthorityInput::Envelope(envelope) => self.out.extend(self.inbox.receive(envelope)),
            AuthorityInput::Settled(number, bounce) => self.inbox.settle(number, bounce),
        }
    }

    fn poll_output(&mut self) -> Option<AreaOutput> {
        self.out.pop_front()
    }
}
