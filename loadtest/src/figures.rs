//! What a load test reports.

use serde::Serialize;

/// A median and a 99th percentile, in milliseconds.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// How many times were measured. With none, both percentiles are 0.
    pub samples: u64,
}

/// One second's sample, for the plots.
#[derive(Clone, Copy)]
pub struct Second {
    /// The time since the test started.
    pub seconds: f64,
    /// Watchers that have joined, and not been disconnected since.
    pub watchers: usize,
    /// The feed's delay in this second.
    pub delay_ms: Percentiles,
    /// How late the tester's own timers fired in this second.
    pub lag_ms: Percentiles,
}

/// The outcome of the one poll that the voters took part in.
#[derive(Clone, Default, Serialize)]
pub struct Votes {
    /// Votes sent.
    pub cast: u64,
    /// Votes whose receipt says that they were counted.
    pub counted: u64,
    /// The time from the first vote until the last receipt.
    pub all_answered_ms: Option<u64>,
    /// Whether the game's tally rose by exactly the votes cast, for each choice.
    pub tally_exact: bool,
}

/// The figures of one run. `docs/load-testing.md` explains each.
#[derive(Clone, Default, Serialize)]
#[allow(missing_docs)]
pub struct Figures {
    pub players_playing: usize,
    pub watchers_connected: usize,
    pub watchers_simulating: usize,
    /// The size of the audience that a watcher of the first area was last told.
    pub audience: u32,
    pub watchers_refused: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<String>,
    pub checkpoints_verified: u64,
    pub hash_mismatches: u64,
    pub feed_gaps: u64,
    pub disconnects: u64,
    pub watcher_messages_after_join: u64,
    pub first_tick: u64,
    pub final_tick: u64,
    pub slowest_tick_rate: f64,
    pub rollbacks: u64,
    pub raw_rollbacks: u64,
    pub hand_overs: u64,
    pub seats_lost: u64,
    pub watchers_replaced: u64,
    pub flush_interval_ms: u32,
    pub feed_bytes_per_watcher_second: f64,
    pub delay_ms: Percentiles,
    pub join_ms: Percentiles,
    pub all_joined_ms: Option<u64>,
    pub input_latency_ms: Percentiles,
    pub lazy_input_latency_ms: Percentiles,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_in_ms: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub votes: Option<Votes>,
    pub tester_lag_ms: Percentiles,
    pub tester_saturated: bool,
}
