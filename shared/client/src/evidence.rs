//! What a participant keeps so that a desync can be looked into later.

use hushnet_proto::{Bundle, Title};
use hushnet_protocol::codec::{encode_fact, encode_snapshot};
use hushnet_sim::{FactOf, Facts, Game, Record, World};

use crate::pending_frame::STEP_BUDGET;

/// A bundle with no area and no rules in its title, unless a state cannot be saved. `ours` is the
/// checkpoint after `agreed`. `compared` is this side's state and the other's, at one checkpoint.
pub(crate) fn bundle<G: Game>(
    (agreed, facts): (&World<G>, &Facts<G>),
    (ours, their_hash): (&World<G>, Option<u64>),
    compared: Option<[&World<G>; 2]>,
) -> Option<Box<Bundle>> {
    let encode = |world: &World<G>| Some(encode_snapshot(world).ok()?.message);
    let facts = facts.since(agreed.tick()).take_while(|&(tick, _)| tick < ours.tick());
    let [ours_compared, theirs_compared] = compared
        .map(|both| both.map(|world| encode(world).unwrap_or_default()))
        .unwrap_or_default();
    Some(Box::new(Bundle {
        title: Some(Title { game: G::ID.to_owned(), ..Title::default() }),
        agreed: encode(agreed)?,
        facts: facts.filter_map(|(tick, fact)| encode_fact::<G>(tick, fact).ok()).collect(),
        ours: encode(ours)?,
        their_hash,
        ours_compared,
        theirs_compared,
    }))
}

/// A mismatch whose repair has not come yet.
struct Case<G: Game> {
    agreed: World<G>,
    ours: World<G>,
    their_hash: u64,
    /// Those since `agreed`, which are complete up to `sealed`.
    facts: Facts<G>,
    sealed: u64,
}

/// A hosted participant's side of it.
pub(crate) struct Evidence<G: Game> {
    agreed: Option<World<G>>,
    case: Option<Case<G>>,
    pub ready: Option<Box<Bundle>>,
}

impl<G: Game> Evidence<G> {
    pub fn new() -> Self {
        Self { agreed: None, case: None, ready: None }
    }

    pub fn note_fact(&mut self, tick: u64, fact: &FactOf<G>) {
        self.case.iter_mut().for_each(|case| _ = case.facts.insert(tick, fact.clone()));
    }

    pub fn note_seal(&mut self, tick: u64) {
        self.case.iter_mut().for_each(|case| case.sealed = tick);
    }

    /// `script` is all facts since the last checkpoint that was right, and how far they are sealed.
    pub fn note_mismatch(&mut self, ours: World<G>, their_hash: u64, script: (&Facts<G>, u64)) {
        let Some(agreed) = self.agreed.take() else { return };
        let mut facts = Facts::default();
        script.0.since(agreed.tick()).for_each(|(tick, fact)| _ = facts.insert(tick, fact.clone()));
        self.case = Some(Case { agreed, ours, their_hash, facts, sealed: script.1 });
    }

    /// Takes a state that the host has too: its snapshot, or one of this side's that has matched.
    pub fn note_agreed(&mut self, theirs: World<G>, is_snapshot: bool) {
        if let Some(Case { agreed, ours, their_hash, facts, sealed }) = self.case.take() {
            let (mut later, mut record) = (ours.clone(), Record::default());
            let reach = ours.tick()..=sealed.min(ours.tick() + STEP_BUDGET);
            let has_caught_up = is_snapshot
                && reach.contains(&theirs.tick())
                && (ours.tick()..theirs.tick())
                    .all(|tick| later.step(facts.at(tick), &mut record).is_ok());
            let compared = has_caught_up.then_some([&later, &theirs]);
            self.ready = bundle((&agreed, &facts), (&ours, Some(their_hash)), compared);
        }
        self.agreed = Some(theirs);
    }
}
