//! What a session does with its mail and its timeouts.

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
    /// A fact applies at its own tick, or not at all.
    fn take_facts(
        &mut self,
        now: Moment,
        peer: ClientId,
        facts: Vec<proto::Fact>,
    ) -> Result<(), CloseReason> {
        let (time, mesh_rules) = (self.read_clock(now).unwrap_or(0), self.settings.mesh_rules);
        let first_open = |window| self.rules.ticks_due(time - micros(window + self.lag()));
        let (direct, relayed) = (first_open(self.rules.acceptance), first_open(mesh_rules.grace));
        let last_open = self.rules.ticks_due(time + micros(self.rules.link_timeout))
            + u64::from(limits::INPUT_DELAY_TICKS);
        let mut accepted = Vec::new();
        for wire in facts {
            let (tick, fact) = (wire.tick, read_fact::<G>(&wire)?);
            let first_open = if ClientId::of(fact.player).0 == peer { direct } else { relayed };
            match &self.history {
                Some(RunningState { chronicle, .. }) if chronicle.facts.holds(tick, fact.key()) => {
                }
                Some(RunningState { chronicle, .. })
                    if (first_open..=last_open).contains(&tick) =>
                {
                    // Those who take the last seat at once all get one, up to as many again.
                    let is_crowded =
                        || chronicle.roster_after(u64::MAX).seats().len() >= 2 * mesh_rules.seats;
                    let barred = chronicle.is_full()
                        || (matches!(wire.kind, Some(Kind::Join(_))) && is_crowded());
                    accepted.extend((!barred && self.enter(tick, fact)).then_some(wire));
                }
                _ if self.missed.count() < limits::MESH_FACTS
                    && (tick <= last_open || self.clock.is_none()) =>
                {
                    let is_new = self.missed.insert(tick, fact) && self.history.is_some();
                    self.stage.counts.late_facts += u64::from(is_new);
                }
                _ => {}
            }
        }
        if !accepted.is_empty() {
            self.out.push_back(MeshOutput::Exchange(DeltaSyncInput::Spread(Some(peer), accepted)));
        }
        Ok(())
    }

    /// Disconnects are left out: they were judged by the graph as it was without this link.
    fn brief(&mut self, peer: ClientId) {
        if let Some(RunningState { chronicle, .. }) = &self.history {
            let open = chronicle.encoded_since(chronicle.sealed());
            let facts = open.filter(|fact| !matches!(fact.kind, Some(Kind::Disconnect(_))));
            self.out.push_back(MeshOutput::Exchange(DeltaSyncInput::Brief(peer, facts.collect())));
        }
    }

    fn note(&mut self, outcome: HashOutcome) {
        let counts = &mut self.stage.counts;
        self.stage.events.push(match outcome {
            HashOutcome::Agreed(_) => return counts.checkpoints_verified += 1,
            HashOutcome::KnowledgeGap(tick) => Event::KnowledgeGap { tick },
            HashOutcome::NonDeterminism(tick) => Event::NonDeterministic { tick },
            HashOutcome::Catastrophic(tick) => {
                counts.hash_mismatches += 1;
                Event::Desynced { tick }
            }
        });
    }

    fn serve(&mut self, link: LinkId) -> Result<(), GameError> {
        if let Some(RunningState { chronicle, .. }) = &self.history {
            let message = chronicle.export()?.encode_to_vec().into();
            self.out.push_back(MeshOutput::Net(NetAction::Send(link, Channel::Bulk, message)));
        }
        Ok(())
    }

    fn take_offer(&mut self, now: Moment) -> Result<(), GameError> {
        let Some(time) = self.read_clock(now) else { return Ok(()) };
        let Some((transfer, cause)) = self.offer.take() else { return Ok(()) };
        (self.transfers, self.changed) = (self.transfers + 1, true);
        let present = self.rules.ticks_due(time + micros(self.rules.link_timeout));
        if transfer.sealed <= present || self.history.is_none() {
            self.adopt(now, *transfer, cause)?;
        }
        Ok(())
    }
}

impl<G: Game> StateMachine for Session<G> {
    type In = SessionInput<G>;
    type Out = MeshOutput<G>;

    fn handle(&mut self, now: Moment, mail: SessionInput<G>) {
        match mail {
            SessionInput::Clock(clock) => self.clock = Some(clock),
            SessionInput::Reach(reach) => self.reach = reach,
            SessionInput::Met(peer) => self.brief(peer),
            SessionInput::Lost(reason) => self.stage.events.push(Event::Disconnected { reason }),
            SessionInput::Facts(peer, facts) => {
                let refusal = self.take_facts(now, peer, facts).err();
                self.out.extend(
                    refusal.map(|close_reason| {
                        MeshOutput::Links(LinksInput::Close(peer, close_reason))
                    }),
                );
            }
            SessionInput::Found(outcome) => self.note(outcome),
            SessionInput::Replay(from) => self.guard(|session| session.replay(from)),
            SessionInput::Recount(checkpoint_summary) => {
                self.history
                    .iter_mut()
                    .for_each(|history| history.chronicle.recount(&checkpoint_summary));
                self.changed = true;
            }
            SessionInput::Serve(link) => self.guard(|session| session.serve(link)),
            SessionInput::Transfer(transfer, cause) => self.offer = Some((transfer, cause)),
        }
        self.guard(|session| session.take_offer(now));
    }

    fn handle_timeout(&mut self, now: Moment) {
        if !self.stage.loop_is_live(now) {
            self.authors.iter_mut().for_each(|author| author.set_intent(now, None));
        }
        self.guard(|session| session.step(now));
    }

    /// A game loop that calls often enough leaves nothing to do.
    fn poll_timeout(&self) -> Option<Moment> {
        (self.history.is_some() && self.failure.is_none()).then_some(self.stepped_at + IDLE_STEP)
    }

    fn poll_output(&mut self) -> Option<MeshOutput<G>> {
        self.out.pop_front()
    }
}
