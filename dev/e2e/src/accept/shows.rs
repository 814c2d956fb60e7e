//! Checks of a show that a backend runs.

use std::time::Duration;

use anyhow::{Result, ensure};
use hushnet_e2e::shows::{self, Delivery};

pub fn results(delivery: Delivery) -> Result<String> {
    shows::results_across_kills(delivery, 20, Duration::from_secs(60))
}

pub fn finalist() -> Result<String> {
    let longest = shows::finalist(200)?;
    let figures = format!("the slowest of four plays {} ms after it dials", longest.as_millis());
    ensure!(longest <= Duration::from_secs(1), "{figures}");
    Ok(figures)
}

pub fn pointers() -> Result<String> {
    let (figures, growth) = shows::pointers(10_000, 20)?;
    ensure!(growth <= 300.0, "{figures}");
    Ok(figures)
}
