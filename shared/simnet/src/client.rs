//! A simulated participant: its parts, its game loop, and the bots at its controls.

use std::{collections::VecDeque, time::Duration};

use hushnet_sim::{Bot, Game, PlayerId, Rng};
use hushnet_sync::{
    LinkId, Moment, NetAction, Part,
    admission::ClientId,
    client::{
        CommandId, Error, Event, Exchange, Frame, Links, LinksMail, Mail, Parts, Repair,
        RepairMail, Route, Session, Settings, Verdict, VoteOutcome,
    },
    earliest,
};

use crate::{
    cell::{Cell, settle},
    network::{Arrival, Network},
    oracle::Oracle,
};

/// Verdicts that are kept for the judgement: more than any two nodes are apart after the calm.
const VERDICTS: usize = 16;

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

/// One life of a participant.
pub struct Client<G: Game> {
    node: usize,
    identity: ClientId,
    players: Vec<PlayerId>,
    links: Cell<Links<G>>,
    exchange: Cell<Exchange<G>>,
    session: Cell<Session<G>>,
    repair: Cell<Repair<G>>,
    pub(crate) pilots: Vec<Pilot<G>>,
    pub(crate) verdicts: VecDeque<Verdict>,
    /// The last checkpoint that matched the replay, and the last final tick that was corrupted.
    clean_at: Option<u64>,
    corrupted_at: Option<u64>,
    /// The newest link of each route.
    pub(crate) feed_link: Option<LinkId>,
    pub(crate) host_link: Option<LinkId>,
    /// The newest link that has carried its hello.
    greeted: Option<LinkId>,
    pub(crate) messages_after_hello: u64,
    /// The receipts that it has got: poll, choice and outcome.
    receipts: VecDeque<(u64, u8, VoteOutcome)>,
    frame: Option<Frame<G>>,
}

impl<G: Game> Client<G> {
    pub(crate) fn new(node: usize, settings: Settings, pilots: Vec<Pilot<G>>) -> Self {
        let (identity, players) = (settings.client, settings.players());
        let parts = Parts::new(settings);
        Self {
            node,
            identity,
            players,
            links: Cell::new(parts.links),
            exchange: Cell::new(parts.exchange),
            session: Cell::new(parts.session),
            repair: Cell::new(parts.repair),
            pilots,
            verdicts: VecDeque::with_capacity(VERDICTS),
            clean_at: None,
            corrupted_at: None,
            feed_link: None,
            host_link: None,
            greeted: None,
            messages_after_hello: 0,
            receipts: VecDeque::new(),
            frame: None,
        }
    }

    /// Its local players, by slot.
    pub fn players(&self) -> &[PlayerId] {
        &self.players
    }

    /// Its rollback part.
    pub fn session(&mut self) -> &mut Session<G> {
        &mut self.session.part
    }

    /// The last frame that its game loop got.
    pub fn frame(&self) -> Option<&Frame<G>> {
        self.frame.as_ref()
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
        self.session.part.footprint() + self.exchange.part.footprint()
    }

    /// Takes a local player from its bot, and holds an intent.
    pub fn hold(&mut self, slot: usize, intent: Option<G::Input>) {
        self.pilots[slot] = Pilot::Held(intent);
    }

    /// Hands a local player to a bot.
    pub fn hand_over(&mut self, slot: usize, bot: Box<dyn Bot<G>>) {
        self.pilots[slot] = Pilot::Bot(bot);
    }

    pub(crate) fn corrupt(&mut self) {
        self.corrupted_at = self.session.part.timeline().map(|t| t.final_state().tick());
        self.session.part.corrupt();
    }

    pub(crate) fn command(
        &mut self,
        now: Moment,
        slot: usize,
        command: G::Command,
        oracle: &mut Oracle<G>,
    ) -> Result<CommandId, Error> {
        let id = self.session.part.command(now, slot, command.clone())?;
        oracle.ledger.note_issued(id, command);
        Ok(id)
    }

