//! Picks the facts that watchers need.

use crate::{Fact, FactKind, FactOf, Game, Record, Roster, World};

/// Drops the input changes that no query would notice.
///
/// The filter keeps a copy of the roster as watchers know it. As long as every query gives the same
/// answer on that copy as on the host's roster, a watcher's game runs exactly as the host's does.
pub struct FeedFilter<G: Game> {
    /// The roster that results from the facts sent in the feed so far.
    watcher_roster: Roster<G::Input>,
}

impl<G: Game> FeedFilter<G> {
    /// Creates a filter for the ticks after a checkpoint, where both rosters are equal.
    pub fn new(checkpoint: &World<G>) -> Self {
        Self { watcher_roster: checkpoint.roster.clone() }
    }

    /// Returns the feed's facts for the tick that has just produced `world` and `record`.
    ///
    /// At a checkpoint, every input that still differs is added, so that watchers and players share
    /// the same hash and the same snapshot.
    pub fn filter(
        &mut self,
        world: &World<G>,
        record: &mut Record<G>,
        checkpoint: bool,
    ) -> Vec<FactOf<G>> {
        let tick = world.tick() - 1;
        let mut feed = record.events.clone();
        for event in &feed {
            self.watcher_roster.apply(tick, event);
        }
        for actual in world.roster.seats() {
            let player = actual.player;
            let fed = self
                .watcher_roster
                .seat(player)
                .expect("both rosters saw the same joins and leaves");
            if fed.sequence != actual.sequence
                && (checkpoint
                    || record.log.find_changed_answer(player, &fed.input, &actual.input).is_some())
            {
                let kind =
                    FactKind::Input { sequence: actual.sequence, value: actual.input.clone() };
                let change = Fact { player, kind };
                self.watcher_roster.apply(tick, &change);
                feed.push(change);
            }
        }
        feed
    }
}
