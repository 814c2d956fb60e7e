//! The start time of an event, on which all hosts agree.

use std::time::Duration;

use hushnet_base::Error;
use hushnet_store::{SmallFile, StartTime};
use object_store::path::Path;

use crate::{
    Bucket,
    names::{START, number_of},
};

/// Returns the stored start time if it was computed from this `wait`, and otherwise stores a new
/// one.
///
/// Hosts that start together all try to create the next numbered object, and then read what the
/// winner has written. Old objects are never removed, so a slow host cannot create one of them
/// again.
pub(crate) async fn start_time(
    bucket: &Bucket,
    wait: Duration,
    now: Duration,
) -> Result<Duration, Error> {
    if wait.is_zero() {
        return Ok(now);
    }
    let folder = Path::from(START);
    let path = |number: u64| folder.clone().join(number.to_string());
    let mut number = bucket.list_parsed(&folder, number_of).await?.pop().unwrap_or(0);
    loop {
        if number > 0 {
            let stored: StartTime = bucket.get_small(&path(number)).await?;
            if stored.is_for(wait) {
                return Ok(stored.instant());
            }
        }
        number += 1;
        bucket.put_if_absent(&path(number), StartTime::new(wait, now).to_file()).await?;
    }
}
