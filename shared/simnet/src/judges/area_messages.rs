//! Checks that each message between areas either arrives once or bounces, and never both.

use std::collections::BTreeMap;

use hushnet_base::AreaId;
use hushnet_sim::{Envelope, FactKind, FactOf, Game, MessageFact, World};

use crate::Report;

/// A message, and the creation id of the area that sent it. `envelope.area` names the other area:
/// the destination in a settlement, and the source in an arrival.
#[derive(PartialEq)]
struct SentEnvelope {
    envelope: Envelope,
    creation_id: u64,
}

/// A message that its destination has applied.
struct Arrival {
    tick: u64,
    message: SentEnvelope,
    is_revoked: bool,
}

/// A message that its source has removed from the outbox, as delivered or as bounced.
struct Settlement {
    tick: u64,
    message: SentEnvelope,
    has_bounced: bool,
}

/// The arrivals and settlements in one area's history.
#[derive(Default)]
pub(crate) struct MessageLog {
    arrivals: Vec<Arrival>,
    settlements: Vec<Settlement>,
}

impl MessageLog {
    /// Notes the facts of the next tick of `world`.
    pub fn note<G: Game>(&mut self, world: &World<G>, facts: &[FactOf<G>]) {
        let tick = world.tick();
        let message_state = world.message_state();
        for fact in facts {
            let FactKind::Message { fact, .. } = &fact.kind else { continue };
            match **fact {
                MessageFact::Arrived { ref envelope, creation_id, .. } => {
                    let message = SentEnvelope { envelope: envelope.clone(), creation_id };
                    self.arrivals.push(Arrival { tick, message, is_revoked: false });
                }
                MessageFact::Settled { number, bounce } => {
                    let sent = message_state.outbox().iter().find(|sent| sent.number == number);
                    self.settlements.extend(sent.map(|envelope| Settlement {
                        tick,
                        message: SentEnvelope {
                            envelope: envelope.clone(),
                            creation_id: message_state.creation_id,
                        },
                        has_bounced: bounce.is_some(),
                    }));
                }
                MessageFact::Comeback(_) => {}
            }
        }
    }

    pub fn revoke(&mut self, from: u64) {
        self.settlements.retain(|settlement| settlement.tick < from);
        for arrival in &mut self.arrivals {
            arrival.is_revoked |= arrival.tick >= from;
        }
    }
}

/// Matches each settlement with the arrivals at its destination. A delivered message whose arrival
/// was revoked later is not counted as misdelivered.
pub(super) fn conclude(areas: &BTreeMap<&AreaId, &MessageLog>, report: &mut Report) {
    for (&source, sent) in areas {
        for Settlement { message, has_bounced, .. } in &sent.settlements {
            let envelope = Envelope { area: source.clone(), ..message.envelope.clone() };
            let expected = SentEnvelope { envelope, creation_id: message.creation_id };
            let arrivals =
                areas.get(&message.envelope.area).into_iter().flat_map(|all| &all.arrivals);
            let arrivals: Vec<_> = arrivals.filter(|arrival| arrival.message == expected).collect();
            let unrevoked = arrivals.iter().filter(|arrival| !arrival.is_revoked).count();
            let is_right =
                if *has_bounced { unrevoked == 0 } else { unrevoked <= 1 && !arrivals.is_empty() };
            report.messages_misdelivered += u64::from(!is_right);
            let is_traveller = message.envelope.traveller.is_some();
            report.hand_overs += u64::from(is_traveller && !has_bounced);
            report.hand_overs_bounced += u64::from(is_traveller && *has_bounced);
        }
    }
}
