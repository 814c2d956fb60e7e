//! A simulated client of a hosted game: its state machines, its game loop, and its bots.

use std::{
    cell::{Cell, RefCell, RefMut},
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    time::Duration,
};

use hushnet_base::{
    AreaId, Channel, ClientId, CloseReason, Error, IoRequest, LinkId, Moment, NetAction, NetEvent,
    PlayerId, Rng, earliest,
};
use hushnet_client::{
    ClientSettings, CommandId, Event, Frame, Stats, VoteOutcome,
    hosted::{
        AreaClient, ClientMachines, ClientOutput, DeltaSyncInput, HashComparison, InlineClient,
        LinksInput, MultiAreaClient, RepairInput, Route, Session,
    },
};
use hushnet_proto::{ClientMessage, CloseCode, client_message};
use hushnet_protocol::{Rules, batches::end_of};
use hushnet_sim::{Bot, Game, Poll};
use prost::Message;

use crate::{
    http::Requests,
    judges::{EffectJudge, Judges},
    network::{Arrival, Network},
    server_links::Environment,
};

/// How many hash comparisons and vote receipts a client keeps. The final check needs a checkpoint
/// that all nodes have, so this is more checkpoints than two nodes can be apart by then.
const MAX_COMPARISONS: usize = 16;

/// For how many commands a client remembers the area. This is more than two local players can have
/// pending in two areas.
const MAX_ISSUED: usize = 512;

/// The source of one local player's intents and commands.
pub(crate) enum Controller<G: Game> {
    Bot(Box<dyn Bot<G>>),
    /// A fixed intent, and no commands.
    Held(Option<G::Input>),
}

impl<G: Game> Controller<G> {
    pub fn intent(&mut self, seen: &G, me: PlayerId) -> Option<G::Input> {
        match self {
            Self::Bot(bot) => bot.intent(seen, me),
            Self::Held(intent) => intent.clone(),
        }
    }

    pub fn command(&mut self, seen: &G, me: PlayerId) -> Option<G::Command> {
        if let Self::Bot(bot) = self { bot.command(seen, me) } else { None }
    }
}

/// A client's state machines for one area.
pub(crate) struct InlineAreaClient<G: Game> {
    /// How many areas the client entered before this one. This keeps their link ids apart.
    number: u64,
    area: AreaId,
    machines: RefCell<InlineClient<G>>,
    /// The node's clock.
    now: Rc<Cell<Moment>>,
}

impl<G: Game> InlineAreaClient<G> {
    fn new(settings: ClientSettings, relay: Option<String>, now: Rc<Cell<Moment>>) -> Self {
        let number = settings.areas_before;
        let area = settings.area.clone();
        let mut machines = ClientMachines::new(settings);
        machines.links.suggest_relay(relay);
        Self { number, area, machines: RefCell::new(machines.into()), now }
    }

    /// Converts the machines' id for a link to the network's, which is unique across areas.
    fn network_id(&self, link: LinkId) -> LinkId {
        LinkId(self.number << 32 | link.0)
    }
}

impl<G: Game> AreaClient<G> for InlineAreaClient<G> {
    fn start_another(&self, settings: ClientSettings) -> Self {
        let relay = self.machines.borrow().links.machine.relay().map(str::to_owned);
        Self::new(settings, relay, self.now.clone())
    }

    fn now(&self) -> Moment {
        self.now.get()
    }

    fn with<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> Option<T> {
        Some(call(&mut self.machines.borrow_mut().session.machine, self.now()))
    }

    fn read<T>(&self, read: impl FnOnce(&Session<G>) -> T) -> Option<T> {
        Some(read(&self.machines.borrow().session.machine))
    }
}

/// A client's recent checkpoint comparisons in one area.
#[derive(Default)]
struct Hashes {
    comparisons: VecDeque<HashComparison>,
    /// The last checkpoint at which the client's hash matched the host's.
    clean_at: Option<u64>,
    /// The final tick at which a fault last corrupted the client's state.
    corrupted_at: Option<u64>,
}

