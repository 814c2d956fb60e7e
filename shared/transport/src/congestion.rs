//! The congestion control of all links: CUBIC, with a minimum rate instead of a minimum window.
//!
//! On a link that loses packets at random, CUBIC stays near its minimum window of two packets. If the
//! round trip is also long, that is less than a player needs, and inputs queue for seconds.

use std::{
    any::Any,
    sync::Arc,
    time::{Duration, Instant},
};

use quinn_proto::{
    RttEstimator,
    congestion::{Controller, ControllerFactory, Cubic},
};

/// In bytes a second. CUBIC's minimum window allows the same at a round trip of 60 ms.
const MIN_RATE: f64 = 40_000.0;

pub(crate) struct MinRateFactory;

impl ControllerFactory for MinRateFactory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(MinRateCubic::new(now, mtu))
    }
}

#[derive(Clone)]
struct MinRateCubic {
    cubic: Cubic,
    min_window: u64,
}

impl MinRateCubic {
    fn new(now: Instant, mtu: u16) -> Self {
        Self { cubic: Cubic::new(Arc::default(), now, mtu), min_window: 0 }
    }

    /// The minimum window is never more than a new connection starts with.
    fn set_round_trip(&mut self, round_trip: Duration) {
        let window = (MIN_RATE * round_trip.as_secs_f64()) as u64;
        self.min_window = window.min(self.cubic.initial_window());
    }
}

impl Controller for MinRateCubic {
    fn on_ack(
        &mut self,
        now: Instant,
        sent: Instant,
        bytes: u64,
        app_limited: bool,
        rtt: &RttEstimator,
    ) {
        // Only the shortest round trip counts, so that a growing queue does not raise the window.
        self.set_round_trip(rtt.min());
        self.cubic.on_ack(now, sent, bytes, app_limited, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, is_persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.cubic.window().max(self.min_window)
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window_after_many_losses(round_trip_ms: u64) -> u64 {
        let (start, round_trip) = (Instant::now(), Duration::from_millis(round_trip_ms));
        let mut controller = MinRateCubic::new(start, 1200);
        controller.set_round_trip(round_trip);
        for sent in (1..20).map(|loss| start + round_trip * 2 * loss) {
            controller.on_congestion_event(sent + round_trip, sent, false, 100);
        }
        controller.window()
    }

    #[test]
    fn a_long_link_keeps_the_rate_that_the_minimum_window_gives_a_short_one() {
        let windows = [10, 60, 150, 300, 2000].map(window_after_many_losses);
        assert_eq!(windows, [2400, 2400, 6000, 12_000, 12_000]);
    }
}
