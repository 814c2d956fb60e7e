//! Keeps a timeline on one link's history, and moves it to another history by way of a checkpoint.
//!
//! The feed's facts and the host's lead to the same checkpoints, but cannot be mixed between
//! them. So each route has its own script, and every change of route, skip and repair is the same
//! step: restore a checkpoint, then replay the script from there.
//!
//! That checkpoint is the anchor, the last one that is known to be right, whenever the script reaches
//! back to it. No tick is skipped then. Otherwise it is a snapshot from the server.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{CloseReason, LinkId};
use hushnet_proto::CloseCode;
use hushnet_protocol::Rules;
use hushnet_sim::{Facts, Game, Timeline, World};

use super::{HashComparison, Route, messages::Update, route::ByRoute};
use crate::{evidence::Evidence, settings::ClientSettings};

/// Facts and hashes kept while a snapshot is awaited: over a minute of 64 busy players.
const SCRIPT_CAP: usize = 1 << 18;

/// The longest that a picture stands still so as not to step back.
const HOLD: Duration = Duration::from_secs(3);

/// A link's history, complete from the last checkpoint that is known to be right.
struct Script<G: Game> {
    from: u64,
    sealed: u64,
    facts: Facts<G>,
    hashes: BTreeMap<u64, u64>,
}

/// The newest snapshot that came over a route.
struct Offer<G: Game> {
    link: LinkId,
    world: World<G>,
    /// It stays after use, because it can overtake the start that it belongs to.
    used: bool,
}

/// What happened when a timeline moved to a checkpoint.
pub(super) struct Adoption {
    pub checkpoint: u64,
    /// The head before, unless this is the first state of its history.
    pub head: Option<u64>,
    /// The first tick whose effects were not settled, unless this is the first state of all.
    pub unsettled: Option<u64>,
    pub repaired: bool,
}

pub(super) struct Follower<G: Game> {
    pub timeline: Option<Timeline<G>>,
    /// Whose facts the timeline has run on.
    pub route: Route,
    /// Whether that route's script still continues the timeline.
    attached: bool,
    diverged: bool,
    /// Whether the timeline is of a history that has been replaced, and is only a picture to show.
    orphaned: bool,
    /// The newest checkpoint that is known to be right. A delayed feed does not set it back.
    anchor: Option<World<G>>,
    /// The furthest that any link has sealed this history.
    pub furthest: u64,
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
            anchor: None,
            furthest: 0,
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

    /// The timeline, unless its history has been replaced.
    pub fn current(&mut self) -> Option<&mut Timeline<G>> {
        self.timeline.as_mut().filter(|_| !self.orphaned)
    }

    /// The timeline, if it predicts.
    pub fn predicting(&mut self) -> Option<&mut Timeline<G>> {
        let predicts = self.route == Route::Host;
        self.current().filter(|_| predicts)
    }

    /// The tick of the anchor.
    pub fn anchor(&self) -> Option<u64> {
        self.anchor.as_ref().map(World::tick)
    }

    /// The first tick that a route has not sealed.
    pub fn sealed(&self, route: Route) -> Option<u64> {
        self.scripts[route].as_ref().map(|script| script.sealed)
    }

    /// Where a new feed link can go on without a snapshot.
    pub fn resume_tick(&self) -> Option<u64> {
        self.sealed(Route::Feed).filter(|_| self.follows(Route::Feed))
    }

    /// Keeps a route's snapshot only if it came over this link. A snapshot can overtake its link's
    /// welcome, but one from an earlier link may be of another history.
    pub fn keep_offer_of(&mut self, route: Route, link: Option<LinkId>) {
        self.offers[route].take_if(|offer| Some(offer.link) != link);
    }

    /// Lets go of a history that another replaces from `tick` on. Its last final state stays in the
    /// picture until the next snapshot. Returns the first tick that was not sealed in it.
    pub fn orphan(&mut self, tick: u64) -> u64 {
        self.scripts = ByRoute { feed: None, host: None };
        let sealed = if self.timeline.is_some() { self.furthest } else { 0 };
        if let Some(timeline) = &mut self.timeline {
            timeline.revoke(tick);
        }
        if let Some(evidence) = &mut self.evidence {
            *evidence = Evidence::new();
        }
        (self.attached, self.diverged, self.orphaned) = (false, false, self.timeline.is_some());
        (self.anchor, self.furthest) = (None, sealed.min(tick));
        sealed
    }

    pub fn forget(&mut self, route: Route) {
        (self.scripts[route], self.offers[route]) = (None, None);
        self.attached &= self.route != route;
    }

