//! Puts the JSON report of a load test into words.

use anyhow::Result;
use hushnet_e2e::binary::{figure, with_commas};
use serde_json::Value;

/// A figure of the report, rounded to a whole number.
pub fn count(report: &Value, path: &str) -> Result<String> {
    Ok(with_commas(figure(report, path)?.round() as u64))
}

/// The median and the 99th percentile of a time.
pub fn percentiles(report: &Value, key: &str) -> Result<String> {
    let [median, p99] = ["p50", "p99"].map(|part| count(report, &format!("{key}/{part}")));
    Ok(format!("{} ms (p99 {})", median?, p99?))
}

/// What the watchers and the players of a load test have experienced.
pub fn load_test(report: &Value) -> Result<String> {
    Ok(format!(
        "watchers' delay {}, input latency {}; all joined in {:.1} s; {} bytes a second for each watcher, written every {} ms; {} hashes verified, {} mismatches, {} gaps",
        percentiles(report, "delay_ms")?,
        percentiles(report, "input_latency_ms")?,
        figure(report, "all_joined_ms")? / 1000.0,
        count(report, "feed_bytes_per_watcher_second")?,
        count(report, "flush_interval_ms")?,
        count(report, "checkpoints_verified")?,
        count(report, "hash_mismatches")?,
        count(report, "feed_gaps")?,
    ))
}
