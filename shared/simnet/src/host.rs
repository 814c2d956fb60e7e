//! A simulated server with one area, and a disk that never makes it wait.

use std::time::Duration;

use hushnet_sim::{AreaId, Game, GameError, World};
use hushnet_sync::{
    Moment,
    host::{AreaSettings, Gate, Mail, Saved, SequencerCounts, SequencerMail},
};

use crate::{
    Scenario,
    area::Area,
    cell::settle,
    door::Door,
    network::{Arrival, HOST, Network},
    oracle::Oracle,
};

/// The area's parts, and the admission in front of them.
pub struct Host<G: Game> {
    id: AreaId,
    door: Door,
    pub(crate) area: Area<G>,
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
        let (settings, resume) =
            (AreaSettings { epoch, ..scenario.settings.clone() }, saved.into());
        let (id, area) = (scenario.area.clone(), Area::new(now, scenario, &settings, &resume)?);
        Ok(Self { id, door: Door::new(HOST), area, saved: resume.saved, failure: None })
    }

    /// The area's links to players.
    pub fn gate(&self) -> &Gate {
        &self.area.gate.part
    }

    /// What the area has done so far.
    pub fn counts(&self) -> SequencerCounts {
        self.area.sequencer.part.counts()
    }

    /// The area's state.
    pub fn world(&self) -> &World<G> {
        self.area.authority.part.world()
    }

    /// How many snapshots it has encoded.
    pub fn snapshots_encoded(&self) -> u64 {
        self.area.authority.part.snapshots_encoded()
    }

    /// The message bytes that it has sent to watchers and relays.
    pub fn feed_bytes(&self) -> u64 {
        self.door.feed_bytes
    }

    /// How many links, facts, entries and batches are held.
    pub fn footprint(&self) -> usize {
        self.door.count() + self.area.sequencer.part.footprint() + self.area.relay.part.footprint()
    }

    /// What it would resume from.
    pub fn saved(&self) -> &Saved {
        &self.saved
    }

    pub(crate) fn arrive(&mut self, time: Duration, arrival: Arrival, net: &mut Network) {
        let caller = self.door.arrive_for(time, arrival, (G::ID, &self.id), net);
        caller.into_iter().for_each(|caller| self.area.take(caller));
    }

    /// Runs the parts until all are idle, and says when the next one is due.
    pub(crate) fn settle(
        &mut self,
        times: (Duration, Moment),
        order: u64,
        net: &mut Network,
        oracle: &mut Oracle<G>,
    ) -> Option<Moment> {
        settle(Area::<G>::PARTS, order, |part| {
            self.area.turn(part, times, &mut self.door, net).deliver(|mail| match mail {
                Mail::Journal(ran) => {
                    self.failure = self.failure.take().or(oracle.replay(&ran.run).err());
                    self.saved.append(&ran);
                    self.area.sequencer.post(SequencerMail::Ran(ran));
                }
                Mail::Failed(error) => self.failure = Some(error),
                other => unreachable!("a host has no part for {other:?}"),
            })
        });
        self.area.deadline()
    }
}
