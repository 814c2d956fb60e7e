//! Keeps the keys that verify tickets up to date, from a file or from a URL.

use std::{path::Path, time::Duration};

use hushnet_base::{Error, ErrorKind};
use hushnet_http::{WebUrl, body_of, client_for, describe};
use hushnet_runtime::{runtime, wait};
use tokio_util::sync::CancellationToken;

use crate::reload::{self, MAX_FILE_BYTES};

/// How often a URL is fetched again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(10);

/// The URL that `place` is, or `None` if it is a file's path.
pub fn key_set_url(place: &Path) -> Option<Result<WebUrl, String>> {
    let text = place.to_str().filter(|text| text.contains("://"))?;
    Some(text.parse::<WebUrl>().map_err(|cause| cause.0).and_then(|url| {
        url.is_private().then_some(url).ok_or_else(|| "keys must be fetched over HTTPS".to_owned())
    }))
}

/// Fetches a key set once.
pub async fn fetch_key_set(url: WebUrl) -> Result<Vec<u8>, String> {
    let client = client_for(url.url()).timeout(TIMEOUT).build().map_err(describe)?;
    let response = client.get(url.url().clone()).send().await.map_err(describe)?;
    match response.status() {
        status if status.is_success() => body_of(response, MAX_FILE_BYTES as usize).await,
        status => Err(format!("the answer is {status}")),
    }
}

/// Calls `load` with the key set, and again after each change until `stop` is cancelled. Only the
/// first load can fail this call.
pub(crate) fn load_and_watch(
    place: &Path,
    stop: CancellationToken,
    load: impl Fn(&[u8]) -> Result<(), String> + Send + 'static,
) -> Result<(), Error> {
    let Some(url) = key_set_url(place) else {
        return reload::load_and_watch([place.to_owned()], stop, move |files| load(&files[0]));
    };
    let unusable =
        |kind, cause| Error::new(kind, format!("cannot use {}: {cause}", place.display()));
    let url = url.map_err(|cause| unusable(ErrorKind::Invalid, cause))?;
    let mut last = wait(fetch_key_set(url.clone()));
    let first = last.clone().map_err(|cause| unusable(ErrorKind::Unreachable, cause))?;
    load(&first).map_err(|cause| unusable(ErrorKind::Invalid, cause))?;
    runtime().spawn(stop.run_until_cancelled_owned(async move {
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            let fetched = fetch_key_set(url.clone()).await;
            if fetched != last {
                last = fetched.clone();
                match fetched.and_then(|set| load(&set)) {
                    Ok(()) => tracing::info!(%url, "reloaded"),
                    Err(error) => {
                        tracing::warn!(%url, error, "keeping the keys that were loaded before")
                    }
                }
            }
        }
    }));
    Ok(())
}
