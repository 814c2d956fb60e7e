//! Events on a real Kubernetes control plane. There is no kubelet, so pods are local processes.

mod control_plane;
mod event;
mod image;
mod ingress;
mod kubelet;
mod manifests;
mod recording_players;
mod s3;
mod scenarios;

use std::{
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
pub(crate) use event::{Deployment, Event, TOKEN};
pub use image::serve_from_image;
pub(crate) use ingress::Ingress;
pub use manifests::check_manifests;
pub use scenarios::{LiveEvent, move_watchers, play_locally};

/// The timeout of every wait. A check that has a deadline measures it separately.
const TIMEOUT: Duration = Duration::from_secs(120);

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// Runs a command to its end, and returns its output, or its errors if it fails.
fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// Repeats `attempt` until it succeeds, or until [`TIMEOUT`] has passed.
pub(crate) fn until<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let since = Instant::now();
    loop {
        match attempt() {
            Err(_) if since.elapsed() < TIMEOUT => {
                thread::sleep(Duration::from_millis(10).max(since.elapsed() / 50))
            }
            outcome => return outcome.with_context(|| format!("waiting for {what}")),
        }
    }
}
