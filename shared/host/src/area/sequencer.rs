//! Accepts the players' facts, forwards them, and seals ticks.
//!
//! When the acceptance window of some ticks has ended, the sequencer submits them to the authority
//! as a run. The executed run comes back once a standby or storage holds it. The sequencer then
//! releases its seal, which makes the ticks final for clients.

mod admin;
mod deltas;
mod pacing;
mod schedule;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use hushnet_base::{
    AreaId, ClientId, CloseReason, LinkId, Moment, NetAction, PlayerId, StateMachine, TokenBucket,
    earliest, limits,
};
use hushnet_proto::{self as proto, Batch, CloseCode, Play, Run, entry, fact, server_message};
use hushnet_protocol::{
    Rules,
    admission::Rights,
    delta::{DeltaStore, Direction, Neighbour},
    micros,
};
use hushnet_sim::BounceReason;
use tracing::Span;

use super::{
    AreaEvent, AreaMessagesInput, AreaOutput, AreaSettings, AuthorityInput, ExecutedRun, Pace,
    PlayerLinksInput, RecentFeed, SnapshotsInput,
    messages::SequencerInput,
    seats::{Change, Request, Seats, Window},
};
use crate::{
    game::{HostedGame, HostedState},
    relay::{FanoutInput, FeedSource},
};

/// How many runs may be submitted and not yet released. This bounds the input queue of a game that
/// is too slow.
const MAX_RUNS_IN_FLIGHT: usize = 4;
/// The capacity of the delta store for each seat. At the default tick rate it holds four seconds of
/// an input that changes every tick.
const ENTRIES_PER_SEAT: usize = 256;
/// How often seats are checked for expiry, and queued players are seated.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// The minimum time between two writes of the queue to storage.
const QUEUE_STORE_INTERVAL: Duration = Duration::from_millis(500);

/// How long a link may stay open with no seat and no place in the queue.
const IDLE_LINK_TIMEOUT: Duration = Duration::from_secs(10);

/// A sequencer's counters and gauges.
#[derive(Clone, Copy, Debug, Default)]
pub struct SequencerCounts {
    /// The first tick whose seal is not released.
    pub sealed: u64,
    /// Seats in use.
    pub seated: usize,
    /// Connected players who wait for a seat.
    pub queued: usize,
    /// Input changes in sealed ticks.
    pub input_changes: u64,
    /// How many of those input changes the feed carried.
    pub input_changes_fed: u64,
}

/// What the sequencer recovers from the journal and the controls, besides the game's state.
pub(super) struct Recovered {
    /// The tick of the last checkpoint.
    pub checkpoint: u64,
    /// The facts from that checkpoint on.
    pub facts: Vec<proto::Fact>,
    /// The most recent batches of the feed.
    pub feed: Vec<Batch>,
    pub queue: Vec<PlayerId>,
    /// Whether the area was just running on another host. Its players are then about to reconnect,
    /// and are given time to do so before they count as disconnected.
    pub is_takeover: bool,
    /// Whether the game asks to stay awake.
    pub stays_awake: bool,
}

/// What was last reported to the host and the authority, so that only changes are reported.
#[derive(Default)]
struct Reported {
    busy: bool,
    halted: Option<BounceReason>,
    queue: Vec<PlayerId>,
    /// The earliest time at which the queue may be reported again.
    queue_at: Moment,
}

struct Client {
    link: LinkId,
    name: String,
    rights: Rights,
    anchor: Option<u64>,
    neighbour: Neighbour,
    /// Counts the `Start` messages on this link. An ack from an earlier round is ignored.
    round: u32,
    fact_limits: [TokenBucket; limits::LOCAL_PLAYERS],
    /// Counts requests for a seat and for a `Start`. Both can cost a snapshot.
    seat_request_limit: TokenBucket,
    trace_limit: TokenBucket,
    active_at: Moment,
}

