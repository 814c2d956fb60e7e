//! A simulated participant: its parts, its game loop, and the bots at its controls.

use std::{
    cell::{Cell, RefCell, RefMut},
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    time::Duration,
};

use hushnet_base::{
    AreaId, ClientId, CloseReason, Error, IoRequest, LinkId, Moment, NetAction, NetEvent, PlayerId,
    Rng, earliest,
};
use hushnet_client::{
    ClientSettings, CommandId, Event, Frame, Stats, VoteOutcome,
    hosted::{
        AreaClient, ClientMachines, ClientOutput, HashComparison, InlineClient, LinksInput,
        MultiAreaClient, RepairInput, Route, Session,
    },
};
use hushnet_proto::CloseCode;
use hushnet_protocol::Rules;
use hushnet_sim::{Bot, Game};

use crate::{
    judges::{EffectJudge, Judges},
    network::Arrival,
    server_links::Outside,
};

/// Verdicts that are kept for the judgement: more than any two nodes are apart after the calm.
const VERDICTS: usize = 16;

/// Commands whose area is remembered: more than two local players can have open in two areas.
const ISSUED: usize = 512;

/// What moves one local player.
pub(crate) enum Pilot<G: Game> {
    Bot(Box<dyn Bot<G>>),
    Held(Option<G::Input>),
}

impl<G: Game> Pilot<G> {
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

/// A participant's parts for one area.
pub(crate) struct Presence<G: Game> {
    number: u64,
    area: AreaId,
    parts: RefCell<InlineClient<G>>,
    /// The node's clock.
    now: Rc<Cell<Moment>>,
}

impl<G: Game> Presence<G> {
    fn new(settings: ClientSettings, relay: Option<String>, now: Rc<Cell<Moment>>) -> Self {
        let (number, area) = (settings.areas_before, settings.area.clone());
        let mut parts = ClientMachines::new(settings);
        parts.links.suggest_relay(relay);
        Self { number, area, parts: RefCell::new(parts.into()), now }
    }

    /// The network's id for one of its links.
    fn outer(&self, link: LinkId) -> LinkId {
        LinkId(self.number << 32 | link.0)
    }
}

impl<G: Game> AreaClient<G> for Presence<G> {
    fn start_another(&self, settings: ClientSettings) -> Self {
        let relay = self.parts.borrow().links.part.relay().map(str::to_owned);
        Self::new(settings, relay, self.now.clone())
    }

    fn now(&self) -> Moment {
        self.now.get()
    }

    fn with<T>(&self, call: impl FnOnce(&mut Session<G>, Moment) -> T) -> Option<T> {
        Some(call(&mut self.parts.borrow_mut().session.part, self.now()))
    }

    fn read<T>(&self, read: impl FnOnce(&Session<G>) -> T) -> Option<T> {
        Some(read(&self.parts.borrow().session.part))
    }
}

/// What is known of a participant's hashes in one area.
#[derive(Default)]
struct Hashes {
    verdicts: VecDeque<HashComparison>,
    /// The last checkpoint that matched the replay, and the last final tick that was corrupted.
    clean_at: Option<u64>,
    corrupted_at: Option<u64>,
}

/// One life of a participant.
pub struct Client<G: Game> {
    node: usize,
    identity: ClientId,
    players: Vec<PlayerId>,
    multi_area: MultiAreaClient<G, Presence<G>>,
    now: Rc<Cell<Moment>>,
    pub(crate) pilots: Vec<Pilot<G>>,
    hashes: BTreeMap<AreaId, Hashes>,
    pub(crate) effects: EffectJudge,
    /// Whether it had no other area at its last frame.
    was_alone: bool,
    is_loop_stopped: bool,
    /// The area of each command that has been issued and may still fail.
    issued: VecDeque<(CommandId, AreaId)>,
    /// The links that are open or being dialled, and those of them that have not carried their hello.
    links: BTreeSet<LinkId>,
    ungreeted: BTreeSet<LinkId>,
    /// The newest link of each route.
    pub(crate) feed_link: Option<LinkId>,
    pub(crate) host_link: Option<LinkId>,
    pub(crate) messages_after_hello: u64,
    /// The receipts that it has got: poll, choice and outcome.
    receipts: VecDeque<(u64, u8, VoteOutcome)>,
    /// All events, if a test has asked for them.
    events: Option<Vec<Event<G>>>,
    frame: Option<Frame<G>>,
}

impl<G: Game> Client<G> {
    pub(crate) fn new(node: usize, settings: ClientSettings, pilots: Vec<Pilot<G>>) -> Self {
        let now = Rc::<Cell<Moment>>::default();
        Self {
            node,
            identity: settings.client,
            players: settings.players(),
            multi_area: MultiAreaClient::new(
                Presence::new(settings.clone(), None, now.clone()),
                settings,
            ),
            now,
            pilots,
            hashes: BTreeMap::new(),
            effects: EffectJudge::default(),
            was_alone: true,
            is_loop_stopped: false,
            issued: VecDeque::new(),
            links: BTreeSet::new(),
            ungreeted: BTreeSet::new(),
            feed_link: None,
            host_link: None,
            messages_after_hello: 0,
            receipts: VecDeque::new(),
            events: None,
            frame: None,
        }
    }

