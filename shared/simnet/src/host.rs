//! A simulated server with one area.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use hushnet_sim::{AreaId, Game, GameError, World};
use hushnet_sync::{
    Channel, LinkId, Moment, NetAction, NetEvent, Part,
    admission::{Admitted, ClientId, admit, no_such_area},
    earliest,
    host::{
        AreaSettings, Authority, Gate, GateMail, Mail, Parts, Run, Sequencer, SequencerCounts,
        Snapshots,
    },
    relay::{Fanout, FanoutMail},
};

use crate::{
    cell::{Cell, Turn, settle},
    network::{Arrival, HOST, Network},
    oracle::Oracle,
};

#[derive(Clone, Copy)]
enum Stage {
    AwaitingHello(Option<ClientId>),
    Playing,
    Watching,
}

/// The area's parts, and the admission in front of them.
pub struct Host<G: Game> {
    area: AreaId,
    links: BTreeMap<LinkId, Stage>,
    gate: Cell<Gate>,
    sequencer: Cell<Sequencer>,
    authority: Cell<Authority<G>>,
    snapshots: Cell<Snapshots>,
    relay: Cell<Fanout>,
    pub(crate) feed_bytes: u64,
    pub(crate) failure: Option<GameError>,
}

impl<G: Game> Host<G> {
    pub(crate) fn new(
        now: Moment,
        area: AreaId,
        settings: &AreaSettings,
        world: World<G>,
    ) -> Result<Self, GameError> {
        let parts = Parts::new(now, settings, world)?;
        Ok(Self {
            area,
            links: BTreeMap::new(),
            gate: Cell::new(parts.gate),
            sequencer: Cell::new(parts.sequencer),
            authority: Cell::new(parts.authority),
            snapshots: Cell::new(parts.snapshots),
            relay: Cell::new(parts.relay),
            feed_bytes: 0,
            failure: None,
        })
    }

    /// The area's links to players.
    pub fn gate(&self) -> &Gate {
        &self.gate.part
    }

    /// What the area has done so far.
    pub fn counts(&self) -> SequencerCounts {
        self.sequencer.part.counts()
    }

    /// The area's state.
    pub fn world(&self) -> &World<G> {
        self.authority.part.world()
    }

    /// How many links, facts, entries and batches are held.
    pub fn footprint(&self) -> usize {
        self.links.len() + self.sequencer.part.footprint() + self.relay.part.footprint()
    }

    pub(crate) fn corrupt(&mut self) -> Result<(), GameError> {
        self.authority.part.corrupt()
    }

    pub(crate) fn arrive(&mut self, time: Duration, arrival: Arrival, network: &mut Network) {
        let (link, event) = match arrival {
            Arrival::Event(link, event) => (link, event),
            Arrival::Accepted(link, client) => {
                self.links.insert(link, Stage::AwaitingHello(client));
                return;
            }
            Arrival::Opened(_) => unreachable!("a host never dials"),
        };
        let Some(&stage) = self.links.get(&link) else { return };
        if matches!(event, NetEvent::Closed(_)) {
            self.links.remove(&link);
        }
        match (stage, event) {
            (Stage::Playing, event) => self.gate.post(GateMail::Net(link, event)),
            (Stage::Watching, event) => self.relay.post(FanoutMail::Net(link, event)),
            (Stage::AwaitingHello(client), NetEvent::Received(Channel::Stream, hello)) => {
                if let Some(refusal) = self.admit(link, client, hello) {
                    self.act(time, refusal, network);
                }
            }
            (Stage::AwaitingHello(_), _) => {}
        }
    }

    fn admit(&mut self, link: LinkId, client: Option<ClientId>, hello: Bytes) -> Option<NetAction> {
        let stage = match admit(hello, G::ID, client) {
            Err(closure) => return Some(NetAction::Close(link, closure)),
            Ok((area, _)) if area != self.area => {
                return Some(NetAction::Close(link, no_such_area(&area)));
            }
            Ok((_, Admitted::Watch(watch))) => {
                self.relay.post(FanoutMail::Opened(link, watch));
                Stage::Watching
            }
            Ok((_, Admitted::Play(client, play))) => {
                self.gate.post(GateMail::Opened(link, client, play));
                Stage::Playing
            }
        };
        self.links.insert(link, stage);
        None
    }

    fn act(&mut self, time: Duration, action: NetAction, network: &mut Network) {
        match &action {
            NetAction::Close(link, _) => drop(self.links.remove(link)),
            NetAction::Send(link, _, bytes) => {
                if matches!(self.links.get(link), Some(Stage::Watching)) {
                    self.feed_bytes += bytes.len() as u64;
                }
            }
        }
        network.act(time, HOST, action);
    }

    /// Runs the parts until all are idle, and says when the next one is due.
    pub(crate) fn settle(
        &mut self,
        (time, now): (Duration, Moment),
        order: u64,
        network: &mut Network,
        oracle: &mut Oracle<G>,
    ) -> Option<Moment> {
        settle(5, order, |index| {
            let turn = match index {
                0 => self.gate.turn(now),
                1 => self.sequencer.turn(now),
                2 => self.authority.turn(now),
                3 => self.snapshots.turn(now),
                _ => self.relay.turn(now),
            };
            match turn {
                Turn::Idle => return false,
                Turn::Worked => {}
                Turn::Sent(Mail::Gate(mail)) => self.gate.post(mail),
                Turn::Sent(Mail::Sequencer(mail)) => self.sequencer.post(mail),
                Turn::Sent(Mail::Authority(run)) => self.run(run, oracle),
                Turn::Sent(Mail::Snapshots(mail)) => self.snapshots.post(mail),
                Turn::Sent(Mail::Relay(mail)) => self.relay.post(mail),
                Turn::Sent(Mail::Net(action)) => self.act(time, action, network),
                Turn::Sent(Mail::Failed(error)) => self.failure = Some(error),
            }
            true
        });
        earliest([
            self.gate.part.poll_timeout(),
            self.sequencer.part.poll_timeout(),
            self.snapshots.part.poll_timeout(),
            self.relay.part.poll_timeout(),
        ])
    }

    fn run(&mut self, run: Run, oracle: &mut Oracle<G>) {
        match oracle.replay(&run) {
            Ok(()) => self.authority.post(run),
            Err(error) => self.failure = Some(error),
        }
    }
}
