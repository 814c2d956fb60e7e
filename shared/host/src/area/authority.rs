//! Runs an area's game. It executes only ticks that accept no more facts, so it never rolls back.
//!
//! The authority also creates the facts that depend on the game's state: the arrivals and
//! settlements of messages between areas, the crowd's totals, and the winners of draws. They apply
//! at the first tick of the next run.

mod seat_rules;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use hushnet_base::{AreaId, Moment, PlayerId, StateMachine, player_number};
use hushnet_proto::{
    Base, Batch, ClosingState, Event, EventKind, Fact, Incarnation, OperatorCommand, Run,
    fact::Kind,
};
use hushnet_protocol::{
    AreaJournal, Candidates, CrowdCounter, Lineage, Rules, base_of,
    codec::{EncodedSnapshot, encode_crowd_change, encode_drawn, encode_message_fact},
};
use hushnet_sim::{GameError, NOBODY};

use super::{
    AreaEvent, AreaOutput, AreaSettings, RecentFeed,
    inbox::Inbox,
    messages::{AuthorityInput, ExecutedRun, SequencerInput},
    operator_commands::OperatorCommands,
    poll_check::PollCheck,
    reports::ReportNamer,
};
use crate::{
    game::{HostedState, RunOutput},
    orders::{AreaQuery, OrderOutcome, QueryAnswer},
    relay::FanoutInput,
};

/// Owns the area's authoritative state.
pub struct Authority {
    game_id: &'static str,
    rules: Rules,
    seats: usize,
    state: Box<dyn HostedState>,
    inbox: Inbox,
    commands: OperatorCommands,
    pub(super) counter: CrowdCounter,
    counts_audience: bool,
    /// The connected players who wait for a seat.
    queue: Vec<PlayerId>,
    draw_secret: u128,
    reports: ReportNamer,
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
    poll_check: PollCheck,
    has_warned_of_admit: bool,
    snapshots_encoded: u64,
    failed: bool,
    out: VecDeque<AreaOutput>,
}

/// The result of executing one run.
struct Stepped {
    batch: Batch,
    /// The state after the run, if the run ends on a checkpoint.
    snapshot: Option<EncodedSnapshot>,
    output: RunOutput,
}

