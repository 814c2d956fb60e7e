//! The peers of a mesh: how they start, and how they are judged.

use hushnet_base::{Error, Moment};
use hushnet_client::{
    ClientSettings, Event, Status,
    mesh::{HistoryEvent, PeerSettings},
};
use hushnet_sim::Tools;

use super::{
    Simulation,
    judgement::{MAX_LAG, stuck_seats},
};
use crate::{MeshPeer, Who, client::Controller};

/// A peer counts as stalled once its tick has not advanced for this many frames. One repeated frame
/// is normal while the clock slews.
const STALL_FRAMES: u32 = 3;

impl<G: Tools> Simulation<G> {
    /// A mesh peer. Panics if the peer is not running.
    pub fn peer(&mut self, who: Who) -> &mut MeshPeer<G> {
        self.nodes[self.scenario.node_of(who)].peer.as_mut().expect("the peer is up")
    }

    fn peers(&self) -> impl Iterator<Item = &MeshPeer<G>> {
        self.nodes.iter().filter_map(|node| node.peer.as_ref())
    }

    /// Starts a peer. The peer founds the game if no running peer has a state.
    pub(super) fn start_peer(
        &mut self,
        index: usize,
        peer: ClientSettings,
        controllers: Vec<Controller<G>>,
    ) {
        let scenario = &self.scenario;
        let node = &self.nodes[index];
        let starts_game_in =
            (!self.peers().any(MeshPeer::has_state)).then_some(scenario.settings.start_in);
        let settings = PeerSettings {
            peer,
            mesh_rules: scenario.mesh_rules(),
            starts_game_in,
            setup: scenario.setup.clone(),
            open_hashes: scenario.open_hashes,
        };
        let links = scenario.mesh_links().into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        let neighbours = links.filter(|&(from, _)| from == node.who);
        let neighbours = neighbours.map(|(_, to)| (self.nodes[scenario.node_of(to)].identity, to));
        match MeshPeer::new(
            (index, node.clock.read(self.now)),
            settings,
            neighbours.collect(),
            controllers,
        ) {
            Ok(peer) => self.nodes[index].peer = Some(peer),
            Err(error) => self.failure = Some(error),
        }
        self.read_history_events(index);
    }

    /// If the last peer with a state has crashed, restarts one waiting peer so that it founds a new
    /// game.
    pub(super) fn found_again_if_lost(&mut self) {
        let waiting = self.nodes.iter().position(|node| node.peer.is_some());
        if let Some(index) = waiting.filter(|_| !self.peers().any(MeshPeer::has_state)) {
            self.network.drop_links(self.now, index);
            self.nodes[index].buffered.clear();
            self.start(index);
        }
    }

    pub(super) fn frame_peer(&mut self, index: usize, now: Moment) {
        let node = &mut self.nodes[index];
        let Some(peer) = &mut node.peer else { return };
        if let Err(error) =
            peer.run_frame(now, &mut self.judges.of(&self.scenario.area).oracle.command_judge)
        {
            self.failure = Some(Error::new(error.kind(), format!("{}: {error}", node.who)));
        }
        peer.judge_effects(self.now, &mut self.judges.report);
        for event in peer.frame().iter().flat_map(|frame| frame.events()) {
            match event {
                Event::Desynced { .. } => self.judges.report.desyncs += 1,
                Event::NonDeterministic { .. } => self.judges.report.non_determinism += 1,
                Event::KnowledgeGap { .. } => self.judges.report.knowledge_gaps += 1,
                _ => {}
            }
        }
        let status = peer.frame().map(|frame| frame.status());
        if matches!(status, Some(Status::Starting { .. })) {
            peer.frames_without_progress = 0;
        }
        self.judges.report.bystander_stalled_ticks +=
            u64::from(node.bystander && peer.frames_without_progress >= STALL_FRAMES);
        if status == Some(Status::Playing) {
            let delay = peer.session().stats().input_delay;
            self.judges.report.input_delay_max = self.judges.report.input_delay_max.max(delay);
        }
        self.settle_soon(index);
    }

    pub(super) fn read_history_events(&mut self, index: usize) {
        let Some(peer) = &mut self.nodes[index].peer else { return };
        for history_event in peer.session().history_events() {
            if let HistoryEvent::TickFinalized(facts) = &history_event {
                let own =
                    facts.iter().filter(|f| f.is_input() && peer.players().contains(&f.player));
                self.judges.report.input_changes += own.count() as u64;
            }
            match peer.history_judge.follow(history_event, &mut self.archive, self.scenario.records)
            {
                Ok(matches) => self.judges.deviations += u64::from(!matches),
                Err(error) => self.failure = Some(error.into()),
            }
        }
    }

    /// Runs the final checks of a mesh. Commands are judged against the first peer's history, which
    /// all peers share if they have converged.
    pub(super) fn judge_mesh(&mut self) {
        let lasts =
            || self.peers().map(|peer| peer.history_judge.hashes.back().map(|&(tick, _)| tick));
        let tick = lasts().min().flatten().unwrap_or(0);
        let newest = lasts().max().flatten();
        let hash_of = |peer: &MeshPeer<G>| {
            peer.history_judge.hashes.iter().find(|c| c.0 == tick).map(|c| c.1)
        };
        let hash = self.peers().next().and_then(hash_of);
        let fresh = newest
            .is_some_and(|newest| newest <= tick + self.scenario.settings.rules.ticks_in(MAX_LAG));
        self.judges.report.converged =
            fresh && hash.is_some() && self.peers().all(|peer| hash_of(peer) == hash);
        self.judges.report.final_tick = tick;
        self.judges.report.final_hash = format!("{:016x}", hash.unwrap_or(0));
        let recording = self.peers().next().and_then(|peer| peer.history_judge.recording.clone());
        self.oracle().recording = recording;
        let applied = self.peers().next().map(|peer| peer.history_judge.applied.clone());
        for (id, command) in applied.iter().flat_map(|applied| applied.iter()) {
            self.oracle().command_judge.note_applied(tick, *id, command);
        }

        let players = self.nodes.iter().filter(|node| matches!(node.who, Who::Player(_)));
        let alive = players.filter_map(|node| node.peer.as_ref()).flat_map(MeshPeer::players);
        let alive: Vec<_> = alive.copied().collect();
        let Some(final_intent) = &self.final_intent else { return };
        let peers = self.nodes.iter_mut().filter_map(|node| node.peer.as_mut());
        for world in peers.filter_map(|peer| Some(peer.session().timeline()?.final_state())) {
            let free = self.scenario.settings.seats.saturating_sub(world.roster().seats().len());
            let unseated =
                alive.iter().filter(|&&player| world.roster().seat(player).is_none()).count();
            self.judges.report.stuck_inputs +=
                (stuck_seats(world, &alive, final_intent) + unseated.min(free)) as u64;
        }
    }
}