    pub fn apply(&mut self, route: Route, update: Update<G>) -> Result<(), CloseReason> {
        if let Update::Start(from) = update {
            self.feed_gaps += u64::from(route == Route::Feed && self.follows(route));
            self.attached &= self.route != route;
            self.offers[route].iter_mut().for_each(|offer| offer.used = false);
            self.furthest = self.furthest.max(from);
            let (facts, hashes) = (Facts::default(), BTreeMap::new());
            self.scripts[route] = Some(Script { from, sealed: from, facts, hashes });
            return Ok(());
        }
        let follows = self.follows(route);
        let timeline = self.timeline.as_mut().filter(|_| follows);
        let evidence = self.evidence.as_mut().filter(|_| follows);
        let Some(script) = &mut self.scripts[route] else {
            // The server has taken up a history that was let go of meanwhile.
            return Err(CloseReason::new(CloseCode::Stale, "the link goes on without a start"));
        };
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
                (script.sealed, self.furthest) = (tick, self.furthest.max(tick));
                script.hashes.extend(hash.map(|hash| (tick, hash)));
                return Ok(());
            }
            Update::Start(_) | Update::Continue(_) | Update::Trace(..) => return Ok(()),
        };
        self.forget(route);
        Err(CloseReason::refused(problem))
    }

    pub fn offer(&mut self, route: Route, link: LinkId, world: World<G>) {
        let is_stale = |offer: &Offer<G>| offer.link != link || offer.world.tick() <= world.tick();
        if self.offers[route].as_ref().is_none_or(is_stale) {
            self.offers[route] = Some(Offer { link, world, used: false });
        }
    }

    /// The checkpoint at which the timeline should move to a route's script now, if any.
    pub fn next_start(&self, route: Route, rules: &Rules) -> Option<&World<G>> {
        let script = self.scripts[route].as_ref()?;
        let fits = |world: &&World<G>| (script.from..=script.sealed).contains(&world.tick());
        let offer = self.offers[route].as_ref().filter(|offer| !offer.used);
        let snapshot = offer.map(|offer| &offer.world).filter(fits);
        let start = if self.follows(route) {
            snapshot.filter(|_| self.diverged)
        } else {
            self.anchor.as_ref().filter(fits).or(snapshot)
        };
        // A player who goes passive holds its picture until the feed gets there, unless the feed
        // has a broadcast delay.
        let near = script.sealed + 1..script.sealed + rules.ticks_in(HOLD);
        let head = self.timeline.as_ref().filter(|_| !self.orphaned).map(Timeline::head);
        start.filter(|_| route == Route::Host || head.is_none_or(|head| !near.contains(&head)))
    }

    /// Moves the timeline to a route's script, if there is a checkpoint that this continues.
    pub fn adopt(
        &mut self,
        route: Route,
        rules: &Rules,
        settings: &ClientSettings,
    ) -> Option<Adoption> {
        let world = self.next_start(route, rules)?.clone();
        let checkpoint = world.tick();
        let head = self.current().map(|timeline| timeline.head());
        let unsettled = self.timeline.as_ref().map(Timeline::effects_settled_before);
        let offer = self.offers[route].as_mut().filter(|offer| offer.world.tick() <= checkpoint);
        if let Some(offer) = offer {
            offer.used = true;
        }
        let timeline = self.timeline.get_or_insert_with(|| {
            Timeline::new(world.clone(), rules.checkpoint_ticks.into(), settings.players())
                .keeping_states(true)
                .numbering_effects_from(settings.first_effect())
        });
        self.evidence.iter_mut().for_each(|evidence| evidence.note_agreed(world.clone(), true));
        timeline.set_checkpoint_ticks(rules.checkpoint_ticks.into());
        timeline.restore(world.clone());
        keep_newer(&mut self.anchor, world);
        let script = self.scripts[route].as_ref().expect("a start needs a script");
        script.facts.since(checkpoint).for_each(|(tick, fact)| timeline.insert(tick, fact.clone()));
        timeline.seal(script.sealed);
        (self.route, self.attached, self.orphaned) = (route, true, false);
        Some(Adoption { checkpoint, head, unsettled, repaired: std::mem::take(&mut self.diverged) })
    }

    /// Compares the next final checkpoint with the host's. A match frees the script before it.
    pub fn poll_verdict(&mut self) -> Option<HashComparison> {
        loop {
            let (ours, state) = self.timeline.as_mut()?.poll_state()?;
            if let Some(script) = self.scripts[self.route].as_mut().filter(|_| self.attached)
                && let Some(&theirs) = script.hashes.get(&ours.tick)
            {
                self.diverged = theirs != ours.hash;
                match self.evidence.as_mut().zip(state.clone()) {
                    Some((evidence, state)) if self.diverged => {
                        evidence.note_mismatch(state, theirs, (&script.facts, script.sealed));
                    }
                    Some((evidence, state)) => evidence.note_agreed(state, false),
                    None => {}
                }
                if !self.diverged {
                    state.into_iter().for_each(|state| keep_newer(&mut self.anchor, state));
                    script.from = ours.tick;
                    script.facts.forget_before(ours.tick);
                    script.hashes.retain(|&tick, _| tick > ours.tick);
                    self.offers[self.route].take_if(|offer| offer.world.tick() < ours.tick);
                }
                return Some(HashComparison { tick: ours.tick, ours: ours.hash, theirs });
            }
        }
    }

    pub fn footprint(&self) -> usize {
        let scripts = [&self.scripts.feed, &self.scripts.host].into_iter().flatten();
        scripts.map(|script| script.facts.count() + script.hashes.len()).sum::<usize>()
            + self.timeline.as_ref().map_or(0, Timeline::footprint)
    }
}

fn keep_newer<G: Game>(anchor: &mut Option<World<G>>, world: World<G>) {
    if anchor.as_ref().is_none_or(|anchor| anchor.tick() <= world.tick()) {
        *anchor = Some(world);
    }
}
