//! The facts that a host would add, for a game that runs alone: in local play, and in a check.

use hushnet_proto::Receipt;
use hushnet_sim::{Fact, FactKind, FactOf, Game, GameError, NOBODY, World};

use crate::{Candidates, CrowdCounter, Rules};

/// The facts for the next tick of `world`: the crowd's totals, the winners of draws, and the leaves
/// of the players that the game has unseated. Also returns the receipts for the ballots.
pub fn facts_of_host<G: Game>(
    world: &World<G>,
    counter: &mut CrowdCounter,
    rules: &Rules,
    draw_secret: u128,
) -> Result<(Vec<FactOf<G>>, Vec<Receipt>), GameError> {
    let polls = || world.call_game(G::polls);
    counter.make_due();
    let count = counter.count((world.tick(), rules), world.roster().crowd(), polls)?;
    let changes = (0..).zip(count.changes);
    let changes = changes.map(|(order, change)| FactKind::Crowd { order, change: change.into() });

    let draws = &world.requests().draws;
    let open_polls = if draws.is_empty() { Vec::new() } else { polls()? };
    let candidates = Candidates { counter, open_polls: &open_polls, queue: &[] };
    let drawn = draws.iter().filter_map(|draw| candidates.draw(draw, draw_secret));

    let of_area =
        changes.chain(drawn.map(FactKind::Drawn)).map(|kind| Fact { player: NOBODY, kind });
    let unseated = world.requests().unseats.keys();
    let leaves = unseated.map(|&player| Fact { player, kind: FactKind::Leave });
    Ok((of_area.chain(leaves).collect(), count.receipts))
}
