//! The judge of messages between areas: each arrives or bounces, and never both.

use std::collections::BTreeMap;

use hushnet_base::AreaId;
use hushnet_sim::{Envelope, FactKind, FactOf, Game, MessageFact, World};

use crate::Report;

/// A letter, with the area at its other end, and the birth of its source.
#[derive(PartialEq)]
struct SentEnvelope {
    parcel: Envelope,
    creation_id: u64,
}

struct Arrival {
    tick: u64,
    envelope: SentEnvelope,
    is_revoked: bool,
}

struct Settlement {
    tick: u64,
    envelope: SentEnvelope,
    has_bounced: bool,
}

/// What one area's history holds of letters.
#[derive(Default)]
pub(crate) struct Envelopes {
    arrivals: Vec<Arrival>,
    settlements: Vec<Settlement>,
}

impl Envelopes {
    /// Notes the facts of the next tick of `world`.
    pub fn note<G: Game>(&mut self, world: &World<G>, facts: &[FactOf<G>]) {
        let (tick, post) = (world.tick(), world.post());
        for fact in facts {
            let FactKind::Post { fact, .. } = &fact.kind else { continue };
            match **fact {
                MessageFact::Arrived { ref parcel, creation_id, .. } => {
                    let envelope = SentEnvelope { parcel: parcel.clone(), creation_id };
                    self.arrivals.push(Arrival { tick, envelope, is_revoked: false });
                }
                MessageFact::Settled { number, bounce } => {
                    let sent = post.outbox().iter().find(|parcel| parcel.number == number);
                    self.settlements.extend(sent.map(|parcel| Settlement {
                        tick,
                        envelope: SentEnvelope {
                            parcel: parcel.clone(),
                            creation_id: post.creation_id,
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
        self.arrivals.iter_mut().for_each(|arrival| arrival.is_revoked |= arrival.tick >= from);
    }
}

pub(super) fn conclude(areas: &BTreeMap<&AreaId, &Envelopes>, report: &mut Report) {
    for (&source, sent) in areas {
        for Settlement { envelope, has_bounced, .. } in &sent.settlements {
            let parcel = Envelope { area: source.clone(), ..envelope.parcel.clone() };
            let expected = SentEnvelope { parcel, creation_id: envelope.creation_id };
            let arrivals =
                areas.get(&envelope.parcel.area).into_iter().flat_map(|all| &all.arrivals);
            let arrivals: Vec<_> =
                arrivals.filter(|arrival| arrival.envelope == expected).collect();
            let standing = arrivals.iter().filter(|arrival| !arrival.is_revoked).count();
            let is_right =
                if *has_bounced { standing == 0 } else { standing <= 1 && !arrivals.is_empty() };
            report.messages_misdelivered += u64::from(!is_right);
            let is_traveller = envelope.parcel.traveller.is_some();
            report.hand_overs += u64::from(is_traveller && !has_bounced);
            report.hand_overs_bounced += u64::from(is_traveller && *has_bounced);
        }
    }
}
