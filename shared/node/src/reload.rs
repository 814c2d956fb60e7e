//! Files that are read at the start, and again whenever they change.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use hushnet_base::{Error, ErrorKind};
use hushnet_runtime::runtime;
use tokio_util::sync::CancellationToken;

/// Contents are compared, because a mounted secret changes by a swap of links that no event shows.
const INTERVAL: Duration = Duration::from_secs(1);
/// No such file is longer.
const BYTES: u64 = 1 << 20;

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(BYTES).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

/// Loads files now, and after each change until it is stopped. Only the first load can fail: a later
/// error is logged, and what was loaded before stays.
pub(crate) fn follow<const N: usize>(
    paths: [PathBuf; N],
    stop: CancellationToken,
    load: impl Fn(&[Vec<u8>]) -> Result<(), String> + Send + 'static,
) -> Result<(), Error> {
    let file = paths[0].display().to_string();
    let look = move || paths.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>();
    let named = file.clone();
    let take = move |contents: &Result<Vec<_>, String>| {
        load(contents.as_ref()?).map_err(|cause| format!("cannot use {named}: {cause}"))
    };
    let mut last = look();
    take(&last).map_err(|cause| Error::new(ErrorKind::Storage, cause))?;
    runtime().spawn(stop.run_until_cancelled_owned(async move {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let contents = look();
            if contents != last {
                match take(&contents) {
                    Ok(()) => tracing::info!(file, "reloaded"),
                    Err(error) => tracing::warn!(error, "keeping what was loaded before"),
                }
                last = contents;
            }
        }
    }));
    Ok(())
}
