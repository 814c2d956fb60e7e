//! When a player pings its host.

use std::time::Duration;

use hushnet_base::Moment;

/// How many pings are sent per link timeout, unless deltas show that the link is alive. A live link
/// times out only if all of them are lost.
const PINGS_PER_TIMEOUT: u32 = 8;
/// How long pings are sent twice as often, to synchronize the clock sooner.
const FIRST_PINGS_TIME: Duration = Duration::from_secs(1);
/// After this many pongs, the clock needs only one for each [`SAMPLE_INTERVAL`].
const SETTLING_PONGS: u32 = 16;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// The pings of one host link, since its last welcome.
pub(super) struct Pings {
    link_timeout: Duration,
    started: Moment,
    /// When [`poll`](Self::poll) has to be called next.
    pub check_at: Moment,
    pongs: u32,
    /// When the last ping that has been answered was sent.
    answered: Moment,
    has_new_delta: bool,
}

impl Pings {
    pub fn new(now: Moment, link_timeout: Duration) -> Self {
        Self {
            link_timeout,
            started: now,
            check_at: now,
            pongs: 0,
            answered: now,
            has_new_delta: false,
        }
    }

    pub fn note_pong(&mut self, sent: Moment) {
        (self.pongs, self.answered) = (self.pongs.saturating_add(1), sent);
    }

    pub fn note_delta(&mut self) {
        self.has_new_delta = true;
    }

    /// Whether to send a ping now.
    pub fn poll(&mut self, now: Moment) -> bool {
        if now < self.check_at {
            return false;
        }
        let interval = self.link_timeout / PINGS_PER_TIMEOUT;
        let is_young = now < self.started + FIRST_PINGS_TIME;
        self.check_at = now + if is_young { interval / 2 } else { interval };
        // Half of the timeout is left for further tries, in case the host hears nothing else.
        let is_sample_due = now >= self.answered + SAMPLE_INTERVAL.min(self.link_timeout / 2);
        !std::mem::take(&mut self.has_new_delta) || self.pongs < SETTLING_PONGS || is_sample_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many pings are sent in ten seconds, on a link that worked well for the ten before.
    fn pings_sent(has_deltas: bool, has_pongs: bool) -> usize {
        let (mut pings, mut sent) = (Pings::new(Moment::ZERO, Duration::from_secs(2)), 0);
        while let Some(now) = Some(pings.check_at).filter(|at| at.as_secs() < 20) {
            let is_counted = now.as_secs() >= 10;
            if has_deltas || !is_counted {
                pings.note_delta();
            }
            if pings.poll(now) {
                sent += usize::from(is_counted);
                if has_pongs || !is_counted {
                    pings.note_pong(now);
                }
            }
        }
        sent
    }

    #[test]
    fn pings_are_rare_only_while_both_deltas_and_pongs_arrive() {
        assert_eq!(pings_sent(true, true), 10);
        assert_eq!(pings_sent(false, true), 40);
        assert!(pings_sent(true, false) > 36);
    }
}