/// One simulated client process. A client that restarts after a crash is a new `Client`.
pub struct Client<G: Game> {
    node: usize,
    identity: ClientId,
    players: Vec<PlayerId>,
    multi_area: MultiAreaClient<G, InlineAreaClient<G>>,
    now: Rc<Cell<Moment>>,
    pub(crate) controllers: Vec<Controller<G>>,
    hashes: BTreeMap<AreaId, Hashes>,
    pub(crate) effects: EffectJudge,
    /// Whether the client was in only one area at the last frame whose effects were judged.
    was_in_one_area: bool,
    is_loop_stopped: bool,
    /// The area in which each recent command was issued, so that a failure reaches the right judge.
    issued: VecDeque<(CommandId, AreaId)>,
    /// The links that are open or being dialled.
    links: BTreeSet<LinkId>,
    /// The links on which the hello has not been sent yet.
    awaiting_hello: BTreeSet<LinkId>,
    requests: Requests,
    /// The newest feed link.
    pub(crate) feed_link: Option<LinkId>,
    /// The newest link to a host.
    pub(crate) host_link: Option<LinkId>,
    pub(crate) messages_after_hello: u64,
    /// The most recent vote receipts: poll, choice and outcome.
    receipts: VecDeque<(u64, u8, VoteOutcome)>,
    /// All events, if a test has asked for them.
    events: Option<Vec<Event<G>>>,
    frame: Option<Frame<G>>,
}

impl<G: Game> Client<G> {
    pub(crate) fn new(
        node: usize,
        settings: ClientSettings,
        controllers: Vec<Controller<G>>,
        origins: Vec<String>,
    ) -> Self {
        let now = Rc::<Cell<Moment>>::default();
        Self {
            node,
            identity: settings.client,
            players: settings.players(),
            requests: Requests::new(node, settings.client, origins, settings.instance),
            multi_area: MultiAreaClient::new(
                InlineAreaClient::new(settings.clone(), None, now.clone()),
                settings,
            ),
            now,
            controllers,
            hashes: BTreeMap::new(),
            effects: EffectJudge::default(),
            was_in_one_area: true,
            is_loop_stopped: false,
            issued: VecDeque::new(),
            links: BTreeSet::new(),
            awaiting_hello: BTreeSet::new(),
            feed_link: None,
            host_link: None,
            messages_after_hello: 0,
            receipts: VecDeque::new(),
            events: None,
            frame: None,
        }
    }

    /// The client's local players, by slot.
    pub fn players(&self) -> &[PlayerId] {
        &self.players
    }

    /// The area that the client is in.
    pub fn area(&self) -> &AreaId {
        self.multi_area.area()
    }