/// Decides which facts are accepted, and at which tick each applies.
pub struct Sequencer {
    rules: Rules,
    area: AreaId,
    source: FeedSource,
    /// The tick of the next seal to be traced.
    traced_seal: u64,
    /// The root span of that trace, while the run is in flight.
    seal_span: Span,
    game: Arc<dyn HostedGame>,
    seats: Seats,
    clients: BTreeMap<ClientId, Client>,
    by_link: BTreeMap<LinkId, ClientId>,
    store: DeltaStore,
    /// Whether a player has said that the facts which are about to be recorded are urgent.
    is_hurried: bool,
    /// When the next deltas are due.
    transmit_at: Option<Moment>,
    /// No delta is sent before this.
    paused_until: Moment,
    /// All accepted facts from the checkpoint on, by tick. A player who starts needs them as well
    /// as the snapshot.
    facts: BTreeMap<u64, Vec<proto::Fact>>,
    checkpoint: u64,
    /// The first tick that has not been submitted to the authority.
    next_run_start: u64,
    /// The highest value that the present tick has had. The present must not move back when the
    /// clock does, or a join could be scheduled before the leave that freed its seat.
    min_present: u64,
    runs_in_flight: usize,
    /// How many sweeps have found a run in flight since the last release.
    sweeps_waited: u32,
    /// The recent feed, from which a player catches up from its anchor to the checkpoint.
    recent: RecentFeed,
    reported: Reported,
    /// The end of the last run, once the sequencer has been told to finish.
    final_tick: Option<u64>,
    /// Whether the host has been told that the last run is released.
    finished: bool,
    /// Whether the outbox of the last released seal holds any message.
    has_envelopes: bool,
    /// Whether the game asked to stay awake, as of that seal.
    stays_awake: bool,
    pace: Pace,
    has_watchers: bool,
    sweep_at: Moment,
    counts: SequencerCounts,
    out: VecDeque<AreaOutput>,
}

impl Sequencer {
    /// A sequencer whose next run starts at the tick of `state`.
    pub(super) fn new(
        game: Arc<dyn HostedGame>,
        now: Moment,
        settings: &AreaSettings,
        (area, source): (AreaId, FeedSource),
        state: &dyn HostedState,
        Recovered { checkpoint, facts, feed, queue, is_takeover, stays_awake }: Recovered,
    ) -> Self {
        let tick = state.tick();
        let mut sequencer = Self {
            rules: settings.rules,
            area,
            source,
            traced_seal: settings.rules.checkpoint_after(tick),
            seal_span: Span::none(),
            seats: Seats::new(settings, game.default_input()),
            game,
            clients: BTreeMap::new(),
            by_link: BTreeMap::new(),
            store: DeltaStore::new(settings.seats.max(16) * ENTRIES_PER_SEAT),
            is_hurried: false,
            transmit_at: None,
            paused_until: Moment::ZERO,
            facts: BTreeMap::new(),
            checkpoint,
            next_run_start: tick,
            min_present: 0,
            runs_in_flight: 0,
            sweeps_waited: 0,
            recent: RecentFeed::default(),
            reported: Reported { queue: queue.clone(), ..Reported::default() },
            final_tick: None,
            finished: false,
            has_envelopes: !state.message_state().outbox().is_empty(),
            stays_awake,
            pace: Pace::Full,
            has_watchers: false,
            sweep_at: Moment::ZERO,
            counts: SequencerCounts { sealed: tick, ..SequencerCounts::default() },
            out: VecDeque::new(),
        };
        for batch in feed {
            sequencer.remember(batch);
        }
        for fact in facts {
            sequencer.facts.entry(fact.tick).or_default().push(fact);
        }
        for seat in &state.seats() {
            sequencer.seats.restore(now, tick, seat, is_takeover && seat.connected);
        }
        sequencer.seats.restore_queue(now, queue);
        sequencer.seats.set_whereabouts(
            sequencer.window(now),
            tick,
            state.message_state().whereabouts(),
        );
        sequencer
    }

    pub(super) fn source(&self) -> &FeedSource {
        &self.source
    }

    fn remember(&mut self, batch: Batch) {
        self.recent.push(batch, self.rules.tick_rate, Duration::ZERO);
    }

    /// The current counters and gauges.
    pub fn counts(&self) -> SequencerCounts {
        SequencerCounts { seated: self.seats.seated(), queued: self.seats.queued(), ..self.counts }
    }

