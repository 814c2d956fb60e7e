//! Feeds the timeline from one route, and switches it to another at a checkpoint.
//!
//! The feed's facts and the host's facts lead to the same checkpoints, but cannot be mixed between
//! two checkpoints. So each route has its own log of facts. Changing route, skipping ahead and
//! repairing a desync are all the same operation: restore a checkpoint, then replay the log from
//! there.
//!
//! The restored checkpoint is the anchor, which is the newest one known to be correct, whenever the
//! log reaches back that far. No tick is skipped in that case. Otherwise it is a snapshot from the
//! server.

use std::{collections::BTreeMap, time::Duration};

use hushnet_base::{CloseReason, LinkId};
use hushnet_proto::CloseCode;
use hushnet_protocol::Rules;
use hushnet_sim::{Facts, Game, Timeline, World};

use super::{HashComparison, Route, messages::Update, route::ByRoute};
use crate::{evidence::Evidence, settings::ClientSettings};

/// The most facts and hashes that a log holds while a snapshot is awaited. This is over a minute of
/// 64 busy players.
const LOG_CAP: usize = 1 << 18;

/// The longest that the displayed state stays frozen while the feed catches up with it. If the feed
/// is further behind, the display jumps back.
const MAX_FREEZE: Duration = Duration::from_secs(3);

/// What one route has delivered since the last checkpoint that is known to be correct.
struct RouteLog<G: Game> {
    /// The checkpoint at which the log starts.
    from: u64,
    /// The first tick that is not sealed.
    sealed: u64,
    facts: Facts<G>,
    /// The host's hash of each checkpoint, by tick.
    hashes: BTreeMap<u64, u64>,
    /// Whether a `Start` will replace the log. The timeline is not restored from it in the meantime.
    has_ended: bool,
}

/// The newest snapshot that came over a route.
struct ReceivedSnapshot<G: Game> {
    link: LinkId,
    world: World<G>,
    /// Whether the snapshot has been restored. It is kept even then, because a snapshot can
    /// overtake the `Start` that it belongs to.
    used: bool,
}

/// The result of restoring the timeline from a checkpoint.
pub(super) struct Restored {
    pub checkpoint: u64,
    /// The timeline's previous head, or `None` if there was no timeline or its history was revoked.
    pub head: Option<u64>,
    /// The first tick whose effects had not been settled, or `None` if there was no timeline.
    pub unsettled: Option<u64>,
    /// Whether a desynced state was replaced.
    pub repaired: bool,
}

