//! An area's sync part: it accepts facts, forwards them at once, and seals ticks.

mod admin;
mod pacing;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use hushnet_base::{
    AreaId, ClientId, CloseReason, LinkId, Moment, NetAction, PlayerId, StateMachine, TokenBucket,
    earliest, limits, player_id, trace,
};
use hushnet_proto::{
    self as proto, Batch, CloseCode, Delta, Play, Run, UnseatedReason, entry, fact, server_message,
};
use hushnet_protocol::{
    Rules,
    admission::Rights,
    delta::{DeltaStore, Direction, Neighbour},
    micros,
};
use hushnet_sim::BounceReason;
use tracing::Span;

use super::{
    AreaEvent, AreaMessagesInput, AreaOutput, AreaSettings, AuthorityInput, ExecutedRun,
    PlayerLinksInput, RecentFeed, SnapshotsInput,
    messages::SequencerInput,
    seats::{Change, Request, Seats, Window},
};
use crate::{game::{HostedGame, HostedState}, relay::{FanoutInput, FeedSource}};

/// How often seals are released, unless the flush interval is shorter. Each release costs a write
/// to the journal, and three packets for every player.
const SEAL_INTERVAL: Duration = Duration::from_millis(100);
/// Runs that may wait for the game, which bounds the mailbox of a game that is too slow.
const RUNS_IN_FLIGHT: usize = 4;
/// Store entries per seat: four seconds of an input that changes every tick at the default rate.
const ENTRIES_PER_SEAT: usize = 256;
/// How often seats are checked for expiry, and the queue is moved.
const TIDY_INTERVAL: Duration = Duration::from_millis(100);
/// The least time between two writes of the queue to storage.
const QUEUE_INTERVAL: Duration = Duration::from_millis(500);

/// A link with no seat and no place in the queue is closed after this.
const IDLE_LINK: Duration = Duration::from_secs(10);

/// What an area has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct SequencerCounts {
    /// The first tick whose seal is not released.
    pub sealed: u64,
    /// Seats in use.
    pub seated: usize,
    /// Players who wait for one.
    pub queued: usize,
    /// Input changes in sealed ticks.
    pub input_changes: u64,
    /// Those of them that the feed carried.
    pub input_changes_fed: u64,
}

/// What an area's last host has left, beside the state.
pub(super) struct Inheritance {
    /// The last checkpoint, and the facts since.
    pub checkpoint: u64,
    pub facts: Vec<proto::Fact>,
    /// The last stretch of the feed.
    pub feed: Vec<Batch>,
    pub queue: Vec<PlayerId>,
    /// Whether the players are on their way from that host, and have not noticed any loss.
    pub players_are_coming: bool,
}

/// What the other parts were last told, so that they hear only of changes.
#[derive(Default)]
struct Told {
    busy: bool,
    halted: Option<BounceReason>,
    queue: Vec<PlayerId>,
    queue_at: Moment,
}

struct Client {
    link: LinkId,
    name: String,
    rights: Rights,
    anchor: Option<u64>,
    neighbour: Neighbour,
    round: u32,
    facts: [TokenBucket; limits::LOCAL_PLAYERS],
    seat_requests: TokenBucket,
    samples: TokenBucket,
    busy_at: Moment,
}

/// Decides which facts happen, and when.
pub struct Sequencer {
    rules: Rules,
    area: AreaId,
    source: FeedSource,
    /// The next seal that is traced, and that trace's first span.
    traced: (u64, Span),
    game: Arc<dyn HostedGame>,
    seats: Seats,
    clients: BTreeMap<ClientId, Client>,
    by_link: BTreeMap<LinkId, ClientId>,
    store: DeltaStore,
    /// All accepted facts from the checkpoint on: what a new player needs beside the snapshot.
    facts: BTreeMap<u64, Vec<proto::Fact>>,
    checkpoint: u64,
    /// The first tick that has not been handed to the game.
    cut: u64,
    /// The latest that the present has been. It must not go back with the clock, or a join could
    /// land before the leave that made room for it.
    least_present: u64,
    runs_in_flight: usize,
    /// The rounds of tidying since a run was last released, while one is under way.
    rounds_waited: u32,
    /// The feed, with which a player catches up from its anchor.
    recent: RecentFeed,
    told: Told,
    /// The end of the last run, once it is to finish, and whether it has.
    last_cut: Option<u64>,
    finished: bool,
    has_envelopes: bool,
    tidy_at: Moment,
    counts: SequencerCounts,
    out: VecDeque<AreaOutput>,
}

