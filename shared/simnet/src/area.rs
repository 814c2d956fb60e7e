//! The parts of a simulated area, and the mail between them.

use std::{sync::Arc, time::Duration};

use hushnet_sim::{Game, GameError};
use hushnet_sync::{
    LinkId, Moment, Part,
    admission::{Admitted, Visit},
    earliest,
    host::{
        AreaSettings, Authority, AuthorityMail, Gate, GateMail, Mail, Office, OfficeMail, Parts,
        Resume, Sequencer, Snapshots,
    },
    relay::{Audience, Fanout, FanoutMail},
};

use crate::{
    Scenario,
    cell::{Cell, Turn},
    door::{Caller, Door, Room},
    network::Network,
};

pub(crate) struct Area<G: Game> {
    pub gate: Cell<Gate>,
    pub sequencer: Cell<Sequencer>,
    pub authority: Cell<Authority<G>>,
    snapshots: Cell<Snapshots>,
    office: Cell<Office>,
    pub relay: Cell<Fanout>,
}

impl<G: Game> Area<G> {
    pub const PARTS: u64 = 6;

    pub fn new(
        now: Moment,
        scenario: &Scenario,
        settings: &AreaSettings,
        resume: &Resume,
    ) -> Result<Self, GameError> {
        let relay = Fanout::new(Arc::new(Audience::new(scenario.serving)), None);
        let parts = Parts::new(|| now, &scenario.area, settings, resume, relay)?;
        Ok(Self {
            gate: Cell::new(parts.gate),
            sequencer: Cell::new(parts.sequencer),
            authority: Cell::new(parts.authority),
            snapshots: Cell::new(parts.snapshots),
            office: Cell::new(parts.office),
            relay: Cell::new(parts.relay),
        })
    }

    fn admit(&mut self, link: LinkId, visit: Visit) {
        match visit.purpose {
            Admitted::Watch(watch) => {
                self.relay.post(FanoutMail::Opened(link, Some(visit.client), watch))
            }
            Admitted::Relay(watch) => self.relay.post(FanoutMail::Opened(link, None, watch)),
            Admitted::Play(play) => self.gate.post(GateMail::Opened(link, visit.client, play)),
            _ => {}
        }
    }

    pub fn take(&mut self, caller: Caller) {
        match caller {
            Caller::Visit(link, visit) => self.admit(link, visit),
            Caller::Dialled(_, link) => self.office.post(OfficeMail::Dialled(link)),
            Caller::Event(Room::Gate, link, event) => self.gate.post(GateMail::Net(link, event)),
            Caller::Event(Room::Relay, link, event) => {
                self.relay.post(FanoutMail::Net(link, event))
            }
            Caller::Event(_, link, event) => self.office.post(OfficeMail::Net(link, event)),
        }
    }

    /// Gives one part a turn. What is sent is for the area's host.
    pub fn turn(
        &mut self,
        part: u64,
        (time, now): (Duration, Moment),
        door: &mut Door,
        net: &mut Network,
    ) -> Turn<Mail> {
        let turn = match part {
            0 => self.gate.turn(now),
            1 => self.sequencer.turn(now),
            2 => self.authority.turn(now),
            3 => self.snapshots.turn(now),
            4 => self.office.turn(now),
            _ => self.relay.turn(now),
        };
        match turn {
            Turn::Sent(Mail::Note(_)) => {}
            Turn::Sent(Mail::Gate(mail)) => self.gate.post(mail),
            Turn::Sent(Mail::Sequencer(mail)) => self.sequencer.post(mail),
            Turn::Sent(Mail::Authority(mail)) => self.authority.post(mail),
            Turn::Sent(Mail::Voices(voices)) => self.authority.post(AuthorityMail::Voices(voices)),
            Turn::Sent(Mail::Snapshots(mail)) => self.snapshots.post(mail),
            Turn::Sent(Mail::Office(mail)) => self.office.post(mail),
            Turn::Sent(Mail::Audience(count)) => self.gate.post(GateMail::Audience(count)),
            Turn::Sent(Mail::Relay(mail)) => self.relay.post(mail),
            Turn::Sent(Mail::Dial(link, address)) => {
                door.dial(time, (Room::Dialler, link), address, net)
            }
            Turn::Sent(Mail::Net(action)) => door.act(time, action, net),
            other => return other,
        }
        Turn::Worked
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([
            self.gate.part.poll_timeout(),
            self.sequencer.part.poll_timeout(),
            self.snapshots.part.poll_timeout(),
            self.office.part.poll_timeout(),
            self.relay.part.poll_timeout(),
        ])
    }
}
