//! Finds the polls that a game's audience cannot vote in.

use std::{collections::BTreeMap, time::Duration};

use hushnet_protocol::{Rules, VOTE_MARGIN};
use hushnet_sim::{OPEN_POLLS, Poll};

/// Gives each warning once, and the one about the broadcast delay again when that changes.
#[derive(Default)]
pub(super) struct PollCheck {
    /// When each open poll was first seen. It is `None` if the poll was open when the area resumed.
    opened: BTreeMap<u64, Option<u64>>,
    has_checked: bool,
    has_warned_of_count: bool,
    warned_of_delay: Duration,
}

impl PollCheck {
    /// Returns a warning for the operator, if there is a new one. `polls` are those open at `tick`.
    pub fn check(
        &mut self,
        tick: u64,
        polls: &[Poll],
        rules: &Rules,
        delay: Duration,
    ) -> Option<String> {
        let is_open = |id: &u64| polls.iter().any(|poll| poll.id() == *id);
        let closed = self.opened.extract_if(.., |id, _| !is_open(id));
        let mut lengths: Vec<_> =
            closed.filter_map(|(id, since)| Some((id, tick - since?))).collect();
        let is_new_area = tick <= rules.checkpoint_after(rules.first_tick);
        let first_seen =
            (std::mem::replace(&mut self.has_checked, true) || is_new_area).then_some(tick);
        for poll in polls.iter().take(OPEN_POLLS) {
            let since = *self.opened.entry(poll.id()).or_insert(first_seen);
            let length =
                since.zip(poll.ticks_left()).map(|(since, left)| left.saturating_add(tick - since));
            lengths.extend(length.map(|length| (poll.id(), length)));
        }
        let open = polls.len();
        if open > OPEN_POLLS && !std::mem::replace(&mut self.has_warned_of_count, true) {
            return Some(format!(
                "the game has {open} open polls, and only the first {OPEN_POLLS} take votes"
            ));
        }
        let needed = rules.ticks_in(delay + VOTE_MARGIN);
        let (id, _) =
            lengths.into_iter().find(|&(_, length)| !delay.is_zero() && length <= needed)?;
        (std::mem::replace(&mut self.warned_of_delay, delay) != delay).then(|| {
            format!(
                "watchers cannot vote in poll {id}: it closes before they can answer it, because the broadcast delay is {delay:?}"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a game whose polls last 30 s gets a warning.
    fn warnings(delay: u64, says_when: bool) -> Vec<u64> {
        let (mut check, delay) = (PollCheck::default(), Duration::from_secs(delay));
        let warns = |second: &u64| {
            let poll = Poll::new(second / 30, 2);
            let poll = if says_when { poll.closes_in((30 - second % 30) * 60) } else { poll };
            check.check(second * 60, &[poll], &Rules::default(), delay).is_some()
        };
        (1..200).filter(warns).collect()
    }

    #[test]
    fn only_a_poll_that_is_too_short_for_the_delay_gets_one_warning() {
        assert_eq!([warnings(30, true), warnings(30, false)], [[1], [30]]);
        assert_eq!([warnings(0, true), warnings(20, true), warnings(20, false)], [[0; 0]; 3]);
    }
}
