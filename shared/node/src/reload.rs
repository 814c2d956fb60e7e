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

/// How often the files are read and compared. They are polled because a mounted Kubernetes secret
/// changes by a swap of symbolic links, which a watch on the file does not report.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A larger file is refused.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    match read {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => Ok(bytes),
        Ok(_) => Err(format!("cannot read {}: it is larger than 1 MiB", path.display())),
        Err(cause) => Err(format!("cannot read {}: {cause}", path.display())),
    }
}

/// Calls `load` with the files' contents, and again after each change until `stop` is cancelled.
/// Only the first load can fail this call. A later error is logged, and the previous contents stay
/// in use.
pub(crate) fn load_and_watch<const N: usize>(
    paths: [PathBuf; N],
    stop: CancellationToken,
    load: impl Fn(&[Vec<u8>]) -> Result<(), String> + Send + 'static,
) -> Result<(), Error> {
    let file = paths[0].display().to_string();
    let read_all = move || paths.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>();
    let named = file.clone();
    let apply = move |contents: &Result<Vec<_>, String>| {
        load(contents.as_ref()?).map_err(|cause| format!("cannot use {named}: {cause}"))
    };
    let mut last = read_all();
    apply(&last).map_err(|cause| Error::new(ErrorKind::Storage, cause))?;
    runtime().spawn(stop.run_until_cancelled_owned(async move {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let contents = read_all();
            if contents != last {
                match apply(&contents) {
                    Ok(()) => tracing::info!(file, "reloaded"),
                    Err(error) => tracing::warn!(error, "keeping what was loaded before"),
                }
                last = contents;
            }
        }
    }));
    Ok(())
}
