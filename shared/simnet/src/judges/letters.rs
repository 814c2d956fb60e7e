//! The judge of messages between areas: each arrives or bounces, and never both.

use std::collections::BTreeMap;

use hushnet_sim::{AreaId, FactKind, FactOf, Game, Parcel, PostFact, World};

use super::AreaJudges;
use crate::Report;

/// A letter, with the area at its other end, and the birth of its source.
#[derive(PartialEq)]
struct Letter {
    parcel: Parcel,
    birth: u64,
}

struct Arrival {
    tick: u64,
    letter: Letter,
    is_revoked: bool,
}

struct Settlement {
    tick: u64,
    letter: Letter,
    has_bounced: bool,
}

/// What one area's history holds of letters.
#[derive(Default)]
pub(crate) struct Letters {
    arrivals: Vec<Arrival>,
    settlements: Vec<Settlement>,
}

impl Letters {
    /// Notes the facts of the next tick of `world`.
    pub fn note<G: Game>(&mut self, world: &World<G>, facts: &[FactOf<G>]) {
        let (tick, post) = (world.tick(), world.post());
        for fact in facts {
            let FactKind::Post { fact, .. } = &fact.kind else { continue };
            match **fact {
                PostFact::Arrived { ref parcel, birth, .. } => {
                    let letter = Letter { parcel: parcel.clone(), birth };
                    self.arrivals.push(Arrival { tick, letter, is_revoked: false });
                }
                PostFact::Settled { number, bounce } => {
                    let sent = post.outbox().iter().find(|parcel| parcel.number == number);
                    self.settlements.extend(sent.map(|parcel| Settlement {
                        tick,
                        letter: Letter { parcel: parcel.clone(), birth: post.birth },
                        has_bounced: bounce.is_some(),
                    }));
                }
                PostFact::Comeback(_) => {}
            }
        }
    }

    pub fn revoke(&mut self, from: u64) {
        self.settlements.retain(|settlement| settlement.tick < from);
        self.arrivals.iter_mut().for_each(|arrival| arrival.is_revoked |= arrival.tick >= from);
    }
}

pub(super) fn conclude<G: Game>(areas: &BTreeMap<AreaId, AreaJudges<G>>, report: &mut Report) {
    let letters_of = |area: &AreaId| areas.get(area)?.oracle.letters.as_ref();
    for (source, sent) in areas.keys().filter_map(|area| Some((area, letters_of(area)?))) {
        for Settlement { letter, has_bounced, .. } in &sent.settlements {
            let parcel = Parcel { area: source.clone(), ..letter.parcel.clone() };
            let expected = Letter { parcel, birth: letter.birth };
            let arrivals =
                letters_of(&letter.parcel.area).into_iter().flat_map(|all| &all.arrivals);
            let arrivals: Vec<_> = arrivals.filter(|arrival| arrival.letter == expected).collect();
            let standing = arrivals.iter().filter(|arrival| !arrival.is_revoked).count();
            let is_right =
                if *has_bounced { standing == 0 } else { standing <= 1 && !arrivals.is_empty() };
            report.messages_misdelivered += u64::from(!is_right);
            let is_traveller = letter.parcel.traveller.is_some();
            report.hand_overs += u64::from(is_traveller && !has_bounced);
            report.hand_overs_bounced += u64::from(is_traveller && *has_bounced);
        }
    }
}