impl Sequencer {
    /// Goes on from `state`.
    pub(super) fn new(
        game: Arc<dyn HostedGame>,
        now: Moment,
        settings: &AreaSettings,
        (area, source): (AreaId, FeedSource),
        state: &dyn HostedState,
        Inheritance { checkpoint, facts, feed, queue, players_are_coming }: Inheritance,
    ) -> Self {
        let tick = state.tick();
        let mut sequencer = Self {
            rules: settings.rules,
            area,
            source,
            traced: (settings.rules.checkpoint_after(tick), Span::none()),
            seats: Seats::new(settings, game.default_input()),
            game,
            clients: BTreeMap::new(),
            by_link: BTreeMap::new(),
            store: DeltaStore::new(settings.seats.max(16) * ENTRIES_PER_SEAT),
            facts: BTreeMap::new(),
            checkpoint,
            cut: tick,
            least_present: 0,
            runs_in_flight: 0,
            rounds_waited: 0,
            recent: RecentFeed::default(),
            told: Told { queue: queue.clone(), ..Told::default() },
            last_cut: None,
            finished: false,
            has_envelopes: !state.message_state().outbox().is_empty(),
            tidy_at: Moment::ZERO,
            counts: SequencerCounts { sealed: tick, ..SequencerCounts::default() },
            out: VecDeque::new(),
        };
        feed.into_iter().for_each(|batch| sequencer.remember(batch));
        facts.into_iter().for_each(|fact| sequencer.facts.entry(fact.tick).or_default().push(fact));
        for seat in &state.seats() {
            sequencer.seats.inherit(now, tick, seat, players_are_coming && seat.connected);
        }
        sequencer.seats.inherit_queue(now, queue);
        sequencer.seats.set_whereabouts(sequencer.window(now), tick, state.message_state().whereabouts());
        sequencer
    }

    pub(super) fn source(&self) -> &FeedSource {
        &self.source
    }

    fn remember(&mut self, batch: Batch) {
        self.recent.push(batch, self.rules.tick_rate, Duration::ZERO);
    }

    /// What the area has done so far.
    pub fn counts(&self) -> SequencerCounts {
        SequencerCounts { seated: self.seats.seated(), queued: self.seats.queued(), ..self.counts }
    }

    /// How many facts, entries and clients are held.
    pub fn footprint(&self) -> usize {
        let clients: usize = self.clients.values().map(|client| 1 + client.neighbour.count()).sum();
        self.facts.values().map(Vec::len).sum::<usize>()
            + self.store.count()
            + clients
            + self.recent.footprint()
    }

    /// The first tick whose acceptance window has not ended.
    fn unexpired(&self, now: Moment) -> u64 {
        self.rules.ticks_due(self.source.clock.read(now) - micros(self.rules.acceptance))
    }

    fn window(&self, now: Moment) -> Window {
        // Players pause at the prediction limit, so when the game lags that is their present.
        let limit = self.counts.sealed + self.rules.ticks_in(self.rules.prediction);
        let first_open = self.unexpired(now).min(limit).max(self.cut);
        let present = self.rules.ticks_due(self.source.clock.read(now)).min(limit).max(first_open);
        let present = present.max(self.least_present);
        let last_open = limit.max(present) + u64::from(limits::INPUT_DELAY_TICKS);
        Window { now, sealed: self.counts.sealed, first_open, present, last_open }
    }