    /// The rollback state machine of the area that the client is in.
    pub fn session(&self) -> RefMut<'_, Session<G>> {
        RefMut::map(self.multi_area.current().machines.borrow_mut(), |machines| {
            &mut machines.session.machine
        })
    }

    /// The client's statistics over all areas.
    pub fn stats(&self) -> Stats {
        self.multi_area.stats()
    }

    /// Moves the client to another area by its own choice, rather than by a hand-over.
    pub fn go_to(&mut self, area: AreaId) {
        self.multi_area.go_to(area);
    }

    /// Makes the first local player step in or out.
    pub fn choose_seat(&mut self, wants_seat: bool) {
        self.multi_area.choose_seat(0, wants_seat);
    }

    /// See [`MultiAreaClient::start_replay`].
    pub fn start_replay(&mut self, ticks: std::ops::Range<u64>) -> Result<(), Error> {
        self.multi_area.start_replay(ticks)
    }

    /// See [`MultiAreaClient::replay_frame`].
    pub fn replay_frame(&mut self, speed: f32) -> Result<Option<Frame<G>>, Error> {
        self.multi_area.replay_frame(speed)
    }

    /// The last frame that the game loop received.
    pub fn frame(&self) -> Option<&Frame<G>> {
        self.frame.as_ref()
    }

    /// The events that the game loop has received. Recording starts at the first call.
    pub fn events(&mut self) -> &[Event<G>] {
        self.events.get_or_insert_default()
    }

    /// The poll, choice and outcome of the client's most recent votes.
    pub fn receipts(&self) -> Vec<(u64, u8, VoteOutcome)> {
        self.receipts.iter().copied().collect()
    }

    /// How many messages the client has sent, not counting hellos and requests for the setup.
    pub fn messages_after_hello(&self) -> u64 {
        self.messages_after_hello
    }

    /// How many states, facts, entries, effects and events the client holds in memory.
    pub fn footprint(&self) -> usize {
        let machines = self.multi_area.clients().map(|member| member.machines.borrow());
        machines
            .map(|machines| {
                machines.session.machine.footprint() + machines.delta_sync.machine.footprint()
            })
            .sum()
    }

    /// Replaces a local player's bot with a fixed intent.
    pub fn hold(&mut self, slot: usize, intent: Option<G::Input>) {
        self.controllers[slot] = Controller::Held(intent);
    }

    /// Stops the game loop from asking for frames, or resumes it. The client's links keep running.
    pub fn stop_loop(&mut self, stops: bool) {
        self.is_loop_stopped = stops;
    }

    /// Puts a bot in control of a local player.
    pub fn set_bot(&mut self, slot: usize, bot: Box<dyn Bot<G>>) {
        self.controllers[slot] = Controller::Bot(bot);
    }

    /// The recent hash comparisons in the client's current area, oldest first.
    pub(crate) fn comparisons(&self) -> impl DoubleEndedIterator<Item = &HashComparison> {
        self.hashes.get(self.area()).into_iter().flat_map(|hashes| &hashes.comparisons)
    }

    pub(crate) fn corrupt(&mut self) {
        let tick = self.session().timeline().map(|timeline| timeline.final_state().tick());
        let hashes = self.hashes.entry(self.area().clone()).or_default();
        // `clean_at` is reset because, after a revocation, it can be later than `tick`.
        (hashes.corrupted_at, hashes.clean_at) = (tick, None);
        self.session().corrupt();
    }

    pub(crate) fn command(
        &mut self,
        now: Moment,
        slot: usize,
        command: G::Command,
        judges: &mut Judges<G>,
    ) -> Result<CommandId, Error> {
        let id = self.session().command(now, slot, command.clone())?;
        judges.of(self.area()).oracle.command_judge.note_issued(id, command);
        self.issued.drain(..self.issued.len().saturating_sub(MAX_ISSUED - 1));
        self.issued.push_back((id, self.area().clone()));
        Ok(id)
    }

    /// Sends a random cheer or pointer, or a vote in an open poll. A refusal by the rate limit is ignored.
    pub(crate) fn send_crowd_input(&mut self, now: Moment, rng: &mut Rng) {
        let polls = self.frame.as_ref().map_or(Vec::new(), |frame| frame.state().polls());
        drop(match rng.pick(&polls).filter(|_| rng.chance(1, 2)) {
            Some(poll) => self.session().vote(now, poll.id(), rng.below(4) as u8),
            None if polls.iter().any(Poll::is_for_sides) && rng.chance(1, 3) => {
                self.session().point(now, rng.fraction().to_num(), rng.fraction().to_num())
            }
            None => self.session().cheer(now, rng.below(2) as u8),
        });
    }

    /// Runs one iteration of the game loop. `time` is the true time, and `now` is the node's clock.
    /// Returns the last command that a bot produced in this frame.
    pub(crate) fn run_frame(
        &mut self,
        (time, now): (Duration, Moment),
        rules: &Rules,
        judges: &mut Judges<G>,
    ) -> Result<Option<G::Command>, Error> {
        self.frame = None;
        if self.is_loop_stopped {
            return Ok(None);
        }
        self.now.set(now);
        let intent =
            |slot: usize, seen: &G| self.controllers[slot].intent(seen, self.players[slot]);
        let Some(frame) = self.multi_area.frame(intent)? else { return Ok(None) };
        for event in frame.events() {
            self.note_event(frame.area(), event, judges);
        }
        self.judge_effects(time, &frame, rules, judges);
        let mut last = None;
        for slot in 0..self.controllers.len() {
            if let Some(command) = self.controllers[slot].command(frame.state(), self.players[slot])
            {
                // A command that is refused at the call was never issued.
                drop(self.command(now, slot, last.insert(command).clone(), judges));
            }
        }
        self.frame = Some(frame);
        Ok(last)
    }

    fn note_event(&mut self, area: &AreaId, event: &Event<G>, judges: &mut Judges<G>) {
        if let Some(events) = &mut self.events {
            events.push(event.clone());
        }
        match *event {
            Event::CommandFailed { id, failure, .. } => {
                let issued = self.issued.iter().rfind(|(own, _)| *own == id);
                let area = issued.map_or(area, |(_, area)| area);
                judges.of(area).oracle.command_judge.note_failed(id, failure);
            }
            Event::Revoked { from, .. } => {
                let command_judge = &mut judges.of(area).oracle.command_judge;
                for &player in &self.players {
                    command_judge.note_revocation_reported(player, from);
                }
            }
            Event::Voted { poll, choice, outcome, .. } => {
                self.receipts.drain(..self.receipts.len().saturating_sub(MAX_COMPARISONS - 1));
                self.receipts.push_back((poll, choice, outcome));
            }
            _ => {}
        }
    }

    fn judge_effects(
        &mut self,
        time: Duration,
        frame: &Frame<G>,
        rules: &Rules,
        judges: &mut Judges<G>,
    ) {
        let report = &mut judges.report;
        let oracle = &judges.areas[frame.area()].oracle;
        self.effects.note_frame(time, frame, report);
        let hashes = self.hashes.get(frame.area());
        if hashes.and_then(|hashes| hashes.corrupted_at).or(oracle.corrupted_at).is_some() {
            return;
        }
        EffectJudge::judge_skips(frame, oracle, rules, report);
        // Just after a move, frames also carry the settled effects of the previous area, so they
        // cannot be compared with one area's replay.
        if self.multi_area.clients().count() == 1
            && self.session().stats().effects_dropped == 0
            && self.was_in_one_area
        {
            self.effects.compare(frame, oracle, report);
        } else {
            self.effects.allow_gap();
        }
        self.was_in_one_area = self.multi_area.clients().count() == 1;
    }

    pub(crate) fn handle_arrival(&mut self, time: Duration, arrival: Arrival, net: &mut Network) {
        let (Arrival::Opened(network_id)
        | Arrival::Event(network_id, _)
        | Arrival::Accepted(network_id, _)) = arrival;
        let link = LinkId(network_id.0 & u64::from(u32::MAX));
        let input = match arrival {
            Arrival::Opened(_) => LinksInput::Opened(link),
            Arrival::Event(_, event) if Requests::is_carrier(network_id) => {
                return self.requests.handle(time, network_id, event, net);
            }
            Arrival::Event(_, event) => LinksInput::Net(link, event),
            Arrival::Accepted(..) => unreachable!("nobody dials a client"),
        };
        if matches!(input, LinksInput::Net(_, NetEvent::Closed(_))) {
            self.links.remove(&network_id);
            self.awaiting_hello.remove(&network_id);
        }
        if let Some(member) =
            self.multi_area.clients().find(|member| member.network_id(link) == network_id)
        {
            member.machines.borrow().links.inbox.post(input);
        }
    }

    /// Runs the state machines until all are idle. Returns their earliest deadline.
    pub(crate) fn settle(
        &mut self,
        now: Moment,
        order: u64,
        env: &mut Environment<'_, G>,
    ) -> Option<Moment> {
        let Environment { time, net, judges } = env;
        self.now.set(now);
        for member in self.multi_area.clients() {
            let inspect = |output: &ClientOutput<G>| match *output {
                ClientOutput::Repair(RepairInput::Compared(_, comparison)) => {
                    self.hashes.entry(member.area.clone()).or_default().judge(
                        comparison,
                        &member.area,
                        judges,
                    );
                }
                ClientOutput::DeltaSync(DeltaSyncInput::Feed(_, ref feed))
                    if judges.watches_messages =>
                {
                    let end = feed.batches.last().map_or(0, end_of);
                    judges.of(&member.area).delay.note_received(*time, end);
                }
                ClientOutput::Dial(link, Route::Host, _) => {
                    self.host_link = Some(member.network_id(link))
                }
                ClientOutput::Dial(link, Route::Feed, _) => {
                    self.feed_link = Some(member.network_id(link))
                }
                _ => {}
            };
            for io in member.machines.borrow_mut().run_until_idle(now, order, inspect) {
                match io {
                    IoRequest::Dial(link, address) => {
                        let link = member.network_id(link);
                        self.links.insert(link);
                        self.awaiting_hello.insert(link);
                        net.dial(*time, (self.node, link), address, Some(self.identity));
                    }
                    IoRequest::Fetch(id, request) => {
                        self.requests.start(*time, G::ID, member.network_id(id), request, net);
                    }
                    IoRequest::Net(NetAction::Send(link, channel, bytes)) => {
                        let is_hello = self.awaiting_hello.remove(&member.network_id(link));
                        self.messages_after_hello +=
                            u64::from(!is_hello && !asks_for_setup(channel, &bytes));
                        net.act(
                            *time,
                            self.node,
                            NetAction::Send(member.network_id(link), channel, bytes),
                        );
                    }
                    IoRequest::Net(NetAction::Close(link, close_reason)) => {
                        self.requests.cancel(*time, member.network_id(link), net);
                        self.links.remove(&member.network_id(link));
                        self.awaiting_hello.remove(&member.network_id(link));
                        net.act(
                            *time,
                            self.node,
                            NetAction::Close(member.network_id(link), close_reason),
                        );
                    }
                    IoRequest::LogEvent(_) => {}
                }
            }
        }
        // Close the links of any area whose machines the client has dropped.
        let is_orphan =
            |link: &LinkId| self.multi_area.clients().all(|member| member.number != link.0 >> 32);
        for link in self.links.extract_if(.., is_orphan) {
            let close_reason = CloseReason::new(CloseCode::Done, "the client has left");
            net.act(*time, self.node, NetAction::Close(link, close_reason));
        }
        earliest(self.multi_area.clients().map(|member| member.machines.borrow().deadline()))
    }
}

