//! Decides which of two differing histories wins.

use std::cmp::{Ordering, Reverse};

use hushnet_proto::{CheckpointSummary, Claims};

/// After this many recoveries in a row, only [`rank`] decides. The completeness score is not
/// transitive, so three peers could otherwise keep adopting each other's histories.
const MAX_STREAK: u32 = 2;

/// A sort key that depends only on the history, so that all peers order histories alike. New facts
/// add the same amounts to both sides, so the order also holds from one checkpoint to the next.
pub(super) fn rank(summary: &CheckpointSummary) -> impl Ord + use<> {
    (summary.connected, summary.facts, summary.digest, summary.hash)
}

/// Scores +1 for each player who has more facts applied in `ours` than in `theirs`, and -1 for each
/// who has fewer.
fn completeness(ours: &CheckpointSummary, theirs: &CheckpointSummary) -> i64 {
    let only_theirs = theirs.counts.keys().filter(|player| !ours.counts.contains_key(player));
    let players = ours.counts.keys().chain(only_theirs);
    players.map(|player| ours.counts.get(player).cmp(&theirs.counts.get(player)) as i64).sum()
}

/// Compares two histories. `Less` means that the first loses. Both peers compute the same result.
///
/// More connected player-ticks win. Ties go to the higher completeness score, then to the sponsor
/// that has run for longer, then to the lower sponsor id, and finally to [`rank`].
pub(super) fn verdict(
    ours: (&CheckpointSummary, &Claims),
    theirs: (&CheckpointSummary, &Claims),
) -> Ordering {
    let seniority = |claims: &Claims| Reverse((claims.sponsor_started_at, claims.sponsor));
    let by_peers = || {
        if ours.1.streak.max(theirs.1.streak) >= MAX_STREAK {
            return Ordering::Equal;
        }
        completeness(ours.0, theirs.0).cmp(&0).then(seniority(ours.1).cmp(&seniority(theirs.1)))
    };
    let by_histories = || rank(ours.0).cmp(&rank(theirs.0));
    ours.0.connected.cmp(&theirs.0.connected).then_with(by_peers).then_with(by_histories)
}

/// Applies the change of an earlier summary, from `old` to `new`, to the counts of a later one.
pub(super) fn rebase(
    later: &mut CheckpointSummary,
    old: &CheckpointSummary,
    new: &CheckpointSummary,
) {
    let shift = |value: u64, old: u64, new: u64| value.wrapping_sub(old).wrapping_add(new);
    later.connected = later.connected.wrapping_sub(old.connected).wrapping_add(new.connected);
    later.facts = shift(later.facts, old.facts, new.facts);
    later.digest = shift(later.digest, old.digest, new.digest);
    for (player, count) in &mut later.counts {
        if let Some((&old, &new)) = old.counts.get(player).zip(new.counts.get(player)) {
            *count = count.saturating_add(new).saturating_sub(old);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(
        connected: i64,
        counts: [u64; 3],
        sponsor_started_at: i64,
        sponsor: u64,
    ) -> (CheckpointSummary, Claims) {
        let (facts, counts) = (counts.iter().sum(), (0..).zip(counts).collect());
        let summary = CheckpointSummary {
            connected,
            facts,
            counts,
            hash: sponsor,
            ..CheckpointSummary::default()
        };
        (summary, Claims { sponsor_started_at, sponsor, ..Claims::default() })
    }

    fn wins_against(a: &(CheckpointSummary, Claims), b: &(CheckpointSummary, Claims)) -> bool {
        let ordering = verdict((&a.0, &a.1), (&b.0, &b.1));
        assert_eq!(ordering.reverse(), verdict((&b.0, &b.1), (&a.0, &a.1)));
        ordering.is_gt()
    }

    #[test]
    fn connected_ticks_outrank_completeness_which_outranks_age_and_id() {
        assert!(wins_against(&side(11, [0, 0, 0], 9, 9), &side(10, [5, 5, 5], 1, 1)));
        assert!(wins_against(&side(10, [2, 2, 0], 9, 9), &side(10, [1, 1, 99], 1, 1)));
        assert!(wins_against(&side(10, [2, 1, 0], 1, 9), &side(10, [1, 2, 0], 9, 1)));
        assert!(wins_against(&side(10, [2, 1, 0], 5, 1), &side(10, [1, 2, 0], 5, 9)));
    }

    #[test]
    fn the_score_cycles_until_two_recoveries_in_a_row() {
        let mut sides = [(1, [3, 2, 1]), (2, [2, 1, 3]), (3, [1, 3, 2])]
            .map(|(id, counts)| side(0, counts, 0, id));
        let losers = |sides: &[_; 3]| {
            sides.iter().filter(|a| sides.iter().any(|b| wins_against(b, a))).count()
        };
        assert_eq!(losers(&sides), 3);
        sides.iter_mut().for_each(|(_, claims)| claims.streak = MAX_STREAK);
        assert_eq!(losers(&sides), 2);
    }
}
