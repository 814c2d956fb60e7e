//! A simulated mesh peer: its state machines, its game loop, and its bots.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use hushnet_base::{
    Channel, ClientId, Error, Moment, NetAction, PlayerId, StateMachine, earliest,
    inline::{InlineActor, run_until_idle},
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
    client::Controller,
    judges::{CommandJudge, EffectJudge, MeshHistoryJudge},
    network::{Arrival, Network},
};

/// A hook that takes each message to a neighbour, and returns the bytes to send instead, or `None`
/// to drop the message.
type SendFilter = Box<dyn FnMut(Who, Channel, Bytes) -> Option<Bytes>>;

/// One simulated peer process. A peer that restarts after a crash is a new `MeshPeer`.
pub struct MeshPeer<G: Game> {
    node: usize,
    identity: ClientId,
    players: Vec<PlayerId>,
    neighbours: BTreeMap<ClientId, Who>,
    links: InlineActor<Links<G>>,
    delta_sync: InlineActor<DeltaSync<G>>,
    session: InlineActor<Session<G>>,
    repair: InlineActor<Repair<G>>,
    router: Router<G>,
    pub(crate) effects: EffectJudge,
    pub(crate) controllers: Vec<Controller<G>>,
    pub(crate) history_judge: MeshHistoryJudge<G>,
    send_filter: Option<SendFilter>,
    messages_sent: u64,
    bytes_sent: u64,
    frame: Option<Frame<G>>,
    /// How many consecutive frames have not advanced the tick.
    pub(crate) frames_without_progress: u32,
}