impl Hashes {
    /// Records a comparison. Counts a deviation if the hashes differ with no corruption to explain
    /// it, or if the host's hash is not the replay's.
    fn judge<G: Game>(
        &mut self,
        comparison: HashComparison,
        area: &AreaId,
        judges: &mut Judges<G>,
    ) {
        let oracle = &mut judges.of(area).oracle;
        let corrupted_at = self.corrupted_at.max(oracle.corrupted_at);
        // A client goes back when it steps out under a broadcast delay, or returns to an area. It may
        // then meet a corruption again.
        if oracle.follows_corruption(comparison.tick) {
            self.clean_at = None;
        }
        let excused = corrupted_at.is_some() && self.clean_at <= corrupted_at;
        if comparison.ours == comparison.theirs {
            self.clean_at = Some(comparison.tick);
        } else if !excused {
            oracle.deviations += 1;
        }
        oracle.deviations += u64::from(!oracle.knows(comparison.tick, comparison.theirs));
        self.comparisons.drain(..self.comparisons.len().saturating_sub(MAX_COMPARISONS - 1));
        self.comparisons.push_back(comparison);
    }
}

fn asks_for_setup(channel: Channel, bytes: &[u8]) -> bool {
    let kind = || ClientMessage::decode(bytes).ok()?.kind;
    channel == Channel::Stream && matches!(kind(), Some(client_message::Kind::SetupRequest(_)))
}