impl Authority {
    /// `state` is the state at one of the journal's checkpoints.
    pub(super) fn new(
        game_id: &'static str,
        area: &AreaId,
        state: Box<dyn HostedState>,
        journal: &AreaJournal,
        settings: &AreaSettings,
        delay: Duration,
    ) -> Self {
        let base_ticks = settings.rules.ticks_in(settings.base_interval);
        let mut counter = CrowdCounter::default();
        counter.votes_per_address = settings.votes_per_address;
        for ballot in &journal.base.ballots {
            counter.record(ballot);
        }
        for run in journal.runs.iter().filter(|run| run.end <= state.tick()) {
            counter.replay(run);
        }
        Self {
            rules: settings.rules,
            seats: settings.seats,
            game_id,
            inbox: Inbox::default(),
            commands: OperatorCommands(Vec::new()),
            counter,
            counts_audience: settings.counts_audience,
            queue: Vec::new(),
            draw_secret: settings.draw_secret ^ u128::from(settings.incarnation),
            reports: ReportNamer::new(area.clone(), settings),
            base_at: journal.first_tick().saturating_add(base_ticks),
            base_ticks,
            lineage: journal.lineage(state.message_state().creation_id),
            unrecorded_incarnation: None,
            recent: RecentFeed::default(),
            delay,
            poll_check: PollCheck::default(),
            has_warned_of_admit: false,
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

    /// A base with the current state, and no feed.
    pub(super) fn export(&self) -> Result<Base, GameError> {
        Ok(Base { feed: Vec::new(), ..self.base(&self.state.snapshot()?) })
    }

    fn base(&self, snapshot: &EncodedSnapshot) -> Base {
        Base {
            ballots: self.counter.all(),
            lineage: self.lineage.encode(),
            feed: self.recent.to_vec(),
            ..base_of(self.game_id, self.rules, snapshot, self.state.setup())
        }
    }

    fn answer(&self, query: AreaQuery) -> Result<QueryAnswer, OrderOutcome> {
        let failed = |error: GameError| OrderOutcome::Failed(error.to_string());
        Ok(match query {
            AreaQuery::Export => QueryAnswer::Export(self.export().map_err(failed)?.into()),
            AreaQuery::Ballots(page) => {
                if self.counter.ballots(page.poll, 0).next().is_none()
                    && self.state.polls().map_err(failed)?.iter().all(|poll| poll.id() != page.poll)
                {
                    return Err(OrderOutcome::Invalid(format!(
                        "poll {} is not open and has no ballots: it never existed, had no votes, or closed too long ago",
                        page.poll
                    )));
                }
                let ballots = self.counter.ballots(page.poll, page.from);
                QueryAnswer::Ballots(ballots.take(page.limit as usize).collect())
            }
        })
    }

    fn finished(&self) -> Result<AreaEvent, GameError> {
        let has_envelopes = !self.state.message_state().outbox().is_empty();
        let snapshot = self.state.snapshot()?.message;
        let closing = ClosingState { snapshot, game: self.game_id.to_owned() }.into();
        Ok(AreaEvent::Finished { may_sleep: !has_envelopes && !self.state.stays_awake()?, closing })
    }

    /// Sends an event to the host, or else the game's failure, after which nothing more runs.
    fn tell_host(&mut self, result: Result<AreaEvent, GameError>) {
        self.failed = result.is_err();
        let event = result.unwrap_or_else(|error| AreaEvent::Failed(error.to_string()));
        self.out.push_back(AreaOutput::Host(event));
    }

    fn check_polls(&mut self) -> Result<(), GameError> {
        let (tick, polls) = (self.state.tick(), self.state.polls()?);
        if let Some(detail) = self.poll_check.check(tick, &polls, &self.rules, self.delay) {
            tracing::warn!(tick, "{detail}");
            let event = Event { tick, detail, ..Event::default() };
            self.out.push_back(AreaOutput::note(EventKind::Warning, "", event));
        }
        Ok(())
    }

    /// Executes a run from the journal, and checks that it produces the recorded hash.
    pub(super) fn replay(
        &mut self,
        run: &Run,
    ) -> Result<(Batch, Option<EncodedSnapshot>), GameError> {
        self.counter.replay(run);
        let Stepped { batch, snapshot, .. } = self.step(run)?;
        if batch.hash != run.hash {
            let cause =
                format!("its replay differs at tick {}: is the game deterministic?", run.end);
            return Err(GameError::unreadable(cause));
        }
        Ok((batch, snapshot))
    }

    /// Adds the authority's own facts to a new run, and executes it.
    pub(super) fn run(&mut self, now: Moment, mut run: Run) -> Result<ExecutedRun, GameError> {
        let tick = self.state.tick();
        let message_state = self.state.message_state().clone();
        let free_seats = self.seats.saturating_sub(self.state.seat_count());
        let (facts, mut replies) = self.inbox.take_facts(&message_state, free_seats);
        let numbered = (0..).zip(facts);
        let mut kinds: Vec<_> = numbered.map(|(order, f)| encode_message_fact(order, &f)).collect();
        let count =
            self.counter.count((tick, &self.rules), self.state.crowd(), || self.state.polls())?;
        kinds.extend((0..).zip(&count.changes).map(|(at, change)| encode_crowd_change(at, change)));
        kinds.extend(self.draw_winners()?);
        run.ballots = count.counted;
        if !count.receipts.is_empty() {
            replies.push(AreaOutput::Relay(FanoutInput::Receipts(count.receipts)));
        }
        let player = player_number(NOBODY);
        let fact_of = |kind| Fact { tick, player, kind: Some(kind), trace: String::new() };
        let mut authored: Vec<_> = kinds.into_iter().map(fact_of).collect();
        authored.extend(self.commands.facts(tick..run.end));
        run.facts.extend(authored.iter().cloned());

        let Stepped { batch, snapshot, mut output } = self.step(&run)?;
        run.reports = self.reports.take(now, &mut output);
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
        let unseats = self.state.requests().unseats.clone().into_iter().collect();
        let stays_awake = self.state.stays_awake()?;
        Ok(ExecutedRun {
            run,
            base,
            authored,
            batch,
            snapshot,
            message_state,
            unseats,
            stays_awake,
            replies,
        })
    }

    /// The facts that answer the game's open draws.
    fn draw_winners(&self) -> Result<Vec<Kind>, GameError> {
        let draws = &self.state.requests().draws;
        let open_polls = if draws.is_empty() { Vec::new() } else { self.state.polls()? };
        let candidates =
            Candidates { counter: &self.counter, open_polls: &open_polls, queue: &self.queue };
        let drawn = draws.iter().filter_map(|draw| candidates.draw(draw, self.draw_secret));
        Ok(drawn.map(|drawn| encode_drawn(&drawn)).collect())
    }

    fn step(&mut self, run: &Run) -> Result<Stepped, GameError> {
        let first_tick = self.state.tick();
        let checkpoint = self.rules.checkpoint_after(first_tick);
        if !(first_tick + 1..=checkpoint).contains(&run.end) {
            let cause = format!("tick {first_tick} is followed by a run that ends at {}", run.end);
            return Err(GameError::unreadable(cause));
        }
        let mut output = self.state.run(&run.facts, run.end, run.end == checkpoint)?;
        let snapshot = (run.end == checkpoint).then(|| self.state.snapshot()).transpose()?;
        self.snapshots_encoded += u64::from(snapshot.is_some());
        let ticks = (run.end - first_tick) as u32;
        let hash = snapshot.as_ref().map(|snapshot| snapshot.hash);
        let facts = std::mem::take(&mut output.feed);
        let batch = Batch { first_tick, ticks, facts, hash, ..Batch::default() };
        self.remember(&batch);
        Ok(Stepped { batch, snapshot, output })
    }
}

impl StateMachine for Authority {
    type In = AuthorityInput;
    type Out = AreaOutput;

    fn handle(&mut self, now: Moment, input: AuthorityInput) {
        match input {
            _ if self.failed => {}
            AuthorityInput::Run(run) => {
                let executed = self.run(now, run);
                self.tell_host(executed.map(|executed| AreaEvent::Executed(executed.into())));
            }
            AuthorityInput::Finished => self.tell_host(self.finished()),
            AuthorityInput::CrowdInput(crowd_input) => self.counter.add(crowd_input),
            AuthorityInput::Audience(watchers) if self.counts_audience => {
                self.counter.set_audience(watchers)
            }
            AuthorityInput::Audience(_) => {}
            AuthorityInput::Admit(applicants) => match self.admit(applicants) {
                Ok(admissions) => {
                    self.out.push_back(AreaOutput::Sequencer(SequencerInput::Admitted(admissions)))
                }
                Err(error) => self.tell_host(Err(error)),
            },
            AuthorityInput::Query(call, query) => {
                self.out.push_back(AreaOutput::Host(match self.answer(query) {
                    Ok(answer) => AreaEvent::Answered(call, self.state.tick(), answer),
                    Err(outcome) => AreaEvent::Rejected(call, outcome),
                }))
            }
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
