//! The peers of a mesh: how they start, and how they are judged.

use hushnet_base::{Error, Moment};
use hushnet_client::{
    ClientSettings, Event, Status,
    mesh::{HistoryEvent, PeerSettings},
};
use hushnet_sim::Tools;

use super::{
    Simulation,
    judgement::{FRESH, stuck_seats},
};
use crate::{MeshPeer, Who, client::Pilot};

/// A picture has stalled once it has stood for this many frames. Slewing the clock repeats one.
const STALL: u32 = 3;

impl<G: Tools> Simulation<G> {
    /// A peer of a mesh. Panics while it is absent.
    pub fn peer(&mut self, who: Who) -> &mut MeshPeer<G> {
        self.nodes[self.scenario.node_of(who)].peer.as_mut().expect("the peer is up")
    }

    fn peers(&self) -> impl Iterator<Item = &MeshPeer<G>> {
        self.nodes.iter().filter_map(|node| node.peer.as_ref())
    }

    /// It founds the game if no living peer has a state.
    pub(super) fn start_peer(&mut self, index: usize, peer: ClientSettings, pilots: Vec<Pilot<G>>) {
        let (scenario, node) = (&self.scenario, &self.nodes[index]);
        let founds_in =
            (!self.peers().any(MeshPeer::has_state)).then_some(scenario.settings.start_in);
        let settings = PeerSettings {
            peer,
            mesh_rules: scenario.mesh_rules(),
            founds_in,
            open_hashes: scenario.open_hashes,
        };
        let links = scenario.mesh_links().into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        let neighbours = links.filter(|&(from, _)| from == node.who);
        let neighbours = neighbours.map(|(_, to)| (self.nodes[scenario.node_of(to)].identity, to));
        match MeshPeer::new(
            (index, node.clock.read(self.now)),
            settings,
            neighbours.collect(),
            pilots,
        ) {
            Ok(peer) => self.nodes[index].peer = Some(peer),
            Err(error) => self.failure = Some(error),
        }
        self.read_history_events(index);
    }

    /// If the game has died with its last holder, somebody who waited for it starts a new one.
    pub(super) fn refound(&mut self) {
        let waiting = self.nodes.iter().position(|node| node.peer.is_some());
        if let Some(index) = waiting.filter(|_| !self.peers().any(MeshPeer::has_state)) {
            self.network.vanish(self.now, index);
            self.nodes[index].buffered.clear();
            self.start(index);
        }
    }

    pub(super) fn frame_peer(&mut self, index: usize, now: Moment) {
        let node = &mut self.nodes[index];
        let Some(peer) = &mut node.peer else { return };
        if let Err(error) =
            peer.run_frame(now, &mut self.judges.of(&self.scenario.area).oracle.ledger)
        {
            self.failure = Some(Error::new(error.kind(), format!("{}: {error}", node.who)));
        }
        peer.judge_effects(self.now, &mut self.judges.report);
        for event in peer.frame().iter().flat_map(|frame| frame.events()) {
            *match event {
                Event::Desynced { .. } => &mut self.judges.report.desyncs,
                Event::NonDeterministic { .. } => &mut self.judges.report.non_determinism,
                Event::KnowledgeGap { .. } => &mut self.judges.report.knowledge_gaps,
                _ => continue,
            } += 1;
        }
        let status = peer.frame().map(|frame| frame.status());
        let has_begun = !matches!(status, Some(Status::Starting { .. }));
        peer.still *= u32::from(has_begun);
        self.judges.report.bystander_stalled_ticks +=
            u64::from(node.bystander && peer.still >= STALL);
        if status == Some(Status::Playing) {
            let delay = peer.session().stats().input_delay;
            self.judges.report.input_delay_max = self.judges.report.input_delay_max.max(delay);
        }
        self.settle_soon(index);
    }

    pub(super) fn read_history_events(&mut self, index: usize) {
        let Some(peer) = &mut self.nodes[index].peer else { return };
        for history_event in peer.session().history_events() {
            if let HistoryEvent::Ran(facts) = &history_event {
                let own =
                    facts.iter().filter(|f| f.is_input() && peer.players().contains(&f.player));
                self.judges.report.input_changes += own.count() as u64;
            }
            match peer.lineage.follow(history_event, &mut self.archive, self.scenario.records) {
                Ok(matches) => self.judges.deviations += u64::from(!matches),
                Err(error) => self.failure = Some(error.into()),
            }
        }
    }

    /// Commands are judged by the history that all have come to.
    pub(super) fn judge_mesh(&mut self) {
        let lasts = || self.peers().map(|peer| peer.lineage.hashes.back().map(|&(tick, _)| tick));
        let (tick, newest) = (lasts().min().flatten().unwrap_or(0), lasts().max().flatten());
        let hash_of =
            |peer: &MeshPeer<G>| peer.lineage.hashes.iter().find(|c| c.0 == tick).map(|c| c.1);
        let hash = self.peers().next().and_then(hash_of);
        let fresh = newest
            .is_some_and(|newest| newest <= tick + self.scenario.settings.rules.ticks_in(FRESH));
        self.judges.report.converged =
            fresh && hash.is_some() && self.peers().all(|peer| hash_of(peer) == hash);
        (self.judges.report.final_tick, self.judges.report.final_hash) =
            (tick, format!("{:016x}", hash.unwrap_or(0)));
        let past = self.peers().next().and_then(|peer| peer.lineage.past.clone());
        self.oracle().past = past;
        let applied = self.peers().next().map(|peer| peer.lineage.applied.clone());
        for (id, command) in applied.iter().flat_map(|applied| applied.iter()) {
            self.oracle().ledger.note_applied(tick, *id, command);
        }

        let players = self.nodes.iter().filter(|node| matches!(node.who, Who::Player(_)));
        let alive = players.filter_map(|node| node.peer.as_ref()).flat_map(MeshPeer::players);
        let (alive, Some(rest)): (Vec<_>, _) = (alive.copied().collect(), &self.rest) else {
            return;
        };
        let peers = self.nodes.iter_mut().filter_map(|node| node.peer.as_mut());
        for world in peers.filter_map(|peer| Some(peer.session().timeline()?.final_state())) {
            let free = self.scenario.settings.seats.saturating_sub(world.roster().seats().len());
            let unseated =
                alive.iter().filter(|&&player| world.roster().seat(player).is_none()).count();
            self.judges.report.stuck_inputs +=
                (stuck_seats(world, &alive, rest) + unseated.min(free)) as u64;
        }
    }
}
