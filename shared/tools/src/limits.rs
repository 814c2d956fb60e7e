//! Checks the limits that a running game can exceed without an error, because the excess is
//! ignored.

use hushnet_base::{limits::INTEREST, player_id};
use hushnet_sim::{Game, GameError, OPEN_POLLS, POLL_CHOICES, World, choices_requested};

/// Describes each limit that this state exceeds.
pub(crate) fn exceeded<G: Game>(world: &World<G>) -> Result<Vec<String>, GameError> {
    let mut exceeded = Vec::new();
    let polls = world.call_game(G::polls)?;
    if polls.len() > OPEN_POLLS {
        exceeded.push(format!(
            "`Game::polls` returns {} polls, and the limit is {OPEN_POLLS}: the others take no votes",
            polls.len()
        ));
    }
    if let Some(poll) = polls.iter().find(|poll| choices_requested(poll) > POLL_CHOICES) {
        exceeded.push(format!(
            "`Poll::new` is given {} choices for poll {}, and the limit is {POLL_CHOICES}: the \
             others take no votes",
            choices_requested(poll),
            poll.id()
        ));
    }
    // `Game::interest` is also called for watchers. No player in a check has this id.
    let watcher = player_id(1 << 32);
    let viewers = world.roster().seats().iter().map(|seat| seat.player).chain([watcher]);
    let areas = world.call_game(|game| viewers.map(|viewer| game.interest(viewer).len()).max())?;
    if let Some(areas) = areas.filter(|&areas| areas > INTEREST) {
        exceeded.push(format!(
            "`Game::interest` returns {areas} areas, and the limit is {INTEREST}: the others are \
             not watched"
        ));
    }
    Ok(exceeded)
}