    /// How many facts, entries and clients are held. The simulator checks that this stays bounded.
    pub fn footprint(&self) -> usize {
        let clients: usize = self.clients.values().map(|client| 1 + client.neighbour.count()).sum();
        self.facts.values().map(Vec::len).sum::<usize>()
            + self.store.count()
            + clients
            + self.recent.footprint()
    }

    /// The first tick whose acceptance window has not ended.
    fn first_unexpired(&self, now: Moment) -> u64 {
        self.rules.ticks_due(self.source.clock.read(now) - micros(self.rules.acceptance))
    }

    fn window(&self, now: Moment) -> Window {
        // Players pause at the prediction limit. So when seals lag, their present is that limit and
        // not the tick that the clock shows.
        let limit = self.counts.sealed + self.rules.ticks_in(self.rules.prediction);
        let first_open = self.first_unexpired(now).min(limit).max(self.next_run_start);
        let present = self.rules.ticks_due(self.source.clock.read(now)).min(limit).max(first_open);
        let present = present.max(self.min_present);
        let last_open = limit.max(present) + u64::from(limits::INPUT_DELAY_TICKS);
        Window { now, sealed: self.counts.sealed, first_open, present, last_open }
    }

    fn open(&mut self, now: Moment, link: LinkId, id: ClientId, play: Play, rights: Rights) {
        // After a stall a client sends, in one burst, the facts of up to a whole link timeout.
        let rate = 2 * (self.rules.tick_rate + limits::COMMANDS_PER_SECOND);
        let burst = rate * (self.rules.link_timeout.as_secs() as u32 + 2);
        let window = self.window(now);
        let (wanted, unwanted): (Vec<_>, _) =
            (0..).zip(id.players()).partition(|(slot, _)| play.slots.contains(slot));
        for (_, player) in unwanted {
            self.seats.unseat(window, player, None);
        }
        for (slot, player) in wanted {
            let follows = play.following.contains(&slot);
            self.seats
                .request(window, Request { player, name: &play.name, rights: &rights, follows });
        }
        let client = Client {
            link,
            name: play.name,
            rights,
            anchor: play.anchor,
            neighbour: Neighbour::new(Direction::DOWN, Direction::UP),
            round: 0,
            fact_limits: std::array::from_fn(|_| TokenBucket::new(rate, burst)),
            seat_request_limit: TokenBucket::new(8, 32),
            trace_limit: TokenBucket::new(2 * limits::TRACED_INPUTS, 4),
            active_at: now,
        };
        if let Some(old) = self.clients.insert(id, client) {
            self.by_link.remove(&old.link);
        }
        self.by_link.insert(link, id);
    }

    fn drop_link(&mut self, now: Moment, link: LinkId) {
        if let Some(id) = self.by_link.remove(&link) {
            self.clients.remove(&id);
            self.seats.disconnect(self.window(now), id);
        }
    }

    fn close(&mut self, now: Moment, link: LinkId, close_reason: CloseReason) {
        self.drop_link(now, link);
        self.out.push_back(AreaOutput::PlayerLinks(PlayerLinksInput::Close(link, close_reason)));
    }

    /// Submits the ticks whose acceptance window has ended, and reports when the area has finished.
    fn submit_runs(&mut self, now: Moment) {
        let first_unexpired = self.final_tick.unwrap_or_else(|| self.first_unexpired(now));
        let is_due = self.final_tick.is_some() || self.submit_at().is_some_and(|at| at <= now);
        while is_due
            && self.runs_in_flight < MAX_RUNS_IN_FLIGHT
            && let Some(end) = self.run_end(first_unexpired)
        {
            let ticks = self.facts.range(self.next_run_start..end);
            let facts: Vec<_> = ticks.flat_map(|(_, facts)| facts).cloned().collect();
            self.counts.input_changes += count_inputs(&facts);
            self.out.push_back(AreaOutput::Authority(AuthorityInput::Run(Run {
                end,
                facts,
                ..Run::default()
            })));
            self.trace_submit(end);
            self.next_run_start = end;
            self.runs_in_flight += 1;
        }
        if self.final_tick.is_some()
            && self.runs_in_flight == 0
            && !std::mem::replace(&mut self.finished, true)
        {
            self.out.push_back(AreaOutput::Authority(AuthorityInput::Finished));
        }
    }