    /// Its local players, by slot.
    pub fn players(&self) -> &[PlayerId] {
        &self.players
    }

    /// The area that it is in.
    pub fn area(&self) -> &AreaId {
        self.multi_area.area()
    }

    /// Its rollback part in that area.
    pub fn session(&self) -> RefMut<'_, Session<G>> {
        RefMut::map(self.multi_area.home().parts.borrow_mut(), |parts| &mut parts.session.part)
    }

    /// What it has done in all areas.
    pub fn stats(&self) -> Stats {
        self.multi_area.stats()
    }

    /// Moves to another area by its own choice.
    pub fn go_to(&mut self, area: AreaId) {
        self.multi_area.go_to(area);
    }

    /// The last frame that its game loop got.
    pub fn frame(&self) -> Option<&Frame<G>> {
        self.frame.as_ref()
    }

    /// The events that its game loop has got since the first call of this.
    pub fn events(&mut self) -> &[Event<G>] {
        self.events.get_or_insert_default()
    }

    /// The poll, choice and outcome of its last few votes.
    pub fn receipts(&self) -> Vec<(u64, u8, VoteOutcome)> {
        self.receipts.iter().copied().collect()
    }

    /// How many messages it has sent, apart from each link's hello.
    pub fn messages_after_hello(&self) -> u64 {
        self.messages_after_hello
    }

    /// How many states, facts, entries, effects and events are held.
    pub fn footprint(&self) -> usize {
        let parts = self.multi_area.members().map(|member| member.parts.borrow());
        parts.map(|parts| parts.session.part.footprint() + parts.exchange.part.footprint()).sum()
    }

    /// Takes a local player from its bot, and holds an intent.
    pub fn hold(&mut self, slot: usize, intent: Option<G::Input>) {
        self.pilots[slot] = Pilot::Held(intent);
    }

    /// Keeps its game loop from asking for frames, or lets it again.
    pub fn stop_loop(&mut self, stops: bool) {
        self.is_loop_stopped = stops;
    }

    /// Hands a local player to a bot.
    pub fn hand_over(&mut self, slot: usize, bot: Box<dyn Bot<G>>) {
        self.pilots[slot] = Pilot::Bot(bot);
    }

    /// Its last verdicts in the area that it is in.
    pub(crate) fn verdicts(&self) -> impl DoubleEndedIterator<Item = &HashComparison> {
        self.hashes.get(self.area()).into_iter().flat_map(|hashes| &hashes.verdicts)
    }

    pub(crate) fn corrupt(&mut self) {
        let tick = self.session().timeline().map(|timeline| timeline.final_state().tick());
        let hashes = self.hashes.entry(self.area().clone()).or_default();
        // Ticks that were revoked may have left it at a later checkpoint.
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
        judges.of(self.area()).oracle.ledger.note_issued(id, command);
        self.issued.drain(..self.issued.len().saturating_sub(ISSUED - 1));
        self.issued.push_back((id, self.area().clone()));
        Ok(id)
    }

    /// Cheers, or votes in a poll that it sees. One that is over the rate is simply not made.
    pub(crate) fn make_noise(&mut self, now: Moment, rng: &mut Rng) {
        let polls = self.frame.as_ref().map_or(Vec::new(), |frame| frame.state().polls());
        drop(match rng.pick(&polls).filter(|_| rng.chance(1, 2)) {
            Some(poll) => self.session().vote(now, poll.id(), rng.below(4) as u8),
            None => self.session().cheer(now, rng.below(2) as u8),
        });
    }