    fn open(&mut self, now: Moment, link: LinkId, id: ClientId, play: Play, rights: Rights) {
        // After a stall a client sends all that it made in up to a link timeout.
        let rate = 2 * (self.rules.tick_rate + limits::COMMANDS_PER_SECOND);
        let burst = rate * (self.rules.link_timeout.as_secs() as u32 + 2);
        let window = self.window(now);
        let (wanted, unwanted): (Vec<_>, _) =
            (0..).zip(id.players()).partition(|(slot, _)| play.slots.contains(slot));
        unwanted.into_iter().for_each(|(_, player)| self.seats.release(window, player, None));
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
            facts: std::array::from_fn(|_| TokenBucket::new(rate, burst)),
            seat_requests: TokenBucket::new(8, 32),
            samples: TokenBucket::new(2 * limits::TRACED_INPUTS, 4),
            busy_at: now,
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
        self.out.push_back(AreaOutput::Gate(PlayerLinksInput::Close(link, close_reason)));
    }

    fn receive(&mut self, now: Moment, link: LinkId, delta: Delta) -> Result<(), CloseReason> {
        let window = self.window(now);
        let Some(&id) = self.by_link.get(&link) else { return Ok(()) };
        let client = self.clients.get_mut(&id).expect("every link has its client");
        if delta.round == client.round {
            client.neighbour.handle_ack(now, delta.ack, &self.store);
        }
        for entry in client.neighbour.handle_entries(now, delta.first_id, delta.entries) {
            match entry {
                entry::Kind::Fact(mut fact) => {
                    if !(trace::is_context(&fact.trace) && client.samples.take(now)) {
                        fact.trace.clear();
                    }
                    let (author, slot) = ClientId::of(player_id(fact.player));
                    if author != id {
                        return Err(CloseReason::refused("a fact names another client's player"));
                    }
                    if !client.facts[slot].take(now) {
                        return Err(CloseReason::refused("too many facts"));
                    }
                    self.game.check_fact(&fact).map_err(CloseReason::refused)?;
                    self.seats.accept(window, fact)?;
                }
                entry::Kind::Seat(request) => {
                    let slot = request.slot as usize;
                    if slot >= limits::LOCAL_PLAYERS || !client.seat_requests.take(now) {
                        return Err(CloseReason::refused("too many seat requests"));
                    }
                    if request.wanted {
                        let (player, follows) = (id.player(slot), request.follows);
                        self.seats.request(
                            window,
                            Request { player, name: &client.name, rights: &client.rights, follows },
                        );
                    } else {
                        self.seats.release(window, id.player(slot), Some(UnseatedReason::Asked));
                    }
                }
                entry::Kind::Seal(_) => return Err(CloseReason::refused("only the host seals")),
            }
        }
        Ok(())
    }

    /// The end of the next run: a seal interval on, or the checkpoint if that is sooner.
    fn next_cut(&self) -> u64 {
        let step = self.rules.ticks_in(SEAL_INTERVAL.min(self.rules.flush)).max(1);
        let step = if self.last_cut.is_some() { 1 } else { step };
        (self.cut + step).min(self.rules.checkpoint_after(self.cut))
    }

    fn cut_runs(&mut self, now: Moment) {
        let unexpired = self.last_cut.unwrap_or_else(|| self.unexpired(now));
        while self.runs_in_flight < RUNS_IN_FLIGHT && self.next_cut() <= unexpired {
            let end = unexpired.min(self.rules.checkpoint_after(self.cut));
            let ticks = self.facts.range(self.cut..end);
            let facts: Vec<_> = ticks.flat_map(|(_, facts)| facts).cloned().collect();
            self.counts.input_changes += count_inputs(&facts);
            self.out.push_back(AreaOutput::Authority(AuthorityInput::Run(Run {
                end,
                facts,
                ..Run::default()
            })));
            self.trace_cut(end);
            self.cut = end;
            self.runs_in_flight += 1;
        }
        if self.last_cut.is_some()
            && self.runs_in_flight == 0
            && !std::mem::replace(&mut self.finished, true)
        {
            self.out.push_back(AreaOutput::Host(AreaEvent::Finished(!self.has_envelopes)));
        }
    }

