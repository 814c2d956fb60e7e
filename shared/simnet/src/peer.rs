//! A simulated peer of a mesh: its parts, its game loop, and the bots at its controls.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use hushnet_base::{
    Channel, ClientId, Error, Moment, NetAction, PlayerId, StateMachine, earliest,
    inline::{InlineActor, settle},
};
use hushnet_client::{
    CommandId, Event, Frame,
    mesh::{
        DeltaSync, Links, LinksInput, MeshIoRequest, MeshMachines, PathKind, PeerSettings, Repair,
        Router, Session,
    },
};
use hushnet_sim::{FactOf, Game};

use crate::{
    Report, Who,
    client::Pilot,
    judges::{EffectJudge, Ledger, MeshHistoryJudge},
    network::{Arrival, Network},
};

/// Is shown each message to a neighbour, and returns what is sent in its place.
type Censor = Box<dyn FnMut(Who, Channel, Bytes) -> Option<Bytes>>;

/// One life of a peer.
pub struct MeshPeer<G: Game> {
    node: usize,
    identity: ClientId,
    players: Vec<PlayerId>,
    neighbours: BTreeMap<ClientId, Who>,
    links: InlineActor<Links<G>>,
    exchange: InlineActor<DeltaSync<G>>,
    session: InlineActor<Session<G>>,
    repair: InlineActor<Repair<G>>,
    router: Router<G>,
    pub(crate) effects: EffectJudge,
    pub(crate) pilots: Vec<Pilot<G>>,
    pub(crate) lineage: MeshHistoryJudge<G>,
    censor: Option<Censor>,
    sent: (u64, u64),
    frame: Option<Frame<G>>,
    /// Frames in a row that have shown the same tick.
    pub(crate) still: u32,
}

impl<G: Game> MeshPeer<G> {
    pub(crate) fn new(
        (node, now): (usize, Moment),
        settings: PeerSettings,
        neighbours: BTreeMap<ClientId, Who>,
        pilots: Vec<Pilot<G>>,
    ) -> Result<Self, Error> {
        let (identity, players) = (settings.peer.client, settings.peer.players());
        let parts = MeshMachines::new(now, settings)?;
        let (links, exchange) = (InlineActor::new(parts.links), InlineActor::new(parts.exchange));
        let (session, repair) = (InlineActor::new(parts.session), InlineActor::new(parts.repair));
        let router = Router {
            links: links.inbox.address(),
            exchange: exchange.inbox.address(),
            session: session.inbox.address(),
            repair: repair.inbox.address(),
        };
        links.inbox.post(LinksInput::Want(neighbours.keys().copied().collect()));
        Ok(Self {
            node,
            identity,
            players,
            neighbours,
            links,
            exchange,
            session,
            repair,
            router,
            effects: EffectJudge::default(),
            pilots,
            lineage: MeshHistoryJudge::new(),
            censor: None,
            sent: (0, 0),
            frame: None,
            still: 0,
        })
    }

    /// Its local players, by slot.
    pub fn players(&self) -> &[PlayerId] {
        &self.players
    }

    /// Its rollback part.
    pub fn session(&mut self) -> &mut Session<G> {
        &mut self.session.part
    }

    pub(crate) fn has_state(&self) -> bool {
        self.session.part.timeline().is_some()
    }

    /// The facts other than inputs that it has made final since the first call of this.
    pub fn history(&mut self) -> &[(u64, FactOf<G>)] {
        self.lineage.history.get_or_insert_default()
    }

    /// The last frame that its game loop got.
    pub fn frame(&self) -> Option<&Frame<G>> {
        self.frame.as_ref()
    }

    /// The messages that it has sent, and their bytes.
    pub fn sent(&self) -> (u64, u64) {
        self.sent
    }

    /// How many states, facts, entries, adverts, effects and events are held.
    pub fn footprint(&self) -> usize {
        self.session.part.footprint() + self.exchange.part.footprint()
    }

    /// Takes a local player from its bot, and holds an intent.
    pub fn hold(&mut self, slot: usize, intent: Option<G::Input>) {
        self.pilots[slot] = Pilot::Held(intent);
    }