    /// Publishes a durable run: its seal to players, its batch to watchers and its outbox to other
    /// areas.
    fn release(&mut self, now: Moment, mut executed: ExecutedRun) {
        let tick = executed.run.end;
        self.remember(executed.batch.clone());
        executed.batch.trace = self.trace_release(tick);
        self.runs_in_flight -= 1;
        self.sweeps_waited = 0;
        self.counts.sealed = tick;
        self.counts.input_changes_fed += count_inputs(&executed.batch.facts);
        self.seats.on_seal();
        self.seats.dismiss(self.window(now), executed.unseats);
        self.stays_awake = executed.stays_awake;
        for fact in executed.authored {
            self.record(now, fact);
        }
        self.store.push(now, entry::Kind::Seal(proto::Seal { tick, hash: executed.batch.hash }));
        self.out.push_back(AreaOutput::Relay(FanoutInput::Batch(executed.batch)));
        if let Some(snapshot) = executed.snapshot {
            self.checkpoint = tick;
            self.facts = self.facts.split_off(&tick);
            self.out.push_back(AreaOutput::Snapshots(SnapshotsInput::Checkpoint(snapshot.clone())));
            self.out.push_back(AreaOutput::Relay(FanoutInput::Snapshot(snapshot)));
        }
        if let Some(message_state) = executed.message_state {
            self.has_envelopes = !message_state.outbox().is_empty();
            let forbidden = message_state.outbox().iter().filter(|envelope| {
                envelope
                    .traveller
                    .is_some_and(|player| !self.seats.may_enter(player, &envelope.area))
            });
            let forbidden = forbidden.map(|envelope| envelope.number).collect();
            self.seats.set_whereabouts(self.window(now), tick, message_state.whereabouts());
            self.out.push_back(AreaOutput::AreaMessages(AreaMessagesInput::Outbox(
                message_state,
                forbidden,
            )));
        }
        self.out.extend(executed.replies);
    }

    /// Keeps an accepted fact for players who start later, and queues it for all current players.
    fn record(&mut self, now: Moment, mut fact: proto::Fact) {
        let trace = self.observe(now, &mut fact);
        self.facts.entry(fact.tick).or_default().push(fact.clone());
        fact.trace = trace;
        self.store.push(now, entry::Kind::Fact(fact));
    }

    fn sweep(&mut self, now: Moment) {
        self.sweep_at = now + SWEEP_INTERVAL;
        self.seats.sweep(self.window(now));
        self.check_overdue();
        self.report_changes(now);
        let mut idle = Vec::new();
        for (&id, client) in &mut self.clients {
            if client.active_at + IDLE_LINK_TIMEOUT <= now {
                client.active_at = now;
                if !self.seats.has_seat(id) && !self.seats.is_waiting(id) {
                    idle.push(client.link);
                }
            }
        }
        for link in idle {
            self.close(now, link, CloseReason::new(CloseCode::Done, "the link has no player"));
        }
    }

    fn report_changes(&mut self, now: Moment) {
        let busy = self.has_envelopes || self.stays_awake || self.seats.seated() > 0;
        let halted = self.halted(now);
        if std::mem::replace(&mut self.reported.busy, busy) != busy {
            self.out.push_back(AreaOutput::Host(AreaEvent::Busy(busy)));
        }
        if std::mem::replace(&mut self.reported.halted, halted) != halted {
            self.out.push_back(AreaOutput::Authority(AuthorityInput::Halted(halted)));
        }
        let queue = self.seats.seating_order(self.counts.sealed);
        if now >= self.reported.queue_at && queue != self.reported.queue {
            self.reported.queue = queue.clone();
            self.reported.queue_at = now + QUEUE_STORE_INTERVAL;
            self.out.push_back(AreaOutput::Host(AreaEvent::Queue(queue)));
        }
    }