    /// Cheers, or votes in a poll that it sees. One that is over the rate is simply not made.
    pub(crate) fn make_noise(&mut self, now: Moment, rng: &mut Rng) {
        let polls = self.frame.as_ref().map_or(Vec::new(), |frame| frame.state().polls());
        drop(match rng.pick(&polls).filter(|_| rng.chance(1, 2)) {
            Some(poll) => self.session.part.vote(now, poll.id(), rng.below(4) as u8),
            None => self.session.part.cheer(now, rng.below(2) as u8),
        });
    }

    /// One turn of the game loop.
    pub(crate) fn run_frame(&mut self, now: Moment, oracle: &mut Oracle<G>) -> Result<(), Error> {
        self.frame = None;
        let intent = |slot: usize, seen: &G| self.pilots[slot].intent(seen, self.players[slot]);
        let Some(frame) = self.session.part.frame(now, intent)? else { return Ok(()) };
        for event in frame.events() {
            if let Event::CommandFailed { id, failure, .. } = event {
                oracle.ledger.note_failed(*id, *failure);
            } else if let &Event::Voted { poll, choice, outcome, .. } = event {
                self.receipts.drain(..self.receipts.len().saturating_sub(VERDICTS - 1));
                self.receipts.push_back((poll, choice, outcome));
            }
        }
        for slot in 0..self.pilots.len() {
            if let Some(command) = self.pilots[slot].command(frame.state(), self.players[slot]) {
                // A command that is refused at the call was never issued.
                drop(self.command(now, slot, command, oracle));
            }
        }
        self.frame = Some(frame);
        Ok(())
    }

    pub(crate) fn arrive(&mut self, arrival: Arrival) {
        self.links.post(match arrival {
            Arrival::Opened(link) => LinksMail::Opened(link),
            Arrival::Event(link, event) => LinksMail::Net(link, event),
            Arrival::Accepted(..) => unreachable!("nobody dials a client"),
        });
    }

    /// Runs the parts until all are idle, and says when the next one is due.
    pub(crate) fn settle(
        &mut self,
        (time, now): (Duration, Moment),
        order: u64,
        network: &mut Network,
        oracle: &mut Oracle<G>,
    ) -> Option<Moment> {
        settle(4, order, |index| {
            let turn = match index {
                0 => self.links.turn(now),
                1 => self.exchange.turn(now),
                2 => self.session.turn(now),
                _ => self.repair.turn(now),
            };
            turn.deliver(|mail| self.route(time, mail, network, oracle))
        });
        earliest([
            self.links.part.poll_timeout(),
            self.exchange.part.poll_timeout(),
            self.session.part.poll_timeout(),
        ])
    }

    fn route(&mut self, time: Duration, mail: Mail<G>, net: &mut Network, oracle: &mut Oracle<G>) {
        match mail {
            Mail::Links(mail) => self.links.post(mail),
            Mail::Exchange(mail) => self.exchange.post(mail),
            Mail::Session(mail) => self.session.post(mail),
            Mail::Repair(mail) => {
                if let RepairMail::Verdict(_, verdict) = mail {
                    self.judge(verdict, oracle);
                }
                self.repair.post(mail);
            }
            Mail::Dial(link, route, address) => {
                let to_host = route == Route::Host;
                *(if to_host { &mut self.host_link } else { &mut self.feed_link }) = Some(link);
                net.dial(time, (self.node, link), address, Some(self.identity));
            }
            Mail::Net(action) => {
                if let NetAction::Send(link, ..) = action {
                    self.messages_after_hello += u64::from(Some(link) <= self.greeted);
                    self.greeted = self.greeted.max(Some(link));
                }
                net.act(time, self.node, action);
            }
        }
    }

    fn judge(&mut self, verdict: Verdict, oracle: &mut Oracle<G>) {
        let expected = oracle.hash_at(verdict.tick);
        let corrupted_at = self.corrupted_at.max(oracle.corrupted_at);
        let excused = corrupted_at.is_some() && self.clean_at <= corrupted_at;
        if expected == Some(verdict.ours) {
            self.clean_at = Some(verdict.tick);
        } else if !excused {
            oracle.deviations += 1;
        }
        oracle.deviations += u64::from(expected != Some(verdict.theirs));
        self.verdicts.drain(..self.verdicts.len().saturating_sub(VERDICTS - 1));
        self.verdicts.push_back(verdict);
    }
}