    /// From now on, `censor` can drop or rewrite each message to a neighbour.
    pub fn censor(&mut self, censor: impl FnMut(Who, Channel, Bytes) -> Option<Bytes> + 'static) {
        self.censor = Some(Box::new(censor));
    }

    pub(crate) fn command(
        &mut self,
        now: Moment,
        slot: usize,
        command: G::Command,
        ledger: &mut Ledger<G::Command>,
    ) -> Result<CommandId, Error> {
        let id = self.session.part.command(now, slot, command.clone())?;
        ledger.note_issued(id, command);
        Ok(id)
    }

    /// One turn of the game loop.
    pub(crate) fn run_frame(
        &mut self,
        now: Moment,
        ledger: &mut Ledger<G::Command>,
    ) -> Result<(), Error> {
        let before = self.frame.take().map(|frame| frame.tick());
        let intent = |slot: usize, seen: &G| self.pilots[slot].intent(seen, self.players[slot]);
        let Some(frame) = self.session.part.frame(now, intent)? else { return Ok(()) };
        for event in frame.events() {
            if let Event::CommandFailed { id, failure, .. } = event {
                ledger.note_failed(*id, *failure);
            }
        }
        for slot in 0..self.pilots.len() {
            if let Some(command) = self.pilots[slot].command(frame.state(), self.players[slot]) {
                // A command that is refused at the call was never issued.
                drop(self.command(now, slot, command, ledger));
            }
        }
        self.still = if before < Some(frame.tick()) { 0 } else { self.still + 1 };
        self.frame = Some(frame);
        Ok(())
    }

    pub(crate) fn judge_effects(&mut self, time: Duration, report: &mut Report) {
        if let Some(frame) = &self.frame {
            self.effects.note_frame(time, frame, report);
        }
    }

    pub(crate) fn arrive(&mut self, arrival: Arrival) {
        self.links.inbox.post(match arrival {
            Arrival::Opened(link) => LinksInput::Opened(link, PathKind::Direct),
            Arrival::Event(link, event) => LinksInput::Net(link, event),
            Arrival::Accepted(link, peer) => {
                LinksInput::Accepted(link, peer.expect("only peers dial"), PathKind::Direct)
            }
        });
    }

    /// Runs the parts until all are idle, and says when the next one is due.
    pub(crate) fn settle(
        &mut self,
        (time, now): (Duration, Moment),
        order: u64,
        network: &mut Network,
    ) -> Option<Moment> {
        settle(4, order, |index| {
            let turn = match index {
                0 => self.links.turn(now),
                1 => self.exchange.turn(now),
                2 => self.session.turn(now),
                _ => self.repair.turn(now),
            };
            turn.deliver(|mail| {
                if let Some(io) = self.router.route(mail) {
                    self.carry_out(time, io, network);
                }
            })
        });
        earliest([
            self.links.part.poll_timeout(),
            self.exchange.part.poll_timeout(),
            self.session.part.poll_timeout(),
            self.repair.part.poll_timeout(),
        ])
    }

    fn carry_out(&mut self, time: Duration, io: MeshIoRequest, network: &mut Network) {
        match io {
            MeshIoRequest::Dial(link, peer, _) => {
                let address = Some(self.neighbours[&peer].to_string());
                network.dial(time, (self.node, link), address, Some(self.identity));
            }
            MeshIoRequest::Net(NetAction::Send(link, channel, bytes)) => {
                let to = || self.links.part.neighbours().find(|&(_, line, _)| line == link);
                let bytes = match self.censor.as_mut().and_then(|censor| Some((censor, to()?.0))) {
                    Some((censor, peer)) => censor(self.neighbours[&peer], channel, bytes),
                    None => Some(bytes),
                };
                if let Some(bytes) = bytes {
                    self.sent = (self.sent.0 + 1, self.sent.1 + bytes.len() as u64);
                    network.act(time, self.node, NetAction::Send(link, channel, bytes));
                }
            }
            MeshIoRequest::Net(action) => network.act(time, self.node, action),
        }
    }
}
