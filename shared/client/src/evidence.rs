//! Collects the evidence of a desync into a bundle, so that the cause can be found later.

use hushnet_proto::{Bundle, Title};
use hushnet_protocol::codec::{encode_fact, encode_snapshot};
use hushnet_sim::{FactOf, Facts, Game, Record, World};

use crate::pending_frame::STEP_BUDGET;

/// Builds a desync bundle, or returns `None` if a state cannot be encoded. The caller fills in the
/// area and the rules of its title.
///
/// `agreed` is the last checkpoint that matched, and `ours` is the next one, which did not.
/// `compared` holds this side's state and the other side's, at the same checkpoint.
pub(crate) fn bundle<G: Game>(
    agreed: &World<G>,
    facts: &Facts<G>,
    ours: &World<G>,
    their_hash: Option<u64>,
    compared: Option<[&World<G>; 2]>,
) -> Option<Box<Bundle>> {
    let encode = |world: &World<G>| Some(encode_snapshot(world).ok()?.message);
    let facts = facts.since(agreed.tick()).take_while(|&(tick, _)| tick < ours.tick());
    let [ours_compared, theirs_compared] = compared
        .map(|both| both.map(|world| encode(world).unwrap_or_default()))
        .unwrap_or_default();
    Some(Box::new(Bundle {
        title: Some(Title {
            game: G::ID.to_owned(),
            setup: ours.setup().json(),
            ..Title::default()
        }),
        agreed: encode(agreed)?,
        facts: facts.filter_map(|(tick, fact)| encode_fact::<G>(tick, fact).ok()).collect(),
        ours: encode(ours)?,
        their_hash,
        ours_compared,
        theirs_compared,
    }))
}

/// A hash mismatch that has not been repaired yet.
struct Mismatch<G: Game> {
    agreed: World<G>,
    ours: World<G>,
    their_hash: u64,
    /// The facts since `agreed`. They are complete for the ticks before `sealed`.
    facts: Facts<G>,
    sealed: u64,
}

/// Collects the evidence of desyncs on a hosted client.
pub(crate) struct Evidence<G: Game> {
    /// The last state that is known to equal the host's.
    agreed: Option<World<G>>,
    mismatch: Option<Mismatch<G>>,
    /// A finished bundle, for the session to take.
    pub ready: Option<Box<Bundle>>,
}

impl<G: Game> Evidence<G> {
    pub fn new() -> Self {
        Self { agreed: None, mismatch: None, ready: None }
    }

    /// Records a fact, if a mismatch is awaiting repair.
    pub fn note_fact(&mut self, tick: u64, fact: &FactOf<G>) {
        if let Some(mismatch) = &mut self.mismatch {
            mismatch.facts.insert(tick, fact.clone());
        }
    }

    /// Records a seal, if a mismatch is awaiting repair.
    pub fn note_seal(&mut self, tick: u64) {
        if let Some(mismatch) = &mut self.mismatch {
            mismatch.sealed = tick;
        }
    }

    /// Records that the checkpoint `ours` differs from the host's. `known` must hold all facts
    /// since the last checkpoint that matched, and be complete for the ticks before `sealed`.
    pub fn note_mismatch(
        &mut self,
        ours: World<G>,
        their_hash: u64,
        known: &Facts<G>,
        sealed: u64,
    ) {
        let Some(agreed) = self.agreed.take() else { return };
        let mut facts = Facts::default();
        for (tick, fact) in known.since(agreed.tick()) {
            facts.insert(tick, fact.clone());
        }
        self.mismatch = Some(Mismatch { agreed, ours, their_hash, facts, sealed });
    }

    /// Records a state that the host also has: its snapshot, or a local state whose hash matched.
    /// This finishes the bundle of a pending mismatch.
    pub fn note_agreed(&mut self, theirs: World<G>, is_snapshot: bool) {
        if let Some(Mismatch { agreed, ours, their_hash, facts, sealed }) = self.mismatch.take() {
            // Run the desynced state forward to the snapshot's tick, so that the two can be
            // compared field by field.
            let mut later = ours.clone();
            let mut record = Record::default();
            let reachable = ours.tick()..=sealed.min(ours.tick() + STEP_BUDGET);
            let has_caught_up = is_snapshot
                && reachable.contains(&theirs.tick())
                && (ours.tick()..theirs.tick())
                    .all(|tick| later.step(facts.at(tick), &mut record).is_ok());
            let compared = has_caught_up.then_some([&later, &theirs]);
            self.ready = bundle(&agreed, &facts, &ours, Some(their_hash), compared);
        }
        self.agreed = Some(theirs);
    }
}
