//! Picks the facts that watchers need.

use crate::{Fact, FactKind, FactOf, Game, Record, Roster, World};

/// Drops the input changes that no query would notice.
///
/// It keeps the roster that a watcher has. While every query answers the same on that roster as
/// on the true one, the watcher's game runs exactly as the host's does.
pub struct FeedFilter<G: Game> {
    fed: Roster<G::Input>,
}

impl<G: Game> FeedFilter<G> {
    /// A filter for the ticks after this checkpoint.
    pub fn new(checkpoint: &World<G>) -> Self {
        Self { fed: checkpoint.roster.clone() }
    }

    /// The feed's facts for the tick that left `world` and `record`.
    ///
    /// If `world` is a checkpoint, every input that still differs is added, so that watchers and
    /// players have one hash and one snapshot.
    pub fn filter(
        &mut self,
        world: &World<G>,
        record: &mut Record<G>,
        checkpoint: bool,
    ) -> Vec<FactOf<G>> {
        let tick = world.tick() - 1;
        let mut feed = record.events.clone();
        for event in &feed {
            self.fed.apply(tick, event);
        }
        for truth in world.roster.seats() {
            let player = truth.player;
            let fed = self.fed.seat(player).expect("both rosters saw the same joins and leaves");
            if fed.sequence != truth.sequence
                && (checkpoint
                    || record.log.tells_apart(player, &fed.input, &truth.input).is_some())
            {
                let kind = FactKind::Input { sequence: truth.sequence, value: truth.input.clone() };
                let change = Fact { player, kind };
                self.fed.apply(tick, &change);
                feed.push(change);
            }
        }
        feed
    }
}
