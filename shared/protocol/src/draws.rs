//! Picks the winners of the draws that a game has asked for.

use std::collections::BinaryHeap;

use hushnet_base::{PlayerId, player_id, player_number};
use hushnet_sim::{DRAW_WINNERS, DrawFrom, Drawn, OpenDraw, Poll};
use sha2::{Digest, Sha256};

use crate::CrowdCounter;

/// Where the candidates of an area's draws come from.
pub struct Candidates<'a> {
    /// The record of who has voted.
    pub counter: &'a CrowdCounter,
    /// The polls that are open.
    pub open_polls: &'a [Poll],
    /// The connected players who wait for a seat.
    pub queue: &'a [PlayerId],
}

impl Candidates<'_> {
    /// Picks a draw's winners, or returns `None` while that would reveal votes of a sealed poll.
    /// The result cannot be predicted without `secret`.
    pub fn draw(&self, draw: &OpenDraw, secret: u128) -> Option<Drawn> {
        let (poll, choice) = match draw.from {
            DrawFrom::Voters { poll, choice } => (poll, Some(u32::from(choice))),
            DrawFrom::AllVoters(poll) => (poll, None),
            _ => return Some(pick(draw, secret, self.queue.iter().copied())),
        };
        let is_hidden = self.open_polls.iter().any(|open| open.id() == poll && open.is_sealed());
        let ballots = self.counter.ballots(poll, 0);
        let chosen = ballots.filter(|ballot| choice.is_none_or(|choice| ballot.choice == choice));
        (!is_hidden).then(|| pick(draw, secret, chosen.map(|ballot| player_id(ballot.voter))))
    }
}

/// Ranks the candidates by a keyed hash, and takes the lowest ranks.
fn pick(draw: &OpenDraw, secret: u128, candidates: impl Iterator<Item = PlayerId>) -> Drawn {
    let keyed = Sha256::new()
        .chain_update(secret.to_le_bytes())
        .chain_update(draw.id.to_le_bytes())
        .chain_update(draw.tick.to_le_bytes());
    let mut lowest = BinaryHeap::<([u8; 32], PlayerId)>::new();
    for player in candidates {
        let rank = keyed.clone().chain_update(player_number(player).to_le_bytes()).finalize();
        lowest.push((rank.into(), player));
        if lowest.len() > usize::from(draw.winners).min(DRAW_WINNERS) {
            lowest.pop();
        }
    }
    Drawn::new(draw.id, lowest.into_sorted_vec().into_iter().map(|(_, player)| player).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_candidate_wins_about_equally_often() {
        let mut wins = [0_u32; 10];
        for secret in 0..3000 {
            let draw = OpenDraw { id: 1, from: DrawFrom::Queue, winners: 3, tick: 0 };
            let drawn = pick(&draw, secret, (0..10).map(player_id));
            assert_eq!(drawn.winners().len(), 3);
            drawn.winners().iter().for_each(|&won| wins[player_number(won) as usize] += 1);
        }
        // The mean is 900, and the standard deviation 25.
        assert!(wins.iter().all(|count| (800..1000).contains(count)), "{wins:?}");
    }
}