/// The timeline, and the logs and snapshots from which it can be restored.
pub(super) struct Follower<G: Game> {
    pub timeline: Option<Timeline<G>>,
    /// The route whose facts the timeline has run on.
    pub route: Route,
    /// Whether that route's log still continues the timeline.
    attached: bool,
    /// Whether the last checkpoint that was compared differed from the host's.
    diverged: bool,
    /// Whether the timeline's history has been revoked. The timeline is then kept only to have
    /// something to display.
    revoked: bool,
    /// The newest checkpoint that is known to be correct. A feed with a broadcast delay does not
    /// move it back.
    anchor: Option<World<G>>,
    /// The highest tick up to which any link has sealed this history.
    pub highest_sealed: u64,
    logs: ByRoute<Option<RouteLog<G>>>,
    snapshots: ByRoute<Option<ReceivedSnapshot<G>>>,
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
            revoked: false,
            anchor: None,
            highest_sealed: 0,
            logs: ByRoute { feed: None, host: None },
            snapshots: ByRoute { feed: None, host: None },
            feed_gaps: 0,
            evidence: keeps_evidence.then(Evidence::new),
        }
    }

    /// The timeline, if this route's updates go into it.
    pub fn fed_by(&mut self, route: Route) -> Option<&mut Timeline<G>> {
        self.timeline.as_mut().filter(|_| self.attached && self.route == route)
    }

    /// Whether this route's updates go into the timeline.
    pub fn follows(&self, route: Route) -> bool {
        self.attached && self.route == route
    }

    /// The timeline, unless its history has been revoked.
    pub fn current(&mut self) -> Option<&mut Timeline<G>> {
        self.timeline.as_mut().filter(|_| !self.revoked)
    }

    /// The timeline, if it runs on the host's facts and therefore predicts.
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
        self.logs[route].as_ref().map(|log| log.sealed)
    }

    /// The tick from which a new feed link can resume without a snapshot.
    pub fn resume_tick(&self) -> Option<u64> {
        self.sealed(Route::Feed).filter(|_| self.follows(Route::Feed))
    }

    /// Drops a route's snapshot unless it came over `link`. A snapshot can overtake its own link's
    /// welcome, but one from an earlier link may belong to another history.
    pub fn keep_snapshot_from(&mut self, route: Route, link: Option<LinkId>) {
        self.snapshots[route].take_if(|received| Some(received.link) != link);
    }

    /// Discards the current history, which another replaces from `tick` on. The last final state
    /// stays on display until the next snapshot. Returns the first tick that was not sealed in the
    /// discarded history.
    pub fn revoke(&mut self, tick: u64) -> u64 {
        self.logs = ByRoute { feed: None, host: None };
        let sealed = if self.timeline.is_some() { self.highest_sealed } else { 0 };
        if let Some(timeline) = &mut self.timeline {
            timeline.revoke(tick);
        }
        if let Some(evidence) = &mut self.evidence {
            *evidence = Evidence::new();
        }
        self.attached = false;
        self.diverged = false;
        self.revoked = self.timeline.is_some();
        self.anchor = None;
        self.highest_sealed = sealed.min(tick);
        sealed
    }

    /// Discards a route's log and snapshot.
    pub fn forget(&mut self, route: Route) {
        (self.logs[route], self.snapshots[route]) = (None, None);
        self.attached &= self.route != route;
    }

    /// Stops using a route's log, which the next `Start` replaces.
    pub fn end_log(&mut self, route: Route) {
        self.logs[route].iter_mut().for_each(|log| log.has_ended = true);
        self.attached &= self.route != route;
    }

    /// Adds an update to a route's log, and to the timeline if it follows that route. After an
    /// error, the caller must close the link.
    pub fn apply(&mut self, route: Route, update: Update<G>) -> Result<(), CloseReason> {
        if let Update::End = update {
            self.end_log(route);
            return Ok(());
        }
        if let Update::Start(from) = update {
            self.feed_gaps += u64::from(route == Route::Feed && self.follows(route));
            self.attached &= self.route != route;
            if let Some(received) = &mut self.snapshots[route] {
                received.used = false;
            }
            self.highest_sealed = self.highest_sealed.max(from);
            let (facts, hashes) = (Facts::default(), BTreeMap::new());
            self.logs[route] =
                Some(RouteLog { from, sealed: from, facts, hashes, has_ended: false });
            return Ok(());
        }
        let follows = self.follows(route);
        let timeline = self.timeline.as_mut().filter(|_| follows);
        let evidence = self.evidence.as_mut().filter(|_| follows);
        let Some(log) = &mut self.logs[route] else {
            // The server is resuming a log that this client has since discarded.
            return Err(CloseReason::new(
                CloseCode::Stale,
                "the server resumed from history that this client has discarded",
            ));
        };
        let problem = match update {
            Update::Continue(tick) if tick != log.sealed => {
                self.feed_gaps += 1;
                format!("the feed continues at tick {tick} instead of {}", log.sealed)
            }
            Update::Fact(tick, _) | Update::Seal(tick, _) if tick < log.sealed => {
                format!("tick {tick} is sealed already")
            }
            _ if log.facts.count() + log.hashes.len() >= LOG_CAP => {
                "too many facts arrived while waiting for a snapshot".to_owned()
            }
            Update::Fact(tick, fact) => {
                if let Some(timeline) = timeline {
                    timeline.insert(tick, fact.clone());
                }
                if let Some(evidence) = evidence {
                    evidence.note_fact(tick, &fact);
                }
                log.facts.insert(tick, fact);
                return Ok(());
            }
            Update::Seal(tick, hash) => {
                if let Some(timeline) = timeline {
                    timeline.seal(tick);
                }
                if let Some(evidence) = evidence {
                    evidence.note_seal(tick);
                }
                log.sealed = tick;
                self.highest_sealed = self.highest_sealed.max(tick);
                log.hashes.extend(hash.map(|hash| (tick, hash)));
                return Ok(());
            }
            Update::End | Update::Start(_) | Update::Continue(_) | Update::Trace(..) => {
                return Ok(());
            }
        };
        self.forget(route);
        Err(CloseReason::refused(problem))
    }

    /// Stores a snapshot, unless the same link has already delivered a newer one.
    pub fn store_snapshot(&mut self, route: Route, link: LinkId, world: World<G>) {
        let is_stale = |received: &ReceivedSnapshot<G>| {
            received.link != link || received.world.tick() <= world.tick()
        };
        if self.snapshots[route].as_ref().is_none_or(is_stale) {
            self.snapshots[route] = Some(ReceivedSnapshot { link, world, used: false });
        }
    }

    /// The checkpoint that the timeline should now be restored from in order to follow `route`, if
    /// any.
    pub fn next_start(&self, route: Route, rules: &Rules) -> Option<&World<G>> {
        let log = self.logs[route].as_ref().filter(|log| !log.has_ended)?;
        let fits = |world: &&World<G>| (log.from..=log.sealed).contains(&world.tick());
        let received = self.snapshots[route].as_ref().filter(|received| !received.used);
        let snapshot = received.map(|received| &received.world).filter(fits);
        let start = if self.follows(route) {
            snapshot.filter(|_| self.diverged)
        } else {
            self.anchor.as_ref().filter(fits).or(snapshot)
        };
        // A player who gives up its seat is ahead of the feed. Wait for the feed to catch up,
        // unless it is far behind because of a broadcast delay.
        let near = log.sealed + 1..log.sealed + rules.ticks_in(MAX_FREEZE);
        let head = self.timeline.as_ref().filter(|_| !self.revoked).map(Timeline::head);
        start.filter(|_| route == Route::Host || head.is_none_or(|head| !near.contains(&head)))
    }

    /// Restores the timeline from [`next_start`](Self::next_start), if there is one, and inserts
    /// the facts of the route's log.
    pub fn restore(
        &mut self,
        route: Route,
        rules: &Rules,
        settings: &ClientSettings,
    ) -> Option<Restored> {
        let world = self.next_start(route, rules)?.clone();
        let checkpoint = world.tick();
        let head = self.current().map(|timeline| timeline.head());
        let unsettled = self.timeline.as_ref().map(Timeline::effects_settled_before);
        let received =
            self.snapshots[route].as_mut().filter(|received| received.world.tick() <= checkpoint);
        if let Some(received) = received {
            received.used = true;
        }
        let timeline = self.timeline.get_or_insert_with(|| {
            Timeline::new(world.clone(), rules.checkpoint_ticks.into(), settings.players())
                .keeping_states(true)
                .numbering_effects_from(settings.first_effect())
        });
        if let Some(evidence) = &mut self.evidence {
            evidence.note_agreed(world.clone(), true);
        }
        timeline.set_checkpoint_ticks(rules.checkpoint_ticks.into());
        timeline.restore(world.clone());
        keep_newer(&mut self.anchor, world);
        let log = self.logs[route].as_ref().expect("a route that is restored has a fact log");
        for (tick, fact) in log.facts.since(checkpoint) {
            timeline.insert(tick, fact.clone());
        }
        timeline.seal(log.sealed);
        self.route = route;
        self.attached = true;
        self.revoked = false;
        Some(Restored { checkpoint, head, unsettled, repaired: std::mem::take(&mut self.diverged) })
    }

    /// Compares the next final checkpoint with the host's hash. On a match, the checkpoint becomes
    /// the anchor and the log before it is freed.
    pub fn poll_comparison(&mut self) -> Option<HashComparison> {
        loop {
            let (ours, state) = self.timeline.as_mut()?.poll_state()?;
            if let Some(log) = self.logs[self.route].as_mut().filter(|_| self.attached)
                && let Some(&theirs) = log.hashes.get(&ours.tick)
            {
                self.diverged = theirs != ours.hash;
                match self.evidence.as_mut().zip(state.clone()) {
                    Some((evidence, state)) if self.diverged => {
                        evidence.note_mismatch(state, theirs, &log.facts, log.sealed);
                    }
                    Some((evidence, state)) => evidence.note_agreed(state, false),
                    None => {}
                }
                if !self.diverged {
                    if let Some(state) = state {
                        keep_newer(&mut self.anchor, state);
                    }
                    log.from = ours.tick;
                    log.facts.forget_before(ours.tick);
                    log.hashes.retain(|&tick, _| tick > ours.tick);
                    self.snapshots[self.route]
                        .take_if(|received| received.world.tick() < ours.tick);
                }
                return Some(HashComparison { tick: ours.tick, ours: ours.hash, theirs });
            }
        }
    }

    pub fn footprint(&self) -> usize {
        let logs = [&self.logs.feed, &self.logs.host].into_iter().flatten();
        logs.map(|log| log.facts.count() + log.hashes.len()).sum::<usize>()
            + self.timeline.as_ref().map_or(0, Timeline::footprint)
    }
}

fn keep_newer<G: Game>(anchor: &mut Option<World<G>>, world: World<G>) {
    if anchor.as_ref().is_none_or(|anchor| anchor.tick() <= world.tick()) {
        *anchor = Some(world);
    }
}