    /// Records the facts that the seats have produced, and tells clients whose place has changed.
    fn publish(&mut self, now: Moment) {
        let mut places = BTreeMap::<ClientId, proto::Seats>::new();
        for change in std::mem::take(&mut self.seats.changes) {
            match change {
                Change::Fact(fact) => self.record(now, fact),
                Change::Place(player, state) => {
                    let (id, slot) = ClientId::of(player);
                    let place = proto::Place { slot: slot as u32, state: Some(state) };
                    places.entry(id).or_default().places.push(place);
                }
            }
        }
        for (id, mut seats) in places {
            let Some(client) = self.clients.get_mut(&id) else { continue };
            client.active_at = now;
            let (has_seat, is_started) =
                (self.seats.has_seat(id), client.neighbour.first_unacked().is_some());
            seats.precedes_start = has_seat && !is_started;
            let message = NetAction::to_client(client.link, server_message::Kind::Seats(seats));
            self.out.push_back(AreaOutput::Net(message));
            match (has_seat, is_started) {
                (true, false) => {
                    self.out.push_back(AreaOutput::Relay(FanoutInput::Seated(client.link, true)));
                    self.start(id);
                }
                (false, true) => {
                    client.neighbour.stop_sending();
                    self.out.push_back(AreaOutput::Snapshots(SnapshotsInput::Gone(client.link)));
                    self.out.push_back(AreaOutput::Relay(FanoutInput::Seated(client.link, false)));
                }
                _ => {}
            }
        }
    }
}

fn count_inputs(facts: &[proto::Fact]) -> u64 {
    facts.iter().filter(|fact| matches!(fact.kind, Some(fact::Kind::Input(_)))).count() as u64
}

impl StateMachine for Sequencer {
    type In = SequencerInput;
    type Out = AreaOutput;

    fn handle(&mut self, now: Moment, input: SequencerInput) {
        self.recover_from_stall(now);
        match input {
            SequencerInput::Opened(link, id, play, rights) => {
                self.open(now, link, id, play, rights)
            }
            SequencerInput::Anchor(link, tick) => {
                if let Some(client) =
                    self.by_link.get(&link).and_then(|id| self.clients.get_mut(id))
                {
                    client.anchor = Some(tick);
                }
            }
            SequencerInput::StartRequest(link, anchor) => {
                if let Err(close_reason) = self.start_again(now, link, anchor) {
                    self.close(now, link, close_reason);
                }
            }
            SequencerInput::Delta(link, delta) => {
                if let Err(close_reason) = self.receive(now, link, delta) {
                    self.close(now, link, close_reason);
                }
            }
            SequencerInput::Quit(link) => {
                if let Some(&id) = self.by_link.get(&link) {
                    self.seats.unseat_client(self.window(now), id);
                }
            }
            SequencerInput::Banned(id) => self.seats.unseat_client(self.window(now), id),
            SequencerInput::Gone(link) => self.drop_link(now, link),
            SequencerInput::Admitted(admissions) => self.seats.admit(self.window(now), admissions),
            SequencerInput::Pace(pace) => self.pace = pace,
            SequencerInput::Audience(watchers) => self.has_watchers = watchers > 0,
            SequencerInput::Halt(wait) => self.halt(now, wait),
            SequencerInput::Release(executed) => self.release(now, *executed),
            SequencerInput::Finish => {
                self.final_tick = self.final_tick.or(Some(self.window(now).present))
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.recover_from_stall(now);
        self.min_present = self.window(now).present;
        if now >= self.sweep_at {
            self.sweep(now);
        }
        self.seats.send_due_notices(self.window(now));
        let question = self.seats.poll_applicants(now).map(AuthorityInput::Admit);
        self.out.extend(question.map(AreaOutput::Authority));
        self.publish(now);
        self.submit_runs(now);
        self.transmit(now);
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let submit_at = self.submit_at();
        // A sweep waits for a run that is due soon, and so needs no wake-up of its own.
        let is_soon = |&at: &Moment| at <= self.sweep_at + SWEEP_INTERVAL + self.extra_interval();
        let sweep_at = submit_at.filter(is_soon).unwrap_or(self.sweep_at);
        earliest([self.transmit_at, submit_at, Some(sweep_at)])
    }

    fn poll_output(&mut self) -> Option<AreaOutput> {
        self.out.pop_front()
    }
}
