//! A simulated host in a cluster: its steward, and the event's one area while it has that.

use std::time::Duration;

use hushnet_proto::{self as proto, CloseCode, Load};
use hushnet_sim::{AreaId, Game, GameError};
use hushnet_sync::{
    Closure, Moment, Part,
    admission::Admitted,
    cluster::{Order, Steering, Steward, StewardMail, StewardSettings, Tenure},
    earliest,
    host::{AreaSettings, Mail, SequencerMail},
};

use crate::{
    Scenario, Who,
    area::Area,
    cell::{Cell, settle},
    door::{Caller, Door, Room},
    finality::{Finality, Lineage},
    network::{Arrival, Network},
    oracle::Oracle,
};

pub(crate) struct Running<G: Game> {
    pub area: Area<G>,
    pub lineage: Lineage,
    tenure: Tenure,
}

pub(crate) struct Pod<G: Game> {
    /// Random for each of its lives.
    pub life: u64,
    id: AreaId,
    address: String,
    door: Door,
    pub steward: Cell<Steward>,
    pub running: Option<Running<G>>,
    /// What has come for the area before its start.
    waiting: Vec<Caller>,
    /// Its steward's orders for the Leases, storage and the directory.
    pub errands: Vec<Order>,
    pub failure: Option<GameError>,
}

/// What a pod's parts act on.
pub(crate) struct Surroundings<'a, G: Game> {
    pub times: (Duration, Moment),
    pub scenario: &'a Scenario,
    pub net: &'a mut Network,
    pub oracle: &'a mut Oracle<G>,
    pub finality: &'a mut Finality,
}

impl<G: Game> Pod<G> {
    pub fn new(node: usize, who: Who, scenario: &Scenario, life: u64) -> Self {
        let address = who.to_string();
        let steward = Steward::new(StewardSettings {
            game: G::ID,
            pod: proto::Pod {
                id: format!("{who}-{life:x}"),
                address: address.clone(),
                internal: address.clone(),
            },
            shards: scenario.shards,
            alone: None,
            origin: 1,
            broadcast_delay: scenario.serving.broadcast_delay,
            start_in: scenario.settings.start_in,
        });
        Self {
            life,
            id: scenario.area.clone(),
            address,
            door: Door::new(node),
            steward: Cell::new(steward),
            running: None,
            waiting: Vec::new(),
            errands: Vec::new(),
            failure: None,
        }
    }

    pub fn load(&self) -> Load {
        let hosted = self.steward.part.standing().hosted.into_iter();
        Load {
            shards: hosted.map(|(shard, (epoch, _))| (shard, epoch)).collect(),
            ..Load::default()
        }
    }

    pub fn halt(&mut self, wait: Option<Duration>) {
        if let Some(Running { area, tenure, .. }) = &mut self.running {
            area.sequencer.post(SequencerMail::Halt(wait));
            self.steward.post(StewardMail::Steered(tenure.clone(), Steering::Halt(wait)));
        }
    }

    pub fn sleep(&mut self) {
        self.running
            .iter()
            .for_each(|running| self.steward.post(StewardMail::Sleep(running.tenure.clone())));
    }

    pub fn shut_down(&mut self, time: Duration, net: &mut Network) {
        let closure = Closure::new(CloseCode::ShuttingDown, "the server is shutting down");
        self.door.clear(time, |_| true, &closure, net);
    }

    pub fn arrive(&mut self, time: Duration, arrival: Arrival, net: &mut Network) {
        let Some(caller) = self.door.arrive_for(time, arrival, (G::ID, &self.id), net) else {
            return;
        };
        if let Caller::Visit(link, visit) = &caller
            && let Admitted::Standby(offer) = &visit.purpose
        {
            return self.steward.post(StewardMail::Opened(*link, offer.clone()));
        }
        match (caller, &mut self.running) {
            (Caller::Dialled(Room::Steward, link), _) => {
                self.steward.post(StewardMail::Dialled(link))
            }
            (Caller::Event(Room::Steward, link, event), _) => {
                self.steward.post(StewardMail::Net(link, event))
            }
            (caller, Some(running)) => running.area.take(caller),
            (caller, None) => {
                self.steward.post(StewardMail::Want(self.id.clone()));
                self.waiting.push(caller);
            }
        }
    }

    /// Runs the parts until all are idle, and says when the next one is due.
    pub fn settle(&mut self, order: u64, around: &mut Surroundings<'_, G>) -> Option<Moment> {
        settle(Area::<G>::PARTS + 1, order, |part| match &mut self.running {
            _ if part == Area::<G>::PARTS => self.steward.turn(around.times.1).deliver(|order| {
                let outcome = self.obey(order, around);
                self.failure = self.failure.take().or(outcome.err());
            }),
            Some(Running { area, lineage, tenure }) => area
                .turn(part, around.times, &mut self.door, around.net)
                .deliver(|mail| match mail {
                    Mail::Journal(ran) => {
                        around.finality.note_ran(*lineage, &ran.run);
                        self.steward.post(StewardMail::Ran(tenure.clone(), ran));
                    }
                    Mail::Finished(idle) => {
                        self.steward.post(StewardMail::Finished(tenure.clone(), idle))
                    }
                    Mail::Failed(error) => self.failure = Some(error),
                    other => unreachable!("a host has no part for {other:?}"),
                }),
            None => false,
        });
        earliest([
            self.steward.part.poll_timeout(),
            self.running.as_ref().and_then(|r| r.area.deadline()),
        ])
    }

    fn obey(&mut self, order: Order, around: &mut Surroundings<'_, G>) -> Result<(), GameError> {
        let Surroundings { times: (time, now), scenario, net, oracle, finality } = around;
        match (order, &mut self.running) {
            (Order::Dial(link, address), _) => {
                self.door.dial(*time, (Room::Steward, link), Some(address), net)
            }
            (Order::Net(action), _) => self.door.act(*time, action, net),
            (Order::Start(tenure, resume), _) => {
                let (epoch, address) = (self.life ^ now.as_nanos() as u64, self.address.clone());
                let settings = AreaSettings { epoch, address, ..scenario.settings.clone() };
                let mut area = Area::new(*now, scenario, &settings, &resume)?;
                self.waiting.drain(..).for_each(|caller| area.take(caller));
                self.running = Some(Running {
                    area,
                    lineage: finality.note_start(*time, &resume, oracle)?,
                    tenure,
                });
            }
            (Order::Release(_, ran), Some(running)) => {
                finality.note_release(running.lineage, &ran.run, oracle)?;
                running.area.sequencer.post(SequencerMail::Ran(ran));
            }
            (Order::Finish(_), Some(running)) => running.area.sequencer.post(SequencerMail::Finish),
            (Order::End(_, closure), _) => {
                (self.running, self.waiting) = (None, Vec::new());
                self.door.clear(*time, |room| room != Room::Steward, &closure, net);
            }
            (order, _) => self.errands.push(order),
        }
        Ok(())
    }
}
