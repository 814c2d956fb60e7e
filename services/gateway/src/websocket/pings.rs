//! When a WebSocket is pinged, and when its client counts as gone.

use std::time::{Duration, Instant};

use hushnet_base::CloseReason;

/// A browser answers pings by itself, whatever its page is doing. An answer costs as much as a write
/// of the feed, so pings are rare.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How long a browser may take to answer.
const PING_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Pings {
    pub round_trip: Duration,
    sent_at: Option<Instant>,
    awaits_pong: bool,
}

impl Pings {
    /// Whether to send a ping now. Fails if the last one was not answered in time.
    pub fn poll(&mut self, now: Instant) -> Result<bool, CloseReason> {
        if self.awaits_pong && self.sent_at.is_some_and(|at| now > at + PING_TIMEOUT) {
            return Err(CloseReason::silent(PING_TIMEOUT));
        }
        let is_due = self.sent_at.is_none_or(|at| now >= at + PING_INTERVAL);
        if is_due {
            (self.sent_at, self.awaits_pong) = (Some(now), true);
        }
        Ok(is_due)
    }

    /// A pong that answers no ping is ignored.
    pub fn note_pong(&mut self, now: Instant) {
        if let Some(sent_at) = self.sent_at.filter(|_| std::mem::take(&mut self.awaits_pong)) {
            self.round_trip = now - sent_at;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_kept_for_as_long_as_it_answers_each_ping() {
        let (start, mut pings, mut sent) = (Instant::now(), Pings::default(), Vec::new());
        let lost_at = (0..200).find(|&second| {
            let now = start + Duration::from_secs(second);
            // The client answers after 2 s, sends a pong of its own later, and stops at 70 s.
            if second < 70 && [2, 20].contains(&(second % 30)) {
                pings.note_pong(now);
            }
            pings.poll(now).map(|is_due| sent.extend(is_due.then_some(second))).is_err()
        });
        assert_eq!((sent, lost_at), (vec![0, 30, 60, 90], Some(106)));
        assert_eq!(pings.round_trip, Duration::from_secs(2));
    }
}