impl<G: Game> MeshPeer<G> {
    pub(crate) fn new(
        (node, now): (usize, Moment),
        settings: PeerSettings,
        neighbours: BTreeMap<ClientId, Who>,
        controllers: Vec<Controller<G>>,
    ) -> Result<Self, Error> {
        let (identity, players) = (settings.peer.client, settings.peer.players());
        let machines = MeshMachines::new(now, settings)?;
        let links = InlineActor::new(machines.links);
        let delta_sync = InlineActor::new(machines.delta_sync);
        let session = InlineActor::new(machines.session);
        let repair = InlineActor::new(machines.repair);
        let router = Router {
            links: links.inbox.address(),
            delta_sync: delta_sync.inbox.address(),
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
            delta_sync,
            session,
            repair,
            router,
            effects: EffectJudge::default(),
            controllers,
            history_judge: MeshHistoryJudge::new(),
            send_filter: None,
            messages_sent: 0,
            bytes_sent: 0,
            frame: None,
            frames_without_progress: 0,
        })
    }

    /// The peer's local players, by slot.
    pub fn players(&self) -> &[PlayerId] {
        &self.players
    }

    /// The peer's rollback state machine.
    pub fn session(&mut self) -> &mut Session<G> {
        &mut self.session.machine
    }

    pub(crate) fn has_state(&self) -> bool {
        self.session.machine.timeline().is_some()
    }

    /// The peer's final facts, except input changes. Recording starts at the first call.
    pub fn history(&mut self) -> &[(u64, FactOf<G>)] {
        self.history_judge.history.get_or_insert_default()
    }

    /// The last frame that the game loop received.
    pub fn frame(&self) -> Option<&Frame<G>> {
        self.frame.as_ref()
    }

    /// How many messages the peer has sent.
    pub fn messages_sent(&self) -> u64 {
        self.messages_sent
    }

    /// How many message bytes the peer has sent.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// How many states, facts, entries, adverts, effects and events the peer holds in memory.
    pub fn footprint(&self) -> usize {
        self.session.machine.footprint() + self.delta_sync.machine.footprint()
    }

    /// Replaces a local player's bot with a fixed intent.
    pub fn hold(&mut self, slot: usize, intent: Option<G::Input>) {
        self.controllers[slot] = Controller::Held(intent);
    }

    /// Installs a filter that can rewrite each message to a neighbour, or drop it by returning
    /// `None`.
    pub fn set_send_filter(
        &mut self,
        filter: impl FnMut(Who, Channel, Bytes) -> Option<Bytes> + 'static,
    ) {
        self.send_filter = Some(Box::new(filter));
    }

    pub(crate) fn command(
        &mut self,
        now: Moment,
        slot: usize,
        command: G::Command,
        command_judge: &mut CommandJudge<G::Command>,
    ) -> Result<CommandId, Error> {
        let id = self.session.machine.command(now, slot, command.clone())?;
        command_judge.note_issued(id, command);
        Ok(id)
    }

    /// Runs one iteration of the game loop.
    pub(crate) fn run_frame(
        &mut self,
        now: Moment,
        command_judge: &mut CommandJudge<G::Command>,
    ) -> Result<(), Error> {
        let before = self.frame.take().map(|frame| frame.tick());
        let intent =
            |slot: usize, seen: &G| self.controllers[slot].intent(seen, self.players[slot]);
        let Some(frame) = self.session.machine.frame(now, intent)? else { return Ok(()) };
        for event in frame.events() {
            if let Event::CommandFailed { id, failure, .. } = event {
                command_judge.note_failed(*id, *failure);
            }
        }
        for slot in 0..self.controllers.len() {
            if let Some(command) = self.controllers[slot].command(frame.state(), self.players[slot])
            {
                // A command that is refused at the call was never issued.
                drop(self.command(now, slot, command, command_judge));
            }
        }
        self.frames_without_progress =
            if before < Some(frame.tick()) { 0 } else { self.frames_without_progress + 1 };
        self.frame = Some(frame);
        Ok(())
    }

    pub(crate) fn judge_effects(&mut self, time: Duration, report: &mut Report) {
        if let Some(frame) = &self.frame {
            self.effects.note_frame(time, frame, report);
        }
    }

    pub(crate) fn handle_arrival(&mut self, arrival: Arrival) {
        self.links.inbox.post(match arrival {
            Arrival::Opened(link) => LinksInput::Opened(link, PathKind::Direct),
            Arrival::Event(link, event) => LinksInput::Net(link, event),
            Arrival::Accepted(link, peer) => {
                LinksInput::Accepted(link, peer.expect("only peers dial"), PathKind::Direct)
            }
        });
    }

    /// Runs the state machines until all are idle. Returns their earliest deadline.
    pub(crate) fn settle(
        &mut self,
        (time, now): (Duration, Moment),
        order: u64,
        network: &mut Network,
    ) -> Option<Moment> {
        run_until_idle(4, order, |index| {
            let turn = match index {
                0 => self.links.turn(now),
                1 => self.delta_sync.turn(now),
                2 => self.session.turn(now),
                _ => self.repair.turn(now),
            };
            turn.deliver(|output| {
                if let Some(io) = self.router.route(output) {
                    self.execute(time, io, network);
                }
            })
        });
        earliest([
            self.links.machine.poll_timeout(),
            self.delta_sync.machine.poll_timeout(),
            self.session.machine.poll_timeout(),
            self.repair.machine.poll_timeout(),
        ])
    }

    fn execute(&mut self, time: Duration, io: MeshIoRequest, network: &mut Network) {
        match io {
            MeshIoRequest::Dial(link, peer, _) => {
                let address = Some(self.neighbours[&peer].to_string());
                network.dial(time, (self.node, link), address, Some(self.identity));
            }
            MeshIoRequest::Net(NetAction::Send(link, channel, bytes)) => {
                let to = || self.links.machine.neighbours().find(|&(_, id, _)| id == link);
                let bytes = match self
                    .send_filter
                    .as_mut()
                    .and_then(|send_filter| Some((send_filter, to()?.0)))
                {
                    Some((send_filter, peer)) => {
                        send_filter(self.neighbours[&peer], channel, bytes)
                    }
                    None => Some(bytes),
                };
                if let Some(bytes) = bytes {
                    self.messages_sent += 1;
                    self.bytes_sent += bytes.len() as u64;
                    network.act(time, self.node, NetAction::Send(link, channel, bytes));
                }
            }
            MeshIoRequest::Net(action) => network.act(time, self.node, action),
        }
    }
}