    fn release(&mut self, now: Moment, mut ran: ExecutedRun) {
        let tick = ran.run.end;
        self.remember(ran.batch.clone());
        ran.batch.trace = self.trace_release(tick);
        (self.runs_in_flight, self.rounds_waited) = (self.runs_in_flight - 1, 0);
        self.counts.sealed = tick;
        self.counts.input_changes_fed += count_inputs(&ran.batch.facts);
        self.seats.note_seal();
        ran.authored.into_iter().for_each(|fact| self.record(now, fact));
        self.store.push(now, entry::Kind::Seal(proto::Seal { tick, hash: ran.batch.hash }));
        self.out.push_back(AreaOutput::Relay(FanoutInput::Batch(ran.batch)));
        if let Some(snapshot) = ran.snapshot {
            self.checkpoint = tick;
            self.facts = self.facts.split_off(&tick);
            self.out.push_back(AreaOutput::Snapshots(SnapshotsInput::Checkpoint(snapshot.clone())));
            self.out.push_back(AreaOutput::Relay(FanoutInput::Snapshot(snapshot)));
        }
        if let Some(post) = ran.post {
            self.has_envelopes = !post.outbox().is_empty();
            let forbidden = post.outbox().iter().filter(|parcel| {
                parcel.traveller.is_some_and(|player| !self.seats.may_enter(player, &parcel.area))
            });
            let forbidden = forbidden.map(|parcel| parcel.number).collect();
            self.seats.set_whereabouts(self.window(now), tick, post.whereabouts());
            self.out
                .push_back(AreaOutput::AreaMessages(AreaMessagesInput::Outbox(post, forbidden)));
        }
        self.out.extend(ran.replies);
    }

    fn record(&mut self, now: Moment, mut fact: proto::Fact) {
        let trace = self.observe(now, &mut fact);
        self.facts.entry(fact.tick).or_default().push(fact.clone());
        fact.trace = trace;
        self.store.push(now, entry::Kind::Fact(fact));
    }

    fn tidy(&mut self, now: Moment) {
        self.tidy_at = now + TIDY_INTERVAL;
        self.seats.tidy(self.window(now));
        self.watch_the_game();
        self.tell_changes(now);
        let mut idle = Vec::new();
        for (&id, client) in &mut self.clients {
            if client.busy_at + IDLE_LINK <= now {
                client.busy_at = now;
                if !self.seats.has_seat(id) && !self.seats.is_waiting(id) {
                    idle.push(client.link);
                }
            }
        }
        for link in idle {
            self.close(now, link, CloseReason::new(CloseCode::Done, "the link has no player"));
        }
    }

    fn tell_changes(&mut self, now: Moment) {
        let (busy, halted) = (self.has_envelopes || self.seats.seated() > 0, self.halted(now));
        if std::mem::replace(&mut self.told.busy, busy) != busy {
            self.out.push_back(AreaOutput::Host(AreaEvent::Busy(busy)));
        }
        if std::mem::replace(&mut self.told.halted, halted) != halted {
            self.out.push_back(AreaOutput::Authority(AuthorityInput::Halted(halted)));
        }
        let queue = self.seats.line(self.counts.sealed);
        if now >= self.told.queue_at && queue != self.told.queue {
            (self.told.queue, self.told.queue_at) = (queue.clone(), now + QUEUE_INTERVAL);
            self.out.push_back(AreaOutput::Host(AreaEvent::Queue(queue)));
        }
    }