    /// One turn of the game loop. Returns the last command that its bots have issued in it.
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
        let intent = |slot: usize, seen: &G| self.pilots[slot].intent(seen, self.players[slot]);
        let Some(frame) = self.multi_area.frame(intent)? else { return Ok(None) };
        frame.events().iter().for_each(|event| self.note_event(frame.area(), event, judges));
        self.judge_effects(time, &frame, rules, judges);
        let mut last = None;
        for slot in 0..self.pilots.len() {
            if let Some(command) = self.pilots[slot].command(frame.state(), self.players[slot]) {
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
                judges
                    .of(issued.map_or(area, |(_, area)| area))
                    .oracle
                    .ledger
                    .note_failed(id, failure);
            }
            Event::Revoked { from, .. } => {
                let ledger = &mut judges.of(area).oracle.ledger;
                self.players.iter().for_each(|&player| ledger.note_told(player, from));
            }
            Event::Voted { poll, choice, outcome, .. } => {
                self.receipts.drain(..self.receipts.len().saturating_sub(VERDICTS - 1));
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
        let (report, oracle) = (&mut judges.report, &judges.areas[frame.area()].oracle);
        self.effects.note_frame(time, frame, report);
        let hashes = self.hashes.get(frame.area());
        if hashes.and_then(|hashes| hashes.corrupted_at).or(oracle.corrupted_at).is_some() {
            return;
        }
        EffectJudge::judge_skips(frame, oracle, rules, report);
        // A frame also brings what is settled in the areas that the client has just left.
        if self.multi_area.members().count() == 1
            && self.session().stats().effects_dropped == 0
            && self.was_alone
        {
            self.effects.compare(frame, oracle, report);
        } else {
            self.effects.excuse_a_gap();
        }
        self.was_alone = self.multi_area.members().count() == 1;
    }

    pub(crate) fn arrive(&mut self, arrival: Arrival) {
        let (Arrival::Opened(outer) | Arrival::Event(outer, _) | Arrival::Accepted(outer, _)) =
            arrival;
        let link = LinkId(outer.0 & u64::from(u32::MAX));
        let mail = match arrival {
            Arrival::Opened(_) => LinksInput::Opened(link),
            Arrival::Event(_, event) => LinksInput::Net(link, event),
            Arrival::Accepted(..) => unreachable!("nobody dials a client"),
        };
        if matches!(mail, LinksInput::Net(_, NetEvent::Closed(_))) {
            self.links.remove(&outer);
            self.ungreeted.remove(&outer);
        }
        if let Some(member) = self.multi_area.members().find(|member| member.outer(link) == outer) {
            member.parts.borrow().links.inbox.post(mail);
        }
    }

    /// Runs the parts until all are idle, and says when the next one is due.
    pub(crate) fn settle(
        &mut self,
        now: Moment,
        order: u64,
        outside: &mut Outside<'_, G>,
    ) -> Option<Moment> {
        let Outside { time, net, judges } = outside;
        self.now.set(now);
        for member in self.multi_area.members() {
            let inspect = |mail: &ClientOutput<G>| match *mail {
                ClientOutput::Repair(RepairInput::Verdict(_, verdict)) => {
                    self.hashes.entry(member.area.clone()).or_default().judge(
                        verdict,
                        &member.area,
                        judges,
                    );
                }
                ClientOutput::Dial(link, Route::Host, _) => {
                    self.host_link = Some(member.outer(link))
                }
                ClientOutput::Dial(link, Route::Feed, _) => {
                    self.feed_link = Some(member.outer(link))
                }
                _ => {}
            };
            for io in member.parts.borrow_mut().settle(now, order, inspect) {
                match io {
                    IoRequest::Dial(link, address) => {
                        let link = member.outer(link);
                        self.links.insert(link);
                        self.ungreeted.insert(link);
                        net.dial(*time, (self.node, link), address, Some(self.identity));
                    }
                    IoRequest::Net(NetAction::Send(link, channel, bytes)) => {
                        self.messages_after_hello +=
                            u64::from(!self.ungreeted.remove(&member.outer(link)));
                        net.act(
                            *time,
                            self.node,
                            NetAction::Send(member.outer(link), channel, bytes),
                        );
                    }
                    IoRequest::Net(NetAction::Close(link, close_reason)) => {
                        self.links.remove(&member.outer(link));
                        self.ungreeted.remove(&member.outer(link));
                        net.act(
                            *time,
                            self.node,
                            NetAction::Close(member.outer(link), close_reason),
                        );
                    }
                    IoRequest::Note(_) => {}
                }
            }
        }
        // The links of an area that it has let go of end with that area's parts.
        let is_orphan =
            |link: &LinkId| self.multi_area.members().all(|member| member.number != link.0 >> 32);
        for link in self.links.extract_if(.., is_orphan) {
            let close_reason = CloseReason::new(CloseCode::Done, "the client has left");
            net.act(*time, self.node, NetAction::Close(link, close_reason));
        }
        earliest(self.multi_area.members().map(|member| member.parts.borrow().deadline()))
    }
}

impl Hashes {
    fn judge<G: Game>(&mut self, verdict: HashComparison, area: &AreaId, judges: &mut Judges<G>) {
        let oracle = &mut judges.of(area).oracle;
        let corrupted_at = self.corrupted_at.max(oracle.corrupted_at);
        let excused = corrupted_at.is_some() && self.clean_at <= corrupted_at;
        if verdict.ours == verdict.theirs {
            self.clean_at = Some(verdict.tick);
        } else if !excused {
            oracle.deviations += 1;
        }
        oracle.deviations += u64::from(!oracle.knows(verdict.tick, verdict.theirs));
        self.verdicts.drain(..self.verdicts.len().saturating_sub(VERDICTS - 1));
        self.verdicts.push_back(verdict);
    }
}
