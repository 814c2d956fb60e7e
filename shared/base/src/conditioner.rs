//! Adds latency, jitter and loss to a simulated or a real link.

use std::time::Duration;

use crate::{InvalidSetting, rng::Rng};

/// The latency, jitter and loss to add to a link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// The round-trip time. Each direction takes half.
    pub rtt: Duration,
    /// Each packet's delay varies uniformly by up to this much either way, which reorders packets.
    pub jitter: Duration,
    /// The share of packets that is lost in each direction, from 0 to 1.
    pub loss: f64,
}

impl Conditions {
    /// Checks that each field is in its range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let times = Duration::ZERO..=Duration::from_secs(10);
        InvalidSetting::check("the round trip", self.rtt, times.clone())?;
        InvalidSetting::check("the jitter", self.jitter, times)?;
        InvalidSetting::check("the loss in percent", self.loss * 100.0, 0.0..=100.0)
    }

    /// The longest that a packet is delayed on its way.
    pub fn longest_delay(&self) -> Duration {
        self.rtt / 2 + self.jitter
    }

    /// Whether packets pass untouched.
    pub fn is_perfect(&self) -> bool {
        self.rtt.is_zero() && self.jitter.is_zero() && self.loss == 0.0
    }
}

/// Decides whether each packet is lost, and otherwise how long it is delayed.
pub struct Conditioner {
    conditions: Conditions,
    rng: Rng,
}

impl Conditioner {
    /// Creates a conditioner whose decisions are determined by `seed`.
    pub fn new(conditions: Conditions, seed: u64) -> Self {
        Self { conditions, rng: Rng::new(seed) }
    }

    /// How long the next packet takes, or `None` if it is lost.
    pub fn next_delay(&mut self) -> Option<Duration> {
        let Conditions { rtt, jitter, loss } = self.conditions;
        if (self.rng.below(1_000_000) as f64) < loss * 1e6 {
            return None;
        }
        let extra = Duration::from_micros(self.rng.below(2 * jitter.as_micros() as u64 + 1));
        Some((rtt / 2 + extra).saturating_sub(jitter))
    }
}
