//! Keeps a timeline on one link's history, and moves it to another history by way of a snapshot.
//!
//! The feed's facts and the host's lead to the same checkpoints, but cannot be mixed between
//! them. So each route has its own script, and every change of route, skip and repair is the same
//! step: restore a snapshot, then replay the script from there.

use std::{collections::BTreeMap, time::Duration};

use hushnet_sim::{FactOf, Facts, Game, PlayerId, Timeline, World};

use super::{ByRoute, Route, Verdict, evidence::Evidence};
use crate::{Closure, Rules};

/// Facts and hashes kept while a snapshot is awaited: over a minute of 64 busy players.
const SCRIPT_CAP: usize = 1 << 18;

/// The longest that a picture stands still so as not to step back.
const HOLD: Duration = Duration::from_secs(3);

/// One step in a link's history.
pub enum Update<G: Game> {
    /// The history begins anew at this checkpoint.
    Start(u64),
    /// What follows is right only if the history so far ends at this tick.
    Continue(u64),
    /// An accepted fact.
    Fact(u64, FactOf<G>),
    /// The fact before this, of this player, is sampled and has this context.
    Trace(u64, PlayerId, String),
    /// The ticks before this one are final. A checkpoint has its hash.
    Seal(u64, Option<u64>),
}

/// A link's history, complete from the last checkpoint that is known to be right.
struct Script<G: Game> {
    from: u64,
    sealed: u64,
    facts: Facts<G>,
    hashes: BTreeMap<u64, u64>,
}

/// The newest snapshot that came over a route.
struct Offer<G: Game> {
    world: World<G>,
    /// It stays after use, because it can overtake the start that it belongs to.
    used: bool,
}

/// What happened when a timeline moved to a snapshot.
pub(super) struct Adoption {
    pub checkpoint: u64,
    /// The head and the final tick before, unless this is the first state.
    pub before: Option<(u64, u64)>,
    pub repaired: bool,
}

pub(super) struct Follower<G: Game> {
    pub timeline: Option<Timeline<G>>,
    /// Whose facts the timeline has run on.
    pub route: Route,
    /// Whether that route's script still continues the timeline.
    attached: bool,
    diverged: bool,
    orphaned: bool,
    scripts: ByRoute<Option<Script<G>>>,
    offers: ByRoute<Option<Offer<G>>>,
    pub feed_gaps: u64,
    pub evidence: Option<Evidence<G>>,
}

impl<G: Game> Follower<G> {
    pub fn new(keeps_evidence: bool) -> Self {
        Self {
            timeline: None,
            route: Route::Feed,
            attached: false,
            diverged: false,
            orphaned: false,
            scripts: ByRoute { feed: None, host: None },
            offers: ByRoute { feed: None, host: None },
            feed_gaps: 0,
            evidence: keeps_evidence.then(Evidence::new),
        }
    }

    /// The timeline, if this route's updates go into it.
    pub fn fed_by(&mut self, route: Route) -> Option<&mut Timeline<G>> {
        self.timeline.as_mut().filter(|_| self.attached && self.route == route)
    }

    pub fn follows(&self, route: Route) -> bool {
        self.attached && self.route == route
    }

    /// The timeline, if it predicts.
    pub fn predicting(&mut self) -> Option<&mut Timeline<G>> {
        self.timeline.as_mut().filter(|_| self.route == Route::Host)
    }

    /// The first tick that a route has not sealed.
    pub fn sealed(&self, route: Route) -> Option<u64> {
        self.scripts[route].as_ref().map(|script| script.sealed)
    }

    /// Where a new feed link can go on without a snapshot.
    pub fn resume_tick(&self) -> Option<u64> {
        self.sealed(Route::Feed).filter(|_| self.follows(Route::Feed))
    }

    /// Lets go of an area that has started again without all of its state. Its last picture stays
    /// until the next snapshot. Returns the first tick that was not sealed in it.
    pub fn orphan(&mut self) -> u64 {
        [Route::Feed, Route::Host].into_iter().for_each(|route| self.scripts[route] = None);
        let sealed = self.timeline.as_ref().filter(|_| !self.orphaned).map_or(0, Timeline::sealed);
        (self.attached, self.orphaned) = (false, true);
        sealed
    }

    pub fn forget(&mut self, route: Route) {
        (self.scripts[route], self.offers[route]) = (None, None);
        self.attached &= self.route != route;
    }

