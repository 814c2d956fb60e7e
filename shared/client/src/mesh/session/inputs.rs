//! How a session handles its inputs and timeouts.

use hushnet_base::{
    Channel, ClientId, CloseReason, LinkId, Moment, NetAction, StateMachine, limits,
};
use hushnet_proto::{self as proto, fact::Kind};
use hushnet_protocol::micros;
use hushnet_sim::{Game, GameError};
use prost::Message;

use super::{RunningState, Session};
use crate::{
    frame::Event,
    mesh::{
        DeltaSyncInput, LinksInput,
        messages::{HashOutcome, MeshOutput, SessionInput},
        validation::read_fact,
    },
    pending_frame::IDLE_STEP,
};

impl<G: Game> Session<G> {
    /// Accepts and forwards the facts from a neighbour that have arrived in time. In a mesh, a fact
    /// applies at its own tick or not at all.
    fn handle_facts(
        &mut self,
        now: Moment,
        peer: ClientId,
        facts: Vec<proto::Fact>,
    ) -> Result<(), CloseReason> {
        let time = self.read_clock(now).unwrap_or(0);
        let mesh_rules = self.settings.mesh_rules;
        let first_open = |window| self.rules.ticks_due(time - micros(window + self.extra_window()));
        let (direct, relayed) = (first_open(self.rules.acceptance), first_open(mesh_rules.grace));
        let last_open = self.rules.ticks_due(time + micros(self.rules.link_timeout))
            + u64::from(limits::INPUT_DELAY_TICKS);
        let mut accepted = Vec::new();
        for wire in facts {
            let (tick, fact) = (wire.tick, read_fact::<G>(&wire)?);
            let first_open = if ClientId::of(fact.player).0 == peer { direct } else { relayed };
            match &self.running {
                Some(RunningState { history, .. }) if history.facts.holds(tick, fact.key()) => {}
                Some(RunningState { history, .. }) if (first_open..=last_open).contains(&tick) => {
                    // Peers that take the last seat at the same time all get one, up to twice the
                    // number of seats.
                    let is_crowded =
                        || history.roster_after(u64::MAX).seats().len() >= 2 * mesh_rules.seats;
                    let barred = history.is_full()
                        || (matches!(wire.kind, Some(Kind::Join(_))) && is_crowded());
                    accepted.extend((!barred && self.insert_fact(tick, fact)).then_some(wire));
                }
                _ if self.missed.count() < limits::MESH_FACTS
                    && (tick <= last_open || self.clock.is_none()) =>
                {
                    let is_new = self.missed.insert(tick, fact) && self.running.is_some();
                    self.pending.counts.late_facts += u64::from(is_new);
                }
                _ => {}
            }
        }
        if !accepted.is_empty() {
            self.out
                .push_back(MeshOutput::DeltaSync(DeltaSyncInput::Forward(Some(peer), accepted)));
        }
        Ok(())
    }

    /// Sends a new neighbour the facts of the ticks that are not final. Disconnects are left out,
    /// because they were decided before this link existed.
    fn send_backlog(&mut self, peer: ClientId) {
        if let Some(RunningState { history, .. }) = &self.running {
            let open = history.encoded_since(history.sealed());
            let facts = open.filter(|fact| !matches!(fact.kind, Some(Kind::Disconnect(_))));
            self.out.push_back(MeshOutput::DeltaSync(DeltaSyncInput::SendBacklog(
                peer,
                facts.collect(),
            )));
        }
    }

    fn report_outcome(&mut self, outcome: HashOutcome) {
        let counts = &mut self.pending.counts;
        self.pending.events.push(match outcome {
            HashOutcome::Agreed(_) => return counts.checkpoints_verified += 1,
            HashOutcome::KnowledgeGap(tick) => Event::KnowledgeGap { tick },
            HashOutcome::NonDeterminism(tick) => Event::NonDeterministic { tick },
            HashOutcome::Catastrophic(tick) => {
                counts.hash_mismatches += 1;
                Event::Desynced { tick }
            }
        });
    }

    fn send_transfer(&mut self, link: LinkId, with_setup: bool) -> Result<(), GameError> {
        if let Some(RunningState { history, .. }) = &self.running {
            let message = history.export(with_setup)?.encode_to_vec().into();
            self.out.push_back(MeshOutput::Net(NetAction::Send(link, Channel::Bulk, message)));
        }
        Ok(())
    }

    /// Adopts the pending transfer once the clock is known. A transfer that is sealed too far in
    /// the future is dropped, unless this peer has no state at all.
    fn adopt_pending_transfer(&mut self, now: Moment) -> Result<(), GameError> {
        let Some(time) = self.read_clock(now) else { return Ok(()) };
        let Some((transfer, cause)) = self.pending_transfer.take() else { return Ok(()) };
        self.transfers += 1;
        self.changed = true;
        let present = self.rules.ticks_due(time + micros(self.rules.link_timeout));
        if transfer.sealed <= present || self.running.is_none() {
            self.adopt(now, *transfer, cause)?;
        }
        Ok(())
    }
}

impl<G: Game> StateMachine for Session<G> {
    type In = SessionInput<G>;
    type Out = MeshOutput<G>;

    fn handle(&mut self, now: Moment, input: SessionInput<G>) {
        match input {
            SessionInput::Clock(clock) => self.clock = Some(clock),
            SessionInput::Reachability(reachability) => self.reachability = reachability,
            SessionInput::NeighbourUp(peer) => self.send_backlog(peer),
            SessionInput::LinkFailed(reason) => {
                self.pending.events.push(Event::Disconnected { reason })
            }
            SessionInput::Facts(peer, facts) => {
                if let Err(close_reason) = self.handle_facts(now, peer, facts) {
                    self.out.push_back(MeshOutput::Links(LinksInput::Close(peer, close_reason)));
                }
            }
            SessionInput::Compared(outcome) => self.report_outcome(outcome),
            SessionInput::Replay(from) => self.run_guarded(|session| session.replay(from)),
            SessionInput::Recount(summary) => {
                if let Some(running) = &mut self.running {
                    running.history.recount(&summary);
                }
                self.changed = true;
            }
            SessionInput::SendTransfer { link, with_setup } => {
                self.run_guarded(|session| session.send_transfer(link, with_setup))
            }
            SessionInput::Transfer(transfer, cause) => {
                self.pending_transfer = Some((transfer, cause))
            }
        }
        self.run_guarded(|session| session.adopt_pending_transfer(now));
    }

    fn handle_timeout(&mut self, now: Moment) {
        if !self.pending.loop_is_live(now) {
            for local in &mut self.local_players {
                local.set_intent(now, None);
            }
        }
        self.run_guarded(|session| session.step(now));
    }

    /// Each frame is a step, so this timeout never fires while a game loop calls often enough.
    fn poll_timeout(&self) -> Option<Moment> {
        (self.running.is_some() && self.failure.is_none()).then_some(self.stepped_at + IDLE_STEP)
    }

    fn poll_output(&mut self) -> Option<MeshOutput<G>> {
        self.out.pop_front()
    }
}
