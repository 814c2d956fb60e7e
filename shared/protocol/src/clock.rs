//! A client's estimate of its area's clock.

use std::{collections::VecDeque, time::Duration};

use hushnet_base::Moment;

use crate::{AreaTime, rules::micros};

/// How many samples are kept. They span at least 16 s of pings, which is enough to measure drift
/// through 20 ms of jitter.
const MAX_SAMPLES: usize = 64;
/// The time, in microseconds, that samples must span before drift is estimated. Over a shorter
/// span, jitter would be mistaken for drift.
const MIN_DRIFT_SPAN: f64 = 2e6;
/// The limit on the estimated drift. No hardware clock drifts this much, but the clock of an
/// overloaded virtual machine can.
const MAX_DRIFT: f64 = 0.1;
/// An error above this many microseconds is corrected quickly instead of smoothly.
const LARGE_ERROR: f64 = 1e5;
/// The change of speed that corrects a small error. Players do not notice 5%.
const SLEW_RATE: f64 = 0.05;
/// How much the clock slows down while it is far ahead, since it must never step back.
const FAST_SLEW_RATE: f64 = 0.5;

/// One ping to the host, and its pong.
#[derive(Clone, Copy, Debug)]
pub struct ClockSample {
    /// When the ping was sent.
    pub sent: Moment,
    /// When the pong arrived.
    pub received: Moment,
    /// The area's time, as the pong reported it.
    pub clock: AreaTime,
}

impl ClockSample {
    fn round_trip(&self) -> Duration {
        self.received.saturating_sub(self.sent)
    }

    fn midpoint(&self) -> f64 {
        micros(self.sent + self.round_trip() / 2) as f64
    }

    fn offset(&self) -> f64 {
        self.clock as f64 - self.midpoint()
    }
}

/// A linear model of the offset (area time minus local time), in microseconds. The offset is
/// `offset` at the local time `at`, and has the slope `drift`.
#[derive(Clone, Copy, Debug, Default)]
struct Fit {
    at: f64,
    offset: f64,
    drift: f64,
}

impl Fit {
    fn offset_at(&self, local: f64) -> f64 {
        self.offset + self.drift * (local - self.at)
    }
}

/// Estimates the offset and drift of an area's clock from pings, and gives monotonic readings.
#[derive(Debug, Default)]
pub struct ClockEstimator {
    samples: VecDeque<ClockSample>,
    fit: Fit,
    round_trip: Duration,
    last_reading: Option<(Moment, f64)>,
}

impl ClockEstimator {
    /// Adds a sample, and updates the estimate.
    pub fn add(&mut self, sample: ClockSample) {
        if let Some(last) = self.samples.back() {
            // The true offset lies within half a round trip of a sample. If the fit is much further
            // off, one of the clocks has jumped, and the earlier samples are useless.
            let uncertainty = micros(sample.round_trip() + last.round_trip()) as f64 / 2.0
                + MAX_DRIFT * (sample.midpoint() - last.midpoint()).clamp(0.0, 1e6);
            let residual = sample.offset() - self.fit.offset_at(sample.midpoint());
            if residual.abs() > uncertainty + LARGE_ERROR {
                self.samples.clear();
            }
        }
        let span = Duration::from_secs(30);
        self.samples.retain(|old| old.received + span > sample.received);
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
        self.refit();
    }

    /// Fits a line through the half of the samples with the shortest round trips, which queueing
    /// has distorted least.
    fn refit(&mut self) {
        let mut best: Vec<&ClockSample> = self.samples.iter().rev().collect();
        best.sort_by_key(|sample| sample.round_trip());
        best.truncate(best.len().div_ceil(2));
        self.round_trip = best[best.len() - 1].round_trip();

        let mean = |of: &dyn Fn(&ClockSample) -> f64| {
            best.iter().map(|sample| of(sample)).sum::<f64>() / best.len() as f64
        };
        let (at, offset) = (mean(&ClockSample::midpoint), mean(&ClockSample::offset));
        let variance = mean(&|sample| (sample.midpoint() - at).powi(2));
        let slope =
            mean(&|sample| (sample.midpoint() - at) * (sample.offset() - offset)) / variance;
        // Samples that are uniform over a span have a variance of span² / 12.
        let long_enough = variance >= MIN_DRIFT_SPAN.powi(2) / 12.0;
        let drift = if long_enough { slope.clamp(-MAX_DRIFT, MAX_DRIFT) } else { 0.0 };
        self.fit = Fit { at, offset, drift };
    }

    /// The area's time at `now`. Small errors are corrected gradually, and a reading is never less
    /// than the one before.
    pub fn read(&mut self, now: Moment) -> AreaTime {
        let local = micros(now) as f64;
        let estimate = local + self.fit.offset_at(local);
        let reading = self.last_reading.map_or(estimate, |(then, reading)| {
            let elapsed = micros(now.saturating_sub(then)) as f64;
            let extrapolated = reading + elapsed * (1.0 + self.fit.drift);
            match estimate - extrapolated {
                error if error > LARGE_ERROR => estimate,
                error if error < -LARGE_ERROR => {
                    extrapolated + error.max(-FAST_SLEW_RATE * elapsed)
                }
                error => extrapolated + error.clamp(-SLEW_RATE * elapsed, SLEW_RATE * elapsed),
            }
        });
        self.last_reading = Some((now, reading));
        reading as AreaTime
    }

    /// The median round trip.
    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }
}

#[cfg(test)]
mod tests {
    use hushnet_base::Rng;

    use super::*;

    /// Pings four times a second and reads every 10 ms. Returns each reading's error.
    fn errors(seed: u64, seconds: u64, truth: impl Fn(i64) -> i64) -> Vec<i64> {
        let (mut clock, mut rng) = (ClockEstimator::default(), Rng::new(seed));
        let (mut errors, mut last) = (Vec::new(), i64::MIN);
        for step in 0..seconds * 100 {
            let now = Duration::from_millis(1000 + step * 10);
            if step % 25 == 0 {
                let mut leg = || Duration::from_micros(40_000 + rng.below(20_000));
                let answered = now - leg();
                let sent = answered - leg();
                clock.add(ClockSample { sent, received: now, clock: truth(micros(answered)) });
            }
            let reading = clock.read(now);
            assert!(reading >= last, "seed {seed}: the clock stepped back");
            last = reading;
            errors.push(reading - truth(micros(now)));
        }
        errors
    }

    fn worst(errors: &[i64]) -> i64 {
        errors.iter().map(|error| error.abs()).max().unwrap()
    }

    #[test]
    fn the_estimate_finds_offset_and_drift_despite_jitter() {
        for seed in 0..20 {
            for ppm in [-20_000, -200, 0, 200, 20_000] {
                let errors = errors(seed, 40, |local| 7_000_000 + local + local * ppm / 1_000_000);
                assert!(worst(&errors[2000..]) < 6000, "seed {seed}, {ppm} ppm");
            }
        }
    }

    #[test]
    fn the_estimate_jumps_forward_when_behind_and_slows_down_when_ahead() {
        let stepped =
            |by| errors(1, 20, move |local| local + if local > 9_000_000 { by } else { 0 });
        assert!(worst(&stepped(3_000_000)[850..]) < 20_000);
        let ahead = stepped(-1_000_000);
        assert!(ahead[900] > 400_000);
        assert!(worst(&ahead[1400..]) < 20_000);
    }
}