    pub fn apply(&mut self, route: Route, update: Update<G>) -> Result<(), Closure> {
        if let Update::Start(from) = update {
            self.feed_gaps += u64::from(route == Route::Feed && self.follows(route));
            self.attached &= self.route != route;
            self.offers[route].iter_mut().for_each(|offer| offer.used = false);
            let (facts, hashes) = (Facts::default(), BTreeMap::new());
            self.scripts[route] = Some(Script { from, sealed: from, facts, hashes });
            return Ok(());
        }
        let follows = self.follows(route);
        let timeline = self.timeline.as_mut().filter(|_| follows);
        let evidence = self.evidence.as_mut().filter(|_| follows);
        let Some(script) = &mut self.scripts[route] else { return Ok(()) };
        let problem = match update {
            Update::Continue(tick) if tick != script.sealed => {
                self.feed_gaps += 1;
                format!("the feed goes on at tick {tick} instead of {}", script.sealed)
            }
            Update::Fact(tick, _) | Update::Seal(tick, _) if tick < script.sealed => {
                format!("tick {tick} is sealed already")
            }
            _ if script.facts.count() + script.hashes.len() >= SCRIPT_CAP => {
                "too much has happened while a snapshot was awaited".to_owned()
            }
            Update::Fact(tick, fact) => {
                timeline.into_iter().for_each(|timeline| timeline.insert(tick, fact.clone()));
                evidence.into_iter().for_each(|evidence| evidence.note_fact(tick, &fact));
                script.facts.insert(tick, fact);
                return Ok(());
            }
            Update::Seal(tick, hash) => {
                timeline.into_iter().for_each(|timeline| timeline.seal(tick));
                evidence.into_iter().for_each(|evidence| evidence.note_seal(tick));
                script.sealed = tick;
                script.hashes.extend(hash.map(|hash| (tick, hash)));
                return Ok(());
            }
            Update::Start(_) | Update::Continue(_) | Update::Trace(..) => return Ok(()),
        };
        self.forget(route);
        Err(Closure::refused(problem))
    }

    pub fn offer(&mut self, route: Route, world: World<G>) {
        if self.offers[route].as_ref().is_none_or(|offer| offer.world.tick() <= world.tick()) {
            self.offers[route] = Some(Offer { world, used: false });
        }
    }

    /// Moves the timeline to a route's snapshot, if there is one that its script continues.
    pub fn adopt(&mut self, route: Route, rules: &Rules, local: &[PlayerId]) -> Option<Adoption> {
        let script = self.scripts[route].as_ref()?;
        let offer = self.offers[route].as_mut().filter(|offer| !offer.used)?;
        let checkpoint = offer.world.tick();
        let before = self
            .timeline
            .as_ref()
            .filter(|_| !self.orphaned)
            .map(|t| (t.head(), t.final_state().tick()));
        // A player who goes passive holds its picture until the feed gets there, unless the feed
        // has a broadcast delay.
        let near =
            |head: u64| (script.sealed + 1..script.sealed + rules.ticks_in(HOLD)).contains(&head);
        let would_step_back = route == Route::Feed && before.is_some_and(|(head, _)| near(head));
        if !(script.from..=script.sealed).contains(&checkpoint) || would_step_back {
            return None;
        }
        offer.used = true;
        self.timeline.take_if(|_| std::mem::take(&mut self.orphaned));
        let world = offer.world.clone();
        let timeline = self.timeline.get_or_insert_with(|| {
            Timeline::new(world.clone(), rules.checkpoint_ticks.into(), local.to_vec())
                .keeping_states(self.evidence.is_some())
        });
        self.evidence.iter_mut().for_each(|evidence| evidence.note_agreed(world.clone(), true));
        timeline.restore(world);
        script.facts.since(checkpoint).for_each(|(tick, fact)| timeline.insert(tick, fact.clone()));
        timeline.seal(script.sealed);
        (self.route, self.attached) = (route, true);
        Some(Adoption { checkpoint, before, repaired: std::mem::take(&mut self.diverged) })
    }

    /// Compares the next final checkpoint with the host's. A match frees the script before it.
    pub fn poll_verdict(&mut self) -> Option<Verdict> {
        loop {
            let (ours, state) = self.timeline.as_mut()?.poll_state()?;
            if let Some(script) = self.scripts[self.route].as_mut().filter(|_| self.attached)
                && let Some(&theirs) = script.hashes.get(&ours.tick)
            {
                self.diverged = theirs != ours.hash;
                match self.evidence.as_mut().zip(state) {
                    Some((evidence, state)) if self.diverged => {
                        evidence.note_mismatch(state, theirs, (&script.facts, script.sealed));
                    }
                    Some((evidence, state)) => evidence.note_agreed(state, false),
                    None => {}
                }
                if !self.diverged {
                    script.from = ours.tick;
                    script.facts.forget_before(ours.tick);
                    script.hashes.retain(|&tick, _| tick > ours.tick);
                    self.offers[self.route].take_if(|offer| offer.world.tick() < ours.tick);
                }
                return Some(Verdict { tick: ours.tick, ours: ours.hash, theirs });
            }
        }
    }

    pub fn footprint(&self) -> usize {
        let scripts = [&self.scripts.feed, &self.scripts.host].into_iter().flatten();
        scripts.map(|script| script.facts.count() + script.hashes.len()).sum::<usize>()
            + self.timeline.as_ref().map_or(0, Timeline::footprint)
    }
}
