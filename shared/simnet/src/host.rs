//! A simulated server with one area.

use std::{sync::Arc, time::Duration};

use hushnet_sim::{AreaId, Game, GameError, World};
use hushnet_sync::{
    Closure, LinkId, Moment, Part,
    admission::{Admitted, Visit, no_such_area},
    earliest,
    host::{
        AreaSettings, Authority, AuthorityMail, Gate, GateMail, Mail, Office, OfficeMail, Parts,
        Ran, Saved, Sequencer, SequencerCounts, SequencerMail, Snapshots,
    },
    relay::{Audience, Fanout, FanoutMail},
};

use crate::{
    Scenario,
    cell::{Cell, Turn, settle},
    door::{Caller, Door, Room},
    network::{Arrival, HOST, Network},
    oracle::Oracle,
};

/// The area's parts, and the admission in front of them.
pub struct Host<G: Game> {
    area: AreaId,
    door: Door,
    gate: Cell<Gate>,
    sequencer: Cell<Sequencer>,
    authority: Cell<Authority<G>>,
    snapshots: Cell<Snapshots>,
    office: Cell<Office>,
    relay: Cell<Fanout>,
    /// Its journal, which outlives a crash.
    pub(crate) saved: Saved,
    pub(crate) failure: Option<GameError>,
}

impl<G: Game> Host<G> {
    pub(crate) fn new(
        now: Moment,
        scenario: &Scenario,
        epoch: u64,
        saved: Saved,
    ) -> Result<Self, GameError> {
        let settings = AreaSettings { epoch, ..scenario.settings.clone() };
        let relay = Fanout::new(Arc::new(Audience::new(scenario.serving)), None);
        let parts = Parts::new(|| now, &scenario.area, &settings, &saved, relay)?;
        Ok(Self {
            area: scenario.area.clone(),
            door: Door::new(HOST),
            gate: Cell::new(parts.gate),
            sequencer: Cell::new(parts.sequencer),
            authority: Cell::new(parts.authority),
            snapshots: Cell::new(parts.snapshots),
            office: Cell::new(parts.office),
            relay: Cell::new(parts.relay),
            saved,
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

    /// How many snapshots it has encoded.
    pub fn snapshots_encoded(&self) -> u64 {
        self.authority.part.snapshots_encoded()
    }

    /// The message bytes that it has sent to watchers and relays.
    pub fn feed_bytes(&self) -> u64 {
        self.door.feed_bytes
    }

    /// How many links, facts, entries and batches are held.
    pub fn footprint(&self) -> usize {
        self.door.count() + self.sequencer.part.footprint() + self.relay.part.footprint()
    }

    /// What it would resume from.
    pub fn saved(&self) -> &Saved {
        &self.saved
    }

    pub(crate) fn halt(&mut self, wait: Option<Duration>) {
        self.sequencer.post(SequencerMail::Halt(wait));
    }

    pub(crate) fn corrupt(&mut self) -> Result<(), GameError> {
        self.authority.part.corrupt()
    }

    pub(crate) fn arrive(&mut self, time: Duration, arrival: Arrival, net: &mut Network) {
        match self.door.arrive(time, arrival, net) {
            Some(Caller::Visit(link, visit)) => {
                if let Err(closure) = self.take(link, visit) {
                    self.door.refuse(time, link, closure, net);
                }
            }
            Some(Caller::Dialled(link)) => self.office.post(OfficeMail::Dialled(link)),
            Some(Caller::Event(room, link, event)) => match room {
                Room::Gate => self.gate.post(GateMail::Net(link, event)),
                Room::Relay => self.relay.post(FanoutMail::Net(link, event)),
                Room::Dialler => self.office.post(OfficeMail::Net(link, event)),
            },
            None => {}
        }
    }

    fn take(&mut self, link: LinkId, visit: Visit) -> Result<(), Closure> {
        visit.check_game(G::ID)?;
        match visit.purpose {
            _ if visit.area != self.area => return Err(no_such_area(&visit.area)),
            Admitted::Watch(watch) => {
                self.relay.post(FanoutMail::Opened(link, Some(visit.client), watch))
            }
            Admitted::Relay(watch) => self.relay.post(FanoutMail::Opened(link, None, watch)),
            Admitted::Play(play) => self.gate.post(GateMail::Opened(link, visit.client, play)),
            _ => {}
        }
        Ok(())
    }

    /// Runs the parts until all are idle, and says when the next one is due.
    pub(crate) fn settle(
        &mut self,
        (time, now): (Duration, Moment),
        order: u64,
        net: &mut Network,
        oracle: &mut Oracle<G>,
    ) -> Option<Moment> {
        settle(6, order, |index| {
            let turn = match index {
                0 => self.gate.turn(now),
                1 => self.sequencer.turn(now),
                2 => self.authority.turn(now),
                3 => self.snapshots.turn(now),
                4 => self.office.turn(now),
                _ => self.relay.turn(now),
            };
            match turn {
                Turn::Idle => return false,
                Turn::Worked | Turn::Sent(Mail::Note(_)) => {}
                Turn::Sent(Mail::Gate(mail)) => self.gate.post(mail),
                Turn::Sent(Mail::Sequencer(mail)) => self.sequencer.post(mail),
                Turn::Sent(Mail::Authority(mail)) => self.authority.post(mail),
                Turn::Sent(Mail::Voices(voices)) => {
                    self.authority.post(AuthorityMail::Voices(voices))
                }
                Turn::Sent(Mail::Snapshots(mail)) => self.snapshots.post(mail),
                Turn::Sent(Mail::Office(mail)) => self.office.post(mail),
                Turn::Sent(Mail::Relay(mail)) => self.relay.post(mail),
                Turn::Sent(Mail::Journal(ran)) => self.journal(ran, oracle),
                Turn::Sent(Mail::Dial(link, address)) => self.door.dial(time, link, address, net),
                Turn::Sent(Mail::Net(action)) => self.door.act(time, action, net),
                Turn::Sent(Mail::Failed(error)) => self.failure = Some(error),
            }
            true
        });
        earliest([
            self.gate.part.poll_timeout(),
            self.sequencer.part.poll_timeout(),
            self.snapshots.part.poll_timeout(),
            self.office.part.poll_timeout(),
            self.relay.part.poll_timeout(),
        ])
    }

    fn journal(&mut self, ran: Box<Ran>, oracle: &mut Oracle<G>) {
        self.failure = self.failure.take().or(oracle.replay(&ran.run).err());
        self.saved.append(&ran);
        self.sequencer.post(SequencerMail::Ran(ran));
    }
}