    /// Stores the new facts, and tells clients of their new places.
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
        for (id, seats) in places {
            let Some(client) = self.clients.get_mut(&id) else { continue };
            client.busy_at = now;
            let message = NetAction::to_client(client.link, server_message::Kind::Seats(seats));
            self.out.push_back(AreaOutput::Net(message));
            match (self.seats.has_seat(id), client.neighbour.needs().is_some()) {
                (true, false) => {
                    self.out.push_back(AreaOutput::Relay(FanoutInput::Seated(client.link, true)));
                    self.start(id);
                }
                (false, true) => {
                    client.neighbour.send_from(None);
                    self.out.push_back(AreaOutput::Snapshots(SnapshotsInput::Gone(client.link)));
                    self.out.push_back(AreaOutput::Relay(FanoutInput::Seated(client.link, false)));
                }
                _ => {}
            }
        }
    }

    /// Brings a client up to date from its anchor or the checkpoint, and sends it deltas from here on.
    fn start(&mut self, id: ClientId) {
        let client = self.clients.get_mut(&id).expect("only connected clients are started");
        client.round = client.round.wrapping_add(1);
        client.neighbour.send_from(Some(self.store.next_id()));
        let start = server_message::Kind::Start(proto::Start {
            checkpoint: self.checkpoint,
            facts: self.facts.values().flatten().cloned().collect(),
            sealed: self.counts.sealed,
            next_id: self.store.next_id(),
            round: client.round,
            past: client
                .anchor
                .map_or_else(Vec::new, |tick| self.recent.between(tick, self.checkpoint)),
        });
        self.out.push_back(AreaOutput::Net(NetAction::to_client(client.link, start)));
        self.out.push_back(AreaOutput::Snapshots(SnapshotsInput::Start(client.link)));
    }

    fn transmit(&mut self, now: Moment) {
        let (mut needed, mut behind) = (self.store.next_id(), Vec::new());
        for (&id, client) in &mut self.clients {
            if client.neighbour.is_behind(&self.store) {
                behind.push(id);
                continue;
            }
            for delta in client.neighbour.transmit(now, &self.store) {
                let delta = server_message::Kind::Delta(Delta { round: client.round, ..delta });
                self.out.push_back(AreaOutput::Net(NetAction::to_client(client.link, delta)));
            }
            needed = needed.min(client.neighbour.needs().unwrap_or(needed));
        }
        behind.into_iter().for_each(|id| self.start(id));
        self.store.forget_before(needed);
    }
}

fn count_inputs(facts: &[proto::Fact]) -> u64 {
    facts.iter().filter(|fact| matches!(fact.kind, Some(fact::Kind::Input(_)))).count() as u64
}

impl StateMachine for Sequencer {
    type In = SequencerInput;
    type Out = AreaOutput;

    fn handle(&mut self, now: Moment, mail: SequencerInput) {
        self.make_up_for_a_stall(now);
        match mail {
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
            SequencerInput::Delta(link, delta) => {
                if let Err(close_reason) = self.receive(now, link, delta) {
                    self.close(now, link, close_reason);
                }
            }
            SequencerInput::Quit(link) => {
                let window = self.window(now);
                let players = self.by_link.get(&link).into_iter().flat_map(|id| id.players());
                players.for_each(|player| self.seats.release(window, player, None));
            }
            SequencerInput::Gone(link) => self.drop_link(now, link),
            SequencerInput::Halt(wait) => self.halt(now, wait),
            SequencerInput::Ran(ran) => self.release(now, *ran),
            SequencerInput::Finish => {
                self.last_cut = self.last_cut.or(Some(self.window(now).present))
            }
        }
        self.handle_timeout(now);
    }

    fn handle_timeout(&mut self, now: Moment) {
        self.make_up_for_a_stall(now);
        self.least_present = self.window(now).present;
        if now >= self.tidy_at {
            self.tidy(now);
        }
        self.seats.give_notice(self.window(now));
        self.publish(now);
        self.cut_runs(now);
        self.transmit(now);
    }

    fn poll_timeout(&self) -> Option<Moment> {
        let expiry = self.rules.time_of(self.next_cut() - 1) + micros(self.rules.acceptance);
        let cut = (self.runs_in_flight < RUNS_IN_FLIGHT && self.last_cut.is_none())
            .then(|| self.source.clock.moment_of(expiry));
        let deltas = self.clients.values().map(|client| client.neighbour.deadline(&self.store));
        earliest(deltas.chain([cut, Some(self.tidy_at)]))
    }

    fn poll_output(&mut self) -> Option<AreaOutput> {
        self.out.pop_front()
    }
}
